#include "doppio/workspace/onnx/functions.h"

#include <algorithm>
#include <utility>

#include "doppio/core/error.h"

namespace doppio::onnx {
namespace {

void EnforceShallow(int depth) {
  DOPPIO_ENFORCE(depth <= Functions::kDeepest,
                 "its functions and subgraphs are nested more than {} deep",
                 Functions::kDeepest);
}

void EnforceFew(int64_t nodes, int64_t bytes) {
  DOPPIO_ENFORCE(
      nodes <= Functions::kMostNodes && bytes <= Functions::kMostBytes,
      "its functions expand to more than {} nodes or {} bytes",
      Functions::kMostNodes, Functions::kMostBytes);
}

}  // namespace

std::string FullType(const std::string& domain, const std::string& name) {
  return domain.empty() || domain == "ai.onnx" ? name : domain + "." + name;
}

Functions::Functions(const file::Model& model) {
  for (const file::Function& f : model.functions()) {
    DOPPIO_ENFORCE(
        by_name_
            .emplace(FullType(f.domain(), f.name()) + ":" + f.overload(), &f)
            .second,
        "the function {} is defined twice", FullType(f.domain(), f.name()));
  }
  bytes_ = CostOf(model.graph().node(), 0, false).bytes;
}

const file::Function* Functions::Find(const file::Node& call) const {
  if (by_name_.empty()) return nullptr;
  const auto found = by_name_.find(FullType(call) + ":" + call.overload());
  return found == by_name_.end() ? nullptr : found->second;
}

Functions::Cost Functions::CostOf(const Nodes& nodes, int depth,
                                  bool is_called) {
  EnforceShallow(depth);
  Cost total;
  const auto add = [&](const Cost& inner) {
    total = {total.nodes + inner.nodes, total.bytes + inner.bytes,
             std::max(total.depth, inner.depth + 1)};
    EnforceShallow(depth + total.depth);
    EnforceFew(total.nodes, total.bytes);
  };
  for (const file::Node& node : nodes) {
    used_.push_back(&node);
    total.nodes += is_called;
    if (const file::Function* const function = Find(node))
      add(CostOf(*function, depth + 1));
    for (const file::Attribute& attribute : node.attribute()) {
      if (attribute.has_g())
        add(CostOf(attribute.g().node(), depth + 1, is_called));
    }
  }
  return total;
}

Functions::Cost Functions::CostOf(const file::Function& function, int depth) {
  const auto [place, is_new] = costs_.emplace(&function, Cost{.depth = -1});
  Cost& cost = place->second;
  if (is_new) {
    cost = CostOf(function.node(), depth, true);
    cost.bytes += static_cast<int64_t>(function.ByteSizeLong());
  }
  DOPPIO_ENFORCE(cost.depth >= 0, "the function {} calls itself",
                 FullType(function.domain(), function.name()));
  return cost;
}

void Functions::Substitute(file::Graph& graph, const file::Function& function,
                           const file::Node& call) {
  const auto given = [&](const std::string& name) -> const file::Attribute* {
    for (const auto* list : {&call.attribute(), &function.defaults()}) {
      const auto found = std::ranges::find(*list, name, &file::Attribute::name);
      if (found != list->end()) return &*found;
    }
    return nullptr;
  };
  const auto is_left_out = [&](const std::string& name) {
    const int i = static_cast<int>(std::ranges::find(function.input(), name) -
                                   function.input().begin());
    return i < function.input_size() &&
           (i >= call.input_size() || call.input(i).empty());
  };
  for (file::Node& node : *graph.mutable_node()) {
    for (std::string& input : *node.mutable_input()) {
      if (is_left_out(input)) input.clear();
    }
    for (file::Attribute& attribute :
         std::exchange(*node.mutable_attribute(), {})) {
      if (attribute.refers_to().empty()) {
        if (attribute.has_g())
          Substitute(*attribute.mutable_g(), function, call);
        *node.add_attribute() = std::move(attribute);
      } else if (const file::Attribute* const value =
                     given(attribute.refers_to())) {
        DOPPIO_ENFORCE(!value->has_g(),
                       "a graph is not supported as a function's attribute");
        EnforceFew(0, bytes_ += static_cast<int64_t>(value->ByteSizeLong()));
        (*node.add_attribute() = *value).set_name(attribute.name());
      }
    }
  }
}

file::Graph Functions::Body(const file::Function& function,
                            const file::Node& call) {
  file::Graph body;
  *body.mutable_node() = function.node();
  Substitute(body, function, call);
  return body;
}

}  // namespace doppio::onnx
