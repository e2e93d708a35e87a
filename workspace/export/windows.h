// The window of a convolution or a pooling, as ONNX describes it.

#ifndef DOPPIO_WORKSPACE_EXPORT_WINDOWS_H_
#define DOPPIO_WORKSPACE_EXPORT_WINDOWS_H_

#include <cstdint>

#include "doppio/workspace/export/call.h"

namespace doppio::exporter {

// From the order that the operator's argument gives, and back.
Ref ChannelsFirst(Call& c, Ref x);
Ref InOwnOrder(Call& c, Ref y);

class Window {
 public:
  Window(Call& c, Ints extents);

  // Sets the outputs, and the pads that depend on the image's extents.
  void SlideOver(Call& c, const Ints& image);
  // How much of an axis so many windows cover.
  int64_t Span(size_t axis, int64_t count) const;

  // Whether an attribute can hold the pads: they are known, and none cuts.
  bool HasPlainPads() const;
  // Applies them to the images, and leaves none.
  Ref TakePads(Ref x, Ref value = nullptr);

  Ints kernel, strides, dilations, pads, outputs;
  // Of a transposed convolution: what it takes off the end of each axis.
  Ints cuts;

 private:
  OnnxWriter* w_;
};

}  // namespace doppio::exporter

#endif  // DOPPIO_WORKSPACE_EXPORT_WINDOWS_H_
