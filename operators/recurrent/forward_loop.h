#ifndef DOPPIO_OPERATORS_RECURRENT_FORWARD_LOOP_H_
#define DOPPIO_OPERATORS_RECURRENT_FORWARD_LOOP_H_

#include <optional>
#include <string>
#include <vector>

#include "doppio/core/builder.h"
#include "doppio/operators/recurrent/activations.h"
#include "doppio/operators/recurrent/layer.h"

namespace doppio::recurrent {

inline constexpr int kPeepholes = kC0 + 1;
// An LSTM's third activation takes C, which `clip` does not limit.
inline constexpr int kClippedActivations = 2;

// A recurrent layer as Scans of ordinary operators.
struct ForwardLoops {
  int activations_each() const {
    return layer.is_lstm() ? 3 : layer.kind == Kind::kGru ? 2 : 1;
  }
  // The names of the layer's own, for each direction.
  std::vector<std::string> UsualActivations() const;

  // From the builder's inputs, which are the layer's and perhaps the peepholes.
  // Returns Y, h, for an LSTM c, and the gates that its gradient reads.
  Values Write(Builder& b) const;

  Layer layer = {Kind::kLstm};
  std::vector<CellActivation> activations = {};
  std::optional<double> clip = {};
  bool input_forget = false;
};

}  // namespace doppio::recurrent

#endif  // DOPPIO_OPERATORS_RECURRENT_FORWARD_LOOP_H_
