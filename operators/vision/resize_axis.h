// What Resize does along one axis.

#ifndef DOPPIO_OPERATORS_VISION_RESIZE_AXIS_H_
#define DOPPIO_OPERATORS_VISION_RESIZE_AXIS_H_

#include <cstdint>
#include <optional>

#include "doppio/core/schema.h"
#include "doppio/operators/kernels/resample.h"
#include "doppio/operators/vision/interpolation.h"

namespace doppio::vision {

// An axis that goes from n pixels to m.
struct ResizedAxis {
  bool is_unchanged() const { return up == down && start == 0 && end == 1; }

  int axis = 0;
  int64_t n = 0, m = 0;
  // The scale is up / down, which is exact if it comes from a size.
  double up = 1, down = 1;
  bool has_scale = false;     // Then `up` is a float32, and `down` is 1.
  double start = 0, end = 1;  // The part that is cropped.
};

// How outputs are made of the pixels along an axis.
class ResizeRule {
 public:
  void Describe(Schema& s);
  bool crops() const { return coordinates_ == Coordinates::kCrop; }

  // Where output i lies among the inputs. None if a crop puts it outside them.
  std::optional<double> Position(const ResizedAxis& axis, int64_t i) const;
  // The weight, before normalisation, of pixel j for an output at `position`.
  // The pixel may lie outside the axis.
  double Weight(const ResizedAxis& axis, double position, int64_t j) const;
  // Pixels farther than this from a position have no weight.
  double Reach(const ResizedAxis& axis) const;

  // [m, n], without zeros. The rows of outputs outside the input are empty.
  kernels::SparseRows Matrix(const ResizedAxis& axis) const;

 private:
  enum class Coordinates {
    kHalfPixel,
    kSymmetric,
    kPyTorch,
    kAlignCorners,
    kAsymmetric,
    kShifted,
    kCrop
  };
  enum class Rounding { kHalfDown, kHalfUp, kFloor, kCeil, kCeilIfShrinking };

  template <class T>
  double PositionIn(const ResizedAxis& axis, int64_t i) const;
  double Nearest(const ResizedAxis& axis, double position) const;
  double Stretch(const ResizedAxis& axis) const;

  Interpolation mode_ = Interpolation::kNearest;
  Coordinates coordinates_ = Coordinates::kHalfPixel;
  Rounding rounding_ = Rounding::kHalfDown;
  double cubic_coeff_a_ = -0.75;
  bool antialias_ = false, exclude_outside_ = false;
};

}  // namespace doppio::vision

#endif  // DOPPIO_OPERATORS_VISION_RESIZE_AXIS_H_
