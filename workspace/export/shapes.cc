// Operators that view, move, cut and repeat elements.

#include <algorithm>
#include <set>
#include <utility>

#include "doppio/workspace/export/call.h"

namespace doppio::exporter {
namespace {

// An exported model does not check its data, and has no gradients or tags.
Refs WriteIdentity(Call& c) {
  c.Ignore("*");
  return {c[0]};
}

Refs WriteReshape(Call& c) {
  const Ref x = c[0];
  const Ref shape =
      c.Optional(1) ? Cast(c[1], DType::kInt64) : c.w.List(c.List("shape"));
  const Ref old =
      Cast(c.w.List(x->dims), c.Optional(1) ? c[1]->dtype : DType::kInt64);
  const bool copies =
      c.Int("always_copies") || std::ranges::count(x->dims, 0) == 0;
  DOPPIO_ENFORCE(!IsOpen(shape->dim(0)), "the rank of its result varies");
  Ints dims = shape->elements;
  dims.resize(shape->dim(0), kUnknown);
  if (std::ranges::count(dims, kUnknown) > 0) {
    for (int64_t& extent : dims) extent = extent > 0 ? extent : kUnknown;
    return {
        c.w.Op("Reshape", {x, shape}, x->dtype, dims, {{"allowzero", !copies}}),
        old};
  }
  for (int64_t i = 0; copies && i < std::min(std::ssize(dims), x->rank());
       ++i) {
    if (dims[i] == 0) dims[i] = x->dims[i];
  }
  const auto rest = std::ranges::find(dims, -1);
  if (rest == dims.end()) return {Reshape(x, dims), old};
  // Open extents on both sides cancel, so what is left is often known.
  *rest = 1;
  Ints from = x->dims, to = dims;
  for (int64_t& extent : to) {
    const auto same = std::ranges::find(from, extent);
    if (extent != 0 && same != from.end()) extent = *same = 1;
  }
  *rest =
      c.w.Extent(c.w.Product(from), '/', c.w.Extent(c.w.Product(to), '>', 1));
  return {Reshape(x, dims), old};
}

Refs WriteExpandDims(Call& c) {
  const Ints axes = c.List("dims");
  Ints dims = c[0]->dims;
  for (const int64_t axis : std::set(axes.begin(), axes.end())) {
    DOPPIO_ENFORCE(axis >= 0 && axis <= std::ssize(dims),
                   "cannot insert an axis {}", axis);
    dims.insert(dims.begin() + axis, 1);
  }
  return {Reshape(c[0], dims)};
}

Refs WriteSqueeze(Call& c) {
  Ints dims = c[0]->dims;
  if (c.Int("all")) {
    DOPPIO_ENFORCE(!AnyOpen(dims),
                   "with all=1 and an open extent, the rank of its result "
                   "varies");
    std::erase(dims, 1);
  }
  for (const int64_t axis : c.List("dims")) dims[c[0]->Axis(axis)] = kUnknown;
  std::erase(dims, kUnknown);
  return {Reshape(c[0], dims)};
}

Refs WriteAlignAt(Call& c) {
  const int64_t axis = c.Int("axis");
  if (!c.Optional(1) || c.w.Product(c[0]->dims) == 1)
    return {Reshape(c[0], {})};
  return {AlignAt(c[0], c[1]->Axis(axis), c[1]->rank())};
}

Refs WriteShape(Call& c) {
  Ints extents;
  for (const int64_t axis : c.List("axes")) extents.push_back(c[0]->dim(axis));
  return {c.w.List(extents.empty() ? c[0]->dims : extents)};
}

Refs WriteExpand(Call& c) {
  Ints dims = c.w.ElementsOf(c[1]);
  for (size_t i = 0; i < dims.size(); ++i) {
    const bool is_extent = i < c[1]->elements.size() && IsOpen(dims[i]) &&
                           dims[i] == c[1]->elements[i];
    // -1 keeps the extent of X, as 1 does.
    if (!is_extent)
      dims[i] = c.w.Extent(dims[i], '>', c.w.Extent(0, '-', dims[i]));
  }
  return {Expand(c[0], dims)};
}

Refs WriteTranspose(Call& c) {
  Ints axes = c.List("axes");
  for (int64_t& axis : axes) axis = c[0]->Axis(axis);
  for (int64_t i = axes.empty() ? c[0]->rank() : 0; i > 0; --i)
    axes.push_back(i - 1);
  return {Transpose(c[0], axes)};
}

Refs WriteChannelShuffle(Call& c) {
  c.Ignore("kernel");
  const Ref x = c[0];
  const int64_t axis = c.ChannelsLast() ? x->rank() - 1 : 1;
  Ints halves = {c.Int("group"), c.w.Extent(x->dim(axis), '/', c.Int("group"))};
  if (c.type().ends_with("Gradient")) std::swap(halves[0], halves[1]);
  const Ref parted =
      Reshape(x, Joined(Joined(x->First(axis), halves), x->From(axis + 1)));
  return {Reshape(MoveAxis(parted, axis, axis + 1), x->dims)};
}

int64_t AxisOfParts(Call& c) { return c.Int("axis", c.ChannelsLast() ? 3 : 1); }

Refs WriteConcat(Call& c) {
  const bool adds_axis = c.Int("add_axis");
  int64_t axis = AxisOfParts(c);
  if (axis < 0) axis += c[0]->rank() + adds_axis;
  Refs parts = c.inputs;
  Ints lengths;
  for (Ref& x : parts) {
    if (adds_axis)
      x = Reshape(x, Joined(Joined(x->First(axis), {1}), x->From(axis)));
    lengths.push_back(x->dim(axis));
  }
  return {Concat(parts, axis),
          c.Wants(1) ? Cast(c.w.List(lengths), DType::kInt32) : nullptr};
}

Refs WriteSplit(Call& c) {
  const Ref x = c[0];
  const int64_t axis = x->Axis(AxisOfParts(c));
  const auto count = static_cast<int64_t>(c.num_outputs());
  Ints lengths = c.List("split", 1);
  if (lengths.empty())
    lengths.assign(count, c.w.Extent(x->dim(axis), '/', count));
  Refs parts;
  for (const int64_t length : lengths)
    parts.push_back(c.w.NewValue(x->dtype, Replaced(x->dims, axis, length)));
  c.w.Append("Split", {x, c.w.List(lengths)}, parts, {{"axis", axis}});
  const bool drops_axis = c.Int("add_axis");
  for (int64_t i = 0, start = 0; i < std::ssize(parts); ++i) {
    // A slice keeps what is known of the elements.
    if (!x->elements.empty() && !AnyOpen(lengths)) {
      parts[i] = Slice(x, axis, start, lengths[i]);
      start += lengths[i];
    }
    if (drops_axis)
      parts[i] = Reshape(parts[i], Joined(x->First(axis), x->From(axis + 1)));
  }
  return parts;
}

// A bound of Slice, where -1 is the extent, as a place on the axis.
int64_t PlaceOfBound(OnnxWriter& w, int64_t bound, int64_t extent) {
  if (bound == 0) return 0;
  if (!IsOpen(bound)) {
    return bound < 0 ? w.Extent(extent, '+', bound + 1)
                     : w.Extent(bound, '<', extent);
  }
  return w.ElementsOf(Formula("at, n -> at < 0 ? n + at + 1 : min(at, n)",
                              {w.List({bound}), w.List({extent})}))[0];
}

Refs WriteSlice(Call& c) {
  const bool is_adjoint = c.type() == "Unslice";
  const Ints starts = c.List("starts", 1 + is_adjoint),
             ends = c.List("ends", 2 + is_adjoint);
  DOPPIO_ENFORCE(starts.size() == ends.size(),
                 "it needs as many ends as starts");
  Ref y = c[0];
  for (int64_t i = 0; i < std::ssize(starts); ++i) {
    const int64_t extent = c[is_adjoint]->dim(i);
    if (extent == 0) continue;
    const int64_t start = PlaceOfBound(c.w, starts[i], extent),
                  end = PlaceOfBound(c.w, ends[i], extent);
    y = is_adjoint ? PadAxis(y, i, start, c.w.Extent(extent, '-', end))
                   : Slice(y, i, start, c.w.Extent(end, '-', start));
  }
  return {y};
}

Refs WriteSplitRows(Call& c) {
  const Ref x = c[0], like = c.Optional(1);
  const int64_t given = c.Int("block"), block = like ? like->dim(1) : given;
  const int64_t count = like ? like->dim(0) : c.w.Extent(x->dim(0), '/', block),
                used = c.w.Extent(count, '*', block);
  return {Reshape(Slice(x, 0, 0, used), Joined({count, block}, x->From(1))),
          Slice(x, 0, used, c.w.Extent(x->dim(0), '-', used))};
}

Refs WriteJoinRows(Call& c) {
  if (c[0]->dim(0) == 0) return {c[1]};
  const Ref rows =
      Reshape(c[0], Joined({c.w.Product(c[0]->First(2))}, c[0]->From(2)));
  return {c[1]->dim(0) == 0 ? rows : Concat({rows, c[1]}, 0)};
}

Refs WriteTile(Call& c) {
  const Ref x = c[0];
  Ints repeats(x->rank(), 1), dims = x->dims;
  if (c.type() == "Tile") {
    const int64_t axis = c.List("axis", 2).at(0);
    DOPPIO_ENFORCE(!IsOpen(axis), "its axis varies");
    repeats[x->Axis(axis)] = c.List("tiles", 1).at(0);
  } else if (c.type() == "NumpyTile") {
    repeats = c.w.ElementsOf(c[1]);
  }
  for (int64_t i = 0; i < x->rank(); ++i) {
    if (c.type() == "TileLike")
      repeats[i] = c.w.Extent(c[1]->dim(i), '/', c.w.Extent(dims[i], '>', 1));
    dims[i] = c.w.Extent(dims[i], '*', repeats.at(i));
  }
  if (dims == x->dims) return {x};
  return {c.w.Op("Tile", {x, c.w.List(repeats)}, x->dtype, dims)};
}

Refs WriteSumTiles(Call& c) {
  Ints dims, axes;
  for (int64_t i = 0; i < c[1]->rank(); ++i) {
    const int64_t tile = c[1]->dims[i];
    axes.push_back(2 * i);
    dims.push_back(c.w.Extent(c[0]->dim(i), '/', c.w.Extent(tile, '>', 1)));
    dims.push_back(tile);
  }
  return {Reduce("ReduceSum", Reshape(c[0], dims), axes, false)};
}

constexpr Translation kShapes[] = {
    {"Copy Alias StopGradient Real EnsureLike EnsureShape Provided "
     "EnforceRange EnforceFinite DenseTag ConvTag ScaleAndShiftTag GenericTag "
     "LossTag",
     WriteIdentity},
    {"Reshape", WriteReshape},
    {"ResizeLike", [](Call& c) { return Refs{Reshape(c[0], c[1]->dims)}; }},
    {"Flatten", [](Call& c) { return Refs{AsMatrix(c[0], c.Int("axis"))}; }},
    {"FlattenToVec",
     [](Call& c) { return Refs{Reshape(c[0], {c.w.Product(c[0]->dims)})}; }},
    {"ExpandDims", WriteExpandDims},
    {"Squeeze", WriteSqueeze},
    {"AlignAt", WriteAlignAt},
    {"Shape", WriteShape},
    {"Size",
     [](Call& c) {
       return Refs{ExtentAs(c.w, c.w.Product(c[0]->dims), DType::kInt64)};
     }},
    {"Expand", WriteExpand},
    {"ExpandLike", [](Call& c) { return Refs{ExpandTo(c[0], c[1]->dims)}; }},
    {"Transpose", WriteTranspose},
    {"NCHW2NHWC", [](Call& c) { return Refs{MoveAxis(c[0], 1, -1)}; }},
    {"NHWC2NCHW", [](Call& c) { return Refs{MoveAxis(c[0], -1, 1)}; }},
    {"ChannelShuffle ChannelShuffleGradient", WriteChannelShuffle},
    {"Concat", WriteConcat},
    {"Split", WriteSplit},
    {"Slice Unslice", WriteSlice},
    {"SplitRows", WriteSplitRows},
    {"JoinRows", WriteJoinRows},
    {"Tile NumpyTile TileLike", WriteTile},
    {"SumTiles", WriteSumTiles},
};

}  // namespace

Translations ShapeTranslations() { return kShapes; }

}  // namespace doppio::exporter
