#include "doppio/operators/kernels/patches.h"

#include <algorithm>

#include "doppio/core/parallel.h"
#include "doppio/core/shape.h"
#include "doppio/operators/kernels/launch.h"

namespace doppio::kernels {
namespace {

int64_t Span(const WindowAxis& axis) {
  return axis.Source(axis.out - 1, axis.kernel - 1) + axis.pad + 1;
}

// Whether the windows laid end to end are shorter than the padded axis, as with
// a wide stride or dilation. The copy then holds them that way.
bool IsSparse(const WindowAxis& axis) {
  return Span(axis) / axis.kernel > axis.out;
}

Window OverCopy(Window window) {
  for (WindowAxis& axis : window.axes) {
    axis = IsSparse(axis) ? WindowAxis{axis.out * axis.kernel, axis.out,
                                       axis.kernel, axis.kernel}
                          : WindowAxis{Span(axis), axis.out, axis.kernel,
                                       axis.stride, axis.dilation};
  }
  return window;
}

int64_t InputSize(const Window& window) {
  const auto& [d, h, w] = window.axes;
  return Shape{window.batch, d.in, h.in, w.in, window.channels}.size();
}

// Where in the input an index of the copy comes from, or -1.
int64_t SourceOf(const WindowAxis& axis, int64_t index) {
  const int64_t source =
      IsSparse(axis) ? axis.Source(index / axis.kernel, index % axis.kernel)
                     : index - axis.pad;
  return source >= 0 && source < axis.in ? source : -1;
}

template <class T>
void CopyLine(const WindowAxis& axis, int64_t length, int64_t channels,
              const T* from, T* to) {
  if (!IsSparse(axis)) {
    // Negative padding skips the first inputs.
    const int64_t begin = std::clamp<int64_t>(axis.pad, 0, length),
                  end = std::clamp(axis.pad + axis.in, begin, length);
    from += std::max<int64_t>(-axis.pad, 0) * channels;
    std::fill_n(to, begin * channels, 0);
    std::copy_n(from, (end - begin) * channels, to + begin * channels);
    std::fill(to + end * channels, to + length * channels, 0);
    return;
  }
  for (int64_t i = 0; i < length; ++i, to += channels) {
    const int64_t source = SourceOf(axis, i);
    if (source < 0) {
      std::fill_n(to, channels, 0);
    } else {
      std::copy_n(from + source * channels, channels, to);
    }
  }
}

template <class T>
void Pad(const Context& ctx, const Window& from, const Window& to, const T* x,
         T* copy) {
  const int64_t layers = to.axes[0].in, rows = to.axes[1].in;
  const int64_t line_size = to.axes[2].in * to.channels;
  const auto copy_lines = [&](int64_t begin, int64_t end) {
    const auto& [d, h, w] = from.axes;
    for (int64_t line = begin; line < end; ++line) {
      const int64_t plane = line / rows, layer = SourceOf(d, plane % layers),
                    row = SourceOf(h, line % rows);
      T* out = copy + line * line_size;
      if (layer < 0 || row < 0) {
        std::fill_n(out, line_size, 0);
        continue;
      }
      const int64_t source = (plane / layers * d.in + layer) * h.in + row;
      CopyLine(w, to.axes[2].in, to.channels, x + source * w.in * to.channels,
               out);
    }
  };
  ParallelFor(ctx, to.batch * layers * rows, 30 + 0.25 * line_size, copy_lines);
}

}  // namespace

template <class T>
Patches<T>::Patches(const Context& ctx, const Convolution& conv, const T* x)
    : padded_(std::ranges::any_of(conv.window.axes, &WindowAxis::IsPadded)),
      window_(padded_ ? OverCopy(conv.window) : conv.window),
      copy_(padded_ ? InputSize(window_) : 0),
      table_(conv.depth()),
      data_(padded_ ? copy_.data() : x),
      taps_(table_.data(), conv.depth()) {
  if (padded_) Pad(ctx, conv.window, window_, x, copy_.data());
  const auto& [d, h, w] = window_.axes;
  const int64_t channels = conv.group_channels();
  adjacent_taps_ =
      conv.groups == 1 && w.dilation == 1 ? w.kernel * channels : channels;
  int64_t* tap = table_.data();
  for (int64_t i = 0; i < d.kernel; ++i) {
    for (int64_t j = 0; j < h.kernel; ++j) {
      for (int64_t k = 0; k < w.kernel; ++k) {
        const int64_t position =
            (d.Source(0, i) * h.in + h.Source(0, j)) * w.in + w.Source(0, k);
        const int64_t first = position * window_.channels;
#pragma omp simd
        for (int64_t c = 0; c < channels; ++c) tap[c] = first + c;
        tap += channels;
      }
    }
  }
}

template <class T>
void Patches<T>::Corners(int64_t first, std::span<int64_t> corners) const {
  const auto& [d, h, w] = window_.axes;
  int64_t column = first % w.out, row = first / w.out % h.out;
  int64_t layer = first / (w.out * h.out) % d.out;
  int64_t image = first / window_.outputs();
  const int64_t step = w.stride * window_.channels;
  for (auto corner = corners.begin(); corner != corners.end(); column = 0) {
    const int64_t line =
        (image * d.in + layer * d.stride) * h.in + row * h.stride;
    const auto end =
        corner + std::min<int64_t>(w.out - column, corners.end() - corner);
    for (int64_t at = line * w.in * window_.channels + column * step;
         corner != end; at += step) {
      *corner++ = at;
    }
    if (++row == h.out) {
      row = 0;
      ++layer;
    }
    if (layer == d.out) {
      layer = 0;
      ++image;
    }
  }
}

template class Patches<float>;
template class Patches<double>;

template <class T>
void cpu::ImagePatches(const Context& ctx, const Convolution& conv, const T* x,
                       T* y) {
  const Launch launch(ctx);
  const Patches<T> patches(ctx, conv, x);
  const int64_t depth = conv.depth(), columns = conv.groups * depth;
  const int64_t channels = conv.group_channels(), taps = conv.window.taps();
  const Scratch<int64_t> offsets(columns);
  for (int64_t g = 0; g < conv.groups; ++g) {
    for (int64_t p = 0; p < depth; ++p) {
      const int64_t weight =
          conv.taps_first ? p : p % channels * taps + p / channels;
      offsets[g * depth + weight] = g * channels + patches.taps()[p];
    }
  }
  ParallelFor(ctx, conv.positions(), 0.6 * columns,
              [&](int64_t begin, int64_t end) {
                const Scratch<int64_t> corners(end - begin);
                patches.Corners(
                    begin, {corners.data(), corners.data() + (end - begin)});
                T* out = y + begin * columns;
                for (int64_t i = 0; i < end - begin; ++i) {
                  const T* corner = patches.data() + corners[i];
                  for (int64_t j = 0; j < columns; ++j)
                    *out++ = corner[offsets[j]];
                }
              });
}

template decltype(cpu::ImagePatches<float>) cpu::ImagePatches<float>;
template decltype(cpu::ImagePatches<double>) cpu::ImagePatches<double>;

}  // namespace doppio::kernels
