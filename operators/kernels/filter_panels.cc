#include "doppio/operators/kernels/filter_panels.h"

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/launch.h"

namespace doppio::kernels {

template <class T>
int64_t PackedFiltersSize(const Context& ctx, const Convolution& conv) {
  if (conv.is_depthwise()) return conv.filters * conv.depth();
  return FilterPanels<T>(ctx, conv).size();
}

template <class T>
void PackFilters(const Context& ctx, const Convolution& conv, const T* w,
                 T* packed) {
  const int64_t depth = conv.depth(), taps = conv.window.taps();
  if (conv.is_depthwise()) {
    return cpu::SwapLastAxes(ctx, 1, conv.filters, taps, w, packed);
  }
  const Launch launch(ctx);
  const FilterPanels<T> panels(ctx, conv);
  const int64_t channels = conv.group_channels();
  const bool reorders = !conv.taps_first && taps > 1 && channels > 1;
  // Rows change their order while a few channels of them are in the cache.
  const int64_t at_once = std::min(channels, CeilDiv(256, taps * 16) * 16);
  const auto pack = [&](int64_t begin, int64_t end) {
    const Scratch<T> rows(reorders ? at_once * taps * panels.width : 0);
    for (int64_t i = begin; i < end; ++i) {
      const auto [group, filter, cols, offset, stride] = panels[i];
      const T* const filters = w + filter * depth;
      if (!reorders) {
        panels.kernels.pack({filters, depth, cols, 1, depth}, packed + offset);
        continue;
      }
      for (int64_t first = 0; first < channels; first += at_once) {
        const int64_t count = std::min(at_once, channels - first);
        panels.kernels.pack(
            {filters + first * taps, count * taps, cols, 1, depth},
            rows.data());
        for (int64_t t = 0; t < taps; ++t) {
          panels.kernels.pack(
              {&rows[t * stride], count, stride, taps * stride},
              packed + offset + (t * channels + first) * stride);
        }
      }
    }
  };
  ParallelFor(ctx, panels.count(), 0.4 * depth * panels.width, pack);
}

#define DOPPIO_INSTANTIATE(T)                                   \
  template decltype(PackedFiltersSize<T>) PackedFiltersSize<T>; \
  template decltype(PackFilters<T>) PackFilters<T>;
DOPPIO_INSTANTIATE(float)
DOPPIO_INSTANTIATE(double)

}  // namespace doppio::kernels
