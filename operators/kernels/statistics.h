// What one pass over a tensor finds out about it, in float or double.

#ifndef DOPPIO_OPERATORS_KERNELS_STATISTICS_H_
#define DOPPIO_OPERATORS_KERNELS_STATISTICS_H_

#include <cstdint>
#include <memory>

#include "doppio/core/context.h"
#include "doppio/core/dtype.h"
#include "doppio/core/error.h"
#include "doppio/core/shape.h"
#include "doppio/operators/kernels/dispatch.h"
#include "doppio/operators/kernels/reduce.h"

namespace doppio::kernels {

struct FlatFormula;

class MomentsPlan {
 public:
  MomentsPlan() = default;
  // `center` is `x` with extent 1 along `axes`.
  MomentsPlan(const Context& ctx, DType type, const Shape& x,
              const Shape& center, AxisSet axes);

  // False if it was made for an accelerator that cannot run it.
  bool has_kernel() const { return has_kernel_; }
  const ReductionPlan& reduction() const { return reduction_; }
  // x - center. Only a plan for an accelerator has it.
  const FlatFormula& subtraction() const { return *subtraction_; }

 private:
  ReductionPlan reduction_;
  std::shared_ptr<const FlatFormula> subtraction_;
  bool has_kernel_ = true;
};

namespace cpu {
template <class T>
void MomentsAbout(const Context& ctx, const MomentsPlan& plan, const T* x,
                  const T* center, T* first, T* second);
template <class T>
void EnforceFinite(const Context& ctx, const T* x, int64_t count);
}  // namespace cpu

template <class T>
class StatisticsKernels {
 public:
  virtual ~StatisticsKernels() = default;
  virtual void MomentsAbout(const MomentsPlan& plan, const T* x,
                            const T* center, T* first, T* second) = 0;
  virtual void EnforceFinite(const T* x, int64_t count) = 0;
};

// The means of x - center and of its square. `center` has an element for each
// result.
template <class T>
void MomentsAbout(const Context& ctx, const MomentsPlan& plan, const T* x,
                  const T* center, T* first, T* second) {
  Dispatch(ctx, cpu::MomentsAbout<T>, &StatisticsKernels<T>::MomentsAbout, plan,
           x, center, first, second);
}

// Throws if an element is infinite or NaN.
template <class T>
void EnforceFinite(const Context& ctx, const T* x, int64_t count) {
  Dispatch(ctx, cpu::EnforceFinite<T>, &StatisticsKernels<T>::EnforceFinite, x,
           count);
}

[[noreturn]] inline void FailAsNotFinite() {
  Fail(ErrorCode::kNotFinite, "X is not finite");
}

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_STATISTICS_H_
