#include <algorithm>
#include <limits>
#include <utility>

#include "doppio/cli/command.h"
#include "doppio/cli/outputs.h"
#include "doppio/core/error.h"
#include "doppio/core/internal/operator_kind.h"
#include "doppio/core/registry.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/io/argument_text.h"

namespace doppio::cli {
namespace {

// --fetch picks outputs by their names in the manual, or else names them all.
std::vector<std::string> Outputs(const Schema& schema) {
  const std::vector<std::string> fetched = SplitList(FLAGS_fetch);
  std::vector<std::string> outputs;
  size_t picked = 0;
  for (const Port& port : schema.outputs) {
    const bool is_fetched = std::ranges::count(fetched, port.name) > 0;
    picked += is_fetched;
    const bool usual = outputs.empty() || !schema.gradient_of.empty();
    const bool wanted = is_fetched || !port.Is(kOptional) ||
                        (fetched.empty() && usual && !port.Is(kSwitch));
    outputs.push_back(wanted ? port.name : "");
  }
  while (!outputs.empty() && outputs.back().empty()) outputs.pop_back();
  return picked == fetched.size() ? outputs : fetched;
}

int RunOperator(const Operands& operands) {
  CheckOutputs("", Content::kResults);
  Workspace workspace;
  const Schema& schema = workspace.registry().Get(operands[0]).schema;
  OperatorDef def = MakeOperator(schema.name, {}, Outputs(schema));
  for (size_t i = 1; i < operands.size(); ++i) {
    *def.add_arg() = ToProto(ParseArgument(schema, operands[i]));
  }
  // The inputs go by position, so their names need only be distinct.
  for (auto& [name, tensor] : ReadList(FLAGS_input)) {
    while (workspace.Has(name) || std::ranges::count(def.output(), name)) {
      name += "'";
    }
    workspace.Feed(name, std::move(tensor));
    def.add_input(name);
  }
  workspace.Seed(FLAGS_seed);
  const NetDef net = MakeNet({def});
  workspace.Run(net, OptionsFromFlags());
  DeliverOutputs(workspace, OutputNames(net));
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
    .run = RunOperator,
});

}  // namespace
}  // namespace doppio::cli
