#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_POOL_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_POOL_H_

#include <memory>

#include "doppio/core/sys/memory.h"
#include "doppio/operators/kernels/cuda/gpu.h"

namespace doppio::kernels::cuda {

// The GPU's memory. It keeps freed blocks for reuse, until memory runs out. No
// queued work may use a block that is freed.
std::unique_ptr<const Memory> NewPool(const Gpu& gpu);

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_POOL_H_
