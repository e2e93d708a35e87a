#include "doppio/operators/kernels/resample.h"

#include "doppio/core/parallel.h"
#include "doppio/operators/kernels/cpu/targets.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/resample.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// One row's sums, for kVectors vectors that lie a step apart in x and in y.
// They start from -0, so that a lone weight of 1 copies even the sign of a 0.
template <int kVectors, class D, class T>
HWY_INLINE void MixVectors(D d, std::span<const SparseRows::Entry> row,
                           int64_t inner, const T* x, int64_t x_step, T* y,
                           int64_t y_step) {
  hn::Vec<D> sums[kVectors];
  for (auto& sum : sums) sum = hn::Set(d, static_cast<T>(-0.0));
  for (const auto& [column, weight] : row) {
    const auto w = hn::Set(d, static_cast<T>(weight));
    const T* const from = x + column * inner;
    for (int k = 0; k < kVectors; ++k)
      sums[k] = hn::MulAdd(w, hn::LoadU(d, from + k * x_step), sums[k]);
  }
  for (int k = 0; k < kVectors; ++k) hn::StoreU(sums[k], d, y + k * y_step);
}

// Goes on from y[c] while kVectors whole vectors are left.
template <int kVectors, class D, class T>
HWY_INLINE void MixAlong(D d, std::span<const SparseRows::Entry> row,
                         int64_t inner, const T* x, T* y, int64_t& c) {
  const int64_t lanes = hn::Lanes(d);
  for (; c + kVectors * lanes <= inner; c += kVectors * lanes)
    MixVectors<kVectors>(d, row, inner, x + c, lanes, y + c, lanes);
}

}  // namespace

// [begin, end) counts through the outer axis and the matrix's rows.
template <class T>
void ResampleRows(const SparseRows& a, int64_t begin, int64_t end,
                  int64_t inner, const T* x, T* y) {
  x += begin / a.rows() * a.columns * inner;
  y += begin * inner;
  for (int64_t i = begin % a.rows(); begin < end; ++begin, y += inner) {
    const auto row = a.row(i);
    int64_t c = 0;
    MixAlong<4>(hn::ScalableTag<T>(), row, inner, x, y, c);
    MixAlong<1>(hn::ScalableTag<T>(), row, inner, x, y, c);
    MixAlong<1>(hn::CappedTag<T, 4>(), row, inner, x, y, c);
    MixAlong<1>(hn::CappedTag<T, 1>(), row, inner, x, y, c);
    if (++i < a.rows()) continue;
    i = 0;
    x += a.columns * inner;
  }
}

// Along the last axis neighbouring outputs have different weights. So eight
// lines go together, and share the work of reading each entry.
template <class T>
void ResampleLines(const SparseRows& a, int64_t begin, int64_t end, const T* x,
                   T* y) {
  constexpr int kLines = 8;
  const hn::CappedTag<T, 1> one;
  const int64_t n = a.columns, m = a.rows();
  for (; begin + kLines <= end; begin += kLines) {
    for (int64_t i = 0; i < m; ++i) {
      MixVectors<kLines>(one, a.row(i), 1, x + begin * n, n, y + begin * m + i,
                         m);
    }
  }
  ResampleRows(a, begin * m, end * m, 1, x, y);
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

template <class T>
void Resample(const Context& ctx, const SparseRows& a, int64_t outer,
              int64_t inner, const T* x, T* y) {
  if (outer == 0 || a.rows() == 0 || inner == 0) return;
  const Launch launch(ctx);
  const auto lines = DOPPIO_FOR_DEVICE(ctx, ResampleLines<T>);
  const auto rows = DOPPIO_FOR_DEVICE(ctx, ResampleRows<T>);
  const double terms = static_cast<double>(a.entries.size()) + a.rows();
  if (inner == 1) {
    ParallelFor(ctx, outer, 0.3 * terms, [&](int64_t begin, int64_t end) {
      lines(a, begin, end, x, y);
    });
    return;
  }
  ParallelFor(
      ctx, outer * a.rows(), terms / a.rows() * (1 + 0.1 * inner),
      [&](int64_t begin, int64_t end) { rows(a, begin, end, inner, x, y); });
}

template void Resample(const Context&, const SparseRows&, int64_t, int64_t,
                       const float*, float*);
template void Resample(const Context&, const SparseRows&, int64_t, int64_t,
                       const double*, double*);

}  // namespace doppio::kernels
#endif
