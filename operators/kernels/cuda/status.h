// Turns the statuses of NVIDIA's libraries into errors.

#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_STATUS_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_STATUS_H_

#include <cublas_v2.h>
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>
#include <cusolverDn.h>

#include <cstdint>
#include <limits>

#include "doppio/core/error.h"

namespace doppio::kernels::cuda {

inline void Check(cudaError_t status, const char* call) {
  DOPPIO_ENFORCE(status == cudaSuccess, "CUDA: {} failed: {}", call,
                 cudaGetErrorString(status));
}
inline void Check(CUresult status, const char* call) {
  // The runtime's errors have the numbers of the driver's.
  Check(static_cast<cudaError_t>(status), call);
}
inline void Check(cublasStatus_t status, const char* call) {
  DOPPIO_ENFORCE(status == CUBLAS_STATUS_SUCCESS, "cuBLAS: {} failed: {}", call,
                 cublasGetStatusString(status));
}
inline void Check(cusolverStatus_t status, const char* call) {
  DOPPIO_ENFORCE(status == CUSOLVER_STATUS_SUCCESS,
                 "cuSOLVER: {} failed with status {}", call,
                 static_cast<int>(status));
}
inline void Check(cudnnStatus_t status, const char* call) {
  DOPPIO_ENFORCE(status == CUDNN_STATUS_SUCCESS, "cuDNN: {} failed: {}", call,
                 cudnnGetErrorString(status));
}

#define DOPPIO_CALL(function, ...) \
  ::doppio::kernels::cuda::Check(function(__VA_ARGS__), #function)

inline constexpr int64_t kMostInt = std::numeric_limits<int>::max();

// The libraries count in 32 bits.
inline int Narrow(int64_t size) {
  DOPPIO_ENFORCE(size <= kMostInt,
                 "a size of {} is too large for CUDA, which takes at most {}",
                 size, kMostInt);
  return static_cast<int>(size);
}

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_STATUS_H_
