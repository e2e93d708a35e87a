#include <glog/logging.h>
#include <gmock/gmock.h>

#include "doppio/proto/defs.h"
#include "doppio/workspace/net.h"

namespace doppio {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;

// What two runs at different sizes write to standard error.
std::string Diagnostics(int verbosity, const NetOptions& options) {
  FLAGS_v = verbosity;
  testing::internal::CaptureStderr();
  Workspace workspace;
  workspace.FeedParameter("w", Tensor::Zeros(DType::kFloat32, {2, 2}));
  Net net(workspace,
          MakeNet({MakeOperator("Dense", {"x", "w"}, {"h"}),
                   MakeOperator("Relu", {"h"}, {"\033y"}),
                   MakeOperator("TopK", {"\033y"}, {"top", "at"}, {{"k", 1}})},
                  {"top"}),
          options);
  for (const int rows : {1, 3}) {
    workspace.Feed("x", Tensor::Zeros(DType::kFloat32, {rows, 2}));
    net.Run();
  }
  FLAGS_v = 0;
  return testing::internal::GetCapturedStderr();
}

TEST(Diagnostics, AreSilentByDefault) { EXPECT_EQ(Diagnostics(0, {}), ""); }

TEST(Diagnostics, SayWhyANetIsPlannedAndWhatIsFused) {
  const std::string log = Diagnostics(1, {});
  EXPECT_THAT(log, AllOf(HasSubstr("\"x\" has changed from float32 [1, 2] to "
                                   "float32 [3, 2]"),
                         ContainsRegex("fused op 1 Relu.* with op 0 Dense")));
  EXPECT_THAT(log, testing::Not(HasSubstr("\033")));
  EXPECT_THAT(Diagnostics(1, {.outputs = {"h", "top"}}),
              ContainsRegex("did not fuse op 1 Relu.* is kept"));
}

TEST(Diagnostics, SayWhatIsLeftToTheHost) {
  struct OtherMemory : Memory {
    void* Allocate(int64_t bytes) const override {
      return HostMemory().Allocate(bytes);
    }
    void Free(void* data) const override { HostMemory().Free(data); }
    void Copy(const void* from, void* to, int64_t bytes) const override {
      HostMemory().Copy(from, to, bytes);
    }
  };
  const OtherMemory memory;
  Device device = CpuDevice();
  device.name = "other";
  device.own_memory = &memory;
  EXPECT_THAT(
      Diagnostics(1, {.device = &device}),
      ContainsRegex("op 2 TopK.* runs on the host: other has no kernel"));
}

TEST(Diagnostics, ReachAHostThatHasInitialisedGlog) {
  google::InitGoogleLogging("host");
  FLAGS_logtostderr = true;
  EXPECT_THAT(Diagnostics(1, {}), HasSubstr("planning"));
  FLAGS_logtostderr = false;
  google::ShutdownGoogleLogging();
}

}  // namespace
}  // namespace doppio
