// Fourier transforms and their windows. ONNX has a last axis for the real and
// imaginary parts, or for the real part alone.

#include "doppio/workspace/onnx/source_node.h"
#include "doppio/workspace/onnx/tensors.h"

namespace doppio::onnx {
namespace {

// An input of one element, as an int64 vector.
RankedValue NumberFrom(RankedValue x) {
  DOPPIO_ENFORCE(x->size < 0 || x->size == 1,
                 "\"{}\" must be one number, got {}", x->name, x->size);
  const RankedValue number = Reshape(Cast(x, DType::kInt64), {Vector(x, {1})});
  number->size = 1;
  return number;
}

RankedValue CutOrZeroPad(RankedValue x, int64_t axis, RankedValue length) {
  return Pad(x, axis, Vector(x, {0}),
             Elementwise("Sub", {length, Extent(x, axis)}), "constant",
             Scalar(x, 0));
}

// The real and the imaginary part, each with a last axis of 1.
RankedValues SignalParts(RankedValue x) {
  DOPPIO_ENFORCE(IsFloat(x->dtype), "the signal must be of floats, got {}",
                 x->dtype);
  const int last = x->rank - 1;
  // This refuses a last extent above 2.
  const RankedValue missing = Gather(Vector(x, {2, 1, 0}), Extent(x, last), 0);
  const RankedValue pairs =
      Pad(x, last, Vector(x, {0}), missing, "constant", Scalar(x, 0));
  const RankedType part = {x->dtype, x->rank};
  return x->graph->Emit("Split", {pairs}, {{"axis", last}}, {part, part});
}

// A complex constant cannot be written into the net. None is, because these
// operators are of one size, so that all of them are folded or none.
RankedValues TransformParts(RankedValue re, RankedValue im, int64_t axis,
                            bool inverse) {
  const DType complex =
      re->dtype == DType::kFloat32 ? DType::kComplex64 : DType::kComplex128;
  const RankedValue z =
      Op("FFT", {Op("Complex", {re, im}, {}, {complex, re->rank})},
         {{"axis", axis}, {"inverse", inverse}});
  return {Op("Real", {z}, {}, *re), Op("Imag", {z}, {}, *re)};
}

RankedValue BinsOfOneSide(RankedValue length) {
  return Formula("n -> n / 2 + 1", {length});
}

RankedValue Spectrum(RankedValue x, int64_t axis, bool inverse, bool onesided) {
  const RankedValues parts = SignalParts(x);
  const RankedValue y =
      Concat(TransformParts(parts[0], parts[1], axis, inverse), x->rank - 1);
  if (!onesided) return y;
  return Slice(y, axis, Vector(x, {0}), BinsOfOneSide(Extent(x, axis)));
}

// The other side of the spectrum adds the conjugate of each term but those at
// 0 and n / 2, which doubles their real parts.
RankedValue SignalFromOneSide(RankedValue x, int64_t axis, RankedValue length) {
  const RankedValue weights = Formula(
      "k, n -> (2 * k <= n) + (k > 0 && 2 * k < n)", {Indices(length), length});
  const RankedValue bins = CutOrZeroPad(x, axis, BinsOfOneSide(length));
  const RankedValues parts = SignalParts(
      Elementwise("Mul", {CutOrZeroPad(bins, axis, length),
                          Along(Cast(weights, x->dtype), axis, x->rank)}));
  return TransformParts(parts[0], parts[1], axis, true)[0];
}

RankedValue Dft(SourceNode& n) {
  const RankedValue x = n.Input(0);
  EnforceRank(x, 2);
  const bool inverse = n.Int("inverse", 0), onesided = n.Int("onesided", 0);
  const RankedValue length = n.Optional(1) ? NumberFrom(n.Input(1)) : nullptr;
  const auto transform = [&](RankedValue signal, int64_t axis) {
    if (inverse && onesided) {
      return SignalFromOneSide(
          signal, axis,
          length ? length : Formula("n -> 2 * n - 2", {Extent(signal, axis)}));
    }
    return Spectrum(length ? CutOrZeroPad(signal, axis, length) : signal, axis,
                    inverse, onesided);
  };
  const int last = x->rank - 1;
  const RankedValue given = n.opset() < 20  ? Vector(x, {n.Int("axis", 1)})
                            : n.Optional(2) ? NumberFrom(n.Input(2))
                                            : Vector(x, {-2});
  if (given->is_constant()) {
    const int64_t axis = Axis(IntsOf(given)[0], x->rank);
    DOPPIO_ENFORCE(axis != last,
                   "the last axis is that of the real and imaginary parts");
    return transform(x, axis);
  }
  // This refuses the last axis. The parts are then split off the lines again.
  const RankedValue axis =
      Gather(Vector(x, Count(0, last)),
             Formula("k, rank -> k == -1 ? rank : k + (k < 0)",
                     {given, Vector(x, {x->rank})}),
             0);
  const RankedValue lines = AroundAxis(x, axis), parts = Extent(x, last);
  const RankedValue y =
      transform(Reshape(lines, {Extents(lines, {0, 1}),
                                Formula("n, parts -> n / max(parts, 1)",
                                        {Extent(lines, 2), parts}),
                                parts}),
                1);
  return Reshape(
      y, {ForEachAxis(axis, last, Extent(y, 1), Extents(x, Count(0, last))),
          Extent(y, 3)});
}

RankedValue Stft(SourceNode& n) {
  EnforceRank(n.Input(0), 2, 3);
  // PyTorch leaves out the last axis of a real signal.
  const RankedValue x = ExpandDims(n.Input(0), Count(n.Input(0)->rank, 3));
  const RankedValue window = n.Optional(2);
  if (window) EnforceRank(window, 1, 1);
  const RankedValue length = n.Optional(3) ? NumberFrom(n.Input(3))
                             : window      ? Extent(window, 0)
                                           : Extent(x, 1);
  const RankedValue starts =
      Range(Vector(x, {0}),
            Formula("n, length -> n - length + 1", {Extent(x, 1), length}),
            NumberFrom(n.Input(1)));
  RankedValue frames =
      Gather(x, Elementwise("Add", {Along(starts, 0, 2), Indices(length)}), 1);
  if (window) frames = Elementwise("Mul", {frames, Along(window, 0, 2)});
  return Spectrum(frames, 2, false, n.Int("onesided", 1));
}

// The windows are computed in float64.
RankedValue RealNumberFrom(RankedValue x) {
  return Cast(NumberFrom(x), DType::kFloat64);
}

RankedValue AsOutputType(SourceNode& n, RankedValue y) {
  return Cast(y, ElementType(n.Int("output_datatype", 1)));
}

// `of_phase` is a formula in t, which goes once round the circle.
RankedValue CosineWindow(SourceNode& n, std::string_view of_phase) {
  const RankedValue size = RealNumberFrom(n.Input(0));
  const std::string formula = fmt::format(
      "i, size -> period = size - {}; "
      "t = period == 0 ? pi : 2 * pi * i / period; {}",
      n.Int("periodic", 1) ? 0 : 1, of_phase);
  return AsOutputType(n, Formula(formula, {Indices(size), size}));
}

// A column is a triangle over three neighbouring points, which are evenly
// spaced in log(700 + hertz) and rounded down to bins.
RankedValue MelWeights(SourceNode& n) {
  const RankedValue bands = RealNumberFrom(n.Input(0));
  const RankedValues settings = {
      bands, RealNumberFrom(n.Input(1)), RealNumberFrom(n.Input(2)),
      Cast(n.Input(3), DType::kFloat64), Cast(n.Input(4), DType::kFloat64)};
  const auto point = [&](int offset) {
    RankedValues inputs = settings;
    inputs.push_back(Indices(bands));
    return Formula(
        fmt::format("bands, length, rate, low, high, i -> "
                    "ratio = (700 + high) / (700 + low); "
                    "hertz = (700 + low) * pow(ratio, (i + {}) / (bands + 2)) "
                    "- 700; floor((length + 1) * hertz / rate)",
                    offset),
        inputs);
  };
  const RankedValue bins =
      Cast(Indices(BinsOfOneSide(NumberFrom(n.Input(1)))), DType::kFloat64);
  return AsOutputType(
      n, Formula("j, left, peak, right -> j == peak ? 1 : "
                 "j <= left || j >= right ? 0 : "
                 "j < peak ? (j - left) / (peak - left) "
                 ": (right - j) / (right - peak)",
                 {Along(bins, 0, 2), point(0), point(1), point(2)}));
}

}  // namespace

void AddSignal(Translations& table) {
  for (const auto& row :
       {std::pair("BlackmanWindow", "0.42 - 0.5 * cos(t) + 0.08 * cos(2 * t)"),
        std::pair("HammingWindow", "(25 - 21 * cos(t)) / 46"),
        std::pair("HannWindow", "0.5 - 0.5 * cos(t)")}) {
    table.AddExact(row.first, [of_phase = row.second](SourceNode& n) {
      return CosineWindow(n, of_phase);
    });
  }
  table.AddExact("MelWeightMatrix", MelWeights);
  table.Add("DFT", Dft);
  table.Add("STFT", Stft);
}

}  // namespace doppio::onnx
