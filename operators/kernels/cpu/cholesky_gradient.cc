// The gradient of a real Cholesky factorization, in 2 n^3 / 3 operations.
//
// dA is the one symmetric S for which S L and dL / 2 have the same lower
// triangle. So, from the last column to the first and for i >= j,
//
//   S[i, j] = (dL[i, j] / 2 - sum over k > j of S[i, k] L[k, j]) / L[j, j].
//
// This is back substitution with L^T, in which symmetry supplies the unknowns
// beyond the diagonal.

#include <array>
#include <memory>
#include <utility>

#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/cholesky.h"
#include "doppio/operators/kernels/cpu/targets.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/cholesky_gradient.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/linalg_panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::linalg {
namespace {

// Above this order, two groups are too large for the L1 cache to help.
constexpr int kMaxOrderInLanes = 28;

// Turns each lane's dL, in `s`, into dA.
template <int kN, class D>
HWY_INLINE void GradientLanes(D d, int n, const hn::Vec<D>* l, hn::Vec<D>* s) {
  using V = hn::Vec<D>;
  For<kN>(0, n, [&](int column) DOPPIO_INLINE_LAMBDA {
    const int j = n - 1 - column;
    const V inverse = hn::Set(d, 1) / l[j * n + j];
    const auto half = [&](int i) DOPPIO_INLINE_LAMBDA {
      return s[i * n + j] * hn::Set(d, 0.5);
    };
    const auto store = [&](int i, V sum) DOPPIO_INLINE_LAMBDA {
      s[i * n + j] = s[j * n + i] = sum * inverse;
    };
    // The terms that were found last come last.
    const Terms<V> terms{s + n - 1, n, -1, l + (n - 1) * n + j, -n, column};
    ReduceRows<kN>(terms, j + 1, n, half, store);
    ReduceRows<kN, 1>(terms, j, j + 1, half, store);
  });
}

template <class T, int kN>
void GradientTiny(const T* l, const T* dl, T* da) {
  const OneLane<T> d;
  hn::Vec<OneLane<T>> factor[kN * kN], s[kN * kN];
  For<kN * kN>(0, kN * kN, [&](int e) DOPPIO_INLINE_LAMBDA {
    factor[e] = hn::LoadU(d, l + e);
    s[e] = hn::LoadU(d, dl + e);
  });
  GradientLanes<kN>(d, kN, factor, s);
  For<kN * kN>(0, kN * kN, [&](int e) DOPPIO_INLINE_LAMBDA {
    hn::StoreU(s[e], d, da + e);
  });
}

template <class T, int kN>
void GradientFullGroups(int64_t groups, const T* l, const T* dl, T* da) {
  constexpr int64_t kStep = kLanes<T> * kN * kN;
  if constexpr (kLanes<T> > 1) {
    for (int64_t g = 0; g < groups; ++g) {
      Vector<T> factor[GroupVectors<T>(kN * kN)], s[GroupVectors<T>(kN * kN)];
      LoadFullGroup<kN>(l + g * kStep, factor);
      LoadFullGroup<kN>(dl + g * kStep, s);
      GradientLanes<kN>(Tag<T>(), kN, factor, s);
      StoreFullGroup<kN>(s, da + g * kStep);
    }
  }
}

template <class T>
struct Unrolled {
  void (*one)(const T* l, const T* dl, T* da);
  void (*full_groups)(int64_t groups, const T* l, const T* dl, T* da);
};

template <class T, int... kIndex>
constexpr auto UnrolledOrders(std::integer_sequence<int, kIndex...>) {
  return std::array{Unrolled<T>{GradientTiny<T, kIndex + 1>,
                                GradientFullGroups<T, kIndex + 1>}...};
}

template <class T>
constexpr auto kUnrolled =
    UnrolledOrders<T>(std::make_integer_sequence<int, kMaxUnrolled>());

template <class T>
void GradientGroups(int64_t count, int n, const T* l, const T* dl, T* da) {
  const int size = n * n;
  int64_t i = 0;
  if (n <= kMaxUnrolled) {
    kUnrolled<T>[n - 1].full_groups(count / kLanes<T>, l, dl, da);
    i = count - count % kLanes<T>;
    if (i == count) return;
  }
  const Scratch<Vector<T>> factor(GroupVectors<T>(size));
  const Scratch<Vector<T>> s(GroupVectors<T>(size));
  for (; i < count; i += kLanes<T>) {
    const auto group = Group<T>::Packed(count - i, size);
    LoadGroup(l + i * size, group, size, factor.data());
    LoadGroup(dl + i * size, group, size, s.data());
    GradientLanes<0>(Tag<T>(), n, factor.data(), s.data());
    StoreGroup(s.data(), group, size, da + i * size);
  }
}

// Copies the upper triangle of a block over its lower one.
template <class T>
HWY_INLINE void Mirror(Vector<T> (&v)[kLanes<T>]) {
  Vector<T> transposed[kLanes<T>];
  DOPPIO_UNROLL
  for (int i = 0; i < kLanes<T>; ++i) transposed[i] = v[i];
  TransposeSquare<T>(transposed);
  DOPPIO_UNROLL
  for (int i = 1; i < kLanes<T>; ++i) {
    v[i] = hn::IfThenElse(hn::FirstN(Tag<T>(), i), transposed[i], v[i]);
  }
}

// v = L^-T v, for a block of order n.
template <class T>
HWY_INLINE void SolveBlock(const T* l, int64_t stride, const T* inverses,
                           int64_t n, Vector<T> (&v)[kLanes<T>]) {
  const Tag<T> d;
  DOPPIO_UNROLL
  for (int k = kLanes<T> - 1; k >= 0; --k) {
    if (k >= n) continue;
    v[k] = v[k] * hn::Set(d, inverses[k]);
    DOPPIO_UNROLL
    for (int j = k - 1; j >= 0; --j) {
      v[j] = hn::NegMulAdd(hn::Set(d, l[k * stride + j]), v[k], v[j]);
    }
  }
}

// The symmetric S of order n for which S L has the lower triangle of scale * R.
// In registers, whole rows at a time are quicker than the recurrence:
// S = L^-T M L^-1, where M is symmetric with the lower triangle of L^T R.
// `r` may be `s`.
template <class T>
HWY_NOINLINE void GradientBlock(int64_t n, const T* l, int64_t l_stride,
                                const T* r, T scale, T* s, int64_t stride) {
  const Tag<T> d;
  Vector<T> v[kLanes<T>];
  T inverses[kLanes<T>] = {};
  DOPPIO_UNROLL
  for (int i = 0; i < kLanes<T>; ++i) v[i] = hn::Zero(d);
  DOPPIO_UNROLL
  for (int k = 0; k < kLanes<T>; ++k) {
    if (k >= n) break;
    inverses[k] = 1 / l[k * l_stride + k];
    const Vector<T> row =
        FirstLanes<T>(k + 1).Load(l + k * l_stride) * hn::Set(d, scale);
    DOPPIO_UNROLL
    for (int j = 0; j <= k; ++j) {
      v[j] = hn::MulAdd(hn::Set(d, r[k * stride + j]), row, v[j]);
    }
  }
  Mirror<T>(v);
  SolveBlock(l, l_stride, inverses, n, v);
  TransposeSquare<T>(v);
  SolveBlock(l, l_stride, inverses, n, v);
  Mirror<T>(v);
  const FirstLanes<T> part(n);
  DOPPIO_UNROLL
  for (int i = 0; i < kLanes<T>; ++i) {
    if (i < n) part.Store(v[i], s + i * stride);
  }
}

// The gradient of one large matrix. Each panel holds some columns of dA, and
// writes them and their mirror image from the diagonal up.
template <class T>
struct Blocked {
  static constexpr int64_t kBlock = kLanes<T>, kWidth = kPanelWidth<T>;

  int64_t n;
  const T *l, *dl;
  T* da;
  Panels<T> panels;
  Slivers<T> transposed_l;
  Progress* rows_done;  // For each panel, counted from the bottom.

  int64_t Extent(int64_t i) const { return std::min(kBlock, n - i); }

  // Substitutes in the block of rows at j, for `vectors` of the panel's lanes.
  void SubstituteBlock(int64_t j, T* lanes, int64_t vectors,
                       Finish finish) const {
    const int64_t below = n - j - kBlock;
    T* const last = lanes + (n - 1) * kWidth;
    for (int64_t i = below; i < below + kBlock; i += kTileRows<T>) {
      Substitute(transposed_l.Rows(i), finish == Finish::kSolve ? i : below,
                 last, -kWidth, vectors, last - i * kWidth, finish);
    }
  }

  void LoadRows(int64_t j, int64_t begin, int64_t end, T* lanes) const {
    for (int64_t i = begin; i < end; i += kBlock) {
      LoadTransposed<T>(dl + i * n + j, n, Extent(i), Extent(j), 0.5,
                        lanes + j * kWidth + (i - begin));
    }
  }

  // The square on the diagonal, where each row of blocks needs the mirror image
  // of those below it.
  void SolveSquare(int64_t begin, int64_t end, T* x) const {
    for (int64_t j = gemm::RoundUp(end, kBlock) - kBlock; j >= begin;
         j -= kBlock) {
      T* const lanes = x + (j - begin);
      T* const corner = lanes + j * kWidth;
      LoadRows(j, j, end, lanes);
      if (j + kBlock < end) {
        SubstituteBlock(j, lanes + kBlock, gemm::CeilDiv(end - j, kBlock) - 1,
                        Finish::kSolve);
      }
      for (int64_t i = j + kBlock; i < end; i += kBlock) {
        StoreTransposed(corner + (i - j), Extent(i), lanes + i * kWidth,
                        kWidth);
      }
      if (j + kBlock < n) SubstituteBlock(j, lanes, 1, Finish::kUpdate);
      StoreTransposed(corner, kBlock, corner, kWidth);
      GradientBlock<T>(Extent(j), l + j * n + j, n, corner, 1, corner, kWidth);
    }
    CopyRows(x + begin * kWidth, kWidth, end - begin, end - begin,
             da + begin * n + begin, n);
  }

  void SolvePanel(int64_t p, T* x) const {
    const int64_t begin = panels.Begin(p), end = panels.End(p);
    for (int64_t q = panels.count - 1; q > p; --q) {
      const int64_t i = panels.Begin(q);
      rows_done[q].Await(n - begin);
      CopyRows(da + i * n + begin, n, panels.End(q) - i, end - begin,
               x + i * kWidth, kWidth);
    }
    SolveSquare(begin, end, x);
    for (int64_t j = begin - kBlock; j >= 0; j -= kBlock) {
      LoadRows(j, begin, end, x);
      if (n >= kLeastPrefetched) {
        PrefetchColumn(dl + begin * n + std::max<int64_t>(0, j - kBlock), n,
                       end - begin);
        PrefetchColumn(da + begin * n + j, n, end - begin);
        for (int64_t k = begin; k < end; k += kBlock) {
          PrefetchColumn(da + j * n + k, n, kBlock);
        }
      }
      SubstituteBlock(j, x, gemm::CeilDiv(end - begin, kBlock), Finish::kSolve);
      for (int64_t i = begin; i < end; i += kBlock) {
        StoreTransposed(x + j * kWidth + (i - begin), Extent(i), da + i * n + j,
                        n);
      }
      rows_done[p].Reach(n - j);
      CopyRows(x + j * kWidth, kWidth, kBlock, end - begin, da + j * n + begin,
               n);
    }
  }
};

template <class T>
double GradientNanoseconds(int64_t order) {
  const double n = order;
  return Nanoseconds<T>(n * n * n / 3, 1.5 * n * n);
}

template <class T>
void GradientBlocked(const Context& ctx, int64_t n, const T* l, const T* dl,
                     T* da) {
  const Panels<T> panels{n};
  const int64_t threads = panels.ThreadsInTurn(ctx);
  const Triangle<T> transposed{l + n * n - 1, -1, -n};
  const int64_t packed_size = Slivers<T>::PackedSize(transposed, n);
  const Scratch<T> x(threads * panels.elements_each() + packed_size);
  T* const packed = x.data() + threads * panels.elements_each();
  const Scratch<Progress> rows_done(panels.count);
  std::uninitialized_default_construct_n(rows_done.data(), panels.count);
  const Blocked<T> work{n,
                        l,
                        dl,
                        da,
                        panels,
                        {transposed, n, packed_size ? packed : nullptr},
                        rows_done.data()};
  work.transposed_l.Pack(threads > 1 ? ctx : ctx.OneThread());
  ForPanelsInTurn(ctx, threads, panels.count, [&](int64_t turn, int thread) {
    work.SolvePanel(panels.count - 1 - turn,
                    &x[thread * panels.elements_each()]);
  });
}

template <class T>
HWY_INLINE void GradientOne(const Context& ctx, int64_t n, const T* l,
                            const T* dl, T* da) {
  if (n <= kMaxUnrolled) return kUnrolled<T>[n - 1].one(l, dl, da);
  if (n <= kLanes<T>) return GradientBlock<T>(n, l, n, dl, 0.5, da, n);
  GradientBlocked(ctx, n, l, dl, da);
}

template <class T>
HWY_NOINLINE void GradientBatch(const Context& ctx, Squares size, const T* l,
                                const T* dl, T* da) {
  const int64_t n = size.n, step = n * n;
  const int64_t grouped =
      n <= kMaxOrderInLanes ? CountInGroups<T>(size.count) : 0;
  const double nanoseconds = GradientNanoseconds<T>(n);
  ForGroups<T>(ctx, grouped, nanoseconds, [&](int64_t begin, int64_t end) {
    const int64_t at = begin * step;
    GradientGroups(end - begin, n, l + at, dl + at, da + at);
  });
  ForMatrices(ctx, grouped, size.count, nanoseconds + 10 * n,
              [&](const Context& own, int64_t i) {
                GradientOne(own, n, l + i * step, dl + i * step, da + i * step);
              });
}

}  // namespace

template <class T>
void CholeskyGradient(const Context& ctx, Squares size, const T* l, const T* dl,
                      T* da) {
  if (size.n == 0) return;
  if (size.count == 1) {
    GradientOne(ctx, size.n, l, dl, da);
  } else {
    GradientBatch(ctx, size, l, dl, da);
  }
}

}  // namespace doppio::kernels::HWY_NAMESPACE::linalg
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

template <class T>
void cpu::CholeskyGradient(const Context& ctx, Squares size, const T* l,
                           const T* dl, T* da) {
  DOPPIO_DISPATCH(ctx, linalg::CholeskyGradient<T>)(ctx, size, l, dl, da);
}

template void cpu::CholeskyGradient(const Context&, Squares, const float*,
                                    const float*, float*);
template void cpu::CholeskyGradient(const Context&, Squares, const double*,
                                    const double*, double*);

}  // namespace doppio::kernels
#endif
