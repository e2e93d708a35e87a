// Most operators need no rule here. Their own is tried with several stand-ins
// for what varies, and what comes out the same each time is known. Those with a
// rule are the ones where that would fail or mislead.

#include "doppio/workspace/onnx/extent_inference.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "doppio/core/error.h"
#include "doppio/workspace/graph/probe.h"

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
    if (y[i] != kOpen) y[i] = AsExtent(place(ends[i]) - place(starts[i]));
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
      const bool is_zero = type == "Reshape" && extent == 0;
      const bool copies =
          is_zero && node.Int("always_copies") && shape.size() < y.size();
      shape.push_back(copies    ? y[shape.size()]
                      : is_zero ? kOpen
                                : AsExtent(extent));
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

// In probe 0 the open extents are short, and differ. In probe k the k-th of
// each input is long, so that no stride or window hides that it varies.
Probed StandIn(const PartlyKnown& known, RankedValue x, int64_t open_axes,
               int64_t probe) {
  if (x->is_constant() && x->size <= ImportedGraph::kSmall)
    return {x->tensor->type(), *x->tensor};
  const int64_t shortest = open_axes == 1 ? 1024 : 16,
                longest = open_axes == 1 ? 65537 : 4099;
  Ints extents = known.extents;
  for (int64_t k = 1; int64_t& extent : extents) {
    DOPPIO_ENFORCE(x->tensor || extent <= kLongestProbedAxis, "it is too long");
    if (extent != kOpen) continue;
    extent = k == probe ? longest : shortest + k;
    ++k;
  }
  Probed probed = {{x->dtype, Shape(extents)}};
  std::vector<double> elements = known.elements;
  if (elements.empty()) return probed;
  for (size_t i = 0; i < elements.size(); ++i) {
    if (!std::isnan(elements[i])) continue;
    elements[i] =
        x->dtype == DType::kBool ? probe > 0 : (probe > 0 ? 3 : 1) * (16 + i);
  }
  probed.elements = Tensor::Of(probed.type.shape, elements).Cast(x->dtype);
  return probed;
}

PartlyKnown AsKnown(const Probed& probed) {
  PartlyKnown known = {{probed.type.shape.begin(), probed.type.shape.end()}};
  if (probed.elements)
    known.elements = probed.elements->Cast(DType::kFloat64).ToVector<double>();
  return known;
}

PartlyKnown InCommon(PartlyKnown a, const PartlyKnown& b) {
  if (a.extents.size() != b.extents.size()) return {};
  if (a.extents != b.extents || b.elements.empty()) a.elements.clear();
  for (size_t i = 0; i < a.extents.size(); ++i) {
    if (a.extents[i] != b.extents[i]) a.extents[i] = kOpen;
  }
  for (size_t i = 0; i < a.elements.size(); ++i) {
    if (a.elements[i] != b.elements[i]) a.elements[i] = NAN;
  }
  return a;
}

// Empty if the operator refuses the stand-ins.
std::vector<PartlyKnown> ByProbes(const Node& node, const RankedValues& values,
                                  const Knowns& inputs, bool with_elements) {
  int64_t open_axes = 1;
  for (const PartlyKnown* x : inputs) {
    if (x)
      open_axes = std::max(open_axes, std::ranges::count(x->extents, kOpen));
  }
  std::vector<PartlyKnown> known(node.outputs.size());
  try {
    for (int64_t probe = 0; probe <= open_axes; ++probe) {
      std::vector<Probed> stand_ins(inputs.size());
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (inputs[i])
          stand_ins[i] = StandIn(*inputs[i], values[i], open_axes, probe);
      }
      const auto results =
          Probe(node, stand_ins, with_elements ? kMostKnownElements : 0);
      if (!results) return {};
      for (size_t i = 0; i < known.size(); ++i) {
        const PartlyKnown now = AsKnown((*results)[i]);
        known[i] = probe == 0 ? now : InCommon(std::move(known[i]), now);
      }
    }
  } catch (const Error&) {
    // As a divisor, say, a stand-in may be refused.
    return with_elements ? ByProbes(node, values, inputs, false)
                         : std::vector<PartlyKnown>();
  }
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
  bool knows_elements = true, knows_shapes = true, knows_choice = true;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    values.push_back(node.inputs[i] ? graph_.InputOf(node, i) : nullptr);
    inputs.push_back(values[i] ? &known_.at(values[i]) : nullptr);
    if (!inputs[i]) continue;
    knows_shapes &= IsWhole(inputs[i]->extents);
    if (!values[i]->is_constant() &&
        !(knows_shapes && HasAllElements(*inputs[i]))) {
      knows_elements = false;
      // Two indices may well choose equal elements.
      knows_choice &= !node.Reads(i) || !node.InputIs(i, kNoGradient);
      knows_shapes &= !node.InputIs(i, kValue);
    }
  }
  const bool is_elementwise = graph_.OutputOf(node, 0)->is_elementwise;
  std::vector<PartlyKnown> results;
  // Only an example may take a rank that varies to be the likeliest.
  if (example_ != kOpen || std::ranges::none_of(values, [](RankedValue x) {
        return x && x->rank_varies;
      })) {
    const std::optional<Ints> ruled = ByRule(node, is_elementwise, inputs);
    if (!ruled || knows_shapes) {
      results = ByProbes(node, values, inputs,
                         knows_elements || is_elementwise ||
                             (knows_choice && OnlyMoves(node)));
    }
    if (ruled && results.empty()) results = {{*ruled}};
    if (is_elementwise) ForgetWhatVaries(inputs, results[0].elements);
  }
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
