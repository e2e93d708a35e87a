#include <cmath>
#include <type_traits>

#include "doppio/core/error.h"
#include "doppio/operators/kernels/formula/loops.h"

namespace doppio::kernels {
namespace {

using enum Function;

// F takes one, two or three elements.
template <class T, class F>
Loop Make(F /*function*/) {
  return [](const FormulaBlock& a, const FormulaBlock& b, const FormulaBlock& c,
            char* result, int64_t bytes) {
    const FormulaBlock x = a, y = b, z = c;
    for (int64_t i = 0; i < bytes; i += sizeof(T)) {
      T& out = *reinterpret_cast<T*>(result + i);
      if constexpr (std::is_invocable_v<F, T>) {
        out = T(F()(*x.At<T>(i)));
      } else if constexpr (std::is_invocable_v<F, T, T>) {
        out = T(F()(*x.At<T>(i), *y.At<T>(i)));
      } else {
        out = F()(*x.At<T>(i), *y.At<T>(i), *z.At<T>(i));
      }
    }
  };
}

template <class T>
Loop LogicLoop(Function function) {
  switch (function) {  // clang-format off
    case kCopy: return Make<T>([](T a) { return a; });
    case kSelect: return Make<T>([](T a, T b, T c) { return a != T(0) ? b : c; });
    case kOr: return Make<T>([](T a, T b) { return a != T(0) || b != T(0); });
    case kAnd: return Make<T>([](T a, T b) { return a != T(0) && b != T(0); });
    case kNot: return Make<T>([](T a) { return a == T(0); });
    case kEqual: return Make<T>([](T a, T b) { return a == b; });
    case kUnequal: return Make<T>([](T a, T b) { return a != b; });
    default: return nullptr;
  }  // clang-format on
}

template <class T>
Loop RealLoop(Function function) {
  switch (function) {  // clang-format off
    case kCbrt: return Make<T>([](T a) { return std::cbrt(a); });
    case kPow: return Make<T>([](T a, T b) { return std::pow(a, b); });
    case kTan: return Make<T>([](T a) { return std::tan(a); });
    case kAsin: return Make<T>([](T a) { return std::asin(a); });
    case kAcos: return Make<T>([](T a) { return std::acos(a); });
    case kAtan: return Make<T>([](T a) { return std::atan(a); });
    case kSinh: return Make<T>([](T a) { return std::sinh(a); });
    case kCosh: return Make<T>([](T a) { return std::cosh(a); });
    case kSin: return Make<T>([](T a) { return std::sin(a); });
    case kCos: return Make<T>([](T a) { return std::cos(a); });
    case kErf: return Make<T>([](T a) { return std::erf(a); });
    case kAtan2: return Make<T>([](T a, T b) { return std::atan2(a, b); });
    case kFmod: return Make<T>([](T a, T b) { return std::fmod(a, b); });
    case kCabs: return Make<T>([](T a) { return std::abs(a); });
    default: return nullptr;
  }  // clang-format on
}

template <class T>
Loop ComplexLoop(Function function) {
  switch (function) {  // clang-format off
    case kAdd: return Make<T>([](T a, T b) { return a + b; });
    case kSub: return Make<T>([](T a, T b) { return a - b; });
    case kMul: return Make<T>([](T a, T b) { return a * b; });
    case kDiv: return Make<T>([](T a, T b) { return a / b; });
    case kNeg: return Make<T>([](T a) { return -a; });
    case kConj: return Make<T>([](T a) { return std::conj(a); });
    case kSqrt: return Make<T>([](T a) { return std::sqrt(a); });
    case kExp: return Make<T>([](T a) { return std::exp(a); });
    case kLog: return Make<T>([](T a) { return std::log(a); });
    case kCabs: return Make<T>([](T a) { return std::abs(a); });
    default: return LogicLoop<T>(function);
  }  // clang-format on
}

template <class T>
T Quotient(T a, T b) {
  DOPPIO_ENFORCE(b != 0, "integer division of {} by zero", a);
  // The least number over -1 would trap.
  if (std::is_signed_v<T> && b == T(-1)) return T(-static_cast<uint64_t>(a));
  return a / b;
}

template <class T>
T Remainder(T a, T b) {
  DOPPIO_ENFORCE(b != 0, "integer division of {} by zero", a);
  return std::is_signed_v<T> && b == T(-1) ? 0 : a % b;
}

// By repeated squaring. A negative exponent divides, towards zero.
template <class T>
T Power(T base, T exponent) {
  if constexpr (std::is_signed_v<T>) {
    if (exponent < 0) {
      DOPPIO_ENFORCE(base != 0, "integer division by zero in 0 to the power {}",
                     exponent);
      if (base != 1 && base != -1) return 0;
      return exponent % 2 == 0 ? 1 : base;
    }
  }
  uint64_t power = 1;
  for (auto square = static_cast<uint64_t>(base); exponent > 0;
       exponent /= 2, square *= square) {
    if (exponent % 2 != 0) power *= square;
  }
  return static_cast<T>(power);
}

// Results wrap around.
template <class T>
Loop IntegerLoop(Function function) {
  using U = std::make_unsigned_t<T>;
  // A negative count of bits is a large one.
  constexpr U kWidth = 8 * sizeof(T);
  switch (function) {  // clang-format off
    case kLess: return Make<T>([](T a, T b) { return a < b; });
    case kAtMost: return Make<T>([](T a, T b) { return a <= b; });
    case kAdd: return Make<T>([](U a, U b) { return a + b; });
    case kSub: return Make<T>([](U a, U b) { return a - b; });
    case kMul: return Make<T>([](U a, U b) { return a * b; });
    case kDiv: return Make<T>([](T a, T b) { return Quotient(a, b); });
    case kPow: return Make<T>([](T a, T b) { return Power(a, b); });
    case kNeg: return Make<T>([](U a) { return -a; });
    case kAbs: return Make<T>([](T a) { return a > 0 ? U(a) : U(-U(a)); });
    case kSign: return Make<T>([](T a) { return a > 0 ? 1 : -(a != 0); });
    case kMin: return Make<T>([](T a, T b) { return a < b ? a : b; });
    case kMax: return Make<T>([](T a, T b) { return a > b ? a : b; });
    case kRelu: return Make<T>([](T a) { return a > 0 ? a : 0; });
    case kFmod: return Make<T>([](T a, T b) { return Remainder(a, b); });
    case kBitAnd: return Make<T>([](T a, T b) { return a & b; });
    case kBitOr: return Make<T>([](T a, T b) { return a | b; });
    case kBitXor: return Make<T>([](T a, T b) { return a ^ b; });
    case kBitNot: return Make<T>([](T a) { return ~a; });
    case kShl: return Make<T>([](U a, U b) { return b < kWidth ? a << b : 0; });
    case kShr: return Make<T>([](T a, U b) { return b < kWidth ? a >> b : a >> (kWidth - 1) >> 1; });
    default: return LogicLoop<T>(function);
  }  // clang-format on
}

}  // namespace

Loop ScalarLoop(Function function, DType dtype) {
  return VisitDType(dtype, [&]<class T>(T) {
    if constexpr (IsNarrow(kDTypeOf<T>)) {
      return Loop();
    } else if constexpr (kIsComplex<T>) {
      return ComplexLoop<T>(function);
    } else if constexpr (std::is_floating_point_v<T>) {
      return RealLoop<T>(function);
    } else {
      return IntegerLoop<std::conditional_t<sizeof(T) == 1, uint8_t, T>>(
          function);
    }
  });
}

}  // namespace doppio::kernels
