// Depthwise convolution. A vector holds channels, and a strip of neighbouring
// outputs stays in registers, so that each input is loaded once for all the
// taps in its row. The image is read where it lies, and its padding is zeros in
// a register.

#include <algorithm>
#include <type_traits>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/core/shape.h"
#include "doppio/operators/kernels/cpu/targets.h"
#include "doppio/operators/kernels/direct_convolution.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/depthwise.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/epilogue-inl.h"
#include "doppio/operators/kernels/cpu/gemm_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::image {
namespace {

constexpr int kStrip = gemm::kSumsInFlight;
constexpr int64_t kPaddingRow = -1;

// One line of outputs.
template <class T>
struct Line {
  WindowAxis axis;
  int64_t channels;
  const T *x, *w;
  // For each row of the kernel, where its line begins in x, or kPaddingRow.
  std::span<const int64_t> rows;
  Epilogue<T> epilogue;
  T* y;
  int64_t y_step;
};

template <class T>
HWY_INLINE void StoreStrip(const Line<T>& line, int64_t first, int64_t channel,
                           const FirstLanes<T>& lanes,
                           const Vector<T> (&sums)[1][kStrip]) {
  const LaneEpilogue<T> finish(line.epilogue, channel, lanes);
  const int64_t count = line.axis.out - first, step = line.y_step;
  T* const y = line.y;
  int64_t at = first * step + channel;
  DOPPIO_UNROLL
  for (int i = 0; i < kStrip; ++i, at += step) {
    if (i >= count) break;
    finish.Store(sums[0][i], lanes, y, at);
  }
}

// The channels [begin, end) for any window.
template <class T>
void AnyLine(const Line<T>& line, int64_t begin, int64_t end) {
  const WindowAxis axis = line.axis;
  const int64_t channels = line.channels;
  for (int64_t first = 0; first < axis.out; first += kStrip) {
    for (int64_t c = begin; c < end; c += kLanes<T>) {
      const FirstLanes<T> lanes = LanesOf<T>(end - c);
      Vector<T> sums[1][kStrip];
      gemm::SetZero<T>(sums);
      int64_t tap = c;
      for (const int64_t row : line.rows) {
        const uint64_t length = row == kPaddingRow ? 0 : axis.in;
        for (int64_t t = 0; t < axis.kernel; ++t, tap += channels) {
          const Vector<T> weight = lanes.Load(line.w + tap);
          uint64_t column = axis.Source(first, t);
          DOPPIO_UNROLL
          for (int i = 0; i < kStrip; ++i, column += axis.stride) {
            const Vector<T> v =
                column < length
                    ? lanes.Load(line.x + (row + c + column * channels))
                    : hn::Zero(Tag<T>());
            sums[0][i] = hn::MulAdd(v, weight, sums[0][i]);
          }
        }
      }
      StoreStrip(line, first, c, lanes, sums);
    }
  }
}

// The same for kTaps adjacent taps and at least a vector of channels. The last
// vector may overlap the one before it, which is faster than a mask.
template <class T, int kTaps, int kStride>
void CommonLine(const Line<T>& line, int64_t begin, int64_t end) {
  constexpr int kSpan = (kStrip - 1) * kStride + kTaps;
  const Tag<T> d;
  const int64_t channels = line.channels;
  for (int64_t first = 0; first < line.axis.out; first += kStrip) {
    const int64_t left = first * kStride - line.axis.pad;
    const auto before = [&](int64_t column) {
      return (1U << std::clamp<int64_t>(column - left, 0, kSpan)) - 1;
    };
    const unsigned columns = before(line.axis.in) & ~before(0);
    for (int64_t next = begin; next < end; next += kLanes<T>) {
      const int64_t c = std::min(next, end - kLanes<T>);
      Vector<T> sums[1][kStrip];
      gemm::SetZero<T>(sums);
      int64_t tap = c;
      for (const int64_t row : line.rows) {
        Vector<T> weights[kTaps];
        DOPPIO_UNROLL
        for (int t = 0; t < kTaps; ++t, tap += channels)
          weights[t] = hn::LoadU(d, line.w + tap);
        const unsigned inside = row == kPaddingRow ? 0 : columns;
        int64_t at = row + left * channels + c;
        DOPPIO_UNROLL
        for (int j = 0; j < kSpan; ++j, at += channels) {
          Vector<T> v = hn::Zero(d);
          if (inside >> j & 1) [[likely]]
            v = hn::LoadU(d, line.x + at);
          DOPPIO_UNROLL
          for (int t = 0; t < kTaps; ++t) {
            const int i = (j - t) / kStride;
            if (j >= t && i * kStride == j - t && i < kStrip)
              sums[0][i] = hn::MulAdd(v, weights[t], sums[0][i]);
          }
        }
      }
      StoreStrip(line, first, c, FirstLanes<T>(kLanes<T>), sums);
    }
  }
}

template <class T>
auto* LineFunction(const WindowAxis& axis, bool whole_vectors) {
  if constexpr (std::is_same_v<T, float> && kLanes<T> > 1) {
    if (whole_vectors && axis.dilation == 1 && axis.stride <= 2) {
      const bool dense = axis.stride == 1;
      if (axis.kernel == 3)
        return dense ? &CommonLine<T, 3, 1> : &CommonLine<T, 3, 2>;
      if (axis.kernel == 5)
        return dense ? &CommonLine<T, 5, 1> : &CommonLine<T, 5, 2>;
      if (axis.kernel == 7 && dense) return &CommonLine<T, 7, 1>;
    }
  }
  return &AnyLine<T>;
}

// The lines [first, last) of the channels [begin, end).
template <class T>
void DepthwiseLines(const Window& window, int64_t first, int64_t last,
                    int64_t begin, int64_t end, const T* x, const T* w,
                    const Epilogue<T>& epilogue, const OutputSteps& steps,
                    T* y) {
  const auto& [d, h, columns] = window.axes;
  // An output that is written twice would take its own value as its residual.
  const bool may_overlap = end - begin >= kLanes<T> && epilogue.residual != y;
  const auto convolve =
      LineFunction<T>(columns, may_overlap || (end - begin) % kLanes<T> == 0);
  const Scratch<int64_t> rows(d.kernel * h.kernel);
  // Lines wait for their activation until there are enough to pay for the call.
  constexpr int64_t kEnough = 2048;
  Matrix<T> waiting = {y, 0, end - begin, steps.axes[2]};
  for (int64_t n = first; n < last; ++n) {
    const int64_t plane = n / h.out, image = plane / d.out;
    int64_t* row = rows.data();
    for (int64_t i = 0; i < d.kernel; ++i) {
      const int64_t layer = d.Source(plane - image * d.out, i);
      for (int64_t j = 0; j < h.kernel; ++j) {
        const int64_t top = h.Source(n - plane * h.out, j);
        *row++ = layer < 0 || layer >= d.in || top < 0 || top >= h.in
                     ? kPaddingRow
                     : ((image * d.in + layer) * h.in + top) * columns.in *
                           window.channels;
      }
    }
    const int64_t at = steps.OfLine(window, n);
    convolve({columns,
              window.channels,
              x,
              w,
              {rows.data(), row},
              epilogue.From(at, 0),
              y + at,
              steps.axes[2]},
             begin, end);
    if (waiting.rows == 0) waiting.data = y + at + begin;
    waiting.rows += columns.out;
    if (n + 1 == last || waiting.rows * waiting.cols >= kEnough ||
        steps.OfLine(window, n + 1) != at + columns.out * steps.axes[2]) {
      Saturate<T>(epilogue.activation, waiting);
      waiting.rows = 0;
    }
  }
}

}  // namespace
}  // namespace doppio::kernels::HWY_NAMESPACE::image
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

template <class T>
void Depthwise(const Context& ctx, const Window& window, const T* x,
               const T* packed, const Epilogue<T>& epilogue,
               const OutputSteps& steps, T* y) {
  const auto convolve = DOPPIO_FOR_DEVICE(ctx, image::DepthwiseLines<T>);
  const int64_t lines = window.batch * window.lines(),
                channels = window.channels;
  // So many channels at a time, that the rows which one line shares with the
  // next are still in the L1 cache.
  constexpr int64_t kUnit = 64, kCachedBytes = 32 << 10;
  const int64_t units = std::max<int64_t>(channels / kUnit, 1);
  const int64_t row_bytes =
      (window.axes[2].in + window.axes[2].kernel) * kUnit * sizeof(T);
  const int64_t fit = kCachedBytes / row_bytes / window.axes[1].kernel;
  // If none would be, whole lines are the faster to fetch.
  const int64_t at_once = fit > 0 ? fit : units;
  const double nanoseconds = (0.1 + 0.015 * window.taps()) * channels *
                             window.batch * window.outputs();
  ParallelTeam(ctx, nanoseconds, [&](const Team& team) {
    // The threads divide the work as the products before and after it do.
    const bool by_channel =
        units >= team.size &&
        (lines < team.size || window.batch * window.outputs() < channels / 4);
    const Team down = by_channel ? Team() : team,
               across = by_channel ? team : Team();
    const int64_t last = across.End(units);
    for (int64_t unit = across.Begin(units); unit < last; unit += at_once) {
      const int64_t end = std::min(unit + at_once, last);
      convolve(window, down.Begin(lines), down.End(lines), unit * kUnit,
               end == units ? channels : end * kUnit, x, packed, epilogue,
               steps, y);
    }
  });
}

template decltype(Depthwise<float>) Depthwise<float>;
template decltype(Depthwise<double>) Depthwise<double>;

}  // namespace doppio::kernels
#endif
