// The one place that chooses between the CPU's kernel and an accelerator's.
//
// Each subject has a header, such as gemm.h, which gives a kernel X three
// times:
//
//   cpu::X(ctx, ...)        The CPU's.
//   SubjectKernels::X(...)  An accelerator's, as a pure method of the subject's
//                           family. stream.h lists the families.
//   X(ctx, ...)             What operators call. It states the contract of
//   both,
//                           and its body is one call of Dispatch.
//
// The last is inline, so a static program links only the kernels that it calls.
//
// Pointers are into the memory of the context's device, and tensors may be
// empty. On an accelerator a kernel returns before it has run, and an error
// about the data is thrown when the executor next waits. So an operator whose
// kernel can throw must say that it may fail.
//
// If an accelerator has no kernel for some inputs, X takes a plan that is made
// in Prepare, and the plan's has_kernel() says so. The operator then stays on
// the host.

#ifndef DOPPIO_OPERATORS_KERNELS_DISPATCH_H_
#define DOPPIO_OPERATORS_KERNELS_DISPATCH_H_

#include <cstdint>
#include <type_traits>

#include "doppio/core/context.h"
#include "doppio/core/dtype.h"
#include "doppio/operators/kernels/stream.h"

// Calls a macro with each type of linear algebra, to instantiate a kernel.
#define DOPPIO_FOR_REAL_AND_COMPLEX(F) \
  F(float) F(double) F(Complex64) F(Complex128)

namespace doppio::kernels {

// The real numbers in an element.
template <class T>
inline constexpr int kPartsOf = kIsComplex<T> ? 2 : 1;

// The two kernels must take the same parameters. Inlining makes the call of the
// CPU's a direct one.
template <class Family, class... Params>
[[gnu::always_inline]] inline void Dispatch(
    const Context& ctx, void (&on_cpu)(const Context&, Params...),
    void (Family::*on_stream)(Params...),
    std::type_identity_t<Params>... args) {
  if (ctx.stream) [[unlikely]] {
    (ctx.stream->family<Family>().*on_stream)(args...);
  } else {
    on_cpu(ctx, args...);
  }
}

// How many elements to take through a chain of kernels at a time. On the CPU
// they should stay in the cache; an accelerator does best with few, large
// launches.
inline int64_t ElementsPerBlock(const Context& ctx) {
  return ctx.stream ? 16 << 20 : 16 << 10;
}

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_DISPATCH_H_
