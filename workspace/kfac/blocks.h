// Reads the tags of a graph.

#ifndef DOPPIO_WORKSPACE_KFAC_BLOCKS_H_
#define DOPPIO_WORKSPACE_KFAC_BLOCKS_H_

#include <array>
#include <string>
#include <vector>

#include "doppio/workspace/kfac/net_analysis.h"
#include "doppio/workspace/kfac/tags.h"

namespace doppio::kfac {

struct Block {
  bool is_kronecker() const { return !factors.empty(); }
  bool has_bias() const { return pieces.size() > 1; }
  DType dtype() const { return pieces[0].type.dtype; }
  std::vector<std::string> names() const;

  CurvatureBlock::Kind kind = CurvatureBlock::Kind::kGeneric;
  std::vector<Piece> pieces = {};  // The weight first.
  // These are as in a CurvatureBlock.
  std::string reason = {};
  std::vector<int64_t> factors = {};
  std::array<bool, 2> is_diagonal = {};
  // The tags of the layers that share the parameters.
  std::vector<Node> uses = {};
  bool transposed = false;  // Whether the weight is [out, in].
};

// TagNet for these parameters, without the blocks.
TaggedNet WithTags(const NetDef& net, const Workspace& workspace,
                   const std::string& loss,
                   const std::vector<std::string>& parameters);

// All that is known of a tagged net.
struct Layers {
  // Throws if tags contradict each other.
  Layers(const NetDef& tagged, const Workspace& workspace,
         const std::string& loss, const std::vector<std::string>& parameters);

  NetAnalysis net;
  // The same with the layers of its loops, whose graph the blocks' uses are in.
  NetAnalysis opened;
  // In the order of `parameters`. Their pieces cover each of those once.
  std::vector<Block> blocks;
};

}  // namespace doppio::kfac

#endif  // DOPPIO_WORKSPACE_KFAC_BLOCKS_H_
