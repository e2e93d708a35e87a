#include "doppio/core/scratch.h"

#include <utility>

#include "doppio/core/internal/scratch_stack.h"
#include "doppio/core/shape.h"
#include "doppio/core/sys/per_thread.h"

namespace doppio {
namespace {

// Null until the thread first needs one.
constinit PerThread<ScratchStack*> current_stack;

thread_local ScratchStack* own_stack = nullptr;

// A thread's objects are destroyed before the process's, whose destructors may
// still run nets. The stack is then made again, and never freed.
[[gnu::noinline]] ScratchStack& UseOwnStack() {
  thread_local const struct Owner {
    ~Owner() {
      delete std::exchange(own_stack, nullptr);
      current_stack.Exchange(nullptr);
    }
  } owner;
  if (!own_stack) own_stack = new ScratchStack;
  current_stack.Exchange(own_stack);
  return *own_stack;
}

}  // namespace

ScratchStack& ScratchStack::Current() {
  ScratchStack* const stack = current_stack.get();
  return stack ? *stack : UseOwnStack();
}

ScratchStack* ScratchStack::Lend(ScratchStack* stack) {
  return current_stack.Exchange(stack);
}

internal::ScratchLevel internal::PushScratch(int64_t count,
                                             int64_t element_size) {
  ScratchStack& stack = ScratchStack::Current();
  if (stack.depth == stack.levels.size()) stack.levels.emplace_back();
  ScratchStack::Level& level = stack.levels[stack.depth];
  const int64_t bytes = CheckedMul(count, element_size);
  if (bytes > level.capacity) {
    level = {};  // Frees the old buffer first.
    level = {AllocateBuffer(bytes), bytes};
  }
  ++stack.depth;
  return {level.buffer.get(), &stack.depth};
}

}  // namespace doppio
