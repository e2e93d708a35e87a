#include <gmock/gmock.h>

#include "doppio/tests/workspace/passes/net_fixture.h"

namespace doppio {
namespace {

using ::testing::Contains;
using Lookups = NetFixture;

TEST_F(Lookups, AProductWithOneHotRowsIsAGather) {
  ws_.Feed("ids", Tensor::Of<int32_t>({2, 3, 1}, {0, 3, -1, 4, 2, 2}));
  ws_.FeedParameter("classes", Tensor::Of<int32_t>({1, 4}, {0, 1, 2, 3}));
  Weights("w", {4, 5});
  Weights("b", {5});
  Add("EQ", {"ids", "classes"}, {"hot"});
  Add("Cast", {"hot"}, {"hot"}, {{"to", DType::kFloat32}});
  Add("Dense", {"hot", "w", "b"}, {"y"});
  EXPECT_THAT(Steps({"y"}), testing::ElementsAre("Formula", "Gather"));
  ws_.FeedParameter("classes", Tensor::Of<int32_t>({1, 4}, {0, 2, 2, 3}));
  EXPECT_THAT(Steps({"y"}), Contains("Dense"));
}

}  // namespace
}  // namespace doppio
