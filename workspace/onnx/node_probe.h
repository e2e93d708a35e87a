#ifndef DOPPIO_WORKSPACE_ONNX_NODE_PROBE_H_
#define DOPPIO_WORKSPACE_ONNX_NODE_PROBE_H_

#include <vector>

#include "doppio/workspace/graph/probe.h"

namespace doppio::onnx {

// Throws if the node would refuse its inputs for their types alone. Their
// shapes are guesses, and it returns false if those are refused.
bool CheckTypes(const Node& node, std::vector<Probed> inputs);

}  // namespace doppio::onnx

#endif  // DOPPIO_WORKSPACE_ONNX_NODE_PROBE_H_
