// LayerNorm's backward pass in two sweeps of each row.

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/normalization.h"
#include "doppio/operators/normalization/standardize_gradients.h"

namespace doppio::normalization {
namespace {

struct LayerNormBackward {
  Settings settings = {Form::kLayer};
  int64_t rows = 0, size = 0;

  void Describe(Schema& s) {
    s.GradientOf("LayerNorm")
        .Input("X")
        .Input("scale", "", kOptional)
        .Input("dY")
        .Input("mean")
        .Input("std")
        .Output("dX", "", kOptional)
        .Output("dscale", "", kOptional)
        .Output("dbias", "Shaped like the scale.", kOptional)
        .ExpandsOnDevice();
    settings.Describe(s);
  }

  void Prepare(Shapes& s) {
    const Shape& x = s.input(0);
    rows = x.First(x.Axis(settings.axis)).size();
    size = x.From(x.Axis(settings.axis)).size();
    s.ExpectSize(1, size);
    s.ExpectInput(2, x);
    for (const int i : {3, 4}) s.ExpectSize(i, rows);
    s.SetOutput(0, x);
    for (const int i : {1, 2}) {
      DOPPIO_ENFORCE(s.has_input(1) || !s.wants_output(i),
                     "without a scale it has only the output dX");
      if (s.has_input(1)) s.SetOutput(i, s.input(1));
    }
    s.AllowInPlace(2, 0);
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, In<T> scale, In<T> dy, In<T> mean,
           In<T> deviation, Out<T> dx, Out<T> dscale, Out<T> dbias) const {
    kernels::LayerNormGradient<T>(
        ctx, rows, size,
        {x.data(), scale.data(), dy.data(), mean.data(), deviation.data(),
         dx.data(), dscale.data(), dbias.data()});
  }

  void Expand(Builder& b) const { ExpandLayerNormGradient(settings, b); }
};

}  // namespace

void RegisterLayerNormGradient(Registry& r) {
  // Caffe2's LayerNormGradient has other inputs.
  r.AddReal<LayerNormBackward>("LayerNormBackward");
}

}  // namespace doppio::normalization
