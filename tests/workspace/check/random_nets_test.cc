// Fusion, folding, packing and shared memory must change no result: nets drawn
// at random, and their backward passes, run rewritten as they do when written.

#include <gtest/gtest.h>

#include "doppio/tests/workspace/check/random_net.h"

namespace doppio {
namespace {

TEST(RandomNets, RunAlikeInEveryWayAndHaveRightGradients) {
  for (int64_t seed = 0; seed < 100; ++seed) {
    const RandomNet net(seed);
    const CheckReport report =
        net.Check({.checks = {Check::kDevice, Check::kGradient}});
    EXPECT_TRUE(Passed({report}))
        << "seed " << seed << "\n"
        << ReportsAsText({report}) << NetAsText(net.net());
  }
}

}  // namespace
}  // namespace doppio
