// Factorisations and substitutions of one row-major matrix, in C.

#include "doppio/workspace/compile/routines.h"

namespace doppio::codegen {

std::span<const RoutineText> LinearAlgebraRoutines() {
  using enum RoutineText::Family;
  // clang-format off
  static constexpr RoutineText kRoutines[] = {
{"cholesky", kFloat, R"c(
/* A = L L', where L may be A. `info` gets 0, or else the order of the first
   minor that is not positive definite, and then L is NaN. */
INLINE void cholesky_$N(int n, const $T* a, $T* l, int32_t* info) {
  *info = 0;
  $Rfor (int j = 0; j < n; ++j) {
    $T pivot = a[j * n + j];
    $Rfor (int k = 0; k < j; ++k) pivot -= l[j * n + k] * l[j * n + k];
    if (!(pivot > 0 && pivot <= $L_MAX)) {
      for (int i = 0; i < n * n; ++i) l[i] = ($T)NAN;
      *info = j + 1;
      return;
    }
    const $T root = l[j * n + j] = sqrt$F(pivot);
    $Rfor (int i = j + 1; i < n; ++i) {
      $T rest = a[i * n + j];
      $Rfor (int k = 0; k < j; ++k) rest -= l[i * n + k] * l[j * n + k];
      l[i * n + j] = rest / root;
      l[j * n + i] = 0;
    }
  }
})c"},
{"cholesky_with_jitter", kFloat, R"c(
/* Adds ever more to the diagonal, in proportion to its mean, until it factors. */
ROUTINE void cholesky_with_jitter_$N(int n, const $T* a, $T* l, int32_t* info,
                                     $T* added, double jitter, double most) {
  double mean = 0;
  for (int i = 0; i < n; ++i) mean += a[i * n + i] / (double)n;
  *added = 0;
  for (bool is_last = !(mean > 0 && mean <= DBL_MAX);; jitter *= 10) {
    for (int i = 0; i < n * n; ++i) l[i] = i % (n + 1) == 0 ? a[i] + *added : a[i];
    @cholesky(n, l, l, info);
    if (*info == 0 || is_last) return;
    is_last = jitter >= most;
    *added = ($T)ldexp(is_last ? most : jitter, ilogb(mean));
  }
})c"},
{"substitute", kAnyFloat, R"c(
/* Solves A X = B for a lower triangular A, and m columns. The steps lead to the
   next row and column of A, and to the next row of B and X. */
INLINE void substitute_$N(int n, int m, const $E* a, int row_step, int column_step,
                          const $E* b, $E* x, int step) {
  for (int j = 0; j < m; j += (int)(sizeof($T) / sizeof *x)) {
    $Rfor (int i = 0; i < n; ++i) {
      $T rest = @load(b + i * step + j);
      $Rfor (int k = 0; k < i; ++k)
        rest -= a[i * row_step + k * column_step] * @load(x + k * step + j);
      @store(x + i * step + j, rest / a[i * (row_step + column_step)]);
    }
  }
})c"},

// These follow operators/kernels/lu_condition.h, which gives the reasons.
{"line_exponent", kFloat, R"c(
/* Of the largest among n elements, within the range of normal numbers. */
ROUTINE int line_exponent_$N(int n, const $T* a, int step) {
  $T most = $L_MIN;
  for (int i = 0; i < n; ++i) most = fmax$F(most, fabs$F(a[i * step]));
  return ilogb$F(fmin$F(most, 1 / $L_MIN));
})c"},
{"scale_lines", kFloat, R"c(
/* Brings the largest element of each row, or column, near 1. That rounds nothing. */
ROUTINE void scale_lines_$N(int n, $T* a, int between, int along, $T* scales) {
  for (int i = 0; i < n; ++i) {
    const $T scale = ldexp$F(1, -@line_exponent(n, a + i * between, along));
    for (int j = 0; j < n; ++j) a[i * between + j * along] *= scale;
    scales[i] *= scale;
  }
})c"},
{"equilibrate", kFloat, R"c(
/* The side that was scaled goes first. D A D is undone by the diagonal's roots. */
ROUTINE void equilibrate_$N(int n, $T* a, $T* rows, $T* columns) {
  bool is_bounded = true;
  int excess = 0;
  for (int i = 0; i < n; ++i) {
    rows[i] = 1;
    columns[i] = sqrt$F(fabs$F(a[i * n + i]));
    excess += @line_exponent(n, a + i * n, 1) - @line_exponent(n, a + i, n);
  }
  for (int i = 0; i < n * n; ++i)
    is_bounded = is_bounded && fabs$F(a[i]) <= 2 * columns[i / n] * columns[i % n];
  for (int j = 0; j < n; ++j)
    columns[j] = is_bounded ? ldexp$F(1, -@line_exponent(1, columns + j, 1)) : 1;
  for (int i = 0; i < n * n; ++i) a[i] *= columns[i % n];
  if (!is_bounded && excess >= 0) @scale_lines(n, a, 1, n, columns);
  @scale_lines(n, a, n, 1, rows);
  if (!is_bounded && excess < 0) @scale_lines(n, a, 1, n, columns);
})c"},
{"factor", kFloat, R"c(
/* L U with partial pivoting, in place. Row i was row order[i]. */
ROUTINE void factor_$N(int n, $T* a, int32_t* order) {
  for (int i = 0; i < n; ++i) order[i] = i;
  for (int k = 0; k < n; ++k) {
    int best = k;
    for (int i = k + 1; i < n; ++i) {
      if (fabs$F(a[i * n + k]) > fabs$F(a[best * n + k])) best = i;
    }
    const int32_t row = order[best];
    order[best] = order[k];
    order[k] = row;
    for (int j = 0; j < n; ++j) {
      const $T element = a[best * n + j];
      a[best * n + j] = a[k * n + j];
      a[k * n + j] = element;
    }
    for (int i = k + 1; i < n; ++i) {
      const $T multiple = a[i * n + k] /= a[k * n + k];
      for (int j = k + 1; j < n; ++j) a[i * n + j] -= multiple * a[k * n + j];
    }
  }
})c"},
{"divide", kFloat, R"c(
/* x = (L U)^-1 x */
ROUTINE void divide_$N(int n, const $T* lu, $T* x) {
  for (int i = 0; i < n; ++i) {
    for (int k = 0; k < i; ++k) x[i] -= lu[i * n + k] * x[k];
  }
  @substitute(n, 1, lu + n * n - 1, -n, -1, x + n - 1, x + n - 1, -1);
})c"},
{"is_regular", kFloat, R"c(
/* Whether y' L U x stands out from its rounding, for the x and y that L U
   shrinks most. */
ROUTINE bool is_regular_$N(int n, const $T* lu, $T* x, $T* y) {
  $T signal = 0, noise = 0;
  for (int i = 0; i < n; ++i) {
    const uint32_t bits = ((uint32_t)i + 1) * 0x9e3779b9u;
    x[i] = ($T)(int32_t)((bits ^ bits >> 15) * 0x85ebca6bu) / 2147483648.0f;
  }
  @divide(n, lu, x);
  @substitute(n, 1, lu, 1, n, x, y, 1);
  for (int k = n - 1; k >= 0; --k) {
    $T left = 0, right = 0;
    for (int i = k + 1; i < n; ++i) y[k] -= lu[i * n + k] * y[i];
    for (int i = k; i < n; ++i) {
      const $T in_l = i == k ? y[k] : y[i] * lu[i * n + k], in_u = lu[k * n + i] * x[i];
      left += in_l * in_l;
      right += in_u * in_u;
    }
    signal += x[k] * x[k];
    noise += left * right;
  }
  return signal > (4 + 2 * sqrt$F(($T)(n < 64 ? n : 64))) * $L_EPSILON * sqrt$F(noise);
})c"},
{"solve", kFloat, R"c(
/* A X = B for m columns. `info` gets 0, or 1 if A is singular to working
   precision, and then X is NaN. `work` has n (n + 4) elements. */
ROUTINE void solve_$N(int n, int m, const $T* a, const $T* b, $T* x, int32_t* info,
                      $T* work, int32_t* order) {
  $T *const lu = work, *const rows = lu + n * n, *const columns = rows + n;
  $T* const change = columns + n;
  for (int i = 0; i < n * n; ++i) lu[i] = a[i];
  @equilibrate(n, lu, rows, columns);
  @factor(n, lu, order);
  *info = !@is_regular(n, lu, change, change + n);
  for (int i = 0; i < n * m; ++i) x[i] = *info ? ($T)NAN : 0;
  /* The second pass corrects the first, where that gave numbers. */
  for (int pass = 0; pass < 2 * m && !*info; ++pass) {
    const int j = pass / 2;
    for (int i = 0; i < n; ++i) {
      $T rest = b[order[i] * m + j];
      for (int k = 0; k < n && pass % 2; ++k) rest -= a[order[i] * n + k] * x[k * m + j];
      change[i] = rest * rows[order[i]];
    }
    @divide(n, lu, change);
    for (int i = 0; i < n; ++i) {
      if (pass % 2 == 0 || fabs$F(change[i]) <= $L_MAX) x[i * m + j] += change[i] * columns[i];
    }
  }
})c"},
  };
  // clang-format on
  return kRoutines;
}

}  // namespace doppio::codegen
