// Most operators need no rule here. Their own is tried twice, with different
// stand-ins for what varies, and what comes out the same both times is known.
// Those with a rule are the ones where that would fail or mislead.

#include "doppio/workspace/onnx/extent_inference.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "doppio/core/error.h"
#include "doppio/workspace/onnx/node_probe.h"

namespace doppio::onnx {
namespace {

constexpr int64_t kMostKnownElements = 64;
// A shape rule may make tables as long as an axis.
constexpr int64_t kLongestProbedAxis = 1 << 20;

using Knowns = std::vector<const PartlyKnown*>;  // Null where left out.

bool IsWhole(const Ints& extents) {
  return std::ranges::count(extents, kOpen) == 0;
}

bool HasAllElements(const PartlyKnown& x) {
  return !x.elements.empty() && std::ranges::none_of(x.elements, [](double e) {
    return std::isnan(e);
  });
}

// Far enough below the limits that sums do not overflow.
int64_t AsExtent(double element) {
  return element >= 0 && element < 0x1p40 ? static_cast<int64_t>(element)
                                          : kOpen;
}

Ints Broadcast(Ints a, Ints b) {
  if (a.size() < b.size()) a.swap(b);
  b.insert(b.begin(), a.size() - b.size(), 1);
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] == 1 || (a[i] == kOpen && b[i] != 1)) a[i] = b[i];
  }
  return a;
}

// A list of integers that is an argument, or else an input.
std::vector<double> ListOf(const Node& node, std::string_view name,
                           const Knowns& inputs, size_t input) {
  if (input < inputs.size() && inputs[input]) return inputs[input]->elements;
  const Argument* const given = node.args.Find(name);
  if (!given) return {};
  return {given->ints().begin(), given->ints().end()};
}

Ints Joined(const Node& node, const Knowns& inputs) {
  const int64_t axis = node.Int("axis");
  Ints y = inputs[0]->extents;
  for (const PartlyKnown* x : std::span(inputs).subspan(1)) {
    if (x->extents.size() != y.size()) return {};
    for (int64_t i = 0; i < std::ssize(y); ++i) {
      const int64_t extent = x->extents[i];
      y[i] = i != axis ? std::max(y[i], extent)
             : std::min(y[i], extent) == kOpen
                 ? kOpen
                 : AsExtent(static_cast<double>(y[i]) +
                            static_cast<double>(extent));
    }
  }
  return y;
}

Ints Sliced(const Node& node, const Knowns& inputs) {
  const std::vector<double> starts = ListOf(node, "starts", inputs, 1),
                            ends = ListOf(node, "ends", inputs, 2);
  if (starts.empty() || starts.size() != ends.size()) return {};
  Ints y = inputs[0]->extents;
  for (size_t i = 0; i < std::min(y.size(), starts.size()); ++i) {
    const auto extent = static_cast<double>(y[i]);
    const auto place = [&](double at) {
      return at < 0 ? extent + 1 + at : std::min(at, extent);
    };
    // An axis whose first element is taken has one.
    y[i] = y[i] != kOpen ? AsExtent(place(ends[i]) - place(starts[i]))
           : starts[i] == 0 && ends[i] == 1 ? 1
                                            : kOpen;
  }
  return y;
}

Ints Multiplied(const Ints& a, const Ints& b) {
  Ints y = Broadcast({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
  y.insert(y.end(), {a[a.size() - 2], b.back()});
  return y;
}

// The extents of the first output. None if the operator has no rule, and the
// wrong number of them if the rule can tell nothing.
std::optional<Ints> ByRule(const Node& node, bool is_elementwise,
                           const Knowns& inputs) {
  const std::string& type = node.type();
  if (inputs.empty() || !inputs[0]) return std::nullopt;
  Ints y = inputs[0]->extents;
  if (is_elementwise) {
    for (const PartlyKnown* x : inputs) y = Broadcast(y, x->extents);
    return y;
  }
  if (type == "Concat") return Joined(node, inputs);
  if (type == "Slice") return Sliced(node, inputs);
  if (type == "Range") return Ints();
  if (type == "Expand" || type == "Reshape") {
    Ints shape;
    for (const double extent : ListOf(node, "shape", inputs, 1)) {
      const bool copies =
          type == "Reshape" && extent == 0 && shape.size() < y.size();
      shape.push_back(copies ? y[shape.size()] : AsExtent(extent));
    }
    return type == "Reshape" || shape.empty() ? shape : Broadcast(y, shape);
  }
  if (inputs.size() < 2 || !inputs[1] || y.size() < 2 ||
      inputs[1]->extents.size() < 2)
    return std::nullopt;
  const Ints& b = inputs[1]->extents;
  if (type == "FC") return Ints{y[0], b[0]};
  if (type == "Dense" || (type == "BatchMatMul" && node.args == Arguments()))
    return Multiplied(y, b);
  return std::nullopt;
}

// Whether each element of its results is one of its inputs', or an extent.
bool OnlyMoves(const Node& node) {
  constexpr std::string_view kTypes[] = {"Concat", "Expand", "Fill",
                                         "Gather", "Shape",  "Size",
                                         "Slice",  "Split",  "Transpose"};
  return node.schema().reshapes || std::ranges::count(kTypes, node.type()) > 0;
}

// `scale` is 1 or 2.
Probed StandIn(const PartlyKnown& known, RankedValue x, int64_t open_extent,
               int scale) {
  if (x->is_constant() && x->size <= ImportedGraph::kSmall)
    return {x->tensor->type(), *x->tensor};
  Ints extents = known.extents;
  for (int64_t& extent : extents) {
    DOPPIO_ENFORCE(x->tensor || extent <= kLongestProbedAxis, "it is too long");
    if (extent == kOpen) extent = scale * open_extent;
  }
  Probed probed = {{x->dtype, Shape(extents)}};
  std::vector<double> elements = known.elements;
  if (elements.empty()) return probed;
  for (size_t i = 0; i < elements.size(); ++i) {
    if (std::isnan(elements[i]))
      elements[i] = x->dtype == DType::kBool ? scale - 1 : scale * (16 + i);
  }
  probed.elements = Tensor::Of(probed.type.shape, elements).Cast(x->dtype);
  return probed;
}

PartlyKnown InCommon(const Probed& a, const Probed& b, bool with_elements) {
  const Shape &first = a.type.shape, &second = b.type.shape;
  if (first.rank() != second.rank()) return {};
  PartlyKnown known;
  for (int i = 0; i < first.rank(); ++i)
    known.extents.push_back(first[i] == second[i] ? first[i] : kOpen);
  if (!with_elements || first != second || !a.elements || !b.elements)
    return known;
  known.elements = a.elements->Cast(DType::kFloat64).ToVector<double>();
  const Tensor other = b.elements->Cast(DType::kFloat64);
  for (int64_t i = 0; i < other.size(); ++i) {
    if (known.elements[i] != other.data<double>()[i]) known.elements[i] = NAN;
  }
  return known;
}

// Empty if the operator refuses the stand-ins.
std::vector<PartlyKnown> ByProbes(const Node& node, const RankedValues& values,
                                  const Knowns& inputs, bool with_elements) {
  int64_t open_axes = 0;
  for (const PartlyKnown* x : inputs) {
    if (x)
      open_axes = std::max(open_axes, std::ranges::count(x->extents, kOpen));
  }
  const int64_t open_extent = open_axes < 2 ? 4096 : open_axes < 3 ? 256 : 16;
  std::optional<std::vector<Probed>> results[2];
  try {
    for (const int scale : {1, 2}) {
      std::vector<Probed> stand_ins(inputs.size());
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (inputs[i])
          stand_ins[i] = StandIn(*inputs[i], values[i], open_extent, scale);
      }
      results[scale - 1] =
          Probe(node, stand_ins, with_elements ? kMostKnownElements : 0);
    }
  } catch (const Error&) {
    // As an index, a stand-in may be out of range.
    if (with_elements) return ByProbes(node, values, inputs, false);
    return {};
  }
  std::vector<PartlyKnown> known;
  for (size_t i = 0; results[0] && results[1] && i < node.outputs.size(); ++i)
    known.push_back(
        InCommon((*results[0])[i], (*results[1])[i], with_elements));
  return known;
}

// Two stand-ins may well compare alike, where a third would not.
void ForgetWhatVaries(const Knowns& inputs, std::vector<double>& elements) {
  for (const PartlyKnown* x : inputs) {
    const size_t count = x->elements.size();
    for (size_t i = 0; i < elements.size(); ++i) {
      const bool is_known = count == elements.size()
                                ? !std::isnan(x->elements[i])
                                : HasAllElements(*x);
      if (!is_known) elements[i] = NAN;
    }
  }
}

}  // namespace

PartlyKnown ExtentInference::OfLeaf(RankedValue x) const {
  if (!x->tensor) {
    if (!trusts_inputs_ || x->declared.empty())
      return {Ints(x->rank, x->rank == 1 ? x->size : kOpen)};
    Ints extents = x->declared;
    std::ranges::replace(extents, kOpen, example_);
    return {extents};
  }
  const Shape& shape = x->tensor->shape();
  PartlyKnown known = {{shape.begin(), shape.end()}};
  if (x->is_constant() && x->size <= kMostKnownElements)
    known.elements = x->tensor->Cast(DType::kFloat64).ToVector<double>();
  return known;
}

void ExtentInference::Note(RankedValue x, PartlyKnown known) {
  // It may become part of a list of extents, of which others are known.
  const Ints& extents = known.extents;
  if (known.elements.empty() && !IsFloat(x->dtype) && x->rank <= 1 &&
      IsWhole(extents) && Shape(extents).size() <= kMostKnownElements)
    known.elements.assign(Shape(extents).size(), NAN);
  known_[x] = std::move(known);
}

void ExtentInference::Infer(const Node& node) {
  RankedValues values;
  Knowns inputs;
  bool knows_elements = true, knows_shapes = true;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    values.push_back(node.inputs[i] ? graph_.InputOf(node, i) : nullptr);
    inputs.push_back(values[i] ? &known_.at(values[i]) : nullptr);
    if (!inputs[i]) continue;
    knows_shapes &= IsWhole(inputs[i]->extents);
    if (!values[i]->is_constant() &&
        !(knows_shapes && HasAllElements(*inputs[i]))) {
      knows_elements = false;
      knows_shapes &= !node.InputIs(i, kValue);
    }
  }
  const bool is_elementwise = graph_.OutputOf(node, 0)->is_elementwise;
  const std::optional<Ints> ruled = ByRule(node, is_elementwise, inputs);
  std::vector<PartlyKnown> results;
  if (!ruled || knows_shapes) {
    results = ByProbes(node, values, inputs,
                       knows_elements || is_elementwise || OnlyMoves(node));
  }
  if (ruled && results.empty()) results = {{*ruled}};
  if (is_elementwise) ForgetWhatVaries(inputs, results[0].elements);
  results.resize(node.outputs.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const RankedValue y = graph_.OutputOf(node, i);
    const bool is_sound = std::ssize(results[i].extents) == y->rank &&
                          (!y->rank_varies || example_ != kOpen);
    Note(y, is_sound ? std::move(results[i]) : OfLeaf(y));
  }
}

const PartlyKnown& ExtentInference::Of(RankedValue x) {
  std::set<int> nodes;  // In the graph's order.
  for (RankedValues pending = {x}; !pending.empty();) {
    const RankedValue next = pending.back();
    pending.pop_back();
    if (known_.contains(next)) continue;
    if (next->node < 0 || next->tensor) {
      Note(next, OfLeaf(next));
    } else if (nodes.insert(next->node).second) {
      const Node& node = graph_.node(next->node);
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.inputs[i]) pending.push_back(graph_.InputOf(node, i));
      }
    }
  }
  for (const int index : nodes) Infer(graph_.node(index));
  return known_.at(x);
}

}  // namespace doppio::onnx
