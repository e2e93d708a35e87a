#include <gtest/gtest.h>

#include "doppio/workspace/check/assertions.h"
#include "doppio/workspace/net.h"

namespace doppio {
namespace {

// The examples are too small for threads, or for rows of several pieces.
TEST(Copies, AreRightWhenLarge) {
  const CheckOptions first = {
      .checks = {Check::kContract, Check::kReference, Check::kDevice}};
  for (const DType type :
       {DType::kUInt8, DType::kFloat32, DType::kComplex128}) {
    const auto check = [&](const char* op, const Arguments& args,
                           const std::vector<Sample>& samples) {
      const std::vector<std::string> inputs(samples.size(), "X");
      return PassesChecks(MakeOperator(op, inputs, {"Y"}, args),
                          Draw(samples, type), {}, first);
    };
    EXPECT_TRUE(
        check("Transpose", {{"axes", {2, 0, 1}}}, {Normal({3, 70, 131})}));
    EXPECT_TRUE(check("Concat", {}, {Normal({2, 20001}), Normal({2, 5})}));
    EXPECT_TRUE(
        check("Tile", {{"tiles", 37}, {"axis", 1}}, {Normal({999, 1})}));
    EXPECT_TRUE(check("FillLike", {{"value", 3}}, {Normal({50001})}));
  }
}

TEST(Shapes, ThatDependOnShapesAloneCostNoStep) {
  Workspace workspace;
  Net net(workspace,
          MakeNet({MakeOperator("Shape", {"X"}, {"S"}),
                   MakeOperator("GivenTensorInt64Fill", {}, {"I"},
                                {{"shape", {2}}, {"values", {1, 0}}}),
                   MakeOperator("Gather", {"S", "I"}, {"swapped"}),
                   MakeOperator("Reshape", {"X", "swapped"}, {"R"}),
                   MakeOperator("Transpose", {"R"}, {"Y"})},
                  {"Y"}));
  for (const Shape& shape : {Shape{2, 3}, Shape{5, 4}}) {
    workspace.Feed("X", Tensor::Zeros(DType::kFloat32, shape));
    EXPECT_EQ(net.Profile().size(), 1);
    EXPECT_EQ(workspace.Get("Y").shape(), shape);
  }
}

}  // namespace
}  // namespace doppio
