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
  const int64_t down = CeilDiv(from.rows, height),
                across = CeilDiv(from.cols, width);
  // Successive blocks go along the shorter side, so the side that has its lines
  // there is passed over once, and in order.
  const bool tall = from.rows > from.cols;
  for (int64_t outer = 0; outer < (tall ? down : across); ++outer) {
    for (int64_t inner = 0; inner < (tall ? across : down); ++inner) {
      const int64_t top = (tall ? outer : inner) * height;
      const int64_t left = (tall ? inner : outer) * width;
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
