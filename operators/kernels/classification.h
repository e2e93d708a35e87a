// Kernels on rows that have a score for each class, in float or double.

#ifndef DOPPIO_OPERATORS_KERNELS_CLASSIFICATION_H_
#define DOPPIO_OPERATORS_KERNELS_CLASSIFICATION_H_

#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/core/error.h"
#include "doppio/operators/kernels/dispatch.h"

namespace doppio::kernels {

// A class for each row. A kernel throws if one is outside [0, classes).
struct Labels {
  const void* data;
  bool wide;  // int64, or else int32.
  int64_t rows, classes;
};

namespace cpu {
template <class T>
void Softmax(const Context& ctx, int64_t rows, int64_t columns, bool logarithm,
             const T* x, T* y);
template <class T>
void SoftmaxGradient(const Context& ctx, int64_t rows, int64_t columns,
                     bool logarithm, const T* y, const T* dy, T* dx);
template <class T>
void PickLabels(const Context& ctx, const Labels& labels, const T* x, T* y);
template <class T>
void PickLabelsGradient(const Context& ctx, const Labels& labels, const T* dy,
                        T* dx);
template <class T>
void Accuracy(const Context& ctx, const Labels& labels, int64_t top_k,
              const T* x, T* accuracy);
}  // namespace cpu

template <class T>
class ClassificationKernels {
 public:
  virtual ~ClassificationKernels() = default;
  virtual void Softmax(int64_t rows, int64_t columns, bool logarithm,
                       const T* x, T* y) = 0;
  virtual void SoftmaxGradient(int64_t rows, int64_t columns, bool logarithm,
                               const T* y, const T* dy, T* dx) = 0;
  virtual void PickLabels(const Labels& labels, const T* x, T* y) = 0;
  virtual void PickLabelsGradient(const Labels& labels, const T* dy, T* dx) = 0;
  virtual void Accuracy(const Labels& labels, int64_t top_k, const T* x,
                        T* accuracy) = 0;
};

// Of each row, or its logarithm. y may be x.
template <class T>
void Softmax(const Context& ctx, int64_t rows, int64_t columns, bool logarithm,
             const T* x, T* y) {
  Dispatch(ctx, cpu::Softmax<T>, &ClassificationKernels<T>::Softmax, rows,
           columns, logarithm, x, y);
}

// In each row dx = y * (dy - sum(y * dy)), or for the logarithm
// dx = dy - exp(y) * sum(dy). dx may be y or dy.
template <class T>
void SoftmaxGradient(const Context& ctx, int64_t rows, int64_t columns,
                     bool logarithm, const T* y, const T* dy, T* dx) {
  Dispatch(ctx, cpu::SoftmaxGradient<T>,
           &ClassificationKernels<T>::SoftmaxGradient, rows, columns, logarithm,
           y, dy, dx);
}

// y[i] = x[i, labels[i]]
template <class T>
void PickLabels(const Context& ctx, const Labels& labels, const T* x, T* y) {
  Dispatch(ctx, cpu::PickLabels<T>, &ClassificationKernels<T>::PickLabels,
           labels, x, y);
}

// dx[i, labels[i]] = dy[i], and the rest of dx is 0.
template <class T>
void PickLabelsGradient(const Context& ctx, const Labels& labels, const T* dy,
                        T* dx) {
  Dispatch(ctx, cpu::PickLabelsGradient<T>,
           &ClassificationKernels<T>::PickLabelsGradient, labels, dy, dx);
}

// The share of rows whose label is among the `top_k` highest scores. The
// earlier class wins a tie, and a NaN counts against the label.
template <class T>
void Accuracy(const Context& ctx, const Labels& labels, int64_t top_k,
              const T* x, T* accuracy) {
  Dispatch(ctx, cpu::Accuracy<T>, &ClassificationKernels<T>::Accuracy, labels,
           top_k, x, accuracy);
}

[[noreturn]] inline void FailOnLabel(int64_t label, int64_t row,
                                     int64_t classes) {
  Fail(ErrorCode::kOutOfRange, "label {} in row {} is outside [0, {})", label,
       row, classes);
}

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_CLASSIFICATION_H_
