// Recognises the layers and losses of a net.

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

}  // namespace doppio::kfac

#endif  // DOPPIO_WORKSPACE_KFAC_FIND_TAGS_H_
