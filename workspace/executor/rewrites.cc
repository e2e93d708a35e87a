#include "doppio/workspace/executor/rewrites.h"

#include <algorithm>
#include <utility>

#include "doppio/core/log.h"
#include "doppio/workspace/executor/conv_rewrites.h"
#include "doppio/workspace/executor/fusion.h"

namespace doppio {
namespace {

// Readers of a view that changes nothing read what it views.
void SkipIdentities(Inference& inference) {
  Values same(inference.num_values());
  for (Task& task : inference.tasks) {
    for (Value& input : task.node.inputs) {
      if (input && same[input.id]) input = same[input.id];
    }
    for (size_t i = 0; i < task.node.outputs.size(); ++i) {
      const int viewed = task.shapes.outputs()[i].view_of;
      const Value output = task.node.outputs[i];
      if (viewed >= 0 &&
          inference.type(output) == inference.type(task.node.inputs[viewed])) {
        same[output.id] = task.node.inputs[viewed];
      }
    }
  }
}

// Now that shapes are known, a task is not needed for its shape alone.
void RemoveDeadTasks(Inference& inference) {
  std::vector<Task>& tasks = inference.tasks;
  std::vector<bool> read(inference.num_values()), dead(tasks.size());
  for (size_t t = tasks.size(); t-- > 0;) {
    const Node& node = tasks[t].node;
    dead[t] = !node.kind->schema.has_effects &&
              std::ranges::none_of(node.outputs, [&](Value v) {
                return v && (read[v.id] || inference.is_result(v));
              });
    for (size_t i = 0; !dead[t] && i < node.inputs.size(); ++i) {
      if (tasks[t].Reads(i)) read[node.inputs[i].id] = true;
    }
  }
  EraseTasks(inference, dead);
}

}  // namespace

void LogFusion(const Inference& inference, const Node& node, const Node& other,
               const char* refusal) {
  const Graph& graph = inference.graph();
  if (refusal) {
    DOPPIO_LOG("did not fuse {} with {}: {}", graph.Place(node),
               graph.Place(other), refusal);
  } else {
    DOPPIO_LOG("fused {} with {}", graph.Place(node), graph.Place(other));
  }
}

void EraseTasks(Inference& inference, const std::vector<bool>& erased) {
  const Task* first = inference.tasks.data();
  std::erase_if(inference.tasks,
                [&](const Task& task) { return erased[&task - first]; });
}

void Rewrite(Inference& inference) {
  SkipIdentities(inference);
  RemoveDeadTasks(inference);
  RewriteConvolutions(inference);
  FuseEpilogues(inference);
  RemoveDeadTasks(inference);
  FuseFormulas(inference);
}

}  // namespace doppio
