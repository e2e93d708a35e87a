// Finds the layers and losses of a net, which K-FAC needs to know.

#ifndef DOPPIO_WORKSPACE_KFAC_TAGS_H_
#define DOPPIO_WORKSPACE_KFAC_TAGS_H_

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/workspace.h"

namespace doppio {

// Parameters whose curvature is modelled together.
struct DOPPIO_EXPORT CurvatureBlock {
  enum class Kind { kDense, kConv, kScaleAndShift, kGeneric };

  // "dense", "conv2d", "scale_and_shift" or "generic".
  std::string_view kind_name() const;

  Kind kind = Kind::kGeneric;
  std::vector<std::string> parameters;  // The weight first.
  // The orders of the Kronecker factors: the input's side, then the output's.
  std::vector<int64_t> factors = {};
  std::string reason = {};  // Why it is generic.
  // Whether just a factor's diagonal is kept.
  std::array<bool, 2> is_diagonal = {};
  // A weight that holds several layers, such as a GRU's, has a block for each.
  // The members above are the first one's.
  int pieces = 1;
};

struct TaggedNet {
  NetDef net;
  // Each parameter that would be trained is in exactly one.
  std::vector<CurvatureBlock> blocks;
  // Why it has no LossTag, if so.
  std::string untagged_loss;
};

// Adds the tags that the net lacks; those that it has win. The workspace must
// hold the parameters and a batch. It is only read, so several threads may call
// this while nobody changes it. Throws if the net's own tags contradict each
// other, or if the loss depends on no parameter that may be trained. The last
// three are as in TrainingOptions.
DOPPIO_EXPORT TaggedNet TagNet(const NetDef& model, const Workspace& workspace,
                               const std::string& loss,
                               const std::vector<std::string>& frozen = {},
                               const std::vector<std::string>& trained = {});

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_KFAC_TAGS_H_
