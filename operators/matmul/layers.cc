// Fully connected layers: FC, FCTransposed and Dense, and their gradients.

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/gemm.h"
#include "doppio/operators/kernels/reduce.h"
#include "doppio/operators/matmul/activation.h"
#include "doppio/operators/matmul/layer_shape.h"

namespace doppio::matmul {
namespace {

using kernels::Activation;

struct Layer {
  LayerShape layout;
  Activation activation = Activation::kNone;

  void Describe(Schema& s) {
    const bool dense = layout.form == Form::kDense,
               fc = layout.form == Form::kFC;
    s.Doc(dense ? "A fully connected layer over the last axis: Y = "
                  "activation(X W + b)."
          : fc  ? "A fully connected layer: Y = activation(X W' + b), with X "
                  "flattened from `axis` on."
                : "FC with its weights the other way round: Y = activation(X W "
                  "+ b).")
        .Input("X", "[..., in]")
        .Input("W",
               fmt::format("{}. It may also be float16, bfloat16 or int8.",
                           fc ? "[out, in]" : "[in, out]"),
               kNarrow)
        .Input("b", "[out]", dense ? unsigned{kOptional} : 0)
        .Output("Y", "[..., out]")
        .OnDevice()
        .FusesAs(&Layer::AsFused)
        .StacksAs(&Layer::ForStackedX);
    DescribeActivation(s, &activation);
    layout.Describe(s);
  }

  std::optional<Equivalent> AsFused(const Arguments& args,
                                    std::span<const int> /*ranks*/) const {
    return Equivalent{"FusedDense",
                      args.With({"axis", layout.axis})
                          .With({"transposed", layout.form == Form::kFC})};
  }

  std::optional<Equivalent> ForStackedX(const Arguments& args,
                                        std::span<const int> /*ranks*/) const {
    return Equivalent{
        "", layout.axis < 0 ? args : args.With({"axis", layout.axis + 1})};
  }

  void Prepare(Shapes& s) {
    s.SetOutput(0, layout.Prepare(s));
    s.ExpectSize(2, layout.w.cols);
    s.SetMultiplyAdds(layout.multiply_adds());
    layout.PrepareWeights(s);
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, AnyIn w, In<T> b, Out<T> y) const {
    kernels::Product<T> product =
        layout.ProductOf(ctx, x.data(), w, b.data(), y.data());
    product.activation = activation;
    MultiplyLayer(ctx, product, w);
  }

  void Gradient(GradientBuilder& g) const {
    const Value dy = GradientBefore(activation, g);
    const Values d =
        g.Op(layout.form == Form::kFC ? "FCGradient" : "FCTransposedGradient",
             {g.input(0), g.input(1), dy},
             {{"axis", layout.axis}, {"axis_w", layout.axis_w}}, 3);
    g.SetInputGrads({layout.form == Form::kDense
                         ? g.Op("DenseInputGradient", {dy, g.input(1)})
                         : d[2],
                     d[0]});
    if (g.wants_input_grad(2))
      g.SetInputGrad(2, g.Op("ResizeLike", {d[1], g.input(2)}));
  }

  void Reference(In<double> x, In<double> w, In<double> b,
                 Result<double> y) const {
    const bool fc = layout.form == Form::kFC;
    const int64_t in = x.shape().From(layout.axis).size();
    const int64_t out =
        (fc ? w.shape().First(layout.axis_w) : w.shape().From(layout.axis_w))
            .size();
    y.Resize(x.shape().First(layout.axis).Append(out));
    for (int64_t e = 0; e < y.size(); ++e) {
      const int64_t i = e / out, j = e % out;
      double z = b.present() ? b[j] : 0;
      for (int64_t k = 0; k < in; ++k)
        z += x[i * in + k] * w[fc ? j * in + k : k * out + j];
      y[e] = Activate(activation, z);
    }
  }

  void Examples(Samples& s) const {
    const bool fc = layout.form == Form::kFC;
    const auto weights = [&](int64_t in, int64_t out) {
      return fc ? Normal({out, in}) : Normal({in, out});
    };
    const int64_t m = s.Size(0, 14), k = s.Size(0, 40), n = s.Size(0, 70);
    s.Add("on paper", {Given({1, 2}, {1, 2}), Given({2, 2}, {1, 2, 3, 4}),
                       Given({2}, {10, 20})})
        .Gives({fc ? Given({1, 2}, {15, 31}) : Given({1, 2}, {17, 30})});
    s.Add("matrix", {Normal({m, k}), weights(k, n), Normal({n})});
    for (const char* name : {"relu", "tanh", "sigmoid"}) {
      s.Add(name, {Normal({3, 5}), weights(5, n), Normal({n})},
            {{"activation", name}});
    }
    s.Add("other features", {Normal({2, 3}), weights(4, 5), Normal({5})})
        .Fails("features");
    s.Add("short b", {Normal({2, 3}), weights(3, 5), Normal({4})})
        .Fails("b must have 5");
    if (layout.form == Form::kDense) {
      s.Add("no bias", {Normal({2, m, 3}), weights(3, 4)});
      s.Add("vector", {Normal({k}), weights(k, 3), Normal({3})});
    } else {
      s.Add("axes",
            {Normal({2, m, 3, 2}), fc ? Normal({2, 2, 6}) : Normal({3, 2, 4}),
             Normal({4})},
            {{"axis", 2}, {"axis_w", 2}});
    }
  }
};

struct LayerGradient {
  LayerShape layout;
  kernels::ReductionPlan column_sums;

  void Describe(Schema& s) {
    s.GradientOf(layout.form == Form::kFC ? "FC" : "FCTransposed")
        .Input("X")
        .Input("W")
        .Input("dY")
        .Output("dW", "", kOptional)
        .Output("db", "", kOptional)
        .Output("dX", "", kOptional)
        .OnDevice();
    layout.Describe(s);
  }

  void Prepare(Shapes& s) {
    s.ExpectSize(2, layout.Prepare(s).size());
    s.SetOutput(0, s.input(1));
    s.SetOutput(1, {layout.w.cols});
    s.SetOutput(2, s.input(0));
    column_sums = {{layout.x.rows, layout.w.cols}, 1};
    s.SetMultiplyAdds(layout.multiply_adds() *
                      (s.wants_output(0) + s.wants_output(2)));
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, In<T> w, In<T> dy, Out<T> dw, Out<T> db,
           Out<T> dx) const {
    const kernels::Matrix<const T> slopes{dy.data(), layout.x.rows,
                                          layout.w.cols};
    if (db.wanted())
      kernels::Reduce(ctx, column_sums, kernels::Reducer::kSum, dy.dtype(),
                      dy.raw(), db.raw());
    if (dw.wanted())
      kernels::Gemm<T>(
          ctx, {layout.x.At(x.data()).t(), slopes, layout.w.At(dw.data())});
    if (dx.wanted())
      kernels::Gemm<T>(
          ctx, {slopes, layout.w.At(w.data()).t(), layout.x.At(dx.data())});
  }

  void Expand(Builder& b) const {
    const bool fc = layout.form == Form::kFC;
    const Values m = b.Op(
        "AsMatrices", b.inputs(),
        {{"axis_a", layout.axis}, {"axis_b", layout.axis_w}, {"trans_b", fc}},
        3);
    const Value x = m[0], w = m[1], dy = m[2];
    const Value dw =
        b.Op("MatMul", {fc ? dy : x, fc ? x : dy}, {{"trans_a", 1}});
    const Value dx = b.Op("MatMul", {dy, w}, {{"trans_b", !fc}});
    b.SetOutputs({b.Op("ResizeLike", {dw, b.input(1)}),
                  b.Op("ReduceSum", {dy}, {{"axes", {0}}, {"keepdims", 0}}),
                  b.Op("ResizeLike", {dx, b.input(0)})});
  }
};

// Apart from W's gradient, so that it can take the sum with X's other terms as
// its epilogue.
struct DenseInputGradient {
  static constexpr int kResidual = 2;

  LayerShape layout = {Form::kFC, -1};
  kernels::CopyPlan residual_copy;

  void Describe(Schema& s) {
    s.GradientOf("Dense")
        .Input("dY")
        .Input("W")
        .Input("residual", "", kOptional)
        .Output("dX")
        .OnDevice()
        .HasEpilogue({.residual = kResidual});
  }

  void Prepare(Shapes& s) {
    s.ExpectRank(1, 2);
    const Shape dx = layout.Prepare(s);
    s.SetOutput(0, dx);
    s.ExpectInput(kResidual, dx);
    s.AllowInPlace(kResidual, 0);
    s.SetMultiplyAdds(layout.multiply_adds());
    residual_copy = {s.type(), {{dx.size(), 1, 1}}};
  }

  template <class T>
  void Run(const Context& ctx, In<T> dy, In<T> w, In<T> residual,
           Out<T> dx) const {
    if (residual.present() && residual.raw() != dx.raw())
      kernels::Copy(ctx, residual_copy, residual.raw(), dx.raw());
    kernels::Gemm<T>(ctx, {.a = layout.x.At(dy.data()),
                           .b = layout.w.At(w.data()),
                           .c = {dx.data(), layout.x.rows, layout.w.cols},
                           .beta = T(residual.present())});
  }

  void Expand(Builder& b) const {
    const Value dx =
        b.Op("Dense", {b.input(0), b.Op("Transpose", {b.input(1)})});
    b.SetOutput(
        0, b.input(kResidual) ? b.Op("Add", {dx, b.input(kResidual)}) : dx);
  }
};

}  // namespace

void RegisterLayers(Registry& r) {
  r.AddReal<Layer>("FC", {{Form::kFC}});
  r.AddReal<Layer>("FCTransposed", {{Form::kFCTransposed}});
  r.AddReal<Layer>("Dense", {{Form::kDense}});
  r.AddReal<DenseInputGradient>("DenseInputGradient");
  r.AddReal<LayerGradient>("FCGradient", {{Form::kFC}});
  r.AddReal<LayerGradient>("FCTransposedGradient", {{Form::kFCTransposed}});
}

}  // namespace doppio::matmul
