#include "doppio/core/scratch.h"

#include <vector>

#include "doppio/core/memory.h"
#include "doppio/core/shape.h"

namespace doppio::internal {
namespace {

// A buffer for each depth of nesting, so that one can grow while those outside
// it are in use.
struct Level {
  Buffer buffer;
  int64_t capacity = -1;
};
struct Stack {
  std::vector<Level> levels;
  size_t depth = 0;
};
thread_local Stack thread_stack;

}  // namespace

void* PushScratch(int64_t count, int64_t element_size) {
  Stack& stack = thread_stack;
  if (stack.depth == stack.levels.size()) stack.levels.emplace_back();
  Level& level = stack.levels[stack.depth];
  const int64_t bytes = CheckedMul(count, element_size);
  if (bytes > level.capacity) {
    level = {};  // Frees the old buffer first.
    level = {AllocateBuffer(bytes), bytes};
  }
  ++stack.depth;
  return level.buffer.get();
}

void PopScratch() { --thread_stack.depth; }

}  // namespace doppio::internal
