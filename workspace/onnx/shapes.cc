// Constants, and operators that rearrange elements.

#include <algorithm>

#include "doppio/workspace/onnx/source_node.h"
#include "doppio/workspace/onnx/tensors.h"

namespace doppio::onnx {
namespace {

Tensor ConstantValue(SourceNode& n) {
  if (n.Has("value")) return n.TensorOf("value");
  if (n.Has("value_int")) return Tensor::Scalar(n.Int("value_int"));
  if (n.Has("value_float"))
    return Tensor::Scalar(static_cast<float>(n.Float("value_float")));
  if (n.Has("value_ints")) {
    const Ints values = n.IntList("value_ints");
    return Tensor::Of({std::ssize(values)}, values);
  }
  DOPPIO_ENFORCE(n.Has("value_floats"), "only dense numbers are supported");
  const std::vector<float> values = n.FloatList("value_floats");
  return Tensor::Of({std::ssize(values)}, values);
}

RankedValue ConstantOfShape(SourceNode& n) {
  Tensor value = n.Has("value") ? n.TensorOf("value") : Tensor::Scalar(0.0f);
  value.Reshape({});
  const RankedType result = {value.dtype(), n.Length(0)};
  const RankedValue element = Widen(n.graph().Constant(std::move(value)));
  return Cast(
      Op("Fill", {n.Input(0), element}, {}, {element->dtype, result.rank}),
      result.dtype);
}

RankedValue EyeLike(SourceNode& n) {
  const RankedValue x = n.Input(0);
  EnforceRank(x, 2, 2);
  const RankedValue eye =
      Formula("i, j, k -> j - i == k",
              {Along(Indices(Extent(x, 0)), 0, 2), Indices(Extent(x, 1)),
               Vector(x, {n.Int("k", 0)})});
  return Cast(eye, n.Has("dtype") ? ElementType(n.Int("dtype")) : x->dtype);
}

// ONNX Runtime counts the elements of a float32 range by subtracting in float32
// and dividing in float64.
RankedValue RangeOf(SourceNode& n) {
  const RankedValue start = n.Input(0), stop = n.Input(1), step = n.Input(2);
  if (start->dtype != DType::kFloat32) return Range(start, stop, step);
  const RankedValue distance =
      Cast(Elementwise("Sub", {stop, start}), DType::kFloat64);
  const RankedValue offsets =
      Range(Scalar(distance, 0), distance, Cast(step, DType::kFloat64));
  return Cast(Elementwise("Add", {offsets, Cast(start, DType::kFloat64)}),
              DType::kFloat32);
}

RankedValue ShapeOf(SourceNode& n) {
  const int64_t rank = n.Input(0)->rank;
  const auto place = [&](int64_t i) {
    return std::clamp<int64_t>(i < 0 ? i + rank : i, 0, rank);
  };
  return Extents(n.Input(0),
                 Count(place(n.Int("start", 0)), place(n.Int("end", rank))));
}

RankedValue ReshapeTo(SourceNode& n) {
  const RankedValue x = n.Input(0), shape = OfFixedRank(n.Input(1));
  const int rank = n.Length(1);
  const bool may_copy =
      !n.Int("allowzero", 0) &&
      (!shape->is_constant() || std::ranges::count(IntsOf(shape), 0) > 0);
  return Reshape(x, shape, rank,
                 may_copy ? Arguments{{"always_copies", 1}} : Arguments());
}

RankedValue Flatten(SourceNode& n) {
  const RankedValue x = n.Input(0);
  const int64_t axis = n.Int("axis", 1);
  return Op("Flatten", {x},
            {{"axis", axis == x->rank ? axis : Axis(axis, x->rank)}},
            {x->dtype, 2, x->size});
}

// Takes out every axis of extent 1. An open one is likely to stay.
RankedValue SqueezeAll(SourceNode& n) {
  const RankedValue x = n.Input(0);
  if (x->size == 1 && !x->rank_varies) return SqueezeAll(x);
  const Ints extents = n.KnownExtents(0);
  Ints axes;
  for (int axis = 0; axis < x->rank; ++axis) {
    if (extents[axis] == 1) axes.push_back(axis);
  }
  if (std::ranges::count(extents, kOpen) == 0) return Squeeze(x, axes);
  const int most =
      x->rank - static_cast<int>(std::max(
                    std::ssize(axes),
                    std::ranges::count(n.examples()[1]->Of(x).extents, 1)));
  const RankedValue y =
      Op("Squeeze", {x}, {{"all", 1}},
         {x->dtype, std::min(n.OutputRank(0).value_or(most), most)});
  return WithVaryingRank(y);
}

RankedValue SqueezeAxes(SourceNode& n) {
  if (n.Varies(1))
    return Squeeze(OfFixedRank(n.Input(0)), n.List("axes", 1), n.Length(1));
  const Ints axes = n.KnownList("axes", 1);
  if (axes.empty()) return SqueezeAll(n);
  return Squeeze(OfFixedRank(n.Input(0)), Axes(axes, n.Input(0)->rank));
}

RankedValue Unsqueeze(SourceNode& n) {
  const RankedValue x = n.Input(0);
  if (n.Varies(1)) return ExpandDims(x, n.List("axes", 1), n.Length(1));
  const Ints axes = n.KnownList("axes", 1);
  return ExpandDims(x, Axes(axes, x->rank + std::ssize(axes)));
}

// Of the same width, since ONNX allows no other.
RankedValue BitCast(SourceNode& n) {
  const RankedValue x = n.Input(0);
  const DType to = ElementType(n.Int("to"));
  DOPPIO_ENFORCE(SizeOf(to) == SizeOf(x->dtype), "{} and {} differ in width",
                 x->dtype, to);
  if (to == DType::kBool) return Cast(x, to);
  return Op("BitCast", {InItsOwnType(x)}, {{"to", to}}, {to, x->rank, x->size});
}

RankedValue Permute(SourceNode& n) {
  const RankedValue x = n.Input(0);
  Ints reversed = Count(0, x->rank);
  std::ranges::reverse(reversed);
  const Ints axes = Axes(n.IntList("perm", reversed), x->rank);
  EnforceRank(x, static_cast<int>(axes.size()), static_cast<int>(axes.size()));
  return Transpose(x, axes);
}

RankedValues Split(SourceNode& n) {
  const RankedValue x = n.Input(0);
  const int64_t axis = Axis(n.Int("axis", 0), x->rank), parts = n.num_outputs();
  RankedValue sizes = n.List("split", 1);
  if (n.Has("num_outputs")) {
    DOPPIO_ENFORCE(!sizes && n.Int("num_outputs") == parts,
                   "num_outputs must be {}, with no split", parts);
    sizes = Formula(
        "i, n, parts -> most = (n + parts - 1) / parts; "
        "max(min(most, n - i * most), 0)",
        {Vector(x, Count(0, parts)), Extent(x, axis), Vector(x, {parts})});
  }
  std::vector<RankedType> types(parts, {x->dtype, x->rank});
  if (!sizes || !sizes->is_constant())
    return n.graph().Emit("Split", {x, sizes}, {{"axis", axis}}, types);
  const Ints split = IntsOf(sizes);
  DOPPIO_ENFORCE(std::ssize(split) == parts,
                 "there are {} sizes for {} outputs", split.size(), parts);
  for (int64_t i = 0; x->rank == 1 && i < parts; ++i) types[i].size = split[i];
  return n.graph().Emit("Split", {x}, {{"axis", axis}, {"split", split}},
                        types);
}

RankedValue BlockSize(SourceNode& n) {
  EnforceRank(n.Input(0), 4, 4);
  const int64_t size = n.Int("blocksize");
  DOPPIO_ENFORCE(size > 0, "blocksize must be positive, got {}", size);
  return Vector(n.Input(0), {size});
}

RankedValue DepthToSpace(SourceNode& n) {
  const RankedValue x = n.Input(0), b = BlockSize(n);
  const RankedValue batch = Extent(x, 0), h = Extent(x, 2), w = Extent(x, 3);
  const RankedValue c = Formula("c, b -> c / b / b", {Extent(x, 1), b});
  const RankedValue blocks =
      n.Choice("mode", {"DCR", "CRD"}) == "DCR"
          ? Transpose(Reshape(x, {batch, b, b, c, h, w}), {0, 3, 4, 1, 5, 2})
          : Transpose(Reshape(x, {batch, c, b, b, h, w}), {0, 1, 4, 2, 5, 3});
  return Reshape(blocks, {batch, c, Product(x, {h, b}), Product(x, {w, b})});
}

RankedValue SpaceToDepth(SourceNode& n) {
  const RankedValue x = n.Input(0), b = BlockSize(n);
  const RankedValue batch = Extent(x, 0), c = Extent(x, 1);
  const RankedValue h = Elementwise("Div", {Extent(x, 2), b}),
                    w = Elementwise("Div", {Extent(x, 3), b});
  const RankedValue blocks =
      Transpose(Reshape(x, {batch, c, h, b, w, b}), {0, 3, 5, 1, 2, 4});
  return Reshape(blocks, {batch, Product(x, {c, b, b}), h, w});
}

}  // namespace

void AddShapes(Translations& table) {
  table.AddExact("BitCast", BitCast);
  table.Add("Concat", [](SourceNode& n) {
    return Concat(n.Inputs(), Axis(n.Int("axis"), n.Input(0)->rank));
  });
  table.Add("Constant",
            [](SourceNode& n) { return n.graph().Constant(ConstantValue(n)); });
  table.Add("ConstantOfShape", ConstantOfShape);
  table.Add("DepthToSpace", DepthToSpace);
  table.Add("Expand", [](SourceNode& n) {
    const RankedValue x = n.Input(0);
    return Op("Expand", {x, n.Input(1)}, {},
              {x->dtype, std::max(x->rank, n.Length(1))});
  });
  table.AddExact("EyeLike", EyeLike);
  table.Add("Flatten", Flatten);
  table.Add("Range", RangeOf);
  table.Add("Reshape", ReshapeTo);
  table.AddExact("Shape", ShapeOf);
  table.AddExact("Size", [](SourceNode& n) {
    const RankedValue x = n.Input(0);
    if (x->size >= 0 && !x->is_weight)
      return n.graph().Constant(Tensor::Scalar(x->size));
    return Op("Size", {x}, {}, {DType::kInt64, 0});
  });
  table.Add("SpaceToDepth", SpaceToDepth);
  table.Add("Split", Split);
  table.Add("Squeeze", SqueezeAxes);
  table.Add("Tile", [](SourceNode& n) {
    return Op("NumpyTile", {n.Input(0), n.Input(1)});
  });
  table.Add("Transpose", Permute);
  table.Add("Unsqueeze", Unsqueeze);
  table.Allow(Translations::kAnyRank, {"Reshape", "Size", "Squeeze"});
}

}  // namespace doppio::onnx
