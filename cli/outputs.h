// The check of a command's output paths, before it does any work.

#ifndef DOPPIO_CLI_OUTPUTS_H_
#define DOPPIO_CLI_OUTPUTS_H_

#include <string>

namespace doppio::cli {

// What a file holds. A model is a net with its weights.
enum class Content { kNet, kWeights, kModel, kCheckpoint, kResults, kOther };

// Throws if a flag names an output that cannot be written, or that is also an
// input or another output. Only a net, weights, a model or a checkpoint may
// replace their own earlier version. `net` is the operand, or empty, and
// `output` is what --output will hold.
void CheckOutputs(const std::string& net, Content output);

}  // namespace doppio::cli

#endif  // DOPPIO_CLI_OUTPUTS_H_
