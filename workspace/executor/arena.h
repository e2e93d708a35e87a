#ifndef DOPPIO_WORKSPACE_EXECUTOR_ARENA_H_
#define DOPPIO_WORKSPACE_EXECUTOR_ARENA_H_

#include <cstdint>
#include <vector>

namespace doppio::executor {

// Memory that is in use from one step to another, both included.
struct Lifetime {
  int64_t bytes;
  int first, last;
  int64_t offset = 0;
};

// Sets aligned offsets such that no two that live at once overlap, and returns
// the size of the whole. They must be in the order in which they begin. It
// takes O(n log n) time.
int64_t PlanArena(std::vector<Lifetime>& lifetimes);

}  // namespace doppio::executor

#endif  // DOPPIO_WORKSPACE_EXECUTOR_ARENA_H_
