// The weights with which pixels are interpolated.

#ifndef DOPPIO_OPERATORS_VISION_INTERPOLATION_H_
#define DOPPIO_OPERATORS_VISION_INTERPOLATION_H_

#include <algorithm>
#include <cmath>

namespace doppio::vision {

enum class Interpolation { kNearest, kLinear, kCubic };

// Pixels this far from a position, or farther, have no weight.
inline int ReachOf(Interpolation mode) {
  return mode == Interpolation::kCubic ? 2 : 1;
}

// The weight of a pixel at the distance d >= 0, for kLinear and kCubic. The
// cubic is Keys's, whose slope at d = 1 is `a`.
inline double WeightAt(Interpolation mode, double d, double a) {
  if (mode == Interpolation::kLinear) return std::max(1 - d, 0.0);
  if (d < 1) return ((a + 2) * d - a - 3) * d * d + 1;
  return d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
}

}  // namespace doppio::vision

#endif  // DOPPIO_OPERATORS_VISION_INTERPOLATION_H_
