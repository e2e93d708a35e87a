// The forward pass, as panel products.

#include "doppio/operators/kernels/convolution.h"

#include <algorithm>
#include <span>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/core/shape.h"
#include "doppio/operators/kernels/direct_convolution.h"
#include "doppio/operators/kernels/filter_panels.h"
#include "doppio/operators/kernels/launch.h"
#include "doppio/operators/kernels/patches.h"
#include "doppio/operators/kernels/team_grid.h"

namespace doppio::kernels {
namespace {

// A block of positions meets every panel while its inputs are in the L2 cache.
constexpr int64_t kBlockBytes = 256 << 10;
constexpr int64_t kFewestRows = 48, kMostRows = 240;
// The steps of one product, which bound the part of a panel that is in use.
constexpr int64_t kMostSteps = 512;

// The first of the equal pieces, of at most `most`, that `count` is cut into.
int64_t EvenPiece(int64_t count, int64_t most) {
  return count <= most ? count : CeilDiv(count, CeilDiv(count, most));
}

// Some images, or some layers, rows or columns of one. Its padded copy stays in
// the cache, where one of the whole batch would not.
struct Band {
  Window window;
  int64_t image;        // Its first.
  int64_t first, last;  // Its positions in the whole batch.
};

// The band that holds position `first`, and few beyond `last`. It has at least
// about `least` positions, and else about `pixels` inputs.
Band BandAt(const Window& whole, int64_t first, int64_t last, int64_t least,
            double pixels) {
  Band band = {whole, 0, 0, whole.batch * whole.outputs()};
  if (std::ranges::none_of(whole.axes, &WindowAxis::IsPadded)) return band;
  // For one index along the axis that is cut. Axis -1 is the batch.
  int64_t outputs = whole.outputs();
  double inputs = static_cast<double>(whole.inputs());
  for (int axis = -1;; ++axis) {
    int64_t& extent = axis < 0 ? band.window.batch : band.window.axes[axis].out;
    const int64_t index = (first - band.first) / outputs;
    const double stride = axis < 0 ? 1 : whole.axes[axis].stride;
    band.first += index * outputs;
    if (axis < 0) {
      band.image = index;
    } else {
      band.window.axes[axis].pad -= index * whole.axes[axis].stride;
    }
    if (outputs <= kMostRows || stride * inputs <= pixels) {
      const auto fit = static_cast<int64_t>(pixels / (stride * inputs + 1));
      extent = EvenPiece(
          std::min(extent - index, CeilDiv(last - band.first, outputs)),
          std::max(fit, CeilDiv(least, outputs)));
      band.last = band.first + extent * outputs;
      return band;
    }
    extent = 1;
    outputs /= whole.axes[axis + 1].out;
    inputs /= std::max<int64_t>(whole.axes[axis + 1].in, 1);
  }
}

// One thread's part of a convolution that is not depthwise.
template <class T>
struct PanelConvolution {
  void Run(const Context& ctx, int64_t first, int64_t last) const {
    const Window& window = conv.window;
    const int64_t pixels = kBlockBytes / (window.channels * sizeof(T));
    const int64_t most_rows = std::clamp(pixels, kFewestRows, kMostRows);
    const bool is_dense = steps == OutputSteps::Dense(conv);
    const int64_t line = window.axes[2].out;
    int64_t corners[kMostRows];
    bool has_filters = false;
    while (first < last) {
      const Band band = BandAt(window, first, last, most_rows, pixels);
      const Patches<T> patches(
          ctx, {band.window, conv.filters, conv.groups},
          x + band.image * window.inputs() * window.channels);
      for (const int64_t end = std::min(band.last, last); first < end;) {
        const int64_t left =
            is_dense ? end - first : std::min(end - first, line - first % line);
        const int64_t rows = EvenPiece(left, most_rows);
        const int64_t at = is_dense ? first * conv.filters
                                    : steps.OfLine(window, first / line) +
                                          first % line * steps.axes[2];
        const std::span<int64_t> block(corners, rows);
        patches.Corners(first - band.first, block);
        first += rows;
        const int64_t next = std::min(rows, last - first);
        const bool has_whole_rows =
            is_dense && end_panel - first_panel == panels.count();
        const T* const written = epilogue.residual ? epilogue.residual : y;
        MultiplyBlock(patches, block, at, InputsOf(first, next),
                      has_whole_rows ? std::span(written + first * conv.filters,
                                                 next * conv.filters)
                                     : std::span<const T>(),
                      has_filters);
        has_filters = panels.size() * sizeof(T) <= 2 * kBlockBytes;
      }
    }
  }

  // About the inputs that these positions read, and those before them did not.
  std::span<const T> InputsOf(int64_t first, int64_t count) const {
    if (count == 0) return {};
    const Window& window = conv.window;
    const double ratio =
        static_cast<double>(window.inputs()) / window.outputs();
    if (ratio > window.taps()) return {};  // Most are skipped.
    const auto start = [&](int64_t position) {
      return x +
             window.channels * std::min(static_cast<int64_t>(position * ratio),
                                        window.batch * window.inputs());
    };
    return {start(first), start(first + count)};
  }

  // Meanwhile it fetches the filters, unless the cache has them, and what the
  // next block will read and write.
  void MultiplyBlock(const Patches<T>& patches,
                     std::span<const int64_t> corners, int64_t at,
                     std::span<const T> next_inputs,
                     std::span<const T> next_outputs, bool has_filters) const {
    const int64_t channels = conv.group_channels();
    const int64_t adjacent = patches.adjacent_taps();
    const int64_t run = adjacent % 4 == 0 ? 4 : adjacent % 3 == 0 ? 3 : 1;
    const int64_t depth = conv.depth(),
                  most = RoundUp(EvenPiece(depth, kMostSteps), run);
    int64_t products = (end_panel - first_panel) * CeilDiv(depth, most);
    const auto share = [&](std::span<const T>& left) {
      const std::span<const T> own =
          left.first(left.empty() ? 0 : left.size() / products);
      left = left.subspan(own.size());
      return own;
    };
    for (int64_t i = first_panel; i < end_panel; ++i) {
      const auto panel = panels[i];
      PanelProduct<T> product = {
          .a = patches.data() + panel.group * channels,
          .rows = corners,
          .c = y + at + panel.filter,
          .cols = panel.cols,
          .c_stride = steps.axes[2],
          .epilogue = epilogue.From(at + panel.filter, panel.filter),
          .run = run};
      for (int64_t p = 0; p < depth; p += most, --products) {
        const int64_t count = std::min(most, depth - p);
        product.steps = patches.taps().subspan(p, count);
        product.panel = packed + panel.offset + p * panel.stride;
        product.epilogue.activation =
            p + count == depth ? epilogue.activation : Activation();
        const T* const next = product.panel + count * panel.stride;
        product.ahead[0] =
            has_filters || products == 1
                ? share(next_inputs)
                : std::span(next, std::min(most * panel.stride,
                                           packed + panels.size() - next));
        product.ahead[1] = share(next_outputs);
        panels.kernels.multiply(product);
        // Further steps add to what is there.
        product.epilogue.bias = nullptr;
        product.epilogue.residual = product.c;
      }
    }
    if (epilogue.activation < Activation::kTanh) return;
    const auto last = panels[end_panel - 1];
    const int64_t first = panels[first_panel].filter;
    panels.kernels.activate(epilogue.activation,
                            {y + at + first, std::ssize(corners),
                             last.filter + last.cols - first, steps.axes[2]});
  }

  const Convolution& conv;
  const FilterPanels<T>& panels;
  int64_t first_panel, end_panel;
  const T *x, *packed;
  const Epilogue<T>& epilogue;
  const OutputSteps& steps;
  T* y;
};

}  // namespace

template <class T>
void ConvolveDirectly(const Context& ctx, Convolution conv, const T* x,
                      const T* packed, const Epilogue<T>& epilogue,
                      OutputSteps steps, T* y) {
  // The kernels work along the last axis, so one of extent 1 goes to the front.
  auto& axes = conv.window.axes;
  for (int i = 0; i < 2 && axes[2].in == 1 && axes[2].IsPointwise(); ++i) {
    std::ranges::rotate(axes, axes.end() - 1);
    steps.axes = {steps.axes[0] * axes[1].out, steps.axes[0], steps.axes[1]};
  }
  if (conv.is_depthwise())
    return Depthwise(ctx, conv.window, x, packed, epilogue, steps, y);

  // In nanoseconds: a multiply-add, and fetching an element from another cache.
  constexpr double kProduct = 1.0 / 40, kFetch = 0.06 * sizeof(T);
  const FilterPanels<T> panels(ctx, conv);
  const int64_t positions = conv.positions();
  const double depth = conv.depth();
  const auto cost = [&](int down, int across) {
    const double rows = CeilDiv(positions, down);
    const double cols = std::min<double>(
        conv.filters, CeilDiv(panels.count(), across) * panels.width);
    return rows * cols * depth * kProduct +
           (cols * depth + (across > 1) * rows * conv.window.channels) * kFetch;
  };
  ParallelTeam(ctx, cost(1, 1), [&](const Team& team) {
    const auto [rows, cols] = TeamGrid::Cheapest(team, cost);
    const int64_t first = cols.Begin(panels.count()),
                  end = cols.End(panels.count());
    if (first == end) return;
    PanelConvolution<T>{conv, panels, first, end, x, packed, epilogue, steps, y}
        .Run(ctx.OneThread(), rows.Begin(positions), rows.End(positions));
  });
}

template <class T>
void cpu::Convolve(const Context& ctx, const Convolution& conv, const T* x,
                   const T* w, const T* packed, const Epilogue<T>& epilogue,
                   T* y) {
  if (conv.positions() == 0 || conv.filters == 0) return;
  const Launch launch(ctx);
  if (conv.depth() == 0) {
    const Scratch<T> zeros(conv.positions() * conv.filters);
    std::fill_n(zeros.data(), conv.positions() * conv.filters, 0);
    return cpu::ApplyEpilogue(ctx, conv.positions(), conv.filters, 1, epilogue,
                              zeros.data(), y);
  }
  const Scratch<T> own(packed ? 0 : PackedFiltersSize<T>(ctx, conv));
  if (!packed) PackFilters(ctx, conv, w, own.data());
  ConvolveDirectly(ctx, conv, x, packed ? packed : own.data(), epilogue,
                   OutputSteps::Dense(conv), y);
}

#define DOPPIO_INSTANTIATE(T)                                 \
  template decltype(ConvolveDirectly<T>) ConvolveDirectly<T>; \
  template decltype(cpu::Convolve<T>) cpu::Convolve<T>;
DOPPIO_INSTANTIATE(float)
DOPPIO_INSTANTIATE(double)

}  // namespace doppio::kernels
