#ifndef DOPPIO_OPERATORS_KERNELS_EIGEN_BIDIAGONAL_SVD_H_
#define DOPPIO_OPERATORS_KERNELS_EIGEN_BIDIAGONAL_SVD_H_

#include "doppio/operators/kernels/eigen/matrices.h"

namespace doppio::kernels::eigen {

// A = u diag(values) v^H. The values descend.
template <class S>
struct Singular {
  Eigen::MatrixX<S> u, v;
  Eigen::VectorXd values;
};

// Of the square matrix with this diagonal and the one above it, which must be
// finite. The vectors are left empty unless they are wanted; the values are the
// same either way.
Singular<double> BidiagonalSvd(const Eigen::VectorXd& diagonal,
                               const Eigen::VectorXd& above, bool vectors);

}  // namespace doppio::kernels::eigen

#endif  // DOPPIO_OPERATORS_KERNELS_EIGEN_BIDIAGONAL_SVD_H_
