// What goes around the libraries' calls. Unless it says otherwise, an item is
// an element of a batch of row-major matrices.

#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_MATRICES_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_MATRICES_H_

#include "doppio/operators/kernels/cuda/bodies/images.h"
#include "doppio/operators/kernels/cuda/bodies/indexing.h"
#include "doppio/operators/kernels/stream.h"

namespace doppio::kernels::cuda {

// Of one product after another, `step` apart.
template <class T>
struct FinishProduct {
  DOPPIO_PORTABLE void operator()(int64_t e) const {
    const int64_t i = e / cols % rows, j = e % cols;
    T& c = data[e / cols / rows * step + i * row_stride + j];
    T v = factor == T(0) ? T(0) : factor * c;
    if (bias) v = v + bias[j];
    if (row_bias) v = v + row_bias[i];
    if constexpr (std::is_floating_point_v<T>) v = Activate(activation, v);
    c = v;
  }
  T* data;
  Divisor rows, cols;
  int64_t row_stride, step;
  T factor;
  const T *bias, *row_bias;
  Activation activation;
};

// Without `a` it is the band of a matrix of ones.
template <class T>
struct KeepBand {
  DOPPIO_PORTABLE void operator()(int64_t e) const {
    const int64_t i = e / cols % rows, j = e % cols;
    const bool kept =
        (lower < 0 || i - j <= lower) && (upper < 0 || j - i <= upper);
    y[e] = !kept ? T(0) : a ? a[e] : T(1);
  }
  Divisor rows, cols;
  int64_t lower, upper;
  const T* a;
  T* y;
};

template <class T>
struct ReplaceDiagonal {
  DOPPIO_PORTABLE void operator()(int64_t e) const {
    const int64_t matrix = e / cols / rows, i = e / cols % rows, j = e % cols;
    y[e] = i == j ? d[d_sources.Offset(matrix) * Min<int64_t>(rows, cols) + i]
                  : a[(a_sources.Offset(matrix) * rows + i) * cols + j];
  }
  Divisor rows, cols;
  Loops a_sources, d_sources;
  const T *a, *d;
  T* y;
};

// Scales the lower triangle, and makes of it an exactly Hermitian matrix.
template <class T>
struct Mirror {
  DOPPIO_PORTABLE void operator()(int64_t e) const {
    const int64_t i = e / n % n, j = e % n;
    if (j > i) return;
    const T v = i == j ? T(RealPart(a[e]) * scale) : a[e] * scale;
    a[e + (j - i) * (n - 1)] = Conj(v);
    a[e] = v;
  }
  Divisor n;
  Real<T> scale;
  T* a;
};

// The batched routines take an array of pointers. An item is one of those.
struct PointAt {
  DOPPIO_PORTABLE void operator()(int64_t i) const {
    pointers[i] = first + sources.Offset(i) * bytes;
  }
  const char* first;
  int64_t bytes;
  Loops sources;
  const void** pointers;
};

// An item is a matrix, which has failed if its code is not 0.
template <class R>
struct ReportFailure {
  DOPPIO_PORTABLE void operator()(int64_t i) const {
    if (IsFirst(i, [&](int64_t k) { return codes[k] != 0; }))
      *fault = {true, i, codes[i], amounts ? amounts[i] : 0};
  }
  const int32_t* codes;
  const R* amounts;
  Fault* fault;
};

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_MATRICES_H_
