#include "doppio/workspace/run_operator.h"

#include <algorithm>
#include <string>
#include <utility>

#include "doppio/core/internal/operator_kind.h"
#include "doppio/core/registry.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/workspace.h"

namespace doppio {
namespace {

// By position, with an empty name for one that is left out.
std::vector<std::string> OutputsToCompute(
    const Schema& schema, const std::vector<std::string>& fetched) {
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

}  // namespace

NamedTensors RunOperator(std::string_view type,
                         const std::vector<Argument>& arguments,
                         NamedTensors inputs, NetOptions options, int64_t seed,
                         const Registry& registry) {
  const std::vector<std::string> fetched = std::exchange(options.outputs, {});
  const std::vector<std::string> computed =
      OutputsToCompute(registry.Get(type).schema, fetched);
  OperatorDef def = MakeOperator(type, {}, computed);
  for (const Argument& argument : arguments) *def.add_arg() = ToProto(argument);
  Workspace workspace(registry);
  for (auto& [name, tensor] : inputs) {
    while (name.empty() || workspace.Has(name) ||
           std::ranges::count(computed, name) > 0)
      name += "'";
    workspace.Feed(name, std::move(tensor));
    def.add_input(name);
  }
  workspace.Seed(seed);
  workspace.Run(def, options);
  NamedTensors outputs;
  for (const std::string& name : fetched.empty() ? computed : fetched) {
    if (!name.empty()) outputs.emplace_back(name, workspace.Fetch(name));
  }
  return outputs;
}

}  // namespace doppio
