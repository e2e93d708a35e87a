#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_GPU_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_GPU_H_

#include <cuda.h>

#include <atomic>

namespace doppio::kernels::cuda {

// One of the GPUs that CUDA shows. Nothing is set up on it before its first
// use.
class Gpu {
 public:
  // While it lives, this thread's calls of NVIDIA's libraries go to the GPU.
  // Afterwards they go where they went before. Restoring that by cudaSetDevice
  // would set up the first GPU, in a thread that had never used any.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
  };

  explicit Gpu(int ordinal) : ordinal_(ordinal) {}

 private:
  int ordinal_;
  // The primary one, which a host that uses the runtime API shares.
  mutable std::atomic<CUcontext> context_ = nullptr;
};

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_GPU_H_
