// Sums of chosen rows of a table: the lookup of embeddings.

#ifndef DOPPIO_OPERATORS_KERNELS_SUM_ROWS_H_
#define DOPPIO_OPERATORS_KERNELS_SUM_ROWS_H_

#include <cstdint>

#include "doppio/core/context.h"

namespace doppio::kernels {

// Segment s is the terms from starts[s] to starts[s + 1]. Term i is
// weights[i] times row rows[i] of the table.
template <class T>
struct RowSums {
  const T* table;
  int64_t width;
  const int64_t* rows;  // Null for 0, 1, 2, ...
  const T* weights;     // Null for ones.
  const int64_t* starts;
  int64_t segments;
  bool mean;  // An empty segment gives zeros all the same.
};

// y is [segments, width].
void SumRows(const Context& ctx, const RowSums<float>& sums, float* y);
void SumRows(const Context& ctx, const RowSums<double>& sums, double* y);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_SUM_ROWS_H_
