// Functions that give the same elements another shape or order.

#include <algorithm>
#include <span>

#include "doppio/workspace/math/operations.h"
#include "doppio/workspace/math/traced_function.h"

namespace doppio::math {
namespace {

// The extent that -1 stands for among the `others`, or kOpen.
int64_t LeftOver(const Ints& whole, const Ints& others) {
  Ints labels;
  int64_t size = 1, divisor = 1;
  for (const int64_t n : whole) {
    if (n < 0) labels.push_back(n);
    size = CheckedMul(size, n < 0 ? 1 : n);
  }
  for (const int64_t n : others) {
    divisor = CheckedMul(divisor, n < 0 ? 1 : n);
    if (n >= 0) continue;
    const auto same = std::ranges::find(labels, n);
    if (same == labels.end()) return kOpen;
    labels.erase(same);
  }
  if (labels.size() == 1 && size == divisor) return labels[0];
  if (!labels.empty()) return kOpen;
  return divisor > 0 && size % divisor == 0 ? size / divisor : 0;
}

int64_t FixedSize(const Ints& extents) {
  int64_t size = 1;
  for (const int64_t n : extents) size = CheckedMul(size, n < 0 ? 1 : n);
  return size;
}

Symbol Joined(const Symbols& arrays, int64_t axis, bool adds_axis) {
  if (arrays.empty()) Refuse("it needs at least one array");
  const Symbols parts = Promoted(arrays, AtLeast::kAny);
  Ints extents = ExtentsOf(parts[0]);
  axis = NormalAxis(axis, parts[0].rank() + adds_axis);
  for (const Symbol& part : std::span(parts).subspan(1)) {
    const Ints& own = ExtentsOf(part);
    bool fits = own.size() == extents.size();
    for (int i = 0; fits && i < part.rank(); ++i) {
      int64_t& n = extents[i];
      if (i == axis && !adds_axis) {
        n = std::min(n, own[i]) < 0 ? kOpen : CheckedAdd(n, own[i]);
      } else {
        fits = MayMatch(n, own[i]);
        if (n < 0 && own[i] >= 0) n = own[i];
      }
    }
    if (!fits)
      Refuse("the shapes {} and {} do not fit together",
             AsText(ExtentsOf(parts[0])), AsText(own));
  }
  if (adds_axis) extents.insert(extents.begin() + axis, std::ssize(parts));
  Arguments args = {{"axis", axis}};
  if (adds_axis) args.Set({"add_axis", 1});
  return ApplyAs({parts[0].dtype(), extents}, "Concat", parts, args);
}

}  // namespace

Symbol reshape(const Operand& x, const Symbols& shape) {
  const CallSite site(x, "reshape");
  Ints extents;
  std::optional<int64_t> left_over;
  for (const Symbol& extent : shape) {
    if (AsConstant(extent) != -1) {
      extents.push_back(AsExtent(extent));
    } else if (std::exchange(left_over, std::ssize(extents))) {
      Refuse("only one extent may be -1");
    }
  }
  // What remains of x beside these extents, as far as that is known.
  const int64_t rest = LeftOver(ExtentsOf(x), extents);
  const bool is_empty = FixedSize(ExtentsOf(x)) == 0;
  if (left_over) extents.insert(extents.begin() + *left_over, rest);
  if (rest >= 0 && !is_empty && (left_over ? rest == 0 : rest != 1)) {
    if (left_over) extents[*left_over] = kOpen;
    Refuse("an array of shape {} cannot take the shape {}",
           AsText(ExtentsOf(x)), AsText(extents));
  }
  const Symbol vector = AsVector(shape);
  if (!vector.is_constant())
    return ApplyAs({x.dtype(), extents}, "Reshape", {x, vector});
  return ApplyAs({x.dtype(), extents}, "Reshape", {x},
                 {{"shape", vector.value().ToVector<int64_t>()}});
}

Symbol ravel(const Operand& x) {
  const CallSite site(x, "ravel");
  if (x.rank() == 1) return x;
  return reshape(x, {-1});
}

Symbol transpose(const Operand& x, const Axes& axes) {
  const CallSite site(x, "transpose");
  Ints order = NormalAxes(axes, x.rank());
  if (!axes.list) std::ranges::reverse(order);
  if (std::ssize(order) != x.rank())
    Refuse("{} needs {} axes, got {}", x.ToString(), x.rank(), order.size());
  if (std::ranges::is_sorted(order)) return x;
  ArrayType result = {x.dtype()};
  for (const int64_t axis : order) result.extents.push_back(ExtentsOf(x)[axis]);
  return ApplyAs(result, "Transpose", {x}, {{"axes", order}});
}

Symbol swapaxes(const Operand& x, int64_t axis1, int64_t axis2) {
  const CallSite site(x, "swapaxes");
  Ints order = Iota(0, x.rank());
  std::swap(order[NormalAxis(axis1, x.rank())],
            order[NormalAxis(axis2, x.rank())]);
  return transpose(x, order);
}

Symbol moveaxis(const Operand& x, int64_t source, int64_t destination) {
  const CallSite site(x, "moveaxis");
  source = NormalAxis(source, x.rank());
  Ints order = Iota(0, x.rank());
  order.erase(order.begin() + source);
  order.insert(order.begin() + NormalAxis(destination, x.rank()), source);
  return transpose(x, order);
}

Symbol expand_dims(const Operand& x, const Axes& axis) {
  const CallSite site(x, "expand_dims");
  if (!axis.list || axis.list->empty()) return x;
  Ints axes = NormalAxes(axis, x.rank() + static_cast<int>(axis.list->size())),
       extents = ExtentsOf(x);
  std::ranges::sort(axes);
  for (const int64_t i : axes) extents.insert(extents.begin() + i, 1);
  return ApplyAs({x.dtype(), extents}, "ExpandDims", {x}, {{"dims", axes}});
}

Symbol squeeze(const Operand& x, const Axes& axis) {
  const CallSite site(x, "squeeze");
  if (!axis.list && TypeOf(x).has_open_extents())
    Refuse(
        "{} has an open extent, which may be 1 in some runs, so name the axes",
        x.ToString());
  const Ints chosen = NormalAxes(axis, x.rank());
  Ints axes, extents;
  for (int i = 0; i < x.rank(); ++i) {
    const int64_t n = ExtentsOf(x)[i];
    if (axis.list ? std::ranges::count(chosen, i) == 0 : n != 1) {
      extents.push_back(n);
    } else if (MayMatch(n, 1)) {
      axes.push_back(i);
    } else {
      Refuse("axis {} of {} is not of extent 1", i, x.ToString());
    }
  }
  if (axes.empty()) return x;
  return ApplyAs({x.dtype(), extents}, "Squeeze", {x}, {{"dims", axes}});
}

Symbol broadcast_to(const Operand& x, const Symbols& shape) {
  const CallSite site(x, "broadcast_to");
  Ints extents;
  Symbols checked;
  for (const Symbol& extent : shape) {
    extents.push_back(AsExtent(extent));
    // Expand would take -1 for "as it is", and refuses -2.
    checked.push_back(extents.back() == kOpen ? where(extent == -1, -2, extent)
                                              : extent);
  }
  const Symbol vector = AsVector(checked);
  if (!MayMatch(Broadcast(ExtentsOf(x), extents), extents))
    Refuse("{} does not broadcast to {}", AsText(ExtentsOf(x)),
           AsText(extents));
  // Expand would let an open extent of x win over an extent of 1.
  const ArrayType result = {x.dtype(), extents};
  const Symbol expanded = ApplyAs(result, "Expand", {x, vector});
  return TypeOf(x).has_open_extents()
             ? ApplyAs(result, "Reshape", {expanded, vector})
             : expanded;
}

Symbol concatenate(const Symbols& arrays, int64_t axis, Location where) {
  const CallSite site(where, "concatenate");
  return Joined(arrays, axis, false);
}

Symbol stack(const Symbols& arrays, int64_t axis, Location where) {
  const CallSite site(where, "stack");
  return Joined(arrays, axis, true);
}

Symbols split(const Operand& x, int64_t sections, int64_t axis) {
  const CallSite site(x, "split");
  axis = NormalAxis(axis, x.rank());
  Ints extents = ExtentsOf(x);
  int64_t& n = extents[axis];
  if (sections < 1 || sections > 1 << 20 || (n > 0 && n % sections != 0))
    Refuse("axis {} of {} cannot be cut into {} equal parts", axis,
           x.ToString(), sections);
  n = n < 0 ? kOpen : n / sections;
  LabelOpenExtents(extents);
  const ArrayType part = {x.dtype(), extents};
  return WriteOrRun({x}, [&](Trace& trace) {
    return trace.Apply("Split", {x}, {{"axis", axis}},
                       static_cast<int>(sections), &part);
  });
}

Symbols split_at(const Operand& x, const Symbols& indices, int64_t axis) {
  const CallSite site(x, "split");
  std::vector<Index> window(NormalAxis(axis, x.rank()) + 1, slice{});
  Symbols parts;
  for (size_t i = 0; i <= indices.size(); ++i) {
    window.back() = slice{i > 0 ? indices[i - 1] : Symbol(),
                          i < indices.size() ? indices[i] : Symbol()};
    parts.push_back(getitem(x, window));
  }
  return parts;
}

Symbol tile(const Operand& x, std::vector<int64_t> reps) {
  const CallSite site(x, "tile");
  const Symbol y = expand_dims(x, Iota(0, std::ssize(reps) - x.rank()));
  reps.insert(reps.begin(), y.rank() - reps.size(), 1);
  return Apply("NumpyTile", {y, Tensor::Of({y.rank()}, reps)});
}

Symbol pad(const Operand& x, std::vector<std::array<int64_t, 2>> widths,
           const std::string& mode, const Symbol& constant_values) {
  const CallSite site(x, "pad");
  if (widths.size() == 1) widths.resize(x.rank(), std::array(widths[0]));
  if (std::ssize(widths) != x.rank())
    Refuse("{} needs widths for {} axes, got {}", x.ToString(), x.rank(),
           widths.size());
  Ints pads;
  for (const int side : {0, 1}) {
    for (const auto& width : widths) {
      if (width[side] < 0)
        Refuse("a width must not be negative, got {}", width[side]);
      pads.push_back(width[side]);
    }
  }
  return Apply("Pad", {x, Symbol(), Converted(constant_values, x.dtype())},
               {{"pads", pads}, {"mode", mode}});
}

}  // namespace doppio::math
