// Eigh, SVD and QR of one small matrix in each vector lane. The first two use
// Jacobi's rotations, whose order does not depend on the data. A lane that has
// converged turns by exactly nothing while it waits for the others.

#include <algorithm>
#include <cmath>
#include <limits>

#include "doppio/operators/kernels/cpu/targets.h"
#include "doppio/operators/kernels/decompositions.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/decomposition_lanes.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/householder_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::linalg {
namespace {

// Convergence is quadratic, and takes about 4 to 12. A lane that has not
// converged after so many gives NaN.
constexpr int kMostSweeps = 60;

// A matrix is scaled so that its largest entry is near this, which centres the
// fourth powers in the tests for convergence in float's range.
constexpr double kWorkingSize = 0x1p20;

template <class T>
constexpr RealOf<T> kEpsilon = std::numeric_limits<RealOf<T>>::epsilon();

// The factor between a group's matrices and their working copies.
template <class T>
struct Scaling {
  HWY_INLINE explicit Scaling(const Range<T>& range)
      : power(PowerBelow<T>(range.largest)),
        inverse(Splat<T>(1) / power),
        poison(range.poison) {}

  HWY_INLINE Numbers<T> Working(Numbers<T> x) const {
    return Scaled(Scaled(x, inverse), Splat<T>(kWorkingSize));
  }
  HWY_INLINE Numbers<RealOf<T>> Restored(Reals<T> x) const {
    return {{hn::MulAdd(x * Splat<T>(1 / kWorkingSize), power, poison)}};
  }

  Reals<T> power, inverse, poison;
};

// The rotation of two columns that makes the Hermitian matrix [first, off;
// conj(off), second] diagonal, by an angle of at most 45 degrees.
template <class T>
struct Rotation {
  using V = Reals<T>;

  HWY_INLINE Rotation(Choice<T> turns, V first, V second, Numbers<T> off) {
    const V difference = second - first, square = Splat<T>(4) * Norm(off);
    const V adjacent = hn::Abs(difference) +
                       hn::Sqrt(hn::MulAdd(difference, difference, square));
    const V hypotenuse = hn::Sqrt(hn::MulAdd(adjacent, adjacent, square));
    const V two = hn::CopySignToAbs(Splat<T>(2), difference);
    cosine = hn::IfThenElse(turns, adjacent / hypotenuse, Splat<T>(1));
    sine = Scaled(off, hn::IfThenElseZero(turns, two / hypotenuse));
    shift = hn::IfThenElseZero(turns, two * Norm(off) / adjacent);
  }

  HWY_INLINE void Apply(Numbers<T>& x, Numbers<T>& y) const {
    const Numbers<T> old_x = x, old_y = y;
    x = NegConjMulAdd(sine, old_y, Scaled(old_x, cosine));
    y = MulAdd(sine, old_x, Scaled(old_y, cosine));
  }
  HWY_INLINE void Apply(const LaneMatrix<T>& a, int p, int q) const {
    for (int i = 0; i < a.rows; ++i) Apply(a(i, p), a(i, q));
  }

  V cosine;
  Numbers<T> sine;
  V shift;  // What moves from the first diagonal entry to the second.
};

// Calls visit(p, q) for all pairs p < q until it turns no lane in a whole
// sweep. Returns NaN for the lanes that still turn in the last sweep, and
// otherwise 0. The order is equivalent to going by rows, but successive pairs
// are disjoint, so their square roots overlap.
template <class T, int kN, class Visit>
HWY_INLINE Reals<T> Sweep(int n, const Visit& visit) {
  const Tag<RealOf<T>> d;
  for (int sweep = 1;; ++sweep) {
    Choice<T> turned = hn::FirstN(d, 0);
    For<2 * kN>(1, 2 * n - 2, [&](int sum) DOPPIO_INLINE_LAMBDA {
      For<kN>(std::max(0, sum - n + 1), (sum + 1) / 2,
              [&](int p) DOPPIO_INLINE_LAMBDA {
                turned = hn::Or(turned, visit(p, sum - p));
              });
    });
    if (hn::AllFalse(d, turned) || sweep == kMostSweeps) {
      return hn::IfThenElseZero(turned, Splat<T>(NAN));
    }
  }
}

// Sorts the keys, stably and ascending, and with them the columns of A and B.
template <class T>
HWY_INLINE void SortColumns(int n, Numbers<RealOf<T>>* keys,
                            const LaneMatrix<T>& a, const LaneMatrix<T>& b) {
  for (int last = 1; last < n; ++last) {
    for (int j = last; j > 0; --j) {
      const Choice<T> swap = Re(keys[j]) < Re(keys[j - 1]);
      if (hn::AllFalse(Tag<RealOf<T>>(), swap)) break;
      SwapIf(swap, keys[j - 1], keys[j]);
      for (int i = 0; i < a.rows; ++i) SwapIf(swap, a(i, j - 1), a(i, j));
      for (int i = 0; i < b.rows; ++i) SwapIf(swap, b(i, j - 1), b(i, j));
    }
  }
}

// Makes the largest entry of each column of U real and positive. The columns of
// `other` get the conjugate factor.
template <class T>
HWY_INLINE void FixPhases(const LaneMatrix<T>& u, const LaneMatrix<T>& other,
                          Reals<T> poison) {
  using V = Reals<T>;
  const Numbers<T> poisons = FromParts<T>(poison, poison);
  for (int j = 0; j < u.cols; ++j) {
    V largest = Splat<T>(0), place = largest;
    Numbers<T> entry = Broadcast(T(0));
    for (int i = 0; i < u.rows; ++i) {
      const V size = kIsComplex<T> ? Norm(u(i, j)) : Size(u(i, j));
      entry = Select(size > largest, u(i, j), entry);
      place = hn::IfThenElse(size > largest, Splat<T>(i), place);
      largest = hn::Max(largest, size);
    }
    const Numbers<T> phase =
        kIsComplex<T> ? Scaled(entry, Splat<T>(1) / hn::Sqrt(largest))
                      : FromReals<T>(hn::CopySignToAbs(Splat<T>(1), Re(entry)));
    for (int i = 0; i < u.rows; ++i) {
      const Numbers<T> x = ConjMulAdd(phase, u(i, j), poisons);
      u(i, j) = FromParts<T>(
          Re(x), hn::IfThenElse(place == Splat<T>(i), poison, Im(x)));
    }
    for (int i = 0; i < other.rows; ++i) {
      other(i, j) = MulAdd(phase, other(i, j), poisons);
    }
  }
}

// Rotates the lower triangle of A from both sides until it is diagonal. V may
// have no rows.
template <class T, int kN>
HWY_INLINE Reals<T> Diagonalize(const LaneMatrix<T> a, const LaneMatrix<T> v) {
  const int n = a.rows;
  return Sweep<T, kN>(n, [&](int p, int q) DOPPIO_INLINE_LAMBDA {
    const Reals<T> first = Re(a(p, p)), second = Re(a(q, q));
    const Choice<T> turns =
        Norm(a(q, p)) > hn::MulAdd(hn::Abs(first * second),
                                   Splat<T>(kEpsilon<T> * kEpsilon<T>),
                                   Splat<T>(internal::kLeastSquare<RealOf<T>>));
    if (hn::AllFalse(Tag<RealOf<T>>(), turns)) return turns;
    const Rotation<T> rotation(turns, first, second, Conj(a(q, p)));
    a(p, p) = FromReals<T>(first - rotation.shift);
    a(q, q) = FromReals<T>(second + rotation.shift);
    a(q, p) = Select(turns, Broadcast(T(0)), a(q, p));
    for (int k = 0; k < p; ++k) {
      Numbers<T> x = Conj(a(p, k)), y = Conj(a(q, k));
      rotation.Apply(x, y);
      a(p, k) = Conj(x);
      a(q, k) = Conj(y);
    }
    for (int k = p + 1; k < q; ++k) {
      Numbers<T> y = Conj(a(q, k));
      rotation.Apply(a(k, p), y);
      a(q, k) = Conj(y);
    }
    for (int k = q + 1; k < n; ++k) rotation.Apply(a(k, p), a(k, q));
    rotation.Apply(v, p, q);
    return turns;
  });
}

// kN is the order, or 0 if that is not a constant.
template <class T, int kN>
void EighGroups(int any_order, int64_t begin, int64_t end, const T* all_a,
                RealOf<T>* all_w, T* all_v) {
  const int n = kN ? kN : any_order;
  const LaneArray<T> entries(n * n), vectors(n * n);
  const LaneArray<RealOf<T>> w(n);
  Numbers<T> registers[std::max(2 * kN * kN, 1)];
  const LaneMatrix<T> given{entries.data(), n, n};
  const LaneMatrix<T> a{kN ? registers : entries.data(), n, n};
  const LaneMatrix<T> v{kN ? registers + n * n : vectors.data(),
                        kN || all_v ? n : 0, n};
  const LaneMatrix<T> none{nullptr, 0, n};
  for (int64_t first = begin; first < end; first += kNumbers<T>) {
    entries.Load(all_a, first, end);
    Range<T> range;
    for (int i = 0; i < n; ++i) {
      given(i, i) = FromReals<T>(Re(given(i, i)));
      for (int j = 0; j <= i; ++j) range.Add(given(i, j));
    }
    Scaling<T> scaling(range);
    for (int i = 0; i < n; ++i) {
      for (int j = 0; j <= i; ++j) a(i, j) = scaling.Working(given(i, j));
    }
    SetIdentity(v);
    scaling.poison += Diagonalize<T, kN>(a, v);
    for (int i = 0; i < n; ++i) w[i] = scaling.Restored(Re(a(i, i)));
    SortColumns(n, w.data(), v, none);
    w.Store(all_w, first, end);
    if (!all_v) continue;
    FixPhases(v, none, scaling.poison);
    for (int e = 0; e < kN * kN; ++e) vectors[e] = v.data[e];
    vectors.Store(all_v, first, end);
  }
}

// Rotates the columns of the tall A until they are orthogonal, and gives their
// squared lengths. V may have no rows.
template <class T, int kN>
HWY_INLINE Reals<T> Orthogonalize(const LaneMatrix<T> a, const LaneMatrix<T> v,
                                  Reals<T>* squares) {
  using V = Reals<T>;
  using R = RealOf<T>;
  const R tolerance = kEpsilon<T> * (1 + std::sqrt(static_cast<R>(a.rows)) / 2);
  // A column that ought to vanish would go on shrinking.
  const V least = Splat<T>(sizeof(R) == 4 ? 0x1p-36 : 0x1p-200);
  for (int j = 0; j < a.cols; ++j) {
    squares[j] = Splat<T>(0);
    for (int i = 0; i < a.rows; ++i) squares[j] += Norm(a(i, j));
  }
  return Sweep<T, kN>(a.cols, [&](int p, int q) DOPPIO_INLINE_LAMBDA {
    Numbers<T> off = Broadcast(T(0));
    for (int i = 0; i < a.rows; ++i) off = ConjMulAdd(a(i, p), a(i, q), off);
    const Choice<T> turns = hn::And(
        Norm(off) > Splat<T>(tolerance * tolerance) * squares[p] * squares[q],
        hn::Min(squares[p], squares[q]) > least);
    if (hn::AllFalse(Tag<R>(), turns)) return turns;
    const Rotation<T> rotation(turns, squares[p], squares[q], off);
    V first = Splat<T>(0), second = first;
    for (int i = 0; i < a.rows; ++i) {
      Numbers<T> x = a(i, p), y = a(i, q);
      rotation.Apply(x, y);
      first += Norm(a(i, p) = x);
      second += Norm(a(i, q) = y);
    }
    squares[p] = hn::IfThenElse(turns, first, squares[p]);
    squares[q] = hn::IfThenElse(turns, second, squares[q]);
    rotation.Apply(v, p, q);
    return turns;
  });
}

// With orthogonal columns A V = U S. Dividing them by S would fail where a
// value vanishes, so U comes from their QR. A wide matrix is taken transposed.
// kN is the order of a square one, or 0.
template <class T, int kN>
void SvdGroups(Matrices size, int64_t begin, int64_t end, const T* all_a,
               T* all_u, RealOf<T>* all_s, T* all_vh) {
  const int m = kN ? kN : size.rows, n = kN ? kN : size.cols;
  const int k = std::min(m, n);
  const bool wide = m < n, vectors = all_u || all_vh;
  const LaneArray<T> entries(m * n), us(m * k), vhs(k * n);
  const LaneArray<RealOf<T>> s(k);
  Numbers<T> registers[std::max(3 * kN * kN, 1)];
  const LaneMatrix<T> whole{kN ? registers : entries.data(), m, n};
  const LaneMatrix<T> u{kN ? registers + m * n : us.data(), m, k};
  const LaneMatrix<T> vh{kN ? registers + 2 * m * n : vhs.data(), k, n};
  const LaneMatrix<T> a = wide ? whole.t() : whole, left = wide ? vh.t() : u;
  const LaneMatrix<T> right =
      Block(wide ? u : vh.t(), 0, 0, kN || vectors ? k : 0, k);
  for (int64_t first = begin; first < end; first += kNumbers<T>) {
    entries.Load(all_a, first, end);
    Range<T> range;
    for (int e = 0; e < m * n; ++e) range.Add(entries[e]);
    Scaling<T> scaling(range);
    for (int e = 0; e < m * n; ++e) whole.data[e] = scaling.Working(entries[e]);
    SetIdentity(right);
    Reals<T> squares[kN ? kN : kMostLaneOrder];
    scaling.poison += Orthogonalize<T, kN>(a, right, squares);
    for (int j = 0; j < k; ++j) s[j] = {{hn::Neg(hn::Sqrt(squares[j]))}};
    SortColumns(k, s.data(), a, right);
    for (int j = 0; j < k; ++j) s[j] = scaling.Restored(hn::Abs(Re(s[j])));
    s.Store(all_s, first, end);
    if (!vectors) continue;
    if constexpr (kN > 0) {
      HouseholderQr(a, left);
    } else {
      HouseholderQrOfAnySize(a, left);
    }
    for (int e = 0; kIsComplex<T> && e < k * k; ++e) {
      right.data[e] = Conj(right.data[e]);
    }
    FixPhases(u, vh.t(), scaling.poison);
    for (int e = 0; e < kN * kN; ++e) {
      us[e] = u.data[e];
      vhs[e] = vh.data[e];
    }
    us.Store(all_u, first, end);
    vhs.Store(all_vh, first, end);
  }
}

// Each column is scaled for itself, which changes neither Q nor any rounding.
template <class T>
void QrGroups(Matrices size, int64_t begin, int64_t end, const T* all_a,
              T* all_q, T* all_r) {
  const int m = size.rows, n = size.cols, k = std::min(m, n);
  const LaneArray<T> entries(m * n), q(m * k), r(k * n);
  const Scratch<Reals<T>> powers(n);
  const LaneMatrix<T> a{entries.data(), m, n};
  for (int64_t first = begin; first < end; first += kNumbers<T>) {
    entries.Load(all_a, first, end);
    Reals<T> poison = Splat<T>(0);
    for (int j = 0; j < n; ++j) {
      Range<T> range;
      for (int i = 0; i < m; ++i) range.Add(a(i, j));
      poison += range.poison;
      powers[j] = PowerBelow<T>(range.largest);
      const Reals<T> inverse = Splat<T>(1) / powers[j];
      for (int i = 0; i < m; ++i) a(i, j) = Scaled(a(i, j), inverse);
    }
    HouseholderQrOfAnySize<T>(a, {q.data(), m, all_q ? k : 0});
    const Numbers<T> poisons = FromParts<T>(poison, poison);
    for (int i = 0; i < k; ++i) {
      for (int j = 0; j < i; ++j) r[i * n + j] = poisons;
      for (int j = i; j < n; ++j) {
        const Reals<T> factor = hn::CopySignToAbs(powers[j], Re(a(i, i)));
        r[i * n + j] = Add(Scaled(a(i, j), factor), poisons);
      }
    }
    r.Store(all_r, first, end);
    for (int e = 0; all_q && e < m * k; ++e) q[e] = Add(q[e], poisons);
    q.Store(all_q, first, end);
  }
}

// Geometry's orders are built without loops, for the real types.
template <class T>
constexpr int Unrolled(int order) {
  return kIsComplex<T> || kNumbers<T> == 1 ? 0 : order;
}

// The cost of a complex multiply-add, in real ones.
template <class T>
constexpr int kCost = kPartsOf<T> * kPartsOf<T>;

}  // namespace

template <class T>
int64_t EighInLanes(const Context& ctx, Squares size, const T* a, RealOf<T>* w,
                    T* v) {
  const double n = size.n;
  const double group = 40 * n + n * n * n * kCost<T> * 2.5;
  const int64_t count = CountInLanes<T>({size.count, size.n, size.n},
                                        group / (400 * n + 8 * n * n));
  const auto groups = n == 2   ? EighGroups<T, Unrolled<T>(2)>
                      : n == 3 ? EighGroups<T, Unrolled<T>(3)>
                               : EighGroups<T, 0>;
  ForGroups<RealOf<T>>(
      ctx, count, group / kNumbers<T>,
      [&](int64_t begin, int64_t end) { groups(size.n, begin, end, a, w, v); });
  return count;
}

template <class T>
int64_t SvdInLanes(const Context& ctx, Matrices size, const T* a, T* u,
                   RealOf<T>* s, T* vh) {
  const double m = std::max(size.rows, size.cols),
               n = std::min(size.rows, size.cols);
  const double group = 60 * n + (m + n) * n * n * kCost<T> * 2.5;
  const int64_t count = CountInLanes<T>(size, group / (600 * n + 12 * n * n));
  const auto groups = m == 2 && n == 2   ? SvdGroups<T, Unrolled<T>(2)>
                      : m == 3 && n == 3 ? SvdGroups<T, Unrolled<T>(3)>
                                         : SvdGroups<T, 0>;
  ForGroups<RealOf<T>>(ctx, count, group / kNumbers<T>,
                       [&](int64_t begin, int64_t end) {
                         groups(size, begin, end, a, u, s, vh);
                       });
  return count;
}

template <class T>
int64_t QrInLanes(const Context& ctx, Matrices size, const T* a, T* q, T* r) {
  const double m = size.rows, n = size.cols, k = std::min(m, n);
  const double group = 20 * k + m * n * (4 + k * kCost<T> / 2);
  const int64_t count = CountInLanes<T>(size, group / (300 + 100 * k));
  ForGroups<RealOf<T>>(
      ctx, count, group / kNumbers<T>,
      [&](int64_t begin, int64_t end) { QrGroups(size, begin, end, a, q, r); });
  return count;
}

}  // namespace doppio::kernels::HWY_NAMESPACE::linalg
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels::internal {

template <class T>
int64_t EighInLanes(const Context& ctx, Squares size, const T* a, RealOf<T>* w,
                    T* v) {
  return DOPPIO_DISPATCH(ctx, linalg::EighInLanes<T>)(ctx, size, a, w, v);
}

template <class T>
int64_t SvdInLanes(const Context& ctx, Matrices size, const T* a, T* u,
                   RealOf<T>* s, T* vh) {
  return DOPPIO_DISPATCH(ctx, linalg::SvdInLanes<T>)(ctx, size, a, u, s, vh);
}

template <class T>
int64_t QrInLanes(const Context& ctx, Matrices size, const T* a, T* q, T* r) {
  return DOPPIO_DISPATCH(ctx, linalg::QrInLanes<T>)(ctx, size, a, q, r);
}

#define DOPPIO_INSTANTIATE(T)                       \
  template decltype(EighInLanes<T>) EighInLanes<T>; \
  template decltype(SvdInLanes<T>) SvdInLanes<T>;   \
  template decltype(QrInLanes<T>) QrInLanes<T>;
DOPPIO_FOR_REAL_AND_COMPLEX(DOPPIO_INSTANTIATE)

}  // namespace doppio::kernels::internal
#endif
