// Weights of a few bits, with a scale for each block of them.

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/byte_panels.h"
#include "doppio/operators/kernels/quantized.h"
#include "doppio/operators/matmul/fused_activation.h"
#include "doppio/operators/quantized/bytes.h"
#include "doppio/operators/quantized/packed_input.h"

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

// For examples: weights of some layout, with each kind of zero point.
struct SampleBlocks {
  SampleBlocks(Samples& s, int64_t rows, int64_t length) {
    constexpr int64_t kBlocks[] = {32, 16, 3, 64, 128};
    const kernels::BlockLayout layout = {rows, length, 0, kBlocks[s.Size(0, 4)],
                                         2 << s.Size(0, 2)};
    w = AnyBytes({rows, layout.BytesFor(length) + s.Size(0, 1)});
    scales = Uniform({rows, layout.blocks()}, -1, 1);
    zeros = {
        {"centred", Absent()},
        {"real zeros", Uniform({rows, layout.blocks()}, 0, 4)},
        {"packed zeros", AnyBytes({rows, layout.BytesFor(layout.blocks())})}};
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

// For references: X as a product that quantises its input sees it.
std::vector<double> RoundedByGroups(In<double> x) {
  std::vector<double> rounded(x.size());
  for (int64_t e = 0; e < x.size(); ++e) {
    const int64_t row = e - e % x.dim(-1),
                  first = e - (e - row) % kernels::kInputGroup;
    double most = kernels::kLeastInputRange;
    for (int64_t i = first;
         i < std::min(first + kernels::kInputGroup, row + x.dim(-1)); ++i)
      most = std::max(most, std::abs(x[i]));
    rounded[e] = std::nearbyint(x[e] / most * 127) * most / 127;
  }
  return rounded;
}

struct QuantizedFC {
  using Packed = kernels::PackedBlocks;
  static constexpr int kBias = 4, kResidual = 5;

  bool is_fused = false;  // Passes make that one, which has an activation.
  BlockArguments blocks;
  matmul::FusedActivation activation;
  bool quantize_input = false;
  kernels::BlockLayout layout;
  int64_t rows = 0;
  bool packs = false, native = false;

  void Describe(Schema& s) {
    s.Doc(
         "A fully connected layer over the last axis, whose weights stay "
         "packed: Y = X DequantizeBlocks(W, scales, zeros)' + b + residual. W "
         "has a row for each output.")
        .Input("X", "[..., length]");
    blocks.Describe(s);
    s.Input("b", "[out]", kOptional)
        .Input("residual", "[..., out]", kOptional)
        .Output("Y", "[..., out]")
        .Arg("quantize_input", &quantize_input,
             "In float32, first rounds each 32 elements of a row of X to whole "
             "multiples of their largest magnitude / 127, so that the products "
             "are of integers. The gradient ignores the rounding.");
    if (!is_fused) {
      s.FusesAs(&QuantizedFC::AsFused);
      return;
    }
    s.Internal().HasEpilogue({.bias = kBias, .residual = kResidual});
    activation.Describe(s);
  }

  std::optional<Equivalent> AsFused(const Arguments& args,
                                    std::span<const int> /*ranks*/) const {
    return Equivalent{"FusedQuantizedFC", args};
  }

  void ParseArguments() { activation.ParseArguments(); }

  void Prepare(Shapes& s) {
    s.ExpectRank(1, 2);
    layout = blocks.Plan(s, 1);
    const Shape y = s.input(0).With(-1, layout.rows);
    s.ExpectInput(0, s.input(0).With(-1, layout.length));
    s.ExpectInput(kBias, {layout.rows});
    s.ExpectInput(kResidual, y);
    s.SetOutput(0, y);
    rows = s.input(0).First(-1).size();
    s.SetMultiplyAdds(static_cast<double>(s.input(0).size()) * layout.rows);
    activation.Prepare(s, s.type());
    packs = s.type() == DType::kFloat32 &&
            Packed::Suits(layout, quantize_input) &&
            (!s.has_input(3) || s.dtype(3) == DType::kUInt8);
    if (!packs || !s.will_run()) return;
    native = kernels::HasByteDot(*s.context().device);
    for (const auto part :
         {Packed::kNumbers, Packed::kScales, Packed::kZeros}) {
      if (s.is_constant(1 + part)) AskForPacked(s, part);
    }
  }

  void AskForPacked(Shapes& s, Packed::Part part) const {
    const std::string key =
        fmt::format("blocks {} {} {} {} {}", static_cast<int>(part),
                    layout.rows, layout.length, layout.block, layout.bits);
    const int64_t bytes = Packed::Bytes(s.context(), layout, part);
    const auto pack = [w = layout, part](const Context& ctx, const void* from,
                                         void* to) {
      Packed::Pack(ctx, w, part, from, to);
    };
    if (part == Packed::kScales) return s.Rearrange(1 + part, key, bytes, pack);
    if (part == Packed::kZeros) return s.Derive(1 + part, key, bytes, pack);
    s.Derive(1 + part, key, bytes, pack,
             [w = layout](const Context& ctx, const void* from, void* to) {
               Packed::UnpackNumbers(ctx, w, from, to);
             });
  }

  PackedInput Pack(const Context& ctx, AnyIn input, Packed::Part part) const {
    return {
        input, [&] { return Packed::Bytes(ctx, layout, part); },
        [&](void* to) { Packed::Pack(ctx, layout, part, input.raw(), to); }};
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, In<uint8_t> w, In<T> scales,
           AnyIn zeros, In<T> bias, In<T> residual, Out<T> y) const {
    const kernels::BlockProduct<T> product = {
        rows,
        x.data(),
        y.data(),
        bias.data(),
        residual.data(),
        quantize_input && std::is_same_v<T, float>,
        activation.get()};
    if constexpr (std::is_same_v<T, float>) {
      if (packs) {
        const PackedInput numbers = Pack(ctx, w, Packed::kNumbers),
                          factors = Pack(ctx, scales, Packed::kScales),
                          offsets = Pack(ctx, zeros, Packed::kZeros);
        return kernels::MultiplyByBlocks(
            ctx, product,
            {layout, numbers.data(), factors.data<float>(), offsets.data()},
            native);
      }
    }
    kernels::MultiplyByBlocks(ctx, product, MatrixOf(layout, w, scales, zeros));
  }

  void Gradient(GradientBuilder& g) const {
    const Value dy = g.output_grad(0);
    const Value w =
        g.Op("DequantizeBlocks", {g.input(1), g.input(2), g.input(3)},
             g.args().Without("quantize_input"));
    g.SetInputGrad(0, g.Op("Dense", {dy, w}));
    if (g.input(kBias)) g.SetInputGrad(kBias, g.SumLike(dy, g.input(kBias)));
    if (g.input(kResidual)) g.SetInputGrad(kResidual, dy);
  }

  void Reference(In<double> x, In<int64_t> w, In<double> scales, AnyIn zeros,
                 In<double> bias, In<double> residual, Result<double> y) const {
    const std::vector<double> weights = blocks.Values(w, scales, zeros);
    const std::vector<double> inputs =
        quantize_input ? RoundedByGroups(x)
                       : std::vector(x.data(), x.data() + x.size());
    const int64_t n = w.dim(0), k = x.dim(-1);
    y.Resize(x.shape().With(-1, n));
    for (int64_t e = 0; e < y.size(); ++e) {
      if (bias.present()) y[e] = bias[e % n];
      if (residual.present()) y[e] += residual[e];
      for (int64_t i = 0; i < k; ++i)
        y[e] += inputs[e / n * k + i] * weights[e % n * k + i];
    }
  }

  void Examples(Samples& s) const {
    const Sample bytes = Given({1, 1}, {0x91}).As(DType::kUInt8);
    s.Add("on paper", {Given({2}, {1, 10}), bytes, Given({1, 1}, {2})})
        .Gives({Given({1}, {6})});
    const Arguments rounds = {{"quantize_input", 1}};
    s.Add("rounded on paper",
          {Given({2}, {1.25, 127}), bytes, Given({1, 1}, {2})}, rounds)
        .Gives({Given({1}, {240})})
        .Only({DType::kFloat32});
    const int64_t n = s.Size(0, 140), k = s.Size(0, 140);
    const SampleBlocks b(s, n, k);
    for (const auto& [name, zeros] : b.zeros) {
      const Shape batch = {s.Size(0, 3), s.Size(1, 5)};
      const Sample x = Normal(batch.Append(k));
      s.Add(name, {x, b.w, b.scales, zeros, Normal({n})}, b.args);
      s.Add(fmt::format("rounded, {}", name),
            {x, b.w, b.scales, zeros, Absent(), Normal(batch.Append(n))},
            b.args.With({"quantize_input", 1}))
          .Only({DType::kFloat32});
    }
    s.Add(
        "residual",
        {Normal({2, k}), b.w, b.scales, Absent(), Normal({n}), Normal({2, n})},
        b.args);
    s.Add("long X", {Normal({3}), bytes, Normal({1, 1})})
        .Fails("X must be [2]");
  }
};

}  // namespace

void RegisterBlocks(Registry& r) {
  r.AddReal<DequantizeBlocks>("DequantizeBlocks");
  r.AddReal<QuantizedFC>("QuantizedFC");
  r.AddReal<QuantizedFC>("FusedQuantizedFC", {true});
}

}  // namespace doppio::quantized
