// The operators that translations share, with their rules for type and rank.
// Axes here are never negative. A number that is computed, such as an extent,
// is an int64 vector of one element.

#ifndef DOPPIO_WORKSPACE_ONNX_TERMS_H_
#define DOPPIO_WORKSPACE_ONNX_TERMS_H_

#include <string_view>
#include <vector>

#include "doppio/workspace/onnx/writer.h"

namespace doppio::onnx {

using Ints = std::vector<int64_t>;

// begin, begin + 1, ..., end - 1.
Ints Count(int64_t begin, int64_t end);
// The elements of a term that has a tensor.
Ints IntsOf(Term x);
std::vector<double> FloatsOf(Term x);

// Constants in the writer of `near`; the scalar has its type too.
Term Vector(Term near, const Ints& values);
Term Scalar(Term near, double value);

// An operator with one result, which by default has the first input's type and
// rank.
Term Op(std::string_view type, const Terms& inputs, const Arguments& args,
        const Form& result);
Term Op(std::string_view type, const Terms& inputs, const Arguments& args = {});

// Operators that broadcast their inputs.
Term Elementwise(std::string_view type, const Terms& inputs,
                 const Arguments& args = {});
Term Formula(std::string_view formula, const Terms& inputs);
Term Holds(std::string_view formula, const Terms& inputs);  // As bool.
Term Where(Term condition, Term x, Term y);

Term Cast(Term x, DType dtype);
Term Extents(Term x, const Ints& axes);
Term Extent(Term x, int64_t axis);
Term Product(Term near, const Terms& numbers);
Term Element(Term vector, int64_t i);
Term Range(Term start, Term stop, Term step = nullptr);
Term Indices(Term count);  // 0, 1, ..., count - 1.
// A vector, shaped to broadcast along one of `rank` axes.
Term Along(Term vector, int64_t axis, int rank);

Term Reshape(Term x, Term shape, int rank);
Term Reshape(Term x, const Terms& extents);  // Vectors of known size.
Term ExpandDims(Term x, const Ints& axes);
Term Squeeze(Term x, const Ints& axes);
Term Transpose(Term x, const Ints& axes);
Term MoveAxis(Term x, int64_t from, int64_t to);
Term Concat(const Terms& parts, int64_t axis);
Term Gather(Term x, Term indices, int64_t axis);
// [begin, end) of one axis, as Doppio's Slice counts them.
Term Slice(Term x, int64_t axis, Term begin, Term end);
// With no axes, x itself.
Term Reduce(std::string_view type, Term x, const Ints& axes, bool keep);

// Adds elements to both ends of an axis, or cuts them if a count is negative.
// `mode` is "constant", which takes `value`, "edge", "reflect" or "wrap". As
// in PyTorch, "wrap" repeats only what is not cut, and "reflect" mirrors all.
Term Pad(Term x, int64_t axis, Term before, Term after, std::string_view mode,
         Term value);

// x[indices[0], indices[1], ...] as NumPy reads it, and x with `updates` put
// there or added. Of several that are put in one place, the last stays.
Term Pick(Term x, const Terms& indices);
Term Put(Term x, const Terms& indices, Term updates, bool add);
// The indices that take `chosen` along an axis, and its own place on the
// others.
Terms IndicesAlong(Term chosen, int64_t axis);

}  // namespace doppio::onnx

#endif  // DOPPIO_WORKSPACE_ONNX_TERMS_H_
