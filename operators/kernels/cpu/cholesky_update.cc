// For each column of L in turn, one rotation with each column of X clears that
// one's entry beside the diagonal. Rotations keep L L^H + X X^H, and hyperbolic
// ones keep L L^H - X X^H.

#include <algorithm>

#include "doppio/operators/kernels/cholesky.h"
#include "doppio/operators/kernels/columns.h"
#include "doppio/operators/kernels/cpu/targets.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/cholesky_update.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/numbers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::linalg {
namespace {

template <class T>
struct Turn {
  // Replaces the diagonal entry. It becomes NaN or 0 where a downdate fails.
  HWY_INLINE Turn(bool hyperbolic, Numbers<T>& diagonal, Numbers<T> x)
      : downdate(hyperbolic) {
    // A subnormal square would make it no rotation, and spoil the whole column.
    const Reals<T> power = PowerBelow<T>(hn::Max(Size(diagonal), Size(x)));
    diagonal = Scaled(diagonal, Splat<T>(1) / power);
    x = Scaled(x, Splat<T>(1) / power);
    const Reals<T> root = hn::Sqrt(downdate ? Norm(diagonal) - Norm(x)
                                            : Norm(diagonal) + Norm(x));
    const Choice<T> none = root == Splat<T>(0);
    const Reals<T> inverse = hn::IfThenZeroElse(none, Splat<T>(1) / root);
    cosine = Select(none, Broadcast(T(1)), Scaled(diagonal, inverse));
    sine = Scaled(x, inverse);
    secant = downdate ? Scaled(cosine, Splat<T>(1) / Norm(cosine)) : cosine;
    diagonal = FromReals<T>(root * power);
  }

  // A downdate is stable only if X takes the new L (Bojanczyk and others,
  // 1987).
  HWY_INLINE void Apply(Numbers<T>& l, Numbers<T>& x) const {
    const Numbers<T> old = l, kept = Mul(Conj(cosine), l);
    if (downdate) {
      l = NegConjMulAdd(sine, x, kept);
      x = Mul(secant, NegMulAdd(sine, l, x));
    } else {
      l = ConjMulAdd(sine, x, kept);
      x = NegMulAdd(sine, old, Mul(cosine, x));
    }
  }

  const bool downdate;
  Numbers<T> cosine, sine, secant;
};

// An X without columns counts as one of zeros, which makes the diagonal
// positive.
template <class T>
void UpdateGroups(const Systems& s, bool downdate, int64_t begin, int64_t end,
                  const T* all_l, const T* all_x, T* updated) {
  const int n = s.n, k = std::max<int>(s.m, 1);
  const LaneArray<T> l(n * n), x(n * k);
  for (int64_t first = begin; first < end; first += kNumbers<T>) {
    l.Load(all_l, first, end, [&](int64_t i) { return s.AOffset(i); });
    if (s.m > 0)
      x.Load(all_x, first, end, [&](int64_t i) { return s.BOffset(i); });
    for (int i = 0; s.m == 0 && i < n; ++i) x[i] = Broadcast(T(0));
    for (int j = 0; j < n; ++j) {
      for (int c = 0; c < k; ++c) {
        const Turn<T> turn(downdate, l[j * n + j], x[j * k + c]);
        for (int i = j + 1; i < n; ++i) turn.Apply(l[i * n + j], x[i * k + c]);
      }
      for (int i = j + 1; i < n; ++i) l[j * n + i] = Broadcast(T(0));
    }
    l.Store(updated, first, end);
  }
}

// One matrix alone, in copies of a few of its columns at a time.
template <class T>
void UpdateOne(const Context& ctx, int64_t n, int64_t k, bool downdate,
               const T* from_l, const T* from_x, T* updated) {
  const Columns<T> l(n, kColumnBlock), x(n, std::max<int64_t>(k, 1));
  std::fill_n(x.data, n, T(0));
  CopyMatrix<T>(ctx, {from_x, n, k}, x);
  for (int64_t left = 0; left < n; left += kColumnBlock) {
    const int64_t rows = n - left, cols = std::min(kColumnBlock, rows);
    const Matrix<T> own = Block<T>(l, 0, 0, rows, cols);
    CopyMatrix<T>(ctx, {from_l + left * (n + 1), rows, cols, n}, own);
    for (int64_t j = 0; j < cols; ++j) {
      T* const column = &own(0, j);
      Numbers<T> diagonal = Broadcast(column[j]);
      for (int64_t c = 0; c < x.cols; ++c) {
        T* const other = &x(left, c);
        const Turn<T> turn(downdate, diagonal, Broadcast(other[j]));
        // Whole vectors from the top: what they make of finished rows is
        // unread.
        ForNumbers<T>(0, rows, [&](int64_t i, auto lanes) DOPPIO_INLINE_LAMBDA {
          Numbers<T> entries = lanes.Load(column + i),
                     others = lanes.Load(other + i);
          turn.Apply(entries, others);
          lanes.Store(entries, column + i);
          lanes.Store(others, other + i);
        });
      }
      std::fill_n(column, j, T(0));
      column[j] = hn::GetLane(Re(diagonal));
    }
    CopyMatrix<T>(ctx, own, {updated + left * (n + 1), rows, cols, n});
    for (int64_t i = left; i < left + cols; ++i) {
      std::fill_n(updated + i * n + left + cols, rows - cols, T(0));
    }
  }
}

}  // namespace

template <class T>
void CholeskyUpdate(const Context& ctx, const Systems& s, bool downdate,
                    const T* l, const T* x, T* updated) {
  const int64_t n = s.n, count = s.batch.size();
  const int64_t grouped = kNumbers<T> > 1 && n * (n + s.m) <= 1024
                              ? CountInGroups<RealOf<T>>(count)
                              : 0;
  const double nanoseconds = n * (n + 20.0) * (s.m + 2) / kNumbers<T>;
  ForGroups<RealOf<T>>(ctx, grouped, nanoseconds,
                       [&](int64_t begin, int64_t end) {
                         UpdateGroups(s, downdate, begin, end, l, x, updated);
                       });
  ForMatrices(ctx, grouped, count, nanoseconds + 20 * n,
              [&](const Context& own, int64_t i) {
                UpdateOne(own, n, s.m, downdate, l + s.AOffset(i),
                          x + s.BOffset(i), updated + i * n * n);
              });
}

}  // namespace doppio::kernels::HWY_NAMESPACE::linalg
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

template <class T>
void cpu::TryCholeskyUpdate(const Context& ctx, const Systems& systems,
                            bool downdate, const T* l, const T* x, T* updated) {
  DOPPIO_DISPATCH(ctx, linalg::CholeskyUpdate<T>)(ctx, systems, downdate, l, x,
                                                  updated);
}

#define DOPPIO_INSTANTIATE(T) \
  template decltype(cpu::TryCholeskyUpdate<T>) cpu::TryCholeskyUpdate<T>;
DOPPIO_FOR_REAL_AND_COMPLEX(DOPPIO_INSTANTIATE)

}  // namespace doppio::kernels
#endif
