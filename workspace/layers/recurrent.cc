// LSTM, GRU and RNN as layers. The operators take the steps first, so a stack
// of them is transposed once at each end.

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/workspace/layers/layers.h"
#include "doppio/workspace/layers/weights.h"
#include "doppio/workspace/math/array_type.h"

namespace doppio::layers {
namespace {

Symbol SwapFirstAxes(Scope& s, const Symbol& x) {
  return s.Op("Transpose", {x}, {{"axes", {1, 0, 2}}});
}

struct RecurrentStack {
  bool is_lstm() const { return type == "LSTM"; }
  int states() const { return is_lstm() ? 2 : 1; }
  int64_t directions() const { return options.bidirectional ? 2 : 1; }

  Symbols operator()(Scope& s, Symbols inputs) const {
    EnforcePositive("the number of units", units);
    EnforcePositive("the number of layers", options.layers);
    DOPPIO_ENFORCE(inputs.size() <= 3,
                   "it takes X, lengths and a state, but got {} inputs",
                   inputs.size());
    inputs.resize(3);
    DOPPIO_ENFORCE(inputs[0].rank() == 3,
                   "the input must be [{}, features], but is {}",
                   options.batch_first ? "batch, steps" : "steps, batch",
                   OpenExtentsAsText(inputs[0].extents()));
    const auto reordered = [&](const Symbol& sequence) {
      return options.batch_first ? SwapFirstAxes(s, sequence) : sequence;
    };
    Symbol x = reordered(inputs[0]);
    const Symbols first = SplitState(s, inputs[2], x.extents()[1]);
    const Arguments all_args = args.With(
        {"direction", options.bidirectional ? "bidirectional" : "forward"});
    Symbols last;
    for (int64_t i = 0; i < options.layers; ++i) {
      if (i > 0 && options.dropout != 0) {
        x = s.Op("Dropout", {x}, {{"ratio", options.dropout}, {"is_test", 0}});
      }
      const std::string suffix = i == 0 ? "" : fmt::format("_{}", i + 1);
      Symbols ports = {x, Uniform(s, "W" + suffix, Features(x, 2)),
                       Uniform(s, "R" + suffix, units),
                       options.bias ? Bias(s, "B" + suffix) : Symbol(),
                       inputs[1]};
      for (int k = 0; k < states() && !first.empty(); ++k) {
        ports.push_back(first[i * states() + k]);
      }
      const Symbols results = s.Op(type, ports, all_args, 1 + states());
      x = results[0];
      last.insert(last.end(), results.begin() + 1, results.end());
    }
    const Symbol state = SwapFirstAxes(s, s.Op("Concat", last, {{"axis", 0}}));
    if (options.sequence) return {reordered(x), state};
    return {s.Op("Flatten", {SwapFirstAxes(s, last[last.size() - states()])}),
            state};
  }

  // The operators' h0 and c0, layer by layer. None if there is no state.
  Symbols SplitState(Scope& s, const Symbol& state, int64_t batch) const {
    if (state.empty()) return {};
    const int64_t count = CheckedMul(options.layers, states());
    const Extents expected = {batch, CheckedMul(count, directions()), units};
    DOPPIO_ENFORCE(math::MayMatch(state.extents(), expected),
                   "the state must be {}, but is {}",
                   OpenExtentsAsText(expected),
                   OpenExtentsAsText(state.extents()));
    return s.Op("Split", {SwapFirstAxes(s, state)}, {{"axis", 0}},
                static_cast<int>(count));
  }

  Symbol Uniform(Scope& s, const std::string& name, int64_t depth) const {
    const double limit = 1 / std::sqrt(static_cast<double>(units));
    const Shape shape = {directions(), CheckedMul(gates, units), depth};
    return s.Weights(name, "UniformFill",
                     {{"shape", shape}, {"min", -limit}, {"max", limit}});
  }

  // An LSTM's forget gate starts open, so that gradients reach the early steps.
  Symbol Bias(Scope& s, const std::string& name) const {
    const Shape shape = {directions(), 2 * gates * units};
    if (!is_lstm()) return s.Weights(name, "ConstantFill", {{"shape", shape}});
    std::vector<double> values(shape.size());
    for (int64_t d = 0; d < directions(); ++d) {
      std::fill_n(values.begin() + d * shape[1] + 2 * units, units, 1);
    }
    return s.Weights(name, "GivenTensorFill",
                     {{"shape", shape}, {"values", values}});
  }

  std::string type;
  int64_t gates, units;
  RecurrentOptions options;
  Arguments args = {};
};

}  // namespace

Layer LSTM(int64_t units, const RecurrentOptions& options) {
  return Layer("LSTM", RecurrentStack{"LSTM", 4, units, options}, 0);
}

Layer GRU(int64_t units, const RecurrentOptions& options) {
  return Layer(
      "GRU",
      RecurrentStack{"GRU", 3, units, options, {{"linear_before_reset", 1}}},
      0);
}

Layer RNN(int64_t units, const RecurrentOptions& options,
          const std::string& activation) {
  return Layer(
      "RNN",
      RecurrentStack{"RNN", 1, units, options, {{"activation", activation}}},
      0);
}

}  // namespace doppio::layers
