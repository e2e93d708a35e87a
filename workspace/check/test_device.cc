#include "doppio/workspace/check/test_device.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "doppio/core/error.h"

namespace doppio {
namespace {

constexpr int kPoison = 0xff;

// While no kernel runs, each block's contents are kept in a vault, and the
// block itself holds poison.
class HiddenMemory final : public Memory {
 public:
  void* Allocate(int64_t bytes) const override {
    auto* block = static_cast<char*>(HostMemory().Allocate(bytes));
    std::memset(block, kPoison, bytes);
    const std::lock_guard lock(mutex_);
    vaults_[block].assign(block, block + bytes);
    return block;
  }

  void Free(void* data) const override {
    const std::lock_guard lock(mutex_);
    vaults_.erase(static_cast<char*>(data));
    HostMemory().Free(data);
  }

  void Copy(const void* from, void* to, int64_t bytes) const override {
    const std::lock_guard lock(mutex_);
    const char* source = Contents(from, bytes);
    char* target = Contents(to, bytes);
    DOPPIO_ENFORCE(source || target,
                   "neither end of a copy is on the test device");
    std::memcpy(target ? target : to, source ? source : from, bytes);
  }

  void BeginKernel() const override {
    const std::lock_guard lock(mutex_);
    if (kernels_++ > 0) return;
    for (auto& [block, vault] : vaults_) {
      std::copy(vault.begin(), vault.end(), block);
    }
  }

  void EndKernel() const override {
    const std::lock_guard lock(mutex_);
    if (--kernels_ > 0) return;
    for (auto& [block, vault] : vaults_) {
      std::copy_n(block, vault.size(), vault.begin());
      std::memset(block, kPoison, vault.size());
    }
  }

 private:
  // Where the bytes at an address are now. Null if it is the host's.
  char* Contents(const void* address, int64_t bytes) const {
    auto entry = vaults_.upper_bound(static_cast<const char*>(address));
    if (entry == vaults_.begin()) return nullptr;
    auto& [block, vault] = *--entry;
    const int64_t offset = static_cast<const char*>(address) - block;
    if (offset >= std::ssize(vault)) return nullptr;
    DOPPIO_ENFORCE(offset + bytes <= std::ssize(vault),
                   "a copy overruns a block of the test device by {} bytes",
                   offset + bytes - std::ssize(vault));
    return (kernels_ > 0 ? block : vault.data()) + offset;
  }

  mutable std::mutex mutex_;
  mutable std::map<char*, std::vector<char>, std::less<>> vaults_;
  mutable int kernels_ = 0;
};

}  // namespace

const Device& TestDevice() {
  // Never destroyed: static tensors may outlive main.
  static const Device& device =
      *new Device{"test", "the CPU behind a memory of its own",
                  CpuDevice().instruction_set, new HiddenMemory};
  return device;
}

const Device& ThreadingTestDevice() {
  static const Device& device =
      *new Device{"test:threads", "the CPU, with threads for any work",
                  CpuDevice().instruction_set, nullptr, true};
  return device;
}

}  // namespace doppio
