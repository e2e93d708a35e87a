// Two loops serve all: Gather folds each window into its output, and Scatter
// spreads each output over its window. A rule gives them the arithmetic. Its
// arguments `in` and `out` are the offsets of a vector of channels in the input
// and the output, and `weight` in [taps, channels].

#include "doppio/operators/kernels/sliding.h"

#include <algorithm>
#include <array>
#include <limits>
#include <type_traits>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/cpu/targets.h"
#include "doppio/operators/kernels/pool.h"
#include "doppio/operators/kernels/reduce.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/sliding.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::image {
namespace {

using Tap = Stretches::Tap;

double LineNanoseconds(const Window& window) {
  return 40 + 0.1 * window.axes[2].out * window.channels *
                  std::min(window.taps(), window.inputs());
}

template <class T>
struct MaxRule {
  static constexpr T kStart = -std::numeric_limits<T>::infinity();
  HWY_INLINE Vector<T> Fold(Vector<T> most, const FirstLanes<T>& lanes,
                            int64_t in, int64_t) const {
    const Vector<T> v = lanes.Load(x + in);
    return hn::IfThenElse(hn::Or(hn::Gt(v, most), hn::IsNaN(v)), v, most);
  }
  const T* x;
};

// Gathers and scatters `v` where the maxima are, in equal parts.
template <class T>
struct MaximaRule {
  static constexpr T kStart = 0;
  // Which lanes hold their window's maximum.
  HWY_INLINE hn::Mask<Tag<T>> Holds(const FirstLanes<T>& lanes, int64_t in,
                                    Vector<T> most) const {
    return hn::Eq(lanes.Load(x + in), most);
  }
  // How many taps do. A NaN counts as one.
  template <class Taps>
  HWY_INLINE Vector<T> CountTies(const FirstLanes<T>& lanes, const Taps& taps,
                                 int64_t in, Vector<T> most) const {
    const hn::RebindToSigned<Tag<T>> integers;
    auto count = hn::Zero(integers);
    for (const Tap& tap : taps) {
      const auto holds = Holds(lanes, in + tap.offset, most);
      count = hn::Sub(count,
                      hn::BitCast(integers, hn::VecFromMask(Tag<T>(), holds)));
    }
    return hn::Max(hn::ConvertTo(Tag<T>(), count), hn::Set(Tag<T>(), 1));
  }
  HWY_INLINE Vector<T> Fold(Vector<T> sum, const FirstLanes<T>& lanes,
                            int64_t in, int64_t out) const {
    return hn::Add(sum,
                   hn::IfThenElseZero(Holds(lanes, in, lanes.Load(y + out)),
                                      lanes.Load(v + in)));
  }
  const T *x, *y, *v;
};

template <class T, class Rule>
constexpr bool kAtMaxima = std::is_same_v<Rule, MaximaRule<T>>;

template <class T>
struct AverageRule {
  static constexpr T kStart = 0;
  HWY_INLINE void Begin(const Window& window, int64_t inside) {
    factor = T{1} / (count_padding ? window.taps() : inside);
  }
  HWY_INLINE Vector<T> Fold(Vector<T> sum, const FirstLanes<T>& lanes,
                            int64_t in, int64_t) const {
    return hn::MulAdd(lanes.Load(v + in), hn::Set(Tag<T>(), factor), sum);
  }
  HWY_INLINE Vector<T> Share(Vector<T> slope, const FirstLanes<T>&,
                             int64_t) const {
    return hn::Mul(slope, hn::Set(Tag<T>(), factor));
  }
  const T* v;
  bool count_padding;
  T factor = 0;
};

template <class T>
struct WeightedRule {
  HWY_INLINE Vector<T> Share(Vector<T> slope, const FirstLanes<T>& lanes,
                             int64_t weight) const {
    return hn::Mul(slope, lanes.Load(w + weight));
  }
  const T *v, *w;
};

// kCount neighbouring windows, whose sums hide each other's latency.
template <int kCount, class T, class Rule>
HWY_INLINE void FoldWindows(const Window& window, std::span<const Tap> taps,
                            const Rule& rule, int64_t in, int64_t out, T* y) {
  // A long sum is made in parts, to keep its rounding error small.
  constexpr size_t kMostTerms = 256;
  const int64_t channels = window.channels;
  const int64_t step = window.axes[2].stride * channels;
  for (int64_t c = 0; c < channels; c += kLanes<T>) {
    const FirstLanes<T> lanes = LanesOf<T>(channels - c);
    Vector<T> sums[kCount], earlier[kCount];
    DOPPIO_UNROLL
    for (int i = 0; i < kCount; ++i) {
      sums[i] = hn::Set(Tag<T>(), Rule::kStart);
      earlier[i] = hn::Zero(Tag<T>());
    }
    for (size_t t = 0; t < taps.size();) {
      for (const size_t end = std::min(t + kMostTerms, taps.size()); t < end;
           ++t) {
        DOPPIO_UNROLL
        for (int i = 0; i < kCount; ++i) {
          sums[i] =
              rule.Fold(sums[i], lanes, in + i * step + c + taps[t].offset,
                        out + i * channels + c);
        }
      }
      if constexpr (Rule::kStart == 0) {
        DOPPIO_UNROLL
        for (int i = 0; i < kCount; ++i) {
          earlier[i] = hn::Add(earlier[i], sums[i]);
          sums[i] = hn::Zero(Tag<T>());
        }
      }
    }
    DOPPIO_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const int64_t at = out + i * channels + c;
      Vector<T> total = Rule::kStart == 0 ? earlier[i] : sums[i];
      if constexpr (kAtMaxima<T, Rule>) {
        total = hn::Div(total, rule.CountTies(lanes, taps, in + i * step + c,
                                              lanes.Load(rule.y + at)));
      }
      lanes.Store(total, y + at);
    }
  }
}

template <class T, class Rule>
void GatherLines(const Window window, int64_t begin, int64_t end, Rule rule,
                 T* y) {
  constexpr int kAtOnce = 4;
  const int64_t channels = window.channels;
  const int64_t step = window.axes[2].stride * channels;
  for (Stretches s(window, begin, end); s.Next();) {
    const std::span<const Tap> taps = s.taps;
    if constexpr (requires { &Rule::Begin; }) rule.Begin(window, taps.size());
    const int64_t in = s.input * channels, out = s.output * channels;
    int64_t i = 0;
    for (; i + kAtOnce <= s.count; i += kAtOnce) {
      FoldWindows<kAtOnce>(window, taps, rule, in + i * step,
                           out + i * channels, y);
    }
    for (; i < s.count; ++i) {
      FoldWindows<1>(window, taps, rule, in + i * step, out + i * channels, y);
    }
  }
}

template <class T, class Rule>
void Gather(const Context& ctx, const Window& window, const Rule& rule, T* y) {
  if (window.batch == 0 || window.channels == 0) return;
  ParallelFor(ctx, window.batch * window.lines(), LineNanoseconds(window),
              [&](int64_t begin, int64_t end) {
                GatherLines(window, begin, end, rule, y);
              });
}

template <size_t kCount>
HWY_INLINE std::array<Tap, kCount> FirstTaps(std::span<const Tap> taps) {
  std::array<Tap, kCount> first;
  for (size_t t = 0; t < kCount; ++t) first[t] = taps[t];
  return first;
}

// One vector of channels, from `channel` on.
template <class T, class Rule, class Taps>
HWY_INLINE void ScatterWindow(const Rule& rule, const Taps& taps,
                              const FirstLanes<T>& lanes, int64_t in,
                              int64_t out, int64_t channel, int64_t channels,
                              bool adds, T* dx) {
  Vector<T> slope = lanes.Load(rule.v + out), most = slope;
  if constexpr (kAtMaxima<T, Rule>) {
    most = lanes.Load(rule.y + out);
    slope = hn::Div(slope, rule.CountTies(lanes, taps, in, most));
  }
  for (const Tap& tap : taps) {
    const int64_t at = in + tap.offset;
    Vector<T> v;
    if constexpr (kAtMaxima<T, Rule>) {
      v = hn::IfThenElseZero(rule.Holds(lanes, at, most), slope);
    } else {
      v = rule.Share(slope, lanes, tap.index * channels + channel);
    }
    if (adds) v = hn::Add(v, lanes.Load(dx + at));
    lanes.Store(v, dx + at);
  }
}

// The channels [first, last) of one image.
template <class T, class Rule>
void ScatterImage(const Window window, int64_t image, int64_t first,
                  int64_t last, Rule rule, T* dx) {
  const int64_t channels = window.channels;
  const int64_t step = window.axes[2].stride * channels;
  const bool adds = !std::ranges::all_of(window.axes, &WindowAxis::IsTiled);
  if (adds) {
    const int64_t pixels = window.inputs();
    const bool whole = last - first == channels;
    for (int64_t i = 0; i < (whole ? 1 : pixels); ++i) {
      std::fill_n(dx + (image * pixels + i) * channels + first,
                  whole ? pixels * channels : last - first, 0);
    }
  }
  const int64_t lines = window.lines();
  for (Stretches s(window, image * lines, (image + 1) * lines); s.Next();) {
    const std::span<const Tap> taps = s.taps;
    if constexpr (requires { &Rule::Begin; }) rule.Begin(window, taps.size());
    const auto scatter = [&](const auto& own) HWY_ATTR {
      int64_t in = s.input * channels, out = s.output * channels;
      for (int64_t left = s.count; left > 0; --left) {
        for (int64_t c = first; c < last; c += kLanes<T>) {
          ScatterWindow(rule, own, LanesOf<T>(last - c), in + c, out + c, c,
                        channels, adds, dx);
        }
        in += step;
        out += channels;
      }
    };
    // The common pools keep their taps' offsets in registers.
    if constexpr (kAtMaxima<T, Rule>) {
      if (taps.size() == 4) {
        scatter(FirstTaps<4>(taps));
        continue;
      }
      if (taps.size() == 9) {
        scatter(FirstTaps<9>(taps));
        continue;
      }
    }
    scatter(taps);
  }
}

template <class T, class Rule>
void Scatter(const Context& ctx, const Window& window, const Rule& rule,
             T* dx) {
  if (window.batch == 0 || window.channels == 0) return;
  // Windows overlap, so threads share out images and channels, not lines.
  constexpr int64_t kBlock = 64;
  const int64_t blocks = gemm::CeilDiv(window.channels, kBlock);
  ParallelFor(ctx, window.batch * blocks,
              LineNanoseconds(window) * window.lines() / blocks,
              [&](int64_t begin, int64_t end) {
                for (int64_t n = begin / blocks; n * blocks < end; ++n) {
                  const int64_t first =
                      std::max<int64_t>(begin - n * blocks, 0);
                  const int64_t last = (end - n * blocks) * kBlock;
                  ScatterImage(window, n, first * kBlock,
                               std::min(last, window.channels), rule, dx);
                }
              });
}

template <class T>
void Max(const Context& ctx, const Window& window, const T* x, T* y) {
  Gather<T>(ctx, window, MaxRule<T>{x}, y);
}

template <class T>
void AtMaxima(const Context& ctx, const Window& window, bool scatter,
              const T* x, const T* y, const T* v, T* result) {
  const MaximaRule<T> rule = {x, y, v};
  if (scatter) {
    Scatter(ctx, window, rule, result);
  } else {
    Gather<T>(ctx, window, rule, result);
  }
}

template <class T>
void Average(const Context& ctx, const Window& window, bool scatter,
             bool count_padding, const T* v, T* result) {
  const AverageRule<T> rule = {v, count_padding};
  if (scatter) {
    Scatter(ctx, window, rule, result);
  } else {
    Gather<T>(ctx, window, rule, result);
  }
}

template <class T>
void Weighted(const Context& ctx, const Window& window, const T* dy, const T* w,
              T* dx) {
  Scatter(ctx, window, WeightedRule<T>{dy, w}, dx);
}

// Adds to dw the terms of some lines.
template <class T>
void CorrelateLines(const Window window, int64_t begin, int64_t end, const T* x,
                    const T* dy, T* dw) {
  const int64_t channels = window.channels;
  const int64_t step = window.axes[2].stride * channels;
  for (Stretches s(window, begin, end); s.Next();) {
    for (int64_t c = 0; c < channels; c += kLanes<T>) {
      const FirstLanes<T> lanes = LanesOf<T>(channels - c);
      const T* slopes = dy + s.output * channels + c;
      for (const Tap& tap : s.taps) {
        const T* in = x + s.input * channels + c + tap.offset;
        Vector<T> sum = hn::Zero(Tag<T>());
        for (int64_t i = 0; i < s.count; ++i) {
          sum = hn::MulAdd(lanes.Load(in + i * step),
                           lanes.Load(slopes + i * channels), sum);
        }
        T* weight = dw + tap.index * channels + c;
        lanes.Store(hn::Add(sum, lanes.Load(weight)), weight);
      }
    }
  }
}

template <class T>
void AddLines(const Window window, int64_t begin, int64_t end, int64_t width,
              const T* patches, T* x) {
  const Tag<T> d;
  const int64_t step = window.axes[2].stride * window.channels;
  const int64_t patch_size = window.taps() * width;
  for (Stretches s(window, begin, end); s.Next();) {
    const std::span<const Tap> taps = s.taps;
    // Taps that are neighbours on both sides are added as one run.
    for (size_t t = 0, next = 1; t < taps.size(); t = next++) {
      while (next < taps.size() &&
             taps[next].index == taps[next - 1].index + 1 &&
             taps[next].offset == taps[next - 1].offset + width) {
        ++next;
      }
      const int64_t length = static_cast<int64_t>(next - t) * width;
      const int64_t whole = length / kLanes<T> * kLanes<T>;
      const FirstLanes<T> rest(length - whole);
      const T* from = patches + taps[t].index * width;
      T* to = x + s.input * window.channels + taps[t].offset;
      for (int64_t i = 0; i < s.count; ++i, from += patch_size, to += step) {
        for (int64_t j = 0; j < whole; j += kLanes<T>) {
          hn::StoreU(hn::Add(hn::LoadU(d, from + j), hn::LoadU(d, to + j)), d,
                     to + j);
        }
        if (whole == length) continue;
        rest.Store(hn::Add(rest.Load(from + whole), rest.Load(to + whole)),
                   to + whole);
      }
    }
    patches += s.count * patch_size;
  }
}

}  // namespace
}  // namespace doppio::kernels::HWY_NAMESPACE::image
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

template <class T>
void cpu::MaxPool(const Context& ctx, const Window& window, const T* x, T* y) {
  DOPPIO_DISPATCH(ctx, image::Max<T>)(ctx, window, x, y);
}

template <class T>
void cpu::MaxPoolGradient(const Context& ctx, const Window& window, const T* x,
                          const T* y, const T* dy, T* dx) {
  DOPPIO_DISPATCH(ctx, image::AtMaxima<T>)(ctx, window, true, x, y, dy, dx);
}

template <class T>
void cpu::MeanAtMaxima(const Context& ctx, const Window& window, const T* x,
                       const T* y, const T* v, T* means) {
  DOPPIO_DISPATCH(ctx, image::AtMaxima<T>)(ctx, window, false, x, y, v, means);
}

template <class T>
void cpu::AveragePool(const Context& ctx, const Window& window,
                      bool count_padding, const T* x, T* y) {
  DOPPIO_DISPATCH(ctx, image::Average<T>)
  (ctx, window, false, count_padding, x, y);
}

template <class T>
void cpu::AveragePoolGradient(const Context& ctx, const Window& window,
                              bool count_padding, const T* dy, T* dx) {
  DOPPIO_DISPATCH(ctx, image::Average<T>)
  (ctx, window, true, count_padding, dy, dx);
}

template <class T>
void DepthwiseInputGradient(const Context& ctx, const Window& window,
                            const T* dy, const T* w, T* dx) {
  DOPPIO_DISPATCH(ctx, image::Weighted<T>)(ctx, window, dy, w, dx);
}

template <class T>
void DepthwiseFilterGradient(const Context& ctx, const Window& window,
                             const T* x, const T* dy, T* dw) {
  const Launch launch(ctx);
  const int64_t size = window.taps() * window.channels;
  const int64_t lines = window.batch * window.lines();
  const Scratch<T> parts(ctx.threads * size);
  std::fill_n(parts.data(), ctx.threads * size, 0);
  ParallelTeam(ctx, 0.1 * size * window.batch * window.outputs(),
               [&](const Team& team) {
                 DOPPIO_FOR_DEVICE(ctx, image::CorrelateLines<T>)
                 (window, team.Begin(lines), team.End(lines), x, dy,
                  parts.data() + team.thread * size);
               });
  cpu::Reduce(ctx, {{ctx.threads, size}, 1}, Reducer::kSum, kDTypeOf<T>,
              parts.data(), dw);
}

template <class T>
void AddPatches(const Context& ctx, const Window& window, int64_t first_line,
                int64_t end_line, int64_t width, const T* patches, T* x) {
  DOPPIO_FOR_DEVICE(ctx, image::AddLines<T>)
  (window, first_line, end_line, width, patches, x);
}

#define DOPPIO_INSTANTIATE(T)                                                 \
  template decltype(cpu::MaxPool<T>) cpu::MaxPool<T>;                         \
  template decltype(cpu::MaxPoolGradient<T>) cpu::MaxPoolGradient<T>;         \
  template decltype(cpu::MeanAtMaxima<T>) cpu::MeanAtMaxima<T>;               \
  template decltype(cpu::AveragePool<T>) cpu::AveragePool<T>;                 \
  template decltype(cpu::AveragePoolGradient<T>) cpu::AveragePoolGradient<T>; \
  template decltype(DepthwiseInputGradient<T>) DepthwiseInputGradient<T>;     \
  template decltype(DepthwiseFilterGradient<T>) DepthwiseFilterGradient<T>;   \
  template decltype(AddPatches<T>) AddPatches<T>;
DOPPIO_INSTANTIATE(float)
DOPPIO_INSTANTIATE(double)

}  // namespace doppio::kernels
#endif
