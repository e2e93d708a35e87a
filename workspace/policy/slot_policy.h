// A policy that picks one of several slots, by scoring each with the same small
// net. docs/policies.md is the guide.

#ifndef DOPPIO_WORKSPACE_POLICY_SLOT_POLICY_H_
#define DOPPIO_WORKSPACE_POLICY_SLOT_POLICY_H_

#include <cstdint>
#include <string>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/workspace/layers/layers.h"
#include "doppio/workspace/policy/tensor_spec.h"

namespace doppio::policy {

// Encoders, beside layers::Embedding. Each adds a last axis.

// The number itself, as a float: [..., 1].
DOPPIO_EXPORT layers::Layer Cast();
// Repeats a feature of the whole observation for each slot: [..., slots].
// Another encoder must follow.
DOPPIO_EXPORT layers::Layer Tile(int64_t slots);
// The share of the boundaries that are at most the number, and its square:
// [..., 2].
DOPPIO_EXPORT layers::Layer Quantile(const std::vector<double>& boundaries);

// The `count` values that cut the finite samples into equal parts.
DOPPIO_EXPORT std::vector<double> QuantileBoundaries(
    std::vector<double> samples, int64_t count);

struct Feature {
  TensorSpec spec;
  // It must give [outer..., slots, width].
  layers::Layer encoder = Cast();
};

struct SlotPolicyOptions {
  std::vector<Feature> features;
  // The feature, of shape [slots], that is 0 where a slot may not be picked.
  std::string mask = "mask";
  layers::Layer combiner = layers::Concatenate();
  // The widths of the ReLU layers, each of which dropout follows if it is not
  // 0.
  std::vector<int64_t> hidden = {80, 40};
  double dropout = 0;
};

// Both are [outer..., slots], and are what the Categorical operators take.
struct SlotPolicy {
  layers::Symbol logits;  // The lowest finite number where the mask is 0.
  layers::Symbol mask;
};

// Adds an input for each feature, and the policy. A run may feed other outer
// dimensions, but as many. The features' names must be free in the model. If it
// throws, what it had added until then stays.
DOPPIO_EXPORT SlotPolicy AddSlotPolicy(layers::Model& model,
                                       const SlotPolicyOptions& options,
                                       const Shape& outer = {1});

}  // namespace doppio::policy

#endif  // DOPPIO_WORKSPACE_POLICY_SLOT_POLICY_H_
