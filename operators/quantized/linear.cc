// Between floats and the bytes q that stand for (q - zero) scale.

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>
#include <type_traits>

#include "doppio/core/operator.h"
#include "doppio/operators/quantized/bytes.h"

namespace doppio::quantized {
namespace {

// For references.
int64_t NearestByte(double steps, int64_t zero, bool is_signed) {
  const double least = is_signed ? -128 : 0, q = std::nearbyint(steps) + zero;
  return std::isnan(q) ? least : std::clamp(q, least, least + 255);
}

// The result of an expansion, which then refuses what the operator does.
Value Checked(Builder& b, std::string_view type, Value y) {
  return b.Op("ResizeLike", {y, b.Op(type, b.inputs(), b.args())});
}

struct QuantizeLinear {
  DType to = DType::kUInt8;

  void Describe(Schema& s) {
    s.Doc(
         "Y = round(X / scale) + zero, saturated. Ties round to even, and NaN "
         "becomes the least number.")
        .Input("X", "", kImages | kNoGradient)
        .Input("scale", "A scalar.", kNoGradient)
        .Input("zero", "A scalar of Y's type.", kOptional | kBytes)
        .Output("Y", "", kImages)
        .Arg("to", &to, "The type of Y: int8 or uint8.")
        .ExpandsOnDevice()
        .ChannelsLast(LayoutRule::kSameSpeed, &QuantizeLinear::InAnyLayout);
  }

  std::optional<Equivalent> InAnyLayout(const Arguments& args,
                                        std::span<const int> /*ranks*/) const {
    return Equivalent{"", args};
  }

  void Prepare(Shapes& s) {
    EnforceBytes("Y", to);
    s.ExpectInput(1, {});
    s.ExpectInput(2, {});
    s.ExpectDType(2, to);
    s.SetOutput(0, s.input(0), to);
  }

  void Run(const Context& ctx, In<float> x, In<float> scale, AnyIn zero,
           AnyOut y) const {
    kernels::QuantizeBytes(ctx, x.size(), x.data(), ScaleOf(to, scale[0], zero),
                           static_cast<uint8_t*>(y.raw()));
  }

  void Expand(Builder& b) const {
    const Value scale = b.input(1);
    const Value zero = b.input(2) ? b.Op("CastLike", {b.input(2), scale})
                                  : b.Op("FillLike", {scale});
    const Value q = b.Formula(
        "x, scale, zero -> q = round(x / scale) + zero; q == q ? q : -inf",
        {b.input(0), scale, zero});
    b.SetOutput(0,
                Checked(b, "QuantizeLinear", b.Op("Cast", {q}, {{"to", to}})));
  }

  void Reference(In<double> x, In<double> scale, In<int64_t> zero,
                 Result<int64_t> y) const {
    y.Resize(x.shape());
    for (int64_t i = 0; i < y.size(); ++i) {
      y[i] = NearestByte(x[i] / scale[0], zero.present() ? zero[0] : 0,
                         to == DType::kInt8);
    }
  }

  void Examples(Samples& s) const {
    s.Add("on paper", {Given({5}, {1, 3, -3, 600, -9}), Given({}, {2}),
                       Given({}, {3}).As(DType::kUInt8)})
        .Gives({Given({5}, {3, 5, 1, 255, 0})});
    const Sample x = Normal({s.Size(0, 3), s.Size(1, 70)}),
                 scale = Uniform({}, 0.005, 0.1);
    s.Add("unsigned", {x, scale});
    s.Add("signed", {x, scale, AnyBytes({}, true)}, {{"to", DType::kInt8}});
    s.Add("wide", {x, scale}, {{"to", DType::kInt32}}).Fails("int8 or uint8");
    s.Add("two scales", {x, Normal({2})}).Fails("scale must be []");
  }
};

struct DequantizeLinear {
  int64_t outer = 1, channels = 1, inner = 1;

  void Describe(Schema& s) {
    s.Doc("Y = (X - zero) scale.")
        .Input("X", "int8 or uint8", kImages | kBytes)
        .Input("scale",
               "A scalar, or [n, 1, ..., 1], which broadcasts to X and so has "
               "one for each index of an axis.")
        .Input("zero", "Of X's type and the scale's shape.", kOptional | kBytes)
        .Output("Y", "", kImages)
        .ExpandsOnDevice()
        .ChannelsLast(LayoutRule::kSameSpeed, &DequantizeLinear::IfOneScale);
  }

  std::optional<Equivalent> IfOneScale(const Arguments& args,
                                       std::span<const int> ranks) const {
    if (ranks[1] > 0) return std::nullopt;
    return Equivalent{"", args};
  }

  void Prepare(Shapes& s) {
    EnforceBytes("X", s.dtype(0));
    const Shape &x = s.input(0), &scale = s.input(1);
    const int axis = x.rank() - scale.rank();
    channels = scale.size();
    DOPPIO_ENFORCE(
        axis >= 0 && (channels == 1 ||
                      (scale.From(1).size() == 1 && channels == x[axis])),
        "the scale is {}, but must have one element, or one for each index of "
        "an axis of {}",
        scale, x);
    s.ExpectInput(2, scale);
    s.ExpectDType(2, s.dtype(0));
    s.SetOutput(0, x);
    outer = channels == 1 ? 1 : x.First(axis).size();
    inner = channels == 1 ? x.size() : x.From(axis + 1).size();
  }

  template <class T>
  void Run(const Context& ctx, AnyIn x, In<T> scale, AnyIn zero,
           Out<T> y) const {
    const bool is_signed = x.dtype() == DType::kInt8;
    const uint8_t *bytes = BytesOf(x), *zeros = BytesOf(zero);
    if constexpr (std::is_same_v<T, float>) {
      kernels::DequantizeBytes(
          ctx, {outer, channels, inner, bytes, is_signed, scale.data(), zeros},
          y.data());
    } else {
      const auto number = [&](uint8_t q) -> int {
        return is_signed ? static_cast<int8_t>(q) : q;
      };
      for (int64_t i = 0; i < y.size(); ++i) {
        const int64_t c = i / inner % channels;
        y[i] = (number(bytes[i]) - (zeros ? number(zeros[c]) : 0)) * scale[c];
      }
    }
  }

  // X - zero, as floats.
  static Value Steps(Builder& b) {
    const Value scale = b.input(1), q = b.Op("CastLike", {b.input(0), scale});
    if (!b.input(2)) return q;
    return b.Op("Sub", {q, b.Op("CastLike", {b.input(2), scale})});
  }

  void Expand(Builder& b) const {
    b.SetOutput(
        0, Checked(b, "DequantizeLinear", b.Op("Mul", {Steps(b), b.input(1)})));
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(
        1, g.SumLike(g.Op("Mul", {g.output_grad(0), Steps(g)}), g.input(1)));
  }

  void Reference(In<int64_t> x, In<double> scale, In<int64_t> zero,
                 Result<double> y) const {
    y.Resize(x.shape());
    const int axis = x.shape().rank() - scale.shape().rank();
    for (int64_t i = 0; i < y.size(); ++i) {
      const int64_t c =
          scale.size() == 1
              ? 0
              : i / x.shape().From(axis + 1).size() % scale.size();
      y[i] = (x[i] - (zero.present() ? zero[c] : 0)) * scale[c];
    }
  }

  void Examples(Samples& s) const {
    s.Add("on paper", {Given({2}, {0, 255}).As(DType::kUInt8), Given({}, {2}),
                       Given({}, {3}).As(DType::kUInt8)})
        .Gives({Given({2}, {-6, 504})});
    const int64_t m = s.Size(0, 4), n = s.Size(0, 70);
    for (const bool is_signed : {false, true}) {
      const Sample x = AnyBytes({2, m, n}, is_signed);
      s.Add("one scale", {x, Normal({})});
      s.Add("rows", {x, Normal({m, 1}), AnyBytes({m, 1}, is_signed)});
      s.Add("columns", {x, Normal({n}), AnyBytes({n}, is_signed)});
      s.Add("columns about 0", {x, Normal({n})});
    }
    s.Add("two axes", {AnyBytes({2, 3}), Normal({2, 3})}).Fails("an axis of");
  }
};

struct DynamicQuantizeLinear {
  void Describe(Schema& s) {
    s.Doc(
         "QuantizeLinear to uint8, with the scale and the zero point that "
         "spread them over the range of X and 0. If that is empty, the scale "
         "is 1.")
        .Input("X", "", kImages | kNoGradient)
        .Output("Y", "uint8", kImages)
        .Output("scale", "A scalar.", kNoGradient)
        .Output("zero", "A uint8 scalar.")
        .ChannelsLast(LayoutRule::kSameSpeed,
                      &DynamicQuantizeLinear::InAnyLayout);
  }

  std::optional<Equivalent> InAnyLayout(const Arguments& args,
                                        std::span<const int> /*ranks*/) const {
    return Equivalent{"", args};
  }

  void Prepare(Shapes& s) {
    s.SetOutput(0, s.input(0));
    s.SetOutput(1, {});
    s.SetOutput(2, {});
  }

  void Run(const Context& ctx, In<float> x, Out<uint8_t> y, Out<float> scale,
           Out<uint8_t> zero) const {
    const kernels::ByteScale by =
        kernels::ScaleForRange(ctx, x.size(), x.data());
    kernels::QuantizeBytes(ctx, x.size(), x.data(), by, y.data());
    scale[0] = by.scale;
    zero[0] = by.zero;
  }

  void Reference(In<double> x, Result<int64_t> y, Result<double> scale,
                 Result<int64_t> zero) const {
    double least = 0, most = 0;
    for (int64_t i = 0; i < x.size(); ++i) {
      if (x[i] < least) least = x[i];
      if (x[i] > most || std::isnan(x[i])) most = x[i];
    }
    y.Resize(x.shape());
    scale.Resize({});
    zero.Resize({});
    scale[0] = most == least ? 1 : (most - least) / 255;
    zero[0] = NearestByte(-least / scale[0], 0, false);
    for (int64_t i = 0; i < y.size(); ++i)
      y[i] = NearestByte(x[i] / scale[0], zero[0], false);
  }

  void Examples(Samples& s) const {
    s.Add("on paper", {Given({3}, {-10, 5, 500})})
        .Gives({Given({3}, {0, 7, 255}), Given({}, {2}), Given({}, {5})});
    const int64_t n = s.Size(0, 70);
    s.Add("matrix", {Normal({s.Size(1, 3), n})});
    s.Add("positive", {Uniform({n}, 1, 2)});
    s.Add("negative", {Uniform({n}, -2, -1)});
  }
};

}  // namespace

void RegisterLinearQuantization(Registry& r) {
  r.Add<QuantizeLinear, float>("QuantizeLinear");
  r.AddReal<DequantizeLinear>("DequantizeLinear");
  r.Add<DynamicQuantizeLinear, float>("DynamicQuantizeLinear");
}

}  // namespace doppio::quantized
