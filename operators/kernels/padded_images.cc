#include "doppio/operators/kernels/padded_images.h"

#include <algorithm>

#include "doppio/core/shape.h"

namespace doppio::kernels {

PaddedImages::PaddedImages(const Window& window) : window_(window) {
  int64_t bytes =
      CheckedMul(window.batch, std::max<int64_t>(window.channels, 1));
  for (int i = 0; i < 3; ++i) {
    const WindowAxis& axis = window.axes[i];
    has_padding_ |= axis.pad != 0 || axis.IsPadded();
    extents_[i] =
        axis.pad +
        std::max(axis.in, axis.Source(axis.out - 1, axis.kernel - 1) + 1);
    bytes = CheckedMul(bytes, extents_[i]);  // So that no offset overflows.
  }
}

int64_t PaddedImages::TapOffset(int64_t tap) const {
  const auto& [depth, height, width] = window_.axes;
  const int64_t line = tap / width.kernel;
  return (line / height.kernel * depth.dilation * extents_[1] +
          line % height.kernel * height.dilation) *
             extents_[2] +
         tap % width.kernel * width.dilation;
}

void PaddedImages::FindWindows(int64_t first_output, int64_t count,
                               int64_t* pixels) const {
  const auto& [depth, height, width] = window_.axes;
  int64_t x = first_output % width.out, y = first_output / width.out;
  int64_t z = y / height.out % depth.out, image = y / height.out / depth.out;
  y %= height.out;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t plane = image * extents_[0] + z * depth.stride;
    pixels[i] = (plane * extents_[1] + y * height.stride) * extents_[2] +
                x * width.stride;
    if (++x < width.out) continue;
    x = 0;
    if (++y < height.out) continue;
    y = 0;
    if (++z < depth.out) continue;
    z = 0;
    ++image;
  }
}

PaddedImages::Stretch PaddedImages::StretchAt(int64_t pixel,
                                              int64_t end) const {
  if (!has_padding_) return {end - pixel, pixel};
  const auto& [depth, height, width] = window_.axes;
  const int64_t line = pixel / extents_[2], plane = line / extents_[1];
  const int64_t x = pixel % extents_[2] - width.pad,
                y = line % extents_[1] - height.pad,
                z = plane % extents_[0] - depth.pad;
  const int64_t left = std::min(end, (line + 1) * extents_[2]) - pixel;
  if (z < 0 || z >= depth.in || y < 0 || y >= height.in || x >= width.in)
    return {left, -1};
  if (x < 0) return {std::min(left, -x), -1};
  return {
      std::min(left, width.in - x),
      ((plane / extents_[0] * depth.in + z) * height.in + y) * width.in + x};
}

}  // namespace doppio::kernels
