#include "doppio/tests/cli/layer.h"
#include "doppio/workspace/io/tensor_files.h"

namespace doppio {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

using GradCommand = LayerTest;

TEST_F(GradCommand, WritesANetThatGivesTheGradient) {
  Doppio("grad net.pbtxt --of y --wrt w --output grad.pb");
  EXPECT_THAT(Result("run grad.pb --input x.csv --params w.npz --fetch w_grad"),
              ElementsAre(4, 6));
}

TEST_F(GradCommand, TakesASeedAndANameAfterAColon) {
  WriteTensor(folder_ / "dy.npy", Tensor::Of<float>({2, 1}, {1, -1}));
  folder_.Put("both.pbtxt", Doppio("grad net.pbtxt --of y:dy --wrt x:dx"));
  EXPECT_THAT(
      Result("run both.pbtxt --input x.csv,dy.npy --params w.npz --fetch dx"),
      ElementsAre(1, 10, -1, -10));
}

TEST_F(GradCommand, WritesAJacobian) {
  Doppio("grad net.pbtxt --of y --wrt w --jacobian --output grad.pb");
  EXPECT_THAT(Result("run grad.pb --input x.csv --params w.npz --fetch w_grad"),
              ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(Doppio("grad net.pbtxt --of y:dy --wrt w --jacobian", 1),
              HasSubstr("one blob and no seed"));
}

TEST_F(GradCommand, RefusesUnknownAndMissingNames) {
  EXPECT_THAT(Doppio("grad net.pbtxt --of y", 1), HasSubstr("--wrt"));
  EXPECT_THAT(Doppio("grad net.pbtxt --of loss --wrt w", 1),
              HasSubstr("\"loss\""));
}

TEST_F(GradCommand, ABackwardPassOfAnyNameKeepsTheTrainingForm) {
  folder_.Put("drop.pbtxt", R"(
    op { type: "Dropout" input: "x" output: "h" arg { name: "ratio" f: 0.75 } }
    op { type: "Mul" input: ["h", "v"] output: "y" })");
  Doppio("grad drop.pbtxt --of y --wrt v:slope --output both.pbtxt");
  Doppio("run both.pbtxt --input x.csv,v=x.csv --fetch slope --output g.npy");
  const float first = ReadTensor(folder_ / "g.npy").data<float>()[0];
  EXPECT_THAT(first, testing::AnyOf(0, 4));
}

}  // namespace
}  // namespace doppio
