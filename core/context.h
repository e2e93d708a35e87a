#ifndef DOPPIO_CORE_CONTEXT_H_
#define DOPPIO_CORE_CONTEXT_H_

#include "doppio/core/device.h"

namespace doppio {

// Where a kernel runs. It owns nothing, and an operator passes it on as it is.
struct Context {
  const Device* device = &CpuDevice();
  int threads = 1;  // At least 1.
  // In Run on an accelerator, and otherwise null. Only kernels use it.
  kernels::Stream* stream = nullptr;

  // For a kernel called from the body of a parallel loop.
  Context OneThread() const { return {device, 1, stream}; }
};

}  // namespace doppio

#endif  // DOPPIO_CORE_CONTEXT_H_
