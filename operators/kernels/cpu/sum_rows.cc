#include "doppio/operators/kernels/sum_rows.h"

#include <algorithm>
#include <numeric>

#include "doppio/core/parallel.h"
#include "doppio/operators/kernels/cpu/targets.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/sum_rows.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/gemm_pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// A large table's rows miss the cache, so they are asked for this far ahead.
constexpr int64_t kRowsAhead = 8;

// No more terms than this are added in sequence; longer sums are halved, so
// that their error grows as the logarithm of the length.
constexpr int64_t kMostInSequence = 256;
constexpr int64_t kMostColumns = 256;  // That are summed pairwise together.

struct Interval {
  int64_t begin, end;
};

// Sums the terms in the first of these columns, kVectors at a time while that
// many are left, and moves `columns` and y past them.
template <int kVectors, class D, class T>
HWY_INLINE void SumColumns(D d, const RowSums<T>& p, Interval terms, bool mean,
                           Interval& columns, T*& y) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const auto [begin, end] = terms;
  const int64_t last = p.starts[p.segments] - 1, step = kVectors * lanes;
  for (; columns.begin + step <= columns.end;
       columns.begin += step, y += step) {
    const int64_t column = columns.begin;
    hn::Vec<D> sums[kVectors];
    DOPPIO_UNROLL
    for (auto& sum : sums) sum = hn::Zero(d);
    for (int64_t i = begin; i < end; ++i) {
      const T* row = p.table + (p.rows ? p.rows[i] : i) * p.width + column;
      const T* later =
          p.rows ? p.table + p.rows[std::min(i + kRowsAhead, last)] * p.width +
                       column
                 : row;
      const auto weight = hn::Set(d, p.weights ? p.weights[i] : 1);
      DOPPIO_UNROLL
      for (int k = 0; k < kVectors; ++k) {
        __builtin_prefetch(later + k * lanes);
        sums[k] = hn::MulAdd(weight, hn::LoadU(d, row + k * lanes), sums[k]);
      }
    }
    const auto divisor = hn::Set(d, end - begin);
    DOPPIO_UNROLL
    for (int k = 0; k < kVectors; ++k)
      hn::StoreU(mean ? hn::Div(sums[k], divisor) : sums[k], d, y + k * lanes);
  }
}

template <class T>
HWY_INLINE void SumInSequence(const RowSums<T>& p, Interval terms, bool mean,
                              Interval columns, T* y) {
  SumColumns<4>(hn::ScalableTag<T>(), p, terms, mean, columns, y);
  SumColumns<1>(hn::ScalableTag<T>(), p, terms, mean, columns, y);
  SumColumns<1>(hn::CappedTag<T, 4>(), p, terms, mean, columns, y);
  SumColumns<1>(hn::CappedTag<T, 1>(), p, terms, mean, columns, y);
}

template <class T>
HWY_NOINLINE void SumPairwise(const RowSums<T>& p, Interval terms,
                              Interval columns, T* y) {
  if (terms.end - terms.begin <= kMostInSequence)
    return SumInSequence(p, terms, false, columns, y);
  const int64_t middle = std::midpoint(terms.begin, terms.end);
  T rest[kMostColumns];
  SumPairwise(p, {terms.begin, middle}, columns, y);
  SumPairwise(p, {middle, terms.end}, columns, rest);
  for (int64_t j = 0; j < columns.end - columns.begin; ++j) y[j] += rest[j];
}

template <class T>
void SumSegments(const RowSums<T>& p, int64_t begin, int64_t end, T* y) {
  for (int64_t segment = begin; segment < end; ++segment) {
    const Interval terms = {p.starts[segment], p.starts[segment + 1]};
    const int64_t length = terms.end - terms.begin;
    T* row = y + segment * p.width;
    if (length <= kMostInSequence) [[likely]] {
      SumInSequence(p, terms, p.mean && length > 0, {0, p.width}, row);
      continue;
    }
    for (int64_t j = 0; j < p.width; j += kMostColumns)
      SumPairwise(p, terms, {j, std::min(j + kMostColumns, p.width)}, row + j);
    for (int64_t j = 0; p.mean && j < p.width; ++j) row[j] /= length;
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
