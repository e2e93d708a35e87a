// Weights of a few bits, which are widened where they are read, and the exact
// products of bytes.

#include "doppio/core/error.h"
#include "doppio/operators/kernels/quantized.h"
#include "doppio/workspace/compile/rules.h"

namespace doppio::codegen {
namespace {

// Calls visit(block, place within it) for the whole blocks of a row, and then
// for its last, shorter one.
void ForEachBlock(
    const Emitter& e, int64_t length, int64_t size,
    const std::function<void(const Affine&, const Affine&)>& visit) {
  if (length >= size) {
    const Affine block = e.Over(length / size);
    visit(block, e.Over(size));
  }
  if (length % size != 0) visit(length / size, e.Over(length % size));
}

// The inputs W, scales and zeros, as a matrix.
class BlockWeights {
 public:
  BlockWeights(const Site& s, int first)
      : block_size(s.node.Int("block_size")),
        s_(s),
        bits_(s.node.Int("bits")),
        numbers_(Unpacked(AsRows(s.in(first)))),
        scales_(AsRows(s.in(first + 1))) {
    if (!s.has(first + 2)) return;
    zeros_ = AsRows(s.in(first + 2));
    if (zeros_.dtype() == DType::kUInt8) zeros_ = Unpacked(zeros_);
  }

  Expr At(const Affine& row, const Affine& block, const Affine& place) const {
    const Expr zero = zeros_ ? s_.Read(zeros_, {row, block})
                             : s_.p.Position(int64_t{1} << (bits_ - 1));
    return s_.p.Formula(
        "scale, q, zero -> (q - zero) * scale",
        {s_.Read(scales_, {row, block}),
         s_.Read(numbers_, {row, block * block_size + place}), zero});
  }

  const int64_t block_size;

 private:
  static Operand AsRows(const Operand& x) {
    return x.As({x.shape().First(-1).size(), x.shape()[-1]});
  }

  // With a byte for each number. A constant stays one.
  Operand Unpacked(const Operand& packed) const {
    if (bits_ == 8) return packed;
    std::vector<uint8_t> shifts;
    for (int64_t shift = 0; shift < 8; shift += bits_) shifts.push_back(shift);
    const Operand numbers =
        s_.Op("Formula",
              {packed.As(packed.shape().Append(1)),
               s_.Constant("shifts", Tensor::Of({std::ssize(shifts)}, shifts))},
              {{"formula", fmt::format("w, shift -> bitand(shr(w, shift), {})",
                                       (1 << bits_) - 1)}})[0];
    return numbers.As(packed.shape().With(1, packed.shape()[1] * 8 / bits_));
  }

  const Site& s_;
  const int64_t bits_;
  Operand numbers_, scales_, zeros_;
};

void LowerDequantizeBlocks(const Site& s) {
  const BlockWeights w(s, 0);
  const Shape& shape = s.out_shape(0);
  const Operand y = s.out(0).As({shape.First(-1).size(), shape[-1]});
  ForEachBlock(s, shape[-1], w.block_size,
               [&](const Affine& block, const Affine& place) {
                 const Affine row = s.Over(y.shape()[0]);
                 s.Write(y, {row, block * w.block_size + place},
                         w.At(row, block, place));
               });
}

// The rows of x as a product that quantises its input sees them.
Operand RoundedByGroups(const Site& s, const Operand& x) {
  const Operand rounded = s.Temporary("rounded", x.type);
  const Shape groups =
      x.shape().With(1, CeilDiv(x.shape()[1], kernels::kInputGroup));
  const Operand most = s.Temporary("range", {x.dtype(), groups});
  ForEachBlock(
      s, x.shape()[1], kernels::kInputGroup,
      [&](const Affine& group, const Affine& place) {
        const Affine row = s.Over(x.shape()[0]);
        const Index at = {row, group * kernels::kInputGroup + place};
        const Expr largest =
            s.p.Reduce(Function::kMax, place.axes(),
                       s.p.Apply(Function::kAbs, {s.Read(x, at)}));
        s.Write(most, {row, group},
                s.p.Apply(Function::kMax,
                          {largest,
                           s.p.Number(x.dtype(), kernels::kLeastInputRange)}));
        s.Write(rounded, at,
                s.p.Formula("x, most -> round(x * (127 / most)) * (most / 127)",
                            {s.Read(x, at), s.Read(most, {row, group})}));
      });
  return rounded;
}

void LowerQuantizedFC(const Site& s) {
  const BlockWeights w(s, 1);
  Operand x = s.in(0).As({s.shape(0).First(-1).size(), s.shape(0)[-1]});
  if (s.node.Int("quantize_input") && x.dtype() == DType::kFloat32)
    x = RoundedByGroups(s, x);
  const Shape shape = x.shape().With(1, s.shape(1)[0]);
  const Index at = s.Over(shape);
  Expr y = s.p.Number(x.dtype(), 0);
  const auto add = [&](Expr term) { y = s.p.Apply(Function::kAdd, {y, term}); };
  ForEachBlock(
      s, x.shape()[1], w.block_size,
      [&](const Affine& block, const Affine& place) {
        add(s.p.Sum({block, place},
                    s.p.Apply(Function::kMul,
                              {s.Read(x, {at[0], block * w.block_size + place}),
                               w.At(at[1], block, place)})));
      });
  if (s.has(4)) add(s.Read(s.in(4), at));
  if (s.has(5)) add(s.Read(s.in(5).As(shape), at));
  s.Write(s.out(0).As(shape), at, y);
}

void LowerIntegerMatMul(const Site& s) {
  const bool transposed = s.node.Int("trans_b");
  const Operand y = s.out(0);
  const Index at = s.Over(y.shape()), column = {at.back()};
  const Affine k = s.Over(s.shape(0)[-1]);
  Index in_a = at, in_b = at.size() > 1 ? at : Joined({0}, at);
  in_a.back() = k;
  in_b.end()[-2] = k;
  if (transposed) std::swap(in_b.end()[-2], in_b.back());
  const auto optional = [&](int input) {
    return s.has(input) ? s.Read(s.in(input).Flat(), column) : s.p.Position(0);
  };
  const Expr term =
      s.p.Formula("a, b, a_zero, b_zero -> (a - a_zero) * (b - b_zero)",
                  {s.p.Cast(s.Read(s.in(0), in_a), DType::kInt32),
                   s.Read(s.in(1), in_b), optional(2), optional(3)});
  s.Write(y, at, s.p.Apply(Function::kAdd, {s.p.Sum({k}, term), optional(4)}));
}

void LowerDynamicQuantizeLinear(const Site& s) {
  const Operand x = s.in(0).As({1, s.in(0).size()});
  const Expr least = s.Read(ReduceRows(s, "min", Function::kMin, x), {0, 0}),
             most = s.Read(ReduceRows(s, "max", Function::kMax, x), {0, 0});
  const Operand scale =
      s.Compute("scale", {}, {},
                s.p.Formula("least, most -> range = max(most, 0) - min(least, "
                            "0); range == 0 ? 1 : range / 255",
                            {least, most}));
  const Expr zero = s.p.Formula("least, scale -> round(-min(least, 0) / scale)",
                                {least, s.Read(scale, {})});
  const Operand zero_point =
      s.Compute("zero", {}, {}, s.p.Cast(zero, DType::kUInt8));
  s.SetOutput(0, s.Op("QuantizeLinear", {x, scale, zero_point})[0]);
  s.SetOutput(1, scale);
  s.SetOutput(2, zero_point);
}

}  // namespace

Rules QuantizedRules() {
  static constexpr Rule kRules[] = {
      {"DequantizeBlocks", LowerDequantizeBlocks},
      {"QuantizedFC", LowerQuantizedFC},
      {"IntegerMatMul", LowerIntegerMatMul},
      {"DynamicQuantizeLinear", LowerDynamicQuantizeLinear}};
  return kRules;
}

}  // namespace doppio::codegen
