// Reductions over any set of axes.

#ifndef DOPPIO_OPERATORS_KERNELS_REDUCE_H_
#define DOPPIO_OPERATORS_KERNELS_REDUCE_H_

#include <cmath>
#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/core/dtype.h"
#include "doppio/core/shape.h"
#include "doppio/operators/kernels/dispatch.h"

namespace doppio::kernels {

// Sums are pairwise, so that their error grows as the logarithm of the length;
// those of integers wrap around. The extremes keep a NaN.
enum class Reducer { kSum, kMax, kMin, kSumAbs, kSumSquares };

// Bit i stands for axis i.
using AxisSet = unsigned;

// A reduction as passes that each remove one run of neighbouring axes.
struct DOPPIO_EXPORT ReductionPlan {
  // [outer, length, inner] becomes [outer, inner].
  struct Pass {
    int64_t outer, length, inner;
  };

  ReductionPlan() = default;
  ReductionPlan(const Shape& shape, AxisSet axes);

  int64_t results = 1;  // The number of results,
  int64_t terms = 1;    // and of elements in each.
  int count = 0;        // At least one.
  Pass passes[Shape::kMaxRank / 2] = {};
};

namespace cpu {
void Reduce(const Context& ctx, const ReductionPlan& plan, Reducer reducer,
            DType type, const void* x, void* y, bool average = false,
            bool root = false);
void Spread(const Context& ctx, const ReductionPlan& plan, DType type,
            const void* y, void* x, bool average);
void FindExtremes(const Context& ctx, const ReductionPlan::Pass& pass,
                  bool largest, DType type, const void* x, int64_t* positions);
}  // namespace cpu

class ReductionKernels {
 public:
  virtual ~ReductionKernels() = default;
  virtual void Reduce(const ReductionPlan& plan, Reducer reducer, DType type,
                      const void* x, void* y, bool average, bool root) = 0;
  virtual void Spread(const ReductionPlan& plan, DType type, const void* y,
                      void* x, bool average) = 0;
  virtual void FindExtremes(const ReductionPlan::Pass& pass, bool largest,
                            DType type, const void* x, int64_t* positions) = 0;
};

// y = the reduction of x, divided by the number of terms if `average`, and
// then its root if `root`, which is for float32 and float64. The
// reducers take float32 and float64; the first three also int32 and int64, and
// kSum the complex types. With no terms y is the reducer's identity.
inline void Reduce(const Context& ctx, const ReductionPlan& plan,
                   Reducer reducer, DType type, const void* x, void* y,
                   bool average = false, bool root = false) {
  Dispatch(ctx, cpu::Reduce, &ReductionKernels::Reduce, plan, reducer, type, x,
           y, average, root);
}

// The adjoint of the sum or the average: copies y to all of its terms in x. For
// the float types.
inline void Spread(const Context& ctx, const ReductionPlan& plan, DType type,
                   const void* y, void* x, bool average) {
  Dispatch(ctx, cpu::Spread, &ReductionKernels::Spread, plan, type, y, x,
           average);
}

// The position of the first extreme along the length of `pass`, or of the first
// NaN. For float32, float64, int32 and int64. The length must not be 0.
inline void FindExtremes(const Context& ctx, const ReductionPlan::Pass& pass,
                         bool largest, DType type, const void* x,
                         int64_t* positions) {
  Dispatch(ctx, cpu::FindExtremes, &ReductionKernels::FindExtremes, pass,
           largest, type, x, positions);
}

// The order of FindExtremes: a NaN outranks every number.
template <class T>
constexpr bool Outranks(T a, T b, bool largest) {
  return (largest ? a > b : a < b) || (std::isnan(a) && !std::isnan(b));
}

namespace internal {
// One pass, over a real type.
void ReducePass(const Context& ctx, const ReductionPlan::Pass& pass,
                Reducer reducer, DType type, const void* x, void* y);
}  // namespace internal

// How the results of `reducer` are reduced further.
constexpr Reducer Combiner(Reducer reducer) {
  return reducer < Reducer::kSumAbs ? reducer : Reducer::kSum;
}

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_REDUCE_H_
