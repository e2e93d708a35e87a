// Depthwise convolution. A vector holds channels, and a strip of neighbouring
// outputs stays in registers, so that each input is loaded once for all the
// taps in its row. The image is read where it lies, with no padded copy.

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
  const T* zeros;  // A pixel of padding.
  // For each row of the kernel, where its line begins in x, or kPaddingRow.
  std::span<const int64_t> rows;
  Epilogue<T> epilogue;
  T* y;
  int64_t y_step;
};

// Each part of the epilogue is tested once for the whole strip.
template <class T>
HWY_INLINE void StoreStrip(const Line<T>& line, int64_t first, int64_t channel,
                           const FirstLanes<T>& lanes,
                           Vector<T> (&sums)[1][kStrip]) {
  const int64_t count = line.axis.out - first, step = line.y_step;
  const int64_t at = first * step + channel;
  const LaneEpilogue<T> finish(line.epilogue, channel, lanes);
  DOPPIO_UNROLL
  for (Vector<T>& sum : sums[0]) sum = finish.Affine(sum);
  if (const T* const residual = line.epilogue.residual) {
    DOPPIO_UNROLL
    for (int i = 0; i < kStrip; ++i) {
      const int64_t place = at + std::min<int64_t>(i, count - 1) * step;
      sums[0][i] = hn::Add(sums[0][i], lanes.Load(residual + place));
    }
  }
  if (line.epilogue.activation == Activation::kRelu) {
    DOPPIO_UNROLL
    for (Vector<T>& sum : sums[0]) sum = vmath::Relu(Tag<T>(), sum);
  }
  T* y = line.y + at;
  DOPPIO_UNROLL
  for (int i = 0; i < kStrip; ++i, y += step) {
    lanes.Store(sums[0][i], y);
    if (i + 1 == count) break;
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

// A strip of windows with kTaps adjacent taps in each row. It finds the pixels
// of row i through `pixels`: at an edge each has its own pointer, and elsewhere
// only the first. The last vector of channels may overlap the one before it,
// which is faster than a mask.
template <class T, int kTaps, int kStride, bool kAtEdge>
HWY_NOINLINE void CommonStrip(const Line<T>& line, const T* const* pixels,
                              int64_t first, int64_t begin, int64_t end) {
  constexpr int kSpan = (kStrip - 1) * kStride + kTaps;
  const Tag<T> d;
  const int64_t channels = line.channels;
  const T* const zeros = line.zeros;
  const T* const* const last =
      pixels + line.rows.size() * (kAtEdge ? kSpan : 1);
  for (int64_t next = begin; next < end; next += kLanes<T>) {
    const int64_t c = std::min(next, end - kLanes<T>);
    Vector<T> sums[1][kStrip];
    gemm::SetZero<T>(sums);
    const T* w = line.w + c;
    const T* const* row = pixels;
    do {
      Vector<T> weights[kTaps];
      DOPPIO_UNROLL
      for (int t = 0; t < kTaps; ++t, w += channels)
        weights[t] = hn::LoadU(d, w);
      const int64_t step = *row == zeros ? 0 : channels;
      const T* x = *row + c;
      DOPPIO_UNROLL
      for (int j = 0; j < kSpan; ++j, x += step) {
        const Vector<T> v =
            gemm::LoadOnce(gemm::AllLanes<T>(), kAtEdge ? row[j] + c : x);
        DOPPIO_UNROLL
        for (int t = 0; t < kTaps; ++t) {
          const int i = (j - t) / kStride;
          if (j >= t && i * kStride == j - t && i < kStrip)
            sums[0][i] = hn::MulAdd(v, weights[t], sums[0][i]);
        }
      }
      row += kAtEdge ? kSpan : 1;
    } while (row != last);
    StoreStrip(line, first, c, FirstLanes<T>(kLanes<T>), sums);
  }
}

// As AnyLine, for such windows and at least a vector of channels.
constexpr size_t kMostCommonRows = 32;
template <class T, int kTaps, int kStride>
void CommonLine(const Line<T>& line, int64_t begin, int64_t end) {
  constexpr int kSpan = (kStrip - 1) * kStride + kTaps;
  const int64_t channels = line.channels, length = line.axis.in;
  const T* pixels[kMostCommonRows * kSpan];
  for (int64_t first = 0; first < line.axis.out; first += kStrip) {
    const int64_t left = first * kStride - line.axis.pad;
    const T** pixel = pixels;
    if (left >= 0 && left + kSpan <= length) {
      for (const int64_t row : line.rows)
        *pixel++ =
            row == kPaddingRow ? line.zeros : line.x + row + left * channels;
      CommonStrip<T, kTaps, kStride, false>(line, pixels, first, begin, end);
      continue;
    }
    const int64_t low = std::clamp<int64_t>(-left, 0, kSpan),
                  high = std::clamp<int64_t>(length - left, low, kSpan);
    for (const int64_t row : line.rows) {
      std::fill_n(pixel, kSpan, line.zeros);
      for (int64_t j = low; j < high && row != kPaddingRow; ++j)
        pixel[j] = line.x + (row + (left + j) * channels);
      pixel += kSpan;
    }
    CommonStrip<T, kTaps, kStride, true>(line, pixels, first, begin, end);
  }
}

template <class T>
auto* LineFunction(const WindowAxis& axis, size_t rows, bool whole_vectors) {
  if constexpr (std::is_same_v<T, float> && kLanes<T> > 1) {
    if (whole_vectors && rows <= kMostCommonRows && axis.dilation == 1 &&
        axis.stride <= 2) {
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

// For each row of the kernel, writes where a line of outputs finds it in x.
void LocateRows(const Window& window, int64_t line, int64_t* rows) {
  const auto& [d, h, w] = window.axes;
  const int64_t plane = line / h.out, image = plane / d.out;
  for (int64_t i = 0; i < d.kernel; ++i) {
    const int64_t layer = d.Source(plane - image * d.out, i);
    for (int64_t j = 0; j < h.kernel; ++j) {
      const int64_t row = h.Source(line - plane * h.out, j);
      *rows++ =
          layer < 0 || layer >= d.in || row < 0 || row >= h.in
              ? kPaddingRow
              : ((image * d.in + layer) * h.in + row) * w.in * window.channels;
    }
  }
}

// The lines [first, last) of the channels [begin, end).
template <class T>
void DepthwiseLines(const Window& window, int64_t first, int64_t last,
                    int64_t begin, int64_t end, const T* x, const T* w,
                    const Epilogue<T>& epilogue, const OutputSteps& steps,
                    T* y) {
  const WindowAxis& axis = window.axes[2];
  const int64_t height = window.axes[0].kernel * window.axes[1].kernel;
  // An output that is written twice would take its own value as its residual.
  const bool may_overlap = end - begin >= kLanes<T> && epilogue.residual != y;
  const auto convolve = LineFunction<T>(
      axis, height, may_overlap || (end - begin) % kLanes<T> == 0);
  const Scratch<int64_t> rows(height);
  const Scratch<T> zeros(window.channels);
  std::fill(zeros.data() + begin, zeros.data() + end, 0);
  for (int64_t line = first; line < last; ++line) {
    const int64_t at = steps.OfLine(window, line);
    LocateRows(window, line, rows.data());
    convolve({axis, window.channels, x, w, zeros.data(),
              std::span(rows.data(), height), epilogue.From(at, 0), y + at,
              steps.axes[2]},
             begin, end);
    ApplyActivation<T>(epilogue.activation,
                       {y + at + begin, axis.out, end - begin, steps.axes[2]});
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
  constexpr int64_t kUnit = 32;
  const int64_t units = std::max<int64_t>(channels / kUnit, 1);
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
    convolve(
        window, down.Begin(lines), down.End(lines), across.Begin(units) * kUnit,
        last == units ? channels : last * kUnit, x, packed, epilogue, steps, y);
  });
}

template decltype(Depthwise<float>) Depthwise<float>;
template decltype(Depthwise<double>) Depthwise<double>;

}  // namespace doppio::kernels
#endif
