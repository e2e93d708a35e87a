#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_HANDLES_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_HANDLES_H_

#include <memory>
#include <span>

#include "doppio/core/sys/memory.h"
#include "doppio/operators/kernels/cuda/status.h"
#include "doppio/operators/kernels/stream.h"

namespace doppio::kernels::cuda {

// A CUDA stream, and the libraries' handles for it. These take milliseconds to
// make, so each is made when first needed, and all are reused
// and never destroyed.
class Handles {
 public:
  struct Return {
    void operator()(Handles* handles) const;
  };
  using Loan = std::unique_ptr<Handles, Return>;
  // Nothing may be queued when a loan ends.
  static Loan Borrow();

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
  // Clear slots, in host memory that kernels can write to. Those that it gave
  // before become invalid.
  std::span<Fault> NewFaults(int count);

 private:
  Handles();

  cudaStream_t stream_ = nullptr;
  cublasHandle_t blas_ = nullptr;
  Buffer blas_workspace_;
  cusolverDnHandle_t solver_ = nullptr;
  Dnn dnn_ = {};
  std::span<Fault> faults_;
};

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_HANDLES_H_
