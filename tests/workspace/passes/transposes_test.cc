#include <gmock/gmock.h>

#include <algorithm>

#include "doppio/tests/workspace/passes/net_fixture.h"

namespace doppio {
namespace {

using ::testing::ElementsAre;
using Transposes = NetFixture;

TEST_F(Transposes, ConsecutiveOnesMerge) {
  Feed("x", {2, 3, 4, 5});
  Add("Transpose", {"x"}, {"a"}, {{"axes", {1, -1, 0, 2}}});
  Add("NCHW2NHWC", {"a"}, {"b"});
  Add("Transpose", {"b"}, {"y"});
  EXPECT_THAT(Steps({"y"}), ElementsAre("Transpose"));
  EXPECT_THAT(Steps({"a", "y"}), ElementsAre("Transpose", "Transpose"));
}

TEST_F(Transposes, OppositeOnesVanish) {
  Feed("x", {2, 3, 5, 4});
  Weights("w", {6, 4, 2, 2});
  Add("Transpose", {"x"}, {"a"}, {{"axes", {0, 3, 1, 2}}});
  Add("Conv", {"a", "w"}, {"b"});
  Add("Transpose", {"b"}, {"y"}, {{"axes", {0, 2, 3, 1}}});
  EXPECT_THAT(Steps({"y"}), ElementsAre("FusedConv"));
}

TEST_F(Transposes, AxesOfOneElementDoNotCount) {
  Feed("x", {3, 1, 4});
  Add("Transpose", {"x"}, {"a"}, {{"axes", {2, 1, 0}}});
  Add("Transpose", {"a"}, {"b"}, {{"axes", {1, 2, 0}}});
  Add("Softmax", {"b"}, {"y"}, {{"axis", 2}});
  EXPECT_THAT(Steps({"y"}), ElementsAre("Softmax"));
}

TEST_F(Transposes, FormulasBetweenThemTakeTheOtherOrder) {
  Feed("x", {2, 3, 4});
  Feed("mask", {3});
  Feed("other", {2, 4, 3});
  Weights("w", {4, 3});
  const Arguments swap = {{"axes", {0, 2, 1}}};
  Add("Transpose", {"x"}, {"a"}, swap);
  Add("Mul", {"a", "mask"}, {"b"});
  Add("Sub", {"w", "b"}, {"c"});
  Add("Transpose", {"c"}, {"y"}, swap);
  EXPECT_THAT(Steps({"y"}), ElementsAre("Formula"));
  // A value that is kept, or one that would have to be transposed, stops it.
  EXPECT_EQ(std::ranges::count(Steps({"b", "y"}), "Transpose"), 2);
  Add("Add", {"c", "other"}, {"d"});
  Add("Transpose", {"d"}, {"z"}, swap);
  EXPECT_THAT(Steps({"z"}), ElementsAre("Transpose", "Formula", "Transpose"));
}

TEST_F(Transposes, ProductsReadTheirOperandsTransposed) {
  Feed("p", {2, 5, 3});
  Feed("q", {2, 5, 4});
  Feed("r", {4, 2, 5});
  const Arguments swap = {{"axes", {0, 2, 1}}};
  Add("Transpose", {"p"}, {"a"}, swap);
  Add("Transpose", {"q"}, {"b"}, swap);
  Add("BatchMatMul", {"a", "b"}, {"y"}, {{"trans_b", 1}});
  EXPECT_THAT(Steps({"y"}), ElementsAre("BatchMatMul"));
  Add("Transpose", {"r"}, {"c"}, {{"axes", {1, 2, 0}}});
  Add("BatchMatMul", {"a", "c"}, {"z"});
  EXPECT_THAT(Steps({"z"}), ElementsAre("Transpose", "BatchMatMul"));
}

}  // namespace
}  // namespace doppio
