#ifndef DOPPIO_WORKSPACE_TRAIN_PICKED_ROWS_H_
#define DOPPIO_WORKSPACE_TRAIN_PICKED_ROWS_H_

#include <string>
#include <vector>

#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/workspace.h"

namespace doppio::train {

// A classifier reads only the first or the last position of its encoder. This
// returns the net in which the last layers, as far as they treat each position
// alone, compute only that one. It must come before differentiation, since a
// backward pass reads all that the forward pass computes. Only `outputs` and
// state keep their meaning.
NetDef WithOnlyPickedRows(const Workspace& workspace, NetDef net,
                          const std::vector<std::string>& outputs);

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_PICKED_ROWS_H_
