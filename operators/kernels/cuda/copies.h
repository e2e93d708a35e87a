#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_COPIES_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_COPIES_H_

#include "doppio/operators/kernels/cuda/bodies/copies.h"
#include "doppio/operators/kernels/cuda/queue.h"
#include "doppio/operators/kernels/matrix_parts.h"

namespace doppio::kernels::cuda {

template <class T>
void CopyMatrices(Queue& queue, int64_t count, const MatrixCopy<T>& c) {
  using Tile = TransposeTile<T>;
  // A narrower matrix would leave most of each tile empty.
  constexpr int64_t kLeastSide = 8;
  const int64_t rows = c.rows, cols = c.cols;
  if (c.row_strides[0] != 1 || c.column_strides[1] != 1 ||
      std::min(rows, cols) < kLeastSide) {
    return queue.ForEach(count * rows * cols, CopyElement<T>{c});
  }
  const int64_t down = CeilDiv(rows, Tile::kSide),
                across = CeilDiv(cols, Tile::kSide);
  queue.ForTeams(count * down * across, Tile::kThreads, Tile{c, down, across},
                 Tile::kSharedBytes);
}

// Item i is matrix i.
inline Loops InOrder() { return {1, {1}, {1}}; }

enum class Order { kSame, kTransposed };

// Between dense, row-major matrices. `size` and `form` are the result's, whose
// matrix i comes from matrix sources.Offset(i).
template <class T>
void MoveMatrices(Queue& queue, Matrices size, Order order, const T* from,
                  T* to, CopyForm form = CopyForm::kPlain,
                  Loops sources = InOrder()) {
  const auto [count, rows, cols] = size;
  for (int64_t& stride : sources.strides) stride *= rows * cols;
  const bool same = order == Order::kSame;
  CopyMatrices<Portable<T>>(queue, count,
                            {AsPortable(from),
                             AsPortable(to),
                             rows,
                             cols,
                             {same ? cols : 1, cols},
                             {same ? 1 : rows, 1},
                             form,
                             sources,
                             {1, {1}, {rows * cols}}});
}

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_COPIES_H_
