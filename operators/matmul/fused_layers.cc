// What passes turn the fully connected layers into.

#include <array>
#include <span>
#include <string>
#include <vector>

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/copy.h"
#include "doppio/operators/matmul/fused_activation.h"
#include "doppio/operators/matmul/layer_shape.h"

namespace doppio::matmul {
namespace {

// activation(X W + b + residual)
struct FusedDense {
  static constexpr int kBias = 2, kResidual = 3;

  LayerShape layout = {Form::kFCTransposed};
  bool transposed = false;
  FusedActivation activation;
  kernels::CopyPlan residual_copy;

  void Describe(Schema& s) {
    s.Doc("A fully connected layer with the operators that follow it.")
        .Input("X")
        .Input("W", "", kNarrow)
        .Input("b", "", kOptional)
        .Input("residual", "", kOptional)
        .Output("Y")
        .Arg("transposed", &transposed, "Whether W is [out, in].")
        .NoGradient("it arises after differentiation")
        .OnDevice()
        .Internal()
        .HasEpilogue({.bias = kBias, .residual = kResidual});
    activation.Describe(s);
    layout.Describe(s);
  }

  void ParseArguments() {
    if (transposed) layout.form = Form::kFC;
    activation.ParseArguments();
  }

  void Prepare(Shapes& s) {
    const Shape y = layout.Prepare(s);
    s.SetOutput(0, y);
    s.ExpectSize(kBias, layout.w.cols);
    s.ExpectInput(kResidual, y);
    s.AllowInPlace(kResidual, 0);
    s.SetMultiplyAdds(layout.multiply_adds());
    if (!s.will_run()) return;
    layout.PrepareWeights(s);
    activation.Prepare(s, s.type());
    if (s.has_input(kResidual)) residual_copy = {s.type(), {{y.size(), 1, 1}}};
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, AnyIn w, In<T> b, In<T> residual,
           Out<T> y) const {
    kernels::Product<T> product =
        layout.ProductOf(ctx, x.data(), w, b.data(), y.data());
    product.activation = activation.get();
    product.beta = residual.present();
    if (residual.present() && residual.raw() != y.raw())
      kernels::Copy(ctx, residual_copy, residual.raw(), y.raw());
    MultiplyLayer(ctx, product, w);
  }
};

// Y[i] = activation[i](X W[i] + b[i]), over the last axis.
struct SiblingLayers {
  static constexpr int kMost = 4;

  std::vector<int64_t> transposed;
  std::vector<std::string> formulas;
  std::array<LayerShape, kMost> layouts{};
  std::array<FusedActivation, kMost> activations;

  void Describe(Schema& s) {
    s.Doc("Fully connected layers that read one input.")
        .Input("X")
        .Input("parameters", "Each layer's W, and then its b if it has one.",
               kVariadic | kOptional | kNarrow)
        .Output("Y", "", kVariadic)
        .Arg("transposed", &transposed, "Whether each W is [out, in].")
        .Arg("activations", &formulas, "Each is a formula, or empty.")
        .NoGradient("it arises after differentiation")
        .Internal();
  }

  void ParseArguments() {
    for (size_t i = 0; i < transposed.size(); ++i) {
      layouts.at(i) = {transposed[i] ? Form::kFC : Form::kDense, -1};
      activations[i] = FusedActivation(formulas[i]);
      activations[i].ParseArguments();
    }
  }

  void Prepare(Shapes& s) {
    double multiply_adds = 0;
    for (int i = 0; i < s.num_outputs(); ++i) {
      s.SetOutput(i, layouts[i].Prepare(s, 1 + 2 * i));
      s.ExpectSize(2 + 2 * i, layouts[i].w.cols);
      layouts[i].PrepareWeights(s, 1 + 2 * i);
      activations[i].Prepare(s, s.type());
      multiply_adds += layouts[i].multiply_adds();
    }
    s.SetMultiplyAdds(multiply_adds);
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, Each<AnyIn> parameters,
           Each<Out<T>> y) const {
    std::array<kernels::Product<T>, kMost> packed{};
    size_t count = 0;
    for (int i = 0; i < y.size(); ++i) {
      const AnyIn w = parameters[2 * i];
      kernels::Product<T> product = layouts[i].ProductOf(
          ctx, x.data(), w, static_cast<const T*>(parameters[2 * i + 1].raw()),
          y[i].data());
      product.activation = activations[i].get();
      if (product.packed_b) {
        packed[count++] = product;
      } else {
        MultiplyLayer(ctx, product, w);
      }
    }
    kernels::GemmTogether<T>(ctx, std::span(packed).first(count));
  }
};

}  // namespace

void RegisterFusedLayers(Registry& r) {
  r.AddReal<FusedDense>("FusedDense");
  r.AddReal<SiblingLayers>("SiblingLayers");
}

}  // namespace doppio::matmul
