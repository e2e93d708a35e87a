// Y = (X - mean) / sqrt(variance + epsilon) scale + bias, on the CPU, in float
// or double. The variance is taken about the mean, so an offset costs no
// digits.

#ifndef DOPPIO_OPERATORS_KERNELS_NORMALIZATION_H_
#define DOPPIO_OPERATORS_KERNELS_NORMALIZATION_H_

#include <cstdint>

#include "doppio/core/context.h"

namespace doppio::kernels {

// The scale and the bias have an element for each channel of each group.
struct Normalization {
  enum class Layout {
    // [batch, groups, channels, positions], with statistics for each group.
    kChannelsFirst,
    // [batch, positions, groups, channels], likewise.
    kChannelsLast,
    // [batch, channels, positions], with statistics for each position.
    kEachPosition,
  };

  Layout layout = Layout::kChannelsFirst;
  int64_t batch = 0, groups = 1, channels = 0, positions = 1;
  double epsilon = 0;
  bool centers = true;      // Otherwise the mean counts as 0.
  bool gives_root = false;  // As the spread, in place of its reciprocal.
};

// All but x and y may be null, and y may be x. The statistics of nothing are 0.
template <class T>
struct NormalizationData {
  const T *x, *scale, *bias;
  T *y, *mean = nullptr, *spread = nullptr;
};

template <class T>
void Normalize(const Context& ctx, const Normalization& plan,
               const NormalizationData<T>& data);

// For rows of `size` elements. The scale and each result may be null, and dx
// may be dy.
template <class T>
struct LayerNormGradientData {
  const T *x, *scale, *dy, *mean, *deviation;
  T *dx, *dscale, *dbias;
};

template <class T>
void LayerNormGradient(const Context& ctx, int64_t rows, int64_t size,
                       const LayerNormGradientData<T>& data);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_NORMALIZATION_H_
