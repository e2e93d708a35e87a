#include "doppio/tests/cli/layer.h"
#include "doppio/workspace/io/tensor_files.h"

namespace doppio {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

using OpCommand = LayerTest;

TEST_F(OpCommand, TakesArgumentsAndInputsInOrder) {
  EXPECT_THAT(Result("op MatMul --input x.csv,w.npz"), ElementsAre(21, 43));
  EXPECT_THAT(Result("op MatMul trans_a=1 --input x.csv,w.npz"),
              ElementsAre(31, 42));
  EXPECT_THAT(Result("op Mul --input x.csv,x.csv"), ElementsAre(1, 4, 9, 16));
}

TEST_F(OpCommand, GivesAnOptionalOutputOnlyIfItIsFetched) {
  EXPECT_THAT(Doppio("op Cholesky --input x.csv", 1),
              HasSubstr("not successful"));
  Doppio("op Cholesky --input x.csv --fetch info --output info.npy");
  EXPECT_THAT(ReadTensor(folder_ / "info.npy").ToVector<int32_t>(),
              ElementsAre(2));
}

TEST_F(OpCommand, TheSeedChoosesTheRandomNumbers) {
  const std::string fill = "op GaussianFill shape=4 --seed ";
  EXPECT_EQ(Result(fill + "1"), Result(fill + "1"));
  EXPECT_NE(Result(fill + "1"), Result(fill + "2"));
}

TEST_F(OpCommand, RefusesWhatIsNoArgument) {
  EXPECT_THAT(Doppio("op Relu x.csv", 1), HasSubstr("files go in --input"));
  EXPECT_THAT(Doppio("op Softmax axes=1 --input x.csv", 1),
              HasSubstr("did you mean \"axis\""));
}

}  // namespace
}  // namespace doppio
