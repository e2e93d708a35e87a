// The standard losses, which are appended to a net by name.

#ifndef DOPPIO_WORKSPACE_TRAIN_LOSS_H_
#define DOPPIO_WORKSPACE_TRAIN_LOSS_H_

#include <string>

#include "doppio/core/export.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/workspace.h"

namespace doppio {

// Each string names a blob of the net, or is empty if there is no such thing.
struct NetWithLoss {
  NetDef net;
  std::string loss;
  std::string accuracy = {};
  // How many labels those two are means over, if some may be ignored.
  std::string count = {};
  // What the loss was given: the model's output, and the labels or targets.
  std::string scores = {}, labels = {};
  // Whether a cross-entropy takes the scores for logits, and not probabilities.
  bool has_logits = false;
};

// `loss` is a blob of the net, which then stays as it is, or else a mean such
// as "cross_entropy(logits, labels)". docs/training.md lists them with their
// options. If the workspace holds a batch, that tells where the classes
// lie, and whether the labels are probabilities.
DOPPIO_EXPORT NetWithLoss AddLoss(const Workspace& workspace, const NetDef& net,
                                  const std::string& loss);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_TRAIN_LOSS_H_
