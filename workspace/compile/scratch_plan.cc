#include <algorithm>

#include "doppio/core/error.h"
#include "doppio/workspace/compile/module.h"
#include "doppio/workspace/executor/arena.h"

namespace doppio::codegen {
namespace {

// Counts the statements in the order in which they are printed.
class LifetimeFinder {
 public:
  explicit LifetimeFinder(const Program& program) : program_(program) {}

  // A buffer lives through the whole of each loop within its own block.
  void Add(const Block& block, int depth) {
    for (const Statement& statement : block) {
      const int first = time_++;
      std::vector<int> used;
      for (const Access& access : AccessesOf(statement)) {
        const Buffer& buffer = program_.buffer(access.buffer);
        if (buffer.kind != Buffer::kScratch || buffer.depth != depth) continue;
        used.push_back(access.buffer);
        if (lifetimes
                .insert({access.buffer, {buffer.type.bytes(), first, first}})
                .second)
          order.push_back(access.buffer);
      }
      if (statement.kind != Statement::kGroup) {
        Add(statement.body, depth + 1);
        Add(statement.otherwise, depth + 1);
      }
      for (const int buffer : used) lifetimes.at(buffer).last = time_ - 1;
    }
  }

  std::map<int, executor::Lifetime> lifetimes;  // By buffer.
  std::vector<int> order;                       // In which they begin.

 private:
  const Program& program_;
  int time_ = 0;
};

}  // namespace

ScratchPlan::ScratchPlan(const Module& module) {
  const Program& program = module.program;
  for (const EntryPoint& function : module.entry_points) {
    LifetimeFinder finder(program);
    finder.Add(function.body, 0);
    std::map<DType, std::vector<int>> by_type;
    for (const int buffer : finder.order)
      by_type[program.buffer(buffer).type.dtype].push_back(buffer);
    for (const auto& [dtype, buffers] : by_type) {
      std::vector<executor::Lifetime> lifetimes;
      for (const int buffer : buffers)
        lifetimes.push_back(finder.lifetimes.at(buffer));
      const int64_t bytes = executor::PlanArena(lifetimes);
      DOPPIO_ENFORCE(bytes <= INT32_MAX,
                     "it needs {} bytes of scratch memory, and compiled code "
                     "has 2 GiB at most",
                     bytes);
      sizes[dtype] =
          std::max({sizes[dtype], bytes / SizeOf(dtype), int64_t{1}});
      for (size_t i = 0; i < buffers.size(); ++i)
        offsets[buffers[i]] = lifetimes[i].offset / SizeOf(dtype);
    }
  }
}

}  // namespace doppio::codegen
