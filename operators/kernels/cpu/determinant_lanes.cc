// The determinant of one small matrix in each vector lane.

#include <limits>

#include "doppio/operators/kernels/cpu/targets.h"
#include "doppio/operators/kernels/determinant.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/determinant_lanes.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/numbers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::linalg {
namespace {

constexpr int kMostOrder = 24;

// Of a power of two.
template <class R>
HWY_INLINE Vector<R> ExponentOf(Vector<R> power) {
  using Limits = std::numeric_limits<R>;
  const hn::RebindToSigned<Tag<R>> integers;
  const auto biased =
      hn::ShiftRight<Limits::digits - 1>(hn::BitCast(integers, power));
  return hn::ConvertTo(Tag<R>(), biased) - Splat<R>(Limits::max_exponent - 1);
}

// Divides each row and column by the root of its largest entry, as a power of
// two, until those are near 1 (Ruiz, 2001). Taking both at once favours
// neither, so nothing underflows whichever was scaled. Returns the sum of the
// exponents.
template <class T>
HWY_INLINE Reals<T> Balance(const LaneMatrix<T>& a) {
  using R = RealOf<T>;
  constexpr int kMostRounds = 10;
  const int n = a.rows;
  const Reals<T> zero = Splat<T>(0), one = Splat<T>(1);
  Reals<T> exponent = zero, sizes[2 * kMostOrder];
  for (int round = 0; round < kMostRounds; ++round) {
    for (int i = 0; i < 2 * n; ++i) sizes[i] = zero;
    for (int i = 0; i < n; ++i) {
      for (int j = 0; j < n; ++j) {
        sizes[i] = hn::Max(sizes[i], Size(a(i, j)));
        sizes[n + j] = hn::Max(sizes[n + j], Size(a(i, j)));
      }
    }
    Choice<T> far = hn::FirstN(Tag<R>(), 0);
    for (int i = 0; i < 2 * n; ++i) {
      sizes[i] = hn::IfThenElse(sizes[i] == zero, one, sizes[i]);
      far = hn::Or(far, hn::Or(sizes[i] > Splat<T>(0x1p10),
                               sizes[i] < Splat<T>(0x1p-10)));
    }
    if (hn::AllFalse(Tag<R>(), far)) break;
    for (int i = 0; i < 2 * n; ++i) {
      const Reals<T> power =
          hn::IfThenElse(far, PowerBelow<T>(hn::Sqrt(sizes[i])), one);
      exponent += ExponentOf<R>(power);
      sizes[i] = one / power;
    }
    for (int i = 0; i < n; ++i) {
      for (int j = 0; j < n; ++j) {
        // In this order neither step leaves the range.
        a(i, j) = Scaled(Scaled(a(i, j), hn::Max(sizes[i], sizes[n + j])),
                         hn::Min(sizes[i], sizes[n + j]));
      }
    }
  }
  return exponent;
}

// Brings the largest entry of column k to the diagonal, and returns -1 where
// that exchanged two rows.
template <class T>
HWY_INLINE Reals<T> Pivot(const LaneMatrix<T>& a, int k) {
  Reals<T> largest = Size(a(k, k)), row = Splat<T>(k);
  for (int i = k + 1; i < a.rows; ++i) {
    row = hn::IfThenElse(Size(a(i, k)) > largest, Splat<T>(i), row);
    largest = hn::Max(largest, Size(a(i, k)));
  }
  for (int i = k + 1; i < a.rows; ++i) {
    const Choice<T> chosen = row == Splat<T>(i);
    if (hn::AllFalse(Tag<RealOf<T>>(), chosen)) continue;
    for (int j = k; j < a.cols; ++j) SwapIf(chosen, a(k, j), a(i, j));
  }
  return hn::IfThenElse(row == Splat<T>(k), Splat<T>(1), Splat<T>(-1));
}

template <class T>
void DeterminantGroups(int n, int64_t begin, int64_t end, const T* all_a,
                       T* fractions, RealOf<T>* exponents) {
  using R = RealOf<T>;
  const LaneArray<T> entries(n * n), fraction(1);
  const LaneArray<R> exponent(1);
  const LaneMatrix<T> a{entries.data(), n, n};
  for (int64_t first = begin; first < end; first += kNumbers<T>) {
    entries.Load(all_a, first, end);
    Range<T> range;
    for (int e = 0; e < n * n; ++e) range.Add(entries[e]);
    Reals<T> total = Balance(a);
    Numbers<T> product = Broadcast(T(1));
    for (int k = 0; k < n; ++k) {
      const Reals<T> sign = Pivot(a, k);
      const Choice<T> vanishes =
          Size(a(k, k)) < Splat<T>(std::numeric_limits<R>::min());
      const Numbers<T> pivot = Select(vanishes, Broadcast(T(1)), a(k, k));
      product = Scaled(Mul(product, pivot), hn::IfThenZeroElse(vanishes, sign));
      const Reals<T> power = PowerBelow<T>(Size(product));
      product = Scaled(product, Splat<T>(1) / power);
      total += ExponentOf<R>(power);
      // Dividing makes equal rows cancel exactly.
      const Numbers<T> inverse = Reciprocal(pivot);
      for (int i = k + 1; i < n; ++i) {
        const Numbers<T> ratio = kIsComplex<T>
                                     ? Mul(a(i, k), inverse)
                                     : FromReals<T>(Re(a(i, k)) / Re(pivot));
        for (int j = k + 1; j < n; ++j) {
          a(i, j) = NegMulAdd(ratio, a(k, j), a(i, j));
        }
      }
    }
    fraction[0] = Add(product, FromReals<T>(range.poison));
    exponent[0] = {{total}};
    fraction.Store(fractions, first, end);
    exponent.Store(exponents, first, end);
  }
}

}  // namespace

template <class T>
int64_t DeterminantsInLanes(const Context& ctx, Squares size, const T* a,
                            T* fraction, RealOf<T>* exponent) {
  const int64_t n = size.n;
  if (n > kMostOrder) return 0;
  const int64_t count =
      n <= kMaxUnrolled ? size.count : CountInGroups<RealOf<T>>(size.count);
  ForGroups<RealOf<T>>(ctx, count, n * n * (n + 8.0) / 3 / kNumbers<T>,
                       [&](int64_t begin, int64_t end) {
                         DeterminantGroups(n, begin, end, a, fraction,
                                           exponent);
                       });
  return count;
}

}  // namespace doppio::kernels::HWY_NAMESPACE::linalg
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels::internal {

template <class T>
int64_t DeterminantsInLanes(const Context& ctx, Squares size, const T* a,
                            T* fraction, RealOf<T>* exponent) {
  return DOPPIO_DISPATCH(ctx, linalg::DeterminantsInLanes<T>)(
      ctx, size, a, fraction, exponent);
}

#define DOPPIO_INSTANTIATE(T) \
  template decltype(DeterminantsInLanes<T>) DeterminantsInLanes<T>;
DOPPIO_FOR_REAL_AND_COMPLEX(DOPPIO_INSTANTIATE)

}  // namespace doppio::kernels::internal
#endif
