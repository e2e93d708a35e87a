// Finds where a net combines the rows of its batch.

#ifndef DOPPIO_WORKSPACE_TRAIN_ROW_TOTALS_H_
#define DOPPIO_WORKSPACE_TRAIN_ROW_TOTALS_H_

#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

#include "doppio/workspace/graph/graph.h"
#include "doppio/workspace/train/options.h"
#include "doppio/workspace/workspace.h"

namespace doppio::train {

// A workspace whose batch is some runs of `count` rows of another's.
class Rows : public Workspace {
 public:
  Rows(const Workspace& whole, const std::vector<std::string>& sharded,
       std::initializer_list<int64_t> firsts, int64_t count);
};

// The values that these blobs have when they are fed.
Values FedValues(const Graph& graph, const std::vector<std::string>& names);

// What the schema says of that output, given the node's arguments.
Aggregation AggregationOf(const Node& node, size_t output);

// A sum or a mean over the rows. A count of them is a sum.
struct RowTotal {
  // Appends what adds up over the parts of a batch, in float64: a sum itself,
  // or a mean's numerator and denominator. `own` is the total of one part.
  Values Summands(Graph& graph, Value own) const;

  Value value;
  DType dtype;
  // Set for a mean: the terms, and their weights if they have any.
  Value terms, weights;
  // Whether single rows depend on it again, as in x - mean(x).
  bool feeds_rows = false;
};

// Has the readers of each total read the whole batch's. The function appends
// its summands, given the total of this part.
void ReplaceTotals(
    Graph& graph, const std::vector<RowTotal>& totals,
    const std::function<Values(const RowTotal&, Value)>& summands_of_batch);

// Those on which the loss and the outputs depend. The shapes at two batch sizes
// tell which values have rows, and schemas tell how an operator combines them.
// Throws if one combines them in another way. The workspace holds a batch of
// two rows or more.
std::vector<RowTotal> FindRowTotals(const Graph& graph,
                                    const Workspace& workspace,
                                    const TrainingOptions& options);

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_ROW_TOTALS_H_
