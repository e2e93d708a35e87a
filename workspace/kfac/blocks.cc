#include "doppio/workspace/kfac/blocks.h"

#include <algorithm>
#include <map>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"

namespace doppio::kfac {
namespace {

using Kind = CurvatureBlock::Kind;

// Beyond this a factor takes over a gigabyte, and its inverse a minute.
constexpr int64_t kLargestFactor = 16384;

// That of one tag. It has no parameters if they are frozen.
Block BlockOf(const NetAnalysis& net, const Node& tag) {
  Block block = {{tag.type() == "DenseTag"  ? Kind::kDense
                  : tag.type() == "ConvTag" ? Kind::kConv
                                            : Kind::kScaleAndShift,
                  {}},
                 {tag}};
  for (size_t i = 2; i < tag.inputs.size(); ++i) {
    if (!tag.inputs[i]) continue;
    const Value source = net.matcher.Source(tag.inputs[i]);
    const Blob* blob = net.matcher.Producer(source)
                           ? nullptr
                           : net.workspace.FindBlob(net.graph.names[source.id]);
    DOPPIO_ENFORCE(blob && blob->is_parameter(),
                   "{}: its {} is not a parameter", net.graph.Place(tag),
                   tag.schema().input(i).name);
    if (net.is_parameter[source.id]) {
      block.parameters.push_back(net.graph.names[source.id]);
    } else if (block.kind == Kind::kScaleAndShift) {
      block.uses[0].inputs[i] = {};
    } else if (i == 2) {
      return block;
    }
  }
  if (block.kind == Kind::kScaleAndShift) return block;
  const Shape& w = net.shape(tag.inputs[2]);
  const int64_t out =
      block.kind == Kind::kConv ? w[0] : net.shape(tag.inputs[0])[-1];
  block.factors = {w.size() / out + block.has_bias(), out};
  block.transposed = block.kind == Kind::kConv || HasFlag(tag, "transposed");
  return block;
}

void DropBias(Block& block) {
  if (!block.is_kronecker() || !block.has_bias()) return;
  block.parameters.pop_back();
  --block.factors[0];
}

std::string WhyGeneric(const NetAnalysis& net, Value parameter) {
  std::vector<std::string> readers;
  for (const Node& node : net.graph.nodes) {
    if (std::ranges::none_of(node.inputs, [&](Value v) {
          return v && net.matcher.Source(v) == parameter;
        }))
      continue;
    const bool reshapes = !node.outputs.empty() && node.outputs[0] &&
                          net.matcher.Source(node.outputs[0]) == parameter;
    if (!reshapes && readers.size() < 3)
      readers.push_back(net.graph.Place(node));
  }
  return "no layer has the form of " + Join(readers, " or ");
}

}  // namespace

std::vector<Block> BlocksOf(const NetAnalysis& net,
                            const std::vector<std::string>& parameters) {
  std::map<std::string, Block> by_weight;
  std::map<std::string, std::string> reasons;
  for (const Node& tag : net.graph.nodes) {
    if (tag.type() == "GenericTag")
      reasons[net.graph.names[net.matcher.Source(tag.inputs[0]).id]] =
          "it is tagged so";
    if (!IsLayerTag(tag)) continue;
    DOPPIO_ENFORCE(net.reaches_loss[tag.outputs[0].id],
                   "{}: the loss does not depend on its output",
                   net.graph.Place(tag));
    Block use = BlockOf(net, tag);
    if (use.parameters.empty()) continue;
    const std::string weight = use.parameters[0];
    if (use.is_kronecker() && std::ranges::max(use.factors) > kLargestFactor) {
      reasons[weight] =
          fmt::format("a factor would have more than {} rows", kLargestFactor);
    }
    const auto [entry, is_first] = by_weight.try_emplace(weight, use);
    if (is_first) continue;
    Block& block = entry->second;
    if (block.parameters != use.parameters) {
      DropBias(block);
      DropBias(use);
    }
    if (block.kind != use.kind || block.transposed != use.transposed ||
        block.factors != use.factors || block.parameters != use.parameters) {
      reasons[weight] = "it serves layers of different forms";
    }
    block.uses.push_back(use.uses[0]);
  }

  // A bias goes with its weight only if it has no other role.
  std::map<std::string, int> roles;
  std::erase_if(by_weight, [&](const auto& entry) {
    return reasons.contains(entry.first);
  });
  for (const auto& [weight, block] : by_weight) {
    for (const std::string& name : block.parameters) ++roles[name];
  }
  std::map<std::string, const Block*> owners;
  for (auto& [weight, block] : by_weight) {
    const std::string last = block.parameters.back();
    if (block.has_bias() && (roles[last] > 1 || reasons.contains(last))) {
      if (!by_weight.contains(last))
        reasons.try_emplace(last, "it serves several layers");
      DropBias(block);
      block.parameters.resize(1);
      for (Node& use : block.uses) use.inputs.resize(3);
    }
    for (const std::string& name : block.parameters) owners[name] = &block;
  }

  std::vector<Block> blocks;
  for (const std::string& name : parameters) {
    if (!owners.contains(name)) {
      blocks.push_back(
          {{Kind::kGeneric,
            {name},
            {},
            reasons.contains(name) ? reasons[name]
                                   : WhyGeneric(net, net.graph.Fed(name))}});
    } else if (owners[name]->parameters[0] == name) {
      blocks.push_back(*owners[name]);
    }
  }
  return blocks;
}

}  // namespace doppio::kfac
