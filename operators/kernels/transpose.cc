#include "doppio/operators/kernels/transpose.h"

#include <algorithm>
#include <type_traits>

namespace doppio::kernels {

template <class T>
void CopyMatrix(const Context& ctx, const Matrix<const T>& from,
                const Matrix<T>& to) {
  if (from.rows == 0 || from.cols == 0) return;
  if (from.col_stride != 1) return CopyMatrix<T>(ctx, from.t(), to.t());
  if (to.col_stride == 1) {
    for (int64_t i = 0; i < from.rows; ++i) {
      std::copy_n(&from(i, 0), from.cols, &to(i, 0));
    }
    return;
  }
  const int64_t height = TransposedBlockSide(from.cols);
  const int64_t width = TransposedBlockSide(from.rows);
  for (int64_t top = 0; top < from.rows; top += height) {
    for (int64_t left = 0; left < from.cols; left += width) {
      const int64_t rows = std::min(height, from.rows - top);
      const int64_t cols = std::min(width, from.cols - left);
      if constexpr (sizeof(T) <= sizeof(double)) {
        using Bits = std::conditional_t<sizeof(T) == 4, float, double>;
        TransposerFor<Bits>(ctx)(
            rows, cols, reinterpret_cast<const Bits*>(&from(top, left)),
            from.row_stride, reinterpret_cast<Bits*>(&to(top, left)),
            to.col_stride);
      } else {
        for (int64_t j = left; j < left + cols; ++j) {
          for (int64_t i = top; i < top + rows; ++i) to(i, j) = from(i, j);
        }
      }
    }
  }
}

#define DOPPIO_INSTANTIATE(T) template decltype(CopyMatrix<T>) CopyMatrix<T>;
DOPPIO_FOR_REAL_AND_COMPLEX(DOPPIO_INSTANTIATE)

}  // namespace doppio::kernels
