// A complex product is a real one in which A and C hold pairs, as they lie in
// memory, and each x + iy of B becomes the block [x y; -y x]. It takes no more
// arithmetic than complex numbers do.

#include "doppio/operators/kernels/complex_gemm.h"

#include <algorithm>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/column_kernels.h"
#include "doppio/operators/kernels/launch.h"
#include "doppio/operators/kernels/transpose.h"

namespace doppio::kernels {
namespace {

// On one thread, in blocks that stay in the L2 cache. C is row-major.
template <class T>
void MultiplyBlocks(const Context& ctx, const Product<T>& p,
                    Conjugates conjugates) {
  using R = RealOf<T>;
  constexpr int64_t kDepth = 1024 / sizeof(T), kWidth = 1024 / sizeof(T),
                    kHeight = 384;
  const int64_t m = p.c.rows, n = p.c.cols, depth = p.a.cols;
  const int64_t most = std::min(kDepth, depth);
  const bool copies_a = p.a.col_stride != 1;
  const Scratch<T> rows(copies_a ? std::min(kHeight, m) * most : 0);
  const Scratch<T> factor(2 * most * std::min(kWidth, n));
  for (int64_t top = 0; top < m; top += kHeight) {
    const int64_t height = std::min(kHeight, m - top);
    for (int64_t front = 0; front == 0 || front < depth; front += kDepth) {
      const int64_t steps = std::min(kDepth, depth - front);
      Matrix<const T> a = Block(p.a, top, front, height, steps);
      if (copies_a) {
        CopyMatrix<T>(ctx, a, {rows.data(), height, steps});
        a = {rows.data(), height, steps};
      }
      for (int64_t left = 0; left < n; left += kWidth) {
        const int64_t width = std::min(kWidth, n - left);
        cpu::Gemm<R>(
            ctx, {AsReal(a),
                  AsRealFactor(ctx, Block(p.b, front, left, steps, width),
                               conjugates, factor.data()),
                  AsReal(Block(p.c, top, left, height, width)), p.alpha.real(),
                  front > 0 ? 1 : p.beta.real()});
      }
    }
  }
}

// Few rows would spend longer on splitting B than on multiplying by it. They go
// one by one instead, if B's lines are long enough for that.
template <class T>
bool SuitsRows(const Product<T>& p) {
  const int64_t length = p.b.col_stride == 1 ? p.b.cols : p.b.rows;
  return p.c.rows <= 6 && length >= 6 * p.c.rows;
}

template <class T>
void MultiplyRows(const Context& ctx, const Product<T>& p,
                  Conjugates conjugates) {
  const ColumnKernels<T>& kernels = ColumnKernelsFor<T>(ctx);
  const int64_t n = p.c.cols, depth = p.a.cols;
  const Scratch<T> x(2 * depth), y(n);
  // The dot products conjugate B, and the combination does not.
  const bool dots = p.b.col_stride != 1;
  const bool flipped = dots != conjugates.b;
  const bool adds_in_place =
      !dots && !flipped && p.c.col_stride == 1 && p.beta == T(1);
  for (int64_t i = 0; i < p.c.rows; ++i) {
    const T* row = &p.a(i, 0);
    if (p.a.col_stride != 1) {
      for (int64_t k = 0; k < depth; ++k) x[k] = p.a(i, k);
      row = x.data();
    }
    if (flipped != conjugates.a) {
      kernels.split_row(depth, {.b = true}, row, x.data(), &x[depth]);
      row = x.data();
    }
    if (adds_in_place) {
      kernels.add(p.b.t(), p.alpha.real(), row, &p.c(i, 0));
      continue;
    }
    if (dots) {
      kernels.dots(p.b, row, y.data());
    } else {
      std::fill_n(y.data(), n, T(0));
      kernels.add(p.b.t(), 1, row, y.data());
    }
    for (int64_t j = 0; j < n; ++j) {
      const T term = p.alpha.real() * (flipped ? std::conj(y[j]) : y[j]);
      p.c(i, j) = p.beta == T(0) ? term : term + p.beta.real() * p.c(i, j);
    }
  }
}

}  // namespace

template <class T>
Matrix<const RealOf<T>> AsRealFactor(const Context& ctx,
                                     const Matrix<const T>& b,
                                     Conjugates conjugates, T* room) {
  const auto split_row = ColumnKernelsFor<T>(ctx).split_row;
  const int64_t n = b.cols;
  Matrix<const T> rows = b;
  if (b.col_stride != 1) {
    CopyMatrix<T>(ctx, b, {room, b.rows, n, 2 * n});
    rows = {room, b.rows, n, 2 * n};
  }
  for (int64_t k = 0; k < b.rows; ++k) {
    split_row(n, conjugates, &rows(k, 0), room + 2 * k * n,
              room + (2 * k + 1) * n);
  }
  return AsReal(Matrix<const T>{room, 2 * b.rows, n});
}

template <class T>
void GemmOfAnyType(const Context& ctx, const Product<T>& p,
                   Conjugates conjugates) {
  if constexpr (!kIsComplex<T>) {
    cpu::Gemm(ctx, p);
  } else {
    const int64_t m = p.c.rows, n = p.c.cols;
    if (m == 0 || n == 0) return;
    const Product<T> transposed{p.b.t(), p.a.t(), p.c.t(), p.alpha, p.beta};
    const bool narrow = SuitsRows(p);
    if (!narrow && (SuitsRows(transposed) || p.c.col_stride != 1)) {
      return GemmOfAnyType(ctx, transposed, {conjugates.b, conjugates.a});
    }
    const Launch launch(ctx);
    const double nanoseconds = (m + 8.0) * n * p.a.cols * sizeof(T) / 256;
    ParallelTeam(ctx, nanoseconds, [&](const Team& team) {
      constexpr int64_t kUnit = 128 / sizeof(T);
      const Team down = m > n ? team : Team{}, across = m > n ? Team{} : team;
      const int64_t top = down.Begin(m), rows = down.End(m) - top;
      const int64_t left = across.Begin(CeilDiv(n, kUnit)) * kUnit;
      const int64_t cols =
          std::min(n, across.End(CeilDiv(n, kUnit)) * kUnit) - left;
      if (rows <= 0 || cols <= 0) return;
      (narrow ? MultiplyRows<T>
              : MultiplyBlocks<T>)(ctx.OneThread(),
                                   {Block(p.a, top, 0, rows, p.a.cols),
                                    Block(p.b, 0, left, p.b.rows, cols),
                                    Block(p.c, top, left, rows, cols), p.alpha,
                                    p.beta},
                                   conjugates);
    });
  }
}

#define DOPPIO_INSTANTIATE(T) \
  template decltype(GemmOfAnyType<T>) GemmOfAnyType<T>;
DOPPIO_FOR_REAL_AND_COMPLEX(DOPPIO_INSTANTIATE)
template decltype(AsRealFactor<Complex64>) AsRealFactor<Complex64>;
template decltype(AsRealFactor<Complex128>) AsRealFactor<Complex128>;

}  // namespace doppio::kernels
