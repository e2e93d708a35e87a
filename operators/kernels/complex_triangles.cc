// The complex Cholesky factorization, its gradient and triangular solves, for
// matrices that do not go across the lanes. Nearly all their work is in real
// products, as complex_gemm.cc describes.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <complex>

#include "doppio/operators/kernels/balance.h"
#include "doppio/operators/kernels/columns.h"
#include "doppio/operators/kernels/complex_gemm.h"
#include "doppio/operators/kernels/complex_lanes.h"
#include "doppio/operators/kernels/gemm_in_cache.h"
#include "doppio/operators/kernels/launch.h"
#include "doppio/operators/kernels/progress.h"

namespace doppio::kernels {
namespace {

// The rows that are solved one by one, between two products.
constexpr int64_t kLeaf = 12;

template <class T>
double Nanoseconds(double multiply_adds, double rows) {
  return multiply_adds * sizeof(T) / 256 + 30 * rows;
}

// Makes some rows of L. Left of the diagonal, their transpose X solves
// conj(L) X = A', with the rows of L above them. Each solved row of X is kept
// split, as the next products need it.
template <class T>
class CholeskyPanel {
 public:
  static constexpr int64_t kWidth = 256 / sizeof(T);

  // `room` is for 2 * end rows of kWidth.
  CholeskyPanel(const Context& ctx, const Matrix<T>& l, int64_t begin,
                int64_t end, T* room)
      : ctx_(ctx),
        kernels_(ColumnKernelsFor<T>(ctx)),
        l_(l),
        begin_(begin),
        x_{room, end, end - begin, 2 * kWidth} {}

  // `rows_done` counts the finished rows of L.
  bool Factor(const T* a, Progress& rows_done) const {
    const int64_t end = x_.rows, width = x_.cols;
    CopyMatrix<T>(
        ctx_, Matrix<const T>{a + begin_ * l_.cols, width, end, l_.cols}.t(),
        x_);
    for (int64_t top = 0; top < begin_; top += kLeaf) {
      const int64_t bottom = std::min(top + kLeaf, begin_);
      rows_done.Await(bottom);
      Subtract(top, bottom);
      for (int64_t i = top; i < bottom; ++i) {
        FinishRow(top, i);
        kernels_.split_row(width, {.a = true}, &x_(i, 0), &x_(i, 0),
                           &x_(i, kWidth));
      }
    }
    CopyMatrix<T>(ctx_, Block(x_, 0, 0, begin_, width).t(),
                  Block(l_, begin_, 0, width, begin_));
    Subtract(begin_, end);
    const Matrix<T> corner = Corner(x_, begin_, 0);
    const bool ok = kernels_.factor_rows(corner);
    CopyMatrix<T>(ctx_, corner.t(), Block(l_, begin_, begin_, width, width));
    rows_done.Reach(end);
    for (int64_t i = begin_; i < end; ++i) {
      std::fill_n(&l_(i, i) + 1, l_.cols - 1 - i, T(0));
    }
    return ok;
  }

 private:
  // Takes the terms of all rows above `top` from the rows [top, bottom).
  void Subtract(int64_t top, int64_t bottom) const {
    if (top == 0) return;
    GemmInCache<RealOf<T>>(
        ctx_, {AsReal(Block(l_, top, 0, bottom - top, top)),
               AsReal(Matrix<T>{x_.data, 2 * top, x_.cols, kWidth}),
               AsReal(Block(x_, top, 0, bottom - top, x_.cols)), -1, 1});
  }
  // Takes those of the rows [top, i) from row i, and divides it by its pivot.
  void FinishRow(int64_t top, int64_t i) const {
    T factors[kLeaf], *const row = &x_(i, 0);
    for (int64_t j = top; j < i; ++j) factors[j - top] = std::conj(l_(i, j));
    kernels_.add(Block(x_, top, 0, i - top, x_.cols).t(), -1, factors, row);
    kernels_.scale(x_.cols, 1 / l_(i, i).real(), false, row, row);
  }

  const Context& ctx_;
  const ColumnKernels<T>& kernels_;
  const Matrix<T> l_;
  const int64_t begin_;
  const Matrix<T> x_;
};

template <class T>
bool FactorOne(const Context& ctx, int64_t n, const T* a, T* l) {
  constexpr int64_t kWidth = CholeskyPanel<T>::kWidth;
  const int64_t count = CeilDiv(n, kWidth);
  const int64_t threads = std::clamp<int64_t>(n / 64, 1, ctx.threads);
  const Scratch<T> room(threads * 2 * n * kWidth);
  std::atomic<bool> ok = true;
  Progress rows_done;
  ForPanelsInTurn(ctx, threads, count, [&](int64_t p, int thread) {
    // The work grows with the index, so the narrow panel comes first.
    const int64_t end = n - (count - 1 - p) * kWidth;
    const CholeskyPanel<T> panel(ctx, {l, n, n},
                                 std::max<int64_t>(0, end - kWidth), end,
                                 &room[thread * 2 * n * kWidth]);
    if (!panel.Factor(a, rows_done)) ok = false;
  });
  return ok;
}

// A triangle as a system's matrix.
template <class T>
struct Triangle {
  Matrix<const T> entries;
  bool lower, conjugate;
};

// The row-major X becomes T^-1 X.
template <class T>
void SolveByHalves(const Context& ctx, const Triangle<T>& t,
                   const Matrix<T>& x) {
  const int64_t n = x.rows;
  if (n > kLeaf) {
    const int64_t known = RoundUp(n / 2, kLeaf), rest = n - known;
    const int64_t first = t.lower ? 0 : rest, second = t.lower ? known : 0;
    const auto solve = [&](int64_t at, int64_t size) {
      SolveByHalves<T>(
          ctx, {Block(t.entries, at, at, size, size), t.lower, t.conjugate},
          Block(x, at, 0, size, x.cols));
    };
    solve(first, known);
    GemmOfAnyType<T>(ctx,
                     {Block(t.entries, second, first, rest, known),
                      Block(x, first, 0, known, x.cols),
                      Block(x, second, 0, rest, x.cols), -1, 1},
                     {.a = t.conjugate});
    return solve(second, rest);
  }
  const ColumnKernels<T>& kernels = ColumnKernelsFor<T>(ctx);
  const RealOf<T> sign = t.conjugate ? -1 : 1;
  for (int64_t known = 0; known < n; ++known) {
    const int64_t i = t.lower ? known : n - 1 - known,
                  first = t.lower ? 0 : i + 1;
    const auto entry = [&](int64_t j) {
      return T(t.entries(i, j).real(), sign * t.entries(i, j).imag());
    };
    const T inverse = Reciprocal(entry(i));
    if (x.cols == 1) {
      T sum = x(i, 0);
      // The newest unknown comes last, so the rest need not wait for it.
      for (int64_t step = 0; step < known; ++step) {
        const int64_t k = t.lower ? step : n - 1 - step;
        sum = NegMulAdd(entry(k), x(k, 0), sum);
      }
      x(i, 0) = sum * inverse;
      continue;
    }
    T factors[kLeaf];
    for (int64_t k = 0; k < known; ++k) factors[k] = entry(first + k);
    kernels.add(Block(x, first, 0, known, x.cols).t(), -1, factors, &x(i, 0));
    kernels.scale(x.cols, inverse, false, &x(i, 0), &x(i, 0));
  }
}

// Threads take columns of X if there are enough, and else share the products.
template <class T>
void SolveOne(const Context& ctx, const Triangle<T>& t, const Matrix<T>& x) {
  constexpr int64_t kUnit = 128 / sizeof(T);
  const int64_t n = x.rows;
  if (CeilDiv(x.cols, kUnit) < ctx.threads) return SolveByHalves(ctx, t, x);
  ForRanges(ctx, x.cols, kUnit, Nanoseconds<T>(0.5 * n * n, 0),
            [&](int64_t begin, int64_t end) {
              SolveByHalves(ctx.OneThread(), t,
                            Block(x, 0, begin, n, end - begin));
            });
}

template <class T>
void CopyAdjoint(const Context& ctx, const Matrix<T>& from,
                 const Matrix<T>& to) {
  CopyMatrix<T>(ctx, from.t(), to);
  for (int64_t i = 0; i < to.rows; ++i) {
    ColumnKernelsFor<T>(ctx).scale(to.cols, 1, true, &to(i, 0), &to(i, 0));
  }
}

// S comes in as R, and becomes the Hermitian matrix for which S L has R's lower
// triangle. In blocks, that is S22 L22 = R22, then L11^H S12 = R21^H - L21^H
// S22, and then S11 L11 = R11 - S12 L21.
template <class T>
void GradientByHalves(const Context& ctx, const Matrix<const T>& l,
                      const Matrix<T>& s) {
  const int64_t n = l.rows;
  if (n > kLeaf) {
    const int64_t head = RoundUp(n / 2, kLeaf), tail = n - head;
    const Matrix<const T> l11 = Block(l, 0, 0, head, head);
    const Matrix<const T> l21 = Block(l, head, 0, tail, head);
    const Matrix<T> s11 = Block(s, 0, 0, head, head),
                    s22 = Corner(s, head, head);
    const Matrix<T> s21 = Block(s, head, 0, tail, head);
    const Matrix<T> s12 = Block(s, 0, head, head, tail);
    GradientByHalves(ctx, Corner(l, head, head), s22);
    CopyAdjoint(ctx, s21, s12);
    GemmOfAnyType<T>(ctx, {l21.t(), s22, s12, -1, 1}, {.a = true});
    SolveOne<T>(ctx, {l11.t(), false, true}, s12);
    CopyAdjoint(ctx, s12, s21);
    GemmOfAnyType<T>(ctx, {s12, l21, s11, -1, 1});
    return GradientByHalves(ctx, l11, s11);
  }
  for (int64_t j = n - 1; j >= 0; --j) {
    const T inverse = Reciprocal(l(j, j));
    for (int64_t i = n - 1; i >= j; --i) {
      T sum = s(i, j);
      for (int64_t k = n - 1; k > j; --k)
        sum = NegMulAdd(s(i, k), l(k, j), sum);
      sum *= inverse;
      s(j, i) = std::conj(sum);
      s(i, j) = i == j ? sum.real() : sum;
    }
  }
}

}  // namespace

template <class T>
bool cpu::TryCholesky(const Context& ctx, Squares size, const T* a, T* l) {
  const int64_t n = size.n, step = n * n;
  if (n == 0) return true;
  const Launch launch(ctx);
  std::atomic<bool> ok = true;
  ForMatrices(ctx,
              ComplexLaneKernelsFor<T>(ctx).try_cholesky(ctx, size, a, l, ok),
              size.count, Nanoseconds<T>(step * (n / 6.0), n),
              [&](const Context& own, int64_t i) {
                if (!FactorOne(own, n, a + i * step, l + i * step)) ok = false;
              });
  return ok;
}

template <class T>
void cpu::CholeskyGradient(const Context& ctx, Squares size, const T* l,
                           const T* dl, T* da) {
  const int64_t n = size.n, step = n * n;
  if (n == 0) return;
  const Launch launch(ctx);
  ForMatrices(
      ctx,
      ComplexLaneKernelsFor<T>(ctx).cholesky_gradient(ctx, size, l, dl, da),
      size.count, Nanoseconds<T>(step * (n / 2.0), 3 * n),
      [&](const Context& own, int64_t i) {
        ColumnKernelsFor<T>(ctx).scale(step, 0.5, false, dl + i * step,
                                       da + i * step);
        GradientByHalves<T>(own, {l + i * step, n, n}, {da + i * step, n, n});
      });
}

template <class T>
void cpu::TriangularSolve(const Context& ctx, const Systems& s,
                          TriangleForm form, const T* a, const T* b, T* x) {
  const int64_t n = s.n, m = s.m;
  if (n == 0 || m == 0) return;
  const Launch launch(ctx);
  ForMatrices(
      ctx,
      ComplexLaneKernelsFor<T>(ctx).triangular_solve(ctx, s, form, a, b, x),
      s.batch.size(), Nanoseconds<T>(0.5 * n * n * (m + 4), n),
      [&](const Context& own, int64_t i) {
        if (b != x) std::copy_n(b + s.BOffset(i), n * m, x + s.XOffset(i));
        const Matrix<const T> stored{a + s.AOffset(i), n, n};
        SolveOne<T>(own,
                    {form.adjoint ? stored.t() : stored,
                     form.lower != form.adjoint, form.adjoint},
                    {x + s.XOffset(i), n, m});
      });
}

#define DOPPIO_INSTANTIATE(T)                                            \
  template bool cpu::TryCholesky(const Context&, Squares, const T*, T*); \
  template void cpu::CholeskyGradient(const Context&, Squares, const T*, \
                                      const T*, T*);                     \
  template void cpu::TriangularSolve(const Context&, const Systems&,     \
                                     TriangleForm, const T*, const T*, T*)
DOPPIO_INSTANTIATE(Complex64);
DOPPIO_INSTANTIATE(Complex128);

}  // namespace doppio::kernels
