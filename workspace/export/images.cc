// Resampling, and boxes.

#include <algorithm>

#include "doppio/workspace/export/windows.h"

namespace doppio::exporter {
namespace {

// In float32, as a runtime computes it.
int64_t ScaledExtent(int64_t extent, Ref scales, int64_t index) {
  if (!scales->constant) return kUnknown;
  const float scale = scales->constant->values<float>()[index];
  if (scale == 1) return extent;
  if (IsOpen(extent)) return kUnknown;
  return static_cast<int64_t>(static_cast<float>(extent) * scale);
}

Refs WriteResize(Call& c) {
  const Ref x = c[0];
  const std::string_view rounding = c.Text("nearest_mode"),
                         policy = c.Text("keep_aspect_ratio_policy"),
                         coordinates = c.Text("coordinate_transformation_mode");
  DOPPIO_ENFORCE(
      rounding != "ceil_if_shrinking" && coordinates != "tf_half_pixel_for_nn",
      "ONNX no longer has {}",
      rounding == "ceil_if_shrinking" ? rounding : coordinates);
  Ints axes = c.List("axes"), dims = x->dims;
  if (axes.empty()) axes = Sequence(0, x->rank());
  for (int64_t& axis : axes) axis = x->Axis(axis);
  const Ints sizes = c.List("sizes", 2);
  Ref scales = c.Optional(1);
  if (const Argument& list = *c.Find("scales"); !scales && sizes.empty()) {
    const Shape shape = {std::ssize(axes)};
    scales = c.w.Constant(list.ints().empty() ? Tensor::Of(shape, list.floats())
                                              : Tensor::Of(shape, list.ints()));
  }
  if (scales) scales = Cast(scales, DType::kFloat32);
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    dims[axes[i]] = scales ? ScaledExtent(dims[axes[i]], scales, i)
                    : policy == "stretch" ? sizes.at(i)
                                          : kUnknown;
  }
  // ONNX Runtime refuses these two where they change nothing.
  const std::string_view mode = c.Text("mode");
  const bool antialias = c.Int("antialias") && mode != "nearest",
             excludes =
                 c.Int("exclude_outside") && (antialias || mode == "cubic");
  const Ref roi = c.Optional(3) ? Cast(c[3], x->dtype) : nullptr;
  return {c.w.Op(
      "Resize", {x, roi, scales, scales ? nullptr : c.w.List(sizes)}, x->dtype,
      dims,
      {{"axes", std::ssize(axes) == x->rank() && std::ranges::is_sorted(axes)
                    ? Ints()
                    : axes},
       {"mode", mode},
       {"coordinate_transformation_mode", coordinates},
       {"nearest_mode", rounding},
       {"keep_aspect_ratio_policy", policy},
       {"cubic_coeff_a", c.Float("cubic_coeff_a")},
       {"antialias", antialias},
       {"exclude_outside", excludes},
       {"extrapolation_value", c.Float("extrapolation_value")}})};
}

Ref Zoomed(Ref x, Ref scales) {
  const Ints dims = Joined(x->First(2), {ScaledExtent(x->dim(2), scales, 0),
                                         ScaledExtent(x->dim(3), scales, 1)});
  const Ref all = Concat({Filled(scales, {2}, 1), scales}, 0);
  return x->writer->Op("Resize", {x, nullptr, all}, x->dtype, dims,
                       {{"coordinate_transformation_mode", "asymmetric"},
                        {"nearest_mode", "floor"}});
}

Refs WriteResizeNearest(Call& c) {
  const bool is_adjoint = c.type().ends_with("Gradient");
  const Ref given = c.w.Constant(Tensor::Of<double>(
      {2}, {c.Float("height_scale"), c.Float("width_scale")}));
  const Ref scales = Cast(
      c.Optional(1 + is_adjoint) ? c[1 + is_adjoint] : given, DType::kFloat32);
  const Ref x = ChannelsFirst(c, c[is_adjoint]);
  if (!is_adjoint) return {InOwnOrder(c, Zoomed(x, scales))};
  // An image of the pixels' numbers shows where each one goes.
  const Ref dy = ChannelsFirst(c, c[0]);
  const int64_t pixels = c.w.Product(x->From(2));
  const Ref numbers = Reshape(Cast(Iota(c.w, pixels), DType::kInt32),
                              Joined({1, 1}, x->From(2)));
  const Ints flat = {c.w.Product(dy->From(2))};
  const Ref dx = Ungather(Reshape(dy, Joined(dy->First(2), flat)),
                          Reshape(Zoomed(numbers, scales), flat), 2, pixels);
  return {InOwnOrder(c, Reshape(dx, x->dims))};
}

Refs WriteGridSample(Call& c) {
  const Ref x = c[0];
  Ref grid = c[1];
  const bool aligns = c.Int("align_corners");
  if (c.Int("in_pixels")) {
    Ints extents = x->From(2);
    std::ranges::reverse(extents);
    DOPPIO_ENFORCE(!aligns || std::ranges::min(extents) > 1,
                   "with in_pixels and align_corners, the image's extents must "
                   "be fixed and above 1");
    grid = Formula(
        aligns ? "p, n -> 2 * p / (n - 1) - 1" : "p, n -> (2 * p + 1) / n - 1",
        {grid, Cast(c.w.List(extents), grid->dtype)});
  }
  Ints dims = grid->First(-1);
  dims.insert(dims.begin() + 1, x->dim(1));
  return {c.w.Op("GridSample", {x, grid}, x->dtype, dims,
                 {{"mode", c.Text("mode")},
                  {"padding_mode", c.Text("padding_mode")},
                  {"align_corners", aligns}})};
}

Refs WriteRoiAlign(Call& c) {
  const int64_t height = c.Int("output_height"), width = c.Int("output_width");
  return {c.w.Op("RoiAlign", {c[0], c[1], Cast(c[2], DType::kInt64)},
                 c[0]->dtype, {c[1]->dim(0), c[0]->dim(1), height, width},
                 {{"mode", c.Text("mode")},
                  {"output_height", height},
                  {"output_width", width},
                  {"sampling_ratio", c.Int("sampling_ratio")},
                  {"spatial_scale", c.Float("spatial_scale")},
                  {"coordinate_transformation_mode",
                   c.Int("aligned") ? "half_pixel" : "output_half_pixel"}})};
}

Refs WriteSuppression(Call& c) {
  DOPPIO_ENFORCE(c[0]->dtype == DType::kFloat32, "ONNX takes only float32");
  const auto number = [&](size_t i, DType dtype) {
    return c.Optional(i) ? Reshape(Cast(c[i], dtype), {1}) : nullptr;
  };
  return {c.w.Op("NonMaxSuppression",
                 {c[0], c[1], number(2, DType::kInt64),
                  number(3, DType::kFloat32), number(4, DType::kFloat32)},
                 DType::kInt64, {kUnknown, 3},
                 {{"center_point_box", c.Int("center_point_box")}})};
}

constexpr Translation kImageOperators[] = {
    {"Resize", WriteResize},
    {"ResizeNearest ResizeNearestGradient", WriteResizeNearest},
    {"GridSample", WriteGridSample},
    {"RoiAlign", WriteRoiAlign},
    {"NonMaxSuppression", WriteSuppression},
};

}  // namespace

Translations ImageTranslations() { return kImageOperators; }

}  // namespace doppio::exporter
