// Householder QR of one small matrix in each vector lane.

#if defined(DOPPIO_OPERATORS_KERNELS_CPU_HOUSEHOLDER_LANES_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_OPERATORS_KERNELS_CPU_HOUSEHOLDER_LANES_INL_H_
#undef DOPPIO_OPERATORS_KERNELS_CPU_HOUSEHOLDER_LANES_INL_H_
#else
#define DOPPIO_OPERATORS_KERNELS_CPU_HOUSEHOLDER_LANES_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "doppio/operators/kernels/cpu/numbers-inl.h"
#include "doppio/operators/kernels/decompositions.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::linalg {

// The most columns, or else rows, of matrices that are decomposed in lanes.
inline constexpr int kMostLaneOrder = 32;

// How many of a batch go in lanes. A group costs the same however few are in
// it, and `least` members are the fewest that repay that.
template <class T>
int64_t CountInLanes(Matrices size, double least) {
  // The working set of a group should stay in the L2 cache.
  constexpr int64_t kMostBytes = 128 << 10;
  if (std::min(size.rows, size.cols) > kMostLaneOrder ||
      size.rows * size.cols * sizeof(Numbers<T>) > kMostBytes ||
      least > kNumbers<T>) {
    return 0;
  }
  const int64_t rest = size.count % kNumbers<T>;
  return rest >= least ? size.count : size.count - rest;
}

// Multiplies the columns of C from `first` on by I - tau v v^H, where v is 1 in
// row j and below it is column j of A.
template <class T>
HWY_INLINE void Reflect(const LaneMatrix<T>& a, int j, Numbers<T> tau,
                        const LaneMatrix<T>& c, int first) {
  for (int k = first; k < c.cols; ++k) {
    Numbers<T> sum = c(j, k);
    for (int i = j + 1; i < a.rows; ++i)
      sum = ConjMulAdd(a(i, j), c(i, k), sum);
    sum = Mul(tau, sum);
    c(j, k) = Add(c(j, k), Scaled(sum, Splat<T>(-1)));
    for (int i = j + 1; i < a.rows; ++i) {
      c(i, k) = NegMulAdd(a(i, j), sum, c(i, k));
    }
  }
}

template <class T>
HWY_INLINE void SetIdentity(const LaneMatrix<T>& a) {
  for (int i = 0; i < a.rows; ++i) {
    for (int j = 0; j < a.cols; ++j) a(i, j) = Broadcast(T(i == j));
  }
}

// Leaves R on and above A's diagonal, but with each row times the sign of its
// diagonal entry. The Q that it writes, unless that has no columns, goes with a
// diagonal that is not negative. No column's sum of squares may overflow.
template <class T>
HWY_INLINE void HouseholderQr(const LaneMatrix<T> a, const LaneMatrix<T> q) {
  using V = Reals<T>;
  const int count = std::min(a.rows, a.cols);
  const V one = Splat<T>(1);
  Numbers<T> taus[kMostLaneOrder];
  for (int j = 0; j < count; ++j) {
    taus[j] = Broadcast(T(0));
    if (!kIsComplex<T> && j + 1 == a.rows) break;
    const Numbers<T> alpha = a(j, j);
    V tail = Im(alpha) * Im(alpha);
    for (int i = j + 1; i < a.rows; ++i) tail += Norm(a(i, j));
    const Choice<T> moves = tail > Splat<T>(internal::kLeastSquare<RealOf<T>>);
    const V beta = hn::CopySignToAbs(
        hn::Sqrt(hn::MulAdd(Re(alpha), Re(alpha), tail)), hn::Neg(Re(alpha)));
    const Numbers<T> first = FromParts<T>(Re(alpha) - beta, Im(alpha));
    const Numbers<T> inverse = Select(moves, Reciprocal(first), taus[j]);
    taus[j] = Select(moves, Scaled(first, hn::Neg(one) / beta), taus[j]);
    a(j, j) = FromReals<T>(hn::IfThenElse(moves, beta, Re(alpha)));
    for (int i = j + 1; i < a.rows; ++i) a(i, j) = Mul(a(i, j), inverse);
    Reflect(a, j, Conj(taus[j]), a, j + 1);
  }
  SetIdentity(q);
  for (int j = q.cols - 1; j >= 0; --j) {
    q(j, j) = FromReals<T>(hn::CopySignToAbs(one, Re(a(j, j))));
    Reflect(a, j, taus[j], q, j);
  }
}

template <class T>
HWY_NOINLINE void HouseholderQrOfAnySize(const LaneMatrix<T>& a,
                                         const LaneMatrix<T>& q) {
  HouseholderQr(a, q);
}

}  // namespace doppio::kernels::HWY_NAMESPACE::linalg
HWY_AFTER_NAMESPACE();

#endif  // DOPPIO_OPERATORS_KERNELS_CPU_HOUSEHOLDER_LANES_INL_H_
