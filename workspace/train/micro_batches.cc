#include "doppio/workspace/train/micro_batches.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/random_state.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/train/parameters.h"
#include "doppio/workspace/train/probe.h"
#include "doppio/workspace/train/shard.h"

namespace doppio::train {
namespace {

// A float64 scalar: 0 in a round's first pass, and then 1.
constexpr char kKeepsSumsBlob[] = "doppio.shard/keeps sums";

std::string TotalBlob(Value total, size_t summand) {
  return fmt::format("doppio.shard/total/{}.{}", total.id, summand);
}

void AddToSum(StepWriter& w, const std::string& name, const TensorType& type,
              Value term, Value factor) {
  const Value sum = w.State(name, type);
  w.Store(name,
          w.Formula("keeps, sum, f, x -> (keeps ? sum : 0) + f * x",
                    {w.Op("CastLike", {w.graph.Read(kKeepsSumsBlob), sum}), sum,
                     w.Op("CastLike", {factor, sum}), term}));
}

}  // namespace

int64_t RowsOfBatch(const Workspace& workspace,
                    const std::vector<std::string>& names) {
  const Shape first = workspace.Get(names[0]).shape();
  for (const std::string& name : names) {
    const Shape shape = workspace.Get(name).shape();
    DOPPIO_ENFORCE(
        shape.rank() > 0 && shape[0] > 0 && shape[0] == first[0],
        "the batch's blobs must have the same rows, but \"{}\" is {} and "
        "\"{}\" is {}",
        names[0], first, name, shape);
  }
  return first[0];
}

MicroBatches::MicroBatches(Workspace& workspace, const NetDef& net,
                           std::vector<std::string> parameters,
                           const TrainingOptions& options)
    : workspace_(workspace),
      net_(net),
      parameters_(std::move(parameters)),
      batch_(options.sharded),
      outputs_(options.net.outputs),
      loss_(options.loss) {
  if (std::ranges::count(outputs_, loss_) == 0) outputs_.push_back(loss_);
  const Graph graph = ToGraph(net, workspace.registry());
  state_ = StateBlobs(graph);
  totals_ = FindRowTotals(graph, Rows(workspace, batch_, {0}, 2), options);
  const std::vector<int> producers = Producers(graph);
  for (const RowTotal& total : totals_) {
    DOPPIO_ENFORCE(!total.feeds_rows,
                   "{}: each row depends on this total of all rows, so a batch "
                   "cannot be taken in several passes",
                   graph.Place(graph.nodes[producers[total.value.id]]));
  }
  is_linear_ = IsLinear(graph);
  for (const char* name : {kKeepsSumsBlob, kShardWeightBlob, kShardScaleBlob})
    workspace.Feed(name, Tensor::Scalar(1.0));
}

// Whether the loss's derivatives by the totals are free of the parameters.
bool MicroBatches::IsLinear(Graph graph) const {
  const Values parameters = FedValues(graph, parameters_);
  const std::vector<bool> varies =
      Descendants(graph, parameters, Edges::kElements);
  Values totals;
  for (const RowTotal& total : totals_) {
    if (total.weights && varies[total.weights.id]) return false;
    if (varies[total.value.id]) totals.push_back(total.value);
  }
  const Values slopes = Differentiate(graph, {graph.Last(loss_)}, {}, totals);
  ExpandComposites(graph);
  const std::vector<bool> follows =
      Descendants(graph, parameters, Edges::kElements);
  return std::ranges::none_of(
      slopes, [&](Value slope) { return slope && follows[slope.id]; });
}

std::vector<NetDef> MicroBatches::Rounds(double recomputed) const {
  StepWriter first(workspace_, net_), last(workspace_, net_);
  for (const std::string& name : state_)
    first.graph.names[first.graph.Last(name).id].clear();
  const std::vector<bool> varies = Descendants(
      first.graph, FedValues(first.graph, parameters_), Edges::kElements);
  const std::vector<bool> has_data = Descendants(
      first.graph, FedValues(first.graph, batch_), Edges::kElements);
  const std::vector<bool> is_masked =
      ShapedBy(first.graph, FedValues(first.graph, batch_));
  const Rows two_rows(workspace_, batch_, {0}, 2);
  bool needs_first = false;
  ReplaceTotals(last.graph, totals_, [&](const RowTotal& total, Value own) {
    const Values summands = total.Summands(first.graph, total.value);
    Values wholes = total.Summands(last.graph, own);
    for (size_t i = 0; i < wholes.size(); ++i) {
      wholes[i] = last.Op("Mul", {wholes[i], last.graph.Read(kShardScaleBlob)});
      // The estimate of a number of rows is exact, unless a mask chooses them.
      const Value counted = i == 0 ? total.value : total.weights;
      const bool is_exact =
          counted ? !(has_data[counted.id] || is_masked[counted.id]) ||
                        (is_linear_ && varies[counted.id])
                  : !is_masked[total.terms.id];
      if (is_exact) continue;
      const std::string name = TotalBlob(total.value, i);
      AddToSum(first, name,
               Evaluate(first.graph, two_rows, {summands[i]})[0].type(),
               summands[i], first.Number(1));
      wholes[i] = last.Formula("all, own, held -> all + (own - held)",
                               {last.graph.Read(name), wholes[i],
                                last.Op("StopGradient", {wholes[i]})});
      needs_first = true;
    }
    return wholes;
  });

  const Value loss = last.graph.Last(loss_);
  last.Op("EnforceFinite", {loss}, {{"size", 1}}, 0);
  last.Recompute(recomputed);
  const Values gradients = last.Gradients(loss, parameters_);
  for (size_t i = 0; i < gradients.size(); ++i) {
    AddToSum(last, StepWriter::SummedGradientBlob(parameters_[i]),
             last.TypeOf(parameters_[i]), gradients[i],
             last.graph.Read(kShardWeightBlob));
  }
  std::vector<std::string> kept = state_;
  kept.insert(kept.end(), outputs_.begin(), outputs_.end());
  std::vector<NetDef> rounds;
  RemoveEffects(first.graph);
  if (needs_first) rounds.push_back(first.Finish("totals", {}));
  rounds.push_back(last.Finish("gradients", kept));
  return rounds;
}

void MicroBatches::RunRound(int64_t rows, const std::vector<Tensor>& batch,
                            const std::function<void()>& run) {
  const int64_t all = batch[0].shape()[0];
  for (int64_t first = 0; first < all; first += rows) {
    const int64_t count = std::min(rows, all - first);
    for (size_t i = 0; i < batch.size(); ++i) {
      const char* const data = static_cast<const char*>(batch[i].raw());
      const Tensor part = Tensor::Borrow(
          batch[i].dtype(), batch[i].shape().With(0, count),
          const_cast<char*>(data) + first * (batch[i].bytes() / all));
      workspace_.Feed(batch_[i], part);
    }
    const double share = static_cast<double>(count) / all;
    workspace_.Feed(kShardWeightBlob, Tensor::Scalar(share));
    workspace_.Feed(kShardScaleBlob, Tensor::Scalar(1 / share));
    workspace_.Feed(kKeepsSumsBlob, Tensor::Scalar(first > 0 ? 1.0 : 0.0));
    run();
  }
}

void MicroBatches::Run(int64_t rows, size_t num_rounds,
                       const std::function<void(size_t)>& run) {
  RowsOfBatch(workspace_, batch_);
  std::vector<Tensor> batch;
  for (const std::string& name : batch_)
    batch.push_back(workspace_.Fetch(name));
  const auto feed_batch = [&] {
    for (size_t i = 0; i < batch.size(); ++i)
      workspace_.Feed(batch_[i], std::move(batch[i]));
  };
  saved_state_.clear();
  for (const std::string& name : state_)
    saved_state_.push_back(workspace_.Fetch(name));
  saved_state_.push_back(workspace_.Fetch(kRandomStateBlob));

  std::vector<double> means(outputs_.size());
  const auto add_outputs = [&] {
    const double share = *workspace_.Fetch(kShardWeightBlob).data<double>();
    for (size_t i = 0; i < means.size(); ++i) {
      if (workspace_.Get(outputs_[i]).size() != 1) continue;
      const Tensor number = workspace_.Fetch(outputs_[i]).Cast(DType::kFloat64);
      means[i] += share * *number.data<double>();
    }
  };
  try {
    for (size_t round = 0; round < num_rounds; ++round) {
      workspace_.Feed(kRandomStateBlob, saved_state_.back());
      RunRound(rows, batch, [&] {
        run(round);
        if (round + 1 == num_rounds) add_outputs();
      });
    }
  } catch (...) {
    feed_batch();
    throw;
  }
  feed_batch();
  for (size_t i = 0; i < means.size(); ++i) {
    const auto [dtype, shape] = workspace_.Get(outputs_[i]).type();
    if (shape.size() != 1 || std::ranges::count(state_, outputs_[i]) > 0)
      continue;
    const double mean = IsFloat(dtype) ? means[i] : std::round(means[i]);
    workspace_.Feed(outputs_[i], Tensor::Of<double>(shape, {mean}).Cast(dtype));
  }
}

void MicroBatches::RestoreState() {
  if (saved_state_.size() != state_.size() + 1) return;
  for (size_t i = 0; i < state_.size(); ++i)
    workspace_.Feed(state_[i], saved_state_[i]);
  workspace_.Feed(kRandomStateBlob, saved_state_.back());
  saved_state_.clear();
}

}  // namespace doppio::train
