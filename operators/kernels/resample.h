// Products of a sparse matrix with one axis of a tensor, which is how images
// are resized. On the CPU only.

#ifndef DOPPIO_OPERATORS_KERNELS_RESAMPLE_H_
#define DOPPIO_OPERATORS_KERNELS_RESAMPLE_H_

#include <cstdint>
#include <span>
#include <vector>

#include "doppio/core/context.h"

namespace doppio::kernels {

// A matrix in compressed sparse rows.
struct SparseRows {
  struct Entry {
    int64_t column;
    double weight;
  };

  int64_t rows() const { return std::ssize(starts) - 1; }
  std::span<const Entry> row(int64_t i) const {
    return std::span(entries).subspan(starts[i], starts[i + 1] - starts[i]);
  }

  int64_t columns = 0;
  std::vector<int64_t> starts = {0};
  std::vector<Entry> entries;
};

// y[o, i, c] is the sum of a[i, j] x[o, j, c] over the entries of row i, where
// x is [outer, a.columns, inner]. For float and double.
template <class T>
void Resample(const Context& ctx, const SparseRows& a, int64_t outer,
              int64_t inner, const T* x, T* y);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_RESAMPLE_H_
