// Random nets and their backward passes, as generated C against the runtime.
// The environment's CC and CFLAGS build them, and NETS says how many.

#include <gtest/gtest.h>

#include <cstdlib>

#include "doppio/tests/workspace/compile/shaped_net.h"

namespace doppio {
namespace {

int NumberOfNets() {
  const char* const count = std::getenv("NETS");
  return count ? std::stoi(count) : 8;
}

class CompiledNets : public testing::TestWithParam<int> {};

TEST_P(CompiledNets, AgreeWithTheRuntime) {
  const ShapedNet net(GetParam());
  const CheckReport report =
      net.Check({.checks = {Check::kDevice},
                 .devices = {&CpuDevice(), &GeneratedCDevice()},
                 .failure_folder = TemporaryFailureFolder()});
  // A refusal of the backward pass alone would be a note beside a pass.
  EXPECT_TRUE(Passed({report}) && report[Check::kDevice].detail.empty())
      << ReportsAsText({report}) << NetAsText(net.net());
}

INSTANTIATE_TEST_SUITE_P(, CompiledNets, testing::Range(0, NumberOfNets()));

}  // namespace
}  // namespace doppio
