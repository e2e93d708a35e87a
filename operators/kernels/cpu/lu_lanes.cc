// Gaussian elimination of small real systems across the lanes. Each lane pivots
// for itself, by exchanging rows under a mask.

#include "doppio/operators/kernels/lu_lanes.h"

#include <algorithm>
#include <limits>

#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/cpu/targets.h"
#include "doppio/operators/kernels/lu_condition.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/lu_lanes.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/numbers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::linalg {
namespace {

// Larger matrices are solved sooner one by one. The more lanes share a group's
// n^3 operations, the later that is.
template <class T>
constexpr int64_t kMostOrder = kLanes<T> >= 16  ? 62
                               : kLanes<T> >= 8 ? 50
                                                : 40;

// A group of matrices, which become their factors. The scaling and the test are
// those of lu_condition.h. A method's kN is the order, or 0 if that is not a
// constant. Only the usual path is built for each order, as that takes room.
template <class T>
struct LaneFactors {
  using V = Vector<T>;
  using Mask = hn::Mask<Tag<T>>;

  template <int kN = 0>
  HWY_INLINE int order() const {
    return kN ? kN : any_order;
  }
  static HWY_INLINE V Set(T value) { return hn::Set(Tag<T>(), value); }

  static HWY_INLINE V Power(V x) { return PowerBelow<T>(x); }

  template <int kN>
  void Equilibrate() {
    const int n = order<kN>();
    V* const a = entries;
    for (int64_t j = 0; j < n; ++j) column_scales[j] = Set(0);
    V least = Set(std::numeric_limits<T>::infinity()), most = Set(0);
    for (int64_t i = 0; i < n; ++i) {
      V largest = Set(0);
      for (int64_t j = 0; j < n; ++j) {
        const V size = hn::Abs(a[i * n + j]);
        largest = hn::Max(largest, size);
        column_scales[j] = hn::Max(column_scales[j], size);
      }
      row_scales[i] = largest;
      least = hn::Min(least, largest);
      most = hn::Max(most, largest);
    }
    for (int64_t j = 0; j < n; ++j) least = hn::Min(least, column_scales[j]);
    well_scaled =
        hn::And(most <= least * Set(kMostSpread),
                hn::And(most <= Set(kMostSize), most >= Set(1 / kMostSize)));
    scaled = !hn::AllTrue(Tag<T>(), well_scaled);
    if (scaled) Rescale();
  }

  // The scales come in as the largest entries of their lines.
  HWY_NOINLINE void Rescale() {
    const int n = order();
    V* const a = entries;
    const hn::RebindToSigned<Tag<T>> integers;
    constexpr int kFractionBits = std::numeric_limits<T>::digits - 1;
    auto excess = hn::Zero(integers);
    for (int64_t i = 0; i < n; ++i) {
      excess += hn::ShiftRight<kFractionBits>(
          hn::BitCast(integers, Power(row_scales[i])) -
          hn::BitCast(integers, Power(column_scales[i])));
    }
    V roots[kMostOrder<T>];
    for (int64_t i = 0; i < n; ++i) roots[i] = hn::Sqrt(hn::Abs(a[i * n + i]));
    Mask unbounded = hn::FirstN(Tag<T>(), 0);
    for (int64_t i = 0; i < n; ++i) {
      for (int64_t j = 0; j < n; ++j) {
        unbounded = hn::Or(
            unbounded, hn::Abs(a[i * n + j]) > Set(2) * roots[i] * roots[j]);
      }
    }
    const Mask rows_first = hn::And(
        unbounded, hn::RebindMask(Tag<T>(), excess < hn::Zero(integers)));
    // Columns that go first, then all rows, and then all columns.
    for (int64_t j = 0; j < n; ++j) {
      const V size = hn::IfThenElse(unbounded, column_scales[j], roots[j]);
      column_scales[j] =
          hn::IfThenElse(rows_first, Set(1), Set(1) / Power(size));
    }
    for (int64_t i = 0; i < n; ++i) {
      V largest = Set(0);
      for (int64_t j = 0; j < n; ++j) {
        largest = hn::Max(largest, hn::Abs(a[i * n + j]) * column_scales[j]);
      }
      row_scales[i] =
          hn::IfThenElse(well_scaled, Set(1), Set(1) / Power(largest));
    }
    ScaleRows(row_scales, n, a);
    for (int64_t j = 0; j < n; ++j) {
      V largest = Set(0);
      for (int64_t i = 0; i < n; ++i) {
        largest = hn::Max(largest, hn::Abs(a[i * n + j]));
      }
      column_scales[j] =
          hn::IfThenElse(well_scaled, Set(1), Set(1) / Power(largest));
      for (int64_t i = 0; i < n; ++i) a[i * n + j] *= column_scales[j];
    }
  }

  HWY_NOINLINE void ScaleRows(const V* scales, int64_t m, V* x) const {
    const int n = order();
    for (int64_t i = 0; i < n; ++i) {
      for (int64_t j = 0; j < m; ++j) x[i * m + j] *= scales[i];
    }
  }

  // Exchanges row k of m columns with the row of its pivot.
  template <int kN>
  HWY_INLINE void SwapRows(int64_t k, int64_t m, V* x) const {
    const int n = order<kN>();
    if (hn::AllTrue(Tag<T>(), pivots[k] == Set(k))) return;
    for (int64_t i = k + 1; i < n; ++i) {
      const Mask chosen = pivots[k] == Set(i);
      if (kN == 0 && hn::AllFalse(Tag<T>(), chosen)) continue;
      for (int64_t j = 0; j < m; ++j) {
        const V upper = x[k * m + j], lower = x[i * m + j];
        x[k * m + j] = hn::IfThenElse(chosen, lower, upper);
        x[i * m + j] = hn::IfThenElse(chosen, upper, lower);
      }
    }
  }

  // Each entry is finished by one sum of products, which stays in a register.
  template <int kN>
  void Factor() {
    const int n = order<kN>();
    V* const a = entries;
    For<kN>(0, n, [&](int k) DOPPIO_INLINE_LAMBDA {
      V largest = Set(0), pivot = Set(k);
      ReduceRows<kN>(
          Terms<V>{a, n, 1, a + k, n, k}, k, n,
          [&](int i) DOPPIO_INLINE_LAMBDA { return a[i * n + k]; },
          [&](int i, V entry) DOPPIO_INLINE_LAMBDA {
            a[i * n + k] = entry;
            pivot = hn::IfThenElse(hn::Abs(entry) > largest, Set(i), pivot);
            largest = hn::Max(largest, hn::Abs(entry));
          });
      pivots[k] = pivot;
      SwapRows<kN>(k, n, a);
      const V inverse = inverses[k] = Set(1) / a[k * n + k];
      ReduceRows<kN>(
          Terms<V>{a, 1, n, a + k * n, 1, k}, k + 1, n,
          [&](int j) DOPPIO_INLINE_LAMBDA { return a[k * n + j]; },
          [&](int j, V entry) DOPPIO_INLINE_LAMBDA {
            a[k * n + j] = entry;
            a[j * n + k] *= inverse;
          });
    });
  }

  // X becomes (L U)^-1 X or (L U)^-T X.
  template <int kN, bool kAdjoint>
  HWY_INLINE void Substitute(int64_t m, V* x) const {
    const int n = order<kN>();
    V* const a = entries;
    const int64_t down = kAdjoint ? 1 : n, across = kAdjoint ? n : 1;
    for (int64_t i = 0; i < n; ++i) {
      for (int64_t j = 0; j < m; ++j) {
        V sum = x[i * m + j];
        for (int64_t k = 0; k < i; ++k) {
          sum = hn::NegMulAdd(a[i * down + k * across], x[k * m + j], sum);
        }
        x[i * m + j] = kAdjoint ? sum * inverses[i] : sum;
      }
    }
    for (int64_t i = n - 1; i >= 0; --i) {
      for (int64_t j = 0; j < m; ++j) {
        V sum = x[i * m + j];
        for (int64_t k = n - 1; k > i; --k) {
          sum = hn::NegMulAdd(a[i * down + k * across], x[k * m + j], sum);
        }
        x[i * m + j] = kAdjoint ? sum : sum * inverses[i];
      }
    }
  }

  // X becomes A^-1 X or A^-T X.
  template <int kN>
  HWY_INLINE void Solve(bool adjoint, int64_t m, V* x) const {
    const int n = order<kN>();
    if (scaled) ScaleRows(adjoint ? column_scales : row_scales, m, x);
    for (int64_t k = 0; !adjoint && k < n; ++k) SwapRows<kN>(k, m, x);
    if (adjoint) {
      Substitute<kN, true>(m, x);
    } else {
      Substitute<kN, false>(m, x);
    }
    for (int64_t k = n - 1; adjoint && k >= 0; --k) SwapRows<kN>(k, m, x);
    if (scaled) ScaleRows(adjoint ? row_scales : column_scales, m, x);
  }

  HWY_NOINLINE void SolveAny(bool adjoint, int64_t m, V* x) const {
    Solve<0>(adjoint, m, x);
  }

  // Corrects the solutions of the scaled lanes. `r` comes in as B.
  HWY_NOINLINE void Refine(bool adjoint, int64_t m, const V* original, V* r,
                           V* x) const {
    const int n = order();
    const int64_t down = adjoint ? 1 : n, across = adjoint ? n : 1;
    for (int64_t i = 0; i < n; ++i) {
      for (int64_t j = 0; j < m; ++j) {
        V sum = r[i * m + j];
        for (int64_t k = 0; k < n; ++k) {
          sum =
              hn::NegMulAdd(original[i * down + k * across], x[k * m + j], sum);
        }
        r[i * m + j] = sum;
      }
    }
    SolveAny(adjoint, m, r);
    for (int64_t e = 0; e < n * m; ++e) {
      x[e] = hn::IfThenElse(hn::AndNot(well_scaled, hn::IsFinite(r[e])),
                            x[e] + r[e], x[e]);
    }
  }

  // The root of the sum of the squares over n - 1, before Factor.
  template <int kN>
  V TypicalValue() const {
    const int n = order<kN>();
    V total = Set(0);
    for (int i = 0; i < n; ++i) {
      V row = Set(0);
      for (int j = 0; j < n; ++j) {
        row = hn::MulAdd(entries[i * n + j], entries[i * n + j], row);
      }
      total += row;
    }
    return hn::Sqrt(total * Set(T{1} / std::max(n - 1, 1)));
  }

  // Whether all lanes are sure to pass the test, which takes longer. The least
  // singular value is at least |det| / typical^(n - 1), and with partial
  // pivoting the noise is less than 2^n n typical.
  template <int kN>
  bool AreClearlyRegular(V typical) const {
    const int n = order<kN>();
    V excess = Set(NoiseMargin<T>(n) * n * static_cast<T>(int64_t{1} << n));
    for (int k = 0; k < n; ++k) excess *= typical * inverses[k];
    return hn::AllTrue(Tag<T>(), hn::Abs(excess) < Set(1));
  }

  HWY_NOINLINE Mask IsRegular() const {
    const int n = order();
    V* const a = entries;
    V x[kMostOrder<T>], y[kMostOrder<T>];
    for (int64_t i = 0; i < n; ++i) x[i] = Set(ProbeEntry(i));
    Substitute<0, false>(1, x);
    V largest = Set(0), signal = Set(0), noise = Set(0);
    for (int64_t i = 0; i < n; ++i) largest = hn::Max(largest, hn::Abs(x[i]));
    const V inverse = Set(1) / largest;
    for (int64_t i = 0; i < n; ++i) y[i] = x[i] *= inverse;
    Substitute<0, true>(1, y);
    for (int64_t k = 0; k < n; ++k) {
      V left = y[k] * y[k], right = a[k * n + k] * x[k];
      right *= right;
      for (int64_t i = k + 1; i < n; ++i) {
        const V l = y[i] * a[i * n + k], u = a[k * n + i] * x[i];
        left = hn::MulAdd(l, l, left);
        right = hn::MulAdd(u, u, right);
      }
      noise = hn::MulAdd(left, right, noise);
      signal = hn::MulAdd(x[k], x[k], signal);
    }
    return noise * Set(NoiseMargin<T>(n) * NoiseMargin<T>(n)) < signal * signal;
  }

  const int any_order;
  V* const entries;
  bool scaled;
  Mask well_scaled;
  V row_scales[kMostOrder<T>], column_scales[kMostOrder<T>];
  V pivots[kMostOrder<T>];
  V inverses[kMostOrder<T>];  // 1 / U[k, k].
};

// The group that starts at system `first`. With no B it is the identity.
template <class T>
HWY_NOINLINE void LoadSystems(const Systems& s, int64_t first, int64_t end,
                              const T* a, const T* b, Vector<T>* matrices,
                              Vector<T>* columns) {
  const Group<T> as(first, end - first,
                    [&](int64_t k) { return s.AOffset(k); });
  LoadGroup(a, as, s.n * s.n, matrices);
  if (b) {
    const Group<T> bs(first, end - first,
                      [&](int64_t k) { return s.BOffset(k); });
    return LoadGroup(b, bs, s.n * s.m, columns);
  }
  for (int64_t e = 0; e < s.n * s.m; ++e) columns[e] = hn::Zero(Tag<T>());
  for (int64_t k = 0; k < s.m; ++k) columns[k * s.m + k] = hn::Set(Tag<T>(), 1);
}

template <class T, int kN>
void SolveGroups(const Systems& s, bool adjoint, int64_t begin, int64_t end,
                 const T* a, const T* b, T* x, int32_t* info) {
  const Tag<T> d;
  const int64_t n = kN ? kN : s.n, m = s.m;
  const Scratch<Vector<T>> entries(GroupVectors<T>(n * n));
  const Scratch<Vector<T>> columns(GroupVectors<T>(n * m));
  const Scratch<Vector<T>> original(GroupVectors<T>(n * n));
  const Scratch<Vector<T>> residual(GroupVectors<T>(n * m));
  LaneFactors<T> lu{static_cast<int>(n), entries.data()};
  for (int64_t i = begin; i < end; i += kLanes<T>) {
    LoadSystems(s, i, end, a, b, entries.data(), columns.data());
    lu.template Equilibrate<kN>();
    const Vector<T> typical = lu.template TypicalValue<kN>();
    lu.template Factor<kN>();
    if (m == 1) {
      lu.template Solve<kN>(adjoint, 1, columns.data());
    } else {
      lu.SolveAny(adjoint, m, columns.data());
    }
    if (lu.scaled) {
      LoadSystems(s, i, end, a, b, original.data(), residual.data());
      lu.Refine(adjoint, m, original.data(), residual.data(), columns.data());
    }
    StoreGroup(columns.data(), Group<T>::Packed(end - i, n * m), n * m,
               x + s.XOffset(i));
    if (lu.template AreClearlyRegular<kN>(typical)) continue;
    T flags[kLanes<T>];
    hn::StoreU(hn::IfThenElseZero(lu.IsRegular(), hn::Set(d, 1)), d, flags);
    for (int64_t k = i; k < std::min(end, i + kLanes<T>); ++k) {
      if (flags[k - i] == 0) internal::RejectSystem(s, k, a, x, info);
    }
  }
}

}  // namespace

template <class T>
int64_t SystemsInLanes(const Systems& s) {
  return std::max(s.n, s.m) <= kMostOrder<T> ? CountInGroups<T>(s.batch.size())
                                             : 0;
}

template <class T>
int64_t SolveInLanes(const Context& ctx, const Systems& s, bool adjoint,
                     const T* a, const T* b, T* x, int32_t* info) {
  const int64_t count = SystemsInLanes<T>(s);
  if (count == 0) return 0;
  const double nanoseconds =
      5 + s.n * (s.n + 8.0) * (s.n + s.m) / 3 / kLanes<T>;
  constexpr decltype(&SolveGroups<T, 0>) kByOrder[] = {
      SolveGroups<T, 0>, SolveGroups<T, 0>, SolveGroups<T, 2>,
      SolveGroups<T, 3>, SolveGroups<T, 4>, SolveGroups<T, 5>,
      SolveGroups<T, 6>};
  const auto solve = kByOrder[s.n < std::ssize(kByOrder) ? s.n : 0];
  ForGroups<T>(ctx, count, nanoseconds, [&](int64_t begin, int64_t end) {
    solve(s, adjoint, begin, end, a, b, x, info);
  });
  return count;
}

}  // namespace doppio::kernels::HWY_NAMESPACE::linalg
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

template <class T>
int64_t internal::SystemsInLanes(const Context& ctx, const Systems& systems) {
  return DOPPIO_DISPATCH(ctx, linalg::SystemsInLanes<T>)(systems);
}

template <class T>
int64_t internal::SolveInLanes(const Context& ctx, const Systems& systems,
                               bool adjoint, const T* a, const T* b, T* x,
                               int32_t* info) {
  return DOPPIO_DISPATCH(ctx, linalg::SolveInLanes<T>)(ctx, systems, adjoint, a,
                                                       b, x, info);
}

#define DOPPIO_INSTANTIATE(T)                                                 \
  template decltype(internal::SystemsInLanes<T>) internal::SystemsInLanes<T>; \
  template decltype(internal::SolveInLanes<T>) internal::SolveInLanes<T>
DOPPIO_INSTANTIATE(float);
DOPPIO_INSTANTIATE(double);

}  // namespace doppio::kernels
#endif
