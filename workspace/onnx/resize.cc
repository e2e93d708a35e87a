// Resize and Upsample, one axis at a time: each output is a weighted sum of a
// few gathered neighbours.

#include <algorithm>
#include <cmath>

#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {
namespace {

struct NamedFormula {
  const char *name, *formula;
};
// Where output i of m lies among n inputs, if the scale is up / down.
constexpr NamedFormula kCoordinates[] = {
    {"half_pixel", "(i + 0.5) * down / up - 0.5"},
    {"half_pixel_symmetric",
     "(n - m * down / up) / 2 + (i + 0.5) * down / up - 0.5"},
    {"pytorch_half_pixel", "m > 1 ? (i + 0.5) * down / up - 0.5 : 0"},
    {"align_corners", "m > 1 ? i * (n - 1) / (m - 1) : 0"},
    {"asymmetric", "i * down / up"},
    {"tf_half_pixel_for_nn", "(i + 0.5) * down / up"}};
constexpr NamedFormula kRoundings[] = {{"round_prefer_floor", "ceil(p - 0.5)"},
                                       {"round_prefer_ceil", "floor(p + 0.5)"},
                                       {"floor", "floor(p)"},
                                       {"ceil", "ceil(p)"}};

// Opsets before 11 have no such attribute, and mean `earlier`.
const NamedFormula& Choose(SourceNode& n, const char* attribute,
                           std::span<const NamedFormula> table,
                           const char* earlier) {
  std::vector<std::string> names;
  for (const NamedFormula& row : table) names.emplace_back(row.name);
  const std::string name =
      n.opset() < 11 ? earlier : n.Choice(attribute, names);
  return table[std::ranges::find(names, name) - names.begin()];
}

class Resizer {
 public:
  explicit Resizer(SourceNode& n)
      : mode_(n.Choice("mode", {"nearest", "linear", "cubic"})),
        coordinates_(Choose(n, "coordinate_transformation_mode", kCoordinates,
                            "asymmetric")),
        rounding_(Choose(n, "nearest_mode", kRoundings, "floor")),
        cubic_(n.Float("cubic_coeff_a", -0.75)),
        exclude_outside_(n.Int("exclude_outside", 0)) {
    DOPPIO_ENFORCE(!n.Int("antialias", 0), "antialias is not supported");
    DOPPIO_ENFORCE(mode_ == "nearest" || IsFloat(n.Input(0)->dtype),
                   "only floats can be interpolated");
    n.Choice("keep_aspect_ratio_policy", {"stretch"});
    n.Ignore(
        "extrapolation_value");  // For tf_crop_and_resize, which is refused.
  }

  bool Has(std::string_view coordinates) const {
    return coordinates == coordinates_.name;
  }
  bool RepeatsPixels() const {
    return mode_ == "nearest" && Has("asymmetric") &&
           std::string_view(rounding_.name) == "floor";
  }

  // Takes either a scale or a size.
  RankedValue Resize(RankedValue x, int64_t axis, RankedValue scale,
                     RankedValue size) const {
    const RankedValue extent = Extent(x, axis),
                      n = Cast(extent, DType::kFloat64);
    if (scale)
      size = Cast(Elementwise("Mul", {Cast(extent, scale->dtype), scale}),
                  DType::kInt64);
    const RankedValue m = Cast(size, DType::kFloat64);
    const RankedValue p = Positions(n, m, scale);
    const auto take = [&](const std::string& place) {
      return Gather(
          x,
          Cast(Formula(fmt::format("p, n -> max(min({}, n - 1), 0)", place),
                       {p, n}),
               DType::kInt64),
          axis);
    };
    if (mode_ == "nearest") return take(rounding_.formula);

    const int reach = mode_ == "linear" ? 1 : 2;
    // The weight of a sample at the distance d: linear, or Keys's cubic.
    const char* const kernel =
        reach == 1 ? "1 - d"
                   : "d <= 1 ? ((a + 2) * d - a - 3) * d * d + 1 : "
                     "a * (((d - 5) * d + 8) * d - 4)";
    RankedValues weights, taps;
    for (int k = 1 - reach; k <= reach; ++k) {
      const std::string place = fmt::format("floor(p) + ({})", k);
      taps.push_back(take(place));
      weights.push_back(
          Formula(fmt::format("p, n -> j = {}; d = abs(p - j); a = {}; "
                              "{} && (j < 0 || j >= n) ? 0 : {}",
                              place, cubic_, exclude_outside_ ? 1 : 0, kernel),
                  {p, n}));
    }
    const RankedValue total = Elementwise("Sum", weights);
    for (size_t k = 0; k < taps.size(); ++k) {
      const RankedValue weight =
          Cast(Elementwise("Div", {weights[k], total}), x->dtype);
      taps[k] = Formula("x, w -> w == 0 ? 0 : w * x",
                        {taps[k], Along(weight, axis, x->rank)});
    }
    return Elementwise("Sum", taps);
  }

 private:
  // Where each of m outputs lies among n inputs.
  RankedValue Positions(RankedValue n, RankedValue m, RankedValue scale) const {
    const auto computed_in = [&](DType dtype) {
      RankedValues operands = {Indices(m), n, m, scale ? scale : m,
                               scale ? Scalar(n, 1) : n};
      for (RankedValue& operand : operands) operand = Cast(operand, dtype);
      return Cast(
          Formula(fmt::format("i, n, m, up, down -> {}", coordinates_.formula),
                  operands),
          DType::kFloat64);
    };
    const RankedValue wide = computed_in(DType::kFloat64);
    if (!scale || mode_ != "nearest") return wide;
    // The float32 nearest to 0.2 is larger, so 1 / scale falls short of pixel 5
    // unless it is rounded to float32 too, as in ONNX Runtime and PyTorch. From
    // 2^22 pixels on, float32 is too coarse for positions.
    return Formula(
        "n, m, narrow, wide -> max(n, m) < 4194304 ? narrow : wide",
        {n, m,
         coordinates_.name == std::string_view("half_pixel_symmetric")
             ? SymmetricPositions(n, m, scale)
             : computed_in(DType::kFloat32),
         wide});
  }

  // ONNX Runtime rounds only their offset and their sum to float32.
  static RankedValue SymmetricPositions(RankedValue n, RankedValue m,
                                        RankedValue scale) {
    const auto narrow = [](RankedValue x) { return Cast(x, DType::kFloat32); };
    const auto wide = [](RankedValue x) { return Cast(x, DType::kFloat64); };
    const RankedValue offset = Formula("n, m, s -> n / 2 * (1 - m / (s * n))",
                                       {narrow(n), narrow(m), narrow(scale)});
    return wide(narrow(Formula("i, o, s -> o + (i + 0.5) / s - 0.5",
                               {Indices(m), wide(offset), wide(scale)})));
  }

  std::string mode_;
  NamedFormula coordinates_, rounding_;
  double cubic_;
  bool exclude_outside_;
};

// Null if there are sizes instead. An initializer is a setting, not a weight.
RankedValue Scales(SourceNode& n) {
  if (n.Has("scales")) {
    const std::vector<float> scales = n.FloatList("scales");
    return n.graph().Constant(Tensor::Of({std::ssize(scales)}, scales));
  }
  n.Optional(1);  // From opset 11 on, the region for tf_crop_and_resize.
  n.Optional(2);
  if (n.Optional(3)) return nullptr;
  const RankedValue scales = n.Input(n.opset() < 11 ? 1 : 2);
  return scales->tensor ? n.graph().Constant(*scales->tensor) : scales;
}

RankedValue Resize(SourceNode& n) {
  RankedValue x = n.Input(0);
  const Resizer resizer(n);
  const Ints axes = Axes(n.IntList("axes", Count(0, x->rank)), x->rank);
  const RankedValue scales = Scales(n), list = scales ? scales : n.Input(3);
  EnforceRank(list, 1, 1);
  DOPPIO_ENFORCE(list->size < 0 || list->size == std::ssize(axes),
                 "there are {} scales or sizes for {} axes", list->size,
                 axes.size());
  const bool known = scales && scales->is_constant();
  const std::vector<double> s =
      known ? FloatsOf(scales) : std::vector<double>();
  const bool whole = known && std::ranges::all_of(s, [](double v) {
                       return v >= 1 && v == std::floor(v);
                     });
  // ONNX's own tests and PyTorch disagree where a scaled extent has a fraction.
  DOPPIO_ENFORCE(!scales || whole || !resizer.Has("align_corners"),
                 "align_corners needs sizes, or constant whole scales");
  if (whole && resizer.RepeatsPixels() && IsFloat(x->dtype) && x->rank == 4 &&
      axes == Count(0, 4) && s[0] == 1 && s[1] == 1) {
    return Op("ResizeNearest", {x},
              {{"height_scale", s[2]}, {"width_scale", s[3]}});
  }
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    if (known && s[i] == 1) continue;
    const RankedValue value = Element(list, i);
    x = resizer.Resize(x, axes[i], scales ? value : nullptr,
                       scales ? nullptr : value);
  }
  return x;
}

}  // namespace

void AddResize(Translations& table) {
  table.Add("Resize", Resize);
  table.Add("Upsample", Resize);
}

}  // namespace doppio::onnx
