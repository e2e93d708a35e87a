#include <nlohmann/json.hpp>

#include "doppio/tests/cli/layer.h"
#include "doppio/workspace/io/tensor_files.h"

namespace doppio {
namespace {

using testing::HasSubstr;

class TagCommand : public LayerTest {
 protected:
  TagCommand() {
    folder_.Put("net.pbtxt", Read("net.pbtxt") + R"(
      op { type: "SquaredL2Distance" input: ["y", "target"] output: "errors" }
      op { type: "AveragedLoss" input: "errors" output: "loss" })");
    WriteTensor(folder_ / "target.npy", Tensor::Of<float>({2, 1}, {1, 2}));
  }

  const std::string flags_ =
      " --params w.npz --input x.csv,target.npy --loss loss ";
};

TEST_F(TagCommand, FindsTheLayerAndTheLoss) {
  const auto json =
      nlohmann::json::parse(Doppio("tag net.pbtxt" + flags_ + "--json"));
  EXPECT_EQ(
      json["layers"],
      nlohmann::json::parse(
          R"([{"kind": "dense", "parameters": ["w"], "factors": [2, 1]}])"));
  EXPECT_EQ(json["loss_is_tagged"], true);
}

TEST_F(TagCommand, TheTaggedNetHasTheSameLossAndLayers) {
  const std::string table =
      Doppio("tag net.pbtxt" + flags_ + "--output tagged.pbtxt");
  EXPECT_THAT(table, HasSubstr("factors 2 and 1"));
  EXPECT_THAT(Read("tagged.pbtxt"), HasSubstr("LossTag"));
  EXPECT_EQ(Doppio("tag tagged.pbtxt" + flags_), table);
  const std::string run =
      " --params w.npz --input x.csv,target.npy --fetch loss";
  EXPECT_EQ(Result("run tagged.pbtxt" + run), Result("run net.pbtxt" + run));
}

TEST_F(TagCommand, NeedsALoss) {
  EXPECT_THAT(Doppio("tag net.pbtxt", 1), HasSubstr("--loss"));
}

}  // namespace
}  // namespace doppio
