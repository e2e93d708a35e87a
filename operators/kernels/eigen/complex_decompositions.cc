#include "doppio/operators/kernels/eigen/decompositions-inl.h"

namespace doppio::kernels {

// Reflections from both sides leave a real bidiagonal matrix.
eigen::Singular<Complex128> eigen::SquareSvd(Eigen::MatrixXcd a, bool vectors) {
  const int64_t n = a.rows();
  Eigen::VectorXd diagonal(n), above(n - 1);
  // Column j holds the unit vector x of the reflection I - 2 x x^H, and the
  // phase is what makes the remaining entry real.
  Eigen::MatrixXcd left = Eigen::MatrixXcd::Zero(n, n), right = left;
  Eigen::VectorXcd left_phase = Eigen::VectorXcd::Ones(n);
  Eigen::VectorXcd right_phase = left_phase;
  const auto reflect = [](const Eigen::VectorXcd& x, Complex128 phase,
                          Eigen::MatrixXcd& m, int64_t first_column) {
    for (int64_t j = first_column; j < m.cols(); ++j) {
      auto column = m.col(j).tail(x.size());
      column -= 2.0 * x.dot(column) * x;
      column[0] *= phase;
    }
  };
  // Clears column j below `row`, and returns the real entry that is left.
  const auto clear = [&](int64_t row, int64_t j, Eigen::MatrixXcd& normals,
                         Eigen::VectorXcd& phases) {
    Eigen::VectorXcd x = a.col(j).tail(n - row);
    const double length = x.norm();
    if (length < 1e-140) return 0.0;
    phases[row] = -Unphase(x[0]);
    x[0] -= length * std::conj(phases[row]);
    x.normalize();
    normals.col(row).tail(n - row) = x;
    reflect(x, phases[row], a, j + 1);
    return length;
  };
  for (int64_t j = 0; j < n; ++j) {
    diagonal[j] = clear(j, j, left, left_phase);
    if (j + 1 == n) break;
    a.adjointInPlace();
    above[j] = clear(j + 1, j, right, right_phase);
    a.adjointInPlace();
  }
  const Singular<double> real = BidiagonalSvd(diagonal, above, vectors);
  Singular<Complex128> svd = {real.u.cast<Complex128>(),
                              real.v.cast<Complex128>(), real.values};
  for (int64_t j = n - 1; vectors && j >= 0; --j) {
    svd.u.row(j) *= std::conj(left_phase[j]);
    reflect(left.col(j).tail(n - j), 1, svd.u, 0);
    svd.v.row(j) *= std::conj(right_phase[j]);
    reflect(right.col(j).tail(n - j), 1, svd.v, 0);
  }
  return svd;
}

DOPPIO_INSTANTIATE_DECOMPOSITIONS(Complex64);
DOPPIO_INSTANTIATE_DECOMPOSITIONS(Complex128);

}  // namespace doppio::kernels
