// Computes the lower triangle of X' X, and mirrors it.

#include "doppio/operators/kernels/gram.h"

#include <algorithm>
#include <cmath>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/cpu/targets.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/gram.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/gemm_pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::gemm {
namespace {

// Where a thread's rows begin, if each is to have as much of the triangle.
template <class T>
int64_t FirstRow(int64_t n, int thread, int threads) {
  const double row = n * std::sqrt(1.0 * thread / threads);
  return std::min(n, RoundUp(std::lround(row), kLanes<T>));
}

// Adds `count` more matrices to the lower triangle's rows [begin, end), and
// copies those rows to the columns.
template <class T>
void SumAndMirror(int64_t n, int64_t begin, int64_t end, const T* more,
                  int count, T* c) {
  constexpr int64_t kStep = kLanes<T>;
  for (int64_t i = begin; i < end; i += kStep) {
    const int64_t rows = std::min(kStep, end - i);
    const FirstLanes<T> across(rows);
    for (int64_t j = 0; j <= i; j += kStep) {
      const int64_t cols = j < i ? kStep : rows;
      const FirstLanes<T> lanes(cols);
      for (int64_t r = 0; count > 0 && r < rows; ++r) {
        const int64_t at = (i + r) * n + j;
        const FirstLanes<T> known(j < i ? kStep : r + 1);
        Vector<T> sum = known.Load(c + at);
        for (int k = 0; k < count; ++k)
          sum += known.Load(more + k * n * n + at);
        known.Store(sum, c + at);
      }
      Vector<T> v[kStep];
      DOPPIO_UNROLL
      for (int r = 0; r < kStep; ++r) {
        v[r] = r < rows ? lanes.Load(c + (i + r) * n + j) : hn::Zero(Tag<T>());
      }
      TransposeSquare<T>(v);
      DOPPIO_UNROLL
      for (int r = 0; r < kStep; ++r) {
        if (r >= cols) break;
        T* const to = c + (j + r) * n + i;
        if (j == i) {
          v[r] = hn::IfThenElse(hn::FirstN(Tag<T>(), r), across.Load(to), v[r]);
        }
        across.Store(v[r], to);
      }
    }
  }
}

}  // namespace

// The threads share the rows of a tall X, and otherwise those of C.
template <class T>
void Gram(const Context& ctx, const Matrix<const T>& x, T scale, T* c) {
  const int64_t n = x.cols;
  if (n == 0) return;
  const bool tall = x.rows > std::max<int64_t>(2 * n, 16 * ctx.threads);
  const Scratch<T> sums(tall ? (ctx.threads - 1) * n * n : 0);
  const double nanoseconds = (x.rows / 8.0 + 2) * n * (n + 32) / kLanes<T>;
  const int shares = nanoseconds < kLeastParallelNanoseconds ? 1 : ctx.threads;
  const auto each_share = [&](const auto& body) {
    ParallelFor(ctx, shares, nanoseconds, [&](int64_t share, int64_t last) {
      for (; share < last; ++share) {
        body(Team{static_cast<int>(share), shares},
             FirstRow<T>(n, share, shares), FirstRow<T>(n, share + 1, shares));
      }
    });
  };
  if (tall) {
    each_share([&](const Team& team, int64_t /*begin*/, int64_t /*end*/) {
      const int64_t first = team.Begin(x.rows);
      const Matrix<const T> own =
          Block(x, first, 0, team.End(x.rows) - first, n);
      T* const to = team.thread == 0 ? c : &sums[(team.thread - 1) * n * n];
      internal::GemmLower<T>(ctx, {own.t(), own, {to, n, n}, scale}, 0, n);
    });
  }
  each_share([&](const Team& /*team*/, int64_t begin, int64_t end) {
    if (!tall && begin < end) {
      internal::GemmLower<T>(ctx, {x.t(), x, {c, n, n}, scale}, begin, end);
    }
    SumAndMirror(n, begin, end, sums.data(), tall ? shares - 1 : 0, c);
  });
}

}  // namespace doppio::kernels::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

template <class T>
void internal::RealGram(const Context& ctx, const Matrix<const T>& x, T scale,
                        T* c) {
  DOPPIO_DISPATCH(ctx, gemm::Gram<T>)(ctx, x, scale, c);
}

template void internal::RealGram(const Context&, const Matrix<const float>&,
                                 float, float*);
template void internal::RealGram(const Context&, const Matrix<const double>&,
                                 double, double*);

}  // namespace doppio::kernels
#endif
