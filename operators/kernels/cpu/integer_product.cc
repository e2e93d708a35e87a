// Tiles multiply the bytes as they are, and zero points come off afterwards:
//   sum (x - a) (w - b) = sum x w - a sum w - b sum (x - a).
// A thread copies the pixels that some rows need, with their padding and in the
// type that Dot takes. Each panel then passes over those rows.

#include "doppio/operators/kernels/integer_product.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/byte_panels.h"
#include "doppio/operators/kernels/cpu/targets.h"
#include "doppio/operators/kernels/padded_images.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/integer_product.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/bytes-inl.h"
#include "doppio/operators/kernels/cpu/epilogue-inl.h"
#include "doppio/operators/kernels/cpu/integer_filters-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::bytes {
namespace {

// Loads limit a tile, and it needs the fewest for its products when it is
// nearly square. So with registers enough it takes two panels. Adding pairs
// needs two more registers, and has an order of steps for each panel.
template <bool kNative>
constexpr int kMostPanels = kHasManyRegisters && !kAddsPairs<kNative> ? 2 : 1;
template <bool kNative>
constexpr int kMostRows = kLanes == 1           ? 3
                          : kAddsPairs<kNative> ? 5
                                                : 6;

// What the tiles of those panels share. A tile's result is [rows, kWidth].
struct PanelWork {
  static constexpr int kWidth = 2 * kPanel;

  const uint8_t* x;        // At the panel's first channel.
  const int64_t* offsets;  // Of each step's input, from a row's.
  const uint8_t* weights;
  const int32_t* table;
  int64_t steps, first_filter, filters;
  // What a later tile will read, and how much more for each step.
  uintptr_t ahead;
  int64_t ahead_step;
  // By filter: what a sum starts from, and the weights' zero point.
  alignas(kVectorBytes) int32_t starts[kWidth], zeros[kWidth];
};

template <bool kNative, int kRows, int kVectors>
HWY_INLINE void AddStep(const uint8_t* const (&rows)[kRows], int64_t offset,
                        const Ints (&w)[kVectors],
                        Ints (&sums)[kRows][kVectors]) {
  DOPPIO_UNROLL
  for (int i = 0; i < kRows; ++i) {
    const Ints four = BroadcastWord(rows[i] + offset);
    DOPPIO_UNROLL
    for (int v = 0; v < kVectors; ++v)
      sums[i][v] = Dot<kNative>(sums[i][v], four, w[v]);
  }
}

template <bool kNative, int kPanels, int kRows>
HWY_NOINLINE void IntegerTile(const PanelWork& work, const int64_t* windows,
                              int32_t* result) {
  constexpr int kVectors = 2 * kPanels;
  const uint8_t* rows[kRows];
  Ints sums[kRows][kVectors];
  DOPPIO_UNROLL
  for (int i = 0; i < kRows; ++i) {
    rows[i] = work.x + windows[i];
    DOPPIO_UNROLL
    for (int v = 0; v < kVectors; ++v)
      sums[i][v] = hn::Load(kInts, work.starts + v * kLanes);
  }
  uintptr_t ahead = work.ahead;
  const uint8_t* w = work.weights;
  if constexpr (kAddsPairs<kNative>) {
    const int32_t* step = work.table + FilterPanels::kOrder;
    const int32_t *const unsafe = step + work.table[FilterPanels::kSafeSteps],
                         *const end = step + work.steps;
    for (; step != unsafe; ++step, ahead += work.ahead_step) {
      PrefetchToL2(ahead);
      const uint8_t* const at = w + int64_t{*step} * kStepBytes;
      AddStep<kNative>(rows, work.offsets[*step],
                       {LoadWords(at), LoadWords(at + kVectorBytes)}, sums);
    }
    // These take one weight of each pair at a time.
    for (int64_t i = 0; i < 2 * (end - step); ++i) {
      const uint8_t* const at = w + int64_t{step[i / 2]} * kStepBytes;
      const Ints half = hn::Set(kInts, i % 2 ? ~0x00ff00ff : 0x00ff00ff);
      AddStep<kNative>(
          rows, work.offsets[step[i / 2]],
          {LoadWords(at) & half, LoadWords(at + kVectorBytes) & half}, sums);
    }
  } else {
    const int64_t apart = work.steps * kStepBytes;
    for (const int64_t *offset = work.offsets, *const end = offset + work.steps;
         offset != end; ++offset, w += kStepBytes, ahead += work.ahead_step) {
      PrefetchToL2(ahead);
      Ints weights[kVectors];
      DOPPIO_UNROLL
      for (int v = 0; v < kVectors; ++v)
        weights[v] = LoadWords(w + v / 2 * apart + v % 2 * kVectorBytes);
      AddStep<kNative>(rows, *offset, weights, sums);
    }
  }
  DOPPIO_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) {
    hn::Store(
        sums[i / kVectors][i % kVectors], kInts,
        result + i / kVectors * PanelWork::kWidth + i % kVectors * kLanes);
  }
}

template <bool kNative, int kRows = kMostRows<kNative>>
HWY_INLINE void IntegerTileOf(int64_t rows, const PanelWork& work,
                              const int64_t* windows, int32_t* result) {
  if constexpr (kRows > 1) {
    if (rows < kRows)
      return IntegerTileOf<kNative, kRows - 1>(rows, work, windows, result);
  }
  if (work.filters > kPanel)
    return IntegerTile<kNative, kMostPanels<kNative>, kRows>(work, windows,
                                                             result);
  IntegerTile<kNative, 1, kRows>(work, windows, result);
}

int PanelsInTile(const ByteFilters& f) {
  return f.is_depthwise() ? 1
         : f.native       ? kMostPanels<kMayBeNative>
                          : kMostPanels<false>;
}

// Each lane has its own input, so the weights' zero points come off here.
void DepthwiseTile(int64_t count, const PanelWork& work, const int64_t* windows,
                   int32_t* result) {
  constexpr int kRows = 4;
  for (int64_t first = 0; first < count; first += kRows) {
    const uint8_t* rows[kRows];
    Ints sums[kRows][2];
    DOPPIO_UNROLL
    for (int i = 0; i < kRows; ++i) {
      rows[i] = work.x + windows[std::min(first + i, count - 1)];
      sums[i][0] = hn::Load(kInts, work.starts);
      sums[i][1] = hn::Load(kInts, work.starts + kLanes);
    }
    for (int64_t tap = 0; tap < work.steps; ++tap) {
      DOPPIO_UNROLL
      for (int v = 0; v < 2; ++v) {
        const Ints low =
            LoadWords(work.weights + tap * kStepBytes + v * kVectorBytes);
        const Ints w = hn::ShiftRight<24>(hn::ShiftLeft<24>(low)) -
                       hn::Load(kInts, work.zeros + v * kLanes);
        DOPPIO_UNROLL
        for (int i = 0; i < kRows; ++i) {
          sums[i][v] += MultiplyShorts(
              LoadBytes(rows[i] + work.offsets[tap] + v * kLanes), w);
        }
      }
    }
    DOPPIO_UNROLL
    for (int i = 0; i < 2 * kRows; ++i)
      hn::Store(sums[i / 2][i % 2], kInts,
                result + (first + i / 2) * PanelWork::kWidth + i % 2 * kLanes);
  }
}

// Turns a panel's sums into results.
class Finisher {
 public:
  Finisher(const IntegerProduct& p, int64_t filters, int64_t first,
           int64_t count)
      : p_(p), filters_(filters), first_(first), count_(count) {
    if (p.type == DType::kInt32) return;
    // Bytes count in steps of their scale.
    const Floats unit =
        hn::Set(kFloats, p.type == DType::kFloat32 ? 1 : 1 / p.y_scale.scale);
    for (int64_t j = 0; j < count; j += kLanes) {
      const auto lanes = LanesFor(count - j);
      const Floats scales = p.scale.is_one
                                ? hn::Set(kFloats, *p.scale.data)
                                : lanes.Load(p.scale.data + first + j);
      hn::Store(scales * unit, kFloats, scales_ + j);
      hn::Store(
          p.bias ? lanes.Load(p.bias + first + j) * unit : hn::Zero(kFloats),
          kFloats, biases_ + j);
    }
  }

  HWY_INLINE void Write(int64_t row, int64_t rows, const int32_t* sums) const {
    const int64_t stride = filters_;
    const bool relu = p_.activation == Activation::kRelu;
    for (int64_t j = 0; j < count_; j += kLanes) {
      const int64_t first = row * stride + first_ + j, left = count_ - j;
      const auto sums_at = [&](int64_t i) HWY_ATTR {
        return hn::Load(kInts, sums + i * PanelWork::kWidth + j);
      };
      if (p_.type == DType::kInt32) {
        int32_t* const y = static_cast<int32_t*>(p_.y) + first;
        for (int64_t i = 0; i < rows; ++i)
          LanesFor<int32_t>(left).Store(sums_at(i), y + i * stride);
        continue;
      }
      const Floats scale = hn::Load(kFloats, scales_ + j),
                   bias = hn::Load(kFloats, biases_ + j);
      const auto real_at = [&](int64_t i) HWY_ATTR {
        return hn::MulAdd(hn::ConvertTo(kFloats, sums_at(i)), scale, bias);
      };
      if (p_.type != DType::kFloat32) {
        const Rounder rounder(p_.y_scale, relu);
        uint8_t* const y = static_cast<uint8_t*>(p_.y) + first;
        for (int64_t i = 0; i < rows; ++i)
          StoreBytes(rounder(real_at(i)), y + i * stride, left);
        continue;
      }
      const auto lanes = LanesFor(left);
      float* const y = static_cast<float*>(p_.y) + first;
      const float* const residual = p_.residual;
      for (int64_t i = 0; i < rows; ++i) {
        Floats v = real_at(i);
        if (residual) v += lanes.Load(residual + first + i * stride);
        lanes.Store(relu ? vmath::Relu(kFloats, v) : v, y + i * stride);
      }
    }
  }

 private:
  const IntegerProduct& p_;
  int64_t filters_, first_, count_;
  alignas(kVectorBytes) float scales_[PanelWork::kWidth],
      biases_[PanelWork::kWidth];
};

// One thread's part of a product.
class ByteMultiplier {
 public:
  ByteMultiplier(const Window& window, const ByteFilters& f,
                 const IntegerProduct& p)
      : window_(window),
        f_(f),
        p_(p),
        layout_(f),
        images_(window),
        is_signed_(kIsArm && !f.is_depthwise()),
        flip_(p.x_scale.is_signed == is_signed_ ? 0 : 128),
        x_zero_(p.x_scale.unsigned_zero() - (is_signed_ ? 128 : 0)),
        reach_(images_.TapOffset(f.taps - 1) + 1),
        offsets_(layout_.steps) {
    for (int64_t tap = 0, s = 0; s < layout_.steps; tap += f.adjacent_taps) {
      const int64_t run = images_.TapOffset(tap) * window.channels;
      for (int64_t i = 0; i < layout_.run; i += 4) offsets_[s++] = run + i;
    }
  }

  void Run(const PanelShare& share) const {
    // The pixels should stay in the L2 cache, but outnumber those that the next
    // rows need again.
    constexpr int64_t kCachedBytes = 128 << 10;
    const int64_t all = share.end_row - share.first_row;
    const int64_t most = std::max(
        reach_, std::clamp<int64_t>(
                    kCachedBytes / (window_.channels + f_.filters), 64, 1024));
    const int64_t rows = CeilDiv(all, CeilDiv(all, most));
    for (int64_t row = share.first_row; row < share.end_row; row += rows)
      RunRows(share, row, std::min(rows, share.end_row - row));
  }

 private:
  HWY_NOINLINE void RunRows(const PanelShare& share, int64_t row,
                            int64_t rows) const {
    const int64_t channels = window_.channels;
    const Scratch<int64_t> windows(rows);
    images_.FindWindows(row, rows, windows.data());
    const int64_t begin = windows[0], end = windows[rows - 1] + reach_;
    for (int64_t i = 0; i < rows; ++i)
      windows[i] = (windows[i] - begin) * channels;
    // A step, or a vector of channels, may read on beyond the last pixel.
    const bool copies = images_.has_padding() || flip_ || layout_.run % 4 != 0;
    const Scratch<uint8_t> copy(copies ? (end - begin) * channels + kPanel + 4
                                       : 0);
    if (copies) CopyPixels(begin, end, copy.data());
    const uint8_t* const x = copies ? copy.data() : p_.x + begin * channels;

    const Scratch<int32_t> row_sums(rows);
    int64_t summed_group = -1;
    for (int64_t panel = share.first_panel; panel < share.end_panel;) {
      const int64_t group = panel / layout_.group_panels,
                    next = std::min({panel + PanelsInTile(f_), share.end_panel,
                                     (group + 1) * layout_.group_panels});
      PanelWork work;
      work.x = x + (f_.is_depthwise() ? panel * kPanel : group * f_.channels);
      const bool has_zeros = Begin(panel, next, work) && !f_.is_depthwise();
      if (has_zeros && std::exchange(summed_group, group) != group) {
        for (int64_t i = 0; i < rows; ++i)
          row_sums[i] = CentredSum(work.x + windows[i]);
      }
      RunPanels(work, row, rows, windows.data(),
                has_zeros ? row_sums.data() : nullptr);
      panel = next;
    }
    if (p_.type != DType::kFloat32) return;
    const int64_t first = layout_.FirstFilter(share.first_panel),
                  last = layout_.FirstFilter(share.end_panel - 1) +
                         layout_.FiltersIn(share.end_panel - 1);
    image::ApplyActivation<float>(
        p_.activation, {static_cast<float*>(p_.y) + row * f_.filters + first,
                        rows, last - first, f_.filters});
  }

  void CopyPixels(int64_t begin, int64_t end, uint8_t* copy) const {
    const int64_t channels = window_.channels;
    images_.ForEachStretch(
        begin, end, [&](int64_t pixel, int64_t count, int64_t source) HWY_ATTR {
          uint8_t* HWY_RESTRICT const to = copy + (pixel - begin) * channels;
          const int64_t bytes = count * channels;
          if (source < 0) {
            std::memset(to, x_zero_, bytes);
            return;
          }
          const uint8_t* const from = p_.x + source * channels;
          const uint8_t flip = flip_;
          for (int64_t i = 0; i < bytes; ++i) to[i] = from[i] ^ flip;
        });
    std::memset(copy + (end - begin) * channels, 0, kPanel + 4);
  }

  // Of a row's inputs less their zero point. It wraps around.
  int32_t CentredSum(const uint8_t* x) const {
    const uint8_t flip = is_signed_ ? 128 : 0;
    uint32_t sum = -f_.taps * f_.channels * p_.x_scale.unsigned_zero();
    for (int64_t s = 0; s < layout_.steps; s += layout_.run_steps) {
      const uint8_t* const run = x + offsets_[s];
      for (int64_t i = 0; i < layout_.run; ++i) sum += run[i] ^ flip;
    }
    return static_cast<int32_t>(sum);
  }

  // Returns whether any of these panels' packed weights has a zero point.
  bool Begin(int64_t panel, int64_t end, PanelWork& work) const {
    work.offsets = offsets_.data();
    work.weights = p_.packed + layout_.WeightsAt(panel);
    work.table =
        reinterpret_cast<const int32_t*>(p_.packed + layout_.TableAt(panel));
    work.steps = layout_.steps;
    const int64_t first = layout_.FirstFilter(panel),
                  count =
                      (end - 1 - panel) * kPanel + layout_.FiltersIn(end - 1);
    work.first_filter = first;
    work.filters = count;
    const Ints none = hn::Zero(kInts);
    bool has_zeros = false;
    for (int j = 0; j < (end - panel) * kPanel; j += kLanes) {
      Ints zeros = none, starts = none;
      if (j < count) {
        if (const auto& [given, is_one] = p_.w_zero; given) {
          zeros = is_one ? hn::Set(kInts, *given)
                         : LoadBytes(given + first + j, count - j);
        }
        zeros = hn::IfThenElseZero(
            hn::FirstN(kInts, std::min<int64_t>(count - j, kLanes)),
            (zeros ^ hn::Set(kInts, f_.is_signed ? 128 : 0)) -
                hn::Set(kInts, 128));
        if (p_.sum_bias)
          starts = LanesFor<int32_t>(count - j).Load(p_.sum_bias + first + j);
      }
      Ints sums = hn::LoadU(
          kInts, work.table + j / kPanel * layout_.table_size + j % kPanel);
      if (f_.is_depthwise()) sums -= zeros * hn::Set(kInts, f_.taps);
      hn::Store(starts - sums * hn::Set(kInts, x_zero_), kInts,
                work.starts + j);
      hn::Store(zeros, kInts, work.zeros + j);
      has_zeros |= !hn::AllTrue(kInts, zeros == none);
    }
    return has_zeros;
  }

  void RunPanels(PanelWork& work, int64_t row, int64_t rows,
                 const int64_t* windows, const int32_t* row_sums) const {
    constexpr int kDepthwiseRows = 16;
    const Finisher finisher(p_, f_.filters, work.first_filter, work.filters);
    // A short tile would wait on its few sums, so all are nearly alike.
    const int64_t tiles = CeilDiv(rows, f_.is_depthwise() ? kDepthwiseRows
                                        : f_.native ? kMostRows<kMayBeNative>
                                                    : kMostRows<false>);
    const int64_t least = rows / tiles, taller = rows % tiles;
    const int64_t panels = CeilDiv(work.filters, kPanel);
    work.ahead = AddressOf(work.weights) + layout_.WeightsAt(panels);
    work.ahead_step = CeilDiv(panels * kStepBytes, tiles);
    alignas(kVectorBytes) int32_t sums[kDepthwiseRows * PanelWork::kWidth];
    for (int64_t tile = 0, i = 0; tile < tiles; ++tile) {
      const int64_t count = least + (tile < taller);
      if (f_.is_depthwise()) {
        DepthwiseTile(count, work, windows + i, sums);
      } else if (f_.native) {
        IntegerTileOf<kMayBeNative>(count, work, windows + i, sums);
      } else {
        IntegerTileOf<false>(count, work, windows + i, sums);
      }
      for (int64_t k = 0; row_sums && k < count; ++k) {
        for (int64_t j = 0; j < work.filters; j += kLanes) {
          int32_t* const sum = sums + k * PanelWork::kWidth + j;
          const Ints excess =
              hn::Load(kInts, work.zeros + j) * hn::Set(kInts, row_sums[i + k]);
          hn::Store(hn::Load(kInts, sum) - excess, kInts, sum);
        }
      }
      finisher.Write(row + i, count, sums);
      work.ahead += work.ahead_step * work.steps;
      i += count;
    }
  }

  const Window& window_;
  const ByteFilters& f_;
  const IntegerProduct& p_;
  const FilterPanels layout_;
  const PaddedImages images_;
  // Of the inputs as the tiles read them.
  const bool is_signed_;
  const int flip_, x_zero_;
  const int64_t reach_;  // The pixels from a window's first to its last.
  const Scratch<int64_t> offsets_;
};

}  // namespace

void MultiplyByFilters(const Context& ctx, const Window& window,
                       const ByteFilters& f, const IntegerProduct& p) {
  const int64_t rows = window.batch * window.outputs();
  if (rows == 0 || f.filters == 0) return;
  const FilterPanels layout(f);
  const double each = (0.04 + 0.004 * rows) * 4 * layout.steps + 0.2 * rows;
  ParallelTeam(ctx, each * f.filters, [&](const Team& team) {
    const int unit = PanelsInTile(f);
    PanelShare share(team, rows, CeilDiv(layout.panels, unit),
                     1.0 / f.taps / unit, 8);
    share.first_panel = std::min(share.first_panel * unit, layout.panels);
    share.end_panel = std::min(share.end_panel * unit, layout.panels);
    if (!share.empty()) ByteMultiplier(window, f, p).Run(share);
  });
}

}  // namespace doppio::kernels::HWY_NAMESPACE::bytes
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

ByteFilters FiltersFor(const Window& window, int64_t filters, int64_t groups) {
  const WindowAxis& width = window.axes[2];
  return {filters, groups, window.channels / groups, window.taps(),
          groups == 1 && width.dilation == 1 ? width.kernel : 1};
}

int64_t PackedFilterBytes(const Context& ctx, const ByteFilters& filters) {
  return DOPPIO_FOR_DEVICE(ctx, bytes::FilterBytes)(filters);
}

void PackByteFilters(const Context& ctx, const ByteFilters& filters,
                     const void* w, void* packed) {
  DOPPIO_DISPATCH(ctx, bytes::PackFilterPanels)
  (ctx, filters, static_cast<const uint8_t*>(w), static_cast<uint8_t*>(packed));
}

void UnpackByteFilters(const Context& ctx, const ByteFilters& filters,
                       const void* packed, void* w) {
  DOPPIO_DISPATCH(ctx, bytes::UnpackFilterPanels)
  (filters, static_cast<const uint8_t*>(packed), static_cast<uint8_t*>(w));
}

void MultiplyBytes(const Context& ctx, const Window& window,
                   const ByteFilters& filters, const IntegerProduct& product) {
  DOPPIO_DISPATCH(ctx, bytes::MultiplyByFilters)(ctx, window, filters, product);
}

}  // namespace doppio::kernels
#endif
