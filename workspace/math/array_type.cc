#include "doppio/workspace/math/array_type.h"

#include <algorithm>
#include <atomic>

#include "doppio/core/internal/text.h"
#include "doppio/workspace/math/call_site.h"

namespace doppio::math {

bool ArrayType::has_open_extents() const {
  return std::ranges::any_of(extents, [](int64_t n) { return n < 0; });
}

std::string ArrayType::ToString() const {
  return fmt::format("{} {}", dtype, AsText(extents));
}

ArrayType ToArrayType(const TensorType& type) {
  return {type.dtype, {type.shape.begin(), type.shape.end()}};
}

void LabelOpenExtents(Ints& extents) {
  static std::atomic<int64_t> last = kOpen;
  for (int64_t& extent : extents) {
    if (extent == kOpen) extent = --last;
  }
}

std::string AsText(Ints extents) {
  for (int64_t& extent : extents) extent = std::max(extent, kOpen);
  return OpenExtentsAsText(extents);
}

bool MayMatch(const Ints& a, const Ints& b) {
  return std::ranges::equal(
      a, b, [](int64_t m, int64_t n) { return MayMatch(m, n); });
}

Ints Broadcast(const Ints& a, const Ints& b) {
  Ints y = a.size() < b.size() ? b : a;
  const Ints& shorter = a.size() < b.size() ? a : b;
  for (size_t i = y.size() - shorter.size(); const int64_t n : shorter) {
    int64_t& m = y[i++];
    if (n == 1 || n == m) continue;
    if (m != 1 && !MayMatch(m, n))
      Refuse("the shapes {} and {} do not broadcast", AsText(a), AsText(b));
    // Of two open extents, either may be 1.
    m = m == 1 ? n : std::max({m, n, kOpen});
  }
  return y;
}

DType Promote(DType a, DType b) {
  using enum DType;
  if (a == b || b == kBool) return a;
  if (a == kBool) return b;
  if (IsFloat(a) || IsFloat(b)) {
    // The bytes of a real float that holds every value of the type.
    const auto bytes = [](DType t) {
      return IsComplex(t) ? SizeOf(t) / 2
             : IsFloat(t) ? SizeOf(t)
                          : 2 * SizeOf(t);
    };
    const bool is_double = std::max(bytes(a), bytes(b)) > 4;
    if (IsComplex(a) || IsComplex(b))
      return is_double ? kComplex128 : kComplex64;
    return is_double ? kFloat64 : kFloat32;
  }
  if (KindOf(a) == KindOf(b)) return SizeOf(a) < SizeOf(b) ? b : a;
  if (KindOf(a) == 'u') std::swap(a, b);
  const int64_t bytes = std::max(SizeOf(a), 2 * SizeOf(b));
  return bytes == 2   ? kInt16
         : bytes == 4 ? kInt32
         : bytes == 8 ? kInt64
                      : kFloat64;
}

int64_t NormalAxis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank)
    Refuse("there is no axis {} in an array of {} axes", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Ints Iota(int64_t begin, int64_t end) {
  Ints numbers;
  for (int64_t i = begin; i < end; ++i) numbers.push_back(i);
  return numbers;
}

}  // namespace doppio::math
