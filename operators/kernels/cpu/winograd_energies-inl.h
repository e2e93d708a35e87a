// Measures pixels, to find the tiles that Winograd's algorithm would not
// compute accurately.

#if defined(DOPPIO_OPERATORS_KERNELS_CPU_WINOGRAD_ENERGIES_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_OPERATORS_KERNELS_CPU_WINOGRAD_ENERGIES_INL_H_
#undef DOPPIO_OPERATORS_KERNELS_CPU_WINOGRAD_ENERGIES_INL_H_
#else
#define DOPPIO_OPERATORS_KERNELS_CPU_WINOGRAD_ENERGIES_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cmath>

#include "doppio/operators/kernels/cpu/winograd_planes-inl.h"
#include "doppio/operators/kernels/filter_panels.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::winograd {

// For the channels [begin, end), after the panels.
inline void WriteGains(const FilterPanels<float>& panels, int64_t taps,
                       int64_t channels, int64_t begin, int64_t end,
                       float* packed) {
  // As integers, NaN is the largest of all.
  const hn::RebindToSigned<Tag> bits;
  float* const gains = packed + panels.size();
  std::fill(gains + begin, gains + end, 0);
  for (int64_t i = 0; i < panels.count(); ++i) {
    const auto panel = panels[i];
    for (int64_t c = begin; c < end; ++c) {
      auto most = hn::BitCast(bits, hn::Set(Tag(), gains[c]));
      for (int64_t t = 0; t < taps; ++t) {
        const float* const row =
            packed + panel.offset + (t * channels + c) * panel.stride;
        for (int64_t j = 0; j < panel.stride; j += kLanes)
          most = hn::Max(most,
                         hn::BitCast(bits, hn::Abs(hn::LoadU(Tag(), row + j))));
      }
      gains[c] = hn::GetLane(hn::BitCast(Tag(), hn::MaxOfLanes(bits, most)));
    }
  }
}

inline constexpr int kAtOnce = 8;

// For each pixel, the sum over its channels of (gain x)^2. It may write a
// vector and kAtOnce more than those.
inline void WriteEnergies(const float* x, int64_t pixels, int64_t channels,
                          const float* gains, float* energies) {
  for (int64_t p = 0; p < pixels; p += kAtOnce) {
    V sums[1][kAtOnce];
    gemm::SetZero<float>(sums);
    for (int64_t c = 0; c < channels; c += kLanes) {
      const Lanes lanes = image::LanesOf<float>(channels - c);
      const V gain = lanes.Load(gains + c);
      DOPPIO_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        const V term =
            gain * lanes.Load(x + std::min(p + i, pixels - 1) * channels + c);
        sums[0][i] = hn::MulAdd(term, term, sums[0][i]);
      }
    }
    gemm::SumLanes<float>(sums[0], energies + p);
  }
}

// Whether all are finite, and none is far larger than another.
inline bool AreAlike(const float* energies, int64_t count) {
  if (count < kLanes) return false;
  const Tag d;
  V least = hn::LoadU(d, energies), most = least, total = least;
  for (int64_t i = 0; i < count; i += kLanes) {
    const V v = hn::LoadU(d, energies + std::min(i, count - kLanes));
    least = hn::Min(least, v);
    most = hn::Max(most, v);
    total = total + v;
  }
  return std::isfinite(hn::GetLane(hn::SumOfLanes(d, total))) &&
         hn::GetLane(hn::MaxOfLanes(d, most)) <=
             WinogradTiling::kMostEnergyRatio *
                 hn::GetLane(hn::MinOfLanes(d, least));
}

}  // namespace doppio::kernels::HWY_NAMESPACE::winograd
HWY_AFTER_NAMESPACE();

#endif  // DOPPIO_OPERATORS_KERNELS_CPU_WINOGRAD_ENERGIES_INL_H_
