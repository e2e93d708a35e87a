// Calls a function on symbols that stand for its arguments, and keeps the graph
// that it writes.

#ifndef DOPPIO_WORKSPACE_MATH_TRACED_FUNCTION_H_
#define DOPPIO_WORKSPACE_MATH_TRACED_FUNCTION_H_

#include <functional>
#include <initializer_list>

#include "doppio/workspace/math/trace.h"
#include "doppio/workspace/math/transforms.h"

namespace doppio::math {

struct TracedFunction {
  // Its inputs are the arguments, and then the captured symbols.
  Region region;
  Symbols captured = {};
  ArrayTypes results = {};
};

ArrayTypes TypesOf(const Symbols& symbols);
Symbols Chained(std::initializer_list<Symbols> lists);

// Calls a function of the user's, whose mistakes then name its own lines.
Symbols CallUsers(const Body& f, const Symbols& arguments);

// `near` are symbols that the arguments come from, which tell the Model.
TracedFunction TraceFunction(const std::function<Symbols(const Symbols&)>& f,
                             const ArrayTypes& arguments, const Symbols& near);

// Appends its nodes where an operation on these arguments goes, or runs them.
Symbols Call(const TracedFunction& f, Symbols arguments);

// Calls `write` with the trace where an operation on these operands goes. If
// there is none, it runs what that writes.
Symbols WriteOrRun(const Symbols& operands,
                   const std::function<Symbols(Trace&)>& write);

}  // namespace doppio::math

#endif  // DOPPIO_WORKSPACE_MATH_TRACED_FUNCTION_H_
