// Reads the tags of a graph.

#ifndef DOPPIO_WORKSPACE_KFAC_BLOCKS_H_
#define DOPPIO_WORKSPACE_KFAC_BLOCKS_H_

#include <vector>

#include "doppio/workspace/kfac/net_analysis.h"
#include "doppio/workspace/kfac/tags.h"

namespace doppio::kfac {

struct Block : CurvatureBlock {
  bool is_kronecker() const { return !factors.empty(); }
  bool has_bias() const { return parameters.size() > 1; }

  // The tags of the layers that share the parameters.
  std::vector<Node> uses = {};
  bool transposed = false;  // Whether the weight is [out, in].
};

// In the order of `parameters`. Throws if tags contradict each other.
std::vector<Block> BlocksOf(const NetAnalysis& net,
                            const std::vector<std::string>& parameters);

}  // namespace doppio::kfac

#endif  // DOPPIO_WORKSPACE_KFAC_BLOCKS_H_
