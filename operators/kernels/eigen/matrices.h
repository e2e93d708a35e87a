// Eigen, set up as every file here needs it.

#ifndef DOPPIO_OPERATORS_KERNELS_EIGEN_MATRICES_H_
#define DOPPIO_OPERATORS_KERNELS_EIGEN_MATRICES_H_

// Threads come from core/parallel.h alone.
#ifndef EIGEN_DONT_PARALLELIZE
#define EIGEN_DONT_PARALLELIZE
#endif

#include <Eigen/Core>
#include <cstdint>
#include <type_traits>

#include "doppio/core/dtype.h"

namespace doppio::kernels::eigen {

// Single precision is computed in double, which halves the build.
template <class T>
using Wide = std::conditional_t<kIsComplex<T>, Complex128, double>;
template <class T>
using Dense = Eigen::MatrixX<Wide<T>>;

// A row-major array as a matrix. T may be const.
template <class T>
auto View(T* data, int64_t rows, int64_t cols) {
  using Rows = Eigen::Matrix<std::remove_const_t<T>, Eigen::Dynamic,
                             Eigen::Dynamic, Eigen::RowMajor>;
  return Eigen::Map<std::conditional_t<std::is_const_v<T>, const Rows, Rows>>(
      data, rows, cols);
}

template <class T>
Dense<T> Load(const T* from, int64_t rows, int64_t cols) {
  return View(from, rows, cols).template cast<Wide<T>>();
}

// Does nothing if `to` is null.
template <class From, class T>
void Store(const From& from, T* to) {
  if (to) View(to, from.rows(), from.cols()) = from.template cast<T>();
}

}  // namespace doppio::kernels::eigen

#endif  // DOPPIO_OPERATORS_KERNELS_EIGEN_MATRICES_H_
