#ifndef DOPPIO_WORKSPACE_COMPILE_NEST_PRINTER_H_
#define DOPPIO_WORKSPACE_COMPILE_NEST_PRINTER_H_

#include <string>

#include "doppio/workspace/compile/expression_printer.h"
#include "doppio/workspace/compile/statement.h"

namespace doppio::codegen {

// The body of a C function that runs the nests. It returns true if one fails.
// Each term is computed once, in the outermost loop that allows it.
std::string PrintNests(Program& program, const Block& nests, Scope scope,
                       Routines& routines);

}  // namespace doppio::codegen

#endif  // DOPPIO_WORKSPACE_COMPILE_NEST_PRINTER_H_
