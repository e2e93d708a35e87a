// A batch of images as the left side of a PanelProduct: a row for each output
// position, and a column for each tap and channel.

#ifndef DOPPIO_OPERATORS_KERNELS_PATCHES_H_
#define DOPPIO_OPERATORS_KERNELS_PATCHES_H_

#include <cstdint>
#include <span>

#include "doppio/core/context.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/convolution.h"

namespace doppio::kernels {

// Element (i, p) of group g is data()[g * group_channels + corner i + tap p].
// Images that need padding are copied once, with it.
template <class T>
class Patches {
 public:
  Patches(const Context& ctx, const Convolution& conv, const T* x);

  const T* data() const { return data_; }
  std::span<const int64_t> taps() const { return taps_; }
  // They come in runs of so many elements that lie side by side.
  int64_t adjacent_taps() const { return adjacent_taps_; }
  // Writes the corners of the positions from `first` on.
  void Corners(int64_t first, std::span<int64_t> corners) const;

 private:
  const bool padded_;
  const Window window_;
  Scratch<T> copy_;
  Scratch<int64_t> table_;
  const T* data_;
  std::span<const int64_t> taps_;
  int64_t adjacent_taps_;
};

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_PATCHES_H_
