#include "doppio/operators/kernels/sum_rows.h"

#include <algorithm>

#include "doppio/core/parallel.h"
#include "doppio/operators/kernels/cpu/targets.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/sum_rows.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// A large table's rows miss the cache, so they are asked for this far ahead.
constexpr int64_t kRowsAhead = 8;

// Sums one segment from `column` on, kVectors at a time while that many are
// left. Returns the next column.
template <int kVectors, class D, class T>
int64_t SumColumns(D d, const RowSums<T>& p, int64_t segment, int64_t column,
                   T* y) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const int64_t begin = p.starts[segment], end = p.starts[segment + 1];
  const int64_t last = p.starts[p.segments] - 1;
  const auto divisor = hn::Set(d, p.mean && end > begin ? end - begin : 1);
  for (; column + kVectors * lanes <= p.width; column += kVectors * lanes) {
    hn::Vec<D> sums[kVectors];
    for (auto& sum : sums) sum = hn::Zero(d);
    for (int64_t i = begin; i < end; ++i) {
      const T* row = p.table + (p.rows ? p.rows[i] : i) * p.width + column;
      const T* later =
          p.rows ? p.table + p.rows[std::min(i + kRowsAhead, last)] * p.width +
                       column
                 : row;
      const auto weight = hn::Set(d, p.weights ? p.weights[i] : 1);
      for (int k = 0; k < kVectors; ++k) {
        __builtin_prefetch(later + k * lanes);
        sums[k] = hn::MulAdd(weight, hn::LoadU(d, row + k * lanes), sums[k]);
      }
    }
    for (int k = 0; k < kVectors; ++k) {
      hn::StoreU(p.mean ? hn::Div(sums[k], divisor) : sums[k], d,
                 y + column + k * lanes);
    }
  }
  return column;
}

template <class T>
void SumSegments(const RowSums<T>& p, int64_t begin, int64_t end, T* y) {
  for (int64_t segment = begin; segment < end; ++segment) {
    T* row = y + segment * p.width;
    int64_t done = SumColumns<4>(hn::ScalableTag<T>(), p, segment, 0, row);
    done = SumColumns<1>(hn::ScalableTag<T>(), p, segment, done, row);
    done = SumColumns<1>(hn::CappedTag<T, 4>(), p, segment, done, row);
    SumColumns<1>(hn::CappedTag<T, 1>(), p, segment, done, row);
  }
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {
namespace {

template <class T>
void SumInParallel(const Context& ctx, const RowSums<T>& p, T* y) {
  if (p.segments == 0) return;
  const Launch launch(ctx);
  const auto sum = DOPPIO_FOR_DEVICE(ctx, SumSegments<T>);
  const double terms = 1 + static_cast<double>(p.starts[p.segments]) /
                               static_cast<double>(p.segments);
  ParallelFor(ctx, p.segments, terms * (2 + 0.1 * static_cast<double>(p.width)),
              [&](int64_t begin, int64_t end) { sum(p, begin, end, y); });
}

}  // namespace

void SumRows(const Context& ctx, const RowSums<float>& sums, float* y) {
  SumInParallel(ctx, sums, y);
}
void SumRows(const Context& ctx, const RowSums<double>& sums, double* y) {
  SumInParallel(ctx, sums, y);
}

}  // namespace doppio::kernels
#endif
