#ifndef DOPPIO_CORE_INTERNAL_SCRATCH_STACK_H_
#define DOPPIO_CORE_INTERNAL_SCRATCH_STACK_H_

#include <cstdint>
#include <vector>

#include "doppio/core/sys/memory.h"

namespace doppio {

// What Scratch takes its memory from: a buffer for each depth of nesting, so
// that one can grow while those outside it are in use.
struct alignas(64) ScratchStack {
  struct Level {
    Buffer buffer;
    int64_t capacity = -1;
  };

  // The calling thread's, which is its own unless it has been lent another.
  static ScratchStack& Current();
  // Lends the calling thread `stack`, and returns what to lend to undo that.
  static ScratchStack* Lend(ScratchStack* stack);

  std::vector<Level> levels;
  size_t depth = 0;
  // For the shares of a parallel loop that its thread starts.
  std::vector<ScratchStack> of_shares;
};

// While it lives, the thread's scratch memory is its own, and is freed with it.
// That suits large work that is done once.
class ScopedScratch {
 public:
  ScopedScratch() : before_(ScratchStack::Lend(&stack_)) {}
  ~ScopedScratch() { ScratchStack::Lend(before_); }
  ScopedScratch(const ScopedScratch&) = delete;
  ScopedScratch& operator=(const ScopedScratch&) = delete;

 private:
  ScratchStack stack_;
  ScratchStack* before_;
};

}  // namespace doppio

#endif  // DOPPIO_CORE_INTERNAL_SCRATCH_STACK_H_
