// ONNX's operators with their shape rules, from which translations are built.
// Each writes nothing where it would change nothing. Extents may be open, and a
// negative axis counts from the end.

#ifndef DOPPIO_WORKSPACE_EXPORT_TENSOR_OPS_H_
#define DOPPIO_WORKSPACE_EXPORT_TENSOR_OPS_H_

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "doppio/workspace/export/writer.h"

namespace doppio::exporter {

// Lists of extents and of axes.
Ints Joined(Ints a, const Ints& b);
Ints Replaced(Ints list, int64_t index, int64_t value);
Ints Sequence(int64_t begin, int64_t end);
Ints BroadcastDims(Ints a, Ints b);

// Results of the first input's type, or bool for a comparison.
Ref Unary(std::string_view type, Ref x, Attributes attributes = {});
Ref Binary(std::string_view type, Ref a, Ref b);
Ref Where(Ref condition, Ref a, Ref b);
Ref Cast(Ref x, DType dtype);
// An expression of Formula's with one result. Its inputs have one type.
Ref Formula(std::string_view text, std::initializer_list<Ref> inputs);
Refs Formulas(std::string_view text, const Refs& inputs);

Ref Reshape(Ref x, const Ints& dims);
// The axes before `axis` make the rows.
Ref AsMatrix(Ref x, int64_t axis);
// With extents of 1 added, so that x's first axis is `axis` of `rank` axes.
Ref AlignAt(Ref x, int64_t axis, int64_t rank);
Ref Transpose(Ref x, const Ints& axes);
Ref MoveAxis(Ref x, int64_t from, int64_t to);
// x broadcast together with `dims`, or to exactly those.
Ref Expand(Ref x, const Ints& dims);
Ref ExpandTo(Ref x, const Ints& dims);
Ref Concat(const Refs& parts, int64_t axis);
// The window must lie within x.
Ref Slice(Ref x, int64_t axis, int64_t start, int64_t length);
// `pads` are for all beginnings and then all ends, and a negative one cuts.
Ref Pad(Ref x, const Ints& pads, Ref value = nullptr,
        std::string_view mode = "constant");
// The same for pads that may cut more than x has.
Ref PadOrCut(Ref x, const Ints& pads, Ref value = nullptr);
Ref PadAxis(Ref x, int64_t axis, int64_t before, int64_t after);
Ref Gather(Ref x, Ref indices, int64_t axis);
// Their indices have the rank of x. Those of a scatter broadcast to `updates`.
Ref GatherElements(Ref x, Ref indices, int64_t axis);
Ref ScatterElements(Ref x, Ref indices, Ref updates, int64_t axis,
                    std::string_view reduction);
// The adjoint of Gather with a vector of indices, for an axis of that extent.
Ref Ungather(Ref dy, Ref indices, int64_t axis, int64_t extent);

// An extent as a scalar of that type.
Ref ExtentAs(OnnxWriter& writer, int64_t extent, DType dtype);
// 0, 1, ... in int64.
Ref Iota(OnnxWriter& writer, int64_t count);
// Of like's type, and of these extents.
Ref Filled(Ref like, const Ints& dims, double value = 0);

// With no axes, each element is reduced alone.
Ref Reduce(std::string_view type, Ref x, const Ints& axes, bool keepdims);
// That of no terms is 0.
Ref Mean(Ref x, const Ints& axes, bool keepdims);
// Of stacks of matrices, which broadcast.
Ref MatMul(Ref a, Ref b);

}  // namespace doppio::exporter

#endif  // DOPPIO_WORKSPACE_EXPORT_TENSOR_OPS_H_
