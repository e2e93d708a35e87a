// Chooses the instruction sets that Highway builds, and calls the right build.
// A kernel's file includes this before any header of Highway:
//
//   #include "doppio/operators/kernels/cpu/targets.h"
//   #define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/this_file.cc"
//   #include <hwy/foreach_target.h>
//   #include <hwy/highway.h>
//
//   HWY_BEFORE_NAMESPACE();
//   namespace doppio::kernels::HWY_NAMESPACE { ... Scale ... }
//   HWY_AFTER_NAMESPACE();
//
//   #if HWY_ONCE
//   void kernels::Scale(const Context& ctx, float* x) {
//     DOPPIO_DISPATCH(ctx, Scale)(ctx, x);
//   }
//   #endif
//
// Highway's own dispatch is process-wide; this one follows the device.

#ifndef DOPPIO_OPERATORS_KERNELS_CPU_TARGETS_H_
#define DOPPIO_OPERATORS_KERNELS_CPU_TARGETS_H_

// The bits below HWY_AVX3 are its successors.
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS                                                  \
  (HWY_SSSE3 | HWY_SSE4 | (HWY_AVX3 - 1) | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | \
   HWY_SVE2_128)

// Its emulated vectors give 0 for x / 0, so the fallback must be its scalars.
#undef HWY_BROKEN_EMU128
#define HWY_BROKEN_EMU128 1

// Highway would leave out the sets below those that -march promises.
#if defined(__x86_64__)
#define HWY_BASELINE_TARGETS HWY_BASELINE_SCALAR
#endif

#include "doppio/operators/kernels/launch.h"

namespace doppio::kernels {

template <class Function>
Function* ForDevice(const Device& device, Function* baseline, Function* avx2,
                    Function* avx512) {
  const InstructionSet set = device.instruction_set;
  return set == InstructionSet::kAvx512 ? avx512
         : set == InstructionSet::kAvx2 ? avx2
                                        : baseline;
}

}  // namespace doppio::kernels

#define DOPPIO_EMPTY
#define DOPPIO_BASELINE(...) &HWY_STATIC_DISPATCH(DOPPIO_EMPTY) __VA_ARGS__
#if defined(__x86_64__)
#define DOPPIO_WIDER(...) &N_AVX2::__VA_ARGS__, &N_AVX3::__VA_ARGS__
#else
#define DOPPIO_WIDER(...) \
  DOPPIO_BASELINE(__VA_ARGS__), DOPPIO_BASELINE(__VA_ARGS__)
#endif

// The build of a function for the context's device. It touches no tensor, so
// this suits questions such as the size of a packed matrix.
#define DOPPIO_FOR_DEVICE(ctx, ...)                                         \
  ::doppio::kernels::ForDevice(*(ctx).device, DOPPIO_BASELINE(__VA_ARGS__), \
                               DOPPIO_WIDER(__VA_ARGS__))

// The same, with the device's memory open until the end of the statement.
#define DOPPIO_DISPATCH(ctx, ...) \
  (::doppio::kernels::Launch(ctx), DOPPIO_FOR_DEVICE(ctx, __VA_ARGS__))

#endif  // DOPPIO_OPERATORS_KERNELS_CPU_TARGETS_H_
