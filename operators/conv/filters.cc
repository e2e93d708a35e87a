#include "doppio/operators/conv/filters.h"

namespace doppio::conv {

void FilterArguments::Describe(Schema& s) {
  window.Describe(s);
  s.Arg("group", &group,
        "Splits the channels of X and of Y into this many separate groups.");
  if (transposed) {
    adj.Describe(s, "Lengthens every axis of Y at its end; by default 0.");
  } else {
    s.Arg("float16_compute", &float16_compute, "Must be 0.");
  }
  if (internal) s.Arg("filter_order", &filter_order, {"NCHW", "NHWC"}, "W's.");
}

Filtering FilterArguments::Plan(const Shape& x_shape, const Shape& w) const {
  DOPPIO_ENFORCE(!float16_compute, "float16_compute is not supported");
  const Images x = window.ImagesOf(x_shape);
  DOPPIO_ENFORCE(w.rank() == x_shape.rank(),
                 "W is {}, but must have as many axes as X, which is {}", w,
                 x_shape);
  const Images weights(w, internal ? filter_order : window.order);
  if (window.kernel.given()) {
    const Shape kernel(window.kernel.Resolve(x.extents.rank(), 1));
    DOPPIO_ENFORCE(kernel == weights.extents,
                   "the kernel is {}, but W is {}, which in {} has {}", kernel,
                   w, NameOf(weights.order), weights.extents);
  }
  DOPPIO_ENFORCE(group >= 1 && weights.batch % group == 0,
                 "the {} filters of W do not make {} equal groups",
                 weights.batch, group);
  const int64_t channels = CheckedMul(weights.channels, group);
  const int64_t wanted = transposed ? weights.batch : channels;
  DOPPIO_ENFORCE(x.channels == wanted,
                 "X is {}, with {} channels in {}, but W is {}, which with "
                 "group={} takes {}",
                 x_shape, x.channels, NameOf(x.order), w, group, wanted);
  const Geometry geometry =
      transposed ? window.Under(x, weights.extents, channels, adj)
                 : window.Over(x, weights.extents, weights.batch);
  return {geometry,
          {geometry.window, weights.batch, group, weights.has_channels_last()},
          weights,
          x,
          transposed ? geometry.input : geometry.output};
}

}  // namespace doppio::conv
