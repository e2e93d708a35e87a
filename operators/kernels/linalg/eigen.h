// Eigen's arrays over memory that is not theirs, for the elementwise steps
// between the tuned kernels. They allocate nothing.

#ifndef DOPPIO_OPERATORS_KERNELS_LINALG_EIGEN_H_
#define DOPPIO_OPERATORS_KERNELS_LINALG_EIGEN_H_

// Threads come from core/parallel.h alone.
#ifndef EIGEN_DONT_PARALLELIZE
#define EIGEN_DONT_PARALLELIZE
#endif

#include <Eigen/Core>
#include <cstdint>
#include <type_traits>

namespace doppio::kernels {

// T may be const.
template <class T>
auto ArrayAt(T* data, int64_t count) {
  using Array = Eigen::ArrayX<std::remove_const_t<T>>;
  return Eigen::Map<std::conditional_t<std::is_const_v<T>, const Array, Array>>(
      data, count);
}

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_LINALG_EIGEN_H_
