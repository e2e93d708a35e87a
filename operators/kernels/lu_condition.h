// How MatrixSolve tells a singular matrix from a regular one, on every device.
//
// Scaling. A badly scaled matrix is first equilibrated: its rows and columns
// are multiplied by powers of two, which rounds nothing, so that the largest
// entry of each is near 1. The side whose largest entries have the smaller
// product goes first, as that is the side that was scaled. But if every entry
// has |A[i, j]| <= 2 sqrt(|A[i, i] A[j, j]|), as in a positive definite matrix,
// the columns go first and by the roots of the diagonal, which undoes D A D.
//
// Refinement. No cheap scaling makes every pivot of a sparse matrix a good one.
// So the solution of a scaled system gets one correction, x += A^-1 (b - A x),
// which makes its backward error small in every component (Skeel, 1980).
//
// The test. Pivots do not reveal rank, so one step of inverse iteration finds
// the vectors that L U shrinks most: x = (L U)^-1 b for a fixed b, and y =
// (L U)^-H x. Then y^H L U x = |x|^2 is the signal. Rounding each term of that
// product moves it by about epsilon times
//
//   noise = sqrt(sum over i, k, j of |y[i] L[i, k] U[k, j] x[j]|^2).
//
// The matrix is singular unless the signal exceeds that by a margin. Unlike a
// condition number, this does not overstate the rounding of a large matrix.

#ifndef DOPPIO_OPERATORS_KERNELS_LU_CONDITION_H_
#define DOPPIO_OPERATORS_KERNELS_LU_CONDITION_H_

#include <cmath>
#include <cstdint>
#include <limits>

#include "doppio/core/context.h"
#include "doppio/core/dtype.h"

namespace doppio::kernels {

// A matrix is well scaled if the largest entries of all rows and columns are
// within this factor of each other, and the largest within this one of 1.
inline constexpr float kMostSpread = 16, kMostSize = 0x1p20;

// The scales are the reciprocals of powers of two in this range.
template <class R>
inline constexpr R kLeastPower = std::numeric_limits<R>::min();
template <class R>
inline constexpr R kMostPower = 1 / std::numeric_limits<R>::min();

// Of the largest entries of all rows and columns. A complex entry is as large
// as the larger of its parts.
template <class R>
constexpr bool IsWellScaled(R least, R most) {
  return most <= least * kMostSpread && most <= kMostSize &&
         most >= 1 / kMostSize;
}

// Of b. The entries have no pattern that a null vector might be orthogonal to.
constexpr float ProbeEntry(int64_t i) {
  uint32_t bits = (static_cast<uint32_t>(i) + 1) * 0x9e3779b9U;
  bits = (bits ^ bits >> 15) * 0x85ebca6bU;
  return static_cast<float>(static_cast<int32_t>(bits)) * 0x1p-31F;
}

// The least signal of a regular matrix, as a multiple of its noise. Products of
// lower rank, whose entries carry the rounding of their own sums, reach 3
// epsilon at order 3 and 10 epsilon at order 300.
template <class R>
R NoiseMargin(int64_t n) {
  return (4 + 2 * std::sqrt(static_cast<R>(n < 64 ? n : 64))) *
         std::numeric_limits<R>::epsilon();
}

// The rest is for one row-major matrix of order n in the host's memory,
// within the caller's Launch.

// Copies A to `scaled`. If it is badly scaled, equilibrates the copy, fills the
// scales and returns true.
template <class T>
bool Equilibrate(const Context& ctx, int64_t n, const T* a, T* scaled,
                 RealOf<T>* row_scales, RealOf<T>* column_scales);

// Whether the signal exceeds the noise by the margin, for the factors in `lu`.
// False if either is NaN.
template <class T>
bool ExceedsNoise(const Context& ctx, int64_t n, const T* lu, const T* x,
                  const T* y);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_LU_CONDITION_H_
