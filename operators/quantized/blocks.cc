// Weights of a few bits, with a scale for each block of them.

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/quantized.h"

namespace doppio::quantized {
namespace {

struct BlockArguments {
  int64_t bits = 4, block_size = 32;
  std::optional<int64_t> length;

  void Describe(Schema& s) {
    s.Input("W",
            "uint8: rows of packed numbers q, with the lowest bits of a byte "
            "first.",
            kNoGradient)
        .Input("scales", "For each row, one for each block.", kNoGradient)
        .Input("zeros",
               "Like the scales, or else uint8 and packed like W. By default "
               "2^(bits - 1).",
               kOptional | kNoGradient)
        .Arg("bits", &bits, "2, 4 or 8.")
        .Arg("block_size", &block_size,
             "The numbers in a block. A row's last block may have fewer.")
        .Arg("length", &length,
             "The numbers in a row, if fewer than its bytes hold.");
  }

  kernels::BlockLayout LayoutOf(const Shape& w) const {
    DOPPIO_ENFORCE(bits == 2 || bits == 4 || bits == 8,
                   "bits must be 2, 4 or 8, got {}", bits);
    DOPPIO_ENFORCE(block_size > 0 && block_size <= INT32_MAX,
                   "block_size must be 1 to 2^31 - 1, got {}", block_size);
    const int64_t room = CheckedMul(w[-1], 8) / bits,
                  used = length.value_or(room);
    DOPPIO_ENFORCE(used >= 0 && used <= room,
                   "length is {}, but a row of W holds {} numbers", used, room);
    return {w.First(-1).size(), used, w[-1], block_size,
            static_cast<int>(bits)};
  }

  // W is that input, and the scales and zeros follow it.
  kernels::BlockLayout Plan(Shapes& s, int w) const {
    const kernels::BlockLayout layout = LayoutOf(s.input(w));
    const Shape blocks = s.input(w).With(-1, layout.blocks());
    s.ExpectInput(w + 1, blocks);
    if (s.has_input(w + 2) && s.dtype(w + 2) == DType::kUInt8) {
      s.ExpectInput(w + 2, blocks.With(-1, layout.BytesFor(layout.blocks())));
    } else {
      s.ExpectDType(w + 2, s.dtype(w + 1));
      s.ExpectInput(w + 2, blocks);
    }
    return layout;
  }

  // For references: all that the rows stand for.
  std::vector<double> Values(In<int64_t> w, In<double> scales,
                             AnyIn zeros) const {
    const auto number = [&](double byte, int64_t i) {
      return static_cast<int>(byte) / (1 << (i % (8 / bits) * bits)) %
             (1 << bits);
    };
    std::vector<double> given(zeros.present() ? zeros.size() : 0), values;
    if (!given.empty())
      CastElements(zeros.dtype(), zeros.raw(), DType::kFloat64, given.data(),
                   zeros.size());
    const kernels::BlockLayout layout = LayoutOf(w.shape());
    for (int64_t r = 0; r < layout.rows; ++r) {
      for (int64_t i = 0; i < layout.length; ++i) {
        const int64_t b = i / block_size, at = r * scales.dim(-1) + b;
        const double zero =
            !zeros.present() ? 1 << (bits - 1)
            : IsFloat(zeros.dtype())
                ? given[at]
                : number(given[r * zeros.dim(-1) + b * bits / 8], b);
        values.push_back((number(w[r * w.dim(-1) + i * bits / 8], i) - zero) *
                         scales[at]);
      }
    }
    return values;
  }
};

template <class T>
kernels::BlockMatrix<T> MatrixOf(const kernels::BlockLayout& layout,
                                 In<uint8_t> w, In<T> scales, AnyIn zeros) {
  const bool packed = zeros.present() && zeros.dtype() == DType::kUInt8;
  return {layout, w.data(), scales.data(),
          packed ? nullptr : static_cast<const T*>(zeros.raw()),
          packed ? static_cast<const uint8_t*>(zeros.raw()) : nullptr};
}

Sample RandomBytes(const Shape& shape) {
  return Integers(shape, 0, 256).As(DType::kUInt8);
}

// For examples: weights of some layout, with each kind of zero point.
struct SampleBlocks {
  SampleBlocks(Samples& s, int64_t rows, int64_t length) {
    constexpr int64_t kBlocks[] = {32, 16, 3, 64};
    const kernels::BlockLayout layout = {rows, length, 0, kBlocks[s.Size(0, 3)],
                                         2 << s.Size(0, 2)};
    w = RandomBytes({rows, layout.BytesFor(length) + s.Size(0, 1)});
    scales = Uniform({rows, layout.blocks()}, -1, 1);
    zeros = {{"centred", Absent()},
             {"real zeros", Uniform({rows, layout.blocks()}, 0, 4)},
             {"packed zeros",
              RandomBytes({rows, layout.BytesFor(layout.blocks())})}};
    args = {{"bits", layout.bits},
            {"block_size", layout.block},
            {"length", length}};
  }

  Sample w, scales;
  std::vector<std::pair<const char*, Sample>> zeros;
  Arguments args;
};

struct DequantizeBlocks {
  BlockArguments blocks;
  kernels::BlockLayout layout;

  void Describe(Schema& s) {
    s.Doc(
         "Unpacks quantised numbers q along the last axis: Y = (q - zero) "
         "scale, with those of q's block.")
        .Output("Y", "[..., length]")
        .NoGradient("quantised weights are not trained");
    blocks.Describe(s);
  }

  void Prepare(Shapes& s) {
    layout = blocks.Plan(s, 0);
    s.SetOutput(0, s.input(0).With(-1, layout.length));
  }

  template <class T>
  void Run(const Context& ctx, In<uint8_t> w, In<T> scales, AnyIn zeros,
           Out<T> y) const {
    kernels::Dequantize(ctx, MatrixOf(layout, w, scales, zeros), y.data());
  }

  void Reference(In<int64_t> w, In<double> scales, AnyIn zeros,
                 Result<double> y) const {
    y.Resize(w.shape().With(-1, blocks.LayoutOf(w.shape()).length));
    std::ranges::copy(blocks.Values(w, scales, zeros), y.data());
  }

  void Examples(Samples& s) const {
    const Sample bytes = Given({2}, {0x91, 0xf3}).As(DType::kUInt8);
    s.Add("on paper", {bytes, Given({2}, {1, 10})}, {{"block_size", 3}})
        .Gives({Given({4}, {-7, 1, -5, 70})});
    const int64_t rows = s.Size(0, 4);
    const SampleBlocks b(s, rows, s.Size(0, 150));
    for (const auto& [name, zeros] : b.zeros)
      s.Add(name, {b.w, b.scales, zeros}, b.args);
    s.Add("too long", {bytes, Normal({1})}, {{"length", 5}})
        .Fails("holds 4 numbers");
    s.Add("three bits", {bytes, Normal({1})}, {{"bits", 3}}).Fails("2, 4 or 8");
    s.Add("two scales", {bytes, Normal({2})}).Fails("scales must be [1]");
  }
};

struct QuantizedFC {
  BlockArguments blocks;
  kernels::BlockLayout layout;
  int64_t rows = 0;

  void Describe(Schema& s) {
    s.Doc(
         "A fully connected layer over the last axis, whose weights stay "
         "packed: Y = X DequantizeBlocks(W, scales, zeros)' + b. W has a row "
         "for each output.")
        .Input("X", "[..., length]");
    blocks.Describe(s);
    s.Input("b", "[out]", kOptional).Output("Y", "[..., out]");
  }

  void Prepare(Shapes& s) {
    s.ExpectRank(1, 2);
    layout = blocks.Plan(s, 1);
    s.ExpectInput(0, s.input(0).With(-1, layout.length));
    s.ExpectInput(4, {layout.rows});
    s.SetOutput(0, s.input(0).With(-1, layout.rows));
    rows = s.input(0).First(-1).size();
    s.SetMultiplyAdds(static_cast<double>(s.input(0).size()) * layout.rows);
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, In<uint8_t> w, In<T> scales,
           AnyIn zeros, In<T> bias, Out<T> y) const {
    kernels::MultiplyByBlocks(ctx, rows, x.data(),
                              MatrixOf(layout, w, scales, zeros), bias.data(),
                              y.data());
  }

  void Gradient(GradientBuilder& g) const {
    const Value dy = g.output_grad(0);
    const Value w = g.Op("DequantizeBlocks",
                         {g.input(1), g.input(2), g.input(3)}, g.args());
    g.SetInputGrad(0, g.Op("Dense", {dy, w}));
    if (g.input(4)) g.SetInputGrad(4, g.SumLike(dy, g.input(4)));
  }

  void Reference(In<double> x, In<int64_t> w, In<double> scales, AnyIn zeros,
                 In<double> bias, Result<double> y) const {
    const std::vector<double> weights = blocks.Values(w, scales, zeros);
    const int64_t n = w.dim(0), k = x.dim(-1);
    y.Resize(x.shape().With(-1, n));
    for (int64_t e = 0; e < y.size(); ++e) {
      if (bias.present()) y[e] = bias[e % n];
      for (int64_t i = 0; i < k; ++i)
        y[e] += x[e / n * k + i] * weights[e % n * k + i];
    }
  }

  void Examples(Samples& s) const {
    const Sample bytes = Given({1, 1}, {0x91}).As(DType::kUInt8);
    s.Add("on paper", {Given({2}, {1, 10}), bytes, Given({1, 1}, {2})})
        .Gives({Given({1}, {6})});
    const int64_t n = s.Size(0, 140), k = s.Size(0, 70);
    const SampleBlocks b(s, n, k);
    for (const auto& [name, zeros] : b.zeros) {
      s.Add(name,
            {Normal({s.Size(0, 3), s.Size(1, 3), k}), b.w, b.scales, zeros,
             Normal({n})},
            b.args);
    }
    s.Add("long X", {Normal({3}), bytes, Normal({1, 1})})
        .Fails("X must be [2]");
  }
};

}  // namespace

void RegisterBlocks(Registry& r) {
  r.AddReal<DequantizeBlocks>("DequantizeBlocks");
  r.AddReal<QuantizedFC>("QuantizedFC");
}

}  // namespace doppio::quantized
