#ifndef DOPPIO_CORE_SYS_CONTROL_GROUP_H_
#define DOPPIO_CORE_SYS_CONTROL_GROUP_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace doppio {

// The limits that a container or a batch system has put on this process,
// through Linux's control groups of version 1 or 2. Where there is none, the
// answer is the largest number of its type.
class ControlGroup {
 public:
  // `root` is the folder that holds proc/ and sys/.
  explicit ControlGroup(std::string root = "") : root_(std::move(root)) {}

  int64_t MemoryLimit() const;  // In bytes.
  int CpuQuota() const;         // In cores, rounded up.

 private:
  // Those of the process's group and of each one above it, in both versions.
  std::vector<std::string> Folders(std::string_view controller) const;

  std::string root_;
};

}  // namespace doppio

#endif  // DOPPIO_CORE_SYS_CONTROL_GROUP_H_
