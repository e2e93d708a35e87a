#include "doppio/core/scratch.h"

#include <utility>

#include "doppio/core/scratch_stack.h"
#include "doppio/core/shape.h"

namespace doppio {
namespace {

thread_local ScratchStack* lent_stack = nullptr;

}  // namespace

ScratchStack& ScratchStack::Current() {
  if (lent_stack) return *lent_stack;
  thread_local ScratchStack own;
  return own;
}

ScratchStack* ScratchStack::Lend(ScratchStack* stack) {
  return std::exchange(lent_stack, stack);
}

void* internal::PushScratch(int64_t count, int64_t element_size) {
  ScratchStack& stack = ScratchStack::Current();
  if (stack.depth == stack.levels.size()) stack.levels.emplace_back();
  ScratchStack::Level& level = stack.levels[stack.depth];
  const int64_t bytes = CheckedMul(count, element_size);
  if (bytes > level.capacity) {
    level = {};  // Frees the old buffer first.
    level = {AllocateBuffer(bytes), bytes};
  }
  ++stack.depth;
  return level.buffer.get();
}

void internal::PopScratch() { --ScratchStack::Current().depth; }

}  // namespace doppio
