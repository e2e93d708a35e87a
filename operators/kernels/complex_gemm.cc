// A complex product is a real one in which A and C hold pairs, as they lie in
// memory, and each x + iy of B becomes the block [x y; -y x].

#include "doppio/operators/kernels/complex_gemm.h"

#include <algorithm>

#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/launch.h"

namespace doppio::kernels {

template <class T>
void ComplexGemm(const Context& ctx, const Matrix<const std::complex<T>>& a,
                 bool conjugate_a, const Matrix<const std::complex<T>>& b,
                 bool conjugate_b, const Matrix<std::complex<T>>& c) {
  constexpr int64_t kMostSteps = 128;
  const Launch launch(ctx);
  const int64_t m = c.rows, n = c.cols, most = std::min(kMostSteps, a.cols);
  const bool copy_a = a.col_stride != 1;
  const Scratch<std::complex<T>> rows(copy_a ? m * most : 0),
      blocks(2 * most * n);
  const T sign_a = conjugate_a ? -1 : 1, sign_b = conjugate_b ? -1 : 1;
  for (int64_t front = 0; front == 0 || front < a.cols; front += kMostSteps) {
    const int64_t steps = std::min(most, a.cols - front);
    for (int64_t k = 0; k < steps; ++k) {
      for (int64_t j = 0; j < n; ++j) {
        const T x = b(front + k, j).real(), y = sign_b * b(front + k, j).imag();
        blocks[2 * k * n + j] = {x, y};
        blocks[(2 * k + 1) * n + j] = {-sign_a * y, sign_a * x};
      }
    }
    for (int64_t i = 0; copy_a && i < m; ++i) {
      for (int64_t k = 0; k < steps; ++k) rows[i * steps + k] = a(i, front + k);
    }
    Product<T> p{
        {reinterpret_cast<const T*>(copy_a ? rows.data() : a.data + front), m,
         2 * steps, 2 * (copy_a ? steps : a.row_stride)},
        {reinterpret_cast<const T*>(blocks.data()), 2 * steps, 2 * n},
        {reinterpret_cast<T*>(c.data), m, 2 * n, 2 * c.row_stride}};
    p.beta = front > 0;
    cpu::Gemm(ctx, p);
  }
}

template void ComplexGemm(const Context&,
                          const Matrix<const std::complex<float>>&, bool,
                          const Matrix<const std::complex<float>>&, bool,
                          const Matrix<std::complex<float>>&);
template void ComplexGemm(const Context&,
                          const Matrix<const std::complex<double>>&, bool,
                          const Matrix<const std::complex<double>>&, bool,
                          const Matrix<std::complex<double>>&);

}  // namespace doppio::kernels
