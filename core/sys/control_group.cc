#include "doppio/core/sys/control_group.h"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <limits>

#include "doppio/core/shape.h"

namespace doppio {
namespace {

// The positive numbers that a file starts with. No limit is "max" or -1.
std::vector<int64_t> LimitsIn(const std::string& path) {
  std::ifstream file(path);
  std::vector<int64_t> numbers;
  for (int64_t number = 0; file >> number && number > 0;)
    numbers.push_back(number);
  return numbers;
}

}  // namespace

std::vector<std::string> ControlGroup::Folders(
    std::string_view controller) const {
  std::vector<std::string> folders;
  std::ifstream groups(root_ + "/proc/self/cgroup");
  // A line is "4:cpu,cpuacct:/a/b" in version 1, and "0::/a/b" in version 2.
  for (std::string id, names, group; std::getline(groups, id, ':') &&
                                     std::getline(groups, names, ':') &&
                                     std::getline(groups, group);) {
    const bool listed =
        ("," + names + ",").find(fmt::format(",{},", controller)) != names.npos;
    if (!listed && !names.empty()) continue;
    group += '/';
    for (size_t end = 0; end < group.size(); ++end) {
      if (group[end] != '/') continue;
      folders.push_back(fmt::format("{}/sys/fs/cgroup/{}{}/", root_, names,
                                    group.substr(0, end)));
    }
  }
  return folders;
}

int64_t ControlGroup::MemoryLimit() const {
  int64_t limit = std::numeric_limits<int64_t>::max();
  for (const std::string& folder : Folders("memory")) {
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
      for (const int64_t bytes : LimitsIn(folder + name))
        limit = std::min(limit, bytes);
    }
  }
  return limit;
}

int ControlGroup::CpuQuota() const {
  int64_t cores = std::numeric_limits<int>::max();
  for (const std::string& folder : Folders("cpu")) {
    std::vector<int64_t> quota_and_period;
    for (const char* name :
         {"cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"}) {
      for (const int64_t time : LimitsIn(folder + name))
        quota_and_period.push_back(time);
    }
    if (quota_and_period.size() == 2)
      cores =
          std::min(cores, CeilDiv(quota_and_period[0], quota_and_period[1]));
  }
  return static_cast<int>(cores);
}

}  // namespace doppio
