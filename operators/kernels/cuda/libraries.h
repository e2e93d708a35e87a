// cuBLAS and cuSOLVER by element type. They are column-major, so to them one of
// our matrices is its transpose.

#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_LIBRARIES_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_LIBRARIES_H_

#include <algorithm>

#include "doppio/operators/kernels/cuda/bodies/matrices.h"
#include "doppio/operators/kernels/cuda/copies.h"
#include "doppio/operators/kernels/gemm.h"
#include "doppio/operators/kernels/solve.h"

namespace doppio::kernels::cuda {

template <class T>
struct Library;

#define DOPPIO_LIBRARY(T, Letter, Own, data_type, compute_type)              \
  template <>                                                                \
  struct Library<T> {                                                        \
    using Element = Own;                                                     \
    static constexpr cudaDataType kType = data_type;                         \
    static constexpr cublasComputeType_t kCompute = compute_type;            \
    static constexpr auto trsm = cublas##Letter##trsm_v2;                    \
    static constexpr auto trsm_batched = cublas##Letter##trsmBatched;        \
    static constexpr auto getrf_batched = cublas##Letter##getrfBatched;      \
    static constexpr auto getrs_batched = cublas##Letter##getrsBatched;      \
    static constexpr auto potrf_size = cusolverDn##Letter##potrf_bufferSize; \
    static constexpr auto potrf = cusolverDn##Letter##potrf;                 \
    static constexpr auto potrf_batched = cusolverDn##Letter##potrfBatched;  \
    static constexpr auto getrf_size = cusolverDn##Letter##getrf_bufferSize; \
    static constexpr auto getrf = cusolverDn##Letter##getrf;                 \
    static constexpr auto getrs = cusolverDn##Letter##getrs;                 \
  };
DOPPIO_LIBRARY(float, S, float, CUDA_R_32F, CUBLAS_COMPUTE_32F)
DOPPIO_LIBRARY(double, D, double, CUDA_R_64F, CUBLAS_COMPUTE_64F)
DOPPIO_LIBRARY(Complex64, C, cuComplex, CUDA_C_32F, CUBLAS_COMPUTE_32F)
DOPPIO_LIBRARY(Complex128, Z, cuDoubleComplex, CUDA_C_64F, CUBLAS_COMPUTE_64F)
#undef DOPPIO_LIBRARY

template <class T>
auto* ForLibrary(T* data) {
  using Element = typename Library<std::remove_const_t<T>>::Element;
  return reinterpret_cast<
      std::conditional_t<std::is_const_v<T>, const Element, Element>*>(data);
}

// Batched routines may put the batch on an axis of the grid that is this short.
inline constexpr int64_t kLargestBatch = 65535;

// Calls body(first, count) for each part of a batch.
template <class Body>
void InBatches(int64_t count, const Body& body, int64_t most = kLargestBatch) {
  for (int64_t first = 0; first < count; first += most)
    body(first, Narrow(std::min(most, count - first)));
}

// From a matrix of `batch` to the one of `operand` that broadcasts to it.
inline Loops Sources(const Shape& batch, const Shape& operand) {
  Loops loops;
  int64_t stride = 1;
  for (int axis = -1; axis >= -batch.rank(); --axis) {
    const bool varies = axis >= -operand.rank() && operand[axis] > 1;
    loops.Add(batch[axis], varies ? stride : 0);
    if (varies) stride *= operand[axis];
  }
  return loops;
}

// The array of pointers, on the GPU, that a batched routine takes.
template <class T>
class Pointers {
 public:
  using Element = typename Library<T>::Element;

  Pointers(Queue& queue, int64_t count, const T* first, int64_t size,
           const Loops& sources = InOrder())
      : array_(&queue, count) {
    queue.ForEach(count,
                  PointAt{reinterpret_cast<const char*>(first),
                          size * int64_t{sizeof(T)}, sources, array_.data()});
  }
  Element** From(int64_t i) const {
    return reinterpret_cast<Element**>(const_cast<void**>(array_.data())) + i;
  }

 private:
  DeviceScratch<const void*> array_;
};

// As ProductKernels::Gemm, but never in TF32.
template <class T>
void ExactGemm(Queue& queue, const Product<T>& first, const Batch& batch,
               Conjugates conjugates);

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_LIBRARIES_H_
