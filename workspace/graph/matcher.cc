#include "doppio/workspace/graph/matcher.h"

#include <algorithm>
#include <utility>

namespace doppio {

Pattern Any(std::string name, std::function<bool(Value)> accepts) {
  return {std::move(name), {}, {}, std::move(accepts)};
}

Pattern Made(std::string name, std::vector<std::string> types,
             std::vector<Pattern> inputs, std::function<bool(Value)> accepts) {
  return {std::move(name), std::move(types), std::move(inputs),
          std::move(accepts)};
}

const Node* Matcher::Producer(Value value) const {
  const int node = uses_.producer(value);
  return node < 0 ? nullptr : &graph_.nodes[node];
}

Value Matcher::Source(Value value) const {
  for (const Node* node = Producer(value);
       node && node->schema().reshapes && node->outputs[0] == value;
       node = Producer(value)) {
    value = node->inputs[0];
  }
  return value;
}

bool Matcher::IsPrivate(Value operand) const {
  const Value source = Source(operand);
  while (operand != source && uses_.num_reads(operand) == 1)
    operand = Producer(operand)->inputs[0];
  return uses_.num_reads(operand) == 1;
}

bool Matcher::Solve(std::vector<Goal> goals, Match& match,
                    const std::function<bool(const Match&)>& fits) const {
  if (goals.empty()) return !fits || fits(match);
  const auto [pattern, operand] = goals.back();
  goals.pop_back();
  if (!operand) return false;
  const Value value = Source(operand);
  if (pattern->accepts && !pattern->accepts(value)) return false;
  const auto [entry, is_new] = match.try_emplace(
      pattern->name,
      Found{value, operand, uses_.producer(value), IsPrivate(operand)});
  if (!is_new)
    return entry->second.value == value && Solve(std::move(goals), match, fits);

  const Node* node = Producer(value);
  const size_t count = pattern->inputs.size();
  if (pattern->types.empty()) {
    if (Solve(std::move(goals), match, fits)) return true;
  } else if (node && std::ranges::count(pattern->types, node->type()) > 0 &&
             node->inputs.size() >= count) {
    const bool commutes =
        count == 2 && node->inputs.size() == 2 && node->schema().commutes;
    for (size_t swap = 0; swap <= static_cast<size_t>(commutes); ++swap) {
      std::vector<Goal> more = goals;
      for (size_t i = 0; i < count; ++i)
        more.push_back({&pattern->inputs[i], node->inputs[i ^ swap]});
      if (Solve(std::move(more), match, fits)) return true;
    }
  }
  match.erase(entry);
  return false;
}

std::optional<Match> Matcher::At(
    Value value, const Pattern& pattern,
    const std::function<bool(const Match&)>& fits) const {
  const Node* node = value ? Producer(value) : nullptr;
  // Most values fail here, before anything is allocated.
  if (!node || std::ranges::count(pattern.types, node->type()) == 0)
    return std::nullopt;
  Match match;
  return Solve({{&pattern, value}}, match, fits)
             ? std::optional(std::move(match))
             : std::nullopt;
}

}  // namespace doppio
