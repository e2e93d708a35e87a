#ifndef DOPPIO_WORKSPACE_COMPILE_REDUCTIONS_H_
#define DOPPIO_WORKSPACE_COMPILE_REDUCTIONS_H_

#include "doppio/workspace/compile/statement.h"

namespace doppio::codegen {

// So many sums keep a unit busy whose steps take four cycles.
inline constexpr int64_t kLeastWide = 4;

// Each step of a sum waits for the one before. So this splits the reductions of
// a nest until enough of them run side by side, and takes vectors along those
// that have none. It also sums long runs in blocks, which rounds less.
void SplitReductions(Program& program, Statement& nest);

// After that, starts each short sum from what would be added to it: a bias, or
// the sum of an earlier loop. No pass may follow.
void ChainSums(Program& program, Statement& nest);

// How often the body of such loops runs, with the widest vectors.
double StepsOf(const Program& program, const std::vector<int>& axes);
// Combines them so that few steps wait for each other.
Expr InPairs(Program& program, Function function, std::vector<Expr> parts);

}  // namespace doppio::codegen

#endif  // DOPPIO_WORKSPACE_COMPILE_REDUCTIONS_H_
