// What passes make of a sum or a pooling between quantisations, so that the
// values stay bytes.

#include <optional>
#include <span>
#include <utility>

#include "doppio/core/operator.h"
#include "doppio/operators/conv/window_arguments.h"
#include "doppio/operators/quantized/bytes.h"

namespace doppio::quantized {
namespace {

struct RequantizedAdd {
  DType to = DType::kUInt8;
  bool relu = false;

  void Describe(Schema& s) {
    s.Doc("The sum of two DequantizeLinear of one shape, quantised again.")
        .Input("A", "", kImages | kBytes)
        .Input("B", "", kImages | kBytes)
        .Input("a_scale")
        .Input("b_scale")
        .Input("y_scale");
    for (const char* name : {"a_zero", "b_zero", "y_zero"})
      s.Input(name, "", kOptional | kBytes);
    s.Output("Y", "", kImages)
        .Arg("to", &to, "The type of Y.")
        .Arg("relu", &relu, "Whether that comes before quantising.")
        .NoGradient("it arises after differentiation")
        .Internal()
        .ChannelsLast(LayoutRule::kSameSpeed, &RequantizedAdd::InAnyLayout);
  }

  std::optional<Equivalent> InAnyLayout(const Arguments& args,
                                        std::span<const int> /*ranks*/) const {
    return Equivalent{"", args};
  }

  void Prepare(Shapes& s) {
    s.ExpectInput(1, s.input(0));
    s.SetOutput(0, s.input(0), to);
    s.AllowInPlace(0, 0);
    s.AllowInPlace(1, 0);
  }

  void Run(const Context& ctx, AnyIn a, AnyIn b, In<float> a_scale,
           In<float> b_scale, In<float> y_scale, AnyIn a_zero, AnyIn b_zero,
           AnyIn y_zero, AnyOut y) const {
    kernels::AddBytes(
        ctx, {y.size(), BytesOf(a), BytesOf(b), static_cast<uint8_t*>(y.raw()),
              ScaleOf(a.dtype(), a_scale[0], a_zero),
              ScaleOf(b.dtype(), b_scale[0], b_zero),
              ScaleOf(to, y_scale[0], y_zero), relu});
  }
};

struct ByteMaxPool {
  conv::WindowArguments sliding;
  bool global_pooling = false;
  kernels::Window window;

  void Describe(Schema& s) {
    s.Doc("MaxPool of bytes. With a negative scale it takes the minima.")
        .Input("X", "", kImages | kBytes)
        .Input("scale", "", kOptional)
        .Output("Y", "", kImages)
        .Arg("global_pooling", &global_pooling, "As for MaxPool.")
        .NoGradient("it arises after differentiation")
        .Internal()
        .ChannelsLast(LayoutRule::kFaster);
    sliding.Describe(s);
  }

  // The MaxPool that it replaces has checked the window.
  void Prepare(Shapes& s) {
    const conv::Images x = sliding.ImagesOf(s.input(0));
    const conv::Geometry geometry = sliding.Over(
        x,
        global_pooling ? x.extents
                       : Shape(sliding.kernel.Resolve(x.extents.rank(), 1)),
        x.channels);
    window = geometry.window;
    if (!x.has_channels_last())
      window.batch *= std::exchange(window.channels, 1);
    s.SetOutput(0, geometry.output.shape(), s.dtype(0));
  }

  void Run(const Context& ctx, AnyIn x, In<float> scale, AnyOut y) const {
    kernels::MaxPoolBytes(
        ctx, window,
        {scale.present() ? scale[0] : 1, 0, x.dtype() == DType::kInt8},
        BytesOf(x), static_cast<uint8_t*>(y.raw()));
  }
};

}  // namespace

void RegisterFusedBytes(Registry& r) {
  r.Add<RequantizedAdd, uint8_t>("RequantizedAdd");
  r.Add<ByteMaxPool, uint8_t>("ByteMaxPool");
}

}  // namespace doppio::quantized
