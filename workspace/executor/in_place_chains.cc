#include "doppio/workspace/executor/in_place_chains.h"

#include <algorithm>
#include <span>

namespace doppio::executor {

InPlaceChains::InPlaceChains(const Plan& plan)
    : plan_(plan), last_use_(plan.buffers.size(), Plan::kNone) {
  for (int n = 0; n < std::ssize(plan.steps); ++n) {
    const Plan::Step& step = plan.steps[n];
    for (int i = step.first_input; i < step.first_output + step.num_outputs;
         ++i) {
      if (plan.operands[i].buffer != Plan::kNone)
        last_use_[plan.operands[i].buffer] = n;
    }
  }
}

int InPlaceChains::Successor(int buffer) const {
  if (last_use_[buffer] == Plan::kNone) return Plan::kNone;
  const Plan::Step& step = plan_.steps[last_use_[buffer]];
  const std::span operands = plan_.operands;
  const auto inputs = operands.subspan(step.first_input, step.num_inputs),
             outputs = operands.subspan(step.first_output, step.num_outputs);
  if (std::ranges::count(outputs, buffer, &Plan::Operand::buffer) > 0)
    return Plan::kNone;
  for (int o = 0; o < step.num_outputs; ++o) {
    const int next = outputs[o].buffer;
    // One that is among the inputs has taken another's place already.
    bool fits = next != Plan::kNone &&
                plan_.buffers[next].bytes == plan_.buffers[buffer].bytes &&
                std::ranges::count(inputs, next, &Plan::Operand::buffer) == 0;
    for (int i = 0; fits && i < step.num_inputs; ++i) {
      // A step with no operator is a copy.
      if (inputs[i].buffer != buffer || !step.op) continue;
      fits = inputs[i].type->dtype == outputs[o].type->dtype &&
             std::ranges::count(step.op->in_place, std::pair(i, o)) > 0;
    }
    if (fits) return next;
  }
  return Plan::kNone;
}

std::vector<int> InPlaceChains::Between(int from, int to) const {
  std::vector<int> chain = {from};
  while (chain.back() != to) {
    const int next = Successor(chain.back());
    // Another result must keep its elements.
    if (next == Plan::kNone ||
        (next != to && plan_.buffers[next].kind != Plan::Buffer::Kind::kArena))
      return {};
    chain.push_back(next);
  }
  return chain;
}

}  // namespace doppio::executor
