#include "doppio/operators/kernels/column_kernels.h"

#include <algorithm>
#include <cmath>

#include "doppio/operators/kernels/cpu/targets.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/column_kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/gemm_tile-inl.h"
#include "doppio/operators/kernels/cpu/numbers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::linalg {
namespace {

// As many columns as have room in the registers for a sum and a factor each.
template <class T>
constexpr int kMostTogether = gemm::kRegisters == 32 && !kIsComplex<T> ? 8 : 4;

// Columns that share their loads of x and y. The last strip may repeat one.
template <class T, int kTogether = kMostTogether<T>>
struct Strip {
  HWY_INLINE Strip(const Matrix<const T>& a, int64_t first)
      : count(std::min<int64_t>(kTogether, a.cols - first)) {
    const T* column = a.data + first * a.col_stride;
    DOPPIO_UNROLL
    for (int c = 0; c < kTogether; ++c) {
      columns[c] = column;
      if (c + 1 < count) column += a.col_stride;
      sums[c] = Broadcast(T(0));
    }
  }

  HWY_INLINE void SetFactors(RealOf<T> alpha, const T* x) {
    DOPPIO_UNROLL
    for (int c = 0; c < kTogether; ++c) {
      factors[c] = Broadcast(c < count ? alpha * x[c] : T(0));
    }
  }

  // Over the rows [begin, end): adds the columns' products with x to `sums`,
  // and their combination by `factors` to y.
  template <bool kDots, bool kAdd>
  HWY_INLINE void Pass(int64_t begin, int64_t end, const T* x, T* y) {
    ForNumbers<T>(begin, end, [&](int64_t i, auto lanes) DOPPIO_INLINE_LAMBDA {
      const Numbers<T> other = kDots ? lanes.Load(x + i) : Broadcast(T(0));
      Numbers<T> total = kAdd ? lanes.Load(y + i) : Broadcast(T(0));
      DOPPIO_UNROLL
      for (int c = 0; c < kTogether; ++c) {
        const Numbers<T> entries = lanes.Load(columns[c] + i);
        if (kDots) sums[c] = ConjMulAdd(entries, other, sums[c]);
        if (kAdd) total = MulAdd(entries, factors[c], total);
      }
      if (kAdd) lanes.Store(total, y + i);
    });
  }

  // Adds the lanes of each sum to an entry of y, or else replaces that.
  HWY_INLINE void Flush(bool add, T* y) {
    using R = RealOf<T>;
    constexpr int kCount = kTogether * kPartsOf<T>;
    Reals<T> parts[kCount];
    DOPPIO_UNROLL
    for (int e = 0; e < kCount; ++e) {
      parts[e] = sums[e / kPartsOf<T>].part[e % kPartsOf<T>];
    }
    R totals[gemm::RoundUp(kCount, kLanes<R>)];
    gemm::SumLanes<R>(parts, totals);
    R* const to = reinterpret_cast<R*>(y);
    DOPPIO_UNROLL
    for (int e = 0; e < kCount; ++e) {
      if (e < count * kPartsOf<T>) to[e] = add ? to[e] + totals[e] : totals[e];
    }
  }

  int count;
  const T* columns[kTogether];
  Numbers<T> sums[kTogether], factors[kTogether];
};

// Summing in two levels keeps the rounding of a very long column small.
template <class T>
constexpr int64_t kRun = 256 * kNumbers<T>;

template <class T>
void Dots(const Matrix<const T>& a, const T* x, T* y) {
  for (int64_t i = 0; i == 0 || i < a.rows; i += kRun<T>) {
    const Matrix<const T> run =
        Block(a, i, 0, std::min(kRun<T>, a.rows - i), a.cols);
    for (int64_t j = 0; j < run.cols; j += kMostTogether<T>) {
      Strip<T> strip(run, j);
      strip.template Pass<true, false>(0, run.rows, x + i, nullptr);
      strip.Flush(i > 0, y + j);
    }
  }
}

template <class T>
RealOf<T> SumOfSquares(int64_t n, const T* x) {
  Reals<T> total = Splat<T>(0);
  for (int64_t begin = 0; begin < n; begin += kRun<T>) {
    Reals<T> sum = Splat<T>(0);
    ForNumbers<T>(begin, std::min(n, begin + kRun<T>),
                  [&](int64_t i, auto lanes)
                      DOPPIO_INLINE_LAMBDA { sum += Norm(lanes.Load(x + i)); });
    total += sum;
  }
  return hn::GetLane(hn::SumOfLanes(Tag<RealOf<T>>(), total));
}

template <class T>
void AddColumns(const Matrix<const T>& a, RealOf<T> alpha, const T* x, T* y) {
  // More would only lengthen the chain of sums in each row.
  constexpr int kTogether = 4;
  for (int64_t j = 0; j < a.cols; j += kTogether) {
    Strip<T, kTogether> strip(a, j);
    strip.SetFactors(alpha, x + j);
    strip.template Pass<false, true>(0, a.rows, nullptr, y);
  }
}

template <class T>
void AddHermitian(const Matrix<const T>& a, int64_t first, const T* x, T* y) {
  const int64_t square = std::min(kColumnBlock, a.rows);
  for (int64_t j = 0; j < a.cols; j += kMostTogether<T>) {
    Strip<T> strip(a, j);
    strip.SetFactors(1, x + first + j);
    strip.template Pass<true, false>(0, square, x, nullptr);
    strip.template Pass<true, true>(square, a.rows, x, y);
    strip.Flush(true, y + first + j);
  }
}

template <class T>
HWY_INLINE Numbers<T> ConjIf(bool conjugate, Numbers<T> x) {
  return FromParts<T>(Re(x), Im(x) * Splat<T>(conjugate ? -1 : 1));
}

template <class T>
void ScaleColumn(int64_t n, T factor, bool conjugate, const T* x, T* y) {
  ForNumbers<T>(0, n, [&](int64_t i, auto lanes) DOPPIO_INLINE_LAMBDA {
    lanes.Store(Mul(Broadcast(factor), ConjIf(conjugate, lanes.Load(x + i))),
                y + i);
  });
}

template <class T>
RealOf<T> Largest(int64_t n, const T* x) {
  const Tag<RealOf<T>> d;
  Range<T> range;
  ForNumbers<T>(0, n, [&](int64_t i, auto lanes) DOPPIO_INLINE_LAMBDA {
    range.Add(lanes.Load(x + i));
  });
  return hn::AllTrue(d, range.poison == Splat<T>(0))
             ? hn::GetLane(hn::MaxOfLanes(d, range.largest))
             : NAN;
}

template <class T>
int64_t LargestAt(int64_t n, const T* x) {
  const Tag<RealOf<T>> d;
  const auto sizes = [&](int64_t i, auto lanes) DOPPIO_INLINE_LAMBDA {
    return kIsComplex<T> ? Norm(lanes.Load(x + i)) : Size(lanes.Load(x + i));
  };
  Reals<T> largest = Splat<T>(0);
  ForNumbers<T>(0, n, [&](int64_t i, auto lanes) DOPPIO_INLINE_LAMBDA {
    largest = hn::Max(largest, sizes(i, lanes));
  });
  largest = hn::MaxOfLanes(d, largest);
  for (int64_t i = 0; i < n; i += kNumbers<T>) {
    const FirstNumbers<T> lanes(std::min<int64_t>(kNumbers<T>, n - i));
    const Choice<T> found = sizes(i, lanes) == largest;
    if (hn::AllFalse(d, found)) continue;
    // Among NaNs, a lane beyond the end may be the only one found.
    if constexpr (!kIsComplex<T>)
      return std::min(i + hn::FindFirstTrue(d, found), n - 1);
    T flags[kNumbers<T>];
    AllNumbers<T>().Store(FromReals<T>(hn::IfThenElseZero(found, Splat<T>(1))),
                          flags);
    return std::min(i + (std::ranges::find(flags, T(1)) - flags), n - 1);
  }
  return 0;
}

template <class T>
void SplitRow(int64_t n, Conjugates conjugates, const T* x, T* for_real,
              T* for_imaginary) {
  const Reals<T> sign = Splat<T>(conjugates.a ? -1 : 1);
  ForNumbers<T>(0, n, [&](int64_t i, auto lanes) DOPPIO_INLINE_LAMBDA {
    const Numbers<T> b = ConjIf(conjugates.b, lanes.Load(x + i));
    lanes.Store(b, for_real + i);
    lanes.Store(Scaled(FromParts<T>(hn::Neg(Im(b)), Re(b)), sign),
                for_imaginary + i);
  });
}

template <class T>
bool FactorRows(const Matrix<T>& a) {
  constexpr int64_t kStep = kNumbers<T>;
  const AllNumbers<T> lanes;
  const int64_t n = a.rows, stride = a.row_stride;
  // Stale bits could be subnormal numbers, which are slow.
  for (int64_t i = 0; i < n; ++i) {
    std::fill(&a(i, n), &a(i, RoundUp(n, kStep)), T(0));
  }
  bool ok = true;
  T* row = a.data;
  for (int64_t k = 0; k < n; ++k, row += stride) {
    const RealOf<T> root = std::sqrt(std::real(row[k]));
    ok &= root > 0 && std::isfinite(root);
    for (int64_t j = k - k % kStep; j < n; j += kStep) {
      lanes.Store(Scaled(lanes.Load(row + j), Splat<T>(1 / root)), row + j);
    }
    for (int64_t j = k - k % kStep; j < n; j += kStep) {
      const Numbers<T> column = lanes.Load(row + j);
      T* other = row + stride + j;
      for (int64_t i = k + 1; i < std::min(n, j + kStep);
           ++i, other += stride) {
        lanes.Store(NegConjMulAdd(Broadcast(row[i]), column, lanes.Load(other)),
                    other);
      }
    }
    row[k] = root;
  }
  return ok;
}

}  // namespace

template <class T>
const ColumnKernels<T>& ColumnKernelTable() {
  static constexpr ColumnKernels<T> kTable = {
      Dots<T>,
      AddColumns<T>,
      AddHermitian<T>,
      ScaleColumn<T>,
      SumOfSquares<T>,
      Largest<T>,
      LargestAt<T>,
      kIsComplex<T> ? &SplitRow<T> : nullptr,
      kIsComplex<T> ? &FactorRows<T> : nullptr};
  return kTable;
}

}  // namespace doppio::kernels::HWY_NAMESPACE::linalg
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

template <class T>
const ColumnKernels<T>& ColumnKernelsFor(const Context& ctx) {
  return DOPPIO_FOR_DEVICE(ctx, linalg::ColumnKernelTable<T>)();
}

#define DOPPIO_INSTANTIATE(T) \
  template decltype(ColumnKernelsFor<T>) ColumnKernelsFor<T>;
DOPPIO_FOR_REAL_AND_COMPLEX(DOPPIO_INSTANTIATE)

}  // namespace doppio::kernels
#endif
