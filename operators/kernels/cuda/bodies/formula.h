// The interpreter of formulas. All threads take the same branches. Each does
// several elements, so that an instruction is decoded once for all of them, and
// keeps its registers in shared memory, which a variable can index.

#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_FORMULA_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_FORMULA_H_

#include "doppio/operators/kernels/cuda/bodies/indexing.h"
#include "doppio/operators/kernels/cuda/bodies/team.h"
#include "doppio/operators/kernels/formula/flat.h"

namespace doppio::kernels::cuda {

// One thread's part of a register, which one instruction loads or stores.
template <class T>
struct alignas(16) Pack {
  static constexpr int kSize = sizeof(T) < 4 ? 4 : 16 / sizeof(T);

  // From element(0), element(1) and so on.
  template <class Element>
  DOPPIO_PORTABLE static Pack Of(const Element& element) {
    Pack pack;
    DOPPIO_UNROLL
    for (int k = 0; k < kSize; ++k) pack.at[k] = element(k);
    return pack;
  }

  T at[kSize];
};

template <class T>
class Operation {
 public:
  DOPPIO_PORTABLE Operation(const Pack<T>& a, const Pack<T>& b,
                            const Pack<T>& c)
      : a_(a), b_(b), c_(c) {}

  DOPPIO_PORTABLE Pack<T> Apply(Function function) const {
    using enum Function;
    using W = Wrapping<T>;
    switch (function) {  // clang-format off
      case kCopy: return a_;
      case kConj: return Map([](T a) { return Conj(a); });
      case kSelect: return Map([](T a, T b, T c) { return a == T(0) ? c : b; });
      case kOr: return Map([](T a, T b) { return Truth(!(a == T(0) && b == T(0))); });
      case kAnd: return Map([](T a, T b) { return Truth(!(a == T(0) || b == T(0))); });
      case kNot: return Map([](T a) { return Truth(a == T(0)); });
      case kEqual: return Map([](T a, T b) { return Truth(a == b); });
      case kUnequal: return Map([](T a, T b) { return Truth(!(a == b)); });
      case kAdd: return Map([](T a, T b) { return T(W(a) + W(b)); });
      case kSub: return Map([](T a, T b) { return T(W(a) - W(b)); });
      case kMul: return Map([](T a, T b) { return T(W(a) * W(b)); });
      case kMulAdd: return Map([](T a, T b, T c) { return T(W(a) * W(b) + W(c)); });
      case kNeg: return Map([](T a) { return T(-W(a)); });
      default: break;
    }  // clang-format on
    if constexpr (std::is_same_v<T, Real<T>>) {
      return ApplyToOrdered(function);
    } else {
      return Map([](T a, T b) { return a / b; });
    }
  }

 private:
  DOPPIO_PORTABLE static T Truth(bool holds) { return T(holds ? 1 : 0); }

  // It loads only the operands that `f` takes.
  template <class F>
  DOPPIO_PORTABLE Pack<T> Map(const F& f) const {
    const Pack<T> a = a_;
    if constexpr (std::is_invocable_v<F, T>) {
      return Pack<T>::Of([&](int k) { return f(a.at[k]); });
    } else if constexpr (std::is_invocable_v<F, T, T>) {
      const Pack<T> b = b_;
      return Pack<T>::Of([&](int k) { return f(a.at[k], b.at[k]); });
    } else {
      const Pack<T> b = b_, c = c_;
      return Pack<T>::Of([&](int k) { return f(a.at[k], b.at[k], c.at[k]); });
    }
  }

  DOPPIO_PORTABLE Pack<T> ApplyToOrdered(Function function) const {
    using enum Function;
    using W = Wrapping<T>;
    switch (function) {  // clang-format off
      case kLess: return Map([](T a, T b) { return Truth(a < b); });
      case kAtMost: return Map([](T a, T b) { return Truth(a <= b); });
      case kMin: return Map([](T a, T b) { return Min(a, b); });
      case kMax: return Map([](T a, T b) { return Max(a, b); });
      case kRelu: return Map([](T a) { return Max(a, T(0)); });
      default: break;
    }  // clang-format on
    if constexpr (std::is_floating_point_v<T>) {
      return ApplyToReal(function);
    } else if (function == kAbs) {
      return Map([](T a) { return a > 0 ? a : T(-W(a)); });
    } else {  // The sign.
      return Map([](T a) { return a > 0 ? T(1) : T(-W(a != 0)); });
    }
  }

  DOPPIO_PORTABLE Pack<T> ApplyToReal(Function function) const {
    using enum Function;
    using Limits = std::numeric_limits<T>;
    switch (function) {  // clang-format off
      case kDiv: return Map([](T a, T b) { return a / b; });
      case kAbs: return Map([](T a) { return std::abs(a); });
      case kSign: return Map([](T a) { return a > 0 ? 1 : a < 0 ? -1 : a; });
      case kFloor: return Map([](T a) { return std::floor(a); });
      case kCeil: return Map([](T a) { return std::ceil(a); });
      case kRound: return Map([](T a) { return std::rint(a); });
      case kFlush: return Map([](T a) { return std::abs(a) < Limits::min() ? 0 : a; });
      case kSqrt: return Map([](T a) { return std::sqrt(a); });
      case kCbrt: return Map([](T a) { return std::cbrt(a); });
      case kPow: return Map([](T a, T b) { return std::pow(a, b); });
      case kExp: return Map([](T a) { return std::exp(a); });
      case kExpm1: return Map([](T a) { return std::expm1(a); });
      case kLog: return Map([](T a) { return std::log(a); });
      case kLog1p: return Map([](T a) { return std::log1p(a); });
      case kSin: return Map([](T a) { return std::sin(a); });
      case kCos: return Map([](T a) { return std::cos(a); });
      case kTan: return Map([](T a) { return std::tan(a); });
      case kAsin: return Map([](T a) { return std::asin(a); });
      case kAcos: return Map([](T a) { return std::acos(a); });
      case kAtan: return Map([](T a) { return std::atan(a); });
      case kSinh: return Map([](T a) { return std::sinh(a); });
      case kCosh: return Map([](T a) { return std::cosh(a); });
      case kTanh: return Map([](T a) { return std::tanh(a); });
      case kSigmoid: return Map([](T a) { return Sigmoid(a); });
      case kErf: return Map([](T a) { return std::erf(a); });
      default: return a_;
    }  // clang-format on
  }

  const Pack<T>&a_, &b_, &c_;
};

// An item is kElements elements, of which each thread takes every kWarp-th.
template <class T>
struct EvaluateFormula {
  static constexpr int kElements = kWarp * Pack<T>::kSize;

  explicit EvaluateFormula(const FlatFormula& formula) : f(formula) {
    for (int k = 0; k < f.num_axes; ++k) extents[k] = f.extents[k];
  }
  int64_t shared_bytes() const {
    return int64_t{f.num_registers} * kWarp * sizeof(Pack<T>);
  }

  DOPPIO_PORTABLE void operator()(const Team& team, int64_t item) const {
    team.ForEach(kWarp, [&](int lane) {
      Evaluate(item * kElements + lane,
               static_cast<Pack<T>*>(team.shared) + lane);
    });
  }

  DOPPIO_PORTABLE void Evaluate(int64_t first, Pack<T>* registers) const {
    const auto r = [&](int number) -> Pack<T>& {
      return registers[number * kWarp];
    };
    for (int at = 0; at < f.num_instructions; ++at) {
      const auto [function, operands, result] = f.code[at];
      if (function == Function::kInput) {
        r(result) = Load(operands[0], first);
      } else if (function == Function::kConstant) {
        const T constant = static_cast<Real<T>>(f.constants[operands[0]]);
        r(result) = Pack<T>::Of([&](int) { return constant; });
      } else {
        r(result) = Operation<T>(r(operands[0]), r(operands[1]), r(operands[2]))
                        .Apply(function);
      }
    }
    for (int output = 0; output < f.num_outputs; ++output) {
      if (!f.outputs[output]) continue;
      T* const y = static_cast<T*>(f.outputs[output]);
      const Pack<T> pack = r(f.output_registers[output]);
      DOPPIO_UNROLL
      for (int k = 0; k < Pack<T>::kSize; ++k) {
        if (first + k * kWarp < f.size) y[first + k * kWarp] = pack.at[k];
      }
    }
  }

  DOPPIO_PORTABLE Pack<T> Load(int input, int64_t first) const {
    const auto places = Places(f.axes_of_input[input], first);
    const T* const x = static_cast<const T*>(f.inputs[input]);
    return Pack<T>::Of([&](int k) {
      return first + k * kWarp < f.size ? x[places.at[k]] : T(0);
    });
  }

  struct Offsets {
    int64_t at[Pack<T>::kSize];
  };

  // Of a thread's elements, in an input that has these axes.
  DOPPIO_PORTABLE Offsets Places(unsigned axes, int64_t first) const {
    Offsets rest, places = {};
    DOPPIO_UNROLL
    for (int k = 0; k < Pack<T>::kSize; ++k) rest.at[k] = first + k * kWarp;
    if (axes + 1 == 1U << f.num_axes) return rest;
    int64_t stride = 1;
    for (const Divisor* extent = extents; axes != 0; axes >>= 1, ++extent) {
      DOPPIO_UNROLL
      for (int k = 0; k < Pack<T>::kSize; ++k) {
        if (axes & 1) places.at[k] += rest.at[k] % *extent * stride;
        rest.at[k] = rest.at[k] / *extent;
      }
      if (axes & 1) stride *= *extent;
    }
    return places;
  }

  FlatFormula f;
  Divisor extents[FlatFormula::kMostAxes];
};

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_FORMULA_H_
