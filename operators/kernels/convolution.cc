// The forward pass, as panel products.

#include "doppio/operators/kernels/convolution.h"

#include <algorithm>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/core/shape.h"
#include "doppio/operators/kernels/launch.h"
#include "doppio/operators/kernels/panel.h"
#include "doppio/operators/kernels/patches.h"
#include "doppio/operators/kernels/sliding.h"

namespace doppio::kernels {
namespace {

// A block of positions meets every panel while its inputs are in the L2 cache.
constexpr int64_t kBlockBytes = 256 << 10;
constexpr int64_t kFewestRows = 48, kMostRows = 240;
// The steps of one product, which bound the part of a panel that is in use.
constexpr int64_t kMostSteps = 512;

// The filters, cut into panels within each group.
template <class T>
struct Panels {
  struct Panel {
    int64_t group, filter, cols;
    int64_t offset, stride;  // In the packed filters.
  };

  Panels(const Context& ctx, const Convolution& convolution)
      : conv(convolution),
        kernels(PanelKernels<T>::For(ctx)),
        per_group(CeilDiv(conv.group_filters(), kernels.width)),
        group_size(CheckedMul(RoundUp(conv.group_filters(), kernels.lanes),
                              conv.depth())) {}

  int64_t count() const { return conv.groups * per_group; }
  Panel operator[](int64_t i) const {
    const int64_t group = i / per_group, first = i % per_group * kernels.width;
    const int64_t filters = conv.group_filters();
    const int64_t cols = std::min(kernels.width, filters - first);
    return {group, group * filters + first, cols,
            group * group_size + first * conv.depth(),
            RoundUp(cols, kernels.lanes)};
  }

  const Convolution& conv;
  const PanelKernels<T> kernels;
  const int64_t per_group, group_size;
};

template <class T>
void ConvolvePanels(const Context& ctx, const Convolution& conv,
                    const Patches<T>& patches, const T* packed,
                    const Epilogue<T>& epilogue, T* y) {
  const Panels<T> panels(ctx, conv);
  const int64_t positions = conv.positions(), depth = conv.depth();
  const int64_t steps = CeilDiv(depth, CeilDiv(depth, kMostSteps));
  const int64_t most_rows = std::clamp<int64_t>(
      kBlockBytes / (conv.window.channels * sizeof(T)), kFewestRows, kMostRows);

  const auto multiply = [&](int64_t first, std::span<const int64_t> corners,
                            int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const auto panel = panels[i];
      const int64_t at = first * conv.filters + panel.filter;
      PanelProduct<T> product = {
          .a = patches.data() + panel.group * conv.group_channels(),
          .rows = corners,
          .c = y + at,
          .cols = panel.cols,
          .c_stride = conv.filters,
          .epilogue = epilogue.From(at, panel.filter)};
      for (int64_t p = 0; p < depth; p += steps) {
        const int64_t count = std::min(steps, depth - p);
        const bool last = p + count == depth;
        product.steps = patches.taps().subspan(p, count);
        product.panel = packed + panel.offset + p * panel.stride;
        product.epilogue.activation = last ? epilogue.activation : Activation();
        const T* next = product.panel + count * panel.stride;
        product.ahead = {next,
                         next + (last && i + 1 == end ? 0
                                 : last ? steps * panels[i + 1].stride
                                        : std::min(steps, depth - p - count) *
                                              panel.stride)};
        panels.kernels.multiply(product);
        // Further steps add to what is there.
        product.epilogue.bias = nullptr;
        product.epilogue.residual = product.c;
      }
    }
  };

  ParallelTeam(ctx, conv.multiply_adds() / 40, [&](const Team& team) {
    // Each thread reads all of the smaller side, and its share of the larger.
    const bool by_panel =
        panels.count() % team.size == 0 &&
        depth * conv.filters > positions * conv.window.channels;
    const Team rows = by_panel ? Team() : team, cols = by_panel ? team : Team();
    const int64_t begin = rows.Begin(positions),
                  count = rows.End(positions) - begin;
    const int blocks = static_cast<int>(CeilDiv(count, most_rows));
    int64_t corners[kMostRows];
    for (Team block = {0, blocks}; block.thread < blocks; ++block.thread) {
      const int64_t first = begin + block.Begin(count);
      const std::span<int64_t> own(corners, begin + block.End(count) - first);
      patches.Corners(first, own);
      multiply(first, own, cols.Begin(panels.count()),
               cols.End(panels.count()));
    }
  });
}

}  // namespace

template <class T>
int64_t PackedFiltersSize(const Context& ctx, const Convolution& conv) {
  if (conv.is_depthwise()) return conv.filters * conv.depth();
  return CheckedMul(conv.groups, Panels<T>(ctx, conv).group_size);
}

template <class T>
void PackFilters(const Context& ctx, const Convolution& conv, const T* w,
                 T* packed) {
  const int64_t depth = conv.depth(), taps = conv.window.taps();
  if (conv.is_depthwise()) {
    return cpu::SwapLastAxes(ctx, 1, conv.filters, taps, w, packed);
  }
  const Launch launch(ctx);
  const Panels<T> panels(ctx, conv);
  const bool swaps = !conv.taps_first && taps > 1 && taps < depth;
  const auto pack = [&](int64_t begin, int64_t end) {
    const int64_t width = std::min(panels.kernels.width, conv.group_filters());
    const Scratch<T> swapped(swaps ? width * depth : 0);
    for (int64_t i = begin; i < end; ++i) {
      const auto panel = panels[i];
      const T* filters = w + panel.filter * depth;
      if (swaps) {
        cpu::SwapLastAxes(ctx.OneThread(), panel.cols, depth / taps, taps,
                          filters, swapped.data());
        filters = swapped.data();
      }
      panels.kernels.pack(Matrix<const T>{filters, panel.cols, depth}.t(),
                          packed + panel.offset);
    }
  };
  ParallelFor(ctx, panels.count(), 0.4 * depth * panels.kernels.width, pack);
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
  if (!packed) {
    PackFilters(ctx, conv, w, own.data());
    packed = own.data();
  }
  const Patches<T> patches(ctx, conv, x);
  if (conv.is_depthwise()) {
    Depthwise(ctx, patches.window(), patches.data(), packed, epilogue, y);
  } else {
    ConvolvePanels(ctx, conv, patches, packed, epilogue, y);
  }
}

#define DOPPIO_INSTANTIATE(T)                                                  \
  template int64_t PackedFiltersSize<T>(const Context&, const Convolution&);   \
  template void PackFilters(const Context&, const Convolution&, const T*, T*); \
  template void cpu::Convolve(const Context&, const Convolution&, const T*,    \
                              const T*, const T*, const Epilogue<T>&, T*);
DOPPIO_INSTANTIATE(float)
DOPPIO_INSTANTIATE(double)

}  // namespace doppio::kernels
