#include "doppio/core/sys/control_group.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <limits>
#include <map>

#include "doppio/tests/temporary_folder.h"

namespace doppio {
namespace {

ControlGroup Holding(const TemporaryFolder& root,
                     const std::map<std::string, std::string>& files) {
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories(
        std::filesystem::path(root / name).parent_path());
    root.Put(name, text);
  }
  return ControlGroup(root / "");
}

TEST(ControlGroup, TakesTheLeastOfAGroupAndThoseAboveIt) {
  const TemporaryFolder root;
  const ControlGroup group =
      Holding(root, {{"proc/self/cgroup", "0::/pod/app\n"},
                     {"sys/fs/cgroup/cpu.max", "800000 100000\n"},
                     {"sys/fs/cgroup/pod/cpu.max", "250000 100000\n"},
                     {"sys/fs/cgroup/pod/app/cpu.max", "max 100000\n"},
                     {"sys/fs/cgroup/other/cpu.max", "100000 100000\n"},
                     {"sys/fs/cgroup/pod/memory.max", "max\n"},
                     {"sys/fs/cgroup/pod/app/memory.max", "4096\n"}});
  EXPECT_EQ(group.CpuQuota(), 3);
  EXPECT_EQ(group.MemoryLimit(), 4096);
}

// Docker shows the host's path, and mounts the group itself at the top.
TEST(ControlGroup, ReadsVersionOne) {
  const TemporaryFolder root;
  const ControlGroup group = Holding(
      root, {{"proc/self/cgroup",
              "5:cpuset:/\n4:cpu,cpuacct:/docker/1f\n3:memory:/docker/1f\n"},
             {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n"},
             {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"},
             {"sys/fs/cgroup/memory/memory.limit_in_bytes", "8192\n"}});
  EXPECT_EQ(group.CpuQuota(), 1);
  EXPECT_EQ(group.MemoryLimit(), 8192);
}

TEST(ControlGroup, MayHaveNoLimit) {
  const TemporaryFolder root;
  const ControlGroup group =
      Holding(root, {{"proc/self/cgroup", "4:cpu:/\n"},
                     {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n"},
                     {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}});
  EXPECT_EQ(group.CpuQuota(), std::numeric_limits<int>::max());
  EXPECT_EQ(group.MemoryLimit(), std::numeric_limits<int64_t>::max());
}

}  // namespace
}  // namespace doppio
