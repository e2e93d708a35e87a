// Y = A' [(G w G') . (B' x B)] A, from interpolation at 0, 1, -1 and infinity,
// and for the larger tile also at 2 and -2. The sum over the channels makes
// each element of the bracket a matrix product.

#include "doppio/operators/kernels/winograd.h"

#include <algorithm>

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

// The first output of a tile.
struct Corner {
  Corner(const Window& window, int m, int64_t tile) {
    const int64_t across = gemm::CeilDiv(window.axes[2].out, m),
                  down = gemm::CeilDiv(window.axes[1].out, m);
    image = tile / across / down;
    row = tile / across % down * m;
    column = tile % across * m;
  }
  int64_t image, row, column;
};

// Writes a row of channels to each of the planes, which lie `plane` apart.
template <int kM>
void TransformInput(const Window& window, int64_t tile, const float* x,
                    float* to, int64_t plane) {
  constexpr int kSide = kM + 2;
  const WindowAxis h = window.axes[1], w = window.axes[2];
  const int64_t channels = window.channels;
  const Corner corner(window, kM, tile);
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
  const Corner corner(conv.window, kM, tile);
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
    if (tiles >= kFewestTiles && products < least) best = m, least = products;
  }
  return best;
}

// The layout is [panel, plane, channel, filter].
int64_t WinogradFiltersSize(const Context& ctx, const Convolution& conv,
                            int m) {
  return Planes(m) * conv.window.channels *
         RoundUp(conv.filters, PanelKernels<float>::For(ctx).lanes);
}

void WinogradFilters(const Context& ctx, const Convolution& conv, int m,
                     const float* w, float* filters) {
  const Launch launch(ctx);
  const auto kernels = PanelKernels<float>::For(ctx);
  const int64_t channels = conv.window.channels;
  const int64_t padded = RoundUp(conv.filters, kernels.lanes);
  constexpr float kZero = 0;
  ParallelFor(ctx, channels, 60.0 * padded, [&](int64_t begin, int64_t end) {
    for (int64_t c = begin; c < end; ++c) {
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
  const int64_t size = WinogradFiltersSize(ctx, conv, m);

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

  const auto block = [&](const Team& cols, int64_t first, int64_t count,
                         float* in, float* out) {
    for (int64_t i = cols.Begin(count); i < cols.End(count); ++i) {
      transform_input(conv.window, first + i, x, in + i * row, in_plane);
    }
    cols.Barrier();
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
    cols.Barrier();
  };

  ParallelTeam(ctx, conv.multiply_adds() / 100, [&](const Team& team) {
    const Team share = by_panel ? Team() : team;
    const int64_t begin = share.Begin(tiles), count = share.End(tiles) - begin;
    const int blocks = static_cast<int>(CeilDiv(count, most));
    for (Team part = {0, blocks}; part.thread < blocks; ++part.thread) {
      block(by_panel ? team : Team(), begin + part.Begin(count),
            part.End(count) - part.Begin(count),
            inputs.data() + share.thread * planes * in_plane,
            outputs.data() + team.thread * planes * out_plane);
    }
  });
}

}  // namespace doppio::kernels
#endif
