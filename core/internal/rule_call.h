#ifndef DOPPIO_CORE_INTERNAL_RULE_CALL_H_
#define DOPPIO_CORE_INTERNAL_RULE_CALL_H_

#include <functional>
#include <vector>

#include "doppio/core/builder.h"

namespace doppio::internal {

// The graph's side of a Builder: one call of an Expand or a Gradient.
struct RuleCall {
  GraphWriter& graph;
  // The operator's.
  const Values& inputs;
  Values outputs;
  const Arguments& args;

  // What Builder::Scan does. Only the workspace knows how to make a body.
  std::function<Values(const Values& carried, const Values& scanned,
                       const Values& captured, const Builder::Step& step,
                       bool reverse)>
      scan = {};

  // Of Expand: what stands for each output, or nothing if it declines.
  Values results = {};

  // For Gradient. The rule clears each flag as it deals with that port.
  Values output_grads = {}, input_grads = {};
  std::vector<bool> wanted = {}, unread = {}, unset = {};
  std::function<Value()> new_value = {};
};

}  // namespace doppio::internal

#endif  // DOPPIO_CORE_INTERNAL_RULE_CALL_H_
