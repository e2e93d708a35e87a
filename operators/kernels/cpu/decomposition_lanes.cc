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
  static HWY_INLINE Scaling For(const Range<T>& range) {
    const Reals<T> below = PowerBelow<T>(range.largest);
    return {below, Splat<T>(1) / below, range.poison};
  }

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

// Calls visit(group, p, q) for all pairs p < q until it turns no lane in a
// whole sweep. Adds NaN to the poison of the lanes that still turn in the last
// one. The order is equivalent to going by rows, but successive pairs are
// disjoint, so their square roots overlap. The smallest matrices need several
// groups for that.
template <class T, int kN, class Visit>
HWY_INLINE void Sweep(int n, int groups, Scaling<T>* scalings,
                      const Visit& visit) {
  for (int sweep = 1; sweep <= kMostSweeps; ++sweep) {
    Choice<T> turned = hn::FirstN(Tag<RealOf<T>>(), 0);
    For<2 * kN>(1, 2 * n - 2, [&](int sum) DOPPIO_INLINE_LAMBDA {
      For<kN>(std::max(0, sum - n + 1), (sum + 1) / 2,
              [&](int p) DOPPIO_INLINE_LAMBDA {
                DOPPIO_KEEP_LOOP
                for (int group = 0; group < groups; ++group) {
                  const Choice<T> turns = visit(group, p, sum - p);
                  turned = hn::Or(turned, turns);
                  if (sweep < kMostSweeps) continue;
                  scalings[group].poison +=
                      hn::IfThenElseZero(turns, Splat<T>(NAN));
                }
              });
    });
    if (hn::AllFalse(Tag<RealOf<T>>(), turned)) return;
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

// The working copies of the groups that sweep together: a matrix whose columns
// or lower triangle are rotated, its right vectors, and a row of sizes.
template <class T>
class Groups {
 public:
  static constexpr int kMost = 4, kElementsInCache = 144;

  HWY_INLINE Groups(int m, int n, bool vectors)
      : most(std::clamp(kElementsInCache / (m * n), 1, kMost)),
        m_(m),
        n_(n),
        vector_rows_(vectors ? n : 0),
        room_(most * (m + n + 1) * n) {}

  // How many there are from matrix `first` on.
  HWY_INLINE int CountFrom(int64_t first, int64_t end) const {
    return std::min<int64_t>(most, CeilDiv(end - first, kNumbers<T>));
  }
  HWY_INLINE LaneMatrix<T> a(int group) const {
    return {Row(group, 0), m_, n_};
  }
  HWY_INLINE LaneMatrix<T> v(int group) const {
    return {Row(group, m_), vector_rows_, n_};
  }
  HWY_INLINE Numbers<T>* sizes(int group) const { return Row(group, m_ + n_); }

  const int most;

 private:
  HWY_INLINE Numbers<T>* Row(int group, int row) const {
    return &room_[(group * (m_ + n_ + 1) + row) * n_];
  }

  const int m_, n_, vector_rows_;
  const Scratch<Numbers<T>> room_;
};

// Clears entry (q, p) of the lower triangle of A from both sides, unless it is
// negligible.
template <class T>
HWY_INLINE Choice<T> RotateBothSides(const LaneMatrix<T> a,
                                     const LaneMatrix<T> v, int p, int q) {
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
  for (int k = q + 1; k < a.rows; ++k) rotation.Apply(a(k, p), a(k, q));
  rotation.Apply(v, p, q);
  return turns;
}

// kN is the order, or 0 if that is not a constant.
template <class T, int kN>
void EighGroups(int any_order, int64_t begin, int64_t end, const T* all_a,
                RealOf<T>* all_w, T* all_v) {
  const int n = kN ? kN : any_order;
  const LaneArray<T> entries(n * n);
  const LaneArray<RealOf<T>> w(n);
  const Groups<T> work(n, n, kN || all_v);
  const LaneMatrix<T> given{entries.data(), n, n}, none{nullptr, 0, n};
  for (; begin < end; begin += work.most * kNumbers<T>) {
    const int groups = work.CountFrom(begin, end);
    Scaling<T> scalings[Groups<T>::kMost];
    DOPPIO_KEEP_LOOP
    for (int g = 0; g < groups; ++g) {
      entries.Load(all_a, begin + g * kNumbers<T>, end);
      Range<T> range;
      for (int i = 0; i < n; ++i) {
        given(i, i) = FromReals<T>(Re(given(i, i)));
        for (int j = 0; j <= i; ++j) range.Add(given(i, j));
      }
      const Scaling<T> scaling = scalings[g] = Scaling<T>::For(range);
      for (int i = 0; i < n; ++i) {
        for (int j = 0; j <= i; ++j)
          work.a(g)(i, j) = scaling.Working(given(i, j));
      }
      SetIdentity(work.v(g));
    }
    Sweep<T, kN>(n, groups, scalings,
                 [&](int g, int p, int q) DOPPIO_INLINE_LAMBDA {
                   return RotateBothSides(work.a(g), work.v(g), p, q);
                 });
    DOPPIO_KEEP_LOOP
    for (int g = 0; g < groups; ++g) {
      const int64_t first = begin + g * kNumbers<T>;
      for (int i = 0; i < n; ++i)
        w[i] = scalings[g].Restored(Re(work.a(g)(i, i)));
      SortColumns(n, w.data(), work.v(g), none);
      w.Store(all_w, first, end);
      if (!all_v) continue;
      for (int e = 0; e < n * n; ++e) entries[e] = work.v(g).data[e];
      FixPhases(given, none, scalings[g].poison);
      entries.Store(all_v, first, end);
    }
  }
}

// Makes two columns of A orthogonal, unless they are. `squares` are the squared
// lengths of all.
template <class T>
HWY_INLINE Choice<T> RotateColumns(const LaneMatrix<T> a, const LaneMatrix<T> v,
                                   Numbers<T>* squares, RealOf<T> tolerance,
                                   int p, int q) {
  using V = Reals<T>;
  // A column that ought to vanish would go on shrinking.
  const V least = Splat<T>(sizeof(RealOf<T>) == 4 ? 0x1p-36 : 0x1p-200);
  const V first = Re(squares[p]), second = Re(squares[q]);
  Numbers<T> off = Broadcast(T(0));
  for (int i = 0; i < a.rows; ++i) off = ConjMulAdd(a(i, p), a(i, q), off);
  const Choice<T> turns =
      hn::And(Norm(off) > Splat<T>(tolerance * tolerance) * first * second,
              hn::Min(first, second) > least);
  if (hn::AllFalse(Tag<RealOf<T>>(), turns)) return turns;
  const Rotation<T> rotation(turns, first, second, off);
  V new_first = Splat<T>(0), new_second = new_first;
  for (int i = 0; i < a.rows; ++i) {
    Numbers<T> x = a(i, p), y = a(i, q);
    rotation.Apply(x, y);
    new_first += Norm(a(i, p) = x);
    new_second += Norm(a(i, q) = y);
  }
  squares[p] = FromReals<T>(hn::IfThenElse(turns, new_first, first));
  squares[q] = FromReals<T>(hn::IfThenElse(turns, new_second, second));
  rotation.Apply(v, p, q);
  return turns;
}

// With orthogonal columns A V = U S. Dividing them by S would fail where a
// value vanishes, so U comes from their QR. A wide matrix is taken transposed.
// kN is the order of a square one, or 0.
template <class T, int kN>
void SvdGroups(Matrices size, int64_t begin, int64_t end, const T* all_a,
               T* all_u, RealOf<T>* all_s, T* all_vh) {
  using R = RealOf<T>;
  const int m = kN ? kN : size.rows, n = kN ? kN : size.cols;
  const int k = std::min(m, n), length = std::max(m, n);
  const bool wide = m < n, vectors = all_u || all_vh;
  const LaneArray<T> entries(m * n), us(m * k), vhs(k * n);
  const LaneArray<R> s(k);
  const Groups<T> work(length, k, kN || vectors);
  const LaneMatrix<T> whole{entries.data(), m, n},
      given = wide ? whole.t() : whole;
  const LaneMatrix<T> u{us.data(), m, k},
      v = LaneMatrix<T>{vhs.data(), k, n}.t();
  const R tolerance = kEpsilon<T> * (1 + std::sqrt(static_cast<R>(length)) / 2);
  for (; begin < end; begin += work.most * kNumbers<T>) {
    const int groups = work.CountFrom(begin, end);
    Scaling<T> scalings[Groups<T>::kMost];
    DOPPIO_KEEP_LOOP
    for (int g = 0; g < groups; ++g) {
      entries.Load(all_a, begin + g * kNumbers<T>, end);
      Range<T> range;
      for (int e = 0; e < m * n; ++e) range.Add(entries[e]);
      const Scaling<T> scaling = scalings[g] = Scaling<T>::For(range);
      for (int j = 0; j < k; ++j) {
        Reals<T> square = Splat<T>(0);
        for (int i = 0; i < length; ++i) {
          square += Norm(work.a(g)(i, j) = scaling.Working(given(i, j)));
        }
        work.sizes(g)[j] = FromReals<T>(square);
      }
      SetIdentity(work.v(g));
    }
    Sweep<T, kN>(k, groups, scalings,
                 [&](int g, int p, int q) DOPPIO_INLINE_LAMBDA {
                   return RotateColumns(work.a(g), work.v(g), work.sizes(g),
                                        tolerance, p, q);
                 });
    DOPPIO_KEEP_LOOP
    for (int g = 0; g < groups; ++g) {
      const int64_t first = begin + g * kNumbers<T>;
      for (int j = 0; j < k; ++j)
        s[j] = {{hn::Neg(hn::Sqrt(Re(work.sizes(g)[j])))}};
      SortColumns(k, s.data(), work.a(g), work.v(g));
      for (int j = 0; j < k; ++j)
        s[j] = scalings[g].Restored(hn::Abs(Re(s[j])));
      s.Store(all_s, first, end);
      if (!vectors) continue;
      if constexpr (kN > 0) {
        HouseholderQr(work.a(g), u);
      } else {
        HouseholderQrOfAnySize(work.a(g), wide ? v : u);
      }
      for (int i = 0; i < k; ++i) {
        for (int j = 0; j < k; ++j)
          (wide ? u : v)(i, j) = Conj(work.v(g)(i, j));
      }
      FixPhases(u, v, scalings[g].poison);
      us.Store(all_u, first, end);
      vhs.Store(all_vh, first, end);
    }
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
