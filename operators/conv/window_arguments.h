// The arguments that describe a window, which convolution and pooling share.

#ifndef DOPPIO_OPERATORS_CONV_WINDOW_ARGUMENTS_H_
#define DOPPIO_OPERATORS_CONV_WINDOW_ARGUMENTS_H_

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "doppio/operators/conv/layout.h"
#include "doppio/operators/kernels/window.h"

namespace doppio::conv {

// A number for each axis, or for both ends of each, in Caffe2's three
// spellings: `stride`, `strides`, or `stride_h` with `stride_w`.
class PerAxis {
 public:
  PerAxis(const char* name, int64_t least, bool both_ends = false)
      : name_(name), least_(least), both_ends_(both_ends) {}

  void Describe(Schema& s, std::string_view doc);
  bool given() const;
  // The numbers for an image with `rank` axes; all beginnings come first.
  std::vector<int64_t> Resolve(int rank, int64_t fallback) const;

 private:
  std::string NameOfPart(int part) const;
  int num_parts() const { return both_ends_ ? 4 : 2; }

  std::string name_;
  int64_t least_;
  bool both_ends_;
  std::optional<int64_t> all_;
  std::optional<std::vector<int64_t>> each_;
  std::array<std::optional<int64_t>, 4> parts_;
};

// A window together with the images on its two sides.
struct Geometry {
  kernels::Window window;
  Images input, output;

  // For references: the position that a tap of an output reads, or -1.
  int64_t Source(int64_t position, int64_t tap) const;
};

struct WindowArguments {
  // 1 to 3 if the operator's name gives the number of axes.
  int rank = 0;

  Order order = Order::kNCHW;
  PerAxis kernel{"kernel", 1}, stride{"stride", 1}, dilation{"dilation", 1};
  PerAxis pad{"pad", 0, true};
  int64_t legacy_pad = 0;

  void Describe(Schema& s);

  // Checks the number of axes.
  Images ImagesOf(const Shape& x) const;
  // Slides a window of these extents over x.
  Geometry Over(const Images& x, const Shape& extents,
                int64_t output_channels) const;
  // The same backwards: finds the input that gives y, and lengthens it by
  // `extra`.
  Geometry Under(const Images& y, const Shape& extents, int64_t input_channels,
                 const PerAxis& extra) const;
};

// What follows a name for that many axes, as in Conv2D; nothing for 0.
std::string Suffix(int rank);

// For examples: images of at least 5 positions on each axis.
Images SampleImages(Samples& s, int rank, int64_t channels, Order order);

}  // namespace doppio::conv

#endif  // DOPPIO_OPERATORS_CONV_WINDOW_ARGUMENTS_H_
