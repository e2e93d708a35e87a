// The geometry of images with their padding laid out, where all windows have
// the same offsets from their first tap.

#ifndef DOPPIO_OPERATORS_KERNELS_PADDED_IMAGES_H_
#define DOPPIO_OPERATORS_KERNELS_PADDED_IMAGES_H_

#include <array>
#include <cstdint>

#include "doppio/operators/kernels/window.h"

namespace doppio::kernels {

// Pixels count through the whole padded batch. The window must outlive it.
class PaddedImages {
 public:
  explicit PaddedImages(const Window& window);

  // If not, the images can be read as they are.
  bool has_padding() const { return has_padding_; }
  // How many pixels after its window's first a tap lies.
  int64_t TapOffset(int64_t tap) const;
  // The first pixel of the windows of `count` outputs in a row.
  void FindWindows(int64_t first_output, int64_t count, int64_t* pixels) const;

  // Calls visit(pixel, count, source) for stretches that make up [begin, end).
  // `source` is their first pixel in the images, or -1 for padding.
  template <class Visit>
  void ForEachStretch(int64_t begin, int64_t end, const Visit& visit) const {
    while (begin < end) {
      const Stretch stretch = StretchAt(begin, end);
      visit(begin, stretch.count, stretch.source);
      begin += stretch.count;
    }
  }

 private:
  struct Stretch {
    int64_t count, source;
  };
  Stretch StretchAt(int64_t pixel, int64_t end) const;

  const Window& window_;
  std::array<int64_t, 3> extents_;
  bool has_padding_ = false;
};

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_PADDED_IMAGES_H_
