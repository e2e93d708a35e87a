// Relates the index by which a nest reads a buffer to the loops that wrote it.

#ifndef DOPPIO_WORKSPACE_COMPILE_LAYOUT_H_
#define DOPPIO_WORKSPACE_COMPILE_LAYOUT_H_

#include <functional>

#include "doppio/workspace/compile/statement.h"

namespace doppio::codegen {

// Whether the nest only assigns each element of one buffer, once, and that is
// scratch memory of a block at this depth.
bool DefinesBuffer(const Program& program, const Statement& nest, int depth);

// Joins the nested loops that all its indices treat as one.
void MergeAxes(Program& program, Statement& nest);

// Replaces each load of the buffer that `definition` fills. `replacement` gets
// the values that the axes of `definition` had for that element. It cuts loops
// of the nest in two where that makes those values affine. Returns false, and
// leaves the nest unfit for use, if some are not.
bool ReplaceLoads(Program& program, const Statement& definition,
                  Statement& nest,
                  const std::function<Expr(const Substitution&)>& replacement);

}  // namespace doppio::codegen

#endif  // DOPPIO_WORKSPACE_COMPILE_LAYOUT_H_
