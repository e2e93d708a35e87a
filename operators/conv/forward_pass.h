#ifndef DOPPIO_OPERATORS_CONV_FORWARD_PASS_H_
#define DOPPIO_OPERATORS_CONV_FORWARD_PASS_H_

#include "doppio/core/operator.h"
#include "doppio/operators/conv/filters.h"
#include "doppio/operators/kernels/convolution.h"

namespace doppio::conv {

// Chooses the kernel of a convolution, transposed or not, and has W packed for
// it if that is constant. W is the operator's second input.
class ForwardPass {
 public:
  void Prepare(Shapes& s, const FilterArguments& filters,
               const kernels::Convolution& conv);

  // Whether Y may be the residual's memory.
  bool may_overwrite_residual() const { return method_ != Method::kAdjoint; }

  // For images with their channels last, in float or double.
  template <class T>
  void Run(const Context& ctx, const T* x, In<T> w,
           const kernels::Epilogue<T>& epilogue, T* y) const;

 private:
  enum class Method { kDirect, kWinograd, kPhases, kAdjoint };

  template <class T>
  void Pack(Shapes& s) const;

  kernels::Convolution conv_;
  Method method_ = Method::kDirect;
};

}  // namespace doppio::conv

#endif  // DOPPIO_OPERATORS_CONV_FORWARD_PASS_H_
