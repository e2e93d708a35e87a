#include <gmock/gmock.h>

#include <algorithm>

#include "doppio/tests/workspace/passes/net_fixture.h"

namespace doppio {
namespace {

using ::testing::ElementsAre;
using Formulas = NetFixture;

TEST_F(Formulas, MergeIntoTheOneThatAloneNeedsThem) {
  Feed("x", {4, 5});
  Add("Exp", {"x"}, {"a"});
  Add("Sqr", {"a"}, {"b"});
  Add("Sub", {"a", "b"}, {"y"});
  Add("Softmax", {"a"}, {"z"});
  const auto pass = {passes::FuseFormulas};
  EXPECT_THAT(After(pass, {"y"}), ElementsAre("Formula"));
  EXPECT_THAT(After(pass, {"b", "y"}),
              ElementsAre("Formula", "Formula", "Formula"));
  EXPECT_THAT(After(pass, {"y", "z"}),
              ElementsAre("Formula", "Formula", "Softmax"));
}

TEST_F(Formulas, ABroadcastResultIsComputedOnce) {
  Feed("x", {4, 5});
  Add("Exp", {"v"}, {"a"});
  Add("Mul", {"x", "a"}, {"y"});
  for (const auto& [shape, count] :
       {std::pair{Shape{5}, 2}, {Shape{1}, 1}, {Shape{4, 5}, 1}}) {
    Feed("v", shape);
    EXPECT_EQ(After({passes::FuseFormulas}, {"y"}).size(), count)
        << shape.ToString();
  }
}

TEST_F(Formulas, WorkOnWeightsIsFoldedAndNotFused) {
  Feed("x", {4, 5});
  Weights("w", {4, 5});
  Add("Exp", {"w"}, {"a"});
  Add("Mul", {"x", "a"}, {"y"});
  EXPECT_THAT(After({passes::FuseFormulas}, {"y"}),
              ElementsAre("Formula", "Formula"));
  EXPECT_THAT(Steps({"y"}), ElementsAre("Formula"));
}

TEST_F(Formulas, WorkOnShapesJoinsTheDataThatItMeets) {
  Feed("x", {200, 200});
  Add("FillLike", {"x"}, {"a"}, {{"value", 0.5}});
  Add("Exp", {"a"}, {"a"});
  Add("Tanh", {"a"}, {"a"});
  Add("Add", {"x", "a"}, {"y"});
  EXPECT_THAT(Steps({"y"}), ElementsAre("FillLike", "Formula"));
}

TEST_F(Formulas, ALongSumIsCutSoThatItsTermsAreFreed) {
  Feed("x", {4, 5});
  Feed("y", {4, 5});
  for (int i = 0; i < 21; ++i) {
    Add("Softmax", {"x"}, {"x"});
    Add("Add", {"y", "x"}, {"y"});
  }
  EXPECT_EQ(std::ranges::count(After({passes::FuseFormulas}, {"y"}), "Formula"),
            3);
}

}  // namespace
}  // namespace doppio
