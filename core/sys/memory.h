#ifndef DOPPIO_CORE_SYS_MEMORY_H_
#define DOPPIO_CORE_SYS_MEMORY_H_

#include <cstdint>
#include <memory>

#include "doppio/core/export.h"

namespace doppio {

// A space that tensors live in. Only its own device's kernels may follow a
// pointer into it. All methods are safe from several threads.
class DOPPIO_EXPORT Memory {
 public:
  static constexpr int64_t kAlignment = 64;

  virtual ~Memory() = default;

  // Aligned, not initialised, never null. Throws if there is no room.
  virtual void* Allocate(int64_t bytes) const = 0;
  virtual void Free(void* data) const = 0;
  // Each end is in this space or on the host. They do not overlap.
  virtual void Copy(const void* from, void* to, int64_t bytes) const = 0;

  // These surround every kernel of a device with a memory of its own.
  virtual void BeginKernel() const {}
  virtual void EndKernel() const {}
};

// The memory that all CPU devices share.
DOPPIO_EXPORT const Memory& HostMemory();

// Throws if the machine could never hold so much.
DOPPIO_EXPORT void EnforceFitsInMemory(int64_t bytes);

// Gives the heap's free pages back to the system. Reading and rewriting a long
// net leaves megabytes of small free blocks, which are of no use to a run.
void TrimHeap();

// Copies between two spaces, of which one is the host unless they are the same.
DOPPIO_EXPORT void CopyBytes(const Memory& from_memory, const void* from,
                             const Memory& to_memory, void* to, int64_t bytes);

struct MemoryDeleter {
  const Memory* memory = nullptr;
  void operator()(void* data) const { memory->Free(data); }
};
using Buffer = std::unique_ptr<void, MemoryDeleter>;

inline Buffer AllocateBuffer(int64_t bytes,
                             const Memory& memory = HostMemory()) {
  return Buffer(memory.Allocate(bytes), {&memory});
}

}  // namespace doppio

#endif  // DOPPIO_CORE_SYS_MEMORY_H_
