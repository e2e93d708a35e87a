// CastElements, which tensor.h declares.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "doppio/core/tensor.h"

namespace doppio {
namespace {

template <class T>
constexpr bool kIsHalf =
    std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

// If x lies between two floats, the one whose last bit is set. Rounding that to
// fewer bits gives what rounding x would have.
float RoundedToOdd(long double x) {
  const auto nearest = static_cast<float>(x);
  if (nearest == x || std::bit_cast<uint32_t>(nearest) & 1) return nearest;
  return std::nextafter(nearest, x > nearest ? INFINITY : -INFINITY);
}

template <class To, class From>
To Convert(From x) {
  if constexpr (kIsHalf<From>) {
    return static_cast<To>(static_cast<float>(x));
  } else if constexpr (std::is_same_v<To, bool>) {
    return x != From{};
  } else if constexpr (std::is_class_v<From> && !std::is_class_v<To>) {
    return Convert<To>(x.real());
  } else if constexpr (kIsHalf<To> && !std::is_same_v<From, float>) {
    return To(RoundedToOdd(x));
  } else if constexpr (std::is_class_v<To> && !kIsHalf<To> &&
                       !std::is_class_v<From>) {
    return To(static_cast<RealOf<To>>(x));
  } else if constexpr (std::is_integral_v<To> &&
                       std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(x)) return 0;
    if (x <= static_cast<From>(Limits::min())) return Limits::min();
    if (x >= static_cast<From>(Limits::max())) return Limits::max();
    return static_cast<To>(x);
  } else {
    return static_cast<To>(x);  // NOLINT(bugprone-signed-char-misuse): numbers.
  }
}

template <class To, class From>
[[gnu::noinline]] void ConvertAll(const void* from, void* to, int64_t count) {
  const From* source = static_cast<const From*>(from);
  To* target = static_cast<To*>(to);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) target[i] = Convert<To>(source[i]);
}

// A type that loses nothing of a From that a To could hold. Going through one
// of three saves a loop for each pair of types.
template <class From, class To>
using Through = std::conditional_t<
    std::is_integral_v<From> && std::is_integral_v<To>, int64_t,
    std::conditional_t<sizeof(From) <= 2 || std::is_same_v<From, float>, float,
                       long double>>;
static_assert(std::numeric_limits<long double>::digits >= 64);

struct Route {
  using Loop = void (*)(const void* from, void* to, int64_t count);
  Loop first, second = nullptr;
};

template <class From, class To>
constexpr Route RouteOf() {
  using Middle = Through<From, To>;
  if constexpr ((!IsNarrow(kDTypeOf<From>) && !IsNarrow(kDTypeOf<To>)) ||
                std::is_same_v<Middle, From> || std::is_same_v<Middle, To>) {
    return {ConvertAll<To, From>};
  } else {
    return {ConvertAll<Middle, From>, ConvertAll<To, Middle>};
  }
}

}  // namespace

void CastElements(DType from_dtype, const void* from, DType to_dtype, void* to,
                  int64_t count) {
  if (count == 0) return;
  if (from_dtype == to_dtype) {
    std::memmove(to, from, count * SizeOf(to_dtype));
    return;
  }
  const Route route = VisitDType(from_dtype, [&]<class From>(From) {
    return VisitDType(to_dtype,
                      []<class To>(To) { return RouteOf<From, To>(); });
  });
  if (!route.second) return route.first(from, to, count);
  constexpr int64_t kBlock = 256;
  alignas(long double) char block[kBlock * sizeof(long double)];
  for (int64_t i = 0; i < count; i += kBlock) {
    const int64_t size = std::min(kBlock, count - i);
    route.first(static_cast<const char*>(from) + i * SizeOf(from_dtype), block,
                size);
    route.second(block, static_cast<char*>(to) + i * SizeOf(to_dtype), size);
  }
}

}  // namespace doppio
