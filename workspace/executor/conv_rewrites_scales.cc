// Nets that come from Caffe follow each batch normalisation with a Mul and an
// Add along the channels. All three are one AffineChannel.

#include <algorithm>
#include <utility>

#include "doppio/workspace/executor/conv_rewrites.h"
#include "doppio/workspace/executor/rewrites.h"

namespace doppio {
namespace {

using kernels::Function;

// Whether it broadcasts to the images with one element for each channel.
bool IsPerChannel(const Shape& vector, const Shape& images, bool last) {
  const int axis = last ? -1 : 1 - images.rank();
  return vector.rank() >= -axis && vector.rank() <= images.rank() &&
         vector[axis] == images[axis] && vector.size() == images[axis];
}

}  // namespace

void MergeChannelScalings(Inference& inference) {
  std::vector<int> readers(inference.num_values()), writers(readers.size(), -1);
  for (const Task& task : inference.tasks) {
    for (size_t i = 0; i < task.node.inputs.size(); ++i) {
      if (task.Reads(i)) ++readers[task.node.inputs[i].id];
    }
  }
  std::vector<Task> old = std::exchange(inference.tasks, {});
  std::vector<Task>& tasks = inference.tasks;
  std::vector<bool> merged;
  for (Task& task : old) {
    const std::optional<Function> function = FunctionOfTwo(task.node);
    for (int i = 0;
         i < 2 && (function == Function::kMul || function == Function::kAdd);
         ++i) {
      const Value y = task.node.inputs[i], vector = task.node.inputs[1 - i];
      const int writer = writers[y.id];
      if (writer < 0 || readers[y.id] > 1 || inference.is_result(y)) continue;
      Node node = tasks[writer].node;
      if (!IsPerChannel(inference.type(vector).shape, inference.type(y).shape,
                        TextOf(node, "order", "") == "NHWC")) {
        continue;
      }
      LogFusion(inference, task.node, node);
      // A factor changes the scale and the bias, and a term only the bias.
      for (int k = function == Function::kMul ? 1 : 2; k <= 2; ++k) {
        const Value like =
            EmitTask(inference, "ResizeLike", {vector, node.inputs[k]}, node);
        node.inputs[k] = EmitTask(inference, "Formula", {node.inputs[k], like},
                                  node, task.node.args);
      }
      node.outputs = task.node.outputs;
      task = inference.Prepare(std::move(node));
      merged.resize(tasks.size());
      merged[writer] = true;
      break;
    }
    if (task.node.type() == "AffineChannel" &&
        TextOf(task.node, "activation", "none") == "none") {
      writers[task.node.outputs[0].id] = static_cast<int>(tasks.size());
    }
    tasks.push_back(std::move(task));
  }
  merged.resize(tasks.size());
  EraseTasks(inference, merged);
}

}  // namespace doppio
