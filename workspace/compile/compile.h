// Compiling a net to plain C. docs/compile.md is the guide.

#ifndef DOPPIO_WORKSPACE_COMPILE_COMPILE_H_
#define DOPPIO_WORKSPACE_COMPILE_COMPILE_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/workspace/train/options.h"
#include "doppio/workspace/workspace.h"

namespace doppio {

// A blob that a generated function takes or gives.
struct CompiledPort {
  std::string name;
  TensorType type;
};

struct CompileOptions {
  // It begins every name that the header declares, as in model_run.
  std::string name = "model";
  // In the order of the function's parameters. After them come those that the
  // outputs need, the net declares in full and the workspace lacks. Any other
  // blob that the net reads is built in, with its value in the workspace.
  std::vector<CompiledPort> inputs = {};
  // By default the net's external_output, or else its last operator's outputs.
  // Those that are carried are left out.
  std::vector<std::string> outputs = {};
  // From an input to the output that it takes in the next call. It starts as
  // the workspace's blob, or else as zeros of the type in `inputs` or in the
  // net.
  std::map<std::string, std::string> carry = {};
  // With these it also writes a training step, by SGD, Adam or Adagrad.
  std::optional<TrainingOptions> training = {};
  // If given, the header also has a C++ class of this name, which may include a
  // namespace, for LLVM's ReleaseModeModelRunner.
  std::string llvm_class = {};
  // As the source includes it. By default the name, with ".h".
  std::string header_name = {};
};

struct GeneratedC {
  std::string header, source;
  std::vector<CompiledPort> inputs, outputs;  // Those of NAME_run.
  std::vector<CompiledPort> training_inputs;  // NAME_train gives the loss.
  // The blobs that are built in, though they are no parameters.
  std::vector<std::string> fixed_inputs;
  int64_t state_bytes = 0, constant_bytes = 0;
};

// Compiles the net that `doppio run` would run. The text depends on nothing but
// the arguments, and the workspace stays as it is. Throws one Error with all
// that has no form in C.
DOPPIO_EXPORT GeneratedC CompileToC(const Workspace& workspace,
                                    const NetDef& net,
                                    const CompileOptions& options = {});

// The same, and writes the source to `path`, which ends in .c, and the header
// beside it. If the net is refused, both files stay as they were.
DOPPIO_EXPORT GeneratedC CompileToFiles(const Workspace& workspace,
                                        const NetDef& net,
                                        const std::string& path,
                                        CompileOptions options = {});

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_COMPILE_COMPILE_H_
