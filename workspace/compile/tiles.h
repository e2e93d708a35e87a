#ifndef DOPPIO_WORKSPACE_COMPILE_TILES_H_
#define DOPPIO_WORKSPACE_COMPILE_TILES_H_

#include "doppio/workspace/compile/statement.h"

namespace doppio::codegen {

// Appends nests that do the work of this one, at that depth, with vectors along
// `vector_axis`, which may be none. Where it reduces, each iteration computes a
// tile of results, so that every load serves several sums.
void AppendTiled(Program& program, Statement nest, int vector_axis, int depth,
                 Block& nests);

}  // namespace doppio::codegen

#endif  // DOPPIO_WORKSPACE_COMPILE_TILES_H_
