// Quantised models. An integer q stands for (q - zero point) * scale.
//
// Bytes have operators of their own, which FuseQuantized knows. Wider integers,
// and rarer shapes of scales and zero points, are spelled out. Sums of products
// of integers are exact either way.

#include <algorithm>
#include <string>
#include <utility>

#include "doppio/operators/kernels/quantized.h"
#include "doppio/workspace/onnx/source_node.h"
#include "doppio/workspace/onnx/tensors.h"
#include "doppio/workspace/onnx/windows.h"

namespace doppio::onnx {
namespace {

// Both are shaped to broadcast to their tensor, or null if they are left out.
struct Quantization {
  RankedValue scale, zero;
};

// The type of quantised numbers, which the zero point must have too.
void EnforceQuantized(DType dtype, RankedValue zero, int most_bytes) {
  DOPPIO_ENFORCE(
      !IsFloat(dtype) && dtype != DType::kBool && SizeOf(dtype) <= most_bytes,
      "quantised numbers must be integers of at most {} bits, not {}",
      8 * most_bytes, dtype);
  DOPPIO_ENFORCE(!zero || zero->dtype == dtype,
                 "the zero point is {}, but the numbers are {}", zero->dtype,
                 dtype);
}

RankedValue AsFloat32(RankedValue x) {
  return Cast(IsFloat(x->dtype) ? Widen(x) : x, DType::kFloat32);
}

// An int8 may be fed widened. Null stays null.
RankedValue AsBytes(RankedValue q) { return q ? InItsOwnType(q) : nullptr; }

bool HasOneElement(SourceNode& n, size_t input) {
  const RankedValue x = n.Input(input);
  return x->size == 1 || (x->rank == 1 && n.KnownExtents(input)[0] == 1);
}

// A scale or a zero point for a whole tensor, as a scalar. Null if it is
// absent.
RankedValue PerTensor(SourceNode& n, size_t input) {
  const RankedValue x = n.Optional(input);
  if (!x) return nullptr;
  DOPPIO_ENFORCE(x->size == 1 || x->size < 0,
                 "input {} must have one element, but has {}", input, x->size);
  return SqueezeAll(x);
}

// The same, or a vector that goes along an axis of a tensor of this rank. One
// of a higher rank broadcasts as it is.
RankedValue PerAxis(SourceNode& n, size_t input, int64_t axis, int rank) {
  const RankedValue x = n.Optional(input);
  if (!x || HasOneElement(n, input)) return PerTensor(n, input);
  return x->rank == 1 ? Along(x, Axis(axis, rank), rank) : x;
}

// The scale at this input, and the zero point after it.
Quantization QuantizationAt(SourceNode& n, size_t input) {
  n.Input(input);
  return {PerTensor(n, input), PerTensor(n, input + 1)};
}

// q - zero in a type of floats that holds it exactly.
RankedValue Centred(RankedValue q, RankedValue zero, DType real) {
  EnforceQuantized(q->dtype, zero, 4);
  q = Cast(q, real);
  return zero ? Elementwise("Sub", {q, Cast(zero, real)}) : q;
}

DType RealThatHolds(DType integer) {
  return SizeOf(integer) > 2 ? DType::kFloat64 : DType::kFloat32;
}

// `along_one_axis` says that the scale is a scalar, or a vector from PerAxis.
RankedValue Dequantized(RankedValue q, const Quantization& by,
                        bool along_one_axis = true) {
  EnforceQuantized(q->dtype, by.zero, 4);
  if (SizeOf(q->dtype) == 1 && along_one_axis &&
      (!by.zero || by.zero->rank == by.scale->rank)) {
    return Op("DequantizeLinear",
              {AsBytes(q), AsFloat32(by.scale), AsBytes(by.zero)}, {},
              {DType::kFloat32, q->rank, q->size});
  }
  return Elementwise("Mul",
                     {AsFloat32(Centred(q, by.zero, RealThatHolds(q->dtype))),
                      AsFloat32(by.scale)});
}

// The integers nearest to x / scale steps from the zero point. A tie goes to
// the even number of steps, and Cast saturates.
RankedValue Quantized(RankedValue x, const Quantization& by, DType dtype) {
  EnforceQuantized(dtype, by.zero, 4);
  const RankedValue scale = AsFloat32(by.scale);
  if (SizeOf(dtype) == 1 && scale->rank == 0 &&
      (!by.zero || by.zero->rank == 0)) {
    return Op("QuantizeLinear", {x, scale, AsBytes(by.zero)}, {{"to", dtype}},
              {dtype, x->rank, x->size});
  }
  const DType real = RealThatHolds(dtype);
  const RankedValue steps =
      Cast(Formula("x, scale -> round(x / scale)", {x, scale}), real);
  return Cast(
      by.zero ? Elementwise("Add", {steps, Cast(by.zero, real)}) : steps,
      dtype);
}

// The same for what counts in steps already.
RankedValue Saturated(RankedValue steps, RankedValue zero, DType dtype) {
  return Quantized(steps, {Scalar(steps, 1), zero}, dtype);
}

// Of QuantizeLinear and DequantizeLinear.
Quantization LinearQuantization(SourceNode& n) {
  const RankedValue x = n.Input(0);
  const int64_t axis = n.Int("axis", 1), block = n.Int("block_size", 0);
  DOPPIO_ENFORCE(block >= 0, "block_size is negative");
  const auto spread = [&](size_t input) -> RankedValue {
    const RankedValue given = n.Optional(input);
    if (!given || HasOneElement(n, input)) return PerTensor(n, input);
    if (block == 0) {
      EnforceRank(given, 1, 1);
      return PerAxis(n, input, axis, x->rank);
    }
    EnforceRank(given, x->rank, x->rank);
    const int64_t along = Axis(axis, x->rank);
    const RankedValue block_of =
        Elementwise("Div", {Indices(Extent(x, along)), Vector(x, {block})});
    return Gather(given, block_of, along);
  };
  n.Input(1);
  return {spread(1), spread(2)};
}

DType TypeOr(SourceNode& n, const char* attribute, DType otherwise) {
  return n.Int(attribute, 0) ? ElementType(n.Int(attribute)) : otherwise;
}

RankedValue QuantizeLinear(SourceNode& n) {
  const Quantization by = LinearQuantization(n);
  n.Ignore("saturate");  // It is for 8-bit floats.
  const DType precision = TypeOr(
      n, "precision", n.opset() < 23 ? DType::kFloat32 : by.scale->dtype);
  const DType dtype =
      TypeOr(n, "output_dtype", by.zero ? by.zero->dtype : DType::kUInt8);
  const RankedValue x = AsFloat32(n.Input(0));
  if (!IsFloat(precision) || !IsNarrow(precision))
    return Quantized(x, by, dtype);
  const RankedValue steps = Elementwise("Div", {x, AsFloat32(by.scale)});
  return Saturated(Cast(Cast(steps, precision), DType::kFloat32), by.zero,
                   dtype);
}

RankedValue DequantizeLinear(SourceNode& n) {
  const Quantization by = LinearQuantization(n);
  return Cast(Dequantized(n.Input(0), by, n.Int("block_size", 0) == 0),
              TypeOr(n, "output_dtype", by.scale->dtype));
}

// Gives the numbers, their scale and their zero point.
RankedValues DynamicQuantizeLinear(SourceNode& n) {
  const RankedValue x = AsFloat32(n.Input(0));
  return n.graph().Emit("DynamicQuantizeLinear", {x}, {},
                        {{DType::kUInt8, x->rank, x->size},
                         {DType::kFloat32, 0, 1},
                         {DType::kUInt8, 0, 1}});
}

// Products

RankedValue Factor(RankedValue q, RankedValue zero) {
  EnforceQuantized(q->dtype, zero, 1);
  return Centred(q, zero, DType::kFloat64);
}

// Sums wrap around, as they do in 32 bits.
RankedValue AsInt32(RankedValue sums) {
  return Cast(Cast(sums, DType::kInt64), DType::kInt32);
}

RankedValue WithBias(RankedValue y, RankedValue bias) {
  return bias ? Elementwise("Add", {y, Cast(bias, y->dtype)}) : y;
}

// (a - a_zero) times (b - b_zero) in int32, as NumPy's matmul takes them.
RankedValue Multiplied(RankedValue a, RankedValue a_zero, RankedValue b,
                       RankedValue b_zero) {
  EnforceRank(a, 1);
  EnforceRank(b, 1);
  EnforceQuantized(a->dtype, a_zero, 1);
  EnforceQuantized(b->dtype, b_zero, 1);
  if (std::min(a->rank, b->rank) == 1 && b->rank != 2) {
    const bool is_column = b->rank == 1;
    const RankedValue y =
        is_column ? Multiplied(a, a_zero, ExpandDims(b, {1}), b_zero)
                  : Multiplied(ExpandDims(a, {0}), a_zero, b, b_zero);
    return Squeeze(y, {y->rank - (is_column ? 1 : 2)});
  }
  if ((a_zero && a_zero->rank > 0) || (b_zero && b_zero->rank > 1))
    return AsInt32(BatchMatMul(Factor(a, a_zero), Factor(b, b_zero)));
  return Op(
      "IntegerMatMul",
      {AsBytes(a), AsBytes(b), AsBytes(a_zero), AsBytes(b_zero)}, {},
      {DType::kInt32, b->rank == 2 ? a->rank : std::max(a->rank, b->rank)});
}

// Of a product's factors: for each row of the left one, which is the input 0,
// and for each column of the right one.
RankedValue PerRow(SourceNode& n, size_t input) {
  return PerAxis(n, input, -2, n.Input(0)->rank);
}
RankedValue PerColumn(SourceNode& n, size_t input) {
  return PerAxis(n, input, 0, 1);
}

// What one unit of the sums stands for.
RankedValue Unit(RankedValue a_scale, RankedValue b_scale) {
  DOPPIO_ENFORCE(a_scale && b_scale, "a scale is missing");
  return Elementwise("Mul", {AsFloat32(a_scale), AsFloat32(b_scale)});
}

RankedValue Requantized(RankedValue sums, RankedValue unit,
                        const Quantization& by) {
  DOPPIO_ENFORCE(by.zero, "the result's zero point is missing");
  const RankedValue factor = Elementwise("Div", {unit, AsFloat32(by.scale)});
  return Saturated(Elementwise("Mul", {AsFloat32(sums), factor}), by.zero,
                   by.zero->dtype);
}

RankedValue MatMulInteger(SourceNode& n) {
  return Multiplied(n.Input(0), PerRow(n, 2), n.Input(1), PerColumn(n, 3));
}

RankedValue QLinearMatMul(SourceNode& n) {
  const RankedValue sums =
      Multiplied(n.Input(0), PerRow(n, 2), n.Input(3), PerColumn(n, 5));
  return Requantized(sums, Unit(PerRow(n, 1), PerColumn(n, 4)),
                     QuantizationAt(n, 6));
}

RankedValue MatMulIntegerToFloat(SourceNode& n) {
  const RankedValue sums =
      Multiplied(n.Input(0), PerRow(n, 4), n.Input(1), PerColumn(n, 5));
  const RankedValue y = Elementwise(
      "Mul", {AsFloat32(sums), Unit(PerRow(n, 2), PerColumn(n, 3))});
  return Cast(WithBias(y, n.Optional(6)), n.Input(2)->dtype);
}

RankedValue DynamicQuantizeMatMul(SourceNode& n) {
  const RankedValues a = DynamicQuantizeLinear(n);
  const RankedValue sums = Multiplied(a[0], a[2], n.Input(1), PerColumn(n, 3));
  const RankedValue y =
      Elementwise("Mul", {AsFloat32(sums), Unit(a[1], PerColumn(n, 2))});
  return Cast(WithBias(y, n.Optional(4)), n.Input(0)->dtype);
}

RankedValue QGemm(SourceNode& n) {
  const auto matrix = [&](size_t input, const char* transposed) {
    EnforceRank(n.Input(input), 2, 2);
    return n.Int(transposed, 0) ? Transpose(n.Input(input), {1, 0})
                                : n.Input(input);
  };
  const RankedValue sums =
      WithBias(Multiplied(matrix(0, "transA"), PerTensor(n, 2),
                          matrix(3, "transB"), PerColumn(n, 5)),
               n.Optional(6));
  const RankedValue unit = Op("Scale", {Unit(PerTensor(n, 1), PerColumn(n, 4))},
                              {{"scale", n.Float("alpha", 1)}});
  return n.Optional(7) ? Requantized(sums, unit, QuantizationAt(n, 7))
                       : Elementwise("Mul", {AsFloat32(sums), unit});
}

// The arguments are the numbers of inputs. The bias may be null.
RankedValue IntegerConvolution(SourceNode& n, size_t x_zero, size_t w,
                               size_t w_zero, RankedValue bias) {
  const RankedValue x = n.Input(0);
  EnforceRank(x, 3, 5);
  EnforceRank(n.Input(w), x->rank, x->rank);
  EnforceQuantized(x->dtype, n.Optional(x_zero), 1);
  EnforceQuantized(n.Input(w)->dtype, n.Optional(w_zero), 1);
  const int axes = x->rank - 2;
  Arguments args = {{"strides", WindowList(n, "strides", axes, 1)},
                    {"dilations", WindowList(n, "dilations", axes, 1)},
                    {"group", n.Int("group", 1)}};
  if (n.Has("kernel_shape"))
    args.Set({"kernels", WindowList(n, "kernel_shape", axes, 1)});
  const Ints pads = WindowList(n, "pads", 2 * axes, 0);
  const std::string auto_pad =
      n.Choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  DOPPIO_ENFORCE(auto_pad == "NOTSET" || pads == Ints(2 * axes, 0),
                 "it has both pads and auto_pad");
  if (auto_pad == "NOTSET") args.Set({"pads", pads});
  if (auto_pad.starts_with("SAME")) args.Set({"auto_pad", auto_pad});
  return Op(
      "IntegerConv",
      {AsBytes(x), AsBytes(n.Input(w)), AsBytes(PerTensor(n, x_zero)),
       AsBytes(n.Optional(w_zero)), bias ? Cast(bias, DType::kInt32) : nullptr},
      args, {DType::kInt32, x->rank});
}

RankedValue QLinearConv(SourceNode& n) {
  const RankedValue sums = IntegerConvolution(n, 2, 3, 5, n.Optional(8));
  return Requantized(sums, Unit(PerTensor(n, 1), PerAxis(n, 4, 1, sums->rank)),
                     QuantizationAt(n, 6));
}

// Weights of a few bits

void EnforcePacked(RankedValue numbers, RankedValue zeros) {
  DOPPIO_ENFORCE(
      numbers->dtype == DType::kUInt8 &&
          (!zeros || IsFloat(zeros->dtype) || zeros->dtype == DType::kUInt8),
      "packed numbers must be uint8");
}

int64_t PackedBits(SourceNode& n) {
  const int64_t bits = n.Int("bits", 4);
  DOPPIO_ENFORCE(bits == 2 || bits == 4 || bits == 8,
                 "bits must be 2, 4 or 8, got {}", bits);
  return bits;
}

// Each column of the weights is stored as blocks, with a scale and a zero point
// for each. The last block of a column may be padded.
RankedValue MatMulNBits(SourceNode& n) {
  const int64_t depth = n.Int("K"), columns = n.Int("N"), bits = PackedBits(n),
                block = n.Int("block_size");
  DOPPIO_ENFORCE(std::min({depth, columns, block}) > 0 &&
                     std::max({depth, columns, block}) <= INT32_MAX &&
                     block * bits % 8 == 0,
                 "K, N and block_size must be 1 to 2^31 - 1, and a block whole "
                 "bytes");
  const bool allows_int8 = n.Int("accuracy_level", 0) == 4;
  const int64_t blocks = CeilDiv(depth, block);
  const auto rows = [&](RankedValue x, int64_t length) {
    const int64_t size = CheckedMul(columns, length);
    DOPPIO_ENFORCE(x->size < 0 || x->size == size,
                   "\"{}\" has {} elements, but needs {}", x->name, x->size,
                   size);
    return Reshape(x, {Vector(x, {columns, length})});
  };
  const RankedValue a = n.Input(0), zero = n.Optional(3);
  EnforceRank(a, 1);
  EnforcePacked(n.Input(1), zero);
  const bool packed = zero && !IsFloat(zero->dtype);
  RankedValue scales = rows(n.Input(2), blocks);
  RankedValue zeros =
      zero ? rows(zero, packed ? CeilDiv(blocks * bits, 8) : blocks) : nullptr;
  Arguments args = {{"bits", bits}, {"block_size", block}, {"length", depth}};
  // This input names the block of each weight, which then gets its own scale.
  if (const RankedValue order = n.Optional(4)) {
    args.Set({"block_size", 1});
    if (packed) {
      zeros = Op("DequantizeBlocks",
                 {zeros, Op("FillLike", {scales}, {{"value", 1}}),
                  Op("FillLike", {scales})},
                 args.With({"length", blocks}), *scales);
    }
    const RankedValue block_of =
        Slice(order, 0, Vector(a, {0}), Vector(a, {depth}));
    scales = Gather(scales, block_of, 1);
    if (zeros) zeros = Gather(zeros, block_of, 1);
  } else if (allows_int8 && bits > 2 && block % kernels::kInputGroup == 0 &&
             (!zero || packed)) {
    args.Set({"quantize_input", 1});  // Only these have a kernel that gains.
  }
  return Op("QuantizedFC",
            {a, rows(n.Input(1), blocks * (block * bits / 8)), scales, zeros,
             n.Optional(5)},
            args);
}

// Rows of a table that is packed as MatMulNBits's weights are. Only those that
// are taken get unpacked.
RankedValue GatherBlockQuantized(SourceNode& n) {
  const int rank = n.Input(0)->rank;
  EnforceRank(n.Input(0), 2);
  const int64_t bits = PackedBits(n), block = n.Int("block_size", 128);
  DOPPIO_ENFORCE(block > 0, "block_size must be positive, got {}", block);
  DOPPIO_ENFORCE(Axis(n.Int("gather_axis", 0), rank) == 0 &&
                     Axis(n.Int("quantize_axis", 1), rank) == rank - 1,
                 "gather_axis must be the first, and quantize_axis the last");
  const auto taken = [&](size_t input) {
    EnforceRank(n.Input(input), rank, rank);
    return Gather(n.Input(input), n.Input(1), 0);
  };
  EnforcePacked(n.Input(0), n.Optional(3));
  const RankedValue scales = taken(2);
  const RankedValue y = Op(
      "DequantizeBlocks",
      {taken(0), AsFloat32(scales), n.Optional(3) ? taken(3) : nullptr},
      {{"bits", bits}, {"block_size", block}}, {DType::kFloat32, scales->rank});
  return Cast(y, scales->dtype);
}

// ONNX Runtime's operators that work on floats between two quantisations

// The numbers at this input, with their scale and zero point after them.
RankedValue DequantizedAt(SourceNode& n, size_t input) {
  return Dequantized(n.Input(input), QuantizationAt(n, input + 1));
}

using OnFloats = RankedValue (*)(SourceNode&, RankedValue);

RankedValue OnChannelsFirst(SourceNode& n, RankedValue x, OnFloats pool) {
  EnforceRank(x, 3, 5);
  if (!n.Int("channels_last", 0)) return pool(n, x);
  return MoveAxis(pool(n, MoveAxis(x, x->rank - 1, 1)), 1, x->rank - 1);
}

RankedValue ChannelMeans(SourceNode& /*n*/, RankedValue x) {
  return Op("AveragePool", {x}, {{"global_pooling", 1}});
}

// Before opset 13, a row is made of `axis` and all axes after it.
RankedValue QuantizedSoftmax(SourceNode& n, RankedValue x) {
  const int64_t axis = Axis(n.Int("axis", -1), x->rank);
  const int64_t first = n.Int("opset") < 13 ? axis : x->rank - 1;
  return MoveAxis(Op("Softmax", {MoveAxis(x, axis, first)}, {{"axis", first}}),
                  first, axis);
}

constexpr std::pair<const char*, OnFloats> kQuantizedFunctions[] = {
    {"Sigmoid", [](SourceNode&, RankedValue x) { return Op("Sigmoid", {x}); }},
    {"LeakyRelu",
     [](SourceNode& n, RankedValue x) {
       return Op("LeakyRelu", {x}, {{"alpha", n.Float("alpha", 0.01F)}});
     }},
    {"Softmax", QuantizedSoftmax},
    {"AveragePool",
     [](SourceNode& n, RankedValue x) {
       return OnChannelsFirst(n, x, AveragePooled);
     }},
    {"GlobalAveragePool", [](SourceNode& n, RankedValue x) {
       return OnChannelsFirst(n, x, ChannelMeans);
     }}};

RankedValue QLinearConcat(SourceNode& n) {
  const RankedValue first = n.Input(2);
  RankedValues parts;
  for (size_t i = 2; i < n.num_inputs(); i += 3) {
    EnforceRank(n.Input(i), first->rank, first->rank);
    parts.push_back(DequantizedAt(n, i));
  }
  return Quantized(Concat(parts, Axis(n.Int("axis"), first->rank)),
                   QuantizationAt(n, 0), first->dtype);
}

RankedValue QLinearWhere(SourceNode& n) {
  return Quantized(Where(n.Input(0), DequantizedAt(n, 1), DequantizedAt(n, 4)),
                   QuantizationAt(n, 7), n.Input(1)->dtype);
}

}  // namespace

void AddQuantized(Translations& table) {
  for (const std::string domain : {"", "com.microsoft."}) {
    table.AddExact(domain + "QuantizeLinear", QuantizeLinear);
    table.AddExact(domain + "DequantizeLinear", DequantizeLinear);
  }
  table.AddExact("DynamicQuantizeLinear", DynamicQuantizeLinear);
  table.AddExact("MatMulInteger", MatMulInteger);
  table.AddExact("QLinearMatMul", QLinearMatMul);
  table.AddExact("QLinearConv", QLinearConv);
  table.AddExact("ConvInteger", [](SourceNode& n) {
    return IntegerConvolution(n, 2, 1, 3, nullptr);
  });

  table.AddExact("com.microsoft.DynamicQuantizeMatMul", DynamicQuantizeMatMul);
  table.AddExact("com.microsoft.GatherBlockQuantized", GatherBlockQuantized);
  table.AddExact("com.microsoft.MatMulIntegerToFloat", MatMulIntegerToFloat);
  table.Add("com.microsoft.MatMulNBits", MatMulNBits);
  table.AddExact("com.microsoft.QGemm", QGemm);
  table.AddExact("com.microsoft.QLinearConcat", QLinearConcat);
  table.AddExact("com.microsoft.QLinearWhere", QLinearWhere);
  const std::string prefix = "com.microsoft.QLinear";
  for (const auto& [name, function] : kQuantizedFunctions) {
    table.AddExact(prefix + name, [function = function](SourceNode& n) {
      return Quantized(function(n, DequantizedAt(n, 0)), QuantizationAt(n, 3),
                       n.Input(0)->dtype);
    });
  }
  for (const char* type : {"Add", "Mul"}) {
    table.AddExact(prefix + type, [type](SourceNode& n) {
      return Quantized(
          Elementwise(type, {DequantizedAt(n, 0), DequantizedAt(n, 3)}),
          QuantizationAt(n, 6), n.Input(0)->dtype);
    });
  }
}

}  // namespace doppio::onnx
