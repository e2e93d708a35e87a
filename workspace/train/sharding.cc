#include "doppio/workspace/train/sharding.h"

#include <algorithm>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/workspace/distributed/job.h"
#include "doppio/workspace/train/shard.h"

namespace doppio::train {
namespace {

// Appends what makes the whole batch's total from `own`, the shard's.
Value WholeTotal(Graph& graph, const RowTotal& total, Value own) {
  // Unless the total feeds the rows, its gradient is the same on every rank and
  // needs no message.
  Values estimates, message = {graph.Read(kShardWeightBlob)};
  for (const Value summand : total.Summands(graph, own)) {
    estimates.push_back(
        graph.Op("Mul", {summand, graph.Read(kShardScaleBlob)}));
    message.push_back(total.feeds_rows
                          ? estimates.back()
                          : graph.Op("StopGradient", {estimates.back()}));
  }
  Values wholes = graph.Op("WeightedAllreduce", message, {},
                           static_cast<int>(estimates.size()));
  for (size_t i = 0; i < wholes.size() && !total.feeds_rows; ++i) {
    wholes[i] = graph.Formula("all, own, held -> all + (own - held)",
                              {wholes[i], estimates[i], message[i + 1]});
  }
  const Value whole =
      total.terms
          ? graph.Formula("sum, count -> count ? sum / count : 0", wholes)
          : wholes[0];
  return IsFloat(total.dtype) ? whole : graph.Formula("x -> round(x)", {whole});
}

}  // namespace

Sharding::Sharding(const Workspace& workspace, const NetDef& net,
                   const TrainingOptions& options)
    : active_(true) {
  const Graph graph = ToGraph(net, workspace.registry());
  const int64_t rows = workspace.Get(options.sharded[0]).shape()[0];
  DOPPIO_ENFORCE(rows >= JobSize(),
                 "a batch of {} cannot be shared among {} ranks", rows,
                 JobSize());
  for (const std::string& name : options.sharded) {
    DOPPIO_ENFORCE(workspace.Get(name).shape()[0] == rows,
                   "the sharded blob \"{}\" must have {} rows, got {}", name,
                   rows, workspace.Get(name).shape());
  }
  totals_ = FindRowTotals(graph, workspace, options);
}

void Sharding::ShareTotals(Graph& graph) const {
  for (const Node& node : std::exchange(graph.nodes, {})) {
    const size_t position = graph.nodes.size();
    graph.nodes.push_back(node);
    for (const RowTotal& total : totals_) {
      if (std::ranges::count(node.outputs, total.value) == 0) continue;
      const Value own = graph.NewValue();
      std::ranges::replace(graph.nodes[position].outputs, total.value, own);
      graph.Op("Cast", {WholeTotal(graph, total, own)}, {{"to", total.dtype}});
      graph.nodes.back().outputs[0] = total.value;
    }
  }
}

NetDef WithRandomNumbersOfThisRank(NetDef net) {
  for (OperatorDef& def : *net.mutable_op()) {
    const uint32_t seed =
        (def.device_option().has_random_seed() ? def.device_option()
                                               : net.device_option())
            .random_seed();
    if (!def.has_device_option())
      *def.mutable_device_option() = net.device_option();
    def.mutable_device_option()->set_random_seed(seed + JobRank() * 0x9E3779B1);
  }
  return net;
}

}  // namespace doppio::train
