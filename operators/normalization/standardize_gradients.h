// The gradient rules of the operators in standardize.cc.

#ifndef DOPPIO_OPERATORS_NORMALIZATION_STANDARDIZE_GRADIENTS_H_
#define DOPPIO_OPERATORS_NORMALIZATION_STANDARDIZE_GRADIENTS_H_

#include "doppio/core/operator.h"
#include "doppio/operators/normalization/statistics.h"

namespace doppio::normalization {

// A gradient may arrive at any of the outputs.
void DifferentiateBatchNorm(const Settings& settings, GradientBuilder& g);
// Also for InstanceNorm, which has a group for each channel.
void DifferentiateGroupNorm(const Settings& settings, GradientBuilder& g);
void DifferentiateLayerNorm(const Settings& settings, GradientBuilder& g);
void DifferentiateRmsNorm(const Settings& settings, GradientBuilder& g);

// The operators SpatialBNGradient and LayerNormBackward.
void ExpandBatchNormGradient(const Settings& settings, Builder& b);
void ExpandLayerNormGradient(const Settings& settings, Builder& b);

}  // namespace doppio::normalization

#endif  // DOPPIO_OPERATORS_NORMALIZATION_STANDARDIZE_GRADIENTS_H_
