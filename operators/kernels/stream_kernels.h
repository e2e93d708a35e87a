// The kernels of a Stream, in families. One with the name of a function in this
// folder has that function's contract. All take empty tensors.

#ifndef DOPPIO_OPERATORS_KERNELS_STREAM_KERNELS_H_
#define DOPPIO_OPERATORS_KERNELS_STREAM_KERNELS_H_

#include <cstdint>

#include "doppio/core/dtype.h"
#include "doppio/core/random.h"
#include "doppio/operators/kernels/cholesky.h"
#include "doppio/operators/kernels/convolution.h"
#include "doppio/operators/kernels/copy.h"
#include "doppio/operators/kernels/gemm.h"
#include "doppio/operators/kernels/reduce.h"
#include "doppio/operators/kernels/solve.h"

namespace doppio::kernels {

struct FlatFormula;

// What a kernel leaves when it meets bad data: the first row or matrix that is
// bad, and what is wrong with it.
struct Fault {
  bool raised = false;
  int64_t index = 0, value = 0;
  double amount = 0;
};

class ElementKernels {
 public:
  using Pass = ReductionPlan::Pass;
  virtual ~ElementKernels() = default;

  virtual void Copy(const CopyPlan& plan, const void* from, void* to) = 0;
  virtual void Fill(DType type, const void* value, void* to, int64_t count) = 0;
  // As CastElements.
  virtual void Cast(DType from_type, const void* from, DType to_type, void* to,
                    int64_t count) = 0;
  virtual void Evaluate(const FlatFormula& formula) = 0;
  // Uniform in [a, b), or for integers in [a, b]; or of mean a and deviation b.
  virtual void Draw(Random random, bool gaussian, double a, double b,
                    DType type, void* y, int64_t count) = 0;

  virtual void Reduce(const ReductionPlan& plan, Reducer reducer, DType type,
                      const void* x, void* y, bool average, bool root) = 0;
  // The position of the first extreme, or of the first NaN, in float32,
  // float64, int32 or int64.
  virtual void FindExtremes(const Pass& pass, bool largest, DType type,
                            const void* x, int64_t* positions) = 0;
  virtual void Spread(const ReductionPlan& plan, DType type, const void* y,
                      void* x, bool average) = 0;
};

// A class for each row. One out of range is a fault, with the label as value.
struct Labels {
  const void* data;
  bool wide;  // int64, or else int32.
  int64_t rows, classes;
  Fault* fault;
};

// For float and double. These follow the operators of their names.
template <class T>
class RowKernels {
 public:
  virtual ~RowKernels() = default;

  virtual void Softmax(int64_t rows, int64_t columns, bool logarithm,
                       const T* x, T* y) = 0;
  virtual void PickLabels(const Labels& labels, const T* x, T* y) = 0;
  virtual void PickLabelsGradient(const Labels& labels, const T* dy, T* dx) = 0;
  virtual void Accuracy(const Labels& labels, int64_t top_k, const T* x,
                        T* accuracy) = 0;
  virtual void EnforceFinite(const T* x, int64_t count, Fault* fault) = 0;
  // `y` and `mask` may be null.
  virtual void Dropout(Random random, double ratio, T scale, const T* x, T* y,
                       bool* mask, int64_t count) = 0;
  virtual void DropoutGradient(T scale, const T* dy, const bool* mask, T* dx,
                               int64_t count) = 0;
};

// For float and double.
template <class T>
class ImageKernels {
 public:
  virtual ~ImageKernels() = default;

  virtual void SwapLastAxes(int64_t count, int64_t rows, int64_t cols,
                            const T* from, T* to) = 0;
  virtual void ApplyEpilogue(int64_t outer, int64_t channels, int64_t inner,
                             const Epilogue<T>& epilogue, const T* x, T* y) = 0;

  virtual void Convolve(const Convolution& conv, const T* x, const T* w,
                        const Epilogue<T>& epilogue, T* y) = 0;
  virtual void InputGradient(const Convolution& conv, const T* dy, const T* w,
                             T* dx) = 0;
  virtual void FilterGradient(const Convolution& conv, const T* x, const T* dy,
                              T* dw) = 0;
  // As the operator.
  virtual void ImagePatches(const Convolution& conv, const T* x, T* y) = 0;

  virtual void MaxPool(const Window& window, const T* x, T* y) = 0;
  virtual void MaxPoolGradient(const Window& window, const T* x, const T* y,
                               const T* dy, T* dx) = 0;
  virtual void MeanAtMaxima(const Window& window, const T* x, const T* y,
                            const T* v, T* means) = 0;
  virtual void AveragePool(const Window& window, bool count_padding, const T* x,
                           T* y) = 0;
  virtual void AveragePoolGradient(const Window& window, bool count_padding,
                                   const T* dy, T* dx) = 0;
};

// `count` row-major matrices that follow one another without gaps.
struct Matrices {
  int64_t count, rows, cols;
};

// Which factors are conjugated. Each such factor is stored transposed.
struct Conjugates {
  bool a = false, b = false;
};

// For float, double, Complex64 and Complex128, as is the next family.
template <class T>
class ProductKernels {
 public:
  virtual ~ProductKernels() = default;

  // Nothing is packed. A sum over the batch takes a C without gaps, and no
  // beta, bias or activation; nor do the complex types take an activation.
  virtual void Gemm(const Product<T>& first, const Batch& batch = {1, 0, 0, 1},
                    Conjugates conjugates = {}) = 0;
  // Y = scale X^H X, exactly Hermitian.
  virtual void Gram(Matrices size, RealOf<T> scale, const T* x, T* y) = 0;

  // These follow the operators Matrix*. In SetDiag, A and D broadcast as the
  // operands of `sources`.
  virtual void BandPart(Matrices size, int64_t lower, int64_t upper, const T* a,
                        T* y) = 0;
  virtual void SetDiag(Matrices size, const Systems& sources, const T* a,
                       const T* d, T* y) = 0;
  virtual void Adjoint(Matrices size, const T* a, T* y) = 0;
  virtual void Eye(Matrices size, T* y) = 0;
};

// The rest of the operator Cholesky. Each pointer may be null. A fault has the
// order of the minor as value, and the last jitter as amount.
template <class T>
struct CholeskyFailures {
  double jitter = 0, max_jitter = 0;
  int32_t* info = nullptr;
  RealOf<T>* added = nullptr;
  Fault* fault = nullptr;
};

template <class T>
class SolverKernels {
 public:
  virtual ~SolverKernels() = default;

  // Without jitter `a` may be `l`.
  virtual void Cholesky(Squares size, const T* a, T* l,
                        const CholeskyFailures<T>& failures) = 0;
  // `l` may be null.
  virtual void LogDet(Squares size, const T* a, RealOf<T>* y, T* l,
                      Fault* fault) = 0;
  virtual void CholeskyGradient(Squares size, const T* l, const T* dl,
                                T* da) = 0;
  virtual void CholeskyInverse(Squares size, const T* l, T* y) = 0;
  virtual void TriangularSolve(const Systems& systems, TriangleForm form,
                               const T* a, const T* b, T* x) = 0;
  // One of `info` and `fault` is null. A fault's index is that of a system
  // whose matrix is singular.
  virtual void MatrixSolve(const Systems& systems, bool adjoint, const T* a,
                           const T* b, T* x, int32_t* info, Fault* fault) = 0;
};

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_STREAM_KERNELS_H_
