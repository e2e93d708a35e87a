// The two orders of an image's axes.

#ifndef DOPPIO_OPERATORS_CONV_LAYOUT_H_
#define DOPPIO_OPERATORS_CONV_LAYOUT_H_

#include <cstdint>

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/channels.h"
#include "doppio/operators/kernels/device_scratch.h"

namespace doppio::conv {

enum class Order { kNCHW, kNHWC };

inline const char* NameOf(Order order) {
  return order == Order::kNCHW ? "NCHW" : "NHWC";
}

inline void DescribeOrder(Schema& s, Order* order) {
  s.Arg("order", order, {"NCHW", "NHWC"},
        "Whether the channels come before the image's axes or after them.");
}

// A tensor read as a batch of images, of any number of axes.
struct Images {
  Images() = default;
  Images(int64_t batch, int64_t channels, const Shape& extents, Order order)
      : batch(batch), channels(channels), extents(extents), order(order) {}
  Images(const Shape& shape, Order order) : order(order) {
    DOPPIO_ENFORCE(shape.rank() >= 2, "{} lacks a batch and a channel axis",
                   shape);
    const int axis = order == Order::kNCHW ? 1 : -1;
    batch = shape[0];
    channels = shape[axis];
    extents = shape.Without(axis).From(1);
  }

  int64_t positions() const { return extents.size(); }
  int64_t size() const { return batch * channels * positions(); }
  Shape shape() const { return ShapeIn(order); }
  Shape ShapeIn(Order wanted) const {
    return wanted == Order::kNCHW
               ? Shape{batch, channels}.Concat(extents)
               : Shape{batch}.Concat(extents).Append(channels);
  }
  // Whether the two orders store it alike.
  bool is_flat() const { return channels == 1 || positions() == 1; }
  bool has_channels_last() const { return order == Order::kNHWC || is_flat(); }

  int64_t Index(int64_t image, int64_t channel, int64_t position) const {
    return order == Order::kNCHW
               ? (image * channels + channel) * positions() + position
               : (image * positions() + position) * channels + channel;
  }

  int64_t batch = 0, channels = 0;
  Shape extents;
  Order order = Order::kNCHW;
};

// An input with its channels last, as the kernels want it: a copy if need be.
// A null pointer stays null.
template <class T>
class PixelsIn {
 public:
  PixelsIn(const Context& ctx, const Images& images, const T* x)
      : copies_(x && !images.has_channels_last()),
        copy_(ctx, copies_ ? images.size() : 0),
        data_(copies_ ? copy_.data() : x) {
    if (!copies_) return;
    kernels::SwapLastAxes<T>(ctx, images.batch, images.channels,
                             images.positions(), x, copy_.data());
  }
  const T* data() const { return data_; }

 private:
  bool copies_;
  kernels::DeviceScratch<T> copy_;
  const T* data_;
};

// Calls write(pixels), which fills an output as if its channels were last.
template <class T, class Write>
void WritePixels(const Context& ctx, const Images& images, T* y,
                 const Write& write) {
  if (images.has_channels_last()) return write(y);
  const kernels::DeviceScratch<T> pixels(ctx, images.size());
  write(pixels.data());
  kernels::SwapLastAxes<T>(ctx, images.batch, images.positions(),
                           images.channels, pixels.data(), y);
}

}  // namespace doppio::conv

#endif  // DOPPIO_OPERATORS_CONV_LAYOUT_H_
