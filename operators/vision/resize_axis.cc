#include "doppio/operators/vision/resize_axis.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace doppio::vision {

void ResizeRule::Describe(Schema& s) {
  s.Arg("mode", &mode_, {"nearest", "linear", "cubic"}, "How to interpolate.")
      .Arg("coordinate_transformation_mode", &coordinates_,
           {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
            "align_corners", "asymmetric", "tf_half_pixel_for_nn",
            "tf_crop_and_resize"},
           "Where output i of m lies among n inputs. In this order: at (i + "
           "0.5) / scale - 0.5; the same, but centred if n scale has a "
           "fraction; the same, but at 0 if m is 1; at i (n - 1) / (m - 1); at "
           "i / scale; at (i + 0.5) / scale; or evenly from one end of `roi` "
           "to the other.")
      .Arg("nearest_mode", &rounding_,
           {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil",
            "ceil_if_shrinking"},
           "How `nearest` rounds a position. The last is `floor` for a scale "
           "above 1.")
      .Arg("cubic_coeff_a", &cubic_coeff_a_,
           "The cubic's slope at a distance of 1. Pillow has -0.5.")
      .Arg("antialias", &antialias_,
           "Widens the linear or cubic filter by as much as an axis shrinks.")
      .Arg("exclude_outside", &exclude_outside_,
           "Pixels beyond the edge have no weight. Otherwise they repeat the "
           "edge.");
}

template <class T>
double ResizeRule::PositionIn(const ResizedAxis& axis, int64_t i) const {
  const T n = axis.n, m = axis.m, up = axis.up, down = axis.down, at = i;
  const T half = 0.5, centre = (at + half) * down / up;
  switch (coordinates_) {
    case Coordinates::kHalfPixel:
      return centre - half;
    case Coordinates::kSymmetric: {
      // Only the offset and the sum are rounded to T, as in ONNX Runtime.
      const T offset = n / 2 * (1 - m * down / (up * n));
      return static_cast<T>(offset + (i + 0.5) * down / up - 0.5);
    }
    case Coordinates::kPyTorch:
      return m > 1 ? centre - half : 0;
    case Coordinates::kAlignCorners:
      return m > 1 ? at * (n - 1) / (m - 1) : 0;
    case Coordinates::kAsymmetric:
      return at * down / up;
    case Coordinates::kShifted:
      return centre;
    case Coordinates::kCrop:
      break;
  }
  // In this form a crop that ends at the edge does not round to beyond it.
  const double last = axis.n - 1, steps = axis.m - 1;
  return steps > 0 ? (axis.start * (steps - i) + axis.end * i) * last / steps
                   : (axis.start + axis.end) / 2 * last;
}

std::optional<double> ResizeRule::Position(const ResizedAxis& axis,
                                           int64_t i) const {
  // The float32 nearest to 0.2 is larger, so 1 / scale falls short of pixel 5
  // unless it is rounded to float32 too, as in ONNX Runtime and PyTorch. From
  // 2^22 pixels on, float32 is too coarse for positions.
  const bool narrow = mode_ == Interpolation::kNearest && axis.has_scale &&
                      std::max(axis.n, axis.m) < (1 << 22);
  const double position =
      narrow ? PositionIn<float>(axis, i) : PositionIn<double>(axis, i);
  if (crops() && !(position >= 0 && position <= axis.n - 1)) return {};
  return position;
}

double ResizeRule::Nearest(const ResizedAxis& axis, double position) const {
  if (rounding_ == Rounding::kHalfDown) return std::ceil(position - 0.5);
  if (rounding_ == Rounding::kHalfUp) return std::floor(position + 0.5);
  const bool up =
      rounding_ == Rounding::kCeil ||
      (rounding_ == Rounding::kCeilIfShrinking && axis.up < axis.down);
  return up ? std::ceil(position) : std::floor(position);
}

double ResizeRule::Stretch(const ResizedAxis& axis) const {
  return antialias_ ? std::max(axis.down / axis.up, 1.0) : 1;
}

double ResizeRule::Reach(const ResizedAxis& axis) const {
  return mode_ == Interpolation::kNearest ? 1 : ReachOf(mode_) * Stretch(axis);
}

double ResizeRule::Weight(const ResizedAxis& axis, double position,
                          int64_t j) const {
  if (mode_ == Interpolation::kNearest) return j == Nearest(axis, position);
  if (exclude_outside_ && (j < 0 || j >= axis.n)) return 0;
  return WeightAt(mode_, std::abs(position - j) / Stretch(axis),
                  cubic_coeff_a_);
}

kernels::SparseRows ResizeRule::Matrix(const ResizedAxis& axis) const {
  kernels::SparseRows matrix = {axis.n};
  std::vector<kernels::SparseRows::Entry> row;
  const double reach = Reach(axis);
  for (int64_t i = 0; i < axis.m; ++i) {
    row.clear();
    double total = 0;
    if (const std::optional<double> position = Position(axis, i)) {
      for (auto j = static_cast<int64_t>(std::ceil(*position - reach));
           j <= *position + reach; ++j) {
        const int64_t pixel = std::clamp<int64_t>(j, 0, axis.n - 1);
        if (row.empty() || row.back().column != pixel)
          row.push_back({pixel, 0});
        const double weight = Weight(axis, *position, j);
        row.back().weight += weight;
        total += weight;
      }
    }
    for (const auto& [pixel, weight] : row) {
      if (weight != 0) matrix.entries.push_back({pixel, weight / total});
    }
    matrix.starts.push_back(std::ssize(matrix.entries));
  }
  return matrix;
}

}  // namespace doppio::vision
