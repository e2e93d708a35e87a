#include <algorithm>
#include <ranges>
#include <set>

#include "doppio/workspace/compile/passes.h"

namespace doppio::codegen {
namespace {

class LiveBuffers {
 public:
  LiveBuffers(const Program& program, const Block& function)
      : program_(program) {
    // A loop carries values backwards, so one sweep may not find all.
    for (size_t before = -1; before != read_.size();) {
      before = read_.size();
      Block copy = function;
      Sweep(copy);
    }
  }

  // Drops what is dead by now, and notes what the rest reads.
  void Sweep(Block& block) {
    std::vector<bool> is_live(block.size());
    for (size_t i = block.size(); i-- > 0;) is_live[i] = Prune(block[i]);
    Block live;
    for (size_t i = 0; i < block.size(); ++i) {
      if (is_live[i]) live.push_back(std::move(block[i]));
    }
    block = std::move(live);
  }

 private:
  bool IsLive(int buffer) const {
    return program_.buffer(buffer).kind != Buffer::kScratch ||
           read_.contains(buffer);
  }

  bool Prune(Statement& statement) {
    std::erase_if(statement.stores, [&](const Store& store) {
      const bool changes_nothing =
          store.target == store.value && store.combine == Function::kCopy;
      return store.target && (changes_nothing || !IsLive(store.target->buffer));
    });
    Sweep(statement.body);
    Sweep(statement.otherwise);
    const bool calls = std::ranges::any_of(
        statement.arguments, [&](const CallArgument& argument) {
          return argument.is_written && IsLive(argument.buffer);
        });
    if (!calls && statement.stores.empty() && statement.body.empty() &&
        statement.otherwise.empty())
      return false;
    for (const Access& access : AccessesOf(statement)) {
      if (!access.writes) read_.insert(access.buffer);
    }
    return true;
  }

  const Program& program_;
  std::set<int> read_;
};

}  // namespace

void RemoveDeadStores(const Program& program, Block& function) {
  LiveBuffers(program, function).Sweep(function);
}

}  // namespace doppio::codegen
