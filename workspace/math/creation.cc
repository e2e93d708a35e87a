// Functions that make new arrays.

#include <algorithm>

#include "doppio/workspace/math/operations.h"

namespace doppio::math {
namespace {

Symbol RandomLike(const char* function, std::string_view type,
                  const Operand& x) {
  const CallSite site(x, function);
  const DType dtype = Promote(x.dtype(), DType::kFloat32);
  return ApplyAs({dtype, ExtentsOf(x)}, type, {x}, {{"dtype", dtype}});
}

}  // namespace

Symbol asarray(std::initializer_list<Symbol> items, Location where) {
  const CallSite site(where, "asarray");
  return stack(items);
}

Symbol asarray(std::initializer_list<std::initializer_list<Symbol>> rows,
               Location where) {
  const CallSite site(where, "asarray");
  Symbols items;
  for (const auto& row : rows) {
    if (row.size() != rows.begin()->size()) Refuse("the rows differ in length");
    items.insert(items.end(), row);
  }
  // All at once, so that a row of plain numbers does not decide the type.
  const Symbol all = stack(items);
  Symbols shape = ShapeOf(all);
  shape[0] = rows.begin()->size();
  shape.insert(shape.begin(), rows.size());
  return reshape(all, shape);
}

Symbol arange(const Operand& start, const Symbol& stop, const Symbol& step) {
  const CallSite site(start, "arange");
  const Symbols bounds = Promoted(
      stop.empty() ? Symbols{0, start, step} : Symbols{start, stop, step},
      AtLeast::kNumbers);
  for (const Symbol& bound : bounds) {
    if (bound.rank() > 0)
      Refuse("a bound must be one number, but is {}", bound.ToString());
  }
  const bool counts_extent = AsConstant(bounds[0]) == 0 &&
                             AsConstant(bounds[2]) == 1 &&
                             TypeOf(bounds[1]).label;
  return ApplyAs(
      {bounds[0].dtype(), {counts_extent ? TypeOf(bounds[1]).label : kOpen}},
      "Range", bounds);
}

Symbol linspace(const Operand& start, const Symbol& stop, int64_t num) {
  const CallSite site(start, "linspace");
  if (num < 0) Refuse("the number of points must not be negative, got {}", num);
  const Symbols ends = Promoted({start, stop}, AtLeast::kFloats);
  const Symbol width = ends[1] - ends[0];
  const Symbol i = expand_dims(astype(arange(num), width.dtype()),
                               Iota(1, width.rank() + 1));
  const int64_t last = std::max<int64_t>(num - 1, 1);
  return where(i == last, ends[1], ends[0] + i * (width / last));
}

Symbol eye(const Operand& n, const Symbol& m, DType dtype) {
  const CallSite site(n, "eye");
  const Symbol& columns = m.empty() ? n : m;
  AsExtent(n);  // These throw unless they are extents.
  AsExtent(columns);
  return astype(expand_dims(arange(n), 1) == arange(columns), dtype);
}

Symbol full(const Symbols& shape, const Operand& fill_value) {
  const CallSite site(fill_value, "full");
  return broadcast_to(fill_value, shape);
}

Symbol zeros(const Symbols& shape, DType dtype, Location where) {
  const CallSite site(where, "zeros");
  return full(shape, Converted(0, dtype));
}

Symbol ones(const Symbols& shape, DType dtype, Location where) {
  const CallSite site(where, "ones");
  return full(shape, Converted(1, dtype));
}

Symbol full_like(const Operand& x, const Operand& fill_value) {
  const CallSite site(x, "full_like");
  const DType dtype = Widened(x.dtype());
  return ApplyAs({dtype, ExtentsOf(x)}, "ExpandLike",
                 {Converted(fill_value, dtype), x});
}

Symbol zeros_like(const Operand& x) {
  const CallSite site(x, "zeros_like");
  return full_like(x, 0);
}

Symbol ones_like(const Operand& x) {
  const CallSite site(x, "ones_like");
  return full_like(x, 1);
}

Symbol normal_like(const Operand& x) {
  return RandomLike("normal_like", "GaussianFill", x);
}
Symbol uniform_like(const Operand& x) {
  return RandomLike("uniform_like", "UniformFill", x);
}

}  // namespace doppio::math
