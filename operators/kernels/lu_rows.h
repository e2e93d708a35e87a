// The parts of one large LU that are not matrix products, in float and double.
// They use one thread, within the caller's Launch. Matrices are row-major.

#ifndef DOPPIO_OPERATORS_KERNELS_LU_ROWS_H_
#define DOPPIO_OPERATORS_KERNELS_LU_ROWS_H_

#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/operators/kernels/gemm.h"

namespace doppio::kernels::internal {

// The most rows that EliminateRows takes, and half the columns of
// FactorColumns.
inline constexpr int64_t kLuLeaf = 8;

// Factors the columns [begin, end) of A, from row `begin` down. Row k changes
// places with row swaps[k] along its whole length. `room` is for a copy of
// those columns, each contiguous, aligned, and padded to whole vectors.
template <class T>
void FactorColumns(const Context& ctx, const Matrix<T>& a, int64_t begin,
                   int64_t end, const Matrix<T>& room, int64_t* swaps);

// X becomes L^-1 X, for a unit lower triangle L. Both have rows `stride` apart.
template <class T>
void EliminateRows(const Context& ctx, int64_t rows, int64_t cols,
                   int64_t stride, const T* l, T* x);

// Copies `from`, which may be `to`, and finds the largest magnitude in each row
// and column. A NaN may be missed.
template <class T>
void CopyAndFindLargest(const Context& ctx, int64_t rows, int64_t cols,
                        const T* from, T* to, T* of_rows, T* of_columns);

// The square of the noise of lu_condition.h, given |x|^2 and |y|^2. An entry of
// `lu` is `parts` numbers, and each of |x|^2 is repeated as often.
template <class T>
T SquaredNoise(const Context& ctx, int64_t n, int64_t parts, const T* lu,
               const T* x_squares, const T* y_squares);

}  // namespace doppio::kernels::internal

#endif  // DOPPIO_OPERATORS_KERNELS_LU_ROWS_H_
