// Quantised models. An integer q stands for (q - zero point) * scale.
//
// Sums of products of integers are exact. IntegerMatMul takes those of a layer,
// and the rest are taken in float64.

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

RankedValue Dequantized(RankedValue q, const Quantization& by) {
  return Elementwise("Mul",
                     {AsFloat32(Centred(q, by.zero, RealThatHolds(q->dtype))),
                      AsFloat32(by.scale)});
}

// The integers nearest to so many steps from the zero point. A tie goes to the
// even number of steps, and Cast saturates.
RankedValue Saturated(RankedValue steps, RankedValue zero, DType dtype) {
  EnforceQuantized(dtype, zero, 4);
  const DType real = RealThatHolds(dtype);
  steps = Cast(Formula("steps -> round(steps)", {steps}), real);
  return Cast(zero ? Elementwise("Add", {steps, Cast(zero, real)}) : steps,
              dtype);
}

RankedValue Quantized(RankedValue x, const Quantization& by, DType dtype) {
  return Saturated(Elementwise("Div", {x, AsFloat32(by.scale)}), by.zero,
                   dtype);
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
  RankedValue steps =
      Elementwise("Div", {AsFloat32(n.Input(0)), AsFloat32(by.scale)});
  if (IsFloat(precision) && IsNarrow(precision))
    steps = Cast(Cast(steps, precision), DType::kFloat32);
  return Saturated(
      steps, by.zero,
      TypeOr(n, "output_dtype", by.zero ? by.zero->dtype : DType::kUInt8));
}

RankedValue DequantizeLinear(SourceNode& n) {
  const Quantization by = LinearQuantization(n);
  return Cast(Dequantized(n.Input(0), by),
              TypeOr(n, "output_dtype", by.scale->dtype));
}

// Spreads uint8 over the range of x and 0. If that is empty, the scale is 1.
Quantization DynamicQuantization(RankedValue x) {
  const auto extreme = [&](const char* type) {
    return Reduce(type, x, Count(0, x->rank), false);
  };
  const RankedValue least = extreme("ReduceMin");
  const RankedValue scale = Formula(
      "least, most -> span = max(most, 0) - min(least, 0); "
      "span == 0 ? 1 : span / 255",
      {least, extreme("ReduceMax")});
  return {scale, Saturated(Formula("least, scale -> -min(least, 0) / scale",
                                   {least, scale}),
                           nullptr, DType::kUInt8)};
}

RankedValues DynamicQuantizeLinear(SourceNode& n) {
  const RankedValue x = AsFloat32(n.Input(0));
  const Quantization by = DynamicQuantization(x);
  return {Quantized(x, by, DType::kUInt8), by.scale, by.zero};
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

// (a - a_zero) times (b - b_zero) in int32, as NumPy's matmul takes them.
RankedValue Multiplied(RankedValue a, RankedValue a_zero, RankedValue b,
                       RankedValue b_zero) {
  EnforceRank(a, 1);
  EnforceRank(b, 1);
  EnforceQuantized(a->dtype, a_zero, 1);
  EnforceQuantized(b->dtype, b_zero, 1);
  if (b->rank == 2 && (!a_zero || a_zero->rank == 0) &&
      (!b_zero || b_zero->rank <= 1))
    return Op("IntegerMatMul", {a, b, a_zero, b_zero}, {},
              {DType::kInt32, a->rank});
  return AsInt32(BatchMatMul(Factor(a, a_zero), Factor(b, b_zero)));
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

RankedValue WithBias(RankedValue y, RankedValue bias) {
  return bias ? Elementwise("Add", {y, Cast(bias, y->dtype)}) : y;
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
  const RankedValue a = AsFloat32(n.Input(0));
  const Quantization by = DynamicQuantization(a);
  const RankedValue sums = Multiplied(Quantized(a, by, DType::kUInt8), by.zero,
                                      n.Input(1), PerColumn(n, 3));
  const RankedValue y =
      Elementwise("Mul", {AsFloat32(sums), Unit(by.scale, PerColumn(n, 2))});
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

// The arguments are the numbers of inputs. Rounding undoes the small errors of
// Winograd's method.
RankedValue IntegerConvolution(SourceNode& n, size_t x_zero, size_t w,
                               size_t w_zero) {
  const RankedValue filters =
      Factor(n.Input(w), PerAxis(n, w_zero, 0, n.Input(w)->rank));
  return Formula("sums -> round(sums)",
                 {Convolved(n, Factor(n.Input(0), PerTensor(n, x_zero)),
                            filters, w, nullptr)});
}

RankedValue QLinearConv(SourceNode& n) {
  const RankedValue sums = IntegerConvolution(n, 2, 3, 5);
  return Requantized(WithBias(sums, PerAxis(n, 8, 1, sums->rank)),
                     Unit(PerTensor(n, 1), PerAxis(n, 4, 1, sums->rank)),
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
    return AsInt32(IntegerConvolution(n, 2, 1, 3));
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
