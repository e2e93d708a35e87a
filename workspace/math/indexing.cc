// NumPy's indexing: slices first, and then all arrays of indices at once.

#include <algorithm>

#include "doppio/workspace/math/operations.h"

namespace doppio::math {
namespace {

// A slice's bound on an axis of extent n, as Python's slice.indices gives it.
// `least` is 0 for a slice that goes forwards, and otherwise -1.
Symbol Bound(const Symbol& given, const Symbol& n, int64_t least,
             bool is_high) {
  const std::optional<int64_t> extent = AsConstant(n);
  if (given.empty()) {
    if (!is_high) return least;
    return extent ? Symbol(*extent + least) : least == 0 ? n : n - 1;
  }
  EnforceInteger(given);
  const std::optional<int64_t> at = AsConstant(given);
  if (at && extent)
    return std::clamp(*at < 0 ? *at + *extent : *at, least, *extent + least);
  return ApplyAs(
      {DType::kInt64, {}, true}, "Formula",
      {Converted(given, DType::kInt64), n},
      {{"formula",
        fmt::format("i, n -> min(max(i < 0 ? i + n : i, {0}), n + {0})",
                    least)}});
}

Symbol Gathered(const Symbol& x, const Symbol& indices, int64_t axis) {
  Ints extents = ExtentsOf(x);
  extents.insert(extents.erase(extents.begin() + axis),
                 ExtentsOf(indices).begin(), ExtentsOf(indices).end());
  return ApplyAs({x.dtype(), extents}, "Gather", {x, indices},
                 {{"axis", axis}, {"wrap_indices", 1}});
}

Symbol Sliced(const Symbol& x, int64_t axis, const slice& range) {
  if (range.step == 0) Refuse("a slice's step must not be 0");
  if (range.start.empty() && range.stop.empty() && range.step == 1) return x;
  const bool backwards = range.step < 0;
  const Symbol n = x.extent(axis),
               start = Bound(range.start, n, -backwards, backwards),
               stop = Bound(range.stop, n, -backwards, !backwards);
  // ONNX Runtime's optimizer mistakes a Range that counts down for a Slice.
  if (backwards)
    return Gathered(
        x, start - arange(0, start - stop, -std::max(range.step, -INT64_MAX)),
        axis);
  if (range.step != 1)
    return Gathered(x, arange(start, stop, range.step), axis);
  ArrayType result = {x.dtype(), ExtentsOf(x)};
  const std::optional<int64_t> first = AsConstant(start),
                               last = AsConstant(stop);
  if (first && last) {
    Ints starts(axis + 1, 0), ends(axis + 1, -1);
    starts[axis] = *first;
    ends[axis] = std::max(*first, *last);
    result.extents[axis] = ends[axis] - *first;
    return ApplyAs(result, "Slice", {x}, {{"starts", starts}, {"ends", ends}});
  }
  Symbols starts(axis + 1, 0), ends(axis + 1, -1);
  starts[axis] = start;
  ends[axis] = first == 0 ? stop : maximum(start, stop);
  result.extents[axis] = kOpen;
  return ApplyAs(result, "Slice", {x, AsVector(starts), AsVector(ends)});
}

// 0, 1, ... along one of `rank` axes, shaped to broadcast.
Symbol Positions(const Symbol& extent, int64_t axis, int rank) {
  Ints others = Iota(0, rank);
  others.erase(others.begin() + axis);
  return expand_dims(arange(extent), others);
}

// The mask as a vector, once it is known to fit the axes of x from `first` on.
Symbol FlatMask(const Symbol& x, int64_t first, const Symbol& mask) {
  const auto begin = ExtentsOf(x).begin() + first;
  const Ints extents(begin, begin + mask.rank());
  if (!MayMatch(extents, ExtentsOf(mask)))
    Refuse("the mask {} does not fit {} from axis {} on",
           AsText(ExtentsOf(mask)), AsText(ExtentsOf(x)), first);
  // BooleanMask compares the sizes.
  if (mask.rank() == 1 || extents == ExtentsOf(mask)) return ravel(mask);
  const Symbol grid = zeros(ShapeOf(x, first, mask.rank()), DType::kBool);
  return ravel(ApplyAs(TypeOf(grid), "EnsureLike", {mask, grid}));
}

// With so many axes from `first` on as one.
Symbol Merged(const Symbol& x, int64_t first, int64_t count) {
  if (count == 1) return x;
  if (count == x.rank()) return ravel(x);
  Symbols shape = ShapeOf(x);
  const auto merged = shape.begin() + first;
  for (int64_t i = 1; i < count; ++i) *merged *= merged[i];
  shape.erase(merged + 1, merged + count);
  return reshape(x, shape);
}

// The rows of x where a vector of bools is true.
Symbol Masked(const Symbol& x, const Symbol& mask, int64_t count) {
  ArrayType result = {x.dtype(), ExtentsOf(x)};
  result.extents[0] = count;
  return ApplyAs(result, "BooleanMask", {x, mask});
}

// Among other indices, a mask stands for an array of indices for each axis.
Symbols PlacesOfMask(const Symbol& x, int64_t first, const Symbol& mask) {
  const Symbol flat = FlatMask(x, first, mask);
  const Symbols shape = ShapeOf(x, first, mask.rank());
  Ints count = {kOpen};
  LabelOpenExtents(count);
  Symbols places;
  for (int i = 0; i < mask.rank(); ++i)
    places.push_back(
        Masked(ravel(broadcast_to(Positions(shape[i], i, mask.rank()), shape)),
               flat, count[0]));
  return places;
}

// Indices that have been checked, as far as that can be done without a run.
Symbol AsIndices(const Symbol& indices, int64_t axis, int64_t extent) {
  if (IsFloat(indices.dtype()) || indices.dtype() == DType::kBool)
    Refuse("indices must be integers, but are {}", indices.ToString());
  const Symbol wide = indices.dtype() == DType::kInt32
                          ? indices
                          : Converted(indices, DType::kInt64);
  if (!wide.is_constant() || extent < 0) return wide;
  for (const int64_t i : wide.value().Cast(DType::kInt64).ToVector<int64_t>()) {
    if (i >= -extent && i < extent) continue;
    CallSite::Throw(
        Error(fmt::format("index {} is out of range for axis {}, of extent {}",
                          i, axis, extent),
              ErrorCode::kOutOfRange));
  }
  return wide;
}

// Indexes the axes from `first` on, one with each array, which broadcast.
Symbol GatheredByAll(const Symbol& x, int64_t first, const Symbols& indices) {
  const auto is_array = [](const Symbol& i) { return i.rank() > 0; };
  if (std::ranges::count_if(indices, is_array) <= 1) {
    Symbol y = x;
    for (auto i = std::ssize(indices); i-- > 0;)
      y = Gathered(y, indices[i], first + i);
    return y;
  }
  Symbol flat;
  for (size_t i = 0; i < indices.size(); ++i) {
    // Looking each up checks its range, and counts a negative one from the end.
    const Symbol n = x.extent(first + i),
                 own = Gathered(arange(n), indices[i], 0);
    flat = i == 0 ? own : flat * n + own;
  }
  return Gathered(Merged(x, first, std::ssize(indices)), flat, first);
}

int64_t AxesTaken(const Index& index) {
  if (index.kind != IndexKind::kArray) return index.kind == IndexKind::kSlice;
  if (index.array.dtype() != DType::kBool) return 1;
  if (index.array.rank() == 0) Refuse("a mask must have an axis");
  return index.array.rank();
}

Symbol Updated(const Operand& x, const std::vector<Index>& indices,
               const Symbol& values, const char* reduction) {
  const Symbol numbers = Promoted(x, AtLeast::kNumbers), flat = ravel(numbers);
  if (IsFloat(values.dtype()) && !IsFloat(x.dtype()))
    Refuse("{} cannot hold values of {}", x.ToString(), values.dtype());
  const Symbol places =
      getitem(reshape(arange(flat.extent(0)), ShapeOf(x)), indices);
  const Symbol given = squeeze(values, Iota(0, values.rank() - places.rank()));
  const Symbol updates =
      broadcast_to(Converted(given, numbers.dtype()), ShapeOf(places));
  const Symbol updated =
      ApplyAs(TypeOf(flat), "Scatter", {flat, ravel(places), ravel(updates)},
              {{"reduction", reduction}});
  return Converted(reshape(updated, ShapeOf(x)), Widened(x.dtype()));
}

}  // namespace

Symbol getitem(const Symbol& x, const std::vector<Index>& indices) {
  if (indices.empty()) return x;
  const CallSite site(indices[0].where, "indexing");
  int64_t taken = 0, ellipses = 0;
  for (const Index& index : indices) {
    taken += AxesTaken(index);
    ellipses += index.kind == ellipsis;
  }
  if (ellipses > 1) Refuse("there may be only one ellipsis");
  if (taken > x.rank())
    Refuse("{} indices are too many for {}", taken, x.ToString());

  if (const Symbol& mask = indices[0].array;
      indices.size() == 1 && !mask.empty() && mask.dtype() == DType::kBool)
    return Masked(Merged(x, 0, taken), FlatMask(x, 0, mask), kOpen);

  Symbol y = x;
  Symbols arrays;
  Ints indexed;  // The axes of y that they are for.
  int64_t axis = 0, groups = 0;
  for (bool follows_array = false; const Index& index : indices) {
    const bool is_array = index.kind == IndexKind::kArray;
    groups += is_array && !follows_array;
    follows_array = is_array;
    if (index.kind == ellipsis) {
      axis += x.rank() - taken;
    } else if (index.kind == newaxis) {
      y = expand_dims(y, axis++);
    } else if (!is_array) {
      y = Sliced(y, axis++, index.range);
    } else if (index.array.dtype() == DType::kBool) {
      for (const Symbol& places : PlacesOfMask(y, axis, index.array)) {
        arrays.push_back(places);
        indexed.push_back(axis++);
      }
    } else {
      arrays.push_back(AsIndices(index.array, axis - (y.rank() - x.rank()),
                                 ExtentsOf(y)[axis]));
      indexed.push_back(axis++);
    }
  }
  if (std::ranges::all_of(arrays,
                          [](const Symbol& i) { return i.rank() == 0; })) {
    for (auto i = std::ssize(arrays); i-- > 0;)
      y = Gathered(y, arrays[i], indexed[i]);
    return y;
  }
  if (groups == 1) return GatheredByAll(y, indexed[0], arrays);
  // The axes of arrays that are not neighbours come first.
  Ints order = indexed;
  for (const int64_t i : Iota(0, y.rank())) {
    if (std::ranges::count(indexed, i) == 0) order.push_back(i);
  }
  return GatheredByAll(transpose(y, order), 0, arrays);
}

Symbol set_at(const Operand& x, const std::vector<Index>& indices,
              const Symbol& values) {
  const CallSite site(x, "set_at");
  return Updated(x, indices, values, "none");
}

Symbol add_at(const Operand& x, const std::vector<Index>& indices,
              const Symbol& values) {
  const CallSite site(x, "add_at");
  return Updated(x, indices, values, "add");
}

Symbol take(const Operand& x, const Symbol& indices,
            std::optional<int64_t> axis) {
  const CallSite site(x, "take");
  if (!axis) return take(ravel(x), indices, 0);
  const int64_t i = NormalAxis(*axis, x.rank());
  return Gathered(x, AsIndices(indices, i, ExtentsOf(x)[i]), i);
}

Symbol take_along_axis(const Operand& x, const Symbol& indices, int64_t axis) {
  const CallSite site(x, "take_along_axis");
  axis = NormalAxis(axis, x.rank());
  if (indices.rank() != x.rank())
    Refuse("the indices {} need as many axes as {}", indices.ToString(),
           x.ToString());
  Symbols all;
  for (int i = 0; i < x.rank(); ++i)
    all.push_back(i == axis ? AsIndices(indices, i, ExtentsOf(x)[i])
                            : Positions(x.extent(i), i, x.rank()));
  return GatheredByAll(x, 0, all);
}

Symbol flip(const Operand& x, const Axes& axis) {
  const CallSite site(x, "flip");
  Symbol y = x;
  for (const int64_t i : NormalAxes(axis, x.rank())) {
    const Symbol n = x.extent(i);
    y = Gathered(y, n - 1 - arange(n), i);
  }
  return y;
}

Symbol roll(const Operand& x, const Symbol& shift,
            std::optional<int64_t> axis) {
  const CallSite site(x, "roll");
  if (!axis) return reshape(roll(ravel(x), shift, 0), ShapeOf(x));
  EnforceInteger(shift);
  const Symbol n = x.extent(*axis);
  return take(x, (arange(n) - shift) % n, axis);
}

Symbol diff(const Operand& x, int64_t n, int64_t axis) {
  const CallSite site(x, "diff");
  if (n < 0) Refuse("the order must not be negative, got {}", n);
  axis = NormalAxis(axis, x.rank());
  Symbol y = x;
  for (; n > 0 && ExtentsOf(y)[axis] != 0; --n)
    y = Sliced(y, axis, {.start = 1}) - Sliced(y, axis, {.stop = -1});
  return y;
}

}  // namespace doppio::math
