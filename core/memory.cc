#include "doppio/core/memory.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "doppio/core/error.h"
#include "doppio/core/shape.h"

namespace doppio {
namespace {

class Host final : public Memory {
 public:
  void* Allocate(int64_t bytes) const override {
    EnforceFitsInMemory(bytes);
    // Walking down the columns of a large matrix misses the TLB on every row
    // unless it lies in huge pages.
    constexpr int64_t kHugePage = 2 << 20;
    const bool huge = bytes >= kHugePage;
    void* data = nullptr;
    DOPPIO_ENFORCE(
        posix_memalign(&data, huge ? kHugePage : kAlignment,
                       RoundUp(std::max<int64_t>(bytes, 1), kAlignment)) == 0,
        "out of memory: cannot allocate {} bytes", bytes);
    if (huge) madvise(data, bytes, MADV_HUGEPAGE);
    return data;
  }

  void Free(void* data) const override { std::free(data); }

  void Copy(const void* from, void* to, int64_t bytes) const override {
    std::memcpy(to, from, bytes);
  }
};

}  // namespace

const Memory& HostMemory() {
  // Never destroyed: static tensors and threads' scratch outlive main.
  static const Memory& host = *new Host;
  return host;
}

void EnforceFitsInMemory(int64_t bytes) {
  static const int64_t total = [] {
    struct sysinfo info = {};
    sysinfo(&info);
    return static_cast<int64_t>(info.totalram + info.totalswap) * info.mem_unit;
  }();
  DOPPIO_ENFORCE(bytes <= total,
                 "out of memory: {} bytes are needed and the machine has {}",
                 bytes, total);
}

void CopyBytes(const Memory& from_memory, const void* from,
               const Memory& to_memory, void* to, int64_t bytes) {
  if (bytes == 0) return;
  (&to_memory == &HostMemory() ? from_memory : to_memory).Copy(from, to, bytes);
}

}  // namespace doppio
