// Real Cholesky factorization. Nothing stops at a bad pivot: its NaN runs on
// through that matrix alone, and the diagonal is checked at the end.

#include "doppio/operators/kernels/cholesky.h"

#include <array>
#include <atomic>
#include <cmath>
#include <limits>
#include <utility>

#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/cpu/targets.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/cholesky.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/linalg_panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::linalg {
namespace {

// Above this order, a group is too large for the L1 cache to help.
constexpr int kMaxOrderInLanes = 31;

template <class D>
HWY_INLINE void RootAndInverse(D d, hn::Vec<D> x, hn::Vec<D>& root,
                               hn::Vec<D>& inverse) {
  const auto one = hn::Set(d, 1);
  if constexpr (HWY_TARGET == HWY_AVX3 && hn::MaxLanes(D()) == 16) {
    // Sixteen floats hold the divider for 30 cycles. The estimate has 14 bits,
    // so one Newton step each leaves less error than rounding does.
    const auto y = hn::ApproximateReciprocalSqrt(x);
    const auto rough = x * y;
    root =
        hn::MulAdd(hn::NegMulAdd(rough, rough, x), y * hn::Set(d, 0.5f), rough);
    inverse = hn::MulAdd(hn::NegMulAdd(root, y, one), y, y);
  } else {
    root = hn::Sqrt(x);
    inverse = one / root;
  }
}

// Factors each lane's matrix in place, column by column.
template <int kN, class D>
HWY_INLINE bool FactorLanes(D d, int n, hn::Vec<D>* m) {
  using V = hn::Vec<D>;
  V root = hn::Zero(d), trace = hn::Zero(d);
  For<kN>(0, n, [&](int j) DOPPIO_INLINE_LAMBDA {
    const auto entry = [&](int i) DOPPIO_INLINE_LAMBDA { return m[i * n + j]; };
    const Terms<V> terms{m, n, 1, m + j * n, 1, j};
    V inverse;
    ReduceRows<kN, 1>(terms, j, j + 1, entry,
                      [&](int /*i*/, V pivot) DOPPIO_INLINE_LAMBDA {
                        RootAndInverse(d, pivot, root, inverse);
                      });
    m[j * n + j] = root;
    trace = j == 0 ? root : trace + root;
    ReduceRows<kN>(terms, j + 1, n, entry,
                   [&](int i, V sum) DOPPIO_INLINE_LAMBDA {
                     m[i * n + j] = sum * inverse;
                     m[j * n + i] = hn::Zero(d);
                   });
  });
  // A zero pivot makes every later one NaN, so only the last needs the test.
  const V infinity = hn::Set(d, std::numeric_limits<hn::TFromD<D>>::infinity());
  return hn::AllTrue(d, hn::And(root > hn::Zero(d), trace < infinity));
}

// One matrix alone waits for each pivot in turn. Forming L D L^T keeps the
// square roots out of that chain.
template <class T, int kN>
bool FactorTiny(const T* a, T* l) {
  T m[kN][kN];
  For<kN * kN>(0, kN * kN,
               [&](int e) DOPPIO_INLINE_LAMBDA { m[e / kN][e % kN] = a[e]; });
  T root = 0, trace = 0;
  For<kN>(0, kN, [&](int j) DOPPIO_INLINE_LAMBDA {
    root = std::sqrt(m[j][j]);
    trace = j == 0 ? root : trace + root;
    l[j * kN + j] = root;
    For<kN>(j + 1, kN, [&](int i) DOPPIO_INLINE_LAMBDA {
      const T ratio = m[i][j] / m[j][j];
      For<kN>(j + 1, i + 1,
              [&](int k) DOPPIO_INLINE_LAMBDA { m[i][k] -= ratio * m[k][j]; });
      l[i * kN + j] = ratio * root;
      l[j * kN + i] = 0;
    });
  });
  return root > 0 && trace < std::numeric_limits<T>::infinity();
}

template <class T, int kN>
bool FactorFullGroups(int64_t groups, const T* a, T* l) {
  constexpr int64_t kStep = kLanes<T> * kN * kN;
  bool ok = true;
  if constexpr (kLanes<T> > 1) {
    for (int64_t g = 0; g < groups; ++g) {
      Vector<T> m[GroupVectors<T>(kN * kN)];
      LoadFullGroup<kN>(a + g * kStep, m);
      ok &= FactorLanes<kN>(Tag<T>(), kN, m);
      StoreFullGroup<kN>(m, l + g * kStep);
    }
  }
  return ok;
}

template <class T>
struct Unrolled {
  bool (*one)(const T* a, T* l);
  bool (*full_groups)(int64_t groups, const T* a, T* l);
};

template <class T, int... kIndex>
constexpr auto UnrolledOrders(std::integer_sequence<int, kIndex...>) {
  return std::array{Unrolled<T>{FactorTiny<T, kIndex + 1>,
                                FactorFullGroups<T, kIndex + 1>}...};
}

template <class T>
constexpr auto kUnrolled =
    UnrolledOrders<T>(std::make_integer_sequence<int, kMaxUnrolled>());

template <class T>
bool FactorGroups(int64_t count, int n, const T* a, T* l) {
  const int size = n * n;
  bool ok = true;
  int64_t i = 0;
  if (n <= kMaxUnrolled) {
    ok = kUnrolled<T>[n - 1].full_groups(count / kLanes<T>, a, l);
    i = count - count % kLanes<T>;
    if (i == count) return ok;
  }
  const Scratch<Vector<T>> m(GroupVectors<T>(size));
  for (; i < count; i += kLanes<T>) {
    const auto group = Group<T>::Packed(count - i, size);
    LoadGroup(a + i * size, group, size, m.data());
    ok &= FactorLanes<0>(Tag<T>(), n, m.data());
    StoreGroup(m.data(), group, size, l + i * size);
  }
  return ok;
}

// Factors a block of order n in registers, given its columns as the rows of a
// panel. It forms L D L^T, which keeps the square roots out of the chain from
// one pivot to the next.
template <class T>
HWY_NOINLINE bool FactorBlock(T* columns, int64_t n, T* l, int64_t stride) {
  const Tag<T> d;
  Vector<T> v[kLanes<T>];
  DOPPIO_UNROLL
  for (int j = 0; j < kLanes<T>; ++j) {
    v[j] = hn::Load(d, columns + j * kPanelWidth<T>);
  }
  Vector<T> pivots = hn::Set(d, 1);
  DOPPIO_UNROLL
  for (int j = 0; j < kLanes<T>; ++j) {
    if (j >= n) break;
    T* column = columns + j * kPanelWidth<T>;
    hn::Store(v[j], d, column);
    const Vector<T> pivot = SpreadLane<T>(v[j], j);
    pivots = hn::IfThenElse(hn::FirstN(d, j), pivots, pivot);
    v[j] = v[j] / pivot;
    DOPPIO_UNROLL
    for (int i = j + 1; i < kLanes<T>; ++i) {
      v[i] = hn::NegMulAdd(hn::Set(d, column[i]), v[j], v[i]);
    }
  }
  const Vector<T> roots = hn::Sqrt(pivots);
  TransposeSquare<T>(v);
  const FirstLanes<T> part(n);
  DOPPIO_UNROLL
  for (int i = 0; i < kLanes<T>; ++i, l += stride) {
    if (i >= n) break;
    part.Store(hn::IfThenElseZero(hn::FirstN(d, i + 1), v[i] * roots), l);
  }
  const Vector<T> infinity = hn::Set(d, std::numeric_limits<T>::infinity());
  return hn::AllTrue(d, hn::And(roots > hn::Zero(d), roots < infinity));
}

// Makes the rows [begin, end) of L. Left of the diagonal, their transpose X
// solves L[:begin, :begin] X = A[begin:end, :begin]^T. `rows_done` counts the
// finished rows of L.
template <class T>
bool FactorPanel(int64_t n, const T* a, T* l, int64_t begin, int64_t end, T* x,
                 Progress& rows_done) {
  constexpr int64_t kBlock = kLanes<T>, kWidth = kPanelWidth<T>;
  const auto extent = [&](int64_t i) { return std::min(kBlock, end - i); };
  const Triangle<T> factor{l, n, 1};
  bool ok = true;
  for (int64_t j = 0; j < end; j += kBlock) {
    const int64_t top = std::max(j, begin);
    T* const lanes = x + (top - begin);
    const int64_t vectors = gemm::CeilDiv(end - top, kBlock);
    for (int64_t i = top; i < end; i += kBlock) {
      LoadTransposed<T>(a + i * n + j, n, extent(i), extent(j), 1,
                        x + j * kWidth + (i - begin));
    }
    if (j < begin) {
      rows_done.Await(j + kBlock);
      for (int64_t k = j; k < j + kBlock; k += kTileRows<T>) {
        SolveTile(factor.From(k, 0), k, x, kWidth, vectors);
      }
    } else {
      T* const corner = lanes + j * kWidth;
      // These rows of L are the panel's own lanes, which are padded.
      for (int64_t k = 0; j > 0 && k < extent(j); k += kTileRows<T>) {
        Substitute<T>({lanes + k, 1, kWidth}, j, lanes, kWidth, vectors,
                      corner + k * kWidth, Finish::kUpdate);
      }
      ok &= FactorBlock(corner, extent(j), l + j * n + j, n);
      rows_done.Reach(j + kBlock);
      for (int64_t k = 0; vectors > 1 && k < kBlock; k += kTileRows<T>) {
        SolveTile(factor.From(j + k, j), k, corner + kBlock, kWidth,
                  vectors - 1);
      }
    }
    for (int64_t i = std::max(j + kBlock, begin); i < end; i += kBlock) {
      StoreTransposed(x + j * kWidth + (i - begin), extent(i), l + i * n + j,
                      n);
    }
  }
  for (int64_t i = begin; i < end; ++i) {
    const int64_t written = std::min(n, gemm::RoundUp(i + 1, kBlock));
    std::fill(l + i * n + written, l + (i + 1) * n, 0);
  }
  return ok;
}

template <class T>
double FactorNanoseconds(int64_t order) {
  const double n = order;
  return Nanoseconds<T>(n * n * n / 6, n * n);
}

template <class T>
bool FactorBlocked(const Context& ctx, int64_t n, const T* a, T* l) {
  const Panels<T> panels{n};
  const int64_t threads = panels.ThreadsInTurn(ctx);
  const Scratch<T> x(threads * panels.elements_each());
  std::atomic<bool> ok = true;
  Progress rows_done;
  ForPanelsInTurn(ctx, threads, panels.count, [&](int64_t p, int thread) {
    if (!FactorPanel(n, a, l, panels.Begin(p), panels.End(p),
                     &x[thread * panels.elements_each()], rows_done)) {
      ok = false;
    }
  });
  return ok;
}

template <class T>
HWY_NOINLINE bool FactorSmall(int64_t n, const T* a, T* l) {
  HWY_ALIGN T columns[kLanes<T> * kPanelWidth<T>];
  LoadTransposed<T>(a, n, n, n, 1, columns);
  return FactorBlock(columns, n, l, n);
}

template <class T>
HWY_INLINE bool FactorOne(const Context& ctx, int64_t n, const T* a, T* l) {
  if (n <= kMaxUnrolled) return kUnrolled<T>[n - 1].one(a, l);
  return n <= kLanes<T> ? FactorSmall(n, a, l) : FactorBlocked(ctx, n, a, l);
}

template <class T>
HWY_NOINLINE bool FactorBatch(const Context& ctx, Squares size, const T* a,
                              T* l) {
  const int64_t n = size.n, step = n * n;
  const int64_t grouped =
      n <= kMaxOrderInLanes ? CountInGroups<T>(size.count) : 0;
  const double nanoseconds = FactorNanoseconds<T>(n);
  std::atomic<bool> ok = true;
  ForGroups<T>(ctx, grouped, nanoseconds, [&](int64_t begin, int64_t end) {
    if (!FactorGroups(end - begin, n, a + begin * step, l + begin * step)) {
      ok = false;
    }
  });
  ForMatrices(ctx, grouped, size.count, nanoseconds + 10 * n,
              [&](const Context& own, int64_t i) {
                if (!FactorOne(own, n, a + i * step, l + i * step)) ok = false;
              });
  return ok;
}

}  // namespace

template <class T>
bool Cholesky(const Context& ctx, Squares size, const T* a, T* l) {
  if (size.n == 0) return true;
  return size.count == 1 ? FactorOne(ctx, size.n, a, l)
                         : FactorBatch(ctx, size, a, l);
}

}  // namespace doppio::kernels::HWY_NAMESPACE::linalg
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

template <class T>
bool cpu::TryCholesky(const Context& ctx, Squares size, const T* a, T* l) {
  return DOPPIO_DISPATCH(ctx, linalg::Cholesky<T>)(ctx, size, a, l);
}

template bool cpu::TryCholesky(const Context&, Squares, const float*, float*);
template bool cpu::TryCholesky(const Context&, Squares, const double*, double*);

}  // namespace doppio::kernels
#endif
