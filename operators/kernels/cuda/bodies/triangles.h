// Cholesky factors, their gradients and substitution, for small matrices. An
// item is one matrix, and its order is such that n * n fits an int.

#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_TRIANGLES_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_TRIANGLES_H_

#include "doppio/operators/kernels/cuda/bodies/indexing.h"
#include "doppio/operators/kernels/cuda/bodies/team.h"
#include "doppio/operators/kernels/solve.h"
#include "doppio/operators/kernels/stream.h"

namespace doppio::kernels::cuda {

// Of a matrix in shared memory. It is odd, so that a column lies in all banks.
constexpr int SharedStride(int n) { return n | 1; }

template <class R>
DOPPIO_PORTABLE bool IsGoodPivot(R pivot) {
  return pivot > 0 && std::isfinite(pivot);
}

// All of the operator Cholesky. Given `library_info` it checks the factor that
// cuSOLVER has left in L, and if that has failed, tries the jitter there.
template <class T>
struct FactorMatrix {
  using R = Real<T>;

  DOPPIO_PORTABLE void operator()(const Team& team, int64_t matrix) const {
    // Two calls, so that the compiler knows which memory each works in.
    if (library_info) return Factor(team, matrix, l + matrix * n * n, n);
    Factor(team, matrix, static_cast<T*>(team.shared), SharedStride(n));
  }

  DOPPIO_PORTABLE void Factor(const Team& team, int64_t matrix, T* m,
                              int stride) const {
    const T* const from = a + matrix * n * n;
    T* const to = l + matrix * n * n;
    int minor = library_info ? Verdict(team, to, library_info[matrix])
                             : Attempt(team, from, 0, m, stride);
    R amount = 0;
    const double scale = minor != 0 && jitter > 0 ? Scale(team, from) : 0;
    for (double relative = jitter; minor != 0 && scale > 0; relative *= 10) {
      amount = static_cast<R>(Min(relative, max_jitter) * scale);
      minor = Attempt(team, from, amount, m, stride);
      if (relative >= max_jitter) break;
    }
    if (minor != 0 || m != to) {
      const T nan = T(1) * std::numeric_limits<R>::quiet_NaN();
      team.ForEach(n * n, [&](int e) {
        to[e] = minor != 0 ? nan : m[e / order * stride + e % order];
      });
    }
    team.ForEach(1, [&](int) {
      if (info) info[matrix] = minor;
      if (added) added[matrix] = amount;
    });
  }

  // cuSOLVER lets a NaN or an infinity pass.
  DOPPIO_PORTABLE int Verdict(const Team& team, const T* factor,
                              int reported) const {
    const int first = team.Reduce(
        n, reported > 0 ? reported : n + 1,
        [&](int64_t i) {
          return IsGoodPivot(RealPart(factor[i * n + i]))
                     ? n + 1
                     : static_cast<int>(i) + 1;
        },
        [](int x, int y) { return Min(x, y); });
    return first > n ? 0 : first;
  }

  // The mean of the diagonal, rounded down to a power of two.
  DOPPIO_PORTABLE double Scale(const Team& team, const T* from) const {
    const double mean = team.Sum<double>(
        n, [&](int64_t i) { return RealPart(from[i * n + i]) / (1.0 * n); });
    return IsGoodPivot(mean) ? std::ldexp(1.0, std::ilogb(mean)) : 0;
  }

  // Returns the order of the first minor that fails, or 0. A thread finds an
  // entry of column k from the two rows before it, and at once takes its square
  // from that row's pivot.
  DOPPIO_PORTABLE int Attempt(const Team& team, const T* from, R amount, T* m,
                              int stride) const {
    team.ForEach(n * n, [&](int e) {
      const int i = e / order, j = e % order;
      m[i * stride + j] = j > i    ? T(0)
                          : j == i ? T(RealPart(from[e]) + amount)
                                   : from[e];
    });
    for (int k = 0; k < n; ++k) {
      T* const above = m + k * stride;
      const R pivot = RealPart(above[k]);
      if (!IsGoodPivot(pivot)) return k + 1;
      const R root = std::sqrt(pivot);
      team.ForEach(n - k, [&](int i) {
        if (i == 0) {
          above[k] = root;
          return;
        }
        T* const row = above + i * stride;
        T rest = row[k];
        DOPPIO_UNROLL
        for (int j = 0; j < k; ++j) rest = rest - row[j] * Conj(above[j]);
        const T entry = row[k] = rest / root;
        row[k + i] = row[k + i] - entry * Conj(entry);
      });
    }
    return 0;
  }

  int n;
  const T* a;
  T* l;
  const int32_t* library_info;
  double jitter, max_jitter;
  int32_t* info;
  R* added;
  Divisor order = n;
};

template <class T>
struct LogOfDeterminant {
  DOPPIO_PORTABLE void operator()(const Team& team, int64_t matrix) const {
    const double sum = team.Sum<double>(n, [&](int64_t i) {
      return std::log(
          static_cast<double>(RealPart(l[(matrix * n + i) * n + i])));
    });
    team.ForEach(1, [&](int) { y[matrix] = static_cast<Real<T>>(2 * sum); });
  }
  int n;
  const T* l;
  Real<T>* y;
};

// Finds the Hermitian S for which S L has the lower triangle of dL / 2, a
// column at a time from the last. Without dL it finds (L L^H)^-1, for which
// that triangle is the diagonal of L^-H. It takes two matrices of shared
// memory.
template <class T>
struct FactorGradient {
  DOPPIO_PORTABLE void operator()(const Team& team, int64_t matrix) const {
    const int stride = SharedStride(n);
    const int64_t start = matrix * n * n;
    T* const factor = static_cast<T*>(team.shared);
    T* const s = factor + n * stride;
    team.ForEach(n * n, [&](int e) {
      const int i = e / order, j = e % order;
      if (j > i) return;
      factor[i * stride + j] = l[start + e];
      s[i * stride + j] = dl       ? dl[start + e] * Real<T>{0.5}
                          : i == j ? T(1) / Conj(l[start + e])
                                   : T(0);
    });
    for (int j = n - 1; j >= 0; --j) {
      const auto solve = [&](int i) {
        T rest = s[i * stride + j];
        DOPPIO_UNROLL
        for (int k = j + 1; k < n; ++k)
          rest = rest - s[i * stride + k] * factor[k * stride + j];
        const T entry = rest / factor[j * stride + j];
        s[j * stride + i] = Conj(entry);
        s[i * stride + j] = i == j ? T(RealPart(entry)) : entry;
      };
      team.ForEach(n - 1 - j, [&](int i) { solve(j + 1 + i); });
      team.ForEach(1, [&](int) { solve(j); });
    }
    team.ForEach(n * n, [&](int e) {
      da[start + e] = s[e / order * stride + e % order];
    });
  }
  int n;
  const T *l, *dl;
  T* da;
  Divisor order = n;
};

// Here an item is one column of one system.
template <class T>
struct SubstituteColumn {
  DOPPIO_PORTABLE void operator()(int64_t item) const {
    const int64_t system = item / m, column = item % m;
    const T* const matrix = a + a_sources.Offset(system) * n * n;
    const T* const given = b + b_sources.Offset(system) * n * m + column;
    T* const found = x + system * n * m + column;
    const auto entry = [&](int i, int k) {
      return form.adjoint ? Conj(matrix[k * n + i]) : matrix[i * n + k];
    };
    const bool forward = form.lower != form.adjoint;
    for (int step = 0; step < n; ++step) {
      const int i = forward ? step : n - 1 - step, first = forward ? 0 : i + 1;
      T rest = given[i * m];
      for (int k = first; k < first + step; ++k)
        rest = rest - entry(i, k) * found[k * m];
      found[i * m] = rest / entry(i, i);
    }
  }
  int n;
  Divisor m;
  TriangleForm form;
  Loops a_sources, b_sources;
  const T *a, *b;
  T* x;
};

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_TRIANGLES_H_
