// Sampling from images, and boxes.

#include "doppio/workspace/onnx/source_node.h"
#include "doppio/workspace/onnx/windows.h"

namespace doppio::onnx {
namespace {

RankedValue GridSample(SourceNode& n) {
  const RankedValue x = n.Input(0), grid = n.Input(1);
  EnforceRank(x, 3, 5);
  EnforceRank(grid, x->rank, x->rank);
  std::string mode =
      n.Choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"});
  if (mode.starts_with("bi")) mode.erase(0, 2);
  const DType real = x->dtype == DType::kFloat32 && grid->dtype == x->dtype
                         ? DType::kFloat32
                         : DType::kFloat64;
  const RankedValue y =
      Op("GridSample", {Cast(x, real), Cast(grid, real)},
         {{"mode", mode},
          {"padding_mode",
           n.Choice("padding_mode", {"zeros", "border", "reflection"})},
          {"align_corners", n.Int("align_corners", 0) != 0}});
  return Cast(y, x->dtype);
}

RankedValue AffineGrid(SourceNode& n) {
  const RankedValue theta = n.Input(0), size = n.Input(1);
  EnforceRank(theta, 3, 3);
  const int axes = n.Length(1) - 2;
  DOPPIO_ENFORCE(axes == 2 || axes == 3, "size must have 4 or 5 extents");
  const char* const coordinate =
      n.Int("align_corners", 0) ? "i, n -> n > 1 ? 2 * i / (n - 1) - 1 : -1"
                                : "i, n -> (2 * i + 1) / n - 1";
  const RankedValues columns = n.graph().Emit(
      "Split", {ExpandDims(theta, Count(1, axes + 1))},
      {{"axis", axes + 2}, {"split", Ints(axes + 1, 1)}, {"add_axis", 1}},
      std::vector<RankedType>(axes + 1, {theta->dtype, axes + 2}));
  RankedValue grid = columns[axes];
  for (int i = 0; i < axes; ++i) {
    const RankedValue extent = Element(size, i + 2);
    const RankedValue along = Formula(
        coordinate,
        {Cast(Indices(extent), theta->dtype), Cast(extent, theta->dtype)});
    grid =
        Formula("grid, column, along -> grid + column * along",
                {grid, columns[axes - 1 - i], Along(along, i + 1, axes + 2)});
  }
  return grid;
}

RankedValue RoiAlign(SourceNode& n) {
  EnforceRank(n.Input(0), 4, 4);
  EnforceRank(n.Input(1), 2, 2);
  EnforceRank(n.Input(2), 1, 1);
  const bool aligned =
      n.Has("coordinate_transformation_mode")
          ? n.Choice("coordinate_transformation_mode",
                     {"half_pixel", "output_half_pixel"}) == "half_pixel"
          : n.opset() >= 16;
  return Op("RoiAlign", {n.Input(0), n.Input(1), n.Input(2)},
            {{"mode", n.Choice("mode", {"avg", "max"})},
             {"output_height", n.Int("output_height", 1)},
             {"output_width", n.Int("output_width", 1)},
             {"sampling_ratio", n.Int("sampling_ratio", 0)},
             {"spatial_scale", n.Float("spatial_scale", 1)},
             {"aligned", aligned}});
}

RankedValue NonMaxSuppression(SourceNode& n) {
  const RankedValue boxes = n.Input(0), scores = n.Input(1);
  EnforceRank(boxes, 3, 3);
  EnforceRank(scores, 3, 3);
  return Op("NonMaxSuppression",
            {boxes, scores, n.Optional(2) ? n.Input(2) : Vector(boxes, {0}),
             n.Optional(3) ? n.Input(3) : Scalar(boxes, 0), n.Optional(4)},
            {{"center_point_box", n.Int("center_point_box", 0) != 0}},
            {DType::kInt64, 2});
}

// The attributes of a window whose kernel has extents that only the run knows.
struct Sliding {
  Sliding(SourceNode& n, int axes)
      : strides(WindowList(n, "strides", axes, 1)),
        dilations(WindowList(n, "dilations", axes, 1)),
        pads(WindowList(n, "pads", 2 * axes, 0)) {}

  RankedValue Padded(int i, RankedValue extent) const {
    return Elementwise(
        "Add", {extent, Vector(extent, {pads[i] + pads[strides.size() + i]})});
  }

  // Where the windows start in the padded image, and their taps after that.
  RankedValue Starts(int i, RankedValue extent, RankedValue kernel) const {
    return Range(
        Vector(extent, {0}),
        Formula("n, k, d -> n - (k - 1) * d",
                {Padded(i, extent), kernel, Vector(extent, {dilations[i]})}),
        Vector(extent, {strides[i]}));
  }
  RankedValue Taps(int i, RankedValue kernel) const {
    return Elementwise("Mul",
                       {Indices(kernel), Vector(kernel, {dilations[i]})});
  }

  Ints strides, dilations, pads;
};

// The points that DeformConv reads, as [images, taps..., outputs..., axes],
// with an image for each group of offsets.
RankedValue DeformedPoints(SourceNode& n, RankedValue images) {
  const RankedValue x = n.Input(0), w = n.Input(1), offsets = n.Input(2);
  const int axes = x->rank - 2;
  const Sliding sliding(n, axes);
  RankedValues starts,
      shape = {images, Extents(w, Count(2, w->rank)), Vector(x, {axes})};
  for (int i = 0; i < axes; ++i) {
    starts.push_back(sliding.Starts(i, Extent(x, i + 2), Extent(w, i + 2)));
    shape.push_back(Extent(starts[i], 0));
  }
  const RankedValue each = Reshape(offsets, shape);
  const int rank = 2 * axes + 1;
  RankedValues coordinates;
  for (int i = 0; i < axes; ++i) {
    const RankedValue regular =
        Formula("start, tap, pad -> start + tap - pad",
                {Along(starts[i], 1 + axes + i, rank),
                 Along(sliding.Taps(i, Extent(w, i + 2)), 1 + i, rank),
                 Vector(x, {sliding.pads[i]})});
    const RankedValue offset =
        Gather(each, Squeeze(Vector(x, {i}), {0}), 1 + axes);
    // GridSample's points begin with the last axis.
    coordinates.insert(
        coordinates.begin(),
        ExpandDims(Elementwise("Add", {offset, Cast(regular, x->dtype)}),
                   {rank}));
  }
  return Concat(coordinates, rank);
}

// Samples what each tap sees, and then convolves that with kernels of one
// pixel.
RankedValue DeformConv(SourceNode& n) {
  const RankedValue x = n.Input(0), w = n.Input(1), offsets = n.Input(2);
  EnforceRank(x, 3, 5);
  for (const RankedValue other : {w, offsets})
    EnforceRank(other, x->rank, x->rank);
  n.Ignore("kernel_shape");  // It repeats the extents of w.
  const int axes = x->rank - 2;
  const int64_t groups = n.Int("offset_group", 1);
  DOPPIO_ENFORCE(groups > 0, "offset_group must be positive, got {}", groups);
  const Ints spatial = Count(2, x->rank);
  RankedValues kernel, outputs;
  for (const int64_t axis : spatial) {
    kernel.push_back(Extent(w, axis));
    outputs.push_back(Extent(offsets, axis));
  }
  const RankedValue batch = Extent(x, 0), taps = Product(x, kernel),
                    images = Product(x, {batch, Vector(x, {groups})}),
                    points = Product(x, {taps, Product(x, outputs)}),
                    ones = Vector(x, Ints(axes - 1, 1));
  const RankedValue channels =
      Elementwise("Div", {Extent(x, 1), Vector(x, {groups})});
  RankedValue seen = Op("GridSample",
                        {Reshape(x, {images, channels, Extents(x, spatial)}),
                         Reshape(DeformedPoints(n, images),
                                 {images, points, ones, Vector(x, {axes})})},
                        {{"in_pixels", 1}});
  if (const RankedValue mask = n.Optional(4)) {
    seen = Elementwise(
        "Mul", {seen, Reshape(mask, {images, Vector(x, {1}), points, ones})});
  }
  return Op("Conv",
            {Reshape(seen, {batch, Product(x, {Extent(x, 1), taps}),
                            Extents(offsets, spatial)}),
             Reshape(w, {Extent(w, 0), Product(x, {Extent(w, 1), taps}),
                         Vector(x, Ints(axes, 1))}),
             n.Optional(3)},
            {{"group", n.Int("group", 1)}});
}

// Adds the columns into a padded image, and cuts the padding off.
RankedValue Col2Im(SourceNode& n) {
  const RankedValue columns = n.Input(0);
  EnforceRank(columns, 3, 3);
  const int axes = n.Length(1);
  DOPPIO_ENFORCE(axes > 0 && n.Length(2) == axes,
                 "image_shape and block_shape must have one length, above 0");
  const Sliding sliding(n, axes);
  RankedValues places, padded;
  for (int i = 0; i < axes; ++i) {
    const RankedValue extent = Element(n.Input(1), i),
                      kernel = Element(n.Input(2), i);
    places.push_back(
        Elementwise("Add", {Along(sliding.Starts(i, extent, kernel), 0, 2),
                            sliding.Taps(i, kernel)}));
    padded.push_back(sliding.Padded(i, extent));
  }
  const RankedValue taps = Transpose(JoinTaps(places, StepsOf(padded)), {1, 0});
  const RankedValue planes =
      Concat({Extent(columns, 0),
              Elementwise("Div", {Extent(columns, 1), Extent(taps, 0)})},
             0);
  const RankedValue real = AsFloats(columns);
  const RankedValue like =
      Op("Fill", {Concat({planes, Product(taps, padded)}, 0)},
         {{"dtype", real->dtype}}, {real->dtype, 3});
  const RankedValue values =
      Reshape(real, {planes, Extent(taps, 0), Extent(columns, 2)});
  const RankedValue image =
      Reshape(Op("SparseToDense", {taps, values, like}, {{"axis", 2}}, *like),
              {planes, Concat(padded, 0)});
  Ints starts = {0, 0}, ends = {-1, -1};
  for (int i = 0; i < axes; ++i) {
    starts.push_back(sliding.pads[i]);
    ends.push_back(-1 - sliding.pads[axes + i]);
  }
  return Cast(Op("Slice", {image}, {{"starts", starts}, {"ends", ends}}),
              columns->dtype);
}

}  // namespace

void AddVision(Translations& table) {
  table.Add("AffineGrid", AffineGrid);
  table.Add("Col2Im", Col2Im);
  table.Add("DeformConv", DeformConv);
  table.Add("GridSample", GridSample);
  table.Add("com.microsoft.GridSample", GridSample);
  table.Add("NonMaxSuppression", NonMaxSuppression);
  table.Add("RoiAlign", RoiAlign);
}

}  // namespace doppio::onnx
