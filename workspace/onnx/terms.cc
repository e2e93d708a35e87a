#include "doppio/workspace/onnx/terms.h"

#include <algorithm>

#include "doppio/core/error.h"

namespace doppio::onnx {
namespace {

int SizeAsRank(const Ints& axes) { return static_cast<int>(axes.size()); }

Form BroadcastForm(const Terms& inputs, DType dtype) {
  Form form = {dtype, 0, 1};
  for (const Term x : inputs) {
    form.rank = std::max(form.rank, x->rank);
    if (form.size == 1 || (form.size < 0 && x->size != 1)) form.size = x->size;
  }
  if (form.rank > 1) form.size = -1;
  return form;
}

// x with its first axes made one, and the indices into that.
std::pair<Term, Term> Flattened(Term x, const Terms& indices) {
  const int count = static_cast<int>(indices.size());
  DOPPIO_ENFORCE(count > 0 && count <= x->rank,
                 "there are {} indices for {} axes", count, x->rank);
  Term flat = nullptr;
  Terms extents;
  for (int axis = 0; axis < count; ++axis) {
    const Term n = extents.emplace_back(Extent(x, axis));
    // This refuses what is out of range, and counts negative ones from the end.
    const Term i = Gather(Indices(n), indices[axis], 0);
    flat =
        flat ? Formula("flat, n, i -> flat * n + i", {flat, Squeeze(n, {0}), i})
             : i;
  }
  return {Reshape(x, {Product(x, extents), Extents(x, Count(count, x->rank))}),
          flat};
}

}  // namespace

Ints Count(int64_t begin, int64_t end) {
  Ints values;
  while (begin < end) values.push_back(begin++);
  return values;
}

Ints IntsOf(Term x) {
  return x->tensor->Cast(DType::kInt64).ToVector<int64_t>();
}

std::vector<double> FloatsOf(Term x) {
  return x->tensor->Cast(DType::kFloat64).ToVector<double>();
}

Term Vector(Term near, const Ints& values) {
  return near->writer->Constant(Tensor::Of({std::ssize(values)}, values));
}

Term Scalar(Term near, double value) {
  return near->writer->Constant(Tensor::Scalar(value).Cast(near->dtype));
}

Term Op(std::string_view type, const Terms& inputs, const Arguments& args,
        const Form& result) {
  return inputs[0]->writer->Emit(type, inputs, args, {result})[0];
}

Term Op(std::string_view type, const Terms& inputs, const Arguments& args) {
  return Op(type, inputs, args, {inputs[0]->dtype, inputs[0]->rank});
}

Term Elementwise(std::string_view type, const Terms& inputs,
                 const Arguments& args) {
  return Op(type, inputs, args, BroadcastForm(inputs, inputs[0]->dtype));
}

Term Formula(std::string_view formula, const Terms& inputs) {
  return Elementwise("Formula", inputs, {{"formula", formula}});
}

Term Holds(std::string_view formula, const Terms& inputs) {
  return Cast(Formula(formula, inputs), DType::kBool);
}

Term Where(Term condition, Term x, Term y) {
  return Op("Where", {condition, x, y}, {},
            BroadcastForm({condition, x, y}, x->dtype));
}

Term Cast(Term x, DType dtype) {
  if (x->dtype == dtype) return x;
  return Op("Cast", {x}, {{"to", dtype}}, {dtype, x->rank, x->size});
}

Term Extents(Term x, const Ints& axes) {
  if (axes.empty()) return Vector(x, {});
  if (x->rank == 1 && x->size >= 0) return Vector(x, {x->size});
  return Op("Shape", {x}, {{"axes", axes}},
            {DType::kInt64, 1, std::ssize(axes)});
}

Term Extent(Term x, int64_t axis) { return Extents(x, {axis}); }

Term Product(Term near, const Terms& numbers) {
  Term product = nullptr;
  for (const Term n : numbers)
    product = product ? Elementwise("Mul", {product, n}) : n;
  return product ? product : Vector(near, {1});
}

Term Element(Term vector, int64_t i) {
  return Gather(vector, Vector(vector, {i}), 0);
}

Term Range(Term start, Term stop, Term step) {
  return Op("Range", {start, stop, step}, {}, {start->dtype, 1});
}

Term Indices(Term count) { return Range(Scalar(count, 0), count); }

Term Along(Term vector, int64_t axis, int rank) {
  return ExpandDims(vector, Count(1, rank - axis));
}

Term Reshape(Term x, Term shape, int rank) {
  const Form form = {x->dtype, rank, x->size};
  if (shape->is_constant() && rank > 0)
    return Op("Reshape", {x}, {{"shape", IntsOf(shape)}}, form);
  return Op("Reshape", {x, shape}, {}, form);
}

Term Reshape(Term x, const Terms& extents) {
  const Term shape = Concat(extents, 0);
  return Reshape(x, shape, static_cast<int>(shape->size));
}

Term ExpandDims(Term x, const Ints& axes) {
  if (axes.empty()) return x;
  return Op("ExpandDims", {x}, {{"dims", axes}},
            {x->dtype, x->rank + SizeAsRank(axes), x->size});
}

Term Squeeze(Term x, const Ints& axes) {
  if (axes.empty()) return x;
  return Op("Squeeze", {x}, {{"dims", axes}},
            {x->dtype, x->rank - SizeAsRank(axes), x->size});
}

Term Transpose(Term x, const Ints& axes) {
  if (axes == Count(0, x->rank)) return x;
  return Op("Transpose", {x}, {{"axes", axes}});
}

Term MoveAxis(Term x, int64_t from, int64_t to) {
  Ints axes = Count(0, x->rank);
  axes.erase(axes.begin() + from);
  axes.insert(axes.begin() + to, from);
  return Transpose(x, axes);
}

Term Concat(const Terms& parts, int64_t axis) {
  Terms kept;
  int64_t size = 0;
  for (const Term part : parts) {
    if (part->rank != 1 || part->size != 0) kept.push_back(part);
    size = size < 0 || part->size < 0 ? -1 : CheckedAdd(size, part->size);
  }
  if (kept.size() < 2) return kept.empty() ? parts[0] : kept[0];
  return Op("Concat", kept, {{"axis", axis}},
            {kept[0]->dtype, kept[0]->rank, size});
}

Term Gather(Term x, Term indices, int64_t axis) {
  return Op(
      "Gather", {x, indices},
      axis == 0 ? Arguments() : Arguments{{"axis", axis}, {"wrap_indices", 1}},
      {x->dtype, x->rank + indices->rank - 1,
       x->rank == 1 ? indices->size : -1});
}

Term Slice(Term x, int64_t axis, Term begin, Term end) {
  const Term starts = Concat({Vector(x, Ints(axis, 0)), begin}, 0);
  const Term ends = Concat({Vector(x, Ints(axis, -1)), end}, 0);
  if (!starts->is_constant() || !ends->is_constant())
    return Op("Slice", {x, starts, ends});
  Form form = {x->dtype, x->rank};
  const int64_t first = IntsOf(starts).back(), last = IntsOf(ends).back();
  if (x->rank == 1 && x->size >= 0 && first >= 0 && last >= first) {
    form.size = std::min(last, x->size) - std::min(first, x->size);
  }
  return Op("Slice", {x}, {{"starts", IntsOf(starts)}, {"ends", IntsOf(ends)}},
            form);
}

Term Reduce(std::string_view type, Term x, const Ints& axes, bool keep) {
  if (axes.empty()) return x;
  return Op(type, {x}, {{"axes", axes}, {"keepdims", keep}},
            {x->dtype, keep ? x->rank : x->rank - SizeAsRank(axes)});
}

Term Pad(Term x, int64_t axis, Term before, Term after, std::string_view mode,
         Term value) {
  const auto is_zero = [](Term n) {
    return n->is_constant() && IntsOf(n) == Ints{0};
  };
  if (is_zero(before) && is_zero(after)) return x;
  const Term n = Extent(x, axis);
  const Term i = Range(Formula("before -> -before", {before}),
                       Elementwise("Add", {n, after}));
  if (mode == "wrap") {
    const Term kept =
        Range(Formula("before -> max(-before, 0)", {before}),
              Formula("n, after -> n + min(after, 0)", {n, after}));
    const Term places = Formula(
        "i, before, n -> k = i + min(before, 0); j = k - k / max(n, 1) * n; "
        "j < 0 ? j + n : j",
        {i, before, Extent(kept, 0)});
    return Gather(x, Gather(kept, places, 0), axis);
  }
  const std::string_view source =
      mode == "reflect" ? "i, n -> period = max(2 * n - 2, 1); "
                          "j = abs(i - i / period * period); min(j, period - j)"
                        : "i, n -> max(min(i, n - 1), 0)";
  const Term y = Gather(x, Formula(source, {i, n}), axis);
  if (mode != "constant") return y;
  return Where(Along(Holds("i, n -> i >= 0 && i < n", {i, n}), axis, x->rank),
               y, value);
}

Term Pick(Term x, const Terms& indices) {
  const auto [table, flat] = Flattened(x, indices);
  return Gather(table, flat, 0);
}

Term Put(Term x, const Terms& indices, Term updates, bool add) {
  DOPPIO_ENFORCE(IsFloat(x->dtype), "only floats can be scattered, got {}",
                 x->dtype);
  const auto [table, flat] = Flattened(x, indices);
  const Term y =
      add ? Elementwise("Add", {table, Op("SparseToDense",
                                          {flat, updates, table}, {}, *table)})
          : Op("ScatterAssign", {table, flat, updates});
  return Op("ResizeLike", {y, x}, {}, *x);
}

Terms IndicesAlong(Term chosen, int64_t axis) {
  Terms indices;
  for (int k = 0; k < chosen->rank; ++k) {
    indices.push_back(k == axis
                          ? chosen
                          : Along(Indices(Extent(chosen, k)), k, chosen->rank));
  }
  return indices;
}

}  // namespace doppio::onnx
