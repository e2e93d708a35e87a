// What happens to a function between its lowering and its printing.

#ifndef DOPPIO_WORKSPACE_COMPILE_PASSES_H_
#define DOPPIO_WORKSPACE_COMPILE_PASSES_H_

#include "doppio/workspace/compile/statement.h"

namespace doppio::codegen {

// Drops what leads to no output, state or failure, and what changes nothing.
void RemoveDeadStores(const Program& program, Block& function);

// Computes a buffer's elements where they are read, if that adds no work. So
// views cost nothing, formulas merge, and a product gets its activation.
void FuseNests(Program& program, Block& function);

// Moves each check up to where its operands are ready. What comes after the
// last one may change the state in place.
void HoistChecks(Block& function);

// Where slices are added into zeros and those to a table, starts from the
// table. So a loop that gathers from one does not pass over all of it in each
// step.
void ScatterInPlace(Program& program, Block& function);

// Has statements write where their results would be copied to.
//
// Lowering ends a function with the copies to its outputs and its state. All
// these passes keep what follows from that: a function that fails has changed
// neither, and an output may be the same array as an input.
void ForwardCopies(Program& program, Block& function);

// Makes each nest a group of nests over vectors, with several sums in registers
// at once, and lays out weights and scratch memory for those loops.
void ScheduleNests(Program& program, Block& function);

}  // namespace doppio::codegen

#endif  // DOPPIO_WORKSPACE_COMPILE_PASSES_H_
