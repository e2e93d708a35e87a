#include "doppio/workspace/train/sharding.h"

#include <algorithm>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/workspace/distributed/job.h"
#include "doppio/workspace/train/shard.h"

namespace doppio::train {
namespace {

// Appends what makes the whole batch's summands from `own`, the shard's total.
Values WholeSummands(Graph& graph, const RowTotal& total, Value own) {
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
  return wholes;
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
  ReplaceTotals(graph, totals_,
                std::bind_front(WholeSummands, std::ref(graph)));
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
