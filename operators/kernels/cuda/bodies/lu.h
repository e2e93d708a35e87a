// The scaling and the test of lu_condition.h, around the libraries' LU. The
// matrices are column-major. Each has 2 n lines: its rows, then its columns.

#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_LU_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_LU_H_

#include "doppio/operators/kernels/cuda/bodies/team.h"
#include "doppio/operators/kernels/lu_condition.h"

namespace doppio::kernels::cuda {

enum class Scaling { kNone, kRowsFirst, kColumnsFirst, kNotFinite };

template <class T>
DOPPIO_PORTABLE Real<T> EntrySize(T x) {
  if constexpr (std::is_same_v<T, Real<T>>) {
    return std::abs(x);
  } else {
    return Max(std::abs(x.re), std::abs(x.im));
  }
}

template <class T>
DOPPIO_PORTABLE Real<T> SquaredModulus(T x) {
  return RealPart(x * Conj(x));
}

template <class R>
DOPPIO_PORTABLE int ScaleExponent(R largest) {
  return std::ilogb(Min<R>(Max<R>(largest, kLeastPower<R>), kMostPower<R>));
}

// Entry k of a line, where lines count through the whole batch.
template <class T>
DOPPIO_PORTABLE T EntryOfLine(const T* a, int n, int64_t line, int64_t k) {
  const int64_t own = line % (2 * n);
  return a[line / (2 * n) * n * n +
           (own < n ? k * n + own : (own - n) * n + k)];
}

// An item is a line.
template <class T>
struct LargestOfLine {
  DOPPIO_PORTABLE void operator()(int64_t line) const {
    Real<T> most = 0;
    for (int k = 0; k < n; ++k)
      most = Max(most, EntrySize(EntryOfLine(a, n, line, k)));
    largest[line] = most;
  }
  int n;
  const T* a;
  Real<T>* largest;
};

// An item is a matrix. If its diagonal bounds it, the roots of that take the
// place of its columns' largest entries.
template <class T>
struct ChooseScaling {
  using R = Real<T>;

  DOPPIO_PORTABLE void operator()(const Team& team, int64_t matrix) const {
    R* const own = largest + matrix * 2 * n;
    const T* const entries = a + matrix * n * n;
    const auto line = [&](int64_t i) { return own[i]; };
    const R most =
        team.Reduce(2 * n, R{0}, line, [](R a, R b) { return Max(a, b); });
    const R least =
        team.Reduce(2 * n, most, line, [](R a, R b) { return Min(a, b); });
    const bool finite = std::isfinite(most);
    const int excess = team.Sum<int>(finite ? n : 0, [&](int64_t i) {
      return ScaleExponent(own[i]) - ScaleExponent(own[n + i]);
    });
    const auto root = [&](int64_t i) {
      return std::sqrt(EntrySize(entries[i * n + i]));
    };
    const bool scales = finite && !IsWellScaled(least, most);
    const bool symmetric =
        team.Sum<int>(scales ? int64_t{n} * n : 1, [&](int64_t e) -> int {
          return !scales ||
                 EntrySize(entries[e]) > 2 * root(e / n) * root(e % n);
        }) == 0;
    team.ForEach(symmetric ? n : 0, [&](int j) { own[n + j] = root(j); });
    team.ForEach(1, [&](int) {
      scalings[matrix] = !finite                    ? Scaling::kNotFinite
                         : !scales                  ? Scaling::kNone
                         : excess < 0 && !symmetric ? Scaling::kRowsFirst
                                                    : Scaling::kColumnsFirst;
    });
  }
  int n;
  const T* a;
  R* largest;
  Scaling* scalings;
};

// An item is a line.
template <class T>
struct ScaleOfLine {
  using R = Real<T>;

  DOPPIO_PORTABLE void operator()(int64_t line) const {
    const int64_t matrix = line / (2 * n);
    const Scaling scaling = scalings[matrix];
    const bool row = line % (2 * n) < n;
    R most = 1;
    if (scaling == (row ? Scaling::kRowsFirst : Scaling::kColumnsFirst)) {
      most = largest[line];
    } else if (scaling ==
               (row ? Scaling::kColumnsFirst : Scaling::kRowsFirst)) {
      const R* const across = largest + matrix * 2 * n + (row ? n : 0);
      most = 0;
      for (int k = 0; k < n; ++k) {
        most =
            Max(most, EntrySize(EntryOfLine(a, n, line, k)) * Scale(across[k]));
      }
    }
    scales[line] = Scale(most);
  }
  DOPPIO_PORTABLE static R Scale(R most) {
    return std::ldexp(R{1}, -ScaleExponent(most));
  }
  int n;
  const T* a;
  const R* largest;
  const Scaling* scalings;
  R* scales;
};

// An item is an element of matrices that are n by m. Each pointer is to the
// first matrix's scales, and the second may be null.
template <class T>
struct ScaleElement {
  DOPPIO_PORTABLE void operator()(int64_t e) const {
    const int64_t first = e / n / m * 2 * n;
    const T v = a[e] * of_rows[first + e % n];
    a[e] = of_columns ? v * of_columns[first + e / n % m] : v;
  }
  int n, m;
  const Real<T>*of_rows, *of_columns;
  T* a;
};

// An item is an element of r, which comes in as b and becomes b - A x or
// b - A^H x. It becomes 0 for a matrix that was not scaled.
template <class T>
struct ResidualElement {
  DOPPIO_PORTABLE void operator()(int64_t e) const {
    const int64_t matrix = e / n / m, i = e % n;
    const T *const own = a + matrix * n * n, *const column = x + (e - i);
    const bool scaled = scalings[matrix] != Scaling::kNone;
    T sum = scaled ? r[e] : T(0);
    for (int64_t k = 0; scaled && k < n; ++k)
      sum = sum - (adjoint ? Conj(own[i * n + k]) : own[k * n + i]) * column[k];
    r[e] = sum;
  }
  int n, m;
  bool adjoint;
  const Scaling* scalings;
  const T *a, *x;
  T* r;
};

// An item is an element of x.
template <class T>
struct CorrectElement {
  DOPPIO_PORTABLE void operator()(int64_t e) const {
    if (std::isfinite(EntrySize(correction[e]))) x[e] = x[e] + correction[e];
  }
  const T* correction;
  T* x;
};

// An item is an element of b. The test leaves out the row exchanges, so it also
// needs pivots that exchange nothing; the libraries count them from 1.
template <class T>
struct StartProbe {
  DOPPIO_PORTABLE void operator()(int64_t e) const {
    x[e] = T(ProbeEntry(e % n));
    in_place[e] = static_cast<int32_t>(e % n) + 1;
  }
  int n;
  T* x;
  int32_t* in_place;
};

// An item is a matrix. Divides x by its largest entry, and copies it to y.
template <class T>
struct NormalizeProbe {
  using R = Real<T>;

  DOPPIO_PORTABLE void operator()(const Team& team, int64_t matrix) const {
    const int64_t first = matrix * n;
    const R most = team.Reduce(
        n, R{0}, [&](int64_t i) { return EntrySize(x[first + i]); },
        [](R a, R b) { return Max(a, b); });
    team.ForEach(
        n, [&](int i) { y[first + i] = x[first + i] = x[first + i] / most; });
  }
  int n;
  T *x, *y;
};

// An item is a column of L together with a row of U: their part of noise^2.
template <class T>
struct NoiseOfPivot {
  DOPPIO_PORTABLE void operator()(int64_t e) const {
    const int64_t k = e % n, first = e - k;
    const T* const own = lu + first * n;
    Real<T> left = SquaredModulus(y[e]), right = 0;
    for (int64_t i = k; i < n; ++i) {
      if (i > k) left += SquaredModulus(y[first + i] * own[k * n + i]);
      right += SquaredModulus(own[i * n + k] * x[first + i]);
    }
    parts[e] = left * right;
  }
  int n;
  const T *lu, *x, *y;
  Real<T>* parts;
};

// An item is a matrix. Its code comes in as the library's, which is not 0 at a
// pivot of zero, and goes out as 1 if it is singular.
template <class T>
struct JudgeFactors {
  using R = Real<T>;

  DOPPIO_PORTABLE void operator()(const Team& team, int64_t matrix) const {
    const int64_t first = matrix * n;
    const R signal =
        team.Sum<R>(n, [&](int64_t i) { return SquaredModulus(x[first + i]); });
    const R noise =
        std::sqrt(team.Sum<R>(n, [&](int64_t i) { return parts[first + i]; }));
    team.ForEach(1, [&](int) {
      const bool regular = codes[matrix] == 0 && margin * noise < signal;
      codes[matrix] = !regular && scalings[matrix] != Scaling::kNotFinite;
    });
  }
  int n;
  R margin;
  const T* x;
  const R* parts;
  const Scaling* scalings;
  int32_t* codes;
};

// An item is an element of solutions of `size` elements each.
template <class T>
struct RejectSolution {
  DOPPIO_PORTABLE void operator()(int64_t e) const {
    if (codes[e / size] != 0)
      x[e] = T(1) * std::numeric_limits<Real<T>>::quiet_NaN();
  }
  int64_t size;
  const int32_t* codes;
  T* x;
};

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_LU_H_
