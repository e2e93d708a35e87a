// Each gradient is taken into the factors' own bases by products, divided there
// entry by entry, and taken back. The operators' expansions give the formulas.

#include <algorithm>
#include <cmath>
#include <complex>

#include "doppio/operators/kernels/columns.h"
#include "doppio/operators/kernels/decompositions.h"
#include "doppio/operators/kernels/launch.h"
#include "doppio/operators/kernels/linalg/column_rank.h"
#include "doppio/operators/kernels/linalg/stacks.h"

namespace doppio::kernels {
namespace {

template <class T>
RealOf<T> Magnitude(T x) {
  return std::abs(std::real(x)) + std::abs(std::imag(x));
}

template <class T>
RealOf<T> MagnitudeOfColumn(const Matrix<const T>& a, int64_t j) {
  RealOf<T> sum = 0;
  for (int64_t i = 0; a.data && i < a.rows; ++i) sum += Magnitude(a(i, j));
  return sum;
}

// The index-th matrix of a batch, which may be null.
template <class T>
Matrix<T> MatrixAt(T* batch, int64_t index, int64_t rows, int64_t cols) {
  return {batch ? batch + index * rows * cols : nullptr, rows, cols};
}

// MultiplyStacks, where either factor may be null for zeros.
template <class T>
void MultiplyOrClear(const Context& ctx, int64_t count, const Stack<T>& a,
                     const Stack<T>& b, T* c) {
  if (a.data && b.data) return MultiplyStacks(ctx, count, a, b, c);
  std::fill_n(c, count * a.first().rows * b.first().cols, T(0));
}

// A complex column's phase follows its largest entry, which is the one with the
// largest real part. So `turn`, the gradient by the phase of column j, passes
// to that entry of dU. This adds it to M = U^H dU, and to dU if that has data.
template <class T>
void PassPhaseGradient(const Matrix<const T>& u, int64_t j, RealOf<T> turn,
                       const Matrix<T>& m, const Matrix<T>& du) {
  if constexpr (kIsComplex<T>) {
    int64_t largest = 0;
    for (int64_t i = 1; i < u.rows; ++i) {
      if (u(i, j).real() > u(largest, j).real()) largest = i;
    }
    const T term(0, -turn / u(largest, j).real());
    for (int64_t i = 0; i < m.rows; ++i) {
      m(i, j) += std::conj(u(largest, i)) * term;
    }
    if (du.data) du(largest, j) += term;
  }
}

// Turns M = V^H dV into the X for which dA = V X V^H.
template <class T>
void DivideByEigenvalueGaps(const Matrix<const T>& v, const RealOf<T>* w,
                            const RealOf<T>* dw, const Matrix<const T>& dv,
                            const Matrix<T>& m) {
  using R = RealOf<T>;
  const int64_t n = m.rows;
  const R noise =
      RoundingMargin<R>(n) * std::max(std::abs(w[0]), std::abs(w[n - 1]));
  const auto is_read = [&](int64_t j) {
    return MagnitudeOfColumn(dv, j) != 0 || (dw && dw[j] != 0);
  };
  bool exists = true;
  for (int64_t j = 0; j < n; ++j) {
    if (j > 0 && w[j] - w[j - 1] <= noise)
      exists &= !is_read(j - 1) && !is_read(j);
    PassPhaseGradient(v, j, std::imag(m(j, j)), m, {});
  }
  for (int64_t i = 0; i < n; ++i) {
    m(i, i) = dw ? dw[i] : 0;
    for (int64_t j = 0; j < i; ++j) {
      const R gap = w[i] - w[j];
      const T x = gap <= noise ? T(0) : (Conjugate(m(j, i)) - m(i, j)) / gap;
      m(i, j) = x * R{0.5};
      m(j, i) = Conjugate(m(i, j));
    }
  }
  if (!exists) FillWithNan(m.data, n * n);
}

// One matrix's share of SvdGradient, between the products.
template <class T>
struct SvdTerms {
  using R = RealOf<T>;

  // Passes on the phases' gradients, and returns whether the derivative can be
  // told.
  bool Inspect() const {
    const int64_t k = x.rows;
    const bool wide = du.rows < dv.rows, square = du.rows == dv.rows;
    const auto size_of = [&](int64_t j) {
      return MagnitudeOfColumn(du, j) + MagnitudeOfColumn(dv, j);
    };
    const auto moves = [&](int64_t j) { return ds && ds[j] != 0; };
    const auto is_read = [&](int64_t j) { return size_of(j) != 0 || moves(j); };
    bool exists = true;
    for (int64_t j = 0; j < k; ++j) {
      // The vectors of a value that repeats, or vanishes, are a matter of
      // choice.
      if (j > 0 && s[j - 1] + (of_product ? s[j] : -s[j]) <= noise) {
        exists &= !is_read(j - 1) && !is_read(j);
      }
      // Where one value vanishes, that is so only of the longer vector and of
      // V's phase.
      if (s[j] <= noise && (kIsComplex<T> || !square)) {
        exists &= !moves(j) &&
                  (square || MagnitudeOfColumn(wide ? dv : du, j) == 0) &&
                  std::abs(std::imag(y(j, j))) <= margin * size_of(j);
      }
      if (!of_product) {
        PassPhaseGradient(u, j, std::imag(x(j, j) + y(j, j)), x, tall_du);
      }
    }
    return exists;
  }

  // Takes X = U^H dU and Y = V^H dV, and leaves in X what U and Vh enclose. The
  // part of the longer vectors' gradient that their span holds is taken off.
  void Divide() const {
    const int64_t k = x.rows;
    const bool tall = du.rows > dv.rows, wide = du.rows < dv.rows;
    const auto over = [&](T term, R divisor) {
      return divisor <= noise ? T(0) : term / divisor;
    };
    const auto inside = [&](int64_t i, int64_t j) {
      return tall   ? over(x(i, j), s[j])
             : wide ? over(Conjugate(y(j, i)), s[i])
                    : T(0);
    };
    for (int64_t i = 0; i < k; ++i) {
      for (int64_t j = 0; j <= i; ++j) {
        const T left = x(i, j) - Conjugate(x(j, i));
        const T right = y(i, j) - Conjugate(y(j, i));
        const T together =
            of_product ? T(0) : over(left + right, s[j] - s[i]) * R{0.5};
        const T apart = over(left - right, s[j] + s[i]) * R{0.5};
        const T upper = Conjugate(together - apart) - inside(j, i);
        const T lower = together + apart - inside(i, j);
        x(j, i) = upper;
        x(i, j) = lower;
      }
      if (ds) x(i, i) += ds[i];
    }
  }

  bool of_product;
  R margin;
  Matrix<const T> u;
  const R *s, *ds;
  Matrix<const T> du, dv;  // The second is conjugated.
  Matrix<T> x, y;
  Matrix<T> tall_du;  // A copy of dU, if A is tall.
  R noise = margin * s[0];
};

}  // namespace

template <class T>
void EighGradient(const Context& ctx, Squares size, const RealOf<T>* w,
                  const T* v, const RealOf<T>* dw, const T* dv, T* da) {
  const int64_t count = size.count, n = size.n;
  if (n == 0) return;
  const Launch launch(ctx);
  const Scratch<T> half(count * n * n);
  const Stack<T> vs{v, n, n};
  if (dv) {
    MultiplyStacks<T>(ctx, count, vs.h(), {dv, n, n}, da);
    ForEachMatrix(ctx, count, n * n, [&](int64_t i) {
      DivideByEigenvalueGaps(MatrixAt(v, i, n, n), w + i * n,
                             dw ? dw + i * n : nullptr, MatrixAt(dv, i, n, n),
                             MatrixAt(da, i, n, n));
    });
    MultiplyStacks<T>(ctx, count, vs, {da, n, n}, half.data());
  } else {
    ForEachMatrix(ctx, count, n * n, [&](int64_t i) {
      for (int64_t e = i * n * n; e < (i + 1) * n * n; e += n) {
        for (int64_t j = 0; j < n; ++j) {
          half[e + j] = v[e + j] * (dw ? dw[i * n + j] : 0);
        }
      }
    });
  }
  MultiplyStacks<T>(ctx, count, {half.data(), n, n}, vs.h(), da);
  ForEachMatrix(ctx, count, n * n, [&](int64_t index) {
    const Matrix<T> a = MatrixAt(da, index, n, n);
    for (int64_t i = 0; i < n; ++i) {
      for (int64_t j = 0; j < i; ++j) a(j, i) = Conjugate(a(i, j));
      a(i, i) = std::real(a(i, i));
    }
  });
}

template <class T>
void SvdGradient(const Context& ctx, Matrices size, SvdFactors<T> f,
                 SvdFactors<T> d, bool of_product, T* da) {
  using R = RealOf<T>;
  const int64_t count = size.count, m = size.rows, n = size.cols;
  const int64_t k = std::min(m, n);
  if (count * k == 0) return;
  const Launch launch(ctx);
  const R margin = RoundingMargin<R>(std::max(m, n));
  const bool wide = m < n, vectors = d.u || d.vh;
  const Stack<T> us{f.u, m, k}, vhs{f.vh, k, n};
  const Scratch<T> x(vectors ? count * k * k : 0),
      y(vectors ? count * k * k : 0);
  // U X or X Vh, whichever has A's shape.
  const Scratch<T> half(count * m * n);
  const T* const longer_gradient = wide ? d.vh : d.u;
  if (vectors) {
    MultiplyOrClear<T>(ctx, count, us.h(), {d.u, m, k}, x.data());
    MultiplyOrClear<T>(ctx, count, vhs, Stack<T>{d.vh, k, n}.h(), y.data());
    ForEachMatrix(ctx, count, 2 * m * n, [&](int64_t i) {
      if (m != n && longer_gradient) {
        std::copy_n(longer_gradient + i * m * n, m * n, da + i * m * n);
      } else if (m != n) {
        std::fill_n(da + i * m * n, m * n, T(0));
      }
      const SvdTerms<T> terms = {of_product,
                                 margin,
                                 MatrixAt(f.u, i, m, k),
                                 f.s + i * k,
                                 d.s ? d.s + i * k : nullptr,
                                 MatrixAt(d.u, i, m, k),
                                 MatrixAt(d.vh, i, k, n).t(),
                                 MatrixAt(x.data(), i, k, k),
                                 MatrixAt(y.data(), i, k, k),
                                 MatrixAt(m > n ? da : nullptr, i, m, n)};
      const bool exists = terms.Inspect();
      terms.Divide();
      if (!exists) FillWithNan(terms.x.data, k * k);
    });
    const Stack<T> xs{x.data(), k, k};
    MultiplyStacks(ctx, count, wide ? xs : us, wide ? vhs : xs, half.data());
  }
  if (!vectors || m != n) {
    ForEachMatrix(ctx, count, m * n, [&](int64_t index) {
      const R* const s = f.s + index * k;
      const R noise = margin * s[0];
      const T* const from = (vectors ? da : wide ? f.vh : f.u) + index * m * n;
      T* const to = &half[index * m * n];
      for (int64_t i = 0, e = 0; i < m; ++i) {
        for (int64_t j = 0; j < n; ++j, ++e) {
          const int64_t own = wide ? i : j;
          if (!vectors) {
            to[e] = from[e] * (d.s ? d.s[index * k + own] : 0);
          } else if (s[own] > noise) {
            to[e] += from[e] / s[own];
          }
        }
      }
    });
  }
  const Stack<T> halves{half.data(), m, n};
  MultiplyStacks(ctx, count, wide ? us : halves, wide ? halves : vhs, da);
}

template <class T>
void QrGradient(const Context& ctx, Matrices size, const T* q, const T* r,
                const T* dq, const T* dr, T* da) {
  const int64_t count = size.count, m = size.rows, n = size.cols;
  const int64_t k = std::min(m, n);
  if (count * k == 0) return;
  const Launch launch(ctx);
  const Scratch<T> upper(count * k * n), square(count * k * k);
  const Scratch<T> g(count * k * k), p(count * k * k), z(count * k * m);
  const Scratch<bool> dependent(count);
  ForEachMatrix(ctx, count, k * n, [&](int64_t index) {
    for (int64_t i = 0; i < k; ++i) {
      const int64_t row = index * k + i;
      for (int64_t j = 0; j < n; ++j) {
        upper[row * n + j] = dr && j >= i ? dr[row * n + j] : T(0);
      }
      for (int64_t j = 0; j < k; ++j) square[row * k + j] = r[row * n + j];
    }
  });
  FindDependentColumns<T>(ctx, {count, m, k}, square.data(), dependent.data());
  const Stack<T> qs{q, m, k}, drs{dr ? upper.data() : nullptr, k, n};
  MultiplyOrClear<T>(ctx, count, qs.h(), {dq, m, k}, g.data());
  MultiplyOrClear<T>(ctx, count, drs, Stack<T>{r, k, n}.h(), p.data());
  // Only a tall Q leaves a part of dQ outside its span.
  const bool outside = dq && m > k;
  ForEachMatrix(ctx, count, k * k, [&](int64_t index) {
    const Matrix<T> x = MatrixAt(g.data(), index, k, k);
    const Matrix<T> y = MatrixAt(p.data(), index, k, k);
    for (int64_t i = 0; i < k; ++i) {
      for (int64_t j = 0; j <= i; ++j) {
        T skew = x(i, j) - y(i, j) - Conjugate(x(j, i) - y(j, i));
        if (j == i) skew *= RealOf<T>{0.5};
        const T lower = outside ? skew - x(i, j) : skew;
        x(j, i) = outside ? -x(j, i) : T(0);
        x(i, j) = lower;
      }
    }
  });
  MultiplyStacks<T>(ctx, count, Stack<T>{g.data(), k, k}.h(), qs.h(), z.data());
  const auto add_adjoint = [&](const Matrix<const T>& from,
                               const Matrix<T>& to) {
    for (int64_t i = 0; i < m; ++i) {
      for (int64_t j = 0; j < k; ++j) to(i, j) += Conjugate(from(i, j));
    }
  };
  ForEachMatrix(ctx, outside ? count : 0, m * k, [&](int64_t i) {
    add_adjoint(MatrixAt(dq, i, m, k), MatrixAt(z.data(), i, k, m).t());
  });
  cpu::TriangularSolve<T>(ctx, {{count}, {count}, {count}, k, m},
                          {.lower = false}, square.data(), z.data(), z.data());
  MultiplyOrClear<T>(ctx, count, qs, drs, da);
  ForEachMatrix(ctx, count, m * k, [&](int64_t i) {
    add_adjoint(MatrixAt(z.data(), i, k, m).t(), MatrixAt(da, i, m, n));
    if (dependent[i]) FillWithNan(da + i * m * n, m * n);
  });
}

#define DOPPIO_INSTANTIATE(T)                         \
  template decltype(EighGradient<T>) EighGradient<T>; \
  template decltype(SvdGradient<T>) SvdGradient<T>;   \
  template decltype(QrGradient<T>) QrGradient<T>;
DOPPIO_FOR_REAL_AND_COMPLEX(DOPPIO_INSTANTIATE)
#undef DOPPIO_INSTANTIATE

}  // namespace doppio::kernels
