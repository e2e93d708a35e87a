// Textbook matrix arithmetic for the references. It shares nothing with the
// kernels, and is complex so that one copy serves every type.

#ifndef DOPPIO_OPERATORS_LINALG_PLAIN_MATRIX_H_
#define DOPPIO_OPERATORS_LINALG_PLAIN_MATRIX_H_

#include <cstdint>
#include <functional>
#include <vector>

#include "doppio/core/view.h"

namespace doppio::linalg {

class PlainMatrix {
 public:
  // Of zeros.
  PlainMatrix(int64_t rows, int64_t cols)
      : rows_(rows), cols_(cols), entries_(rows * cols) {}
  // The index-th matrix of a batch.
  PlainMatrix(const AnyIn& batch, int64_t index);
  static PlainMatrix Identity(int64_t n);

  int64_t rows() const { return rows_; }
  int64_t cols() const { return cols_; }
  Complex128& operator()(int64_t i, int64_t j) {
    return entries_[i * cols_ + j];
  }
  Complex128 operator()(int64_t i, int64_t j) const {
    return entries_[i * cols_ + j];
  }

  // Makes this the index-th matrix of a result.
  template <class T>
  void Store(const Result<T>& batch, int64_t index) const {
    CastElements(DType::kComplex128, entries_.data(), kDTypeOf<T>,
                 batch.data() + index * rows_ * cols_, rows_ * cols_);
  }

  PlainMatrix operator*(const PlainMatrix& other) const;
  PlainMatrix Plus(const PlainMatrix& other, double factor) const;
  PlainMatrix Adjoint() const;
  PlainMatrix Triangle(bool lower) const;
  // The Hermitian matrix with this one's lower triangle.
  PlainMatrix Hermitian() const;
  // The X for which this times X is B.
  PlainMatrix Solve(PlainMatrix b) const;
  // Replaces this with its Cholesky factor and returns 0, or else returns the
  // order of the first leading minor that is not positive definite.
  int32_t Factor();
  // Of a Hermitian matrix: returns its eigenvectors, each with its largest
  // entry real and positive, and leaves the ascending values on the diagonal.
  PlainMatrix Diagonalize();
  // The factor of modulus 1 that makes the largest of a column's first `rows`
  // entries real and positive.
  Complex128 Unphase(int64_t column, int64_t rows) const;

 private:
  int64_t rows_, cols_;
  std::vector<Complex128> entries_;
};

// A function of each pair of the broadcast batches, which gives matrices of
// this shape.
Tensor MapPairs(const AnyIn& a, const AnyIn& b, const Shape& each,
                const std::function<PlainMatrix(const PlainMatrix&,
                                                const PlainMatrix&)>& function);

// Solves each pair of the broadcast batches, with form(A) as its matrix.
Tensor SolveEach(const AnyIn& a, const AnyIn& b,
                 const std::function<PlainMatrix(const PlainMatrix&)>& form);

template <class T>
void Assign(const Result<T>& result, const Tensor& values) {
  result.Resize(values.shape());
  CastElements(values.dtype(), values.raw(), kDTypeOf<T>, result.data(),
               values.size());
}

}  // namespace doppio::linalg

#endif  // DOPPIO_OPERATORS_LINALG_PLAIN_MATRIX_H_
