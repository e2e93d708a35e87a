// Cutting a graph where its shapes cannot be foreseen.

#ifndef DOPPIO_WORKSPACE_EXECUTOR_STAGE_H_
#define DOPPIO_WORKSPACE_EXECUTOR_STAGE_H_

#include <vector>

#include "doppio/workspace/graph/graph.h"

namespace doppio::executor {

// Nodes whose shapes all follow from their inputs, or else one node that works
// on whole blobs. Stages pass values to each other in blobs.
struct Stage {
  static constexpr int kByName = -1;

  struct Input {
    Value value;
    // Which of the session's own blobs holds it, unless the workspace does.
    int own_blob = kByName;
    // Whether the net leaves it alone and lets it be packed, so that it is a
    // weight if its blob is.
    bool is_read_only = false;
    // Whether a shape rule reads its elements.
    bool decides_shapes = false;
    bool is_steady = false;  // As in ValueInfo.
  };
  struct Output {
    Value value;
    int own_blob = kByName;
    // Whether the net reads its blob before it, so that a failure must leave
    // that.
    bool is_state = false;
    int replaces = -1;  // The input that is in its blob, if any.
    // Whether later stages alone need it, so that its tensor is on loan.
    bool is_temporary = false;
  };
  struct Temporary {
    int stage, output;
  };

  bool works_on_blobs() const { return graph.nodes[0].works_on_blobs(); }
  Values results() const;
  // Numbers the values afresh. Each plan has a table by value.
  void DropUnusedValues();

  // It numbers its values afresh, to stay as small as it is.
  Graph graph;
  std::vector<Input> inputs = {};
  std::vector<Output> outputs = {};
  // The temporaries that no later stage reads.
  std::vector<Temporary> last_reads = {};
};

// A new stage begins around an operator on blobs, and where a shape rule needs
// a value that the stage so far computes from data. `steady` inputs do not
// count as data. It takes the graph's nodes.
std::vector<Stage> CutIntoStages(Graph& graph, const Values& results,
                                 const Values& steady = {});

}  // namespace doppio::executor

#endif  // DOPPIO_WORKSPACE_EXECUTOR_STAGE_H_
