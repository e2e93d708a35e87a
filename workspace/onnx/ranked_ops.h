// The operators that translations share, with their rules for type and rank.
// Axes here are never negative. A number that is computed, such as an extent,
// is an int64 vector of one element.

#ifndef DOPPIO_WORKSPACE_ONNX_RANKED_OPS_H_
#define DOPPIO_WORKSPACE_ONNX_RANKED_OPS_H_

#include <string_view>
#include <vector>

#include "doppio/workspace/onnx/imported_graph.h"

namespace doppio::onnx {

// begin, begin + 1, ..., end - 1.
Ints Count(int64_t begin, int64_t end);
// The elements of a value that has a tensor.
Ints IntsOf(RankedValue x);
std::vector<double> FloatsOf(RankedValue x);

// Constants in the graph of `near`; the scalar has its type too.
RankedValue Vector(RankedValue near, const Ints& values);
RankedValue Scalar(RankedValue near, double value);

// An operator with one result, which by default has the first input's type and
// rank.
RankedValue Op(std::string_view type, const RankedValues& inputs,
               const Arguments& args, const RankedType& result);
RankedValue Op(std::string_view type, const RankedValues& inputs,
               const Arguments& args = {});

// Operators that broadcast their inputs.
RankedValue Elementwise(std::string_view type, const RankedValues& inputs,
                        const Arguments& args = {});
RankedValue Formula(std::string_view formula, const RankedValues& inputs);
RankedValue Holds(std::string_view formula,
                  const RankedValues& inputs);  // As bool.
RankedValue Where(RankedValue condition, RankedValue x, RankedValue y);

RankedValue Cast(RankedValue x, DType dtype);
// A narrow input may be fed widened, and then so is what only moves it.
RankedValue InItsOwnType(RankedValue x);
// As Widened, but a uint64 becomes the int64 with the same bits.
DType ComputedType(DType dtype);
RankedValue Widen(RankedValue x);  // To that type.
// The way back. An integer wraps around. A float keeps its excess precision for
// the next operator, as in ONNX Runtime.
RankedValue Narrow(RankedValue wide, DType dtype);
// For arithmetic on uint8 and bool, which few operators take.
RankedValue AtLeast32Bits(RankedValue x);
// For roots, logarithms and thresholds, which ONNX takes of integers too.
RankedValue AsFloats(RankedValue x);
// Says that only the run knows the rank of x, which has just been emitted.
RankedValue WithVaryingRank(RankedValue x);
// x, checked in the run if it may lack the rank that it is taken to have.
RankedValue OfFixedRank(RankedValue x);
RankedValue Extents(RankedValue x, const Ints& axes);
RankedValue Extent(RankedValue x, int64_t axis);
RankedValue Product(RankedValue near, const RankedValues& numbers);
RankedValue Element(RankedValue vector, int64_t i);
RankedValue Range(RankedValue start, RankedValue stop,
                  RankedValue step = nullptr);
RankedValue Indices(RankedValue count);  // 0, 1, ..., count - 1.
// A vector, shaped to broadcast along one of `rank` axes.
RankedValue Along(RankedValue vector, int64_t axis, int rank);

RankedValue Reshape(RankedValue x, RankedValue shape, int rank,
                    const Arguments& args = {});
RankedValue Reshape(RankedValue x,
                    const RankedValues& extents);  // Vectors of known size.
RankedValue Flat(RankedValue x);                   // As a vector.
RankedValue ExpandDims(RankedValue x, const Ints& axes);
RankedValue Squeeze(RankedValue x, const Ints& axes);
RankedValue SqueezeAll(RankedValue x);  // Its one element, as a scalar.
RankedValue Transpose(RankedValue x, const Ints& axes);
RankedValue MoveAxis(RankedValue x, int64_t from, int64_t to);
RankedValue Concat(const RankedValues& parts, int64_t axis);
RankedValue Gather(RankedValue x, RankedValue indices, int64_t axis);
// [begin, end) of one axis, as Doppio's Slice counts them.
RankedValue Slice(RankedValue x, int64_t axis, RankedValue begin,
                  RankedValue end);
// As NumPy's matmul: a vector has no axis of its own in the result.
RankedValue BatchMatMul(RankedValue a, RankedValue b,
                        const Arguments& args = {});
// With no axes, x itself.
RankedValue Reduce(std::string_view type, RankedValue x, const Ints& axes,
                   bool keep);

// For lists of axes that only the run knows, and that may count from the end:
// a vector with an element for each of `rank` axes. It is values[i] for the
// axis axes[i], and `otherwise` for the rest. Both may be scalars.
RankedValue ForEachAxis(RankedValue axes, int rank, RankedValue values,
                        RankedValue otherwise);
RankedValue Squeeze(RankedValue x, RankedValue axes, int count);
RankedValue ExpandDims(RankedValue x, RankedValue axes, int count);
// x as [before, along, after] an axis that is a scalar, and may count from the
// end.
RankedValue AroundAxis(RankedValue x, RankedValue axis);

// Adds elements to both ends of an axis, or cuts them if a count is negative.
// `mode` is "constant", which takes `value`, "edge", "reflect" or "wrap". As
// in PyTorch, "wrap" repeats only what is not cut, and "reflect" mirrors all.
RankedValue Pad(RankedValue x, int64_t axis, RankedValue before,
                RankedValue after, std::string_view mode, RankedValue value);

}  // namespace doppio::onnx

#endif  // DOPPIO_WORKSPACE_ONNX_RANKED_OPS_H_
