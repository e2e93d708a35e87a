#ifndef DOPPIO_WORKSPACE_EXECUTOR_FOLD_INVERSE_H_
#define DOPPIO_WORKSPACE_EXECUTOR_FOLD_INVERSE_H_

#include <memory>
#include <span>

#include "doppio/core/blob.h"
#include "doppio/workspace/graph/graph.h"

namespace doppio::executor {

// A constant that a folded node has read. The shape may be that of a view.
struct FoldedInput {
  const Blob* blob;
  const TensorType* type;
};

// If the node has only moved the elements of its inputs, as Transpose and
// Concat do, lets their blobs drop them. They keep `result` alive to get them
// back from.
void DropMovedInputs(const Node& node, std::span<const FoldedInput> inputs,
                     const std::shared_ptr<const Blob>& result);

}  // namespace doppio::executor

#endif  // DOPPIO_WORKSPACE_EXECUTOR_FOLD_INVERSE_H_
