#include <gtest/gtest.h>

#include "doppio/workspace/backward.h"
#include "doppio/workspace/check/assertions.h"
#include "doppio/workspace/net.h"

namespace doppio {
namespace {

// The trainer relies on this to update only the rows that were read.
TEST(Lookups, EndTheTablesGradientInOneSparseToDense) {
  for (const OperatorDef& op :
       {MakeOperator("Gather", {"T", "I"}, {"Y"}),
        MakeOperator("SparseLengthsSum", {"T", "I", "L"}, {"Y"}),
        MakeOperator("SparseLengthsMean", {"T", "I", "L"}, {"Y"}),
        MakeOperator("SparseLengthsWeightedSum", {"T", "W", "I", "L"},
                     {"Y"})}) {
    const NetDef net = WithBackwardPass(MakeNet({op}), {{"Y"}}, {{"T"}});
    const OperatorDef& last = *net.op().rbegin();
    EXPECT_EQ(last.type(), "SparseToDense") << op.type();
    EXPECT_EQ(last.input(0), "I");
    EXPECT_EQ(last.input(2), "T");
    EXPECT_EQ(last.output(0), "T_grad");
    EXPECT_EQ(last.arg_size(), 0);
  }
}

TEST(Lookups, ShareLargeWorkAmongThreads) {
  const Sample table = Normal({301, 83}), indices = Integers({1000}, 0, 301);
  const CheckOptions first = {
      .checks = {Check::kContract, Check::kReference, Check::kDevice}};
  EXPECT_TRUE(PassesChecks(MakeOperator("Gather", {"T", "I"}, {"Y"}),
                           Draw({table, indices}), {}, first));
  EXPECT_TRUE(
      PassesChecks(MakeOperator("SparseToDense", {"I", "V", "T"}, {"Y"}),
                   Draw({indices, Normal({1000, 83}), table}), {}, first));
  EXPECT_TRUE(PassesChecks(
      MakeOperator("SparseLengthsMean", {"T", "I", "L"}, {"Y"}),
      Draw({table, indices, GivenIntegers({400, 0, 1, 299, 300})})));
}

TEST(BooleanMask, FollowsAMaskThatChanges) {
  Workspace workspace;
  workspace.Feed("X", Tensor::Of<float>({3}, {1, 2, 3}));
  workspace.Feed("M", Tensor::Of<bool>({3}, {true, false, true}));
  Net net(workspace, MakeNet({MakeOperator("BooleanMask", {"X", "M"}, {"Y"})}));
  const auto masked = [&](const std::vector<bool>& mask) {
    workspace.Feed("M", Tensor::Of({3}, mask));
    net.Run();
    return workspace.Fetch("Y").ToVector<float>();
  };
  EXPECT_EQ(masked({true, false, true}), (std::vector<float>{1, 3}));
  EXPECT_EQ(masked({false, true, true}), (std::vector<float>{2, 3}));
  EXPECT_EQ(masked({false, false, false}), std::vector<float>());
  EXPECT_EQ(masked({true, true, true}), (std::vector<float>{1, 2, 3}));
}

}  // namespace
}  // namespace doppio
