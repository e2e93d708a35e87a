#include <nlohmann/json.hpp>

#include "doppio/tests/cli/layer.h"
#include "doppio/workspace/io/tensor_files.h"

namespace doppio {
namespace {

using testing::HasSubstr;

using CompressCommand = LayerTest;

TEST_F(CompressCommand, AKroneckerProductKeepsItsResultsAtRank1) {
  // [[1, 2], [3, 4]] ⊗ [[1, 0], [1, 1]]
  WriteTensors(folder_ / "w.npz",
               {{"w", Tensor::Of<float>({4, 4}, {1, 0, 2, 0, 1, 1, 2, 2, 3, 0,
                                                 4, 0, 3, 3, 4, 4})}});
  WriteTensor(folder_ / "x.npy", Tensor::Of<float>({1, 4}, {1, 2, 3, 4}));
  const auto json = nlohmann::json::parse(Doppio(
      "compress net.pbtxt --params w.npz --input x.npy --ranks 1 --inp-sizes "
      "2,2 --out-sizes 2,2 --json --output tt.pbtxt --output-params tt.npz"));
  EXPECT_EQ(json["tt_ranks"], nlohmann::json({1, 1, 1}));
  EXPECT_LT(json.at("output_error"), 1e-5);
  EXPECT_THAT(Read("tt.pbtxt"), HasSubstr("\"TT\""));
  EXPECT_THAT(Result("run tt.pbtxt --params tt.npz --input x.npy"),
              testing::Pointwise(testing::FloatNear(1e-4), {24, 14, 34, 20}));
}

TEST_F(CompressCommand, RefusesIncompleteFlags) {
  const std::string compress = "compress net.pbtxt --params w.npz ";
  EXPECT_THAT(Doppio(compress, 1), HasSubstr("--ranks or --tolerance"));
  EXPECT_THAT(Doppio(compress + "--ranks 0", 1),
              HasSubstr("positive integers"));
  EXPECT_THAT(Doppio(compress + "--ranks 1 --output tt.pbtxt", 1),
              HasSubstr("go together"));
}

}  // namespace
}  // namespace doppio
