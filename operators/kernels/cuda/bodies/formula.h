// The interpreter of formulas. All threads take the same branches.

#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_FORMULA_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_FORMULA_H_

#include "doppio/operators/kernels/cuda/bodies/portable.h"
#include "doppio/operators/kernels/formula/flat.h"

namespace doppio::kernels::cuda {

template <class T>
DOPPIO_PORTABLE T ApplyToReal(Function function, T a, T b) {
  using enum Function;
  switch (function) {  // clang-format off
    case kDiv: return a / b;
    case kAbs: return std::abs(a);
    case kSign: return a > 0 ? 1 : a < 0 ? -1 : a;
    case kFloor: return std::floor(a);
    case kCeil: return std::ceil(a);
    case kRound: return std::rint(a);
    case kFlush: return std::abs(a) < std::numeric_limits<T>::min() ? 0 : a;
    case kSqrt: return std::sqrt(a);
    case kCbrt: return std::cbrt(a);
    case kPow: return std::pow(a, b);
    case kExp: return std::exp(a);
    case kExpm1: return std::expm1(a);
    case kLog: return std::log(a);
    case kLog1p: return std::log1p(a);
    case kSin: return std::sin(a);
    case kCos: return std::cos(a);
    case kTan: return std::tan(a);
    case kAsin: return std::asin(a);
    case kAcos: return std::acos(a);
    case kAtan: return std::atan(a);
    case kSinh: return std::sinh(a);
    case kCosh: return std::cosh(a);
    case kTanh: return std::tanh(a);
    case kSigmoid: return Sigmoid(a);
    case kErf: return std::erf(a);
    default: return a;
  }  // clang-format on
}

// The type in which arithmetic on T is done: integers wrap around.
template <class T>
using Wrapping =
    typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>,
                                std::type_identity<T>>::type;

template <class T>
DOPPIO_PORTABLE T Apply(Function function, T a, T b, T c) {
  using enum Function;
  using W = Wrapping<T>;
  const T zero = T(0), one = T(1);
  switch (function) {  // clang-format off
    case kCopy: return a;
    case kConj: return Conj(a);
    case kSelect: return a == zero ? c : b;
    case kOr: return a == zero && b == zero ? zero : one;
    case kAnd: return a == zero || b == zero ? zero : one;
    case kNot: return a == zero ? one : zero;
    case kEqual: return a == b ? one : zero;
    case kUnequal: return a == b ? zero : one;
    case kAdd: return T(W(a) + W(b));
    case kSub: return T(W(a) - W(b));
    case kMul: return T(W(a) * W(b));
    case kMulAdd: return T(W(a) * W(b) + W(c));
    case kNeg: return T(-W(a));
    default: break;
  }  // clang-format on
  if constexpr (!std::is_same_v<T, Real<T>>) {
    return a / b;
  } else {
    switch (function) {  // clang-format off
      case kLess: return a < b ? one : zero;
      case kAtMost: return a <= b ? one : zero;
      case kMin: return Min(a, b);
      case kMax: return Max(a, b);
      case kRelu: return Max(a, zero);
      default: break;
    }  // clang-format on
    if constexpr (std::is_floating_point_v<T>) {
      return ApplyToReal(function, a, b);
    } else if (function == kAbs) {
      return a > zero ? a : T(-W(a));
    } else {
      return a > zero ? one : T(-W(a != zero));  // The sign.
    }
  }
}

template <class T>
struct EvaluateFormula {
  DOPPIO_PORTABLE void operator()(int64_t i) const {
    int64_t index[FlatFormula::kMostAxes] = {};
    int64_t rest = i;
    for (int k = 0; k + 1 < f.num_axes; ++k) {
      index[k] = rest % f.extents[k];
      rest /= f.extents[k];
    }
    if (f.num_axes > 0) index[f.num_axes - 1] = rest;

    T r[FlatFormula::kRegisters];
    for (int at = 0; at < f.num_instructions; ++at) {
      const FlatFormula::Instruction& step = f.code[at];
      const int first = step.operands[0];
      if (step.function == Function::kInput) {
        int64_t offset = 0;
        for (int k = 0; k < f.num_axes; ++k)
          offset += index[k] * f.strides[first][k];
        r[step.result] = static_cast<const T*>(f.inputs[first])[offset];
      } else if (step.function == Function::kConstant) {
        r[step.result] = static_cast<Real<T>>(f.constants[first]);
      } else {
        r[step.result] = Apply(step.function, r[first], r[step.operands[1]],
                               r[step.operands[2]]);
      }
    }
    for (int k = 0; k < f.num_outputs; ++k) {
      if (f.outputs[k])
        static_cast<T*>(f.outputs[k])[i] = r[f.output_registers[k]];
    }
  }

  FlatFormula f;
};

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_FORMULA_H_
