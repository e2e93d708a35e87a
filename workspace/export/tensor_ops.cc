#include "doppio/workspace/export/tensor_ops.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/workspace/onnx/tensors.h"

namespace doppio::exporter {
namespace {

void EnforceOneType(Ref a, Ref b) {
  DOPPIO_ENFORCE(a->dtype == b->dtype,
                 "the inputs must have one type, got {} and {}", a->dtype,
                 b->dtype);
}

// `dims` without open extents, in Reshape's notation: 0 keeps the extent of x,
// and -1 takes what is left. Empty if that cannot say it.
Ints FixedNotation(Ref x, Ints dims) {
  int64_t kept = 0, left_over = 0;
  for (int64_t i = 0; i < std::ssize(dims); ++i) {
    if (dims[i] == 0) return {};
    if (!IsOpen(dims[i])) continue;
    dims[i] = i < x->rank() && dims[i] == x->dims[i] ? 0 : -1;
    ++(dims[i] == 0 ? kept : left_over);
  }
  // Beside an extent that may be 0, what is left is ambiguous.
  return left_over == 0 || left_over + kept == 1 ? dims : Ints();
}

}  // namespace

Ints Joined(Ints a, const Ints& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Ints Replaced(Ints list, int64_t index, int64_t value) {
  list.at(index) = value;
  return list;
}

Ints Sequence(int64_t begin, int64_t end) {
  Ints list(std::max<int64_t>(end - begin, 0));
  std::iota(list.begin(), list.end(), begin);
  return list;
}

Ints BroadcastDims(Ints a, Ints b) {
  if (a.size() < b.size()) a.swap(b);
  b.insert(b.begin(), a.size() - b.size(), 1);
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] == b[i] || b[i] == 1) continue;
    DOPPIO_ENFORCE(a[i] == 1 || IsOpen(a[i]) || IsOpen(b[i]),
                   "the extents {} and {} do not broadcast", a[i], b[i]);
    if (a[i] == 1 || !IsOpen(b[i])) {
      a[i] = b[i];
    } else if (IsOpen(a[i])) {
      a[i] = kUnknown;
    }
  }
  return a;
}

Ref Unary(std::string_view type, Ref x, Attributes attributes) {
  return x->writer->Op(type, {x}, x->dtype, x->dims, attributes);
}

Ref Binary(std::string_view type, Ref a, Ref b) {
  EnforceOneType(a, b);
  const bool compares = type == "Equal" || type.starts_with("Less");
  return a->writer->Op(type, {a, b}, compares ? DType::kBool : a->dtype,
                       BroadcastDims(a->dims, b->dims));
}

Ref Where(Ref condition, Ref a, Ref b) {
  EnforceOneType(a, b);
  // ONNX Runtime does not choose between bools.
  if (a->dtype == DType::kBool) {
    return Binary("Or", Binary("And", condition, a),
                  Binary("And", Unary("Not", condition), b));
  }
  return a->writer->Op(
      "Where", {condition, a, b}, a->dtype,
      BroadcastDims(condition->dims, BroadcastDims(a->dims, b->dims)));
}

Ref Cast(Ref x, DType dtype) {
  if (x->dtype == dtype) return x;
  OnnxWriter& w = *x->writer;
  if (x->constant && x->constant->size() <= OnnxWriter::kLongestList)
    return w.Constant(x->constant->Cast(dtype));
  const Ref y = w.Op("Cast", {x}, dtype, x->dims,
                     {{"to", onnx::ElementTypeNumber(dtype)}});
  const bool holds_extents = dtype == DType::kInt64 || dtype == DType::kInt32;
  return holds_extents ? w.WithElements(y, x->elements) : y;
}

Ref Reshape(Ref x, const Ints& dims) {
  if (x->dims == dims) return x;
  OnnxWriter& w = *x->writer;
  if (x->constant && !AnyOpen(dims) &&
      x->constant->size() <= OnnxWriter::kLongestList) {
    Tensor reshaped = *x->constant;
    reshaped.Reshape(Shape(dims));
    return w.Constant(std::move(reshaped));
  }
  const Ints fixed = FixedNotation(x, dims);
  return w.WithElements(
      w.Op("Reshape", {x, w.List(fixed.empty() ? dims : fixed)}, x->dtype, dims,
           {{"allowzero", fixed.empty()}}),
      x->elements);
}

Ref AsMatrix(Ref x, int64_t axis) {
  OnnxWriter& w = *x->writer;
  return Reshape(x, {w.Product(x->First(axis)), w.Product(x->From(axis))});
}

Ref AlignAt(Ref x, int64_t axis, int64_t rank) {
  DOPPIO_ENFORCE(axis + x->rank() <= rank,
                 "{} axes do not fit into {} from axis {} on", x->rank(), rank,
                 axis);
  Ints dims = Joined(Ints(axis, 1), x->dims);
  dims.resize(rank, 1);
  return Reshape(x, dims);
}

Ref Transpose(Ref x, const Ints& axes) {
  DOPPIO_ENFORCE(std::ranges::is_permutation(axes, Sequence(0, x->rank())),
                 "its axes are no permutation of {} axes", x->rank());
  if (std::ranges::is_sorted(axes)) return x;
  Ints dims;
  for (const int64_t axis : axes) dims.push_back(x->dims[axis]);
  return x->writer->Op("Transpose", {x}, x->dtype, dims, {{"perm", axes}});
}

Ref MoveAxis(Ref x, int64_t from, int64_t to) {
  Ints axes = Sequence(0, x->rank());
  axes.erase(axes.begin() + x->Axis(from));
  axes.insert(axes.begin() + x->Axis(to), x->Axis(from));
  return Transpose(x, axes);
}

Ref Expand(Ref x, const Ints& dims) {
  const Ints whole = BroadcastDims(x->dims, dims);
  if (whole == x->dims) return x;
  return x->writer->Op("Expand", {x, x->writer->List(dims)}, x->dtype, whole);
}

Ref ExpandTo(Ref x, const Ints& dims) {
  if (dims == x->dims) return x;
  return x->writer->Op("Expand", {x, x->writer->List(dims)}, x->dtype, dims);
}

Ref Concat(const Refs& parts, int64_t axis) {
  if (parts.size() == 1) return parts[0];
  OnnxWriter& w = *parts[0]->writer;
  axis = parts[0]->Axis(axis);
  Ints dims = Replaced(parts[0]->dims, axis, 0), elements;
  for (const Ref part : parts) {
    EnforceOneType(parts[0], part);
    DOPPIO_ENFORCE(part->rank() == std::ssize(dims), "the ranks differ");
    for (int64_t i = 0; i < part->rank(); ++i) {
      const int64_t extent = part->dims[i];
      if (i != axis) {
        dims[i] = std::max(dims[i], extent);  // Prefers one that is known.
      } else {
        dims[i] =
            IsOpen(dims[i]) || IsOpen(extent) ? kUnknown : dims[i] + extent;
      }
    }
    if (dims.size() > 1 || IsOpen(dims[0]) || KindOf(part->dtype) != 'i' ||
        dims[0] > OnnxWriter::kLongestList)
      continue;
    elements = Joined(elements, part->elements);
    elements.resize(dims[0], kUnknown);
  }
  const Ref y = w.NewValue(parts[0]->dtype, dims);
  w.Append("Concat", parts, {y}, {{"axis", axis}});
  return std::ssize(elements) == dims[0] ? w.WithElements(y, elements) : y;
}

Ref Slice(Ref x, int64_t axis, int64_t start, int64_t length) {
  axis = x->Axis(axis);
  if (start == 0 && length == x->dims[axis]) return x;
  OnnxWriter& w = *x->writer;
  const int64_t end = w.Extent(start, '+', length);
  const Ref y =
      w.Op("Slice", {x, w.List({start}), w.List({end}), w.List({axis})},
           x->dtype, Replaced(x->dims, axis, length));
  if (x->rank() > 1 || start < 0 || length < 0 || end > std::ssize(x->elements))
    return y;
  return w.WithElements(
      y, {x->elements.begin() + start, x->elements.begin() + end});
}

Ref Pad(Ref x, const Ints& pads, Ref value, std::string_view mode) {
  if (pads == Ints(pads.size(), 0)) return x;
  OnnxWriter& w = *x->writer;
  Ints dims = x->dims;
  for (size_t i = 0; i < dims.size(); ++i) {
    dims[i] = w.Extent(dims[i], '+',
                       w.Extent(pads.at(i), '+', pads.at(dims.size() + i)));
  }
  return w.Op("Pad", {x, w.List(pads), value}, x->dtype, dims,
              {{"mode", mode}});
}

Ref PadOrCut(Ref x, const Ints& pads, Ref value) {
  // In two steps, since a cut at one end may reach into what the other adds.
  Ints added, cut;
  for (const int64_t pad : pads) {
    added.push_back(x->writer->Extent(pad, '>', 0));
    cut.push_back(x->writer->Extent(pad, '<', 0));
  }
  return Pad(Pad(x, added, value), cut);
}

Ref PadAxis(Ref x, int64_t axis, int64_t before, int64_t after) {
  const Ints none(x->rank(), 0);
  return Pad(x, Joined(Replaced(none, x->Axis(axis), before),
                       Replaced(none, x->Axis(axis), after)));
}

Ref Gather(Ref x, Ref indices, int64_t axis) {
  axis = x->Axis(axis);
  if (indices->dtype != DType::kInt32) indices = Cast(indices, DType::kInt64);
  const Ref y = x->writer->Op(
      "Gather", {x, indices}, x->dtype,
      Joined(Joined(x->First(axis), indices->dims), x->From(axis + 1)),
      {{"axis", axis}});
  const int64_t size = x->rank() == 1 ? std::ssize(x->elements) : 0;
  Ints elements;
  for (const int64_t i : indices->elements) {
    if (i < -size || i >= size) return y;
    elements.push_back(x->elements[(i + size) % size]);
  }
  return x->writer->WithElements(y, elements);
}

Ref GatherElements(Ref x, Ref indices, int64_t axis) {
  return x->writer->Op("GatherElements", {x, indices}, x->dtype, indices->dims,
                       {{"axis", axis}});
}

Ref ScatterElements(Ref x, Ref indices, Ref updates, int64_t axis,
                    std::string_view reduction) {
  return x->writer->Op("ScatterElements",
                       {x, ExpandTo(indices, updates->dims), updates}, x->dtype,
                       x->dims, {{"axis", axis}, {"reduction", reduction}});
}

Ref Ungather(Ref dy, Ref indices, int64_t axis, int64_t extent) {
  return ScatterElements(Filled(dy, Replaced(dy->dims, axis, extent)),
                         AlignAt(indices, axis, dy->rank()), dy, axis, "add");
}

Ref ExtentAs(OnnxWriter& writer, int64_t extent, DType dtype) {
  return Cast(Reshape(writer.List({extent}), {}), dtype);
}

Ref Iota(OnnxWriter& writer, int64_t count) {
  const auto scalar = [&](int64_t n) {
    return ExtentAs(writer, n, DType::kInt64);
  };
  return writer.Op("Range", {scalar(0), scalar(count), scalar(1)},
                   DType::kInt64, {count});
}

Ref Filled(Ref like, const Ints& dims, double value) {
  return ExpandTo(like->writer->Scalar(like->dtype, value), dims);
}

Ref Reduce(std::string_view type, Ref x, const Ints& axes, bool keepdims) {
  if (axes.empty()) return type.starts_with("ReduceL") ? Unary("Abs", x) : x;
  Ints dims, positive;
  for (const int64_t axis : axes) positive.push_back(x->Axis(axis));
  for (int64_t i = 0; i < x->rank(); ++i) {
    const bool is_reduced = std::ranges::count(positive, i) > 0;
    if (keepdims || !is_reduced) dims.push_back(is_reduced ? 1 : x->dims[i]);
  }
  return x->writer->Op(type, {x, x->writer->List(positive)}, x->dtype, dims,
                       {{"keepdims", keepdims}});
}

Ref Mean(Ref x, const Ints& axes, bool keepdims) {
  OnnxWriter& w = *x->writer;
  Ints extents;
  for (const int64_t axis : axes) extents.push_back(x->dim(axis));
  const int64_t terms = w.Product(extents);
  if (terms > 0) return Reduce("ReduceMean", x, axes, keepdims);
  return Binary("Div", Reduce("ReduceSum", x, axes, keepdims),
                ExtentAs(w, w.Extent(terms, '>', 1), x->dtype));
}

Ref MatMul(Ref a, Ref b) {
  EnforceOneType(a, b);
  DOPPIO_ENFORCE(
      a->dim(-1) == b->dim(-2) || IsOpen(a->dim(-1)) || IsOpen(b->dim(-2)),
      "the inner extents of a product are {} and {}", a->dim(-1), b->dim(-2));
  return a->writer->Op("MatMul", {a, b}, a->dtype,
                       Joined(BroadcastDims(a->First(-2), b->First(-2)),
                              {a->dim(-2), b->dim(-1)}));
}

}  // namespace doppio::exporter
