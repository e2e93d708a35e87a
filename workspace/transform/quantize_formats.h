// The rewrites behind QuantizeModel. Each fills in what the report says of the
// weights, and takes a model that Doppio has accepted.

#ifndef DOPPIO_WORKSPACE_TRANSFORM_QUANTIZE_FORMATS_H_
#define DOPPIO_WORKSPACE_TRANSFORM_QUANTIZE_FORMATS_H_

#include <string>

#include "doppio/workspace/onnx/import.h"
#include "doppio/workspace/transform/quantize.h"

namespace doppio::transform {

// Returns the new file's bytes, which hold all its tensors.
std::string QuantizeOnnx(const std::string& path,
                         const QuantizeOptions& options, Quantization& report);

// The weights are all that the new net reads.
NetAndWeights QuantizeNet(const NetDef& net, const Workspace& parameters,
                          const QuantizeOptions& options, Quantization& report);

}  // namespace doppio::transform

#endif  // DOPPIO_WORKSPACE_TRANSFORM_QUANTIZE_FORMATS_H_
