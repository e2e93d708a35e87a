#include "doppio/workspace/graph/matcher.h"

#include <algorithm>
#include <utility>

namespace doppio {
namespace {

constexpr std::string_view kReshapers[] = {
    "Alias",   "AlignAt",      "Copy",    "EnsureLike", "ExpandDims",
    "Flatten", "FlattenToVec", "Reshape", "ResizeLike", "Squeeze"};
constexpr std::string_view kCommutative[] = {
    "Add", "DotProduct", "L1Distance",        "Max", "Mean",
    "Min", "Mul",        "SquaredL2Distance", "Sum"};

std::vector<const Node*> Addresses(const std::vector<Node>& nodes) {
  std::vector<const Node*> addresses;
  addresses.reserve(nodes.size());
  for (const Node& node : nodes) addresses.push_back(&node);
  return addresses;
}

}  // namespace

Pattern Any(std::string name, std::function<bool(Value)> accepts) {
  return {std::move(name), {}, {}, std::move(accepts)};
}

Pattern Made(std::string name, std::vector<std::string> types,
             std::vector<Pattern> inputs, std::function<bool(Value)> accepts) {
  return {std::move(name), std::move(types), std::move(inputs),
          std::move(accepts)};
}

Matcher::Matcher(const Graph& graph, const std::function<bool(Value)>& kept)
    : Matcher(Addresses(graph.nodes), graph.num_values(), kept) {}

Matcher::Matcher(std::vector<const Node*> nodes, int num_values,
                 const std::function<bool(Value)>& kept)
    : nodes_(std::move(nodes)),
      producers_(num_values, -1),
      readers_(num_values),
      sources_(num_values),
      unshared_(num_values) {
  for (const Node* node : nodes_) {
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      if (node->inputs[i] && !node->kind->schema.input(i).Is(kShapeOnly))
        ++readers_[node->inputs[i].id];
    }
  }
  for (int id = 0; id < num_values; ++id) {
    sources_[id] = {id};
    unshared_[id] = readers_[id] == 1 && !kept({id});
  }
  for (size_t n = 0; n < nodes_.size(); ++n) {
    const Node& node = *nodes_[n];
    for (const Value output : node.outputs) {
      if (output) producers_[output.id] = static_cast<int>(n);
    }
    if (std::ranges::count(kReshapers, node.type()) == 0 || !node.outputs[0])
      continue;
    const int from = node.inputs[0].id, to = node.outputs[0].id;
    sources_[to] = sources_[from];
    unshared_[to] = unshared_[to] && unshared_[from];
  }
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
      Found{value, operand, producers_[value.id], unshared_[operand.id]});
  if (!is_new)
    return entry->second.value == value && Solve(std::move(goals), match, fits);

  const Node* node = Producer(value);
  const size_t count = pattern->inputs.size();
  if (pattern->types.empty()) {
    if (Solve(std::move(goals), match, fits)) return true;
  } else if (node && std::ranges::count(pattern->types, node->type()) > 0 &&
             node->inputs.size() >= count) {
    const bool commutes = count == 2 && node->inputs.size() == 2 &&
                          std::ranges::count(kCommutative, node->type()) > 0;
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
