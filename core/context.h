#ifndef DOPPIO_CORE_CONTEXT_H_
#define DOPPIO_CORE_CONTEXT_H_

#include "doppio/core/device.h"

namespace doppio {

// Where a kernel runs.
struct Context {
  const Device* device = &CpuDevice();
  int threads = 1;
  // In Run on an accelerator, and otherwise null.
  kernels::Stream* stream = nullptr;

  // For a kernel called from the body of a parallel loop.
  Context OneThread() const { return {device, 1, stream}; }
};

}  // namespace doppio

#endif  // DOPPIO_CORE_CONTEXT_H_
