#include "doppio/operators/quantized/byte_product.h"

#include <algorithm>

#include "doppio/operators/kernels/byte_panels.h"
#include "doppio/operators/quantized/bytes.h"
#include "doppio/operators/quantized/packed_input.h"

namespace doppio::quantized {
namespace {

// The matrix in `part` that broadcasts to number i of `whole`.
int64_t BroadcastSource(int64_t i, const Shape& whole, const Shape& part) {
  int64_t at = 0, stride = 1;
  for (int axis = -1; axis >= -part.rank(); i /= whole[axis--]) {
    at += i % whole[axis] % part[axis] * stride;
    stride *= part[axis];
  }
  return at;
}

Shape BatchOf(const Shape& matrices) {
  return matrices.First(std::max(matrices.rank() - 2, 0));
}

kernels::CopyPlan PlanChannelsLast(DType type, const conv::Images& x) {
  const int64_t size = x.channels * x.positions();
  return {type,
          {{x.batch, size, size},
           {x.positions(), 1, x.channels},
           {x.channels, x.positions(), 1}}};
}

}  // namespace

void ByteProduct::Describe(Schema& s) {
  if (convolves_) {
    s.Input("X", "int8 or uint8 [N, C, ...], or [N, ..., C] in NHWC",
            kImages | kBytes)
        .Input("W", "int8 or uint8 [M, C / group, ...], in either order",
               kBytes)
        .Input("x_zero", "One element of X's type.", kOptional | kBytes)
        .Input("w_zero", "One element of W's type, or M.", kOptional | kBytes)
        .Input("bias", "int32 [M]", kOptional | kNoGradient);
    sliding_.Describe(s);
    s.Arg("group", &group_,
          "Splits the channels of X and of Y into this many separate groups.")
        .Arg("auto_pad", &same_, {"NOTSET", "SAME_UPPER", "SAME_LOWER"},
             "In place of pads, as in ONNX: pads so that there are ceil(input "
             "/ stride) outputs, more at the end or at the beginning if odd.")
        .ChannelsLast(LayoutRule::kFaster);
    return;
  }
  s.Input("A", "int8 or uint8 [..., k]", kBytes)
      .Input("B",
             "int8 or uint8 [k, n], or [..., k, n], whose batch broadcasts "
             "with that of an A [..., m, k]",
             kBytes)
      .Input("a_zero", "One element of A's type.", kOptional | kBytes)
      .Input("b_zero", "One element of B's type, or n.", kOptional | kBytes)
      .Input("bias", "int32 [n]", kOptional | kNoGradient)
      .Arg("trans_b", &trans_b_, "Whether B is [..., n, k].");
}

conv::Geometry ByteProduct::GeometryOf(const Shape& x, const Shape& w) const {
  const conv::Images images = sliding_.ImagesOf(x);
  DOPPIO_ENFORCE(w.rank() == x.rank(),
                 "W is {}, but must have as many axes as X, which is {}", w, x);
  DOPPIO_ENFORCE(!sliding_.kernel.given() || Shape(sliding_.kernel.Resolve(
                                                 x.rank() - 2, 1)) == w.From(2),
                 "W is {}, which is not the kernel that is given", w);
  DOPPIO_ENFORCE(group_ >= 1 && w[0] % group_ == 0,
                 "the {} filters of W do not make {} equal groups", w[0],
                 group_);
  DOPPIO_ENFORCE(images.channels == CheckedMul(w[1], group_),
                 "X is {}, with {} channels, but W is {}, which with group={} "
                 "takes {}",
                 x, images.channels, w, group_, w[1] * group_);
  if (same_ == Same::kNo) return sliding_.Over(images, w.From(2), w[0]);
  conv::WindowArguments centred = sliding_;
  centred.legacy_pad = 2;  // It has as many outputs, but may crop.
  conv::Geometry g = centred.Over(images, w.From(2), w[0]);
  for (kernels::WindowAxis& axis : g.window.axes) {
    axis.pad = 0;
    const int64_t total =
        axis.Source(axis.out - 1, axis.kernel - 1) + 1 - axis.in;
    axis.pad = std::max<int64_t>(total + (same_ == Same::kLower), 0) / 2;
  }
  return g;
}

Shape ByteProduct::PlanConvolution(const Shapes& s, DType type) {
  const conv::Geometry g = GeometryOf(s.input(0), s.input(1));
  window_ = g.window;
  filters_ = kernels::FiltersFor(window_, g.output.channels, group_);
  transposes_ = !g.input.has_channels_last() || !g.output.has_channels_last();
  if (transposes_) {
    x_copy_ = PlanChannelsLast(s.dtype(0), g.input);
    residual_copy_ = PlanChannelsLast(type, g.output);
    y_copy_ = residual_copy_.Reversed();
  }
  return g.output.shape();
}

Shape ByteProduct::PlanMatrices(const Shapes& s) {
  const Shape &a = s.input(0), &b = s.input(1);
  DOPPIO_ENFORCE(b.rank() >= 2 && a.rank() >= (b.rank() > 2 ? 2 : 1),
                 "cannot multiply {} by {}: there are too few axes", a, b);
  s.ExpectInput(1, b.With(trans_b_ ? -1 : -2, a[-1]));
  const int64_t n = b[trans_b_ ? -2 : -1];
  const Shape y =
      b.rank() == 2 ? a.With(-1, n)
                    : Broadcast(BatchOf(a), BatchOf(b)).Append(a[-2]).Append(n);
  const bool is_one_product = BatchOf(b).size() == 1;
  if (!is_one_product) {
    w_batch_ = BatchOf(b);
    x_batch_ = BatchOf(a);
    batch_ = BatchOf(y);
  }
  window_ = {is_one_product ? a.First(-1).size() : a[-2], a[-1]};
  filters_ = kernels::FiltersFor(window_, n, 1);
  filters_.filters_last = !trans_b_;
  return y;
}

void ByteProduct::ExpectPerFilter(const Shapes& s, int input) const {
  if (s.has_input(input) && s.input(input).size() != 1)
    s.ExpectSize(input, filters());
}

Shape ByteProduct::Prepare(Shapes& s, DType type) {
  for (const int i : {0, 1}) {
    EnforceBytes(convolves_ ? "X and W" : "A and B", s.dtype(i));
    s.ExpectDType(i + 2, s.dtype(i));
  }
  const Shape y = convolves_ ? PlanConvolution(s, type) : PlanMatrices(s);
  s.ExpectSize(2, 1);
  ExpectPerFilter(s, 3);
  s.ExpectSize(4, filters());
  s.SetOutput(0, y, type);
  s.SetMultiplyAdds(static_cast<double>(y.size()) * filters_.channels *
                    filters_.taps);
  filters_.is_signed = s.dtype(1) == DType::kInt8;
  filters_.native = kernels::HasByteDot(*s.context().device);
  if (!s.will_run() || !s.is_constant(1) || w_batch_.size() != 1 ||
      s.input(1).size() == 0)
    return y;
  const kernels::ByteFilters f = filters_;
  s.Derive(
      1,
      fmt::format("byte filters {} {} {} {} {} {:d}", f.filters, f.groups,
                  f.channels, f.taps, f.adjacent_taps, f.filters_last),
      kernels::PackedFilterBytes(s.context(), f),
      [f](const Context& ctx, const void* from, void* to) {
        kernels::PackByteFilters(ctx, f, from, to);
      },
      [f](const Context& ctx, const void* from, void* to) {
        kernels::UnpackByteFilters(ctx, f, from, to);
      });
  return y;
}

// `product` has the places of the first matrices.
void ByteProduct::Multiply(const Context& ctx, const Inputs& in, int64_t matrix,
                           kernels::IntegerProduct product) const {
  const int64_t k = window_.channels, done = matrix * window_.batch * filters();
  const PackedInput packed(
      in.w, [&] { return kernels::PackedFilterBytes(ctx, filters_); },
      [&](void* to) {
        const int64_t w = BroadcastSource(matrix, batch_, w_batch_);
        kernels::PackByteFilters(ctx, filters_,
                                 BytesOf(in.w) + w * k * filters(), to);
      });
  product.packed = packed.data();
  product.x += BroadcastSource(matrix, batch_, x_batch_) * window_.batch * k;
  product.y = static_cast<char*>(product.y) + done * SizeOf(product.type);
  if (product.residual) product.residual += done;
  kernels::MultiplyBytes(ctx, window_, filters_, product);
}

void ByteProduct::Run(const Context& ctx, const Inputs& in,
                      kernels::IntegerProduct rest, AnyOut y) const {
  if (y.size() == 0) return;
  rest.x = BytesOf(in.x);
  rest.x_scale = ScaleOf(in.x.dtype(), 1, in.x_zero);
  rest.w_zero = PerFilterOf<uint8_t>(in.w_zero);
  rest.sum_bias = in.bias.data();
  rest.type = y.dtype();
  rest.y = y.raw();
  if (transposes_) {
    const Scratch<uint8_t> x(in.x.size()), pixels(y.bytes());
    kernels::Copy(ctx, x_copy_, rest.x, x.data());
    rest.x = x.data();
    rest.y = pixels.data();
    if (rest.residual) {
      kernels::Copy(ctx, residual_copy_, rest.residual, rest.y);
      rest.residual = static_cast<const float*>(rest.y);
    }
    Multiply(ctx, in, 0, rest);
    return kernels::Copy(ctx, y_copy_, rest.y, y.raw());
  }
  // With fewer matrices than threads, the threads share each.
  const double each =
      (0.3 + 0.004 * window_.batch) * window_.channels * filters();
  ParallelFor(ctx, batch_.size(), batch_.size() < ctx.threads ? 0 : each,
              [&](int64_t begin, int64_t end) {
                for (int64_t i = begin; i < end; ++i)
                  Multiply(ctx, in, i, rest);
              });
}

void ByteProduct::Reference(In<int64_t> x, In<int64_t> w, In<int64_t> x_zero,
                            In<int64_t> w_zero, In<int64_t> bias,
                            Result<int64_t> y) const {
  const auto term = [&](int64_t i, int64_t j, int64_t filter) {
    return (x[i] - (x_zero.present() ? x_zero[0] : 0)) *
           (w[j] - (w_zero.present() ? w_zero[filter % w_zero.size()] : 0));
  };
  if (convolves_) {
    const conv::Geometry g = GeometryOf(x.shape(), w.shape());
    const int64_t outputs = g.output.positions(), taps = g.window.taps();
    y.Resize(g.output.shape());
    for (int64_t e = 0; e < y.size(); ++e) {
      const int64_t o = e % outputs, m = e / outputs % w.dim(0),
                    n = e / outputs / w.dim(0);
      int64_t sum = bias.present() ? bias[m] : 0;
      for (int64_t i = 0; i < w.dim(1) * taps; ++i) {
        const int64_t c = m / (w.dim(0) / group_) * w.dim(1) + i / taps,
                      source = g.Source(o, i % taps);
        if (source < 0) continue;
        sum += term(g.input.Index(n, c, source), m * w.dim(1) * taps + i, m);
      }
      y[g.output.Index(n, m, o)] = sum;
    }
    return;
  }
  const int64_t k = x.dim(-1), n = w.dim(trans_b_ ? -2 : -1),
                m = x.shape().rank() > 1 ? x.dim(-2) : 1;
  const Shape batch = Broadcast(BatchOf(x.shape()), BatchOf(w.shape()));
  y.Resize((x.shape().rank() > 1 ? batch.Append(m) : batch).Append(n));
  for (int64_t e = 0; e < y.size(); ++e) {
    const int64_t a = BroadcastSource(e / n / m, batch, BatchOf(x.shape())),
                  b = BroadcastSource(e / n / m, batch, BatchOf(w.shape())),
                  j = e % n;
    y[e] = bias.present() ? bias[j] : 0;
    for (int64_t i = 0; i < k; ++i) {
      y[e] += term((a * m + e / n % m) * k + i,
                   b * k * n + (trans_b_ ? j * k + i : i * n + j), j);
    }
  }
}

}  // namespace doppio::quantized
