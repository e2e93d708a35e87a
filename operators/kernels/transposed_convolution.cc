#include "doppio/operators/kernels/transposed_convolution.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/core/shape.h"
#include "doppio/operators/kernels/direct_convolution.h"
#include "doppio/operators/kernels/launch.h"

namespace doppio::kernels {
namespace {

int64_t CountPhases(const Convolution& conv) {
  const auto& [d, h, w] = conv.window.axes;
  return d.stride * h.stride * w.stride;
}

struct Phase {
  Phase(const Convolution& whole, int64_t index)
      : conv{{whole.window.batch, whole.filters},
             whole.window.channels,
             whole.groups} {
    int64_t step = whole.window.channels;
    for (int i = 2; i >= 0; --i) {
      const WindowAxis& axis = whole.window.axes[i];
      const int64_t stride = axis.stride, first_tap = index % stride;
      index /= stride;
      const int64_t taps = CeilDiv(axis.kernel - first_tap, stride);
      last_taps[i] = first_tap + (taps - 1) * stride;
      // The first input's last tap reaches this output.
      const int64_t reached = axis.Source(0, last_taps[i]);
      const int64_t first = (reached % stride + stride) % stride;
      conv.window.axes[i] = {.in = axis.out,
                             .out = CeilDiv(axis.in - first, stride),
                             .kernel = taps,
                             .dilation = axis.dilation,
                             .pad = (reached - first) / stride};
      first_output += first * step;
      steps.axes[i] = stride * step;
      step *= axis.in;
    }
    steps.image = step;
  }

  // The tap of the whole filter that is this one of the phase's. They come in
  // the opposite order.
  int64_t WholeTap(const Window& whole, int64_t tap) const {
    int64_t result = 0, scale = 1;
    for (int i = 2; i >= 0; --i) {
      const int64_t kernel = conv.window.axes[i].kernel;
      result += (last_taps[i] - tap % kernel * whole.axes[i].stride) * scale;
      tap /= kernel;
      scale *= whole.axes[i].kernel;
    }
    return result;
  }

  Convolution conv;
  std::array<int64_t, 3> last_taps;
  int64_t first_output = 0;
  OutputSteps steps;
};

// Writes the phase's filters as [filters, taps, channels].
template <class T>
void TakeFilters(const Convolution& whole, const Phase& phase, const T* w,
                 T* filters) {
  const int64_t inputs = whole.group_filters(),
                outputs = whole.group_channels();
  const int64_t taps = phase.conv.window.taps(), depth = whole.depth();
  const int64_t tap_step = whole.taps_first ? outputs : 1,
                output_step = whole.taps_first ? 1 : whole.window.taps();
  for (int64_t t = 0; t < taps; ++t) {
    const int64_t tap = phase.WholeTap(whole.window, t);
    for (int64_t f = 0; f < phase.conv.filters; ++f) {
      const T* const from = w + f / outputs * inputs * depth +
                            f % outputs * output_step + tap * tap_step;
      T* const to = filters + (f * taps + t) * inputs;
      for (int64_t c = 0; c < inputs; ++c) to[c] = from[c * depth];
    }
  }
}

}  // namespace

bool HasPhases(const Convolution& conv) {
  return conv.filters > 0 && conv.depth() > 0 &&
         std::ranges::all_of(conv.window.axes, [](const WindowAxis& axis) {
           return axis.kernel >= axis.stride &&
                  std::gcd(axis.stride, axis.dilation) == 1;
         });
}

template <class T>
int64_t PackedPhasesSize(const Context& ctx, const Convolution& conv) {
  int64_t size = 0;
  for (int64_t i = 0; i < CountPhases(conv); ++i)
    size = CheckedAdd(size, PackedFiltersSize<T>(ctx, Phase(conv, i).conv));
  return size;
}

template <class T>
void PackPhases(const Context& ctx, const Convolution& conv, const T* w,
                T* packed) {
  const Launch launch(ctx);
  const Convolution largest = Phase(conv, 0).conv;
  const int64_t size = largest.filters * largest.depth();
  ParallelFor(
      ctx, CountPhases(conv), 2.0 * size, [&](int64_t begin, int64_t end) {
        const Scratch<T> filters(size);
        T* to = packed;
        for (int64_t i = 0; i < end; ++i) {
          const Phase phase(conv, i);
          if (i >= begin) {
            TakeFilters(conv, phase, w, filters.data());
            PackFilters(ctx.OneThread(), phase.conv, filters.data(), to);
          }
          to += PackedFiltersSize<T>(ctx, phase.conv);
        }
      });
}

template <class T>
void ConvolvePhases(const Context& ctx, const Convolution& conv, const T* x,
                    const T* packed, const Epilogue<T>& epilogue, T* y) {
  const Launch launch(ctx);
  for (int64_t i = 0; i < CountPhases(conv); ++i) {
    const Phase phase(conv, i);
    if (phase.conv.positions() > 0) {
      ConvolveDirectly(ctx, phase.conv, x, packed,
                       epilogue.From(phase.first_output, 0), phase.steps,
                       y + phase.first_output);
    }
    packed += PackedFiltersSize<T>(ctx, phase.conv);
  }
}

#define DOPPIO_INSTANTIATE(T)                                 \
  template decltype(PackedPhasesSize<T>) PackedPhasesSize<T>; \
  template decltype(PackPhases<T>) PackPhases<T>;             \
  template decltype(ConvolvePhases<T>) ConvolvePhases<T>;
DOPPIO_INSTANTIATE(float)
DOPPIO_INSTANTIATE(double)

}  // namespace doppio::kernels
