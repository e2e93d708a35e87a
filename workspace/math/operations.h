// What the functions of symbols are written with.

#ifndef DOPPIO_WORKSPACE_MATH_OPERATIONS_H_
#define DOPPIO_WORKSPACE_MATH_OPERATIONS_H_

#include <optional>
#include <string_view>

#include "doppio/workspace/math/call_site.h"
#include "doppio/workspace/math/functions.h"
#include "doppio/workspace/math/trace.h"

namespace doppio::math {

// One operator with one result.
Symbol Apply(std::string_view type, const Symbols& inputs,
             const Arguments& args = {});
// The same, where NumPy's rules tell the result's type. That is more exact than
// an operator's rule can be if extents are open.
Symbol ApplyAs(const ArrayType& result, std::string_view type,
               const Symbols& inputs, const Arguments& args = {});

inline const Ints& ExtentsOf(const Symbol& x) { return TypeOf(x).extents; }
// Its extents as integers, open or not: all of them, or so many from `first`
// on.
Symbols ShapeOf(const Symbol& x);
Symbols ShapeOf(const Symbol& x, int64_t first, int64_t count);

// Throws unless it is an integer scalar.
void EnforceInteger(const Symbol& x);
// An integer scalar that is a constant.
std::optional<int64_t> AsConstant(const Symbol& x);
// What an integer scalar is known to be: a number, a label, or kOpen. Throws
// for anything else, or a negative number.
int64_t AsExtent(const Symbol& x);
// Integer scalars as an int64 vector.
Symbol AsVector(const Symbols& integers);

// It keeps a plain number weak, and throws if that does not fit.
Symbol Converted(const Symbol& x, DType dtype);
// The type that NumPy would give the result, widened if it is narrow.
DType CommonType(const Symbols& operands);
// All in that type, or the least that is at least as general and has numbers,
// or has floats.
enum class AtLeast { kAny, kNumbers, kFloats };
Symbols Promoted(Symbols operands, AtLeast least);
Symbol Promoted(const Symbol& x, AtLeast least);

// In [0, rank) and in the order given. Throws if one repeats.
Ints NormalAxes(const Axes& axes, int rank);

}  // namespace doppio::math

#endif  // DOPPIO_WORKSPACE_MATH_OPERATIONS_H_
