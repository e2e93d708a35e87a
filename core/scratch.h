#ifndef DOPPIO_CORE_SCRATCH_H_
#define DOPPIO_CORE_SCRATCH_H_

#include <cstddef>
#include <cstdint>

#include "doppio/core/export.h"

namespace doppio {

namespace internal {
struct ScratchLevel {
  void* data;
  size_t* depth;  // Of its stack. Lowering it gives the level back.
};
DOPPIO_EXPORT ScratchLevel PushScratch(int64_t count, int64_t element_size);
}  // namespace internal

// Temporary host memory for a kernel: aligned and not initialised. Each thread,
// and each share of its parallel loops, keeps what it has once needed, so that
// only a net's first run allocates; for that, how much a share asks for must
// not depend on timing or on data. Only for local variables. Other threads may
// use the memory meanwhile.
template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t count)
      : level_(internal::PushScratch(count, sizeof(T))) {}
  ~Scratch() { --*level_.depth; }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  T* data() const { return static_cast<T*>(level_.data); }
  T& operator[](int64_t i) const { return data()[i]; }

 private:
  internal::ScratchLevel level_;
};

}  // namespace doppio

#endif  // DOPPIO_CORE_SCRATCH_H_
