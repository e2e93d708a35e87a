#ifndef DOPPIO_OPERATORS_KERNELS_LINALG_REFLECTORS_H_
#define DOPPIO_OPERATORS_KERNELS_LINALG_REFLECTORS_H_

#include <cstdint>

#include "doppio/operators/kernels/columns.h"

namespace doppio::kernels {

// The reflections that are applied together, as matrix products.
inline constexpr int64_t kPanel = 32;

// A unitary Q = H[0] H[1] ..., where H[j] = I - tau v v^H and v is column j of
// a matrix V. A panel of them is I - V T V^H for an upper triangular T
// (Schreiber and Van Loan, 1989), and leaves alone the rows above its first
// column's index.
template <class T>
class Reflectors {
 public:
  // V's columns must be contiguous, and outlive this.
  Reflectors(const Context& ctx, const Matrix<T>& v)
      : kernels_(ColumnKernelsFor<T>(ctx)), v_(v), t_(v.cols * kPanel) {}

  // Replaces column j of V, which holds x from `row` down, with the v for which
  // H^H x is zero but for a real first entry. Returns that entry. The sum of
  // x's squares must not overflow.
  RealOf<T> Make(int64_t j, int64_t row);
  T tau(int64_t j) const { return t_[j * kPanel + j % kPanel]; }

  // Adds H[j] to its panel. products[i * stride] is u^H v for the vector u of
  // each earlier reflection in the panel.
  void Join(int64_t j, const T* products, int64_t stride);

  // The part of V that belongs to the panel that begins at column `first`, and
  // its T, for its first `count` reflections.
  Matrix<const T> Vectors(int64_t first, int64_t count) const {
    return Block(v_, first, first, v_.rows - first, count);
  }
  Matrix<const T> Triangle(int64_t first, int64_t count) const {
    return {&t_[first * kPanel], count, count, 1, kPanel};
  }

  // Multiplies C by that panel or by its adjoint. C has contiguous columns, and
  // the rows from `first` down.
  void ApplyPanel(const Context& ctx, int64_t first, bool adjoint,
                  const Matrix<T>& c) const;

  // C becomes Q C. It saves work to say that C is diagonal.
  void Apply(const Context& ctx, const Matrix<T>& c,
             bool diagonal = false) const;

 private:
  const ColumnKernels<T>& kernels_;
  Matrix<T> v_;
  Scratch<T> t_;
};

// A = Q R. A's columns are contiguous, and the first of them are Q's V. R's
// columns are contiguous too, and its diagonal is real.
template <class T>
void Triangularize(const Context& ctx, const Matrix<T>& a, Reflectors<T>& q,
                   const Matrix<T>& r);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_LINALG_REFLECTORS_H_
