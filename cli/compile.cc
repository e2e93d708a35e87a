#include "doppio/workspace/compile/compile.h"

#include <fmt/ranges.h>

#include "doppio/cli/command.h"
#include "doppio/cli/outputs.h"
#include "doppio/core/error.h"
#include "doppio/workspace/compile/inputs_to_compile.h"

DEFINE_string(name, "model", "What the generated names begin with.");
DEFINE_string(carry, "",
              "State, as inputs and the outputs they take: h=next_h.");
DEFINE_string(llvm_class, "",
              "Adds a class of this name for LLVM's model runner.");
DECLARE_string(shape);

namespace doppio::cli {
namespace {

std::map<std::string, std::string> CarriesFromFlag() {
  std::map<std::string, std::string> carry;
  for (const std::string& item : SplitList(FLAGS_carry)) {
    const size_t equals = item.find('=');
    DOPPIO_ENFORCE(
        equals != item.npos && equals > 0 && equals + 1 < item.size(),
        "--carry takes items such as INPUT=OUTPUT, got \"{}\"", item);
    DOPPIO_ENFORCE(
        carry.emplace(item.substr(0, equals), item.substr(equals + 1)).second,
        "--carry names \"{}\" twice", item.substr(0, equals));
  }
  return carry;
}

int Compile(const Operands& operands) {
  DOPPIO_ENFORCE(!FLAGS_output.empty(), "`doppio compile` needs --output");
  CompileOptions options = {.name = FLAGS_name,
                            .outputs = SplitList(FLAGS_fetch),
                            .carry = CarriesFromFlag(),
                            .llvm_class = FLAGS_llvm_class};
  if (WasGiven("loss")) options.training = TrainingOptionsFromFlags();
  for (const char* flag : {"optimizer", "lr", "momentum", "weight_decay",
                           "clip", "train", "freeze"})
    DOPPIO_ENFORCE(options.training || !WasGiven(flag),
                   "{} is for a training step, which needs --loss",
                   FlagOfOption(flag));
  CheckOutputs(operands[0], Content::kOther);
  Workspace workspace;
  const NetDef net = LoadModel(workspace, operands[0], LoadOptionsFromFlags());
  options.inputs =
      InputsToCompile(workspace, net, SplitList(FLAGS_shape), options.training);
  const GeneratedC files =
      CompileToFiles(workspace, net, FLAGS_output, options);
  Print(
      "Wrote {} and its header. They need {} bytes of constants and {} bytes "
      "of state.\n",
      FLAGS_output, files.constant_bytes, files.state_bytes);
  if (!files.fixed_inputs.empty())
    Print("These inputs are built in, since --shape does not name them: {}\n",
          fmt::join(files.fixed_inputs, ", "));
  return 0;
}

const Registration kCompile({
    .name = "compile",
    .operands = "NET",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Writes a net as plain C, for fixed shapes.",
    .example = "doppio compile model.onnx --shape x=1x32 --output model.c",
    .flags = {"output: The .c file. Its header goes beside it.",
              "shape: The inputs, in order: x=1x32,ids=1x8:int64.", "fetch",
              "name", "carry", "params", "init", "seed",
              "input: First state, values to build in, or examples for shapes.",
              "llvm_class", "loss: Also writes a training step for this loss.",
              "optimizer: sgd, adam or adagrad.", "lr", "momentum",
              "weight_decay", "clip", "train", "freeze"},
    .run = Compile,
});

}  // namespace
}  // namespace doppio::cli
