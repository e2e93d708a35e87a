// Convolution and pooling, and their gradients.

#include <algorithm>
#include <cmath>

#include "doppio/core/error.h"
#include "doppio/operators/kernels/window.h"
#include "doppio/workspace/compile/rules.h"

namespace doppio::codegen {
namespace {

// Images or filters in either order of their axes.
struct Images {
  Images(const Operand& tensor, bool channels_last)
      : tensor(tensor), channels_last(channels_last) {}

  int64_t count() const { return tensor.shape()[0]; }
  int64_t channels() const { return tensor.shape()[channels_last ? -1 : 1]; }
  Shape extents() const {
    return tensor.shape().Without(channels_last ? -1 : 1).From(1);
  }
  Expr At(const Emitter& e, const Affine& image, const Affine& channel,
          const Index& position) const {
    return e.Read(tensor, channels_last
                              ? Joined(Joined({image}, position), {channel})
                              : Joined({image, channel}, position));
  }

  Operand tensor;
  bool channels_last;
};

bool HasChannelsLast(const Site& s) { return s.node.Text("order") == "NHWC"; }
Images ImagesIn(const Site& s, const Operand& x) {
  return {x, HasChannelsLast(s)};
}
// For an input whose elements are not read.
Images ImagesLike(const Site& s, int input) {
  return ImagesIn(s, {.type = {s.dtype(input), s.shape(input)}});
}

// An argument for one axis, in any of Caffe2's three spellings.
int64_t ArgumentFor(const Site& s, const std::string& name, int axis,
                    int64_t fallback) {
  const std::string part =
      fmt::format("{}_{}", name, (name == "pad" ? "tl." : "hw.")[axis]);
  if (s.node.FindArg(name + "s"))
    return s.node.FindArg(name + "s")->ints().at(axis);
  if (s.node.FindArg(part)) return s.node.Int(part);
  return s.node.FindArg(name) ? s.node.Int(name) : fallback;
}

// `excess` is how much longer than the input the windows are together.
int64_t PadBefore(const Site& s, int axis, int64_t excess) {
  if (s.node.Int("legacy_pad") == 2) return excess / 2;
  const std::string_view same = s.node.Text("auto_pad");
  if (!same.starts_with("SAME")) return ArgumentFor(s, "pad", axis, 0);
  return (std::max<int64_t>(excess, 0) + (same == "SAME_LOWER")) / 2;
}

// Counters for an image, an output position and a tap, and the input position
// that these read. That is in the input with its padding.
class Sliding {
 public:
  Sliding(const Site& s, const Images& input, const Shape& outputs,
          const Shape& kernel)
      : image(s.Over(input.count())),
        output(s.Over(outputs)),
        tap(s.Over(kernel)),
        s_(s),
        input_(input) {
    for (int i = 0; i < kernel.rank(); ++i) {
      kernels::WindowAxis axis = {input.extents()[i], outputs[i], kernel[i],
                                  ArgumentFor(s, "stride", i, 1),
                                  ArgumentFor(s, "dilation", i, 1)};
      const int64_t span = axis.Source(axis.out - 1, axis.kernel - 1) + 1;
      axis.pad = PadBefore(s, i, span - axis.in);
      const int64_t before = std::max<int64_t>(axis.pad, 0);
      axes.push_back(axis);
      origin_.push_back(before);
      padded_ = padded_.Append(before + std::max(axis.in, span - axis.pad));
      source.push_back(output[i] * axis.stride + tap[i] * axis.dilation +
                       (before - axis.pad));
    }
  }

  // The input, with this number around it.
  Images Padded(double number) const {
    if (padded_ == input_.extents()) return input_;
    const Images padded = NewPadded(number);
    ForEachInput([&](const Index& loops, const Index& inside) {
      s_.Write(loops, {{padded.At(s_, loops[0], loops[1], inside),
                        ElementOf(input_, loops)}});
    });
    return padded;
  }

  // Sets each element of `result`, which is like the input, to finish(sum,
  // channel), where the sum is of `term` over all that would read it.
  void Spread(
      const Images& result, const Affine& channel, Expr term,
      const std::function<Expr(Expr, const Affine&)>& finish = {}) const {
    const Images totals = NewPadded(0);
    s_.Write(Joined(Joined({image, channel}, output), tap),
             {{totals.At(s_, image, channel, source), term, Function::kAdd}});
    ForEachInput([&](const Index& loops, const Index& inside) {
      const Expr total = totals.At(s_, loops[0], loops[1], inside);
      s_.Write(loops, {{ElementOf(result, loops),
                        finish ? finish(total, loops[1]) : total}});
    });
  }

  // Writes an element of images like the output.
  void Write(const Images& y, const Affine& channel, Expr value) const {
    s_.Write(Joined({image, channel}, output),
             {{y.At(s_, image, channel, output), value}});
  }

  const Affine image;
  const Index output, tap;
  Index source;
  std::vector<kernels::WindowAxis> axes;

 private:
  Images NewPadded(double number) const {
    // With enough channels, those fill the vectors.
    const bool last = input_.channels() >= 8;
    const Shape shape =
        last ? Shape{input_.count()}.Concat(padded_).Append(input_.channels())
             : Shape{input_.count(), input_.channels()}.Concat(padded_);
    const Operand padded =
        s_.Temporary("padded", {input_.tensor.dtype(), shape});
    s_.Fill(padded, s_.p.Number(padded.dtype(), number));
    return {padded, last};
  }

  Expr ElementOf(const Images& x, const Index& loops) const {
    return x.At(s_, loops[0], loops[1], {loops.begin() + 2, loops.end()});
  }

  // `loops` are an image, a channel and a position, and `inside` is that
  // position with the padding.
  void ForEachInput(
      const std::function<void(const Index& loops, const Index& inside)>& body)
      const {
    const Index loops = s_.Over(
        Shape{input_.count(), input_.channels()}.Concat(input_.extents()));
    Index inside;
    for (size_t i = 0; i < origin_.size(); ++i)
      inside.push_back(loops[2 + i] + origin_[i]);
    body(loops, inside);
  }

  const Site& s_;
  const Images input_;
  std::vector<int64_t> origin_;
  Shape padded_;
};

// The three sums of x w y, each over what the other two do not share with the
// result. A transposed convolution goes from y to x.
class Convolution {
 public:
  Convolution(const Site& s, const Images& x, const Images& w, const Images& y)
      : s_(s), w_(w), y_(y), at_(s, x, y.extents(), w.extents()) {
    const int64_t groups = s.node.Int("group");
    const Affine group = s.Over(groups);
    own_filter_ = s.Over(w.count() / groups);
    own_channel_ = s.Over(w.channels());
    filter_ = group * (w.count() / groups) + own_filter_;
    channel_ = group * w.channels() + own_channel_;
  }

  using Finish = std::function<Expr(Expr sum, const Affine& channel)>;
  void WriteOutput(const Images& result, const Finish& finish) const {
    const Expr sum =
        s_.p.Sum(Joined({own_channel_}, at_.tap), Times(Pixel(), Weight()));
    at_.Write(result, filter_, finish ? finish(sum, filter_) : sum);
  }
  void WriteInput(const Images& result, const Finish& finish) const {
    at_.Spread(result, channel_,
               s_.p.Sum({own_filter_}, Times(Output(), Weight())), finish);
  }
  void WriteFilters(const Images& result) const {
    const Expr sum =
        s_.p.Sum(Joined({at_.image}, at_.output), Times(Pixel(), Output()));
    s_.Write(Joined({filter_, own_channel_}, at_.tap),
             {{result.At(s_, filter_, own_channel_, at_.tap), sum}});
  }

 private:
  Expr Pixel() const {
    return at_.Padded(0).At(s_, at_.image, channel_, at_.source);
  }
  Expr Weight() const { return w_.At(s_, filter_, own_channel_, at_.tap); }
  Expr Output() const { return y_.At(s_, at_.image, filter_, at_.output); }
  Expr Times(Expr a, Expr b) const {
    return s_.p.Apply(Function::kMul, {a, b});
  }

  const Site& s_;
  const Images w_, y_;
  const Sliding at_;
  Affine own_filter_, own_channel_;  // Within a group.
  Affine filter_, channel_;
};

bool IsTransposed(const Site& s) {
  return s.type().starts_with("ConvTranspose");
}

Convolution::Finish BiasAndActivation(const Site& s, int bias) {
  return [&s, bias](Expr sum, const Affine& channel) {
    if (s.has(bias))
      sum = s.p.Apply(Function::kAdd, {sum, s.Read(s.in(bias), {channel})});
    return Activated(s, sum);
  };
}

void LowerConv(const Site& s) {
  const Images x = ImagesIn(s, s.in(0)), w = ImagesIn(s, s.in(1)),
               y = ImagesIn(s, s.out(0));
  const Convolution::Finish finish = BiasAndActivation(s, 2);
  if (IsTransposed(s)) return Convolution(s, y, w, x).WriteInput(y, finish);
  Convolution(s, x, w, y).WriteOutput(y, finish);
}

void LowerIntegerConv(const Site& s) {
  const auto centred = [&](int input, std::string_view role) {
    const Index at = s.Over(s.shape(input));
    const Expr zero = s.has(input + 2) ? s.Read(s.in(input + 2).Flat(), {at[0]})
                                       : s.p.Position(0);
    return s.Compute(
        role, s.shape(input), at,
        s.p.Formula("q, zero -> q - zero",
                    {s.p.Cast(s.Read(s.in(input), at), DType::kInt32), zero}));
  };
  const Images x = ImagesIn(s, centred(0, "pixels")),
               w(centred(1, "weights"), /*channels_last=*/false),
               y = ImagesIn(s, s.out(0));
  Convolution(s, x, w, y).WriteOutput(y, BiasAndActivation(s, 4));
}

void LowerConvGradient(const Site& s) {
  const Images x = ImagesIn(s, s.in(0)), w = ImagesIn(s, s.in(1)),
               dy = ImagesIn(s, s.in(2));
  const Convolution conv =
      IsTransposed(s) ? Convolution(s, dy, w, x) : Convolution(s, x, w, dy);
  const bool has_bias = !s.node.Int("no_bias");
  if (s.wants(0)) conv.WriteFilters(ImagesIn(s, s.out(0)));
  if (has_bias && s.wants(1)) {
    const Affine image = s.Over(dy.count()), channel = s.Over(dy.channels());
    const Index position = s.Over(dy.extents());
    s.Write(
        s.out(1), {channel},
        s.p.Sum(Joined({image}, position), dy.At(s, image, channel, position)));
  }
  if (!s.wants(1 + has_bias)) return;
  const Images dx = ImagesIn(s, s.out(1 + has_bias));
  if (IsTransposed(s)) return conv.WriteOutput(dx, {});
  conv.WriteInput(dx, {});
}

Sliding PoolWindows(const Site& s, const Images& x, const Images& y) {
  Shape kernel = x.extents();
  for (int i = 0; i < kernel.rank() && !s.node.Int("global_pooling"); ++i)
    kernel = kernel.With(i, ArgumentFor(s, "kernel", i, 1));
  return {s, x, y.extents(), kernel};
}

// Divides by the number of taps that count, at the output position.
Expr Averaged(const Site& s, const Sliding& at, Expr sum) {
  Expr count = s.p.Number(sum->dtype, 1);
  for (size_t i = 0; i < at.axes.size(); ++i) {
    const kernels::WindowAxis& axis = at.axes[i];
    std::vector<int64_t> taps(axis.out, axis.kernel);
    for (int64_t o = 0; o < axis.out && !s.node.Int("count_include_pad"); ++o)
      taps[o] = std::min(axis.Source(o, axis.kernel), axis.in) -
                std::max<int64_t>(axis.Source(o, 0), 0);
    const Operand table = s.Constant(
        s.name + "/taps", Tensor::Of({axis.out}, taps).Cast(sum->dtype));
    count = s.p.Apply(Function::kMul, {count, s.Read(table, {at.output[i]})});
  }
  return s.p.Apply(Function::kDiv, {sum, count});
}

bool IsAverage(const Site& s) { return s.type().starts_with("Average"); }

void LowerPool(const Site& s) {
  const Images x = ImagesIn(s, s.in(0)), y = ImagesIn(s, s.out(0));
  const Sliding at = PoolWindows(s, x, y);
  const Affine channel = s.Over(x.channels());
  const Expr pixel = at.Padded(IsAverage(s) ? 0 : -INFINITY)
                         .At(s, at.image, channel, at.source);
  at.Write(y, channel,
           IsAverage(s) ? Averaged(s, at, s.p.Sum(at.tap, pixel))
                        : s.p.Reduce(Function::kMax, AxesOf(at.tap), pixel));
}

void LowerPoolGradient(const Site& s) {
  const Images dy = ImagesIn(s, s.in(2));
  const Sliding at = PoolWindows(
      s, IsAverage(s) ? ImagesLike(s, 0) : ImagesIn(s, s.in(0)), dy);
  const Affine channel = s.Over(dy.channels());
  const auto at_output = [&](const Images& y) {
    return y.At(s, at.image, channel, at.output);
  };
  const Images shares = ImagesIn(s, s.Temporary("shares", dy.tensor.type));
  if (IsAverage(s)) {
    at.Write(shares, channel, Averaged(s, at, at_output(dy)));
    return at.Spread(ImagesIn(s, s.out(0)), channel, at_output(shares));
  }
  // Padding of NaN ties with no maximum.
  const Expr pixel = at.Padded(NAN).At(s, at.image, channel, at.source);
  const Expr ties =
      s.p.Formula("x, y -> x == y", {pixel, at_output(ImagesIn(s, s.in(1)))});
  at.Write(shares, channel,
           s.p.Apply(Function::kDiv, {at_output(dy), s.p.Sum(at.tap, ties)}));
  at.Spread(ImagesIn(s, s.out(0)), channel,
            s.p.Formula("share, ties -> ties ? share : 0",
                        {at_output(shares), ties}));
}

}  // namespace

Rules WindowRules() {
  static constexpr Rule kRules[] = {
      {"Conv Conv1D Conv2D Conv3D ConvTranspose", LowerConv},
      {"IntegerConv", LowerIntegerConv},
      {"ConvGradient Conv1DGradient Conv2DGradient Conv3DGradient "
       "ConvTransposeGradient",
       LowerConvGradient},
      {"MaxPool MaxPool1D MaxPool2D MaxPool3D AveragePool AveragePool1D "
       "AveragePool2D AveragePool3D",
       LowerPool},
      {"MaxPoolGradient MaxPool1DGradient MaxPool2DGradient MaxPool3DGradient "
       "AveragePoolGradient AveragePool1DGradient AveragePool2DGradient "
       "AveragePool3DGradient",
       LowerPoolGradient}};
  return kRules;
}

}  // namespace doppio::codegen
