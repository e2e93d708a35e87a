// The target that imports ONNX models and runs them.

#include <tuple>

#include "doppio/core/error.h"
#include "doppio/core/internal/operator_kind.h"
#include "doppio/tests/fuzz/onnx_models.h"
#include "doppio/tests/fuzz/small.h"
#include "doppio/tests/fuzz/targets.h"
#include "doppio/workspace/builtins.h"
#include "doppio/workspace/interrupt.h"
#include "doppio/workspace/onnx/import.h"
#include "doppio/workspace/workspace.h"

namespace doppio::fuzz {
namespace {

const Registry& SmallOperatorsAndWhile() {
  static const Registry& registry = *[] {
    auto* operators = new Registry(SmallOperators());
    operators->Replace(DefaultRegistry().Get("While"));
    return operators;
  }();
  return registry;
}

void RunOnnx(std::string_view input) {
  auto [net, weights] = ParseOnnx(input);
  file::Model model;
  std::ignore = model.ParseFromString(std::string(input));
  Workspace workspace(SmallOperatorsAndWhile());
  for (const file::ValueInfo& info : model.graph().input())
    workspace.Feed(info.name(), FedTensor(model.graph(), info));
  for (auto& [name, tensor] : weights)
    workspace.FeedParameter(name, std::move(tensor));
  int steps = 0;
  const InterruptHook hook(
      [&] { DOPPIO_ENFORCE(++steps < 32, "too many steps to fuzz"); });
  workspace.Run(net, {.device = &CpuDevice(),
                      .threads = 1,
                      .optimize = model.ir_version() != 5});
}

Inputs OnnxModels() {
  Inputs seeds;
  for (const file::Model& model : OnnxSeeds())
    seeds.push_back(model.SerializeAsString());
  return seeds;
}

}  // namespace

const Target kOnnx = {"onnx", RunOnnx, OnnxModels, MutateOnnx};

}  // namespace doppio::fuzz
