// The policy with its two losses, and the training that uses them.

#ifndef DOPPIO_EXAMPLES_REGISTER_ALLOCATION_LEARN_AGENT_H_
#define DOPPIO_EXAMPLES_REGISTER_ALLOCATION_LEARN_AGENT_H_

#include <deque>
#include <span>
#include <string>

#include "doppio/workspace/net.h"
#include "simulator.h"

namespace regalloc {

using doppio::layers::Model;
using Observations = std::deque<Observation>;

// One tensor for each feature, with the observations along its first axis.
doppio::NamedTensors Stack(std::span<const Observation* const> batch);

// Asks a model for one decision at a time. It sees the model's latest weights.
class Actor {
 public:
  // `output` is "action" for the likeliest slot, or "sample".
  Actor(Model& model, const std::string& output);
  int Choose(const Observation& seen);
  // Of the last sample.
  float log_prob() const {
    return *workspace_.Get("sample_log_prob").data<float>();
  }

 private:
  std::string output_;
  doppio::Workspace workspace_;
  doppio::Net net_;
};

// A new model that imitates the teacher on these observations.
Model Clone(const Observations& examples, doppio::Random random);

// A copy of the model, improved by proximal policy optimisation.
Model Improve(const Model& cloned, doppio::Random random);

}  // namespace regalloc

#endif  // DOPPIO_EXAMPLES_REGISTER_ALLOCATION_LEARN_AGENT_H_
