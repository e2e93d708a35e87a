// Operators that scale each element: by its channel's constant (AffineChannel),
// by its neighbours' size (LRN), or to unit length (Normalize).

#include <algorithm>
#include <cmath>

#include "doppio/core/operator.h"
#include "doppio/operators/conv/window_arguments.h"
#include "doppio/operators/kernels/channels.h"
#include "doppio/operators/matmul/activation.h"

namespace doppio::normalization {
namespace {

using conv::Images;
using conv::Order;

struct AffineChannel {
  Order order = Order::kNCHW;
  kernels::Activation activation = kernels::Activation::kNone;
  int64_t outer = 0, inner = 0;

  void Describe(Schema& s) {
    s.Doc("Y = activation(scale[c] X + bias[c]) in each channel c.")
        .Input("X", "[N, C, ...], or [N, ..., C] in NHWC", kImages)
        .Input("scale", "[C]")
        .Input("bias", "[C]")
        .Output("Y", "Like X.", kImages)
        .OnDevice()
        .ScalesChannels()
        .HasEpilogue()
        .ChannelsLast(LayoutRule::kSameSpeed);
    conv::DescribeOrder(s, &order);
    matmul::DescribeActivation(s, &activation);
  }

  void Prepare(Shapes& s) {
    const Images x(s.input(0), order);
    s.ExpectSize(1, x.channels);
    s.ExpectSize(2, x.channels);
    inner = order == Order::kNCHW ? x.positions() : 1;
    outer =
        order == Order::kNCHW ? x.batch : CheckedMul(x.batch, x.positions());
    s.SetOutput(0, s.input(0));
    s.AllowInPlace(0, 0);
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, In<T> scale, In<T> bias,
           Out<T> y) const {
    kernels::ApplyEpilogue<T>(
        ctx, outer, scale.size(), inner,
        kernels::Epilogue<T>{scale.data(), bias.data(), nullptr, activation},
        x.data(), y.data());
  }

  void Gradient(GradientBuilder& g) const {
    const Arguments args = {{"order", conv::NameOf(order)}};
    const Value dy = matmul::GradientBefore(activation, g), scale = g.input(1);
    g.SetInputGrad(
        0, g.Op("AffineChannel", {dy, scale, g.Op("FillLike", {scale})}, args));
    const auto set_sums = [&](int i, Value terms) {
      const Values grouped = g.Op("ChannelGroups", {terms, scale}, args, 3);
      g.SetInputGrad(i, g.Op("ResizeLike",
                             {g.SumLike(grouped[1], grouped[2]), g.input(i)}));
    };
    set_sums(1, g.Formula("dy, x -> dy * x", {dy, g.input(0)}));
    set_sums(2, dy);
  }

  void Reference(In<double> x, In<double> scale, In<double> bias,
                 Result<double> y) const {
    y.Resize(x.shape());
    const int64_t run = order == Order::kNCHW ? x.shape().From(2).size() : 1;
    for (int64_t i = 0; i < y.size(); ++i) {
      const int64_t c = i / run % scale.size();
      y[i] = matmul::Activate(activation, scale[c] * x[i] + bias[c]);
    }
  }

  void Examples(Samples& s) const {
    s.Add("on paper", {Given({1, 2, 2}, {1, 2, 3, 4}), Given({2}, {2, 3}),
                       Given({2}, {10, 20})})
        .Gives({Given({1, 2, 2}, {12, 14, 29, 32})});
    for (const char* name : {"none", "relu", "tanh", "sigmoid"}) {
      const Images x = conv::SampleImages(s, s.Size(0, 2), s.Size(0, 20),
                                          static_cast<Order>(s.Size(0, 1)));
      s.Add(name,
            {Normal(x.shape()), Normal({x.channels}), Normal({x.channels})},
            {{"order", conv::NameOf(x.order)}, {"activation", name}});
    }
    s.Add("short bias", {Normal({2, 3}), Normal({3}), Normal({2})})
        .Fails("bias must have 3");
  }
};

struct LocalResponseNorm {
  Order order = Order::kNCHW;
  int64_t size = 0;
  double alpha = 0, beta = 0, bias = 1;

  void Describe(Schema& s) {
    s.Doc(
         "Local response normalisation: Y = X scale^-beta, where scale = bias "
         "+ "
         "alpha / size times the sum of X^2 over the nearest `size` channels.")
        .Input("X", "[N, C, ...], or [N, ..., C] in NHWC")
        .Output("Y", "Like X.")
        .Output("scale", "Like X.", kOptional)
        .Arg("size", &size, "Odd.")
        .Required()
        .Arg("alpha", &alpha, "Positive.")
        .Required()
        .Arg("beta", &beta, "Positive.")
        .Required()
        .Arg("bias", &bias, "");
    conv::DescribeOrder(s, &order);
  }

  void Expand(Builder& b) const {
    DOPPIO_ENFORCE(size > 0 && size % 2 == 1,
                   "size is {}, but must be odd and positive", size);
    DOPPIO_ENFORCE(alpha > 0 && beta > 0 && std::isfinite(alpha + beta + bias),
                   "alpha is {}, beta {} and bias {}, but all must be finite "
                   "and the first two positive",
                   alpha, beta, bias);
    const Value x = b.Op("ChannelGroups", {b.input(0)},
                         {{"order", conv::NameOf(order)}, {"group", 1}}, 2)[1];
    // In the other order the channels are the width and the positions are
    // channels.
    const Value means =
        b.Op("AveragePool", {b.Formula("x -> x * x", {x})},
             {{"order", order == Order::kNCHW ? "NHWC" : "NCHW"},
              {"kernels", {1, size}},
              {"pads", {0, size / 2, 0, size / 2}},
              {"count_include_pad", 1}});
    const Value scale =
        b.Formula(fmt::format("m -> {} + {} * m", bias, alpha), {means});
    const Value y = b.Formula(
        fmt::format("x, s -> x * exp({} * log(s))", -beta), {x, scale});
    b.SetOutputs({b.Op("ResizeLike", {y, b.input(0)}),
                  b.Op("ResizeLike", {scale, b.input(0)})});
  }

  void Reference(In<double> x, Result<double> y, Result<double> scale) const {
    const Images images(x.shape(), order);
    const int64_t step = order == Order::kNCHW ? images.positions() : 1;
    y.Resize(x.shape());
    scale.Resize(x.shape());
    for (int64_t i = 0; i < x.size(); ++i) {
      const int64_t c = i / step % images.channels;
      double sum = 0;
      for (int64_t k = 0; k < images.channels; ++k) {
        if (std::abs(k - c) <= size / 2)
          sum += std::pow(x[i + (k - c) * step], 2);
      }
      scale[i] = bias + alpha / size * sum;
      y[i] = x[i] * std::pow(scale[i], -beta);
    }
  }

  void Examples(Samples& s) const {
    const Arguments args = {{"size", 3}, {"alpha", 3.0}, {"beta", 1.0}};
    const Sample pixel = Given({1, 3, 1, 1}, {1, 0, 2});
    s.Add("on paper", {pixel}, args)
        .Gives({Given({1, 3, 1, 1}, {0.5, 0, 0.4}),
                Given({1, 3, 1, 1}, {2, 6, 5})});
    for (const Order layout : {Order::kNCHW, Order::kNHWC}) {
      s.Add(conv::NameOf(layout),
            {Normal(conv::SampleImages(s, 2, s.Size(1, 7), layout).shape())},
            {{"size", 2 * s.Size(0, 3) + 1},
             {"alpha", 0.3},
             {"beta", 0.75},
             {"bias", 1.5},
             {"order", conv::NameOf(layout)}});
    }
    s.Add("even size", {pixel}, args.With({"size", 2})).Fails("odd");
  }
};

struct Normalize {
  int64_t axis = -1;

  void Describe(Schema& s) {
    s.Doc(
         "Divides X by its Euclidean length along an axis, or by 1e-12 if that "
         "is more.")
        .Input("X")
        .Output("Y", "Like X.")
        .Arg("axis", &axis, "");
  }

  void Expand(Builder& b) const {
    const Value length = b.Op("ReduceL2", {b.input(0)}, {{"axes", {axis}}});
    b.SetOutput(0, b.Formula("x, n -> x / (n < 1e-12 ? 1e-12 : n)",
                             {b.input(0), length}));
  }

  void Reference(In<double> x, Result<double> y) const {
    const int64_t n = x.dim(axis),
                  step = x.shape().From(x.shape().Axis(axis) + 1).size();
    y.Resize(x.shape());
    for (int64_t i = 0; i < x.size(); ++i) {
      double sum = 0;
      for (int64_t k = 0; k < n; ++k)
        sum += std::pow(x[i + (k - i / step % n) * step], 2);
      y[i] = x[i] / std::max(std::sqrt(sum), 1e-12);
    }
  }

  void Examples(Samples& s) const {
    s.Add("on paper", {Given({2}, {3, 4})}).Gives({Given({2}, {0.6, 0.8})});
    s.Add("rows", {Normal({s.Size(0, 5), s.Size(2, 40)})});
    s.Add("middle", {Normal({2, s.Size(2, 6), s.Size(0, 20)})}, {{"axis", 1}});
    s.Add("no such axis", {Normal({2})}, {{"axis", 1}}).Fails("axis");
  }
};

}  // namespace

void RegisterScalings(Registry& r) {
  r.AddReal<AffineChannel>("AffineChannel");
  r.AddReal<LocalResponseNorm>("LRN");
  r.AddReal<Normalize>("Normalize");
}

}  // namespace doppio::normalization
