#include "doppio/workspace/train/sharding.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/text.h"
#include "doppio/workspace/distributed/job.h"
#include "doppio/workspace/distributed/world.h"
#include "doppio/workspace/kfac/survey.h"
#include "doppio/workspace/train/shard.h"

namespace doppio::train {
namespace {

// The values of one element that depend on the sharded blobs or their shapes.
// `sees_rows` gets all that do.
Values NumbersOfRows(const Graph& graph, const Workspace& workspace,
                     const std::vector<std::string>& sharded,
                     std::vector<bool>& sees_rows) {
  const std::vector<Shape> shapes = kfac::ShapesOf(graph, workspace);
  for (const std::string& name : sharded) {
    if (graph.Fed(name)) sees_rows[graph.Fed(name).id] = true;
  }
  Values numbers;
  for (const Node& node : graph.nodes) {
    if (std::ranges::none_of(node.inputs,
                             [&](Value v) { return v && sees_rows[v.id]; }))
      continue;
    for (const Value output : node.outputs) {
      if (!output) continue;
      sees_rows[output.id] = true;
      if (shapes[output.id].size() == 1) numbers.push_back(output);
    }
  }
  return numbers;
}

double NumberIn(const Tensor& tensor) {
  return tensor.size() == 1 ? *tensor.Cast(DType::kFloat64).data<double>()
                            : NAN;
}

// A number on the whole batch, and what a few parts of the batch make of it.
struct Probe {
  DType dtype;
  double whole, sum = 0, mean = 0;
};

std::map<int, Probe> ProbeNumbers(const Graph& graph,
                                  const Workspace& workspace,
                                  const std::vector<std::string>& sharded,
                                  const Values& numbers) {
  std::map<int, Probe> probes;
  for (size_t i = 0;
       const Tensor& whole : kfac::Evaluate(graph, workspace, numbers))
    probes[numbers[i++].id] = {whole.dtype(), NumberIn(whole)};
  const int64_t rows = workspace.Get(sharded[0]).shape()[0],
                parts = std::min<int64_t>(rows, 4);
  for (int64_t part = 0; part < parts; ++part) {
    const int64_t first = rows * part / parts,
                  count = rows * (part + 1) / parts - first;
    Workspace child(&workspace);
    for (const std::string& name : sharded) {
      Tensor all = workspace.Fetch(name);
      const Tensor some = Tensor::Borrow(
          all.dtype(), all.shape().With(0, count),
          static_cast<char*>(all.raw()) + all.bytes() / rows * first);
      child.Feed(name, some);
    }
    for (size_t i = 0;
         const Tensor& value : kfac::Evaluate(graph, child, numbers)) {
      Probe& probe = probes[numbers[i++].id];
      probe.sum += NumberIn(value);
      probe.mean += NumberIn(value) * count / rows;
    }
  }
  return probes;
}

// The weights of the rows, if the node gives a mean that is weighted by them.
Value RowWeights(const Node& node) {
  return node.type() == "SoftmaxWithLoss" && node.inputs.size() > 2
             ? node.inputs[2]
             : Value{};
}

// For a total that is 0 on the first batch, and so tells nothing.
bool SoundsLikeSum(const Node& node) {
  return node.type().find("Sum") != std::string::npos &&
         !kfac::IntArgument(node, "average", 0);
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
  std::vector<bool> sees_rows(graph.num_values());
  const std::map<int, Probe> probes =
      ProbeNumbers(graph, workspace, options.sharded,
                   NumbersOfRows(graph, workspace, options.sharded, sees_rows));

  std::set<int> wanted = {graph.Last(options.loss).id};
  for (const std::string& name : options.net.outputs)
    wanted.insert(graph.Last(name).id);
  const auto is_arithmetic_on_totals = [&](const Node& node) {
    return std::ranges::all_of(node.inputs, [&](Value v) {
      return !v || !sees_rows[v.id] ||
             (probes.contains(v.id) && IsFloat(probes.at(v.id).dtype));
    });
  };
  for (size_t n = graph.nodes.size(); n-- > 0;) {
    const Node& node = graph.nodes[n];
    for (const Value output : node.outputs) {
      if (!wanted.contains(output.id) || !probes.contains(output.id)) continue;
      if (is_arithmetic_on_totals(node)) {
        for (const Value input : node.inputs) wanted.insert(input.id);
        continue;
      }
      const Probe& probe = probes.at(output.id);
      const double as_sum = std::abs(probe.sum - probe.whole),
                   as_mean = std::abs(probe.mean - probe.whole);
      bool is_sum = as_sum == as_mean ? SoundsLikeSum(node) : as_sum < as_mean;
      distributed::World().broadcast(&is_sum, sizeof(is_sum), 0);
      totals_.push_back({output, probe.dtype, is_sum && !RowWeights(node)});
      if (std::min(as_sum, as_mean) > 1e-4 * std::abs(probe.whole) &&
          !RowWeights(node) && options.on_notice) {
        options.on_notice(fmt::format(
            "{} is taken as a {} over rows, which it is not exactly, so "
            "results will differ from one process's",
            graph.Place(node), is_sum ? "sum" : "mean"));
      }
    }
  }
}

void Sharding::ShareTotals(Graph& graph) const {
  const auto op = [&](std::string_view type, const Values& inputs,
                      const Arguments& args = {}) {
    return graph.Add(type, inputs, args)[0];
  };
  const auto wide = [&](Value x) {
    return op("Cast", {x}, {{"to", DType::kFloat64}});
  };
  const auto formula = [&](std::string_view text, const Values& inputs) {
    return op("Formula", inputs, {{"formula", text}});
  };
  const auto averaged = [&](Value x) {
    return op("WeightedAllreduce",
              {graph.Read(kShardWeightBlob), op("StopGradient", {x})});
  };
  for (const Node& node : std::exchange(graph.nodes, {})) {
    const size_t position = graph.nodes.size();
    graph.nodes.push_back(node);
    for (const Total& total : totals_) {
      if (std::ranges::count(node.outputs, total.value) == 0) continue;
      const Value local = graph.NewValue();
      std::ranges::replace(graph.nodes[position].outputs, total.value, local);
      const Value scale = graph.Read(kShardScaleBlob);
      Value estimate = wide(local);
      if (total.is_sum) estimate = op("Mul", {estimate, scale});
      if (const Value weights = RowWeights(node)) {
        const Value own =
            op("StopGradient",
               {op("Mul", {wide(op("SumElements", {weights})), scale})});
        estimate = formula("mean, own, all -> mean * (all ? own / all : 1)",
                           {estimate, own, averaged(own)});
      }
      const Value whole =
          IsFloat(total.dtype)
              ? formula("all, own, held -> all + (own - held)",
                        {averaged(estimate), estimate,
                         op("StopGradient", {estimate})})
              : formula("all -> round(all)", {averaged(estimate)});
      op("Cast", {whole}, {{"to", total.dtype}});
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
