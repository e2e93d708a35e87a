#ifndef DOPPIO_WORKSPACE_COMPILE_BLOCK_USES_H_
#define DOPPIO_WORKSPACE_COMPILE_BLOCK_USES_H_

#include <map>
#include <set>
#include <vector>

#include "doppio/workspace/compile/statement.h"

namespace doppio::codegen {

// What each statement of a block reads and writes.
class BlockUses {
 public:
  // Both must outlive it.
  BlockUses(const Program& program, const Block& block);

  // Call this after the statement at that position has changed.
  void Update(int position);

  // The positions of the statements, in order.
  const std::set<int>& readers(int buffer) { return readers_[buffer]; }
  const std::set<int>& writers(int buffer) { return writers_[buffer]; }
  const std::vector<Access>& accesses(int position) const {
    return accesses_[position];
  }

  // Whether they may touch one element. An input may be an output's array.
  bool Overlap(const Access& a, const Access& b) const;
  // Whether a statement in [begin, end) writes what `access` touches, or with
  // `or_reads` reads it.
  bool IsDisturbed(const Access& access, int begin, int end,
                   bool or_reads = false);
  // Whether no iteration of the nest reads what another has written.
  bool IsParallel(const Statement& nest) const;

 private:
  const Program& program_;
  const Block& block_;
  std::vector<std::vector<Access>> accesses_;
  std::map<int, std::set<int>> readers_, writers_;
  std::set<int> ports_;  // The inputs and outputs among the buffers.
};

}  // namespace doppio::codegen

#endif  // DOPPIO_WORKSPACE_COMPILE_BLOCK_USES_H_
