// What goes around the libraries' calls. Unless it says otherwise, an item is
// an element of a batch of row-major matrices.

#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_MATRICES_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_MATRICES_H_

#include "doppio/operators/kernels/cuda/bodies/images.h"
#include "doppio/operators/kernels/cuda/bodies/portable.h"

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
  int64_t rows, cols, row_stride, step;
  T factor;
  const T *bias, *row_bias;
  Activation activation;
};

// The result has `rows` by `cols` elements. A null source is the identity.
template <class T>
struct Rearrange {
  enum Form { kCopy, kTranspose, kAdjoint };

  DOPPIO_PORTABLE void operator()(int64_t e) const {
    const int64_t i = e / cols % rows, j = e % cols;
    if (!from) {
      to[e] = T(i == j ? 1 : 0);
      return;
    }
    const T v = from[sources.Offset(e / cols / rows) * rows * cols +
                     (form == kCopy ? i * cols + j : j * rows + i)];
    to[e] = form == kAdjoint ? Conj(v) : v;
  }
  int64_t rows, cols;
  Form form;
  Loops sources;  // From a matrix of the result to one of the source.
  const T* from;
  T* to;
};

template <class T>
struct KeepBand {
  DOPPIO_PORTABLE void operator()(int64_t e) const {
    const int64_t i = e / cols % rows, j = e % cols;
    const bool kept =
        (lower < 0 || i - j <= lower) && (upper < 0 || j - i <= upper);
    y[e] = !kept ? T(0) : real_diagonal && i == j ? T(RealPart(a[e])) : a[e];
  }
  int64_t rows, cols, lower, upper;
  bool real_diagonal;
  const T* a;
  T* y;
};

template <class T>
struct ReplaceDiagonal {
  DOPPIO_PORTABLE void operator()(int64_t e) const {
    const int64_t matrix = e / cols / rows, i = e / cols % rows, j = e % cols;
    y[e] = i == j ? d[d_sources.Offset(matrix) * Min(rows, cols) + i]
                  : a[(a_sources.Offset(matrix) * rows + i) * cols + j];
  }
  int64_t rows, cols;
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
  int64_t n;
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
