// Quantised values. Weights stay packed in the file, and standard operators
// unpack them, which a runtime does once when it loads the model.

#include "doppio/workspace/export/windows.h"

namespace doppio::exporter {
namespace {

Ints WithLast(Ref x, const Ints& last) { return Joined(x->First(-1), last); }

// Joins the last two axes, and keeps so many of their elements.
Ref JoinedRows(Ref x, int64_t length) {
  const int64_t all = x->writer->Product(x->From(-2));
  return Slice(Reshape(x, Joined(x->First(-2), {all})), -1, 0, length);
}

// Cuts the last axis into blocks, and fills up the last of them with zeros.
Ref InBlocks(Ref x, int64_t size) {
  OnnxWriter& w = *x->writer;
  const int64_t blocks =
      w.Extent(w.Extent(x->dim(-1), '+', size - 1), '/', size);
  x = PadAxis(x, -1, 0, w.Extent(w.Extent(blocks, '*', size), '-', x->dim(-1)));
  return Reshape(x, WithLast(x, {blocks, size}));
}

// The first numbers of each row of bytes, whose lowest bits come first.
Ref Unpacked(Ref bytes, int64_t bits, int64_t length) {
  OnnxWriter& w = *bytes->writer;
  if (bits == 8) return Slice(bytes, -1, 0, length);
  Ints shifts;
  for (int64_t shift = 0; shift < 8; shift += bits) shifts.push_back(shift);
  const Ref shifted =
      w.Op("BitShift",
           {AlignAt(bytes, 0, bytes->rank() + 1),
            Cast(w.List(shifts), bytes->dtype)},
           bytes->dtype, Joined(bytes->dims, {std::ssize(shifts)}),
           {{"direction", "RIGHT"}});
  return JoinedRows(
      Binary("BitwiseAnd", shifted, w.Scalar(bytes->dtype, (1 << bits) - 1)),
      length);
}

// The packed rows are that input, and their scales and zeros follow it.
Ref DequantizedBlocks(Call& c, size_t first) {
  const Ref scales = c[first + 1];
  const int64_t bits = c.Int("bits");
  DOPPIO_ENFORCE(bits == 2 || bits == 4 || bits == 8,
                 "bits must be 2, 4 or 8, got {}", bits);
  const int64_t length =
      c.Int("length", c.w.Extent(c[first]->dim(-1), '*', 8 / bits));
  const int64_t size =
      c.w.Extent(c.Int("block_size"), '<', c.w.Extent(length, '>', 1));
  DOPPIO_ENFORCE(!IsOpen(size), "the length of its rows varies");
  Ref zeros = c.Optional(first + 2);
  if (!zeros) zeros = c.w.Scalar(scales->dtype, 1 << (bits - 1));
  if (zeros->dtype == DType::kUInt8)
    zeros = Cast(Unpacked(zeros, bits, scales->dim(-1)), scales->dtype);
  const Ref q = Cast(Unpacked(c[first], bits, length), scales->dtype);
  const Ref y = Formula("q, zero, scale -> (q - zero) * scale",
                        {InBlocks(q, size), AlignAt(zeros, 0, q->rank() + 1),
                         AlignAt(scales, 0, q->rank() + 1)});
  return JoinedRows(y, length);
}

Refs WriteQuantizedFC(Call& c) {
  constexpr int64_t kRoundedTogether = 32;
  Ref x = c[0];
  if (c.Int("quantize_input") && x->dtype == DType::kFloat32) {
    const Ref groups = InBlocks(x, kRoundedTogether);
    const Ref most = Reduce("ReduceMax", Unary("Abs", groups), {-1}, true);
    x = JoinedRows(
        Formula(
            "x, most -> round(x * (most > 0 ? 127 / most : 0)) * (most / 127)",
            {groups, most}),
        x->dim(-1));
  }
  const Ref w = MoveAxis(DequantizedBlocks(c, 1), 0, 1);
  Ref y = Reshape(MatMul(x->rank() == 1 ? AlignAt(x, 1, 2) : x, w),
                  WithLast(x, {w->dim(1)}));
  for (const size_t term : {4, 5}) {
    if (c.Optional(term)) y = Binary("Add", y, c[term]);
  }
  return {y};
}

Refs WriteQuantizeLinear(Call& c) {
  const DType to = c.Type("to");
  const Ref zero = c.Optional(2) ? c[2] : c.w.Scalar(to, 0);
  return {c.w.Op("QuantizeLinear", {c[0], c[1], zero}, to, c[0]->dims)};
}

Refs WriteDequantizeLinear(Call& c) {
  const Ref x = c[0], scale = c[1], zero = c.Optional(2);
  const int64_t count = c.w.Product(scale->dims);
  if (scale->dtype != DType::kFloat32 || IsOpen(count)) {
    const Ref offset = zero ? Cast(zero, scale->dtype) : Filled(scale, {});
    return {Formula("q, zero, scale -> (q - zero) * scale",
                    {Cast(x, scale->dtype), offset, scale})};
  }
  const Ints dims = count == 1 ? Ints() : Ints{count};
  return {
      c.w.Op("DequantizeLinear",
             {x, Reshape(scale, dims), zero ? Reshape(zero, dims) : nullptr},
             scale->dtype, x->dims,
             {{"axis", count == 1 ? 1 : x->rank() - scale->rank()}})};
}

Refs WriteDynamicQuantize(Call& c) {
  Refs y = {c.w.NewValue(DType::kUInt8, c[0]->dims),
            c.w.NewValue(DType::kFloat32, {}), c.w.NewValue(DType::kUInt8, {})};
  c.w.Append("DynamicQuantizeLinear", {c[0]}, y);
  return y;
}

// A zero point as ONNX takes it: a scalar, or a vector. Null stays so.
Ref ZeroPoint(Ref zero) {
  if (!zero) return nullptr;
  const int64_t count = zero->writer->Product(zero->dims);
  return Reshape(zero, count == 1 ? Ints() : Ints{count});
}

Refs WriteIntegerMatMul(Call& c) {
  const Ref a = c[0], b = c.Int("trans_b") ? MoveAxis(c[1], -1, -2) : c[1];
  const Ints rows =
      b->rank() == 2
          ? a->First(-1)
          : Joined(BroadcastDims(a->First(-2), b->First(-2)), {a->dim(-2)});
  Ref b_zero = ZeroPoint(c.Optional(3));
  // Beside a batch of B, ONNX wants a row of zero points for each matrix.
  if (b_zero && b_zero->rank() == 1 && b->rank() > 2)
    b_zero = ExpandTo(b_zero, Replaced(b->dims, b->rank() - 2, 1));
  const Ref y =
      c.w.Op("MatMulInteger", {a, b, ZeroPoint(c.Optional(2)), b_zero},
             DType::kInt32, Joined(rows, {b->dim(-1)}));
  return {c.Optional(4) ? Binary("Add", y, c[4]) : y};
}

Refs WriteIntegerConv(Call& c) {
  Ref x = ChannelsFirst(c, c[0]);
  const Ref w = c[1], x_zero = ZeroPoint(c.Optional(2)),
            w_zero = ZeroPoint(c.Optional(3));
  Window window(c, w->From(2));
  window.SlideOver(c, x->From(2));
  if (!window.HasPlainPads()) x = window.TakePads(x, x_zero);
  const auto convolved = [&](Ref filters, Ref zero) {
    return c.w.Op("ConvInteger", {x, filters, x_zero, zero}, DType::kInt32,
                  Joined({x->dim(0), w->dim(0)}, window.outputs),
                  {{"strides", window.strides},
                   {"dilations", window.dilations},
                   {"pads", window.pads},
                   {"group", c.Int("group")}});
  };
  // ONNX Runtime takes one zero point for all filters.
  const bool has_several = w_zero && w_zero->rank() == 1;
  Ref y = convolved(w, has_several ? nullptr : w_zero);
  if (has_several) {
    const Ref zeros = ExpandTo(AlignAt(w_zero, 0, w->rank()), w->dims);
    y = Binary("Sub", y, convolved(zeros, nullptr));
  }
  if (c.Optional(4)) y = Binary("Add", y, AlignAt(c[4], 1, y->rank()));
  return {InOwnOrder(c, y)};
}

constexpr Translation kQuantized[] = {
    {"DequantizeBlocks", [](Call& c) { return Refs{DequantizedBlocks(c, 0)}; }},
    {"QuantizedFC", WriteQuantizedFC},
    {"QuantizeLinear", WriteQuantizeLinear},
    {"DequantizeLinear", WriteDequantizeLinear},
    {"DynamicQuantizeLinear", WriteDynamicQuantize},
    {"IntegerMatMul", WriteIntegerMatMul},
    {"IntegerConv", WriteIntegerConv},
};

}  // namespace

Translations QuantizedTranslations() { return kQuantized; }

}  // namespace doppio::exporter
