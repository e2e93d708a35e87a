// The packed form of ByteFilters, whose weights are all signed: 128 less than
// they were if they were not.
//
// A filter is cut into runs of adjacent taps, and each run into steps of four
// weights, the last of which is padded with zeros. Each group has its own
// panels of steps. Depthwise filters are packed as one group, with a step for
// each tap. After all the panels, each has a table: the sum of each filter and,
// if kAddsPairs, which steps could make a pair overflow.

#if defined(DOPPIO_OPERATORS_KERNELS_CPU_INTEGER_FILTERS_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_OPERATORS_KERNELS_CPU_INTEGER_FILTERS_INL_H_
#undef DOPPIO_OPERATORS_KERNELS_CPU_INTEGER_FILTERS_INL_H_
#else
#define DOPPIO_OPERATORS_KERNELS_CPU_INTEGER_FILTERS_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstring>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/core/shape.h"
#include "doppio/operators/kernels/cpu/bytes-inl.h"
#include "doppio/operators/kernels/integer_product.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::bytes {

struct FilterPanels {
  // A table holds int32: the sums, the number of safe steps, and then the
  // steps' numbers, with the safe ones first.
  static constexpr int kSafeSteps = kPanel, kOrder = kPanel + 1;

  explicit FilterPanels(const ByteFilters& f)
      : group_filters(f.is_depthwise() ? f.filters : f.filters / f.groups),
        group_panels(CeilDiv(group_filters, kPanel)),
        panels(group_panels * (f.is_depthwise() ? 1 : f.groups)),
        run(f.adjacent_taps * f.channels),
        run_steps(CeilDiv(run, 4)),
        steps(f.taps / f.adjacent_taps * run_steps),
        has_order(kIsX86 && !f.native),
        table_size(has_order ? kOrder + steps : kPanel) {}

  int64_t bytes() const {
    return CheckedMul(panels, CheckedMul(steps, kStepBytes) + 4 * table_size);
  }
  int64_t WeightsAt(int64_t panel) const { return panel * steps * kStepBytes; }
  int64_t TableAt(int64_t panel) const {
    return WeightsAt(panels) + panel * 4 * table_size;
  }
  int64_t FirstFilter(int64_t panel) const {
    return panel / group_panels * group_filters + panel % group_panels * kPanel;
  }
  int64_t FiltersIn(int64_t panel) const {
    return std::min<int64_t>(kPanel,
                             group_filters - panel % group_panels * kPanel);
  }

  int64_t group_filters, group_panels, panels, run, run_steps, steps;
  bool has_order;
  int64_t table_size;
};

// Where in W the first filter has each weight of each step, or -1 for padding.
inline void FindWeights(const ByteFilters& f, const FilterPanels& layout,
                        int64_t* places) {
  std::fill_n(places, 4 * layout.steps, -1);
  for (int64_t tap = 0; tap < f.taps; ++tap) {
    int64_t* const to = places + tap / f.adjacent_taps * 4 * layout.run_steps +
                        tap % f.adjacent_taps * f.channels;
    for (int64_t c = 0; c < f.channels; ++c)
      to[c] = f.filters_last ? c * f.filters : c * f.taps + tap;
  }
}

inline int64_t FilterStride(const ByteFilters& f) {
  return f.filters_last ? 1 : f.channels * f.taps;
}

// Fills a panel from `count` filters, of which w is the first.
inline void GatherSteps(const ByteFilters& f, int64_t steps,
                        const int64_t* places, const uint8_t* w, int64_t count,
                        uint8_t* to) {
  const int flip = f.is_signed ? 0 : 128;
  const int64_t stride = FilterStride(f);
  if (count < kPanel || stride != 1) std::memset(to, 0, steps * kStepBytes);
  for (int64_t s = 0; s < steps; ++s, places += 4, to += kStepBytes) {
    if (count == kPanel && stride == 1) {
      for (int j = 0; j < kPanel; j += kLanes) {
        Ints words = hn::Zero(kInts);
        for (int i = 3; i >= 0; --i) {
          words = hn::ShiftLeft<8>(words);
          if (places[i] >= 0)
            words |= LoadBytes(w + places[i] + j) ^ hn::Set(kInts, flip);
        }
        hn::StoreU(words, kInts, reinterpret_cast<int32_t*>(to) + j);
      }
      continue;
    }
    for (int i = 0; i < 4 && places[i] >= 0; ++i) {
      const uint8_t* const from = w + places[i];
      for (int64_t j = 0; j < count; ++j)
        to[4 * j + i] = from[j * stride] ^ flip;
    }
  }
}

// With unsigned inputs, two weights overflow only if they add up to more than
// 128. Few do in a trained net, and none if its range was reduced to 7 bits.
inline void FillTable(const FilterPanels& layout, const uint8_t* weights,
                      int32_t* table) {
  const Ints zero = hn::Zero(kInts);
  Ints sums[2] = {zero, zero};
  int64_t safe = 0, unsafe = layout.steps;
  for (int64_t s = 0; s < layout.steps; ++s) {
    Ints most = zero;
    for (int v = 0; v < 2; ++v, weights += kVectorBytes) {
      const Ints w = LoadWords(weights);
      const Ints low = Dot<false>(zero, hn::Set(kInts, 0x0101), w),
                 high = Dot<false>(zero, hn::Set(kInts, 0x01010000), w);
      sums[v] += low + high;
      most = hn::Max(most, hn::Max(hn::Abs(low), hn::Abs(high)));
    }
    if (!layout.has_order) continue;
    const bool is_safe = hn::AllFalse(kInts, most > hn::Set(kInts, 128));
    table[FilterPanels::kOrder + (is_safe ? safe++ : --unsafe)] = s;
  }
  hn::StoreU(sums[0], kInts, table);
  hn::StoreU(sums[1], kInts, table + kLanes);
  if (layout.has_order) table[FilterPanels::kSafeSteps] = safe;
}

inline int64_t FilterBytes(const ByteFilters& f) {
  return FilterPanels(f).bytes();
}

inline void PackFilterPanels(const Context& ctx, const ByteFilters& f,
                             const uint8_t* w, uint8_t* packed) {
  const FilterPanels layout(f);
  const Scratch<int64_t> places(4 * layout.steps);
  FindWeights(f, layout, places.data());
  ParallelFor(
      ctx, layout.panels, 0.3 * layout.steps * kStepBytes,
      [&](int64_t begin, int64_t end) {
        for (int64_t panel = begin; panel < end; ++panel) {
          uint8_t* const to = packed + layout.WeightsAt(panel);
          if (layout.steps > 0) {
            GatherSteps(f, layout.steps, places.data(),
                        w + layout.FirstFilter(panel) * FilterStride(f),
                        layout.FiltersIn(panel), to);
          }
          FillTable(layout, to,
                    reinterpret_cast<int32_t*>(packed + layout.TableAt(panel)));
        }
      });
}

inline void UnpackFilterPanels(const ByteFilters& f, const uint8_t* packed,
                               uint8_t* w) {
  const FilterPanels layout(f);
  const Scratch<int64_t> places(4 * layout.steps);
  FindWeights(f, layout, places.data());
  for (int64_t panel = 0; panel < layout.panels; ++panel) {
    const int64_t first = layout.FirstFilter(panel),
                  count = layout.FiltersIn(panel);
    for (int64_t i = 0; i < 4 * layout.steps; ++i) {
      const uint8_t* const from =
          packed + layout.WeightsAt(panel) + i / 4 * kStepBytes + i % 4;
      for (int64_t j = 0; j < count && places[i] >= 0; ++j) {
        w[(first + j) * FilterStride(f) + places[i]] =
            from[4 * j] ^ (f.is_signed ? 0 : 128);
      }
    }
  }
}

}  // namespace doppio::kernels::HWY_NAMESPACE::bytes
HWY_AFTER_NAMESPACE();

#endif  // DOPPIO_OPERATORS_KERNELS_CPU_INTEGER_FILTERS_INL_H_
