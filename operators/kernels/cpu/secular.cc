#include "doppio/operators/kernels/secular.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "doppio/operators/kernels/cpu/targets.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/secular.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/linalg_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::secular {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using V = gemm::Vector<double>;
using Mask = hn::Mask<gemm::Tag<double>>;
using Lanes = gemm::FirstLanes<double>;
constexpr int64_t kLanes = gemm::kLanes<double>;
constexpr gemm::Tag<double> kTag;
constexpr double kEpsilon = std::numeric_limits<double>::epsilon();

HWY_INLINE V Set(double x) { return hn::Set(kTag, x); }
HWY_INLINE double Sum(V x) { return hn::GetLane(hn::SumOfLanes(kTag, x)); }

// The sum at one point in each lane, and its slope, by the poles' side.
struct Terms {
  HWY_INLINE Terms(const SecularEquation& s, V d, V e, V offset)
      : below(Set(0)), above(below), slope_below(below), slope_above(below) {
    for (int64_t i = 0; i < s.size; ++i) {
      const V gap = hn::MulSub(Set(s.d[i]) - d, Set(s.e[i]) + e, offset);
      const V ratio = Set(s.z[i]) / gap;
      const V lower = hn::IfThenElseZero(gap < Set(0), ratio);
      const V upper = ratio - lower;
      below = hn::MulAdd(Set(s.z[i]), lower, below);
      above = hn::MulAdd(Set(s.z[i]), upper, above);
      slope_below = hn::MulAdd(lower, lower, slope_below);
      slope_above = hn::MulAdd(upper, upper, slope_above);
    }
  }

  V below, above, slope_below, slope_above;
};

// The root in (0, gap) of c - near / x + far / (gap - x).
HWY_INLINE V RootBetweenPoles(V c, V near, V far, V gap) {
  const V b = c * gap + near + far;
  const V root = hn::Sqrt(hn::Max(b * b - Set(4) * c * near * gap, Set(0)));
  return hn::IfThenElse(b > Set(0), Set(2) * near * gap, b - root) /
         hn::IfThenElse(b > Set(0), b + root, Set(2) * c);
}

// A root in each lane. The unknown x is its distance from the nearer pole. Each
// step replaces each side's poles by one with the same value and slope, or else
// halves the logarithm of the bracket. That alone would need 70 steps.
HWY_NOINLINE void FindRootsWithin(const SecularEquation& s, int64_t begin,
                                  int64_t end, double tolerance) {
  constexpr int kFastSteps = 16, kMostSteps = 200;
  double total = 0;
  for (int64_t i = 0; i < s.size; ++i) total += s.z[i] * s.z[i];
  for (int64_t j = begin; j < end; j += kLanes) {
    const int64_t count = std::min(kLanes, end - j);
    const int64_t bounded = std::min(count, s.size - 1 - j);
    const Lanes lanes(count), next(bounded);
    const Mask has_next = hn::FirstN(kTag, bounded);
    V d = lanes.Load(s.d + j), e = lanes.Load(s.e + j);
    const V next_d = next.Load(s.d + j + 1), next_e = next.Load(s.e + j + 1);
    const V gap =
        hn::IfThenElse(has_next, (next_d - d) * (next_e + e), Set(2 * total));
    V high = gap * Set(0.5), x = high;
    Terms terms(s, d, e, x);
    const Mask from_above =
        hn::And(has_next, Set(1) + terms.below + terms.above < Set(0));
    d = hn::IfThenElse(from_above, next_d, d);
    e = hn::IfThenElse(from_above, next_e, e);
    const V z =
        hn::IfThenElse(from_above, next.Load(s.z + j + 1), lanes.Load(s.z + j));
    const V side = hn::IfThenElse(from_above, Set(-1), Set(1));
    V low = z * z / (Set(2) + Set(4 * total) / gap);
    Mask active = hn::FirstN(kTag, count);
    for (int step = 0; step < kMostSteps; ++step) {
      const V f = side * (Set(1) + terms.below + terms.above);  // Rises with x.
      low = hn::IfThenElse(f < Set(0), x, low);
      high = hn::IfThenElse(f < Set(0), high, x);
      const V noise = Set(tolerance) * (Set(1) - terms.below + terms.above);
      active = hn::And(active, hn::And(hn::Abs(f) > noise,
                                       high - low > Set(2 * kEpsilon) * high));
      if (hn::AllFalse(kTag, active)) break;
      const V near =
          hn::IfThenElse(from_above, terms.slope_above, terms.slope_below);
      const V far =
          hn::IfThenElse(from_above, terms.slope_below, terms.slope_above);
      const V rest = gap - x;
      V guess = RootBetweenPoles(f + near * x - far * rest, near * x * x,
                                 far * rest * rest, gap);
      const bool trusted = step < kFastSteps || step % 2 == 1;
      const Mask good = hn::And(hn::FirstN(kTag, trusted ? kLanes : 0),
                                hn::And(guess > low, guess < high));
      if (!hn::AllFalse(kTag, hn::AndNot(good, active))) {
        guess = hn::IfThenElse(good, guess, hn::Sqrt(low) * hn::Sqrt(high));
      }
      x = hn::IfThenElse(active, guess, x);
      terms = Terms(s, d, e, side * x);
    }
    lanes.Store(d, s.root_d + j);
    lanes.Store(e, s.root_e + j);
    lanes.Store(side * x, s.offset + j);
  }
}

template <class R>
void FindRoots(const SecularEquation& s, int64_t begin, int64_t end) {
  constexpr double kOwn = std::numeric_limits<R>::epsilon();
  FindRootsWithin(s, begin, end, std::max(4 * kEpsilon, kOwn / 4));
}

// The poles with this d and e, less root j.
HWY_INLINE V Gaps(const SecularEquation& s, V d, V e, int64_t j) {
  return hn::MulSub(d - Set(s.root_d[j]), e + Set(s.root_e[j]),
                    Set(s.offset[j]));
}

// z[i]^2 is the product of pole i's distances from all roots, over that of its
// distances from the other poles. Neighbours pair up, so nothing overflows.
void FitWeights(const SecularEquation& s, int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; i += kLanes) {
    const Lanes lanes(std::min(kLanes, end - i));
    const V d = lanes.Load(s.d + i), e = lanes.Load(s.e + i);
    V square = hn::Neg(Gaps(s, d, e, s.size - 1));
    for (int64_t j = 0; j + 1 < s.size; ++j) {
      const Mask above = d > Set(s.d[j]);
      const V other_d = hn::IfThenElse(above, Set(s.d[j]), Set(s.d[j + 1]));
      const V other_e = hn::IfThenElse(above, Set(s.e[j]), Set(s.e[j + 1]));
      square *= Gaps(s, d, e, j) / ((d - other_d) * (e + other_e));
    }
    lanes.Store(hn::CopySign(hn::Sqrt(square), lanes.Load(s.z + i)), s.z + i);
  }
}

// Writes a whole vector.
template <class R>
HWY_INLINE void StoreAs(V x, R* to) {
  if constexpr (std::is_same_v<R, double>) {
    hn::StoreU(x, kTag, to);
  } else {
    const hn::Rebind<R, gemm::Tag<double>> narrow;
    hn::StoreU(hn::DemoteTo(narrow, x), narrow, to);
  }
}

// A right vector is z / (P - x). A left one is d times that, but -1 where d is
// 0.
template <class R>
void WriteVectors(const SecularEquation& s, const SecularVectors<R>& v,
                  int64_t begin, int64_t end, double* room) {
  for (int64_t j = begin; j < end; ++j) {
    V right = Set(0), left = right, first = right, last = right;
    for (int64_t i = 0; i < s.size; i += kLanes) {
      const int64_t count = std::min(kLanes, s.size - i);
      const Lanes lanes(count);
      const V d = lanes.Load(v.d + i);
      const V x = hn::IfThenElseZero(
          hn::FirstN(kTag, count),
          lanes.Load(v.z + i) / Gaps(s, d, lanes.Load(v.e + i), j));
      hn::StoreU(x, kTag, room + i);
      right = hn::MulAdd(x, x, right);
      left = hn::MulAdd(d * x, d * x, left);
      first = hn::MulAdd(x, lanes.Load(v.edges[0] + i), first);
      last = hn::MulAdd(x, lanes.Load(v.edges[1] + i), last);
    }
    const double to_right = 1 / std::sqrt(Sum(right));
    v.new_edges[0][j] = Sum(first) * to_right;
    v.new_edges[1][j] = Sum(last) * to_right;
    for (int64_t i = 0; v.right && i < s.size; i += kLanes) {
      StoreAs(hn::LoadU(kTag, room + i) * Set(to_right),
              v.right + j * v.stride + i);
    }
    if (!v.left) continue;
    const V to_left = Set(1 / std::sqrt(Sum(left) + 1));
    for (int64_t i = 0; i < s.size; i += kLanes) {
      const V d = Lanes(std::min(kLanes, s.size - i)).Load(v.d + i);
      const V x =
          hn::IfThenElse(d == Set(0), Set(-1), d * hn::LoadU(kTag, room + i));
      StoreAs(x * to_left, v.left + j * v.stride + i);
    }
  }
}

}  // namespace

template <class R>
const SecularKernels<R>& Table() {
  static constexpr SecularKernels<R> kTable = {FindRoots<R>, FitWeights,
                                               WriteVectors<R>};
  return kTable;
}

}  // namespace doppio::kernels::HWY_NAMESPACE::secular
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

template <class R>
const SecularKernels<R>& SecularKernelsFor(const Context& ctx) {
  return DOPPIO_FOR_DEVICE(ctx, secular::Table<R>)();
}

template decltype(SecularKernelsFor<float>) SecularKernelsFor<float>;
template decltype(SecularKernelsFor<double>) SecularKernelsFor<double>;

}  // namespace doppio::kernels
#endif
