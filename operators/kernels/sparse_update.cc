#include "doppio/operators/kernels/sparse_update.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/launch.h"

namespace doppio::kernels {
namespace {

// It takes the step by value, so that the loops' stores cannot change it.
template <class T>
void UpdateRow(const SparseStep<T> step, T rate, int64_t row,
               const T* gradient) {
  const int64_t width = step.width, at = row * width;
  if (step.means) {
#pragma omp simd
    for (int64_t j = 0; j < width; ++j) step.Adam(at + j, rate, gradient[j]);
  } else {
#pragma omp simd
    for (int64_t j = 0; j < width; ++j) step.Adagrad(at + j, rate, gradient[j]);
  }
}

}  // namespace

// The indices are sorted, so that one thread gets all uses of a row.
template <class T>
void cpu::UpdateRows(const Context& ctx, const RowIndices& indices,
                     const SparseStep<T>& step) {
  const Launch launch(ctx);
  const int64_t count = indices.size, width = step.width;
  const Scratch<int64_t> rows(count), order(count);
  CheckedRows(indices, step.extent, rows.data());
  std::iota(order.data(), order.data() + count, 0);
  std::sort(order.data(), order.data() + count, [&](int64_t a, int64_t b) {
    return std::tie(rows[a], a) < std::tie(rows[b], b);
  });
  const auto repeats = [&](int64_t k) {
    return k > 0 && k < count && rows[order[k]] == rows[order[k - 1]];
  };
  const T rate = step.Rate();
  const auto part = [&](int64_t begin, int64_t end) {
    const Scratch<T> sum(width);
    while (repeats(begin)) ++begin;
    while (repeats(end)) ++end;
    for (int64_t k = begin; k < end; ++k) {
      const T* gradient = step.gradients + order[k] * width;
      while (step.sum_repeats && repeats(k + 1)) {
        const T* next = step.gradients + order[++k] * width;
#pragma omp simd
        for (int64_t j = 0; j < width; ++j) sum[j] = gradient[j] + next[j];
        gradient = sum.data();
      }
      UpdateRow(step, rate, rows[order[k]], gradient);
    }
  };
  ParallelFor(ctx, count, 20 + static_cast<double>(width), part);
}

template void cpu::UpdateRows(const Context&, const RowIndices&,
                              const SparseStep<float>&);
template void cpu::UpdateRows(const Context&, const RowIndices&,
                              const SparseStep<double>&);

}  // namespace doppio::kernels
