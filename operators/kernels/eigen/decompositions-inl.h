// The decompositions, for one file of real types and one of complex ones.

#ifndef DOPPIO_OPERATORS_KERNELS_EIGEN_DECOMPOSITIONS_INL_H_
#define DOPPIO_OPERATORS_KERNELS_EIGEN_DECOMPOSITIONS_INL_H_

#include "doppio/operators/kernels/eigen/matrices.h"
// Eigen's other headers must follow.

#include <Eigen/Eigenvalues>
#include <Eigen/QR>
#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/operators/kernels/decompositions.h"
#include "doppio/operators/kernels/eigen/bidiagonal_svd.h"

namespace doppio::kernels {
namespace eigen {

// Of a square matrix whose largest entry is near 1. The vectors are left empty
// unless they are wanted.
Singular<double> SquareSvd(const Eigen::MatrixXd& a, bool vectors);
Singular<Complex128> SquareSvd(Eigen::MatrixXcd a, bool vectors);

template <class T>
void FillWithNan(T* to, int64_t count) {
  if (to) std::fill_n(to, count, T(1) * static_cast<RealOf<T>>(NAN));
}

// Divides by a power of two near the largest entry, and returns it. Then no
// sum of squares overflows or vanishes.
template <class S>
double Normalize(Eigen::MatrixX<S>& a) {
  const double largest = a.cwiseAbs().maxCoeff();
  const double scale =
      std::ldexp(1, std::clamp(std::ilogb(largest), -1022, 1022));
  a *= 1 / scale;
  return scale;
}

// The factor of modulus 1 that makes x real and not negative.
template <class S>
S Unphase(S x) {
  return x == S(0) ? S(1) : Conjugate(x) / std::abs(x);
}

template <class S>
S UnphaseColumn(const Eigen::MatrixX<S>& a, int64_t j) {
  Eigen::Index largest = 0;
  a.col(j).cwiseAbs2().maxCoeff(&largest);
  return Unphase(a(largest, j));
}

// Leaves R in `a`, and returns the thin Q if it is wanted.
template <class S>
Eigen::MatrixX<S> Triangularize(Eigen::MatrixX<S>& a, bool wanted) {
  const int64_t k = std::min(a.rows(), a.cols());
  const Eigen::HouseholderQR<Eigen::MatrixX<S>> qr(a);
  Eigen::MatrixX<S> q;
  if (wanted) {
    q.setIdentity(a.rows(), k);
    qr.householderQ().applyThisOnTheLeft(q);
  }
  a = qr.matrixQR().topRows(k).template triangularView<Eigen::Upper>();
  return q;
}

template <class S>
Singular<S> ThinSvd(Eigen::MatrixX<S> a, bool vectors) {
  const double scale = Normalize(a);
  const bool wide = a.rows() < a.cols(), square = a.rows() == a.cols();
  if (wide) a = a.adjoint().eval();
  Eigen::MatrixX<S> q;
  if (!square) q = Triangularize(a, vectors);
  Singular<S> svd = SquareSvd(a, vectors);
  svd.values *= scale;
  if (vectors && !square) svd.u = q * svd.u;
  if (wide) std::swap(svd.u, svd.v);
  for (int64_t j = 0; j < svd.u.cols(); ++j) {
    const S factor = UnphaseColumn(svd.u, j);
    svd.u.col(j) *= factor;
    svd.v.col(j) *= factor;
  }
  return svd;
}

}  // namespace eigen

template <class T>
void Eigh(int64_t n, const T* a, RealOf<T>* w, T* v) {
  if (n == 0) return;
  eigen::Dense<T> m = eigen::Load(a, n, n);
  m.template triangularView<Eigen::StrictlyUpper>().setZero();
  for (int64_t i = 0; i < n; ++i) m(i, i) = std::real(m(i, i));
  if (!m.allFinite()) {
    eigen::FillWithNan(w, n);
    return eigen::FillWithNan(v, n * n);
  }
  const double scale = eigen::Normalize(m);
  const Eigen::SelfAdjointEigenSolver<eigen::Dense<T>> solver(
      m, v ? Eigen::ComputeEigenvectors : Eigen::EigenvaluesOnly);
  DOPPIO_ENFORCE(solver.info() == Eigen::Success,
                 "the eigenvalues did not converge");
  eigen::Store(solver.eigenvalues() * scale, w);
  if (!v) return;
  m = solver.eigenvectors();
  for (int64_t j = 0; j < n; ++j) m.col(j) *= eigen::UnphaseColumn(m, j);
  eigen::Store(m, v);
}

template <class T>
void Qr(int64_t m, int64_t n, const T* a, T* q, T* r) {
  const int64_t k = std::min(m, n);
  if (k == 0) return;
  eigen::Dense<T> upper = eigen::Load(a, m, n);
  if (!upper.allFinite()) {
    eigen::FillWithNan(q, m * k);
    return eigen::FillWithNan(r, k * n);
  }
  const double scale = eigen::Normalize(upper);
  eigen::Dense<T> basis = eigen::Triangularize(upper, true);
  for (int64_t j = 0; j < k; ++j) {
    const auto factor = eigen::Unphase(upper(j, j));
    upper.row(j).tail(n - j) *= factor * scale;
    basis.col(j) *= Conjugate(factor);
  }
  eigen::Store(basis, q);
  eigen::Store(upper, r);
}

template <class T>
void Svd(int64_t m, int64_t n, const T* a, T* u, RealOf<T>* s, T* vh) {
  const int64_t k = std::min(m, n);
  if (k == 0) return;
  eigen::Dense<T> matrix = eigen::Load(a, m, n);
  if (!matrix.allFinite()) {
    eigen::FillWithNan(u, m * k);
    eigen::FillWithNan(s, k);
    return eigen::FillWithNan(vh, k * n);
  }
  const auto svd = eigen::ThinSvd(std::move(matrix), u || vh);
  eigen::Store(svd.u, u);
  eigen::Store(svd.values, s);
  eigen::Store(svd.v.adjoint(), vh);
}

#define DOPPIO_INSTANTIATE_DECOMPOSITIONS(T)             \
  template void Eigh(int64_t, const T*, RealOf<T>*, T*); \
  template void Qr(int64_t, int64_t, const T*, T*, T*);  \
  template void Svd(int64_t, int64_t, const T*, T*, RealOf<T>*, T*)

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_EIGEN_DECOMPOSITIONS_INL_H_
