#include "doppio/workspace/kfac/blocks.h"

#include <algorithm>
#include <map>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/workspace/kfac/find_tags.h"

namespace doppio::kfac {
namespace {

using Kind = CurvatureBlock::Kind;

// Beyond this a factor takes over a gigabyte, and its inverse a minute.
constexpr int64_t kLargestFactor = 16384;

// That of one tag. It has no pieces if they are frozen.
Block BlockOf(const NetAnalysis& net, const Node& tag) {
  Block block = {.kind = tag.type() == "DenseTag"  ? Kind::kDense
                         : tag.type() == "ConvTag" ? Kind::kConv
                                                   : Kind::kScaleAndShift,
                 .uses = {tag}};
  for (size_t i = 2; i < tag.inputs.size(); ++i) {
    if (!tag.inputs[i]) continue;
    const std::optional<Piece> piece = net.PieceOf(tag.inputs[i]);
    DOPPIO_ENFORCE(piece, "{}: its {} is not a parameter", net.graph.Place(tag),
                   tag.schema().input(i).name);
    if (net.is_parameter[net.matcher.Source(tag.inputs[i]).id]) {
      block.pieces.push_back(*piece);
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
  block.is_diagonal = {
      HasFlag(tag, "one_hot") || block.factors[0] > kLargestFactor,
      out > kLargestFactor};
  block.transposed = block.kind == Kind::kConv || HasFlag(tag, "transposed");
  return block;
}

void DropBias(Block& block) {
  if (!block.is_kronecker() || !block.has_bias()) return;
  block.pieces.pop_back();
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

class BlockMaker {
 public:
  explicit BlockMaker(const NetAnalysis& net) : net_(net) {}

  std::vector<Block> Make(const std::vector<std::string>& parameters) {
    for (const Node& node : net_.graph.nodes) {
      if (IsLayerTag(node)) AddUse(node);
      if (node.type() != "GenericTag") continue;
      if (const auto piece = net_.PieceOf(node.inputs[0]))
        reasons_[piece->name] = "it is tagged so";
    }
    std::vector<Piece> pieces;
    for (const std::string& name : parameters)
      std::ranges::move(PiecesOf(name), std::back_inserter(pieces));
    const std::map<std::string, const Block*> owners = Owners();

    std::vector<Block> blocks;
    for (const Piece& piece : pieces) {
      const auto owner = owners.find(piece.name);
      if (owner == owners.end()) {
        blocks.push_back(
            {.pieces = {piece},
             .reason =
                 reasons_.contains(piece.name)
                     ? reasons_[piece.name]
                     : WhyGeneric(net_, net_.graph.Fed(piece.parameter))});
      } else if (owner->second->pieces[0].name == piece.name) {
        blocks.push_back(*owner->second);
      }
    }
    return blocks;
  }

 private:
  void AddUse(const Node& tag) {
    DOPPIO_ENFORCE(net_.reaches_loss[tag.outputs[0].id],
                   "{}: the loss does not depend on its output",
                   net_.graph.Place(tag));
    Block use = BlockOf(net_, tag);
    if (use.pieces.empty()) return;
    for (const Piece& piece : use.pieces)
      tagged_[piece.parameter][{piece.begin, piece.type.shape.size()}] = piece;
    const std::string weight = use.pieces[0].name;
    const auto [entry, is_first] = by_weight_.try_emplace(weight, use);
    if (is_first) return;
    Block& block = entry->second;
    if (block.names() != use.names()) {
      DropBias(block);
      DropBias(use);
    }
    if (block.kind != use.kind || block.transposed != use.transposed ||
        block.factors != use.factors || block.names() != use.names() ||
        block.is_diagonal != use.is_diagonal) {
      reasons_[weight] = "it serves layers of different forms";
    }
    block.uses.push_back(use.uses[0]);
  }

  // Those that tags name if they cover it once, and else the generic whole.
  std::vector<Piece> PiecesOf(const std::string& name) {
    const Piece whole = *net_.PieceOf(net_.graph.Fed(name));
    std::vector<Piece> pieces;
    int64_t end = 0;
    for (const auto& [range, piece] : tagged_[name]) {
      end = end == range.first ? end + range.second : -1;
      pieces.push_back(piece);
    }
    if (pieces.empty()) return {whole};
    if (end != whole.type.shape.size())
      reasons_.try_emplace(name, "its layers do not use each part of it once");
    if (!reasons_.contains(name)) return pieces;
    for (const Piece& piece : pieces) reasons_.try_emplace(piece.name);
    return {whole};
  }

  // By piece. A bias goes with its weight only if it has no other role.
  std::map<std::string, const Block*> Owners() {
    std::erase_if(by_weight_, [&](const auto& entry) {
      return reasons_.contains(entry.first);
    });
    std::map<std::string, int> roles;
    for (const auto& [weight, block] : by_weight_) {
      for (const Piece& piece : block.pieces) ++roles[piece.name];
    }
    std::map<std::string, const Block*> owners;
    for (auto& [weight, block] : by_weight_) {
      const std::string last = block.pieces.back().name;
      if (block.has_bias() && (roles[last] > 1 || reasons_.contains(last))) {
        if (!by_weight_.contains(last))
          reasons_.try_emplace(last, "it serves several layers");
        DropBias(block);
        block.pieces.resize(1);
        for (Node& use : block.uses) use.inputs.resize(3);
      }
      for (const Piece& piece : block.pieces) owners[piece.name] = &block;
    }
    return owners;
  }

  const NetAnalysis& net_;
  // Both by the name of a piece.
  std::map<std::string, Block> by_weight_;
  std::map<std::string, std::string> reasons_;  // For being generic.
  // By parameter, and then by first element and size.
  std::map<std::string, std::map<std::pair<int64_t, int64_t>, Piece>> tagged_;
};

NetAnalysis Analysed(const Graph& graph, const Workspace& workspace,
                     const std::string& loss,
                     const std::vector<std::string>& parameters) {
  return {graph, workspace, {graph.Last(loss)}, parameters};
}

}  // namespace

std::vector<std::string> Block::names() const {
  std::vector<std::string> names;
  for (const Piece& piece : pieces) names.push_back(piece.name);
  return names;
}

Layers::Layers(const NetDef& tagged, const Workspace& workspace,
               const std::string& loss,
               const std::vector<std::string>& parameters)
    : net(Analysed(ToGraph(tagged, workspace.registry()), workspace, loss,
                   parameters)),
      opened(WithLayersOfLoops(net, parameters), workspace, {net.loss},
             parameters),
      blocks(BlockMaker(opened).Make(parameters)) {}

}  // namespace doppio::kfac
