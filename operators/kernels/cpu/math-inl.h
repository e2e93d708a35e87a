// Vector functions that are right on the whole real line. Highway's own give
// wrong, finite results outside their stated ranges and for NaN.

#if defined(DOPPIO_OPERATORS_KERNELS_CPU_MATH_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_OPERATORS_KERNELS_CPU_MATH_INL_H_
#undef DOPPIO_OPERATORS_KERNELS_CPU_MATH_INL_H_
#else
#define DOPPIO_OPERATORS_KERNELS_CPU_MATH_INL_H_
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <limits>

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
namespace vmath {

template <class D>
inline constexpr bool kIsSingle = sizeof(hn::TFromD<D>) == 4;

// These keep a NaN in x.
template <class V>
HWY_INLINE V AtLeast(V x, V low) {
  return hn::IfThenElse(hn::Lt(x, low), low, x);
}
template <class V>
HWY_INLINE V AtMost(V x, V high) {
  return hn::IfThenElse(hn::Gt(x, high), high, x);
}

template <class D, class V>
HWY_INLINE V Relu(D d, V x) {
  return AtLeast(x, hn::Zero(d));
}

// Splits e^x as 2^n (1 + tail), with |ln(1 + tail)| <= ln(2) / 2.
template <class D, class V>
HWY_INLINE V ExpTail(D d, V x, V& n) {
  using T = hn::TFromD<D>;
  n = hn::Round(hn::Mul(x, hn::Set(d, T(1.4426950408889634))));
  // ln 2 in two parts, the first so short that its product with n is exact.
  constexpr double kHigh = kIsSingle<D> ? 0.693359375 : 0.6931471803691238;
  constexpr double kLow =
      kIsSingle<D> ? -2.1219444005469057e-4 : 1.9082149292705877e-10;
  const V r = hn::NegMulAdd(n, hn::Set(d, T(kLow)),
                            hn::NegMulAdd(n, hn::Set(d, T(kHigh)), x));
  // Taylor's series, to the term that falls below rounding.
  constexpr int kDegree = kIsSingle<D> ? 7 : 13;
  double factorial = 1;
  for (int k = 2; k <= kDegree; ++k) factorial *= k;
  V sum = hn::Set(d, T(1 / factorial));
#pragma GCC unroll 13
  for (int k = kDegree; k > 2; --k) {
    factorial /= k;
    sum = hn::MulAdd(sum, r, hn::Set(d, T(1 / factorial)));
  }
  return hn::MulAdd(hn::Mul(r, r), sum, r);
}

// 2^n for a whole n within the range of normal numbers.
template <class D, class V>
HWY_INLINE V Exp2Whole(D d, V n) {
  using T = hn::TFromD<D>;
  constexpr int kMantissa = std::numeric_limits<T>::digits - 1;
  // Adding 2^kMantissa leaves the biased exponent in the lowest bits.
  constexpr T kShift =
      T(uint64_t{1} << kMantissa) + std::numeric_limits<T>::max_exponent - 1;
  const hn::RebindToUnsigned<D> bits;
  return hn::BitCast(d, hn::ShiftLeft<kMantissa>(
                            hn::BitCast(bits, hn::Add(n, hn::Set(d, kShift)))));
}

// Results below the least normal number become 0: making a subnormal one costs
// a hundred cycles, and so does each later use of it.
template <class D, class V>
HWY_INLINE V Exp(D d, V x) {
  using T = hn::TFromD<D>;
  const auto tiny = hn::Lt(x, hn::Set(d, T(kIsSingle<D> ? -87.33 : -708.39)));
  x = hn::IfThenZeroElse(tiny,
                         AtMost(x, hn::Set(d, T(kIsSingle<D> ? 89 : 710))));
  V n;
  const V mantissa = hn::Add(ExpTail(d, x, n), hn::Set(d, T(1)));
#if HWY_TARGET == HWY_AVX3
  if constexpr (sizeof(V) == 64 && kIsSingle<D>) {
    return V{_mm512_maskz_scalef_ps(hn::Not(tiny).raw, mantissa.raw, n.raw)};
  }
#endif
  // In two factors, since 2^n alone may overflow where the result does not.
  const V first = hn::Min(n, hn::Set(d, T(64)));
  return hn::IfThenZeroElse(tiny,
                            hn::Mul(hn::Mul(mantissa, Exp2Whole(d, first)),
                                    Exp2Whole(d, hn::Sub(n, first))));
}

// Adding this rounds a float32 to a whole number n, and leaves the biased
// exponent of 2^n in the lowest bits.
inline constexpr float kRounder = 0x1.8p23F + 127;

// 2^n (1 + r P(r)), where `rounded` is n + kRounder.
template <class D, class V>
HWY_INLINE V ScaledSeries(D d, V rounded, V r, const float (&series)[5]) {
  V sum = hn::Set(d, series[0]);
  for (int k = 1; k < 5; ++k) sum = hn::MulAdd(sum, r, hn::Set(d, series[k]));
  const V power = hn::BitCast(
      d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<D>(), rounded)));
  return hn::Mul(hn::MulAdd(sum, r, hn::Set(d, 1)), power);
}

// 2^x for |x| <= 126 in float32, to within two roundings.
template <class D, class V>
HWY_INLINE V Exp2Moderate(D d, V x) {
  const V rounder = hn::Set(d, kRounder), rounded = hn::Add(x, rounder);
  return ScaledSeries(d, rounded, hn::Sub(x, hn::Sub(rounded, rounder)),
                      {0.00132647633F, 0.00967152777F, 0.055507338F,
                       0.240222419F, 0.693146977F});
}

// e^x for a term of a softmax, where x <= 0 or is NaN. What is below 1e-30 of
// the largest term is 0, so that no product with it is subnormal.
template <class D, class V>
HWY_INLINE V ExpOfNegative(D d, V x) {
  if constexpr (kIsSingle<D>) {
    const V rounder = hn::Set(d, kRounder);
    const auto tiny = hn::Lt(x, hn::Set(d, -69));
    x = hn::IfThenZeroElse(tiny, x);
    const V rounded = hn::MulAdd(x, hn::Set(d, 1.44269504F), rounder);
    // The rounding of ln 2 costs 2e-9 n, which counts only where e^x does not.
    const V r =
        hn::NegMulAdd(hn::Sub(rounded, rounder), hn::Set(d, 0.693147181F), x);
    return hn::IfThenZeroElse(
        tiny, ScaledSeries(d, rounded, r,
                           {0.0082903308F, 0.04189803F, 0.166676367F,
                            0.499991488F, 0.999999707F}));
  } else {
    return vmath::Exp(d, x);
  }
}

// e^x - 1 for |x| <= 80.
template <class D, class V>
HWY_INLINE V Expm1Moderate(D d, V x) {
  V n;
  const V tail = ExpTail(d, x, n);
  const V scale = Exp2Whole(d, n);
  return hn::MulAdd(scale, tail, hn::Sub(scale, hn::Set(d, 1)));
}

template <class D, class V>
HWY_INLINE V Expm1(D d, V x) {
  const V limit = hn::Set(d, 80);
  const V near = Expm1Moderate(d, AtMost(AtLeast(x, hn::Neg(limit)), limit));
  const auto large = hn::Gt(x, limit);
  return hn::AllFalse(d, large) ? near
                                : hn::IfThenElse(large, vmath::Exp(d, x), near);
}

template <class D, class V>
HWY_INLINE V Tanh(D d, V x) {
  const V size = AtMost(hn::Abs(x), hn::Set(d, 20));
  const V e = Expm1Moderate(d, hn::Add(size, size));
  return hn::CopySignToAbs(hn::Div(e, hn::Add(e, hn::Set(d, 2))), x);
}

template <class D, class V>
HWY_INLINE V Sigmoid(D d, V x) {
  const V one = hn::Set(d, 1);
  const V e = vmath::Exp(d, hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, hn::Zero(d)), e, one),
                 hn::Add(one, e));
}

template <class D, class V>
HWY_INLINE V Log(D d, V x) {
  const V zero = hn::Zero(d), infinity = hn::Inf(d);
  const auto ordinary = hn::And(hn::Gt(x, zero), hn::Lt(x, infinity));
  const V edge = hn::IfThenElse(hn::Eq(x, zero), hn::Neg(infinity),
                                hn::IfThenElse(hn::Lt(x, zero), hn::NaN(d), x));
  return hn::IfThenElse(
      ordinary, hn::Log(d, hn::IfThenElse(ordinary, x, hn::Set(d, 1))), edge);
}

// log(u) x / (u - 1) with u = 1 + x undoes the rounding of u.
template <class D, class V>
HWY_INLINE V Log1p(D d, V x) {
  const V one = hn::Set(d, 1), u = hn::Add(x, one);
  const auto itself = hn::Or(hn::Eq(u, one), hn::Eq(u, hn::Inf(d)));
  const V rounded = hn::IfThenElse(itself, one, hn::Sub(u, one));
  return hn::IfThenElse(itself, x,
                        hn::Mul(vmath::Log(d, u), hn::Div(x, rounded)));
}

}  // namespace vmath
}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // DOPPIO_OPERATORS_KERNELS_CPU_MATH_INL_H_
