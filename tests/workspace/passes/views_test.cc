#include <gmock/gmock.h>

#include "doppio/tests/workspace/passes/net_fixture.h"

namespace doppio {
namespace {

using ::testing::ElementsAre;
using Views = NetFixture;

TEST_F(Views, ThoseThatChangeNothingAreSkipped) {
  Feed("x", {2, 3});
  Add("Copy", {"x"}, {"a"});
  Add("SumLike", {"a", "x"}, {"b"});
  Add("Flatten", {"b"}, {"c"}, {{"axis", 0}});
  Add("Softmax", {"c"}, {"y"});
  EXPECT_THAT(After({passes::SimplifyViews}, {"y"}),
              ElementsAre("Flatten", "Softmax"));
  EXPECT_THAT(After({passes::SimplifyViews}, {"b"}), ElementsAre("SumLike"));
}

TEST_F(Views, EachKeepsOnlyWhatItViewsAlive) {
  Feed("x", {1, 6});
  Feed("v", {6});
  Add("Softmax", {"x"}, {"unread"});
  Add("Formula", {"unread", "v"}, {"row"}, {{"formula", "a, b -> b"}});
  Add("Softmax", {"row"}, {"y"});
  EXPECT_THAT(After({passes::SimplifyViews}, {"y"}),
              ElementsAre("ResizeLike", "Softmax"));
}

TEST_F(Views, ACheckStillRuns) {
  Feed("x", {2, 3});
  Add("EnforceFinite", {"x"}, {"a"});
  Add("Softmax", {"a"}, {"y"});
  EXPECT_THAT(After({passes::SimplifyViews}, {"y"}),
              ElementsAre("EnforceFinite", "Softmax"));
}

}  // namespace
}  // namespace doppio
