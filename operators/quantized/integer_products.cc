// The exact product and convolution of bytes, and what passes turn them into.

#include <string>

#include "doppio/core/operator.h"
#include "doppio/operators/matmul/fused_activation.h"
#include "doppio/operators/quantized/byte_product.h"
#include "doppio/operators/quantized/bytes.h"

namespace doppio::quantized {
namespace {

void AddMatrixExamples(Samples& s) {
  s.Add("on paper", {Given({2}, {1, 200}).As(DType::kUInt8),
                     Given({2, 1}, {-3, 4}).As(DType::kInt8),
                     Given({}, {2}).As(DType::kUInt8)})
      .Gives({Given({1}, {795})});
  const int64_t k = s.Size(0, 20), n = s.Size(0, 270), deep = s.Size(0, 900);
  s.Add("wide", {AnyBytes({s.Size(0, 200), k}), AnyBytes({k, n}, true),
                 AnyBytes({}), AnyBytes({n}, true)});
  s.Add("deep", {Integers({2, s.Size(0, 3), deep}, 250, 256).As(DType::kUInt8),
                 Integers({deep, 3}, 250, 256).As(DType::kUInt8)});
  s.Add("signed", {AnyBytes({3, deep}, true), AnyBytes({deep, 2}),
                   AnyBytes({1}, true), AnyBytes({1})});
  s.Add("transposed",
        {AnyBytes({s.Size(0, 9), k}), AnyBytes({n, k}, true), AnyBytes({}),
         Absent(), Integers({n}, -9999, 9999).As(DType::kInt32)},
        {{"trans_b", 1}});
  s.Add("batches",
        {AnyBytes({s.Size(0, 3), 1, 3, k}), AnyBytes({s.Size(0, 3), k, 5}),
         AnyBytes({}), AnyBytes({})});
  s.Add("mismatched", {AnyBytes({2, 3}), AnyBytes({2, 2})})
      .Fails("B must be [3, 2]");
  s.Add("wide integers", {AnyBytes({1}), Integers({1, 1}, 0, 2)})
      .Fails("int8 or uint8");
}

void AddImageExamples(Samples& s) {
  s.Add("on paper",
        {Given({1, 1, 2}, {11, 13}).As(DType::kUInt8),
         Given({1, 1, 2}, {5, -3}).As(DType::kInt8),
         Given({}, {10}).As(DType::kUInt8)},
        {{"pad", 1}})
      .Gives({Given({1, 1, 3}, {-3, -4, 15})});
  const auto add = [&](const char* name, int axes, int64_t groups,
                       int64_t channels, int64_t outputs,
                       const Arguments& args) {
    const auto order = static_cast<conv::Order>(s.Size(0, 1));
    const bool signed_x = s.Size(0, 1), signed_w = s.Size(0, 1);
    const int64_t filters = groups * outputs;
    Shape w = {filters, channels};
    for (int i = 0; i < axes; ++i) w = w.Append(s.Size(1, 3));
    s.Add(name,
          {AnyBytes(SampleImages(s, axes, groups * channels, order).shape(),
                    signed_x),
           AnyBytes(w, signed_w), AnyBytes({}, signed_x),
           s.Size(0, 1) ? AnyBytes({filters}, signed_w) : Absent(),
           Integers({filters}, -9999, 9999).As(DType::kInt32)},
          args.With({"order", NameOf(order)}).With({"group", groups}));
  };
  const Arguments padded = {
      {"pads", {s.Size(0, 2), s.Size(0, 2), s.Size(0, 2), s.Size(0, 2)}}};
  add("plain", 2, 1, s.Size(0, 8), s.Size(0, 40), {{"stride", s.Size(1, 2)}});
  add("padded", 2, 1, s.Size(1, 18), 3, padded);
  add("strided and dilated", 2, 1, 3, 2,
      padded.With({"stride", s.Size(1, 4)}).With({"dilation", 2}));
  add("same", 2, 1, 4, 2, {{"stride", s.Size(1, 6)}, {"legacy_pad", 2}});
  add("auto_pad", 2, 1, 1, 2,
      {{"stride", s.Size(1, 6)},
       {"auto_pad", s.Size(0, 1) ? "SAME_UPPER" : "SAME_LOWER"}});
  add("groups", 2, s.Size(2, 3), s.Size(1, 5), s.Size(1, 3), padded);
  add("depthwise", 2, s.Size(2, 40), 1, 1,
      padded.With({"stride", s.Size(1, 2)}));
  add("sequences", 1, 1, 3, 4, {{"stride", 2}, {"pad", 1}});
  add("volumes", 3, 1, 2, 2, {{"strides", {1, 2, 1}}, {"pad", 1}});
  const Sample x = AnyBytes({1, 2, 1});
  s.Add("other channels", {x, AnyBytes({2, 3, 1})}).Fails("2 channels");
  s.Add("uneven groups", {x, AnyBytes({3, 1, 1})}, {{"group", 2}})
      .Fails("equal groups");
}

struct IntegerSums {
  ByteProduct product;

  void Describe(Schema& s) {
    s.Doc(product.convolves()
              ? "Y = Conv(X - x_zero, W - w_zero) + bias, exactly. Sums wrap "
                "around as int32 does."
              : "Y = (A - a_zero) (B - b_zero) + bias, exactly. Sums wrap "
                "around as int32 does.");
    product.Describe(s);
    s.Output("Y", "int32", product.result_flags());
  }

  void Prepare(Shapes& s) { product.Prepare(s, DType::kInt32); }

  void Run(const Context& ctx, AnyIn x, AnyIn w, AnyIn x_zero, AnyIn w_zero,
           In<int32_t> bias, AnyOut y) const {
    product.Run(ctx, {x, w, x_zero, w_zero, bias}, {}, y);
  }

  void Reference(In<int64_t> x, In<int64_t> w, In<int64_t> x_zero,
                 In<int64_t> w_zero, In<int64_t> bias,
                 Result<int64_t> y) const {
    product.Reference(x, w, x_zero, w_zero, bias, y);
  }

  void Examples(Samples& s) const {
    (product.convolves() ? AddImageExamples : AddMatrixExamples)(s);
  }
};

// The next two go on from those sums with a scale and a shift for each filter.
constexpr int kScalePort = 5, kShiftPort = 6;

void DescribeScaling(Schema& s, ByteProduct& product) {
  product.Describe(s);
  s.Input("scale")
      .Input("shift", "", kOptional)
      .NoGradient("it arises after differentiation")
      .Internal();
}

Shape PrepareScaling(Shapes& s, ByteProduct& product, DType type) {
  const Shape y = product.Prepare(s, type);
  product.ExpectPerFilter(s, kScalePort);
  s.ExpectSize(kShiftPort, product.filters());
  return y;
}

struct ScaledSums {
  static constexpr int kResidual = 7;

  ByteProduct product;
  matmul::FusedActivation activation = {};

  void Describe(Schema& s) {
    s.Doc("Y = activation(sums scale + shift + residual)");
    DescribeScaling(s, product);
    s.Input("residual", "", kOptional | product.result_flags())
        .Output("Y", "", product.result_flags())
        .HasEpilogue({.bias = product.convolves() ? -1 : kShiftPort,
                      .residual = kResidual});
    activation.Describe(s);
  }

  void ParseArguments() { activation.ParseArguments(); }

  void Prepare(Shapes& s) {
    s.ExpectInput(kResidual, PrepareScaling(s, product, DType::kFloat32));
    activation.Prepare(s, DType::kFloat32);
  }

  void Run(const Context& ctx, AnyIn x, AnyIn w, AnyIn x_zero, AnyIn w_zero,
           In<int32_t> bias, In<float> scale, In<float> shift,
           In<float> residual, AnyOut y) const {
    product.Run(ctx, {x, w, x_zero, w_zero, bias},
                {.scale = PerFilterOf<float>(scale),
                 .bias = shift.data(),
                 .residual = residual.data(),
                 .activation = activation.get()},
                y);
  }
};

struct RequantizedSums {
  ByteProduct product;
  DType to = DType::kUInt8;
  bool relu = false;

  void Describe(Schema& s) {
    s.Doc("Y = QuantizeLinear(sums scale + shift, y_scale, y_zero)");
    DescribeScaling(s, product);
    s.Input("y_scale")
        .Input("y_zero", "", kOptional | kBytes)
        .Output("Y", "", product.result_flags())
        .Arg("to", &to, "The type of Y.")
        .Arg("relu", &relu, "Whether that comes before quantising.");
  }

  void Prepare(Shapes& s) { PrepareScaling(s, product, to); }

  void Run(const Context& ctx, AnyIn x, AnyIn w, AnyIn x_zero, AnyIn w_zero,
           In<int32_t> bias, In<float> scale, In<float> shift,
           In<float> y_scale, AnyIn y_zero, AnyOut y) const {
    using kernels::Activation;
    product.Run(ctx, {x, w, x_zero, w_zero, bias},
                {.scale = PerFilterOf<float>(scale),
                 .bias = shift.data(),
                 .activation = relu ? Activation::kRelu : Activation::kNone,
                 .y_scale = ScaleOf(to, y_scale[0], y_zero)},
                y);
  }
};

}  // namespace

void RegisterIntegerProducts(Registry& r) {
  for (const bool convolves : {false, true}) {
    const ByteProduct product(convolves);
    const std::string name = convolves ? "IntegerConv" : "IntegerMatMul";
    r.Add<IntegerSums, uint8_t>(name, {product});
    r.Add<ScaledSums, uint8_t>("Scaled" + name, {product});
    r.Add<RequantizedSums, uint8_t>("Requantized" + name, {product});
  }
}

}  // namespace doppio::quantized
