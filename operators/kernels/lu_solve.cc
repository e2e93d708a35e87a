// General systems, by LU with partial pivoting.

#include <algorithm>
#include <cmath>
#include <complex>
#include <limits>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/balance.h"
#include "doppio/operators/kernels/complex_gemm.h"
#include "doppio/operators/kernels/gemm.h"
#include "doppio/operators/kernels/launch.h"
#include "doppio/operators/kernels/lu.h"
#include "doppio/operators/kernels/lu_condition.h"
#include "doppio/operators/kernels/lu_lanes.h"
#include "doppio/operators/kernels/solve.h"

namespace doppio::kernels {
namespace {

template <class T>
RealOf<T> SizeOfEntry(T x) {
  return std::abs(std::real(x)) + std::abs(std::imag(x));
}

// The factors that FactorLu made, and the solves with them.
template <class T>
struct Lu {
  const Context& ctx;
  int64_t n;
  T* a;
  const int64_t* swaps;
  T* vectors;  // Room for two.
  T* ones;     // L's diagonal.

  T& At(int64_t i, int64_t j) const { return a[i * n + j]; }

  static int64_t Largest(const T* x, int64_t count) {
    return std::ranges::max_element(
               x, x + count, {}, [](T entry) { return SizeOfEntry(entry); }) -
           x;
  }

  // X becomes (L U)^-1 X or (L U)^-H X.
  void Substitute(bool adjoint, int64_t m, T* x) const {
    const auto swap_diagonal = [&] {
      for (int64_t k = 0; k < n; ++k) std::swap(At(k, k), ones[k]);
    };
    for (const bool lower : {!adjoint, adjoint}) {
      if (lower) swap_diagonal();
      cpu::TriangularSolve(ctx, {.n = n, .m = m}, {lower, adjoint}, a, x, x);
      if (lower) swap_diagonal();
    }
  }

  // X becomes A^-1 X or A^-H X.
  void Solve(bool adjoint, int64_t m, T* x) const {
    const auto swap_rows = [&](int64_t k) {
      if (swaps[k] != k) SwapRows(x + k * m, x + swaps[k] * m, m);
    };
    for (int64_t k = 0; !adjoint && k < n; ++k) swap_rows(k);
    Substitute(adjoint, m, x);
    for (int64_t k = n - 1; adjoint && k >= 0; --k) swap_rows(k);
  }

  // The test of lu_condition.h.
  bool IsRegular() const {
    T *const x = vectors, *const y = vectors + n;
    for (int64_t i = 0; i < n; ++i) x[i] = ProbeEntry(i);
    Substitute(false, 1, x);
    const RealOf<T> largest = SizeOfEntry(x[Largest(x, n)]);
    for (int64_t i = 0; i < n; ++i) y[i] = x[i] /= largest;
    Substitute(true, 1, y);
    return ExceedsNoise(ctx, n, a, x, y);
  }
};

template <class T>
void ScaleRows(int64_t n, int64_t m, const RealOf<T>* scales, T* x) {
  for (int64_t i = 0; i < n; ++i) {
#pragma omp simd
    for (int64_t j = 0; j < m; ++j) x[i * m + j] *= scales[i];
  }
}

// R = A X or A^H X.
template <class T>
void Multiply(const Context& ctx, int64_t n, int64_t m, bool adjoint,
              const T* a, const T* x, T* r) {
  const Matrix<const T> whole = {a, n, n}, left = adjoint ? whole.t() : whole;
  GemmOfAnyType<T>(ctx, {left, {x, n, m}, {r, n, m}}, {.a = adjoint});
}

// Solves the systems [begin, end).
template <class T>
void SolveRange(const Context& ctx, const Systems& s, bool adjoint,
                int64_t begin, int64_t end, const T* a, const T* b, T* all_x,
                int32_t* info) {
  const int64_t n = s.n, m = s.m;
  const Scratch<T> factors(n * n), ones(n), vectors(2 * n), residual(n * m);
  const Scratch<RealOf<T>> row_scales(n), column_scales(n);
  const Scratch<int64_t> swaps(n);
  const Lu<T> lu{ctx,        n, factors.data(), swaps.data(), vectors.data(),
                 ones.data()};
  std::fill_n(ones.data(), n, T(1));
  const T* factored = nullptr;
  bool scaled = false, regular = false;
  const auto solve = [&](T* x) {
    if (scaled)
      ScaleRows(n, m, (adjoint ? column_scales : row_scales).data(), x);
    lu.Solve(adjoint, m, x);
    if (scaled)
      ScaleRows(n, m, (adjoint ? row_scales : column_scales).data(), x);
  };
  for (int64_t i = begin; i < end; ++i) {
    if (const T* matrix = a + s.AOffset(i); matrix != factored) {
      scaled = Equilibrate(ctx, n, matrix, factors.data(), row_scales.data(),
                           column_scales.data());
      FactorLu(ctx, n, factors.data(), swaps.data());
      regular = lu.IsRegular();
      factored = matrix;
    }
    T* const x = all_x + s.XOffset(i);
    const T* const own_b = b ? b + s.BOffset(i) : nullptr;
    if (b) {
      std::copy_n(own_b, n * m, x);
    } else {
      std::fill_n(x, n * m, T(0));
      for (int64_t k = 0; k < m; ++k) x[k * m + k] = 1;
    }
    solve(x);
    if (!regular) {
      internal::RejectSystem(s, i, a, all_x, info);
    } else if (scaled && m > 0) {
      Multiply(ctx, n, m, adjoint, factored, x, residual.data());
      for (int64_t e = 0; e < n * m; ++e)
        residual[e] = (b ? own_b[e] : T(e % (m + 1) == 0)) - residual[e];
      solve(residual.data());
      for (int64_t e = 0; e < n * m; ++e) {
        if (std::isfinite(SizeOfEntry(residual[e]))) x[e] += residual[e];
      }
    }
  }
}

// SolveInLanes for any type. A complex system is a real one of twice the order,
// in which each x + iy of A becomes the block [x -y; y x].
template <class T>
int64_t SolveSmall(const Context& ctx, const Systems& s, bool adjoint,
                   const T* a, const T* b, T* x, int32_t* info) {
  if constexpr (!kIsComplex<T>) {
    return internal::SolveInLanes(ctx, s, adjoint, a, b, x, info);
  } else {
    using R = RealOf<T>;
    const int64_t n = s.n, m = s.m;
    const Systems real{s.batch, s.a_batch, s.b_batch, 2 * n, m};
    if (internal::SystemsInLanes<R>(ctx, real) == 0) return 0;
    const int64_t a_rows = s.a_batch.size() * n, b_rows = s.b_batch.size() * n;
    const Scratch<R> real_a(4 * a_rows * n), real_b(2 * b_rows * m);
    const Scratch<R> real_x(2 * s.batch.size() * n * m);
    ForRanges(ctx, a_rows, 1, n, [&](int64_t i, int64_t end) {
      for (; i < end; ++i) {
        R *const upper = &real_a[4 * i * n], *const lower = upper + 2 * n;
        for (int64_t j = 0; j < n; ++j) {
          upper[2 * j] = lower[2 * j + 1] = a[i * n + j].real();
          lower[2 * j] = a[i * n + j].imag();
          upper[2 * j + 1] = -lower[2 * j];
        }
      }
    });
    for (int64_t i = 0; i < b_rows; ++i) {
      for (int64_t j = 0; j < m; ++j) {
        const T entry = b ? b[i * m + j] : T(i % n == j);
        real_b[2 * i * m + j] = entry.real();
        real_b[(2 * i + 1) * m + j] = entry.imag();
      }
    }
    const int64_t done = internal::SolveInLanes<R>(
        ctx, real, adjoint, real_a.data(), real_b.data(), real_x.data(), info);
    for (int64_t i = 0; i < done * n; ++i) {
      for (int64_t j = 0; j < m; ++j) {
        x[i * m + j] = {real_x[2 * i * m + j], real_x[(2 * i + 1) * m + j]};
      }
    }
    return done;
  }
}

}  // namespace

template <class T>
void internal::RejectSystem(const Systems& s, int64_t system, const T* a, T* x,
                            int32_t* info) {
  const T* const matrix = a + s.AOffset(system);
  const bool finite = std::all_of(matrix, matrix + s.n * s.n, [](T entry) {
    return std::isfinite(SizeOfEntry(entry));
  });
  if (!finite) return;
  if (!info) FailAsSingular(s, system);
  info[system] = 1;
  std::fill_n(x + s.XOffset(system), s.n * s.m,
              T(1) * std::numeric_limits<RealOf<T>>::quiet_NaN());
}

template <class T>
void cpu::MatrixSolve(const Context& ctx, const Systems& s, bool adjoint,
                      const T* a, const T* b, T* x, int32_t* info) {
  if (!info && (s.n == 0 || s.m == 0)) return;
  const Launch launch(ctx);
  if (info) std::fill_n(info, s.batch.size(), 0);
  if (s.n == 0) return;
  const int64_t done = SolveSmall(ctx, s, adjoint, a, b, x, info);
  const int64_t count = s.batch.size() - done;
  const double n = s.n, nanoseconds = 100 + n * (n + s.m) * (1 + n / 50);
  ForRanges(ctx, count, 1, nanoseconds, [&](int64_t begin, int64_t end) {
    SolveRange(count == 1 ? ctx : ctx.OneThread(), s, adjoint, done + begin,
               done + end, a, b, x, info);
  });
}

#define DOPPIO_INSTANTIATE(T)                                                 \
  template void cpu::MatrixSolve(const Context&, const Systems&, bool,        \
                                 const T*, const T*, T*, int32_t*);           \
  template void internal::RejectSystem(const Systems&, int64_t, const T*, T*, \
                                       int32_t*);
DOPPIO_FOR_REAL_AND_COMPLEX(DOPPIO_INSTANTIATE)

}  // namespace doppio::kernels
