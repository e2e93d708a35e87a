// Convolution by cuDNN, on images and filters with their channels last.

#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_CUDNN_CONVOLUTION_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_CUDNN_CONVOLUTION_H_

#include "doppio/operators/kernels/convolution.h"
#include "doppio/operators/kernels/cuda/queue.h"

namespace doppio::kernels::cuda {

// Whether cuDNN can describe it: nothing is empty, all sizes fit 32 bits, and
// the padding could be the same at both ends.
bool SuitsCudnn(const Convolution& conv);

// Each returns false, having queued nothing, if cuDNN has no algorithm for it
// that gives the same bits every time.
bool CudnnConvolve(Queue& queue, const Convolution& conv, const float* x,
                   const float* w, float* y);
bool CudnnInputGradient(Queue& queue, const Convolution& conv, const float* dy,
                        const float* w, float* dx);
bool CudnnFilterGradient(Queue& queue, const Convolution& conv, const float* x,
                         const float* dy, float* dw);

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_CUDNN_CONVOLUTION_H_
