// Copies of strided matrices. A real type stands for any type of its size.

#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_COPIES_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_COPIES_H_

#include "doppio/operators/kernels/cuda/bodies/indexing.h"
#include "doppio/operators/kernels/cuda/bodies/team.h"

namespace doppio::kernels::cuda {

// What becomes of the element in row i and column j.
enum class CopyForm {
  kPlain,
  kConjugate,
  // Zero outside the triangle, and real on the diagonal.
  kLowerFactor,
  kUpperFactor,
};

// Each stride is given for the source and then for the target.
template <class T>
struct MatrixCopy {
  // Zero outside the matrix. It does not wait for the element, so a thread can
  // have several in flight.
  DOPPIO_PORTABLE T Read(const T* matrix, int64_t i, int64_t j) const {
    const bool is_read = i < rows && j < cols &&
                         (form != CopyForm::kLowerFactor || j <= i) &&
                         (form != CopyForm::kUpperFactor || j >= i);
    return is_read ? matrix[i * row_strides[0] + j * column_strides[0]] : T(0);
  }
  DOPPIO_PORTABLE void Write(T* matrix, int64_t i, int64_t j, T x) const {
    if (form == CopyForm::kConjugate) {
      x = Conj(x);
    } else if (form != CopyForm::kPlain && i == j) {
      x = RealPart(x);
    }
    if (i < rows && j < cols)
      matrix[i * row_strides[1] + j * column_strides[1]] = x;
  }

  const T* from;
  T* to;
  Divisor rows, cols;
  int64_t row_strides[2], column_strides[2];
  CopyForm form = CopyForm::kPlain;
  Loops sources = {}, targets = {};  // Where each matrix begins.
};

// An item is an element.
template <class T>
struct CopyElement {
  DOPPIO_PORTABLE void operator()(int64_t e) const {
    const int64_t row = e / c.cols, matrix = row / c.rows;
    const int64_t i = row % c.rows, j = e % c.cols;
    c.Write(c.to + c.targets.Offset(matrix), i, j,
            c.Read(c.from + c.sources.Offset(matrix), i, j));
  }
  MatrixCopy<T> c;
};

// For a source with dense columns and a target with dense rows. An item is a
// tile, which passes through shared memory so that a warp both reads and writes
// neighbouring elements.
template <class T>
struct TransposeTile {
  static constexpr int kSide = 32;
  static constexpr int kStride = kSide + 1;  // So a column lies in all banks.
  static constexpr int kSharedBytes = kSide * kStride * sizeof(T);
  static constexpr int kThreads = 128;
  // A thread takes kEach elements, kApart lines apart.
  static constexpr int kApart = kThreads / kSide, kEach = kSide / kApart;

  DOPPIO_PORTABLE void operator()(const Team& team, int64_t item) const {
    const int64_t matrix = item / tiles_across / tiles_down;
    const int64_t top = item / tiles_across % tiles_down * kSide,
                  left = item % tiles_across * kSide;
    const T* const from = c.from + c.sources.Offset(matrix);
    T* const to = c.to + c.targets.Offset(matrix);
    T* const tile = static_cast<T*>(team.shared);
    team.ForEach(kThreads, [&](int thread) {
      const int i = thread % kSide, j = thread / kSide;
      T own[kEach];
      DOPPIO_UNROLL
      for (int k = 0; k < kEach; ++k)
        own[k] = c.Read(from, top + i, left + j + k * kApart);
      DOPPIO_UNROLL
      for (int k = 0; k < kEach; ++k)
        tile[i * kStride + j + k * kApart] = own[k];
    });
    team.ForEach(kThreads, [&](int thread) {
      const int j = thread % kSide;
      DOPPIO_UNROLL
      for (int k = 0; k < kEach; ++k) {
        const int i = thread / kSide + k * kApart;
        c.Write(to, top + i, left + j, tile[i * kStride + j]);
      }
    });
  }
  MatrixCopy<T> c;
  Divisor tiles_down, tiles_across;
};

template <class T>
struct FillElement {
  DOPPIO_PORTABLE void operator()(int64_t i) const { to[i] = value; }
  T* to;
  T value;
};

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_COPIES_H_
