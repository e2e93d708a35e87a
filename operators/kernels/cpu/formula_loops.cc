// clang-format off
#include "doppio/operators/kernels/cpu/targets.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/formula_loops.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

#include <limits>

#include "doppio/operators/kernels/cpu/gemm_pack-inl.h"
#include "doppio/operators/kernels/cpu/math-inl.h"
#include "doppio/operators/kernels/formula/loops.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {
namespace {

using enum Function;

// erf(x) = -expm1(-x Q(x)) on [0, 4], with Q fitted to within 4e-8.
template <class D, class V>
HWY_INLINE V SingleErf(D d, V x) {
  const V size = vmath::AtMost(hn::Abs(x), hn::Set(d, 4));
  V q = hn::Set(d, 4.06983188e-05F);
  for (const float coefficient :
       {-0.00038092752F, 0.0012515316F, 0.000206026357F, -0.0193219465F,
        0.102814495F, 0.636616484F, 1.12837921F}) {
    q = hn::MulAdd(q, size, hn::Set(d, coefficient));
  }
  return hn::CopySign(vmath::Expm1Moderate(d, hn::Neg(hn::Mul(q, size))), x);
}

// c x (1 + erf(k x)). erfc(u) = 2^(u P(u)) on [0, 4], to within 6e-8, and
// beyond that it is less than the rounding of 1 + erf.
template <class D, class V>
HWY_INLINE V SingleGelu(D d, V x, V k, V c) {
  const V u = hn::Mul(k, x), size = vmath::AtMost(hn::Abs(u), hn::Set(d, 4));
  V p = hn::Set(d, -3.31475803e-05F);
  for (const float coefficient :
       {0.000355639371F, -0.00123080893F, -0.00114618871F, 0.0285354898F,
        -0.148591094F, -0.918397149F, -1.62790968F}) {
    p = hn::MulAdd(p, size, hn::Set(d, coefficient));
  }
  const V erfc = hn::IfThenZeroElse(hn::Eq(size, hn::Set(d, 4)),
                                    vmath::Exp2Moderate(d, hn::Mul(p, size)));
  const V sum = hn::IfThenElse(hn::Lt(u, hn::Zero(d)), erfc,
                               hn::Sub(hn::Set(d, 2), erfc));
  return hn::Mul(hn::Mul(c, x), sum);
}

template <Function kF, class D, class V>
HWY_INLINE V Evaluate(D d, V a, V b, V c) {
  using T = hn::TFromD<D>;
  const V zero = hn::Zero(d), one = hn::Set(d, 1);
  // Highway's Ne is false for NaN on some targets; Eq is so on all.
  const auto no_a = hn::Eq(a, zero), no_b = hn::Eq(b, zero);
  // clang-format off
  if constexpr (kF == kCopy) return a;
  if constexpr (kF == kMulAdd) return hn::MulAdd(a, b, c);
  if constexpr (kF == kGelu) return SingleGelu(d, a, b, c);
  if constexpr (kF == kSelect) return hn::IfThenElse(no_a, c, b);
  if constexpr (kF == kOr) return hn::IfThenZeroElse(hn::And(no_a, no_b), one);
  if constexpr (kF == kAnd) return hn::IfThenZeroElse(hn::Or(no_a, no_b), one);
  if constexpr (kF == kNot) return hn::IfThenElseZero(no_a, one);
  if constexpr (kF == kEqual) return hn::IfThenElseZero(hn::Eq(a, b), one);
  if constexpr (kF == kUnequal) return hn::IfThenZeroElse(hn::Eq(a, b), one);
  if constexpr (kF == kLess) return hn::IfThenElseZero(hn::Lt(a, b), one);
  if constexpr (kF == kAtMost) return hn::IfThenElseZero(hn::Le(a, b), one);
  if constexpr (kF == kAdd) return hn::Add(a, b);
  if constexpr (kF == kSub) return hn::Sub(a, b);
  if constexpr (kF == kMul) return hn::Mul(a, b);
  if constexpr (kF == kDiv) return hn::Div(a, b);
  if constexpr (kF == kNeg) return hn::Neg(a);
  if constexpr (kF == kAbs) return hn::Abs(a);
  if constexpr (kF == kSign) return hn::IfThenElse(hn::Gt(hn::Abs(a), zero), hn::CopySignToAbs(one, a), a);
  if constexpr (kF == kMin) return hn::IfThenElse(hn::Eq(b, b), vmath::AtMost(a, b), b);
  if constexpr (kF == kMax) return hn::IfThenElse(hn::Eq(b, b), vmath::AtLeast(a, b), b);
  if constexpr (kF == kRelu) return vmath::Relu(d, a);
  if constexpr (kF == kFloor) return hn::Floor(a);
  if constexpr (kF == kCeil) return hn::Ceil(a);
  if constexpr (kF == kRound) return hn::Round(a);
  if constexpr (kF == kFlush) return hn::IfThenZeroElse(hn::Lt(hn::Abs(a), hn::Set(d, std::numeric_limits<T>::min())), a);
  if constexpr (kF == kSqrt) return hn::Sqrt(a);
  if constexpr (kF == kExp) return vmath::Exp(d, a);
  if constexpr (kF == kExpm1) return vmath::Expm1(d, a);
  if constexpr (kF == kLog) return vmath::Log(d, a);
  if constexpr (kF == kLog1p) return vmath::Log1p(d, a);
  if constexpr (kF == kTanh) return vmath::Tanh(d, a);
  if constexpr (kF == kSigmoid) return vmath::Sigmoid(d, a);
  if constexpr (kF == kErf) return SingleErf(d, a);
  if constexpr (kF == kSin) return hn::Sin(d, a);
  if constexpr (kF == kCos) return hn::Cos(d, a);
  // clang-format on
}

// Of the elements at byte i, of which `bytes` count.
template <class T, Function kF, class Load>
HWY_INLINE gemm::Vector<T> ResultAt(const FormulaBlock& a,
                                    const FormulaBlock& b,
                                    const FormulaBlock& c, int64_t i,
                                    int64_t bytes, const Load& load) {
  const hn::ScalableTag<T> d;
  const auto first = load(a.At<T>(i));
  auto value = Evaluate<kF>(d, first, load(b.At<T>(i)), load(c.At<T>(i)));
  if constexpr (kF == kSin || kF == kCos) {
    // Highway documents these up to 39,000.
    const auto near = hn::Lt(hn::Abs(first), hn::Set(d, 39000));
    if (!hn::AllTrue(d, near)) {
      T exact[kWidestVector / sizeof(T)] = {};
      const FormulaBlock part = {a.At<char>(i), a.mask};
      ScalarLoop(kF, kDTypeOf<T>)(part, part, part,
                                  reinterpret_cast<char*>(exact), bytes);
      value = hn::IfThenElse(near, value, hn::LoadU(d, exact));
    }
  }
  return value;
}

template <class T, Function kF>
void Run(const FormulaBlock& a, const FormulaBlock& b, const FormulaBlock& c,
         char* result, int64_t bytes) {
  const hn::ScalableTag<T> d;
  const FormulaBlock x = a, y = b,
                     z = c;  // Copies, which the stores cannot alias.
  constexpr int64_t kWidth = gemm::kLanes<T> * sizeof(T);
  int64_t i = 0;
  for (; i + kWidth <= bytes; i += kWidth) {
    const auto whole = [&](const T* from)
                           HWY_ATTR { return hn::LoadU(d, from); };
    hn::StoreU(ResultAt<T, kF>(x, y, z, i, kWidth, whole), d,
               reinterpret_cast<T*>(result + i));
  }
  if (gemm::kLanes<T> == 1 || i == bytes) return;
  const gemm::FirstLanes<T> rest((bytes - i) / sizeof(T));
  const auto part = [&](const T* from) HWY_ATTR { return rest.Load(from); };
  rest.Store(ResultAt<T, kF>(x, y, z, i, bytes - i, part),
             reinterpret_cast<T*>(result + i));
}

template <class T, Function... kChoices>
Loop Among(Function function) {
  Loop loop = nullptr;
  ((loop = function == kChoices ? &Run<T, kChoices> : loop), ...);
  return loop;
}

template <class T>
Loop FindLoop(Function function) {
  return Among<T, kCopy, kMulAdd, kSelect, kOr, kAnd, kNot, kEqual, kUnequal,
               kLess, kAtMost, kAdd, kSub, kMul, kDiv, kNeg, kAbs, kSign, kMin,
               kMax, kRelu, kFloor, kCeil, kRound, kFlush, kSqrt, kExp, kExpm1,
               kLog, kLog1p, kTanh, kSigmoid>(function);
}

}  // namespace

int BytesOfVector() { return gemm::kLanes<float> * sizeof(float); }

Loop FindVectorLoop(Function function, DType dtype) {
  if (dtype == DType::kFloat64) return FindLoop<double>(function);
  if (dtype != DType::kFloat32) return nullptr;
  const Loop single_only = Among<float, kGelu, kErf, kSin, kCos>(function);
  return single_only ? single_only : FindLoop<float>(function);
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

int VectorBytes(const Context& ctx) {
  return DOPPIO_FOR_DEVICE(ctx, BytesOfVector)();
}

Loop VectorLoop(const Context& ctx, Function function, DType dtype) {
  return DOPPIO_FOR_DEVICE(ctx, FindVectorLoop)(function, dtype);
}

}  // namespace doppio::kernels
#endif
