#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_HANDLES_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_HANDLES_H_

#include <memory>
#include <mutex>
#include <vector>

#include "doppio/core/sys/memory.h"
#include "doppio/operators/kernels/cuda/gpu.h"
#include "doppio/operators/kernels/cuda/status.h"
#include "doppio/operators/kernels/stream.h"

namespace doppio::kernels::cuda {

// A CUDA stream, and the libraries' handles for it. These take milliseconds to
// make, so each is made when first needed. Use it within a Scope of its GPU.
class Handles {
 public:
  explicit Handles(const Memory& memory);

  // cuDNN reads descriptors during a call, so one set serves all calls.
  struct Dnn {
    cudnnHandle_t handle;
    cudnnTensorDescriptor_t x, y;
    cudnnFilterDescriptor_t w;
    cudnnConvolutionDescriptor_t conv;
  };

  cudaStream_t stream() const { return stream_; }
  cublasHandle_t Blas();
  cusolverDnHandle_t Solver();
  const Dnn& Cudnn();
  // In host memory that kernels can write to. It keeps its address, and is
  // clear when first given.
  Fault& FaultSlot(int64_t number);

 private:
  static constexpr int64_t kFaultsPerBlock = 1024;

  const Memory& memory_;
  cudaStream_t stream_ = nullptr;
  cublasHandle_t blas_ = nullptr;
  Buffer blas_workspace_;
  cusolverDnHandle_t solver_ = nullptr;
  Dnn dnn_ = {};
  std::vector<Fault*> fault_blocks_;
};

// Lends the Handles of one GPU, and never destroys any. Safe from several
// threads.
class HandlesPool {
 public:
  struct Return {
    void operator()(Handles* handles) const;
    HandlesPool* pool;
  };
  using Loan = std::unique_ptr<Handles, Return>;

  HandlesPool(const Gpu& gpu, const Memory& memory)
      : gpu_(gpu), memory_(memory) {}

  // When a loan ends, nothing may be queued and no fault raised.
  Loan Borrow();
  const Gpu& gpu() const { return gpu_; }
  const Memory& memory() const { return memory_; }

 private:
  const Gpu& gpu_;
  const Memory& memory_;
  std::mutex mutex_;
  std::vector<Handles*> idle_;
};

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_HANDLES_H_
