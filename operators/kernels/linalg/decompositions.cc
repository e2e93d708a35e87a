// Small matrices go across the vector lanes. Each other one is copied by
// columns, scaled by a power of two so that no sum of squares overflows or
// vanishes, and reduced by reflections.

#include "doppio/operators/kernels/decompositions.h"

#include <algorithm>
#include <cmath>
#include <complex>

#include "doppio/operators/kernels/balance.h"
#include "doppio/operators/kernels/launch.h"
#include "doppio/operators/kernels/linalg/divide_and_conquer.h"
#include "doppio/operators/kernels/linalg/reductions.h"
#include "doppio/operators/kernels/linalg/stacks.h"

namespace doppio::kernels {
namespace {

enum class Scaling { kWhole, kHermitian, kEachColumn };

// Copies `from` to A, and divides each column by its entry of `powers`. Of a
// Hermitian matrix only the lower triangle is read, and the squares on the
// diagonal are completed. If an entry is not finite it returns false, with NaN
// for the powers and zeros for A. That still takes the usual path, so that what
// a run allocates does not depend on the data.
template <class T>
bool LoadScaled(const Context& ctx, const Matrix<const T>& from,
                Scaling scaling, const Matrix<T>& a, RealOf<T>* powers) {
  using R = RealOf<T>;
  const ColumnKernels<T>& kernels = ColumnKernelsFor<T>(ctx);
  const bool hermitian = scaling == Scaling::kHermitian;
  ForColumns(ctx, a, [&](int64_t begin, int64_t end) {
    CopyColumns(ctx, from, begin, end, a);
    for (int64_t j = begin; j < end; ++j) {
      const int64_t top = hermitian ? j : 0;
      if (hermitian) {
        a(j, j) = std::real(a(j, j));
        std::fill_n(&a(0, j), j, T(0));
        for (int64_t i = j - j % kColumnBlock; i < j; ++i) {
          a(i, j) = Conjugate(from(j, i));
        }
      }
      powers[j] = kernels.largest(a.rows - top, &a(top, j));
    }
  });
  const R largest = ColumnKernelsFor<R>(ctx).largest(a.cols, powers);
  if (std::isnan(largest)) {
    std::fill_n(a.data, a.cols * a.col_stride, T(0));
    FillWithNan(powers, a.cols);
    return false;
  }
  const R shared = PowerBelow(largest);
  ForColumns(ctx, a, [&](int64_t j, int64_t end) {
    for (; j < end; ++j) {
      powers[j] =
          scaling == Scaling::kEachColumn ? PowerBelow(powers[j]) : shared;
      kernels.scale(a.rows, 1 / powers[j], false, &a(0, j), &a(0, j));
    }
  });
  return true;
}

// Fills C with the first `rows` entries of the real vectors in some order, and
// zeros below those.
template <class T>
void LoadVectors(const Context& ctx, const Matrix<RealOf<T>>& vectors,
                 int64_t rows, const int64_t* order, const Matrix<T>& c) {
  ForColumns(ctx, c, [&](int64_t j, int64_t end) {
    for (; j < end; ++j) {
      std::copy_n(&vectors(0, order[j]), rows, &c(0, j));
      std::fill_n(&c(0, j) + rows, c.rows - rows, T(0));
    }
  });
}

// Conjugates U or else `other`, as `conjugate` says. Makes the largest entry of
// each column of U real and positive, while its product with the same column of
// `other` stays. Then copies both to the results that are wanted.
template <class T>
void StoreVectors(const Context& ctx, const Matrix<T>& u,
                  const Matrix<T>& other, bool conjugate, const Matrix<T>& to_u,
                  const Matrix<T>& to_other) {
  const ColumnKernels<T>& kernels = ColumnKernelsFor<T>(ctx);
  ForColumns(ctx, u, [&](int64_t begin, int64_t end) {
    for (int64_t j = begin; j < end; ++j) {
      T& largest = u(kernels.largest_at(u.rows, &u(0, j)), j);
      const T entry = conjugate ? Conjugate(largest) : largest;
      const T phase = entry / std::sqrt(std::norm(entry));
      kernels.scale(u.rows, Conjugate(phase), conjugate, &u(0, j), &u(0, j));
      largest = std::real(largest);
      if (!to_other.data) continue;
      kernels.scale(other.rows, phase, !conjugate, &other(0, j), &other(0, j));
    }
    if (to_u.data) CopyColumns<T>(ctx, u, begin, end, to_u);
    if (to_other.data) CopyColumns<T>(ctx, other, begin, end, to_other);
  });
}

// A matrix that has no data unless it is wanted.
template <class R>
Matrix<R> IfWanted(bool wanted, Matrix<R> m) {
  if (!wanted) m.data = nullptr;
  return m;
}

template <class T>
void EighOfOne(const Context& ctx, int64_t n, const T* from, RealOf<T>* w,
               T* v) {
  using R = RealOf<T>;
  const Columns<T> a(n, n);
  Reflectors<T> q(ctx, Block<T>(a, 0, 0, n, n - 1));
  const Scratch<double> values(2 * n);
  const Scratch<int64_t> order(n);
  const bool finite =
      LoadScaled<T>(ctx, {from, n, n}, Scaling::kHermitian, a, w);
  Tridiagonalize<T>(ctx, a, q, values.data(), &values[n]);
  const Columns<R> z(n, v ? n : 0);
  DivideAndConquer<R>(ctx, {TwoDiagonals<R>::kSymmetric,
                            n,
                            values.data(),
                            &values[n],
                            order.data(),
                            IfWanted<R>(v, z),
                            {}});
  for (int64_t j = 0; j < n; ++j) w[j] *= static_cast<R>(values[order[j]]);
  if (!v) return;
  const Columns<T> c(n, n);
  LoadVectors<T>(ctx, z, n, order.data(), c);
  q.Apply(ctx, c);
  StoreVectors<T>(ctx, c, {}, false, {v, n, n}, {});
  if (!finite) FillWithNan(v, n * n);
}

template <class T>
void QrOfOne(const Context& ctx, int64_t m, int64_t n, const T* from, T* to_q,
             T* to_r) {
  using R = RealOf<T>;
  const int64_t k = std::min(m, n);
  const Columns<T> a(m, n), r(k, n);
  const Scratch<R> powers(n), signs(k);
  Reflectors<T> q(ctx, Block<T>(a, 0, 0, m, k));
  const bool finite =
      LoadScaled<T>(ctx, {from, m, n}, Scaling::kEachColumn, a, powers.data());
  Triangularize<T>(ctx, a, q, r);
  for (int64_t i = 0; i < k; ++i) {
    signs[i] = std::copysign(R{1}, std::real(r(i, i)));
  }
  ForColumns<T>(ctx, r, [&](int64_t begin, int64_t end) {
    for (int64_t j = begin; j < end; ++j) {
      T* const column = &r(0, j);
      const R power = powers[j];
      const int64_t rows = std::min(j + 1, k);
#pragma omp simd
      for (int64_t i = 0; i < rows; ++i) column[i] *= signs[i] * power;
    }
    CopyColumns<T>(ctx, r, begin, end, {to_r, k, n});
  });
  if (!finite) FillWithNan(to_r, k * n);
  if (!to_q) return;
  const Columns<T> c(m, k);
  ForColumns<T>(ctx, c, [&](int64_t j, int64_t end) {
    for (; j < end; ++j) {
      std::fill_n(&c(0, j), m, T(0));
      c(j, j) = signs[j];
    }
  });
  q.Apply(ctx, c, true);
  ForColumns<T>(ctx, c.t(), [&](int64_t top, int64_t bottom) {
    CopyColumns<T>(ctx, c.t(), top, bottom, Matrix<T>{to_q, m, k}.t());
  });
  if (!finite) FillWithNan(to_q, m * k);
}

int64_t BlockHeight(int64_t n) { return std::max<int64_t>(1024, 8192 / n); }

// A narrow matrix is one panel, which neither threads nor caches serve. So
// blocks of its rows are factored as a batch, and then their triangles, stacked
// on the rows that are left (Demmel and others, 2012).
template <class T>
void QrByBlocks(const Context& ctx, int64_t m, int64_t n, const T* a, T* q,
                T* r) {
  const int64_t count = m / BlockHeight(n) / 4 * 4;
  const int64_t height = m / count, done = count * height,
                rest = (m - done) * n;
  const int64_t stacked = count * n + m - done;
  const Scratch<T> block_qs(q ? done * n : 0), triangles(stacked * n);
  const Scratch<T> stack_q(q ? stacked * n : 0);
  Qr<T>(ctx, {count, height, n}, a, q ? block_qs.data() : nullptr,
        triangles.data());
  std::copy_n(a + done * n, rest, &triangles[count * n * n]);
  Qr<T>(ctx, {1, stacked, n}, triangles.data(), q ? stack_q.data() : nullptr,
        r);
  if (!q) return;
  MultiplyStacks<T>(ctx, count, {block_qs.data(), height, n},
                    {stack_q.data(), n, n}, q);
  std::copy_n(&stack_q[count * n * n], rest, q + done * n);
}

// A = U diag(s) V^H, for a scaled A that is not wide, and is overwritten. `s`
// comes in as the scale. U and V have no columns if they are not wanted, and U
// gets zeros in any rows beyond A's.
template <class T>
void SvdOfTall(const Context& ctx, const Matrix<T>& a, const Matrix<T>& u,
               RealOf<T>* s, const Matrix<T>& v) {
  using R = RealOf<T>;
  const int64_t n = a.cols;
  const bool vectors = u.cols > 0;
  Reflectors<T> q(ctx, a);
  // Bidiagonalising does half its work on vectors, and QR nearly none.
  if (a.rows >= 2 * n) {
    const Columns<T> r(n, n);
    Triangularize<T>(ctx, a, q, r);
    SvdOfTall<T>(ctx, r, u, s, v);
  } else {
    const Columns<T> normals(n, n - 1);
    Reflectors<T> p(ctx, normals);
    const Scratch<double> values(2 * n);
    const Scratch<int64_t> order(n);
    Bidiagonalize<T>(ctx, a, q, normals, p, values.data(), &values[n]);
    const Columns<R> right(n + 1, vectors ? n + 1 : 0), left(n, u.cols);
    DivideAndConquer<R>(
        ctx, {TwoDiagonals<R>::kUpperBidiagonal, n, values.data(), &values[n],
              order.data(), IfWanted<R>(vectors, right),
              IfWanted<R>(vectors, left)});
    std::reverse(order.data(), order.data() + n);
    for (int64_t j = 0; j < n; ++j) s[j] *= static_cast<R>(values[order[j]]);
    if (!vectors) return;
    LoadVectors<T>(ctx, left, n, order.data(), u);
    LoadVectors<T>(ctx, right, n, order.data(), v);
    p.Apply(ctx, v);
  }
  if (vectors) q.Apply(ctx, Block(u, 0, 0, a.rows, n));
}

// If A' = L S R^H, then A = conj(R) S L'. That serves for a wide A.
template <class T>
void SvdOfOne(const Context& ctx, int64_t m, int64_t n, const T* from, T* u,
              RealOf<T>* s, T* vh) {
  const int64_t k = std::min(m, n), vectors = u || vh ? k : 0;
  const bool wide = m < n;
  const Matrix<const T> given{from, m, n};
  const Columns<T> a(std::max(m, n), k), left(a.rows, vectors),
      right(k, vectors);
  const bool finite =
      LoadScaled<T>(ctx, wide ? given.t() : given, Scaling::kWhole, a, s);
  SvdOfTall<T>(ctx, a, left, s, right);
  StoreVectors<T>(ctx, wide ? right : left, wide ? left : right, wide,
                  {u, m, k}, Matrix<T>{vh, k, n}.t());
  if (finite) return;
  FillWithNan(u, m * k);
  FillWithNan(vh, k * n);
}

// The index-th of the results at `all`, which may be null.
template <class T>
T* ResultAt(T* all, int64_t index, int64_t size) {
  return all ? all + index * size : nullptr;
}

template <class T>
double Nanoseconds(int64_t m, int64_t n, double products) {
  const double k = std::min(m, n);
  return 200 * k + products * k * m * n * sizeof(T) * kPartsOf<T> / 256;
}

}  // namespace

template <class T>
void Eigh(const Context& ctx, Squares size, const T* a, RealOf<T>* w, T* v) {
  const int64_t n = size.n;
  if (n == 0) return;
  const Launch launch(ctx);
  ForMatrices(ctx, internal::EighInLanes(ctx, size, a, w, v), size.count,
              Nanoseconds<T>(n, n, 4), [&](const Context& own, int64_t i) {
                EighOfOne(own, n, a + i * n * n, w + i * n,
                          ResultAt(v, i, n * n));
              });
}

template <class T>
void Qr(const Context& ctx, Matrices size, const T* a, T* q, T* r) {
  const int64_t m = size.rows, n = size.cols, k = std::min(m, n);
  if (k == 0) return;
  const Launch launch(ctx);
  ForMatrices(ctx, internal::QrInLanes(ctx, size, a, q, r), size.count,
              Nanoseconds<T>(m, n, 2), [&](const Context& own, int64_t i) {
                const T* const own_a = a + i * m * n;
                T *const own_q = ResultAt(q, i, m * k), *const own_r =
                                                            r + i * k * n;
                if (n <= kPanel && m >= 4 * BlockHeight(n)) {
                  QrByBlocks(own, m, n, own_a, own_q, own_r);
                } else {
                  QrOfOne(own, m, n, own_a, own_q, own_r);
                }
              });
}

template <class T>
void Svd(const Context& ctx, Matrices size, const T* a, T* u, RealOf<T>* s,
         T* vh) {
  const int64_t m = size.rows, n = size.cols, k = std::min(m, n);
  if (k == 0) return;
  const Launch launch(ctx);
  ForMatrices(ctx, internal::SvdInLanes(ctx, size, a, u, s, vh), size.count,
              Nanoseconds<T>(m, n, 8), [&](const Context& own, int64_t i) {
                SvdOfOne(own, m, n, a + i * m * n, ResultAt(u, i, m * k),
                         s + i * k, ResultAt(vh, i, k * n));
              });
}

#define DOPPIO_INSTANTIATE(T)         \
  template decltype(Eigh<T>) Eigh<T>; \
  template decltype(Qr<T>) Qr<T>;     \
  template decltype(Svd<T>) Svd<T>;
DOPPIO_FOR_REAL_AND_COMPLEX(DOPPIO_INSTANTIATE)
#undef DOPPIO_INSTANTIATE

}  // namespace doppio::kernels
