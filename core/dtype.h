#ifndef DOPPIO_CORE_DTYPE_H_
#define DOPPIO_CORE_DTYPE_H_

#include <fmt/core.h>

#include <complex>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "doppio/core/export.h"
#include "doppio/core/half.h"

namespace doppio {

using Complex64 = std::complex<float>;
using Complex128 = std::complex<double>;

// The types of a tensor's elements. Each row has the enumerator, the C++ type,
// the name, NumPy's kind, the type in which it is computed, and the number in
// TensorProto.DataType. The C API numbers them in this order.
//
// Operators are built for the first eight. The others are narrow: they are
// stored, moved and cast as they are, and widened for the rest. No type holds
// every uint64, so that one is never computed with.
// clang-format off
#define DOPPIO_DTYPES(ROW)                                          \
  ROW(kFloat32,    float,      "float32",    'f', kFloat32,    1)   \
  ROW(kFloat64,    double,     "float64",    'f', kFloat64,    13)  \
  ROW(kComplex64,  Complex64,  "complex64",  'c', kComplex64,  100) \
  ROW(kComplex128, Complex128, "complex128", 'c', kComplex128, 101) \
  ROW(kInt32,      int32_t,    "int32",      'i', kInt32,      2)   \
  ROW(kInt64,      int64_t,    "int64",      'i', kInt64,      10)  \
  ROW(kUInt8,      uint8_t,    "uint8",      'u', kUInt8,      6)   \
  ROW(kBool,       bool,       "bool",       'b', kBool,       5)   \
  ROW(kFloat16,    Float16,    "float16",    'f', kFloat32,    12)  \
  ROW(kBFloat16,   BFloat16,   "bfloat16",   'f', kFloat32,    102) \
  ROW(kInt8,       int8_t,     "int8",       'i', kInt32,      7)   \
  ROW(kInt16,      int16_t,    "int16",      'i', kInt32,      9)   \
  ROW(kUInt16,     uint16_t,   "uint16",     'u', kInt32,      8)   \
  ROW(kUInt32,     uint32_t,   "uint32",     'u', kInt64,      103) \
  ROW(kUInt64,     uint64_t,   "uint64",     'u', kUInt64,     104)
// clang-format on

#define DOPPIO_ENUMERATOR(ID, ...) ID,
enum class DType : uint8_t { DOPPIO_DTYPES(DOPPIO_ENUMERATOR) };
#undef DOPPIO_ENUMERATOR

namespace internal {

struct DTypeRow {
  int size;
  char kind;
  DType widened;
};
#define DOPPIO_ROW(ID, TYPE, NAME, KIND, WIDENED, NUMBER) \
  {sizeof(TYPE), KIND, DType::WIDENED},
inline constexpr DTypeRow kDTypeRows[] = {DOPPIO_DTYPES(DOPPIO_ROW)};
#undef DOPPIO_ROW

template <class T>
struct Element;  // Defined for the element types alone.
#define DOPPIO_ELEMENT(ID, TYPE, ...)          \
  template <>                                  \
  struct Element<TYPE> {                       \
    static constexpr DType kDType = DType::ID; \
  };
DOPPIO_DTYPES(DOPPIO_ELEMENT)
#undef DOPPIO_ELEMENT

template <class T>
struct Parts {
  using Real = T;
};
template <class T>
struct Parts<std::complex<T>> {
  using Real = T;
};

}  // namespace internal

inline constexpr int kNumDTypes = std::size(internal::kDTypeRows);
inline constexpr int kNumComputedDTypes = 8;

template <class T>
inline constexpr DType kDTypeOf = internal::Element<T>::kDType;

// Calls body(T()) for the element type that `dtype` names.
template <class Body>
constexpr decltype(auto) VisitDType(DType dtype, Body&& body) {
  switch (dtype) {
    default:
#define DOPPIO_CASE(ID, TYPE, ...) \
  case DType::ID:                  \
    return body(std::type_identity_t<TYPE>{});
      DOPPIO_DTYPES(DOPPIO_CASE)
#undef DOPPIO_CASE
  }
}

constexpr int64_t SizeOf(DType dtype) {
  return internal::kDTypeRows[static_cast<int>(dtype)].size;
}
// 'b'ool, 'i'nteger, 'u'nsigned, 'f'loat or 'c'omplex.
constexpr char KindOf(DType dtype) {
  return internal::kDTypeRows[static_cast<int>(dtype)].kind;
}
constexpr bool IsComplex(DType dtype) { return KindOf(dtype) == 'c'; }
// Real or complex floating point: the types that have gradients.
constexpr bool IsFloat(DType dtype) {
  return KindOf(dtype) == 'f' || IsComplex(dtype);
}
constexpr bool IsNarrow(DType dtype) {
  return static_cast<int>(dtype) >= kNumComputedDTypes;
}
// The type in which it is computed.
constexpr DType Widened(DType dtype) {
  return internal::kDTypeRows[static_cast<int>(dtype)].widened;
}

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
using RealOf = typename internal::Parts<T>::Real;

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
