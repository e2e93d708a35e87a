// The backward pass of a convolution.

#include <algorithm>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/core/shape.h"
#include "doppio/operators/kernels/convolution.h"
#include "doppio/operators/kernels/gemm.h"
#include "doppio/operators/kernels/launch.h"
#include "doppio/operators/kernels/panel.h"
#include "doppio/operators/kernels/patches.h"
#include "doppio/operators/kernels/reduce.h"
#include "doppio/operators/kernels/sliding.h"

namespace doppio::kernels {
namespace {

// Whether W's order differs from [filters, taps, channels].
bool NeedsSwap(const Convolution& conv) {
  return !conv.taps_first && conv.window.taps() > 1 &&
         conv.group_channels() > 1;
}

// The patches' gradient is dY W. A few lines of it at a time are made in the
// cache, and added to dX.
template <class T>
void SpreadPatches(const Context& ctx, const Convolution& conv, const T* dy,
                   const T* w, T* dx) {
  constexpr int64_t kChunkBytes = 128 << 10, kFewestRows = 48;
  const Window& window = conv.window;
  const int64_t depth = conv.depth(), filters = conv.group_filters();
  const int64_t packed_size = PackedSize<T>(ctx, filters, depth);
  const Scratch<T> packed(CheckedMul(conv.groups, packed_size));
  for (int64_t g = 0; g < conv.groups; ++g) {
    Pack<T>(ctx, {w + g * filters * depth, filters, depth},
            packed.data() + g * packed_size);
  }
  const int64_t line = window.axes[2].out, lines = window.lines();
  const int64_t image_size = window.inputs() * window.channels;
  const int64_t chunk = CeilDiv(
      std::max<int64_t>(kChunkBytes / (depth * sizeof(T)), kFewestRows), line);

  const auto spread = [&](const Context& inner, int64_t begin, int64_t end) {
    const Scratch<T> patches(
        CheckedMul(std::min(chunk, (end - begin) * lines) * line, depth));
    int64_t cleared = begin;
    for (int64_t first = begin * lines; first < end * lines; first += chunk) {
      const int64_t last = std::min(first + chunk, end * lines);
      for (; cleared * lines < last; ++cleared) {
        std::fill_n(dx + cleared * image_size, image_size, 0);
      }
      const int64_t rows = (last - first) * line;
      for (int64_t g = 0; g < conv.groups; ++g) {
        cpu::Gemm<T>(
            inner, {.a = {dy + first * line * conv.filters + g * filters, rows,
                          filters, conv.filters},
                    .b = {w + g * filters * depth, filters, depth},
                    .c = {patches.data(), rows, depth},
                    .packed_b = packed.data() + g * packed_size});
        AddPatches(ctx, window, first, last, conv.group_channels(),
                   patches.data(), dx + g * conv.group_channels());
      }
    }
  };
  // Patches overlap, so each image is one thread's.
  if (window.batch < ctx.threads) return spread(ctx, 0, window.batch);
  ParallelFor(
      ctx, window.batch, conv.multiply_adds() / window.batch / 40,
      [&](int64_t begin, int64_t end) { spread(ctx.OneThread(), begin, end); });
}

// Writes the rows `taps` of patches' dY, summed over the positions [begin,
// end), into [groups, depth, group_filters].
template <class T>
void Correlate(const Context& ctx, const Convolution& conv,
               const Patches<T>& patches, const T* dy, const Team& taps,
               int64_t begin, int64_t end, T* sums) {
  constexpr int64_t kMostSteps = 256;
  const auto kernels = PanelKernels<T>::For(ctx);
  const int64_t depth = conv.depth(), filters = conv.group_filters();
  const int64_t row = taps.Begin(depth), rows = taps.End(depth) - row;
  const Scratch<T> panel(kMostSteps * kernels.width);
  int64_t corners[kMostSteps];
  // Once even with no positions, to write the zeros.
  for (int64_t first = begin; first == begin || first < end;
       first += kMostSteps) {
    const int64_t count = std::min(kMostSteps, end - first);
    const std::span<int64_t> steps(corners, count);
    patches.Corners(first, steps);
    for (int64_t g = 0; g < conv.groups; ++g) {
      for (int64_t j = 0; j < filters; j += kernels.width) {
        const int64_t cols = std::min(kernels.width, filters - j);
        const T* slopes = dy + first * conv.filters + g * filters + j;
        kernels.pack({slopes, count, cols, conv.filters}, panel.data());
        T* c = sums + (g * depth + row) * filters + j;
        kernels.multiply(
            {.a = patches.data() + g * conv.group_channels(),
             .rows = patches.taps().subspan(row, rows),
             .steps = steps,
             .panel = panel.data(),
             .c = c,
             .cols = cols,
             .c_stride = filters,
             .epilogue = {.residual = first > begin ? c : nullptr}});
      }
    }
  }
}

}  // namespace

template <class T>
void cpu::InputGradient(const Context& ctx, const Convolution& conv,
                        const T* dy, const T* w, T* dx) {
  const Window& window = conv.window;
  if (window.batch == 0 || window.channels == 0) return;
  const Launch launch(ctx);
  if (conv.multiply_adds() == 0) {
    std::fill_n(dx, window.batch * window.inputs() * window.channels, 0);
    return;
  }
  const int64_t taps = window.taps();
  const bool swaps = conv.is_depthwise() || NeedsSwap(conv);
  const Scratch<T> swapped(swaps ? conv.filters * conv.depth() : 0);
  if (conv.is_depthwise()) {
    cpu::SwapLastAxes(ctx, 1, conv.filters, taps, w, swapped.data());
    DepthwiseInputGradient(ctx, window, dy, swapped.data(), dx);
  } else if (conv.groups == 1 &&
             std::ranges::all_of(window.axes, &WindowAxis::IsPointwise)) {
    cpu::Gemm<T>(ctx, {{dy, conv.positions(), conv.filters},
                       {w, conv.filters, window.channels},
                       {dx, conv.positions(), window.channels}});
  } else {
    if (swaps) {
      cpu::SwapLastAxes(ctx, conv.filters, conv.group_channels(), taps, w,
                        swapped.data());
    }
    SpreadPatches(ctx, conv, dy, swaps ? swapped.data() : w, dx);
  }
}

template <class T>
void cpu::FilterGradient(const Context& ctx, const Convolution& conv,
                         const T* x, const T* dy, T* dw) {
  const Launch launch(ctx);
  const int64_t depth = conv.depth(), size = conv.filters * depth;
  const int64_t positions = conv.positions(), taps = conv.window.taps();
  if (conv.multiply_adds() == 0) {
    std::fill_n(dw, size, 0);
    return;
  }
  const Scratch<T> sums(size);
  if (conv.is_depthwise()) {
    DepthwiseFilterGradient(ctx, conv.window, x, dy, sums.data());
    return cpu::SwapLastAxes(ctx, 1, taps, conv.filters, sums.data(), dw);
  }

  // Threads share out the positions if a sum for each is small beside dY.
  const Patches<T> patches(ctx, conv, x);
  const bool by_position = ctx.threads > 1 && depth * ctx.threads < positions;
  const Scratch<T> parts(by_position ? ctx.threads * size : 0);
  int used = 1;
  ParallelTeam(ctx, conv.multiply_adds() / 40, [&](const Team& team) {
    if (team.thread == 0 && by_position) used = team.size;
    if (by_position && team.size > 1) {
      Correlate(ctx, conv, patches, dy, Team(), team.Begin(positions),
                team.End(positions), parts.data() + team.thread * size);
    } else {
      Correlate(ctx, conv, patches, dy, team, 0, positions, sums.data());
    }
  });
  if (used > 1) {
    cpu::Reduce(ctx, {{used, size}, 1}, Reducer::kSum, kDTypeOf<T>,
                parts.data(), sums.data());
  }
  const Scratch<T> swapped(NeedsSwap(conv) ? size : 0);
  cpu::SwapLastAxes(ctx, conv.groups, depth, conv.group_filters(), sums.data(),
                    NeedsSwap(conv) ? swapped.data() : dw);
  if (NeedsSwap(conv)) {
    cpu::SwapLastAxes(ctx, conv.filters, taps, conv.group_channels(),
                      swapped.data(), dw);
  }
}

#define DOPPIO_INSTANTIATE(T)                                     \
  template decltype(cpu::InputGradient<T>) cpu::InputGradient<T>; \
  template decltype(cpu::FilterGradient<T>) cpu::FilterGradient<T>;
DOPPIO_INSTANTIATE(float)
DOPPIO_INSTANTIATE(double)

}  // namespace doppio::kernels
