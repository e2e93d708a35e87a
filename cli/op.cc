#include <limits>
#include <utility>

#include "doppio/cli/command.h"
#include "doppio/cli/outputs.h"
#include "doppio/core/internal/operator_kind.h"
#include "doppio/core/registry.h"
#include "doppio/workspace/io/argument_text.h"
#include "doppio/workspace/run_operator.h"

namespace doppio::cli {
namespace {

int RunOne(const Operands& operands) {
  CheckOutputs("", Content::kResults);
  const Schema& schema = DefaultRegistry().Get(operands[0]).schema;
  std::vector<Argument> arguments;
  for (size_t i = 1; i < operands.size(); ++i)
    arguments.push_back(ParseArgument(schema, operands[i]));
  NamedTensors inputs;
  for (const TensorFile& file : ListedFiles(FLAGS_input)) {
    for (auto& input : ReadTensorFile(file)) inputs.push_back(std::move(input));
  }
  NetOptions options = OptionsFromFlags();
  options.outputs = SplitList(FLAGS_fetch);
  DeliverOutputs(RunOperator(schema.name, arguments, std::move(inputs), options,
                             FLAGS_seed));
  return 0;
}

const Registration kOp({
    .name = "op",
    .operands = "TYPE [ARG=VALUE...]",
    .least_operands = 1,
    .most_operands = std::numeric_limits<size_t>::max(),
    .summary = "Runs one operator.",
    .example = "doppio op TTContraction K=5 M=6 N=7 --input a.npy,b.npy",
    .flags = {"input: The inputs, in order: a.npy,b.npy.",
              "fetch: The outputs, as `doppio ops TYPE` names them: L,info.",
              "output", "seed", "device", "threads"},
    .run = RunOne,
});

}  // namespace
}  // namespace doppio::cli
