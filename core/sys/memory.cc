#include "doppio/core/sys/memory.h"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>

#include "doppio/core/error.h"
#include "doppio/core/shape.h"
#include "doppio/core/sys/control_group.h"
#include "doppio/core/sys/page_heap.h"

namespace doppio {
namespace {

// The machine's memory or the container's, and the swap space.
int64_t MemoryLimit() {
  struct sysinfo info = {};
  sysinfo(&info);
  const auto installed = static_cast<int64_t>(info.totalram) * info.mem_unit;
  return std::min(installed, ControlGroup().MemoryLimit()) +
         static_cast<int64_t>(info.totalswap) * info.mem_unit;
}

// Linux grants any number of blocks that would each fit alone, and kills the
// process that uses them all. So they are counted.
std::atomic<int64_t> bytes_in_use = 0;

// AddressSanitizer is to see the first byte past the end.
#ifdef __SANITIZE_ADDRESS__
constexpr int64_t kGrain = 1;
#else
constexpr int64_t kGrain = Memory::kAlignment;
#endif

// malloc maps an aligned block anew each time, and clearing its pages may take
// a tenth of the run whose result it is to hold. So the last one freed is kept.
constexpr int64_t kLargestSpare = kGrain > 1 ? 16 << 20 : 0;
std::atomic<void*> spare_block = nullptr;

// Null unless the spare block is of about this size.
void* TakeSpare(int64_t bytes) {
  void* const spare = spare_block.exchange(nullptr);
  const auto room = static_cast<int64_t>(malloc_usable_size(spare));
  if (room >= bytes && room - bytes < kHugePageBytes) return spare;
  std::free(spare);
  return nullptr;
}

class Host final : public Memory {
 public:
  void* Allocate(int64_t bytes) const override {
    EnforceFitsInMemory(CheckedAdd(bytes, bytes_in_use));
    if (void* const data = WeightMemoryScope::Allocate(bytes)) {
      bytes_in_use += RoundUp(bytes, PageHeap::kPageBytes);
      return data;
    }
    // Walking down the columns of a large matrix misses the TLB on every row
    // unless it lies in huge pages.
    const bool huge = bytes >= kHugePageBytes;
    void* data = huge ? TakeSpare(bytes) : nullptr;
    DOPPIO_ENFORCE(
        data ||
            posix_memalign(&data, huge ? kHugePageBytes : kAlignment,
                           RoundUp(std::max<int64_t>(bytes, 1), kGrain)) == 0,
        ErrorCode::kOutOfMemory, "out of memory: cannot allocate {} bytes",
        bytes);
    if (huge) madvise(data, bytes, MADV_HUGEPAGE);
    bytes_in_use += static_cast<int64_t>(malloc_usable_size(data));
    return data;
  }

  void Free(void* data) const override {
    if (const int64_t bytes = WeightMemoryScope::Free(data)) {
      bytes_in_use -= bytes;
      return;
    }
    const auto bytes = static_cast<int64_t>(malloc_usable_size(data));
    bytes_in_use -= bytes;
    const bool is_kept = bytes >= kHugePageBytes && bytes <= kLargestSpare;
    std::free(is_kept ? spare_block.exchange(data) : data);
  }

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
  // A small program is spared the reading of files.
  if (bytes < 64 << 20) return;
  static const int64_t limit = MemoryLimit();
  DOPPIO_ENFORCE(bytes <= limit, ErrorCode::kOutOfMemory,
                 "out of memory: {} bytes are needed and the machine has {}",
                 bytes, limit);
}

void TrimHeap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

void CopyBytes(const Memory& from_memory, const void* from,
               const Memory& to_memory, void* to, int64_t bytes) {
  if (bytes == 0) return;
  (&to_memory == &HostMemory() ? from_memory : to_memory).Copy(from, to, bytes);
}

}  // namespace doppio
