#ifndef DOPPIO_CORE_DTYPE_H_
#define DOPPIO_CORE_DTYPE_H_

#include <fmt/core.h>

#include <complex>
#include <cstdint>
#include <string_view>

#include "doppio/core/export.h"

namespace doppio {

using Complex64 = std::complex<float>;
using Complex128 = std::complex<double>;

// The type of a tensor's elements.
enum class DType : uint8_t {
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
  kInt32,
  kInt64,
  kUInt8,
  kBool,
};
inline constexpr int kNumDTypes = 8;

namespace internal {
template <class T>
struct Element;  // Defined for the element types alone.
template <DType kValue, class R>
struct ElementIs {
  static constexpr DType kDType = kValue;
  using Real = R;
};
// clang-format off
template <> struct Element<float> : ElementIs<DType::kFloat32, float> {};
template <> struct Element<double> : ElementIs<DType::kFloat64, double> {};
template <> struct Element<Complex64> : ElementIs<DType::kComplex64, float> {};
template <> struct Element<Complex128> : ElementIs<DType::kComplex128, double> {};
template <> struct Element<int32_t> : ElementIs<DType::kInt32, int32_t> {};
template <> struct Element<int64_t> : ElementIs<DType::kInt64, int64_t> {};
template <> struct Element<uint8_t> : ElementIs<DType::kUInt8, uint8_t> {};
template <> struct Element<bool> : ElementIs<DType::kBool, bool> {};
// clang-format on
}  // namespace internal

template <class T>
inline constexpr DType kDTypeOf = internal::Element<T>::kDType;

// Calls body(T()) for the element type that `dtype` names.
template <class Body>
constexpr decltype(auto) VisitDType(DType dtype, Body&& body) {
  switch (dtype) {  // clang-format off
    case DType::kFloat32: return body(float{});
    case DType::kFloat64: return body(double{});
    case DType::kComplex64: return body(Complex64{});
    case DType::kComplex128: return body(Complex128{});
    case DType::kInt32: return body(int32_t{});
    case DType::kInt64: return body(int64_t{});
    case DType::kUInt8: return body(uint8_t{});
    case DType::kBool: break;
  }  // clang-format on
  return body(bool{});
}

constexpr int64_t SizeOf(DType dtype) {
  return VisitDType(dtype, [](auto x) -> int64_t { return sizeof(x); });
}
constexpr bool IsComplex(DType dtype) {
  return dtype == DType::kComplex64 || dtype == DType::kComplex128;
}
// Real or complex floating point: the types that have gradients.
constexpr bool IsFloat(DType dtype) { return dtype <= DType::kComplex128; }

// "float32", "complex128", ...
DOPPIO_EXPORT std::string_view Name(DType dtype);

// The number of a type in TensorProto.DataType, which arguments such as `dtype`
// and `to` use. FromDataType throws for a type that Doppio lacks.
DOPPIO_EXPORT int ToDataType(DType dtype);
DOPPIO_EXPORT DType FromDataType(int64_t data_type);

template <class T>
inline constexpr bool kIsComplex = IsComplex(kDTypeOf<T>);

// float for Complex64, double for Complex128, and otherwise T.
template <class T>
using RealOf = typename internal::Element<T>::Real;

// Unlike std::conj, leaves a real number real.
template <class T>
constexpr T Conjugate(T x) {
  if constexpr (kIsComplex<T>) return std::conj(x);
  return x;
}

}  // namespace doppio

template <>
struct fmt::formatter<doppio::DType> {
  constexpr auto parse(format_parse_context& ctx) { return ctx.begin(); }
  auto format(doppio::DType dtype, format_context& ctx) const {
    return fmt::format_to(ctx.out(), "{}", doppio::Name(dtype));
  }
};

#endif  // DOPPIO_CORE_DTYPE_H_
