#include "doppio/operators/kernels/eigen/decompositions-inl.h"
// Eigen's other headers must follow.

#include <Eigen/SVD>

// Eigen 5 deprecates an SVD's options as an argument, and 3.4 has no other way.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace doppio::kernels {

eigen::Singular<double> eigen::SquareSvd(const Eigen::MatrixXd& a,
                                         bool vectors) {
  const unsigned options =
      vectors ? Eigen::ComputeThinU | Eigen::ComputeThinV : 0;
  const auto results = [&](const auto& svd) {
    Singular<double> all = {.values = svd.singularValues()};
    if (vectors) all.u = svd.matrixU(), all.v = svd.matrixV();
    return all;
  };
  // Divide and conquer is delicate where values cluster. So its answer is
  // probed, and the slow and sure method stands behind it.
  Singular<double> svd = results(Eigen::BDCSVD<Eigen::MatrixXd>(a, options));
  const double tolerance = 5e-15 * a.rows(), size = a.norm();
  bool sound = std::abs(svd.values.norm() - size) <= tolerance * size;
  if (vectors) {
    const Eigen::VectorXd probe =
        Eigen::VectorXd::LinSpaced(a.rows(), 1, 2).normalized();
    const Eigen::VectorXd left = svd.u * probe, right = svd.v * probe;
    const Eigen::VectorXd scaled = svd.values.cwiseProduct(probe);
    sound &= (a * right - svd.u * scaled).norm() <= tolerance * size &&
             (svd.u.transpose() * left - probe).norm() <= tolerance &&
             (svd.v.transpose() * right - probe).norm() <= tolerance;
  }
  if (sound) return svd;
  return results(Eigen::JacobiSVD<Eigen::MatrixXd>(a, options));
}

DOPPIO_INSTANTIATE_DECOMPOSITIONS(float);
DOPPIO_INSTANTIATE_DECOMPOSITIONS(double);

}  // namespace doppio::kernels
