#include "doppio/operators/kernels/window.h"

#include <algorithm>

#include "doppio/core/shape.h"

namespace doppio::kernels {
namespace {

int64_t MostTapsInside(const Window& window) {
  int64_t taps = 1;
  for (const WindowAxis& axis : window.axes) {
    taps *= std::min(axis.kernel, axis.in);
  }
  return taps;
}

}  // namespace

Stretches::Stretches(const Window& window, int64_t first_line, int64_t end_line)
    : window_(window),
      line_(first_line),
      end_line_(end_line),
      list_(MostTapsInside(window)) {}

Stretches::Range Stretches::Inside(const WindowAxis& axis, int64_t o) {
  const int64_t first = axis.Source(o, 0);
  Range range = {0, axis.kernel};
  if (first < 0) range.begin = CeilDiv(-first, axis.dilation);
  if (axis.Source(o, axis.kernel - 1) >= axis.in) {
    range.end = CeilDiv(axis.in - first, axis.dilation);
  }
  return range.begin < range.end ? range : Range();
}

bool Stretches::Next() {
  const auto& [depth, height, width] = window_.axes;
  column_ += count;
  if (column_ == width.out) {
    column_ = 0;
    ++line_;
  }
  if (line_ >= end_line_) return false;

  const int64_t plane = line_ / height.out, row = line_ % height.out;
  const int64_t image = depth.out == 1 ? plane : plane / depth.out;
  const int64_t layer = plane - image * depth.out;
  const std::array<Range, 3> ranges = {
      Inside(depth, layer), Inside(height, row), Inside(width, column_)};
  const auto& [d, h, w] = ranges;
  count = 1;
  if (w.end - w.begin == width.kernel) {
    const int64_t room = width.in - 1 - width.Source(column_, w.end - 1);
    count = std::min(width.out - column_, room / width.stride + 1);
  }
  output = line_ * width.out + column_;
  input = image * depth.in + depth.Source(layer, d.begin);
  input = input * height.in + height.Source(row, h.begin);
  input = input * width.in + width.Source(column_, w.begin);
  if (ranges != ranges_) {
    ranges_ = ranges;
    Tap* tap = list_.data();
    for (int64_t i = d.begin; i < d.end; ++i) {
      for (int64_t j = h.begin; j < h.end; ++j) {
        const int64_t rows = (i - d.begin) * depth.dilation * height.in +
                             (j - h.begin) * height.dilation;
        for (int64_t k = w.begin; k < w.end; ++k) {
          *tap++ = {(rows * width.in + (k - w.begin) * width.dilation) *
                        window_.channels,
                    (i * height.kernel + j) * width.kernel + k};
        }
      }
    }
    taps = {list_.data(), tap};
  }
  if (taps.empty()) input = 0;
  return true;
}

}  // namespace doppio::kernels
