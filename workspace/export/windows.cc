// Convolution and pooling. ONNX has the channels first.

#include "doppio/workspace/export/windows.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace doppio::exporter {
namespace {

// For Pad: those of a window, with none for the batch and the channels.
Ints PadsOfImages(const Ints& pads) {
  Ints all = Joined({0, 0}, pads);
  all.insert(all.end() - std::ssize(pads) / 2, 2, 0);
  return all;
}

Ref WithBias(Ref y, Ref bias) {
  return bias ? Binary("Add", y, AlignAt(bias, 1, y->rank())) : y;
}

Ref Convolved(Ref x, Ref w, Ref bias, Window window, int64_t group) {
  const Ints dims = Joined({x->dim(0), w->dim(0)}, window.outputs);
  if (!window.HasPlainPads()) x = window.TakePads(x);
  return x->writer->Op("Conv", {x, w, bias}, x->dtype, dims,
                       {{"strides", window.strides},
                        {"dilations", window.dilations},
                        {"pads", window.pads},
                        {"group", group}});
}

// The adjoint of a convolution, with `extents` positions.
Ref Spread(Ref x, Ref w, Ref bias, const Window& window, int64_t group,
           const Ints& extents) {
  OnnxWriter& writer = *x->writer;
  const size_t rank = extents.size();
  // What ONNX's attributes cannot cut or add is left to Pad.
  Ints pads(2 * rank, 0), rest = pads, added(rank, 0);
  Ints dims = {x->dim(0), writer.Extent(w->dim(1), '*', group)};
  for (size_t i = 0; i < rank; ++i) {
    const int64_t whole = window.Span(i, x->dims[2 + i]);
    const int64_t before = window.pads[i];
    const int64_t after =
        window.cuts.empty()
            ? writer.Extent(writer.Extent(whole, '-', before), '-', extents[i])
            : window.cuts[i];
    if (before >= 0 && after > -window.strides[i] && extents[i] != 0) {
      pads[i] = before;
      (after < 0 ? added[i] : pads[rank + i]) = std::abs(after);
      dims.push_back(extents[i]);
    } else {
      rest[i] = writer.Extent(0, '-', before);
      rest[rank + i] = writer.Extent(0, '-', after);
      dims.push_back(whole);
    }
  }
  const bool is_done = rest == Ints(2 * rank, 0);
  const Ref y = writer.Op("ConvTranspose", {x, w, is_done ? bias : nullptr},
                          x->dtype, dims,
                          {{"strides", window.strides},
                           {"dilations", window.dilations},
                           {"pads", pads},
                           {"output_padding", added},
                           {"group", group}});
  if (is_done) return y;
  return WithBias(
      Reshape(PadOrCut(y, PadsOfImages(rest)), Joined(y->First(2), extents)),
      bias);
}

// The gradient of the filters w of a convolution from x to y. It is one too, in
// which the batch and the channels change places.
Ref FilterGradient(Ref x, Ref dy, Ref w, Window window, int64_t group) {
  OnnxWriter& writer = *x->writer;
  x = window.TakePads(x);
  for (size_t i = 0; i < window.kernel.size(); ++i) {
    const int64_t used = window.Span(i, dy->dims[2 + i]);
    x = PadAxis(x, 2 + i, 0, writer.Extent(used, '-', x->dims[2 + i]));
  }
  const Ints positions = x->From(2);
  x = Reshape(x, Joined({x->dim(0), group, w->dim(1)}, positions));
  x = MoveAxis(MoveAxis(x, 2, 0), 1, 2);
  x = Reshape(
      x, Joined({w->dim(1), writer.Extent(group, '*', dy->dim(0))}, positions));
  std::swap(window.strides, window.dilations);
  window.outputs = window.kernel;
  return MoveAxis(Convolved(x, MoveAxis(dy, 0, 1), nullptr, window, group), 0,
                  1);
}

// Of a transposed convolution: the extents of its result.
Ints Lengthened(Call& c, Window& window, Ref x) {
  const size_t rank = window.kernel.size();
  const Ints extra = c.PerAxis("adj", std::ssize(window.kernel), 0);
  Ints extents;
  for (size_t i = 0; i < rank; ++i) {
    window.cuts.push_back(window.pads[rank + i] - extra[i]);
    extents.push_back(c.w.Extent(window.Span(i, x->dims[2 + i]), '-',
                                 window.pads[i] + window.cuts[i]));
  }
  return extents;
}

Refs WriteConv(Call& c) {
  const Ref x = ChannelsFirst(c, c[0]), w = ChannelsFirst(c, c[1]);
  const bool is_transposed = c.type().starts_with("ConvTranspose");
  const int64_t group = c.Int("group");
  DOPPIO_ENFORCE(!c.Int("float16_compute"), "float16_compute is not supported");
  DOPPIO_ENFORCE(x->dtype == w->dtype && x->rank() == w->rank(),
                 "W must have the type and the rank of X");
  const int64_t channels =
      is_transposed ? w->dim(0) : c.w.Extent(w->dim(1), '*', group);
  DOPPIO_ENFORCE(x->dim(1) == channels || AnyOpen({x->dim(1), channels}),
                 "X has {} channels, but W takes {}", x->dim(1), channels);
  Window window(c, w->From(2));
  const Ints extents = is_transposed ? Lengthened(c, window, x) : x->From(2);
  if (!is_transposed) window.SlideOver(c, extents);
  if (!c.type().ends_with("Gradient")) {
    const Ref y = is_transposed
                      ? Spread(x, w, c.Optional(2), window, group, extents)
                      : Convolved(x, w, c.Optional(2), window, group);
    return {InOwnOrder(c, c.Activated(y))};
  }
  const Ref dy = ChannelsFirst(c, c[2]);
  Ref dx = nullptr;
  if (is_transposed) {
    // A long `adj` leaves room for windows that are no part of X.
    Window exact = window;
    std::ranges::copy(window.cuts, exact.pads.begin() + std::ssize(extents));
    exact.outputs = x->From(2);
    dx = Convolved(dy, w, nullptr, exact, group);
  } else {
    dx = Spread(dy, w, nullptr, window, group, extents);
  }
  const Ref dw = is_transposed ? FilterGradient(dy, x, w, window, group)
                               : FilterGradient(x, dy, w, window, group);
  Refs gradients = {InOwnOrder(c, dw), InOwnOrder(c, dx)};
  if (!c.Int("no_bias")) {
    gradients.insert(
        gradients.begin() + 1,
        Reduce("ReduceSum", dy, Joined({0}, Sequence(2, dy->rank())), false));
  }
  return gradients;
}

Ref Pooled(const char* type, Ref x, const Window& window,
           bool counts_pads = false) {
  const Ref y =
      x->writer->NewValue(x->dtype, Joined(x->First(2), window.outputs));
  file::Node& node = x->writer->Append(type, {x}, {y},
                                       {{"kernel_shape", window.kernel},
                                        {"strides", window.strides},
                                        {"pads", window.pads}});
  if (counts_pads)
    AddAttribute(node, "count_include_pad", AttributeType::kInt).set_i(1);
  return y;
}

// Of each window: the share of its taps that lie in the image.
Ref ShareInside(Ref x, const Window& window) {
  OnnxWriter& w = *x->writer;
  const Ref inside = Convolved(Filled(x, Joined({1, 1}, x->From(2)), 1),
                               Filled(x, Joined({1, 1}, window.kernel), 1),
                               nullptr, window, 1);
  return Binary("Div", inside, ExtentAs(w, w.Product(window.kernel), x->dtype));
}

// [windows, taps]: their places in the flattened image.
Ref PlacesOfTaps(Ref padded, const Window& window) {
  OnnxWriter& w = *padded->writer;
  const int64_t rank = std::ssize(window.kernel);
  Ref places = w.Scalar(DType::kInt64, 0);
  for (int64_t i = 0; i < rank; ++i) {
    places = Formula(
        "place, n, output, stride, tap -> place * n + output * stride + tap",
        {places, w.List({padded->dims[2 + i]}),
         AlignAt(Iota(w, window.outputs[i]), i, 2 * rank),
         w.List({window.strides[i]}),
         AlignAt(Iota(w, window.kernel[i]), rank + i, 2 * rank)});
  }
  return Reshape(places, {w.Product(window.outputs), w.Product(window.kernel)});
}

// Gathers each window's taps, and adds their gradients back in their places.
Ref PoolGradient(Call& c, Ref x, Window window, bool is_max, bool counts_pads) {
  const auto per_window = [&](Ref y) {
    return Reshape(y, Joined(y->First(2), {c.w.Product(y->From(2)), 1}));
  };
  Ref dy = ChannelsFirst(c, c[2]);
  if (!is_max && !counts_pads) dy = Binary("Div", dy, ShareInside(x, window));
  Ints cuts;
  for (const int64_t pad : window.pads) cuts.push_back(c.w.Extent(0, '-', pad));
  const Ref padded = window.TakePads(x, Filled(x, {}, -INFINITY));
  const Ref places = PlacesOfTaps(padded, window);
  const int64_t positions = c.w.Product(padded->From(2));
  const Ints flat = Joined(x->First(2), {positions});
  const Ref shares = is_max ? Formula("x, y -> x == y",
                                      {Gather(Reshape(padded, flat), places, 2),
                                       per_window(ChannelsFirst(c, c[1]))})
                            : Filled(x, places->dims, 1);
  const Ref taps = Formula(
      "share, total, dy -> share ? dy / total : 0",
      {shares, Reduce("ReduceSum", shares, {-1}, true), per_window(dy)});
  const Ints all = {c.w.Product(places->dims)};
  const Ref dx = Ungather(Reshape(taps, Joined(x->First(2), all)),
                          Reshape(places, all), 2, positions);
  return Reshape(PadOrCut(Reshape(dx, padded->dims), PadsOfImages(cuts)),
                 x->dims);
}

Refs WritePool(Call& c) {
  Ref x = ChannelsFirst(c, c[0]);
  const bool is_max = c.type().starts_with("Max"),
             is_global = c.Int("global_pooling"),
             counts_pads = c.Int("count_include_pad");
  const Ints kernel = c.PerAxis("kernel", x->rank() - 2, 1);
  Window window(c, is_global ? x->From(2) : kernel);
  DOPPIO_ENFORCE(window.dilations == Ints(kernel.size(), 1),
                 "dilation must be 1");
  window.SlideOver(c, x->From(2));
  if (is_global) {
    window.pads.assign(window.pads.size(), 0);
    window.outputs.assign(kernel.size(), 1);
  }
  if (c.type().ends_with("Gradient")) {
    return {InOwnOrder(
        c, PoolGradient(c, x, window, is_max, counts_pads || is_global))};
  }
  if (is_global) {
    return {InOwnOrder(
        c, c.w.Op(is_max ? "GlobalMaxPool" : "GlobalAveragePool", {x}, x->dtype,
                  Joined(x->First(2), window.outputs)))};
  }
  bool is_plain = window.HasPlainPads();
  for (size_t i = 0; i < window.pads.size(); ++i)
    is_plain &= window.pads[i] < kernel[i % kernel.size()];
  // ONNX Runtime miscounts uneven padding in three dimensions.
  if (is_plain && counts_pads && kernel.size() == 3) {
    return {InOwnOrder(c, Binary("Mul", Pooled("AveragePool", x, window),
                                 ShareInside(x, window)))};
  }
  const Ref share =
      is_plain || is_max || counts_pads ? nullptr : ShareInside(x, window);
  if (!is_plain) x = window.TakePads(x, Filled(x, {}, is_max ? -INFINITY : 0));
  const Ref y =
      Pooled(is_max ? "MaxPool" : "AveragePool", x, window, counts_pads);
  return {InOwnOrder(c, share ? Binary("Div", y, share) : y)};
}

constexpr Translation kWindows[] = {
    {"Conv Conv1D Conv2D Conv3D ConvTranspose ConvGradient Conv1DGradient "
     "Conv2DGradient Conv3DGradient ConvTransposeGradient",
     WriteConv},
    {"MaxPool MaxPool1D MaxPool2D MaxPool3D AveragePool AveragePool1D "
     "AveragePool2D AveragePool3D MaxPoolGradient MaxPool1DGradient "
     "MaxPool2DGradient MaxPool3DGradient AveragePoolGradient "
     "AveragePool1DGradient AveragePool2DGradient AveragePool3DGradient",
     WritePool},
};

}  // namespace

Ref ChannelsFirst(Call& c, Ref x) {
  DOPPIO_ENFORCE(x->rank() >= 3, "images need 3 axes or more, got {}",
                 x->rank());
  return c.ChannelsLast() ? MoveAxis(x, -1, 1) : x;
}

Ref InOwnOrder(Call& c, Ref y) {
  return c.ChannelsLast() ? MoveAxis(y, 1, -1) : y;
}

Window::Window(Call& c, Ints extents) : kernel(std::move(extents)), w_(&c.w) {
  const int64_t rank = std::ssize(kernel);
  c.PerAxis("kernel", rank, 1);  // The filters have the last word.
  c.Ignore("legacy_pad");        // Only SlideOver has a use for it.
  strides = c.PerAxis("stride", rank, 1);
  dilations = c.PerAxis("dilation", rank, 1);
  pads = c.PerAxis("pad", 2 * rank, 0);
}

int64_t Window::Span(size_t axis, int64_t count) const {
  const auto length = [&](int64_t n, int64_t step) {
    return w_->Extent(w_->Extent(n, '-', 1), '*', step);
  };
  return w_->Extent(length(count, strides[axis]), '+',
                    w_->Extent(length(kernel[axis], dilations[axis]), '+', 1));
}

void Window::SlideOver(Call& c, const Ints& image) {
  enum LegacyPad { kSame = 2, kCaffe };
  OnnxWriter& w = *w_;
  const int64_t legacy = c.Int("legacy_pad");
  const std::string_view automatic = c.Text("auto_pad");
  const bool is_automatic = automatic.starts_with("SAME");
  for (size_t i = 0; i < image.size(); ++i) {
    const int64_t in = image[i], stride = strides[i], reach = Span(i, 1);
    int64_t &before = pads[i], &after = pads[image.size() + i];
    const auto count = [&](int64_t room) {
      return w.Extent(w.Extent(room, '/', stride), '+', 1);
    };
    const auto room = [&] {
      return w.Extent(in, '+',
                      w.Extent(w.Extent(before, '+', after), '-', reach));
    };
    if (legacy == kSame || is_automatic) {
      const int64_t left_over =
          stride == 1 ? 0 : w.Extent(w.Extent(in, '-', 1), '%', stride);
      int64_t total = w.Extent(w.Extent(reach, '-', 1), '-', left_over);
      if (is_automatic) total = w.Extent(total, '>', 0);
      before = w.Extent(total, '/', 2);
      after = w.Extent(total, '-', before);
      if (automatic == "SAME_LOWER") std::swap(before, after);
    } else if (legacy == kCaffe) {
      after = before;
      // One more window, if it begins before the padding at the end.
      int64_t windows = count(w.Extent(room(), '+', stride - 1));
      if (before > 0)
        windows = w.Extent(windows, '<', count(w.Extent(in, '+', before - 1)));
      const int64_t needed =
          w.Extent(Span(i, windows), '-', w.Extent(in, '+', before));
      if (stride > 1) after = w.Extent(after, '>', needed);
    }
    const int64_t free = room();
    DOPPIO_ENFORCE(free >= 0 || IsOpen(free),
                   "the window spans {} on axis {} of the image, which has {}",
                   reach, i, in);
    // Where the window keeps the extent, so does its code.
    outputs.push_back(count(free));
    if (stride == 1 && !AnyOpen({before, after, reach}) &&
        before + after == reach - 1)
      outputs.back() = in;
  }
}

bool Window::HasPlainPads() const { return std::ranges::min(pads) >= 0; }

Ref Window::TakePads(Ref x, Ref value) {
  constexpr int64_t kWidestPad = 1 << 20;
  DOPPIO_ENFORCE(std::ranges::max(pads) <= kWidestPad,
                 "in ONNX its padding of {} would have to be in memory",
                 std::ranges::max(pads));
  x = PadOrCut(x, PadsOfImages(pads), value);
  pads.assign(pads.size(), 0);
  return x;
}

Translations WindowTranslations() { return kWindows; }

}  // namespace doppio::exporter
