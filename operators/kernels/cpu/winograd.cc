// Y = A' [(G w G') . (B' x B)] A, from interpolation at 0, 1, -1 and infinity,
// and for the larger tile also at 2 and -2. The sum over the channels makes
// each element of the bracket a matrix product.

#include "doppio/operators/kernels/winograd.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/core/shape.h"
#include "doppio/operators/kernels/cpu/targets.h"
#include "doppio/operators/kernels/panel.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/winograd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::image {
namespace {

using V = Vector<float>;

// a + factor b
HWY_INLINE V Plus(V a, float factor, V b) {
  return hn::MulAdd(hn::Set(Tag<float>(), factor), b, a);
}

// B' x
HWY_INLINE void Evaluate(const V (&x)[4], V (&y)[4]) {
  y[0] = x[0] - x[2];
  y[1] = x[1] + x[2];
  y[2] = x[2] - x[1];
  y[3] = x[3] - x[1];
}
HWY_INLINE void Evaluate(const V (&x)[6], V (&y)[6]) {
  const V even = Plus(x[4], -4, x[2]), odd = Plus(x[3], -4, x[1]);
  const V far_even = x[4] - x[2], far_odd = x[3] - x[1];
  y[0] = Plus(far_even, 4, x[0] - x[2]);
  y[1] = even + odd;
  y[2] = even - odd;
  y[3] = Plus(far_even, 2, far_odd);
  y[4] = Plus(far_even, -2, far_odd);
  y[5] = Plus(x[5] - x[3], -4, far_odd);
}

// A' x
HWY_INLINE void Interpolate(const V (&x)[4], V (&y)[2]) {
  y[0] = x[0] + x[1] + x[2];
  y[1] = x[1] - x[2] + x[3];
}
HWY_INLINE void Interpolate(const V (&x)[6], V (&y)[4]) {
  const V even = x[1] + x[2], odd = x[1] - x[2];
  const V far_even = x[3] + x[4], far_odd = x[3] - x[4];
  y[0] = x[0] + even + far_even;
  y[1] = Plus(odd, 2, far_odd);
  y[2] = Plus(even, 4, far_even);
  y[3] = Plus(odd, 8, far_odd) + x[5];
}

// For each pixel, the sum over its channels of (gain x)^2.
void PixelEnergies(const float* x, int64_t pixels, int64_t channels,
                   const float* gains, float* energies) {
  const Tag<float> d;
  const int64_t whole = channels / kLanes<float> * kLanes<float>;
  const FirstLanes<float> rest(channels - whole);
  for (int64_t p = 0; p < pixels; ++p, x += channels) {
    V sum = hn::Zero(d);
    for (int64_t c = 0; c < whole; c += kLanes<float>) {
      const V term = hn::LoadU(d, x + c) * hn::LoadU(d, gains + c);
      sum = hn::MulAdd(term, term, sum);
    }
    if (whole < channels) {
      const V term = rest.Load(x + whole) * rest.Load(gains + whole);
      sum = hn::MulAdd(term, term, sum);
    }
    energies[p] = hn::GetLane(hn::SumOfLanes(d, sum));
  }
}

// Writes a row of channels to each of the planes, which lie `plane` apart.
template <int kM>
void TransformInput(const Window& window, int64_t tile, const float* x,
                    float* to, int64_t plane) {
  constexpr int kSide = kM + 2;
  const WindowAxis h = window.axes[1], w = window.axes[2];
  const int64_t channels = window.channels;
  const TileCorner corner(window, kM, tile);
  const int64_t top = corner.row - h.pad, left = corner.column - w.pad;
  const int64_t first = ((corner.image * h.in + top) * w.in + left) * channels;
  uint64_t inside = 0;
  for (int i = 0; i < kSide; ++i) {
    for (int j = 0; j < kSide && top + i >= 0 && top + i < h.in; ++j) {
      inside |= uint64_t{left + j >= 0 && left + j < w.in} << (i * kSide + j);
    }
  }
  for (int64_t c = 0; c < channels; c += kLanes<float>) {
    const FirstLanes<float> lanes = LanesOf<float>(channels - c);
    V rows[kSide][kSide], in[kSide], out[kSide];
    for (int i = 0; i < kSide; ++i) {
      const int64_t line = first + i * w.in * channels + c;
      DOPPIO_UNROLL
      for (int j = 0; j < kSide; ++j) {
        in[j] = inside >> (i * kSide + j) & 1
                    ? lanes.Load(x + (line + j * channels))
                    : hn::Zero(Tag<float>());
      }
      Evaluate(in, rows[i]);
    }
    for (int j = 0; j < kSide; ++j) {
      DOPPIO_UNROLL
      for (int i = 0; i < kSide; ++i) in[i] = rows[i][j];
      Evaluate(in, out);
      DOPPIO_UNROLL
      for (int i = 0; i < kSide; ++i) {
        lanes.Store(out[i], to + (i * kSide + j) * plane + c);
      }
    }
  }
}

// From a row of `cols` filters in each plane. Y and the epilogue begin at the
// first of those filters.
template <int kM>
void TransformOutput(const Convolution& conv, int64_t tile, const float* from,
                     int64_t plane, int64_t cols,
                     const Epilogue<float> epilogue, float* y) {
  constexpr int kSide = kM + 2;
  const WindowAxis h = conv.window.axes[1], w = conv.window.axes[2];
  const TileCorner corner(conv.window, kM, tile);
  const int64_t filters = conv.filters, line = w.out * filters;
  const int64_t first =
      (corner.image * h.out + corner.row) * line + corner.column * filters;
  const int64_t height = std::min<int64_t>(kM, h.out - corner.row),
                width = std::min<int64_t>(kM, w.out - corner.column);
  for (int64_t c = 0; c < cols; c += kLanes<float>) {
    const FirstLanes<float> lanes = LanesOf<float>(cols - c);
    const LaneEpilogue<float> finish(epilogue, c, lanes);
    V rows[kSide][kM], in[kSide], out[kM];
    for (int i = 0; i < kSide; ++i) {
      DOPPIO_UNROLL
      for (int j = 0; j < kSide; ++j) {
        in[j] = lanes.Load(from + (i * kSide + j) * plane + c);
      }
      Interpolate(in, rows[i]);
    }
    for (int j = 0; j < width; ++j) {
      DOPPIO_UNROLL
      for (int i = 0; i < kSide; ++i) in[i] = rows[i][j];
      Interpolate(in, out);
      DOPPIO_UNROLL
      for (int i = 0; i < kM; ++i) {
        if (i >= height) break;
        finish.Store(out[i], lanes, y, first + i * line + j * filters + c);
      }
    }
  }
  for (int i = 0; i < height && epilogue.activation >= Activation::kTanh; ++i) {
    Saturate<float>(epilogue.activation,
                    {y + first + i * line, width, cols, filters});
  }
}

}  // namespace
}  // namespace doppio::kernels::HWY_NAMESPACE::image
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {
namespace {

// G
constexpr double kSmallG[4][3] = {
    {1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}};
constexpr double kLargeG[6][3] = {{1.0 / 4, 0, 0},
                                  {-1.0 / 6, -1.0 / 6, -1.0 / 6},
                                  {-1.0 / 6, 1.0 / 6, -1.0 / 6},
                                  {1.0 / 24, 1.0 / 12, 1.0 / 6},
                                  {1.0 / 24, -1.0 / 12, 1.0 / 6},
                                  {0, 0, 1}};

int64_t Planes(int m) { return (m + 2) * (m + 2); }

int64_t Tiles(const Window& window, int m) {
  return window.batch * CeilDiv(window.axes[1].out, m) *
         CeilDiv(window.axes[2].out, m);
}

// Writes G w G' to elements that lie `plane` apart.
void TransformFilter(int m, const float* w, int64_t tap_step, float* to,
                     int64_t plane) {
  const auto* g = m == 2 ? kSmallG : kLargeG;
  for (int i = 0; i < m + 2; ++i) {
    double row[3] = {};
    for (int t = 0; t < 9; ++t) row[t % 3] += g[i][t / 3] * w[t * tap_step];
    for (int j = 0; j < m + 2; ++j, to += plane) {
      *to = static_cast<float>(g[j][0] * row[0] + g[j][1] * row[1] +
                               g[j][2] * row[2]);
    }
  }
}

// The layout is [panel, plane, channel, filter]. A gain for each channel, the
// largest size of its weights, follows.
int64_t TransformedSize(const Context& ctx, const Convolution& conv, int m) {
  return Planes(m) * conv.window.channels *
         RoundUp(conv.filters, PanelKernels<float>::For(ctx).lanes);
}

float Gain(const Convolution& conv, const float* w, int64_t channel) {
  const int64_t channels = conv.window.channels;
  float gain = 0;
  for (int64_t f = 0; f < conv.filters; ++f, w += 9 * channels) {
    for (int t = 0; t < 9; ++t) {
      const float weight =
          w[conv.taps_first ? t * channels + channel : 9 * channel + t];
      gain = std::isnan(weight) ? INFINITY : std::max(gain, std::abs(weight));
    }
  }
  return gain;
}

// Whether no pixel that the tile reads is far larger than one of its windows.
bool IsEven(const Window& window, int m, int64_t tile, const float* energies) {
  // Nine equal pixels may then be 48 times smaller than their neighbour.
  constexpr float kMostRatio = 256;
  const WindowAxis h = window.axes[1], w = window.axes[2];
  const TileCorner corner(window, m, tile);
  const int64_t height = std::min<int64_t>(m, h.out - corner.row),
                width = std::min<int64_t>(m, w.out - corner.column);
  float triples[6][4], largest = 0;
  for (int64_t i = 0; i < height + 2; ++i) {
    const int64_t row = corner.row - h.pad + i;
    float line[6] = {};
    for (int64_t j = 0; j < width + 2 && row >= 0 && row < h.in; ++j) {
      const int64_t column = corner.column - w.pad + j;
      if (column < 0 || column >= w.in) continue;
      line[j] = energies[(corner.image * h.in + row) * w.in + column];
      if (!std::isfinite(line[j])) return false;
      largest = std::max(largest, line[j]);
    }
    for (int j = 0; j < 4; ++j)
      triples[i][j] = line[j] + line[j + 1] + line[j + 2];
  }
  for (int64_t i = 0; i < height; ++i) {
    for (int64_t j = 0; j < width; ++j) {
      const float own = triples[i][j] + triples[i + 1][j] + triples[i + 2][j];
      if (largest > kMostRatio * own) return false;
    }
  }
  return true;
}

}  // namespace

int WinogradTile(const Convolution& conv) {
  // With fewer channels the transforms cost what the products save. With fewer
  // tiles the larger filters take longer to fetch than to use.
  constexpr int64_t kFewestChannels = 32, kFewestTiles = 32;
  const auto& [d, h, w] = conv.window.axes;
  const auto fits = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (!fits(h) || !fits(w) || d.in != 1 || d.out != 1 || d.kernel != 1 ||
      d.pad != 0 || conv.groups != 1 ||
      std::min(conv.filters, conv.window.channels) < kFewestChannels) {
    return 0;
  }
  int best = 0;
  double least = 0.6 * 9 * conv.positions();
  for (const int m : {2, 4}) {
    const int64_t tiles = Tiles(conv.window, m);
    const double products = static_cast<double>(tiles) * Planes(m);
    if (tiles >= kFewestTiles && products < least) {
      best = m;
      least = products;
    }
  }
  return best;
}

int64_t WinogradFiltersSize(const Context& ctx, const Convolution& conv,
                            int m) {
  return TransformedSize(ctx, conv, m) + conv.window.channels;
}

void WinogradFilters(const Context& ctx, const Convolution& conv, int m,
                     const float* w, float* filters) {
  const Launch launch(ctx);
  const auto kernels = PanelKernels<float>::For(ctx);
  const int64_t channels = conv.window.channels;
  const int64_t padded = RoundUp(conv.filters, kernels.lanes);
  constexpr float kZero = 0;
  float* const gains = filters + TransformedSize(ctx, conv, m);
  ParallelFor(ctx, channels, 60.0 * padded, [&](int64_t begin, int64_t end) {
    for (int64_t c = begin; c < end; ++c) {
      gains[c] = Gain(conv, w, c);
      for (int64_t f = 0; f < padded; ++f) {
        const int64_t first = f - f % kernels.width;
        const int64_t stride = std::min(kernels.width, padded - first);
        const bool real = f < conv.filters;
        TransformFilter(
            m,
            real ? w + f * 9 * channels + (conv.taps_first ? c : 9 * c)
                 : &kZero,
            !real             ? 0
            : conv.taps_first ? channels
                              : 1,
            filters + first * Planes(m) * channels + c * stride + f - first,
            channels * stride);
      }
    }
  });
}

bool WinogradIsAccurate(const Context& ctx, const Convolution& conv, int m,
                        const float* x, const float* filters) {
  const Launch launch(ctx);
  const Window& window = conv.window;
  const int64_t channels = window.channels;
  const int64_t pixels = window.batch * window.axes[1].in * window.axes[2].in;
  const float* const gains = filters + TransformedSize(ctx, conv, m);
  const Scratch<float> energies(pixels);
  ParallelFor(ctx, pixels, 0.1 * channels, [&](int64_t begin, int64_t end) {
    DOPPIO_FOR_DEVICE(ctx, image::PixelEnergies)
    (x + begin * channels, end - begin, channels, gains, &energies[begin]);
  });
  std::atomic<bool> even = true;
  ParallelFor(ctx, Tiles(window, m), 60, [&](int64_t begin, int64_t end) {
    for (int64_t tile = begin; tile < end && even; ++tile) {
      if (!IsEven(window, m, tile, energies.data())) even = false;
    }
  });
  return even;
}

void WinogradConvolve(const Context& ctx, const Convolution& conv, int m,
                      const float* x, const float* filters,
                      const Epilogue<float>& epilogue, float* y) {
  const Launch launch(ctx);
  const auto kernels = PanelKernels<float>::For(ctx);
  const auto transform_input =
      m == 2 ? DOPPIO_FOR_DEVICE(ctx, image::TransformInput<2>)
             : DOPPIO_FOR_DEVICE(ctx, image::TransformInput<4>);
  const auto transform_output =
      m == 2 ? DOPPIO_FOR_DEVICE(ctx, image::TransformOutput<2>)
             : DOPPIO_FOR_DEVICE(ctx, image::TransformOutput<4>);
  const int64_t channels = conv.window.channels, planes = Planes(m);
  const int64_t tiles = Tiles(conv.window, m);
  const int64_t panels = CeilDiv(conv.filters, kernels.width);
  const int64_t size = TransformedSize(ctx, conv, m);

  // Filters that stay in the L2 cache meet a few tiles at a time. Larger ones
  // meet many, and each thread fetches only its own panels.
  constexpr int64_t kCachedFloats = 160 << 10, kFewTiles = 12, kManyTiles = 54;
  const bool cached = size <= kCachedFloats;
  const bool by_panel = !cached && panels % ctx.threads == 0;
  const int64_t most = std::min(cached ? kFewTiles : kManyTiles, tiles);
  // The odd cache line keeps the planes out of each other's cache sets.
  const int64_t row = RoundUp(channels, 16);
  const int64_t in_plane = most * row | 16,
                out_plane = most * kernels.width | 16;
  const Scratch<float> inputs((by_panel ? 1 : ctx.threads) * planes * in_plane);
  const Scratch<float> outputs(ctx.threads * planes * out_plane);
  const Scratch<int64_t> steps(channels), rows(most);
  for (int64_t c = 0; c < channels; ++c) steps[c] = c;
  for (int64_t i = 0; i < most; ++i) rows[i] = i * row;

  // These two take a share of the tiles [first, first + count), and then a
  // share of the panels.
  const auto transform = [&](const Team& team, int64_t first, int64_t count,
                             float* in) {
    for (int64_t i = team.Begin(count); i < team.End(count); ++i) {
      transform_input(conv.window, first + i, x, in + i * row, in_plane);
    }
  };
  const auto multiply = [&](const Team& cols, int64_t first, int64_t count,
                            const float* in, float* out) {
    for (int64_t p = cols.Begin(panels); p < cols.End(panels); ++p) {
      const int64_t filter = p * kernels.width;
      const int64_t width = std::min(kernels.width, conv.filters - filter);
      const int64_t panel_size = channels * RoundUp(width, kernels.lanes);
      const float* panel = filters + filter * planes * channels;
      for (int64_t k = 0; k < planes; ++k, panel += panel_size) {
        const float* next = panel + panel_size;
        kernels.multiply(
            {.a = in + k * in_plane,
             .rows = {rows.data(), rows.data() + count},
             .steps = {steps.data(), steps.data() + channels},
             .panel = panel,
             .c = out + k * out_plane,
             .cols = width,
             .c_stride = kernels.width,
             .ahead = {next,
                       next + std::min(panel_size, filters + size - next)}});
      }
      for (int64_t i = 0; i < count; ++i) {
        transform_output(conv, first + i, out + i * kernels.width, out_plane,
                         width, epilogue.From(filter, filter), y + filter);
      }
    }
  };
  const auto for_blocks = [&](int64_t begin, int64_t end, const auto& body) {
    const int64_t count = end - begin;
    const int blocks = static_cast<int>(CeilDiv(count, most));
    for (Team block = {0, blocks}; block.thread < blocks; ++block.thread)
      body(begin + block.Begin(count), block.End(count) - block.Begin(count));
  };
  const auto output_of = [&](const Team& team) {
    return outputs.data() + team.thread * planes * out_plane;
  };

  const double nanoseconds = conv.multiply_adds() / 100;
  if (by_panel) {
    return for_blocks(0, tiles, [&](int64_t first, int64_t count) {
      ParallelTeam(ctx, nanoseconds, [&](const Team& team) {
        transform(team, first, count, inputs.data());
      });
      ParallelTeam(ctx, nanoseconds, [&](const Team& team) {
        multiply(team, first, count, inputs.data(), output_of(team));
      });
    });
  }
  ParallelTeam(ctx, nanoseconds, [&](const Team& team) {
    float* const in = inputs.data() + team.thread * planes * in_plane;
    for_blocks(team.Begin(tiles), team.End(tiles),
               [&](int64_t first, int64_t count) {
                 transform(Team(), first, count, in);
                 multiply(Team(), first, count, in, output_of(team));
               });
  });
}

}  // namespace doppio::kernels
#endif
