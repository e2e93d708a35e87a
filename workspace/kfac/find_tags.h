// Recognises the layers and losses of a net, and writes their tags into it.

#ifndef DOPPIO_WORKSPACE_KFAC_FIND_TAGS_H_
#define DOPPIO_WORKSPACE_KFAC_FIND_TAGS_H_

#include <string>
#include <vector>

#include "doppio/workspace/kfac/net_analysis.h"

namespace doppio::kfac {

// A tag that is to go right after the node that writes its first input.
struct NewTag {
  std::string type;
  Values inputs;
  Arguments args = {};
  // Its X is to be what that node gives with a scale of 1 and no shift.
  bool needs_bare_result = false;
};

// Their parameters are none that the net's own tags name.
std::vector<NewTag> FindLayers(const NetAnalysis& net);

// Returns none, and says why, unless they account for the whole loss.
std::vector<NewTag> FindLosses(const NetAnalysis& net, std::string& why_not);

// A value p in which the loss is the sum of c[i] (p[i] - t[i])^2 / 2, with c >=
// 0.
struct SquaredError {
  Value p;
  double curvature;  // The mean of c.
};
// Those that reach the loss without passing one of the `known` terms.
std::vector<SquaredError> FindSquares(const NetAnalysis& net,
                                      const Values& known);

// These keep the numbers of the graph's values, and make `results` those that
// take over from them.
//
// Takes activations out of their layers, since a tag must come between the two.
void SeparateActivations(Graph& graph, Values& results);
void InsertTags(Graph& graph, const std::vector<NewTag>& tags, Values& results);

// The tagged graph with a tag outside each Scan and recurrent operator for each
// layer within. It computes the same, and its values keep their numbers.
Graph WithLayersOfLoops(const NetAnalysis& tagged,
                        const std::vector<std::string>& parameters);

}  // namespace doppio::kfac

#endif  // DOPPIO_WORKSPACE_KFAC_FIND_TAGS_H_
