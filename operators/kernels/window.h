// The geometry of a window that slides over images, for convolution and
// pooling. Kernels take images with their channels last.

#ifndef DOPPIO_OPERATORS_KERNELS_WINDOW_H_
#define DOPPIO_OPERATORS_KERNELS_WINDOW_H_

#include <array>
#include <cstdint>
#include <span>

#include "doppio/core/scratch.h"

namespace doppio::kernels {

// Tap t of output o reads input o * stride + t * dilation - pad.
struct WindowAxis {
  int64_t Source(int64_t o, int64_t t) const {
    return o * stride + t * dilation - pad;
  }
  // Whether some tap falls outside the input.
  bool IsPadded() const { return pad > 0 || Source(out - 1, kernel - 1) >= in; }

  // Whether each output reads the input in its own place, and no other.
  bool IsPointwise() const {
    return kernel == 1 && in == out && pad == 0 && (stride == 1 || out == 1);
  }

  // Whether every input lies in exactly one window.
  bool IsTiled() const {
    return dilation == 1 && (stride == kernel || out == 1) && pad >= 0 &&
           Source(out - 1, kernel) >= in;
  }

  int64_t in = 1, out = 1, kernel = 1, stride = 1, dilation = 1, pad = 0;
};

struct Window {
  // Positions in one image.
  int64_t inputs() const { return axes[0].in * axes[1].in * axes[2].in; }
  int64_t outputs() const { return axes[0].out * axes[1].out * axes[2].out; }
  int64_t taps() const {
    return axes[0].kernel * axes[1].kernel * axes[2].kernel;
  }
  // Lines of outputs along the last axis, in one image.
  int64_t lines() const { return axes[0].out * axes[1].out; }

  int64_t batch = 0, channels = 0;
  // Depth, height and width. An image with fewer leaves the first as they are.
  std::array<WindowAxis, 3> axes;
};

// Visits the outputs of some lines, in stretches whose windows have the same
// taps inside the image. Positions count through the whole batch.
class Stretches {
 public:
  struct Tap {
    int64_t offset;  // In elements, from the start of `input`.
    int64_t index;   // Among all the window's taps.
  };

  Stretches(const Window& window, int64_t first_line, int64_t end_line);

  // Moves to the next stretch, or to the first. False if there is none.
  bool Next();

  // The first window's position, and that of its first tap inside the image.
  int64_t output = 0, input = 0;
  int64_t count = 0;
  std::span<const Tap> taps;

 private:
  struct Range {
    int64_t begin = 0, end = 0;
    bool operator==(const Range&) const = default;
  };
  static Range Inside(const WindowAxis& axis, int64_t o);

  const Window& window_;
  int64_t line_, end_line_, column_ = 0;
  std::array<Range, 3> ranges_;
  Scratch<Tap> list_;
};

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_WINDOW_H_
