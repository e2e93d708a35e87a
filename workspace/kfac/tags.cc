#include "doppio/workspace/kfac/tags.h"

#include <algorithm>
#include <map>
#include <utility>

#include "doppio/workspace/kfac/blocks.h"
#include "doppio/workspace/kfac/find_tags.h"
#include "doppio/workspace/train/loss.h"
#include "doppio/workspace/train/parameters.h"

namespace doppio {
namespace {

// A parameter that is cut into pieces is told of once, with its first block.
std::vector<CurvatureBlock> ByParameter(
    const std::vector<kfac::Block>& blocks) {
  std::vector<CurvatureBlock> told;
  std::map<std::string, size_t> places;
  for (const kfac::Block& block : blocks) {
    if (const auto place = places.find(block.pieces[0].parameter);
        place != places.end()) {
      ++told[place->second].pieces;
      continue;
    }
    told.push_back(
        {block.kind, {}, block.factors, block.reason, block.is_diagonal});
    for (const kfac::Piece& piece : block.pieces) {
      if (places.emplace(piece.parameter, told.size() - 1).second)
        told.back().parameters.push_back(piece.parameter);
    }
  }
  return told;
}

}  // namespace

std::string_view CurvatureBlock::kind_name() const {
  constexpr std::string_view kNames[] = {"dense", "conv2d", "scale_and_shift",
                                         "generic"};
  return kNames[static_cast<int>(kind)];
}

TaggedNet kfac::WithTags(const NetDef& net, const Workspace& workspace,
                         const std::string& loss,
                         const std::vector<std::string>& parameters) {
  Graph graph = ToGraph(net, workspace.registry());
  Values results = {graph.Last(loss)};
  SeparateActivations(graph, results);
  TaggedNet tagged;
  const NetAnalysis before(graph, workspace, results, parameters);
  std::vector<NewTag> tags = FindLayers(before);
  if (std::ranges::count(graph.nodes, "LossTag", &Node::type) == 0) {
    std::ranges::move(FindLosses(before, tagged.untagged_loss),
                      std::back_inserter(tags));
  }
  InsertTags(graph, tags, results);
  tagged.net = ToNetDef(graph);
  return tagged;
}

TaggedNet TagNet(const NetDef& model, const Workspace& workspace,
                 const std::string& loss,
                 const std::vector<std::string>& frozen,
                 const std::vector<std::string>& trained) {
  const NetWithLoss whole = AddLoss(workspace, model, loss);
  const std::vector<std::string> parameters =
      train::ChooseParameters(
          ToGraph(whole.net, workspace.registry()), workspace,
          {.loss = whole.loss, .frozen = frozen, .trained = trained})
          .trained;
  TaggedNet tagged =
      kfac::WithTags(whole.net, workspace, whole.loss, parameters);
  tagged.blocks = ByParameter(
      kfac::Layers(tagged.net, workspace, whole.loss, parameters).blocks);
  return tagged;
}

}  // namespace doppio
