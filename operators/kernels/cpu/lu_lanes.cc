// Gaussian elimination of small real systems across the lanes. Each lane pivots
// for itself, by exchanging rows under a mask.

#include "doppio/operators/kernels/lu_lanes.h"

#include "doppio/core/error.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/cpu/targets.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/lu_lanes.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/linalg_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::linalg {
namespace {

// Turns B, in `x`, into the solution. Returns the first lane that met a pivot
// of zero, or -1.
template <class T>
int64_t Eliminate(const Matrix<Vector<T>> a, const Matrix<Vector<T>> x) {
  const Tag<T> d;
  const int64_t n = a.rows, m = x.cols;
  auto singular = hn::FirstN(d, 0);
  for (int64_t k = 0; k < n; ++k) {
    for (int64_t i = k + 1; i < n; ++i) {
      // A NaN wins, so that it spreads and is not taken for a singular matrix.
      const Vector<T> best = hn::Abs(a(k, k)), tried = hn::Abs(a(i, k));
      const auto better = hn::Or(tried > best, hn::IsNaN(tried));
      if (hn::AllFalse(d, better)) continue;
      const auto swap = [&](Vector<T>& u, Vector<T>& v) DOPPIO_INLINE_LAMBDA {
        const Vector<T> old = u;
        u = hn::IfThenElse(better, v, old);
        v = hn::IfThenElse(better, old, v);
      };
      for (int64_t j = k; j < n; ++j) swap(a(k, j), a(i, j));
      for (int64_t j = 0; j < m; ++j) swap(x(k, j), x(i, j));
    }
    singular = hn::Or(singular, a(k, k) == hn::Zero(d));
    for (int64_t i = k + 1; i < n; ++i) {
      const Vector<T> factor = a(i, k) / a(k, k);
      for (int64_t j = k + 1; j < n; ++j) {
        a(i, j) = hn::NegMulAdd(factor, a(k, j), a(i, j));
      }
      for (int64_t j = 0; j < m; ++j) {
        x(i, j) = hn::NegMulAdd(factor, x(k, j), x(i, j));
      }
    }
  }
  for (int64_t i = n - 1; i >= 0; --i) {
    const Vector<T> inverse = hn::Set(d, 1) / a(i, i);
    for (int64_t j = 0; j < m; ++j) {
      Vector<T> sum = x(i, j);
      for (int64_t k = n - 1; k > i; --k) {
        sum = hn::NegMulAdd(a(i, k), x(k, j), sum);
      }
      x(i, j) = sum * inverse;
    }
  }
  return hn::FindFirstTrue(d, singular);
}

template <class T>
void SolveGroups(const Systems& s, bool adjoint, int64_t begin, int64_t end,
                 const T* a, const T* b, T* x) {
  const int64_t n = s.n, m = s.m;
  const Scratch<Vector<T>> entries(GroupVectors<T>(n * n));
  const Scratch<Vector<T>> columns(GroupVectors<T>(n * m));
  const Matrix<Vector<T>> matrix{entries.data(), n, n};
  for (int64_t i = begin; i < end; i += kLanes<T>) {
    const Group<T> as(i, end - i, [&](int64_t k) { return s.AOffset(k); });
    LoadGroup(a, as, n * n, entries.data());
    if (b) {
      const Group<T> bs(i, end - i, [&](int64_t k) { return s.BOffset(k); });
      LoadGroup(b, bs, n * m, columns.data());
    } else {
      for (int64_t e = 0; e < n * m; ++e) columns[e] = hn::Zero(Tag<T>());
      for (int64_t k = 0; k < n; ++k) columns[k * m + k] = hn::Set(Tag<T>(), 1);
    }
    const int64_t lane =
        Eliminate<T>(adjoint ? matrix.t() : matrix, {columns.data(), n, m});
    DOPPIO_ENFORCE(lane < 0, "{} is singular",
                   NameOfMatrix(s.a_batch, as.offsets[lane] / (n * n)));
    StoreGroup(columns.data(), Group<T>::Packed(end - i, n * m), n * m,
               x + s.XOffset(i));
  }
}

}  // namespace

template <class T>
int64_t SolveInLanes(const Context& ctx, const Systems& s, bool adjoint,
                     const T* a, const T* b, T* x) {
  constexpr int64_t kMostOrder = 20;  // So that a group stays in the cache.
  if (s.n > kMostOrder || s.m > kMostOrder) return 0;
  const int64_t count = CountInGroups<T>(s.batch.size());
  const double nanoseconds =
      5 + s.n * (s.n + 8.0) * (s.n + s.m) / 3 / kLanes<T>;
  ForGroups<T>(ctx, count, nanoseconds, [&](int64_t begin, int64_t end) {
    SolveGroups(s, adjoint, begin, end, a, b, x);
  });
  return count;
}

}  // namespace doppio::kernels::HWY_NAMESPACE::linalg
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

template <class T>
int64_t internal::SolveInLanes(const Context& ctx, const Systems& systems,
                               bool adjoint, const T* a, const T* b, T* x) {
  return DOPPIO_DISPATCH(ctx, linalg::SolveInLanes<T>)(ctx, systems, adjoint, a,
                                                       b, x);
}

template int64_t internal::SolveInLanes(const Context&, const Systems&, bool,
                                        const float*, const float*, float*);
template int64_t internal::SolveInLanes(const Context&, const Systems&, bool,
                                        const double*, const double*, double*);

}  // namespace doppio::kernels
#endif
