#include "doppio/workspace/train/row_totals.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/train/probe.h"

namespace doppio::train {
namespace {

std::vector<double> NumbersIn(const Tensor& tensor) {
  return tensor.Cast(DType::kFloat64).ToVector<double>();
}

// Calls visit(value) for each input whose elements go into the results.
template <class Visit>
void ForOperands(const Node& node, const Visit& visit) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.Reads(i) && !node.InputIs(i, kValue)) visit(node.inputs[i]);
  }
}

// The graph without the inputs that only say what shape a result has.
Graph WithoutShapeArguments(Graph graph) {
  for (Node& node : graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.InputIs(i, kValue)) node.inputs[i] = {};
    }
  }
  return graph;
}

class TotalFinder {
 public:
  TotalFinder(const Graph& graph, const Workspace& workspace,
              const TrainingOptions& options)
      : graph_(graph),
        workspace_(workspace),
        options_(options),
        half_(workspace.Get(options.sharded[0]).shape()[0] / 2),
        once_(workspace, options.sharded, {0}, half_),
        twice_(workspace, options.sharded, {0, 0}, half_),
        roles_(graph.num_values()) {}

  std::vector<RowTotal> Find() {
    MarkRows();
    MarkNeeded();
    for (const Node& node : graph_.nodes) AddAggregations(node);
    AddCounts();
    Values values;
    for (const RowTotal& total : totals_) values.push_back(total.value);
    const std::vector<Tensor> samples = Evaluate(graph_, once_, values);
    for (size_t i = 0; i < totals_.size(); ++i) {
      totals_[i].dtype = samples[i].dtype();
      totals_[i].feeds_rows = roles_[values[i].id].feeds_rows;
    }
    if (options_.on_notice) NoticeDependentRows();
    return totals_;
  }

 private:
  struct Role {
    // How it follows from the batch: not at all, from its shape alone, from
    // totals, or with an axis of rows.
    enum { kApart, kExtents, kTotals, kRows } source = kApart;
    bool pairs_rows = false;
    bool needed = false, feeds_rows = false;
    // Whether an operator that gives a total, or one that gives rows, reads it.
    bool meets_totals = false, meets_rows = false;
  };

  void MarkRows() {
    const std::vector<Shape> small = ShapesOf(graph_, once_),
                             large = ShapesOf(graph_, twice_);
    for (const std::string& name : options_.sharded) {
      if (const Value fed = graph_.Fed(name))
        roles_[fed.id].source = Role::kRows;
    }
    for (const Node& node : graph_.nodes) {
      auto source = Role::kApart;
      for (const Value input : node.inputs) {
        if (input && roles_[input.id].source != Role::kApart)
          source = Role::kExtents;
      }
      if (source == Role::kApart) continue;
      ForOperands(node, [&](Value input) {
        if (roles_[input.id].source >= Role::kTotals) source = Role::kTotals;
      });
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        const int id = node.outputs[i].id;
        if (id < 0) continue;
        // A mask may have left no row.
        const bool has_rows = small[id] != large[id] || small[id].size() == 0;
        roles_[id].source = has_rows ? Role::kRows
                            : node.schema().output(i).Is(kShapeOnly)
                                ? Role::kExtents
                                : source;
        roles_[id].pairs_rows = large[id].size() > 2 * small[id].size();
      }
    }
  }

  void MarkNeeded() {
    Values wanted = {graph_.Last(options_.loss)};
    for (const std::string& name : options_.net.outputs)
      wanted.push_back(graph_.Last(name));
    for (const Value value : wanted) {
      if (value) roles_[value.id].meets_totals = true;
    }
    const Graph operands = WithoutShapeArguments(graph_);
    const std::vector<bool> needed =
        Ancestors(operands, wanted, Edges::kElements);
    Values read_by_rows;
    for (const Node& node : graph_.nodes) {
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        const Value output = node.outputs[i];
        if (!output || !needed[output.id] ||
            node.schema().output(i).Is(kShapeOnly))
          continue;
        const auto source = roles_[output.id].source;
        ForOperands(node, [&](Value input) {
          roles_[input.id].meets_rows |= source == Role::kRows;
          roles_[input.id].meets_totals |= source == Role::kTotals;
          if (source == Role::kRows) read_by_rows.push_back(input);
        });
      }
    }
    const std::vector<bool> feeds_rows =
        Ancestors(operands, read_by_rows, Edges::kElements);
    for (size_t id = 0; id < roles_.size(); ++id) {
      roles_[id].needed = needed[id];
      roles_[id].feeds_rows = feeds_rows[id];
    }
  }

  [[noreturn]] void Refuse(const Node& node, std::string_view reason) const {
    Fail(
        "{}: {}, so parts of a batch would give another result; "
        "train this net in one process and one pass",
        graph_.Place(node), reason);
  }

  void AddAggregations(const Node& node) {
    Value terms;
    ForOperands(node, [&](Value input) {
      if (!terms && roles_[input.id].source == Role::kRows) terms = input;
    });
    for (size_t i = 0; terms && i < node.outputs.size(); ++i) {
      const Value output = node.outputs[i];
      if (!output || !roles_[output.id].needed) continue;
      if (roles_[output.id].pairs_rows)
        Refuse(node, "it pairs the batch's rows with one another");
      if (roles_[output.id].source != Role::kTotals) continue;
      const Aggregation how = AggregationOf(node, i);
      if (how.kind == Aggregation::kOther) {
        // Running statistics are averaged after each step.
        if (graph_.Fed(graph_.names[output.id])) continue;
        Refuse(node,
               "it combines the batch's rows, and its schema does not say "
               "that this is a sum or a mean");
      }
      RowTotal& total = totals_.emplace_back(RowTotal{output});
      if (how.kind == Aggregation::kSum) continue;
      total.terms = terms;
      if (how.weights && *how.weights < std::ssize(node.inputs))
        total.weights = node.inputs[*how.weights];
    }
  }

  // Extents also shape each rank's own tensors. So the batch's count takes the
  // shard's place only where it becomes a float or meets a total.
  void AddCounts() {
    Values extents;
    for (int id = 0; id < graph_.num_values(); ++id) {
      if (roles_[id].needed && roles_[id].source == Role::kExtents)
        extents.push_back({id});
    }
    const std::vector<int> producers = Producers(graph_);
    std::ranges::sort(extents, {}, [&](Value v) { return producers[v.id]; });
    const std::vector<Tensor> small = Evaluate(graph_, once_, extents),
                              large = Evaluate(graph_, twice_, extents);
    enum Extent { kConstant, kOfShard, kOfBatch };
    std::vector<Extent> kinds(graph_.num_values());
    const std::vector<bool> is_masked =
        ShapedBy(graph_, FedValues(graph_, options_.sharded));
    for (size_t i = 0; i < extents.size(); ++i) {
      const int id = extents[i].id;
      const Node& node = graph_.nodes[producers[id]];
      bool reads[3] = {};
      ForOperands(node, [&](Value input) { reads[kinds[input.id]] = true; });
      // A mask may have left none of these rows, and yet leave some of others.
      const bool may_count =
          is_masked[id] && (reads[kOfShard] || reads[kOfBatch] ||
                            std::ranges::count(NumbersIn(small[i]), 0) > 0);
      if (small[i] == large[i] && !may_count) continue;
      const bool is_float = IsFloat(small[i].dtype());
      const bool is_used =
          roles_[id].meets_totals || (is_float && roles_[id].meets_rows);
      const bool is_count = std::ranges::equal(
          NumbersIn(small[i]), NumbersIn(large[i]),
          [](double once, double twice) { return 2 * once == twice; });
      if (reads[kOfBatch] && !reads[kOfShard]) {
        kinds[id] = kOfBatch;
      } else if (!reads[kOfBatch] && is_count && (is_float || is_used)) {
        kinds[id] = kOfBatch;
        totals_.push_back({extents[i]});
      } else if (!reads[kOfBatch] && !is_used) {
        kinds[id] = kOfShard;
      } else {
        Refuse(
            node,
            "it follows from the number of rows, but is no multiple of that");
      }
    }
  }

  // Rows may depend on one another with no sign in the shapes, as under batch
  // normalisation. The halves of the batch then do not add up.
  void NoticeDependentRows() const {
    if (std::ranges::any_of(totals_, &RowTotal::feeds_rows)) return;
    Graph graph = graph_;
    Values summands;
    for (const RowTotal& total : totals_)
      summands.push_back(total.Summands(graph, total.value)[0]);
    const auto on = [&](std::initializer_list<int64_t> firsts) {
      return Evaluate(graph, Rows(workspace_, options_.sharded, firsts, half_),
                      summands);
    };
    const std::vector<Tensor> first = on({0}), second = on({half_}),
                              both = on({0, half_});
    for (size_t i = 0; i < totals_.size(); ++i) {
      double gap = 0, size = 0;
      for (int64_t k = 0; k < both[i].size(); ++k) {
        const double a = first[i].data<double>()[k],
                     b = second[i].data<double>()[k];
        gap += std::abs(a + b - both[i].data<double>()[k]);
        size += std::abs(a) + std::abs(b);
      }
      if (gap <= 1e-4 * size) continue;
      options_.on_notice(fmt::format(
          "the rows of {} depend on one another or on random numbers, so "
          "results will differ from those of one pass over the whole batch",
          graph_.Place(graph_.nodes[Producers(graph_)[totals_[i].value.id]])));
    }
  }

  const Graph& graph_;
  const Workspace& workspace_;
  const TrainingOptions& options_;
  const int64_t half_;
  const Rows once_, twice_;  // Half of the batch, and that half twice over.
  std::vector<Role> roles_;  // By value.
  std::vector<RowTotal> totals_;
};

}  // namespace

Rows::Rows(const Workspace& whole, const std::vector<std::string>& sharded,
           std::initializer_list<int64_t> firsts, int64_t count)
    : Workspace(&whole) {
  for (const std::string& name : sharded) {
    const Tensor all = whole.Fetch(name);
    const int64_t row_bytes = all.bytes() / all.shape()[0];
    Tensor some(all.dtype(), all.shape().With(0, count * std::ssize(firsts)));
    char* to = static_cast<char*>(some.raw());
    for (const int64_t first : firsts) {
      to = std::copy_n(static_cast<const char*>(all.raw()) + first * row_bytes,
                       count * row_bytes, to);
    }
    Feed(name, std::move(some));
  }
}

Values FedValues(const Graph& graph, const std::vector<std::string>& names) {
  Values values;
  for (const std::string& name : names) values.push_back(graph.Fed(name));
  return values;
}

Aggregation AggregationOf(const Node& node, size_t output) {
  const auto& rule = node.schema().output(output).aggregation;
  return rule ? rule(node.kind->Create(node.args).get()) : Aggregation();
}

Values RowTotal::Summands(Graph& graph, Value own) const {
  const auto wide = [&](Value x) {
    return graph.Op("Cast", {x}, {{"to", DType::kFloat64}});
  };
  if (!terms) return {wide(own)};
  const Value count = wide(weights ? graph.Op("SumElements", {weights})
                                   : graph.Op("Size", {terms}));
  return {graph.Op("Mul", {wide(own), count}), count};
}

void ReplaceTotals(
    Graph& graph, const std::vector<RowTotal>& totals,
    const std::function<Values(const RowTotal&, Value)>& summands_of_batch) {
  for (const Node& node : std::exchange(graph.nodes, {})) {
    const size_t position = graph.nodes.size();
    graph.nodes.push_back(node);
    for (const RowTotal& total : totals) {
      if (std::ranges::count(node.outputs, total.value) == 0) continue;
      const Value own = graph.NewValue();
      std::ranges::replace(graph.nodes[position].outputs, total.value, own);
      const Values summands = summands_of_batch(total, own);
      Value whole =
          total.terms
              ? graph.Formula("sum, count -> count ? sum / count : 0", summands)
              : summands[0];
      if (!IsFloat(total.dtype))
        whole = graph.Formula("x -> round(x)", {whole});
      graph.Op("Cast", {whole}, {{"to", total.dtype}});
      graph.nodes.back().outputs[0] = total.value;
    }
  }
}

std::vector<RowTotal> FindRowTotals(const Graph& graph,
                                    const Workspace& workspace,
                                    const TrainingOptions& options) {
  return TotalFinder(graph, workspace, options).Find();
}

}  // namespace doppio::train
