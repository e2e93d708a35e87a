#ifndef DOPPIO_OPERATORS_ATTENTION_DEFINITION_H_
#define DOPPIO_OPERATORS_ATTENTION_DEFINITION_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/attention.h"

namespace doppio::attention {

inline int64_t HeadsOf(const Shape& x) { return x.rank() < 3 ? 1 : x[-3]; }

// The arguments of Attention, and what they mean. The operator's first inputs
// must be Q, K, V and the mask.
struct Definition {
  enum class Alignment { kStart, kEnd };

  // Gradients of the outputs. Each may be none, but for `y`.
  struct Slopes {
    Value y, weights, scores;
  };

  void DescribeArguments(Schema& s);
  void ParseArguments() const;

  double ScaleFor(const Shape& q) const {
    return scale.value_or(1 / std::sqrt(std::max<int64_t>(q[-1], 1)));
  }

  // Throws unless the inputs fit together.
  static void Check(const Shapes& s);
  kernels::AttentionPlan Plan(const Shapes& s) const;

  // In other operators, which lay out all scores: Y, the weights and the
  // scores, and the gradients of the four inputs.
  Values SpellOut(Builder& b) const;
  Values SpellOutGradients(Builder& b, const Slopes& slopes) const;

  std::optional<double> scale;
  double softcap = 0;
  bool causal = false, cap_mask = false;
  Alignment align = Alignment::kStart;
};

}  // namespace doppio::attention

#endif  // DOPPIO_OPERATORS_ATTENTION_DEFINITION_H_
