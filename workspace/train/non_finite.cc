#include "doppio/workspace/train/non_finite.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/distributed/world.h"
#include "doppio/workspace/graph/graph.h"

namespace doppio::train {
namespace {

bool HoldsNonFinite(const Workspace& workspace, const std::string& name) {
  const Blob* blob = workspace.FindBlob(name);
  if (!blob || !blob->is_tensor() || !IsFloat(blob->tensor().dtype()))
    return false;
  const Tensor numbers =
      blob->tensor().To(HostMemory()).Cast(DType::kComplex128);
  return !std::ranges::all_of(numbers.values<Complex128>(), [](Complex128 z) {
    return std::isfinite(z.real()) && std::isfinite(z.imag());
  });
}

}  // namespace

std::string CauseOfNonFinite(const Workspace& workspace, const NetDef& net,
                             NetOptions options) {
  // The other ranks may stop sooner.
  const distributed::Alone alone;
  Workspace replay(&workspace);
  options.outputs.clear();
  const Graph graph = ToGraph(net, workspace.registry());
  std::vector<std::string> causes(graph.num_values());
  for (const Node& node : graph.nodes) {
    std::string cause;
    for (const Value input : node.inputs) {
      if (!cause.empty() || !input) continue;
      const std::string& name = graph.names[input.id];
      cause = graph.Fed(name) == input && HoldsNonFinite(replay, name)
                  ? fmt::format("\"{}\" holds NaN or an infinity", name)
                  : causes[input.id];
    }
    if (node.type() == "EnforceFinite" && !cause.empty()) return cause;
    replay.Run(net.op(node.origin), options);
    if (cause.empty()) {
      cause = graph.Place(node) +
              (node.type() == "GivenTensorFill"
                   ? ", a constant, holds NaN or an infinity"
                   : " is the first to give NaN or an infinity");
    }
    for (const Value output : node.outputs) {
      if (output && HoldsNonFinite(replay, graph.names[output.id]))
        causes[output.id] = cause;
    }
  }
  return "";
}

}  // namespace doppio::train
