// Each thread takes its tiles a block at a time, and its filters a panel at a
// time. It waits for no other, and reads nothing that another writes.

#include "doppio/operators/kernels/winograd.h"

#include <algorithm>
#include <span>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/core/shape.h"
#include "doppio/operators/kernels/cpu/targets.h"
#include "doppio/operators/kernels/filter_panels.h"
#include "doppio/operators/kernels/team_grid.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/winograd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/winograd_energies-inl.h"
#include "doppio/operators/kernels/cpu/winograd_planes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::winograd {
namespace {

struct Job {
  const Convolution& conv;
  const WinogradTiling tiling;
  const FilterPanels<float> panels;
  const float *x, *packed;
  const Epilogue<float>& epilogue;
  float* y;
};

// One thread's tiles and panels.
class Share {
 public:
  Share(const Job& job, const TeamGrid& grid)
      : job_(job),
        tiling_(job.tiling),
        grid_(grid),
        pixels_(job.conv.window.batch * job.conv.window.inputs()),
        most_(std::min(tiling_.TilesInBlock(), tiling_.tiles())),
        input_plane_(most_ * kDepth + Prefetcher::kLine),
        sum_plane_(RoundUp(most_ * job.panels.width, 32) + Prefetcher::kLine),
        tiles_(most_),
        energies_(pixels_ + kAtOnce + kLanes),
        inputs_(CeilDiv(tiling_.channels, kDepth) * tiling_.planes() *
                input_plane_),
        filters_(tiling_.planes() * kFilterPlane),
        sums_(tiling_.planes() * sum_plane_) {}

  void Run() {
    const int64_t begin = grid_.rows.Begin(tiling_.tiles()),
                  count = grid_.rows.End(tiling_.tiles()) - begin;
    first_panel_ = grid_.cols.Begin(job_.panels.count());
    end_panel_ = grid_.cols.End(job_.panels.count());
    if (first_panel_ == end_panel_) return;
    const int blocks = static_cast<int>(CeilDiv(count, most_));
    for (Team block = {0, blocks}; block.thread < blocks; ++block.thread) {
      block_ = {tiles_.data(),
                tiles_.data() + block.End(count) - block.Begin(count)};
      tiling_.Locate(begin + block.Begin(count), block_);
      RunBlock(block.thread + 1 < blocks);
    }
  }

 private:
  bool is_square() const { return tiling_.rows.points > 1; }
  // How often MultiplyPlane prefetches, for all the planes.
  int64_t CountProducts(int64_t stride) const {
    return tiling_.planes() *
           CeilDiv(block_.size(), RowsAtOnce(stride / kLanes));
  }

  void RunBlock(bool has_next) {
    const int64_t measured_before = measured_;
    is_even_ = IsEven();
    const auto to_planes = !is_even_     ? InputsToPlanes<0>
                           : is_square() ? InputsToPlanes<6>
                                         : InputsToPlanes<8>;
    const auto to_outputs = !is_even_     ? PlanesToOutputs<0>
                            : is_square() ? PlanesToOutputs<6>
                                          : PlanesToOutputs<8>;
    for (size_t i = 0; i < block_.size(); ++i) {
      to_planes(tiling_, block_[i], job_.x, &inputs_[i * kDepth], input_plane_);
    }
    PlanPrefetches(
        has_next ? measured_ - std::max(measured_before, block_[0].input) : 0);
    for (int64_t p = first_panel_; p < end_panel_; ++p) {
      const auto panel = job_.panels[p];
      MultiplyPanel(p);
      for (size_t i = 0; i < block_.size(); ++i) {
        to_outputs(tiling_, block_[i], &sums_[i * panel.stride], sum_plane_,
                   panel.cols, job_.conv.filters,
                   job_.epilogue.From(panel.filter, panel.filter),
                   job_.y + panel.filter);
      }
    }
    if (job_.epilogue.activation >= Activation::kTanh) Activate();
  }

  bool IsEven() {
    int64_t begin = pixels_, end = 0;
    for (const WinogradTile& tile : block_) {
      begin = std::min(begin, tile.input);
      end = std::max(end, tile.input + tiling_.reach() + 1);
    }
    begin = std::max<int64_t>(begin, 0);
    end = std::clamp(end, begin, pixels_);
    // Dilated tiles, or a new image's padding, may reach back.
    if (begin < first_measured_ || begin > measured_)
      first_measured_ = measured_ = begin;
    if (measured_ < end) {
      WriteEnergies(job_.x + measured_ * tiling_.channels, end - measured_,
                    tiling_.channels, job_.packed + job_.panels.size(),
                    &energies_[measured_]);
      measured_ = end;
    }
    return AreAlike(&energies_[begin], end - begin) ||
           std::ranges::all_of(block_, [&](const WinogradTile& tile) {
             return tiling_.IsEven(tile, energies_.data());
           });
  }

  // The products fetch the pixels that come next, and where these tiles go.
  void PlanPrefetches(int64_t next_pixels) {
    const int64_t channels = tiling_.channels, filters = job_.conv.filters;
    const int64_t calls = CountProducts(job_.panels[first_panel_].stride) *
                          CeilDiv(channels, kDepth);
    next_inputs_ = {job_.x + measured_ * channels,
                    std::min(next_pixels, pixels_ - measured_) * channels, 0, 1,
                    calls * (end_panel_ - first_panel_)};
    if (grid_.cols.size > 1) return;
    const WinogradTile& last = block_.back();
    const int64_t begin = std::max(fetched_outputs_, block_[0].output);
    fetched_outputs_ =
        last.output + (last.width - 1) * tiling_.cols.dilation +
        (last.height - 1) * tiling_.rows.dilation * tiling_.cols.out + 1;
    const float* const residual = job_.epilogue.residual;
    outputs_ = {(residual ? residual : job_.y) + begin * filters,
                (fetched_outputs_ - begin) * filters, 0, 1, calls};
  }

  void MultiplyPanel(int64_t p) {
    const auto panel = job_.panels[p];
    const int64_t channels = tiling_.channels, planes = tiling_.planes();
    for (int64_t c = 0; c < channels; c += kDepth) {
      const bool is_last = c + kDepth >= channels;
      const auto next = job_.panels[!is_last             ? p
                                    : p + 1 < end_panel_ ? p + 1
                                                         : first_panel_];
      const int64_t first = is_last ? 0 : c + kDepth;
      constexpr int64_t kCachedFloats = 64 << 10;
      if (job_.panels.size() > kCachedFloats) {
        next_filters_ = {
            job_.packed + next.offset + first * next.stride,
            std::min<int64_t>(kDepth, channels - first) * next.stride,
            channels * next.stride, job_.conv.window.taps(),
            CountProducts(panel.stride)};
      }
      const FilterBlock filters = {
          job_.packed + panel.offset + c * panel.stride,
          std::min<int64_t>(kDepth, channels - c), panel.stride,
          channels * panel.stride};
      const float* const inputs = &inputs_[c / kDepth * planes * input_plane_];
      if (is_even_) {
        MultiplyTransformed(filters, inputs, c > 0);
      } else {
        MultiplyByDefinition(filters, inputs, c > 0);
      }
    }
  }

  void MultiplyTransformed(const FilterBlock& filters, const float* inputs,
                           bool adds) {
    const int64_t taps = tiling_.cols.kernel;
    const auto transform = is_square() ? TransformSquareFilters
                           : taps <= 3 ? TransformLineFilters<3>
                           : taps <= 5 ? TransformLineFilters<5>
                                       : TransformLineFilters<7>;
    transform(filters, taps, filters_.data());
    for (int64_t i = 0; i < tiling_.planes(); ++i) {
      MultiplyPlane(inputs + i * input_plane_, &filters_[i * kFilterPlane],
                    filters, adds, &sums_[i * sum_plane_]);
    }
  }

  // The planes hold plain pixels, and each output adds up its taps.
  void MultiplyByDefinition(const FilterBlock& filters, const float* inputs,
                            bool adds) {
    const TiledAxis &rows = tiling_.rows, &cols = tiling_.cols;
    for (int64_t t = 0; t < rows.kernel * cols.kernel; ++t) {
      FilterBlock tap = filters;
      tap.w += t * filters.tap_step;
      ForFilterVectors(tap, filters_.data(),
                       [](const float* w, float* to) HWY_ATTR {
                         hn::Store(hn::LoadU(Tag(), w), Tag(), to);
                       });
      const int64_t shift = t / cols.kernel * cols.points + t % cols.kernel;
      for (int64_t o = 0; o < rows.outputs() * cols.outputs(); ++o) {
        const int64_t plane =
            o / cols.outputs() * cols.points + o % cols.outputs();
        MultiplyPlane(inputs + (plane + shift) * input_plane_, filters_.data(),
                      filters, adds || t > 0, &sums_[plane * sum_plane_]);
      }
    }
  }

  void MultiplyPlane(const float* inputs, const float* plane,
                     const FilterBlock& filters, bool adds, float* sums) {
    const int64_t vectors = filters.stride / kLanes, most = RowsAtOnce(vectors);
    for (int64_t left = block_.size(); left > 0;) {
      const int64_t rows = gemm::NextHeight(left, most);
      next_filters_.Fetch();
      next_inputs_.Fetch();
      outputs_.Fetch();
      kMultiplyRows[(vectors - 1) * kMostRows + rows - 1](
          inputs, plane, filters.depth, adds, sums);
      inputs += rows * kDepth;
      sums += rows * filters.stride;
      left -= rows;
    }
  }

  void Activate() const {
    const int64_t filters = job_.conv.filters;
    const int64_t first = job_.panels[first_panel_].filter,
                  cols =
                      std::min(end_panel_ * job_.panels.width, filters) - first;
    const int64_t step = tiling_.cols.dilation;
    for (auto tile = block_.begin(); tile != block_.end();) {
      // Tiles that follow each other in a row go together.
      const WinogradTile& left = *tile;
      int64_t width = 0;
      for (; tile != block_.end() && tile->height == left.height &&
             tile->output == left.output + width * step;
           ++tile) {
        width += tile->width;
      }
      for (int i = 0; i < left.height; ++i) {
        const int64_t at =
            left.output + i * tiling_.rows.dilation * tiling_.cols.out;
        image::ApplyActivation<float>(
            job_.epilogue.activation,
            {job_.y + at * filters + first, width, cols, step * filters});
      }
    }
  }

  const Job& job_;
  const WinogradTiling& tiling_;
  const TeamGrid grid_;
  const int64_t pixels_, most_, input_plane_, sum_plane_;
  const Scratch<WinogradTile> tiles_;
  const Scratch<float> energies_, inputs_, filters_, sums_;

  int64_t first_panel_ = 0, end_panel_ = 0;
  int64_t first_measured_ = 0, measured_ = 0;  // The energies that are known.
  int64_t fetched_outputs_ = 0;
  std::span<WinogradTile> block_;
  bool is_even_ = true;
  Prefetcher next_filters_, next_inputs_, outputs_;
};

void Convolve(const Context& ctx, const Convolution& conv, const float* x,
              const float* packed, const Epilogue<float>& epilogue, float* y) {
  const Job job = {conv, WinogradTiling(conv), {ctx, conv}, x, packed, epilogue,
                   y};
  const auto cycles = [&](int down, int across) {
    return job.tiling.Cost(
        CeilDiv(job.tiling.tiles(), down),
        std::min(CeilDiv(job.panels.count(), across) * job.panels.width,
                 conv.filters));
  };
  ParallelTeam(ctx, cycles(1, 1) / 2, [&](const Team& team) {
    Share(job, TeamGrid::Cheapest(team, cycles)).Run();
  });
}

}  // namespace
}  // namespace doppio::kernels::HWY_NAMESPACE::winograd
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

void AppendGains(const Context& ctx, const Convolution& conv, float* packed) {
  const Launch launch(ctx);
  const FilterPanels<float> panels(ctx, conv);
  const int64_t taps = conv.window.taps(), channels = conv.window.channels;
  ParallelFor(ctx, channels, 0.2 * taps * conv.filters,
              [&](int64_t begin, int64_t end) {
                DOPPIO_FOR_DEVICE(ctx, winograd::WriteGains)
                (panels, taps, channels, begin, end, packed);
              });
}

void UnpackFilters(const Context& ctx, const Convolution& conv,
                   const float* packed, float* w) {
  const Launch launch(ctx);
  const FilterPanels<float> panels(ctx, conv);
  const int64_t taps = conv.window.taps(), channels = conv.window.channels;
  for (int64_t i = 0; i < panels.count(); ++i) {
    const auto panel = panels[i];
    for (int64_t p = 0; p < taps * channels; ++p) {
      const int64_t place =
          conv.taps_first ? p : p % channels * taps + p / channels;
      for (int64_t j = 0; j < panel.cols; ++j) {
        w[(panel.filter + j) * taps * channels + place] =
            packed[panel.offset + p * panel.stride + j];
      }
    }
  }
}

void WinogradConvolve(const Context& ctx, const Convolution& conv,
                      const float* x, const float* packed,
                      const Epilogue<float>& epilogue, float* y) {
  DOPPIO_DISPATCH(ctx, winograd::Convolve)(ctx, conv, x, packed, epilogue, y);
}

}  // namespace doppio::kernels
#endif
