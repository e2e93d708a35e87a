// Resize and Upsample.

#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {
namespace {

// An initializer is a setting here, not a weight. An empty one is left out.
RankedValue ResizeSetting(SourceNode& n, size_t input) {
  const RankedValue list = n.Optional(input);
  if (!list || list->size == 0) return nullptr;
  EnforceRank(list, 1, 1);
  if (n.KnownExtents(input)[0] == 0) return nullptr;
  return list->tensor ? n.graph().Constant(n.graph().ElementsOf(list)) : list;
}

RankedValue ResizeScales(SourceNode& n) {
  std::vector<float> scales;
  if (n.Has("height_scale")) {
    scales = {1, 1, static_cast<float>(n.Float("height_scale")),
              static_cast<float>(n.Float("width_scale"))};
  } else if (n.Has("scales")) {
    scales = n.FloatList("scales");
  } else {
    return ResizeSetting(n, n.opset() < 11 ? 1 : 2);
  }
  return n.graph().Constant(Tensor::Of({std::ssize(scales)}, scales));
}

// Doppio's arguments have the names and defaults of the attributes.
Arguments ResizeAttributes(SourceNode& n) {
  const std::string mode =
      n.Choice("mode", {"nearest", "linear", "cubic", "bilinear"});
  Arguments args = {{"mode", mode == "bilinear" ? "linear" : mode}};
  if (n.opset() < 11) {
    return args.With({"coordinate_transformation_mode", "asymmetric"})
        .With({"nearest_mode", "ceil_if_shrinking"});
  }
  for (const char* name : {"coordinate_transformation_mode", "nearest_mode",
                           "keep_aspect_ratio_policy"}) {
    if (n.Has(name)) args.Set({name, n.String(name)});
  }
  for (const char* name : {"antialias", "exclude_outside"}) {
    if (n.Has(name)) args.Set({name, n.Int(name) != 0});
  }
  for (const char* name : {"cubic_coeff_a", "extrapolation_value"}) {
    if (n.Has(name)) args.Set({name, n.Float(name)});
  }
  return args;
}

RankedValue Resize(SourceNode& n) {
  const RankedValue x = n.Input(0);
  Arguments args = ResizeAttributes(n);
  const Ints axes = Axes(n.IntList("axes", Count(0, x->rank)), x->rank);
  DOPPIO_ENFORCE(!axes.empty(), "there are no axes to resize");
  if (n.Has("axes")) args.Set({"axes", axes});
  const auto has_coordinates = [&](std::string_view name) {
    const Argument* const mode = args.Find("coordinate_transformation_mode");
    return mode && mode->strings()[0] == name;
  };

  const RankedValue sizes = ResizeSetting(n, 3);
  n.Optional(1);
  n.Optional(2);
  const RankedValue scales = sizes ? nullptr : ResizeScales(n);
  const RankedValue roi =
      has_coordinates("tf_crop_and_resize") ? ResizeSetting(n, 1) : nullptr;
  const RankedValue list = sizes ? sizes : scales;
  DOPPIO_ENFORCE(list, "it has neither scales nor sizes");
  DOPPIO_ENFORCE(list->size < 0 || list->size == std::ssize(axes),
                 "there are {} scales or sizes for {} axes", list->size,
                 axes.size());
  DOPPIO_ENFORCE(!roi || roi->size < 0 || roi->size == 2 * std::ssize(axes),
                 "roi has {} numbers for {} axes", roi->size, axes.size());
  // Where a scaled extent has a fraction, ONNX's text, ONNX Runtime and PyTorch
  // align the corners of the rounded one, and ONNX's reference those of the
  // unrounded one. Exporters write constant scales, and mean the former.
  DOPPIO_ENFORCE(
      sizes || scales->is_constant() || !has_coordinates("align_corners"),
      "align_corners needs sizes, or constant scales");

  const DType real = IsFloat(x->dtype)       ? Widened(x->dtype)
                     : SizeOf(x->dtype) <= 2 ? DType::kFloat32
                                             : DType::kFloat64;
  const RankedValue y = Op(
      "Resize",
      {Cast(IsFloat(x->dtype) ? Widen(x) : x, real), scales, sizes, roi}, args);
  return Cast(IsFloat(x->dtype) ? y : Formula("y -> round(y)", {y}), x->dtype);
}

}  // namespace

void AddResize(Translations& table) {
  // A narrow integer must saturate where a cubic overshoots, not wrap around.
  table.AddExact("Resize", Resize);
  table.AddExact("Upsample", Resize);
}

}  // namespace doppio::onnx
