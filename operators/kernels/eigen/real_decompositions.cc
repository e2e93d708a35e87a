#include "doppio/operators/kernels/eigen/decompositions-inl.h"
// Eigen's other headers must follow.

#include <Eigen/SVD>

// Eigen 5 deprecates an SVD's options as an argument, and 3.4 has no other way.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace doppio::kernels {

eigen::Singular<double> eigen::SquareSvd(const Eigen::MatrixXd& a,
                                         bool vectors) {
  constexpr int64_t kLeastDivided = 16;
  if (a.rows() < kLeastDivided) {
    const Eigen::JacobiSVD<Eigen::MatrixXd, Eigen::NoQRPreconditioner> jacobi(
        a, vectors ? Eigen::ComputeFullU | Eigen::ComputeFullV : 0);
    if (!vectors) return {.values = jacobi.singularValues()};
    return {jacobi.matrixU(), jacobi.matrixV(), jacobi.singularValues()};
  }
  Eigen::internal::UpperBidiagonalization<Eigen::MatrixXd> reduced(a);
  auto band = reduced.bidiagonal();
  Singular<double> svd =
      BidiagonalSvd(band.diagonal(), band.diagonal<1>(), vectors);
  if (vectors) {
    reduced.householderU().applyThisOnTheLeft(svd.u);
    reduced.householderV().applyThisOnTheLeft(svd.v);
  }
  return svd;
}

DOPPIO_INSTANTIATE_DECOMPOSITIONS(float);
DOPPIO_INSTANTIATE_DECOMPOSITIONS(double);

}  // namespace doppio::kernels
