#include "doppio/operators/kernels/linalg/reflectors.h"

#include <algorithm>
#include <cmath>
#include <complex>

#include "doppio/operators/kernels/complex_gemm.h"
#include "doppio/operators/kernels/decompositions.h"

namespace doppio::kernels {

template <class T>
RealOf<T> Reflectors<T>::Make(int64_t j, int64_t row) {
  using R = RealOf<T>;
  T* const x = &v_(row, j);
  const int64_t below = v_.rows - row - 1;
  const R real = std::real(x[0]), imaginary = std::imag(x[0]);
  const R tail = kernels_.sum_of_squares(below, x + 1) + imaginary * imaginary;
  T tau = 0, factor = 0;
  R beta = real;
  if (tail > internal::kLeastSquare<R>) {
    beta = -std::copysign(std::sqrt(real * real + tail), real);
    const T first = x[0] - beta;
    tau = -first / beta;
    factor = Conjugate(first) / std::norm(first);
  }
  kernels_.scale(below, factor, false, x + 1, x + 1);
  std::fill(&v_(j - j % kPanel, j), x, T(0));
  x[0] = 1;
  std::fill_n(&t_[j * kPanel], kPanel, T(0));
  t_[j * kPanel + j % kPanel] = tau;
  return beta;
}

template <class T>
void Reflectors<T>::Join(int64_t j, const T* products, int64_t stride) {
  const int64_t earlier = j % kPanel;
  T factors[kPanel];
  for (int64_t i = 0; i < earlier; ++i) {
    factors[i] = tau(j) * products[i * stride];
  }
  // Whole columns need no masks.
  kernels_.add({&t_[(j - earlier) * kPanel], kPanel, earlier, 1, kPanel}, -1,
               factors, &t_[j * kPanel]);
}

template <class T>
void Reflectors<T>::ApplyPanel(const Context& ctx, int64_t first, bool adjoint,
                               const Matrix<T>& c) const {
  const int64_t count = std::min(kPanel, v_.cols - first);
  const Matrix<const T> v = Vectors(first, count), t = Triangle(first, count);
  const double nanoseconds = c.rows * count * sizeof(T) * kPartsOf<T> / 256.0;
  ForRanges(ctx, c.cols, 1, nanoseconds, [&](int64_t begin, int64_t end) {
    const Context own = ctx.OneThread();
    const int64_t cols = end - begin;
    const Scratch<T> room(2 * kPanel * cols);
    const Matrix<T> part = Block(c, 0, begin, c.rows, cols);
    const Matrix<T> products{room.data(), count, cols, 1, kPanel};
    const Matrix<T> factors{&room[kPanel * cols], count, cols, 1, kPanel};
    // Summing in two levels keeps the rounding of very long columns small.
    const int64_t runs = std::clamp<int64_t>(c.rows / 512, 1, 512);
    const int64_t run = RoundUp(CeilDiv(c.rows, runs), kColumnBlock);
    for (int64_t top = 0; top < c.rows; top += run) {
      const int64_t rows = std::min(run, c.rows - top);
      GemmOfAnyType<T>(
          own,
          {Block(v, top, 0, rows, count).t(), Block(part, top, 0, rows, cols),
           products, 1, T(top > 0)},
          {.a = true});
    }
    GemmOfAnyType<T>(own, {adjoint ? t.t() : t, products, factors},
                     {.a = adjoint});
    GemmOfAnyType<T>(own, {v, factors, part, -1, 1});
  });
}

template <class T>
void Reflectors<T>::Apply(const Context& ctx, const Matrix<T>& c,
                          bool diagonal) const {
  for (int64_t first = RoundUp(v_.cols, kPanel) - kPanel; first >= 0;
       first -= kPanel) {
    ApplyPanel(ctx, first, false, Corner(c, first, diagonal ? first : 0));
  }
}

// Within a panel each column takes all earlier reflections at once, so that the
// panel is read often but written only once.
template <class T>
void Triangularize(const Context& ctx, const Matrix<T>& a, Reflectors<T>& q,
                   const Matrix<T>& r) {
  const ColumnKernels<T>& kernels = ColumnKernelsFor<T>(ctx);
  for (int64_t first = 0; first < r.rows; first += kPanel) {
    const int64_t end = std::min(first + kPanel, r.rows);
    for (int64_t j = first; j < end; ++j) {
      const Matrix<const T> v = q.Vectors(first, j - first);
      T products[kPanel], factors[kPanel];
      kernels.dots(v, &a(first, j), products);
      kernels.dots(q.Triangle(first, j - first), products, factors);
      kernels.add(v, -1, factors, &a(first, j));
      std::copy_n(&a(0, j), j, &r(0, j));
      std::fill_n(&r(j, j), r.rows - j, T(0));
      r(j, j) = q.Make(j, j);
      kernels.dots(v, &a(first, j), products);
      q.Join(j, products, 1);
    }
    q.ApplyPanel(ctx, first, true, Corner(a, first, end));
  }
  CopyColumns<T>(ctx, Block(a, 0, 0, r.rows, r.cols), r.rows, r.cols, r);
}

#define DOPPIO_INSTANTIATE(T)   \
  template class Reflectors<T>; \
  template decltype(Triangularize<T>) Triangularize<T>;
DOPPIO_FOR_REAL_AND_COMPLEX(DOPPIO_INSTANTIATE)
#undef DOPPIO_INSTANTIATE

}  // namespace doppio::kernels
