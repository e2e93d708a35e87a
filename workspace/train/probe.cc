#include "doppio/workspace/train/probe.h"

#include <string>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/graph/incremental_inference.h"

namespace doppio::train {

void RemoveEffects(Graph& graph) {
  std::erase_if(graph.nodes, [](const Node& node) {
    return node.has_effects() && node.outputs.empty();
  });
}

std::vector<Tensor> Evaluate(Graph graph, const Workspace& workspace,
                             const Values& values) {
  if (values.empty()) return {};
  RemoveEffects(graph);
  NetOptions options;
  Values copies;
  for (const Value value : values) {
    copies.push_back(graph.Op("Copy", {value}));
    options.outputs.push_back(fmt::format("doppio/probe/{}", copies.size()));
    graph.names[copies.back().id] = options.outputs.back();
  }
  RemoveDeadNodes(graph, copies);
  Workspace child(&workspace);
  child.Run(ToNetDef(graph), options);
  std::vector<Tensor> tensors;
  for (const std::string& name : options.outputs)
    tensors.push_back(child.Fetch(name));
  return tensors;
}

std::vector<Shape> ShapesOf(Graph graph, const Workspace& workspace) {
  std::vector<Shape> shapes(graph.num_values());
  IncrementalInference inference(graph, CpuDevice());
  for (const auto& [name, value] : graph.fed) {
    const Blob* blob = workspace.FindBlob(name);
    if (blob && blob->is_tensor()) inference.SetTensor(value, blob->tensor());
  }
  Mistakes mistakes;
  for (const Node& node : std::vector(graph.nodes)) {
    try {
      inference.Extend(node);
    } catch (const Error& error) {
      mistakes.Add(error);
    }
  }
  mistakes.ThrowIfAny();

  const UseLists uses(graph);
  Values unknown, questions;
  for (int id = 0; id < std::ssize(shapes); ++id) {
    const Value value = {id};
    if (uses.producer(value) < 0 && uses.UsesOf(value).empty()) continue;
    if (inference[value].type) {
      shapes[id] = inference[value].type->shape;
    } else {
      unknown.push_back(value);
    }
  }
  for (const Value value : unknown)
    questions.push_back(graph.Op("Shape", {value}));
  const std::vector<Tensor> answers = Evaluate(graph, workspace, questions);
  for (size_t i = 0; i < answers.size(); ++i)
    shapes[unknown[i].id] = Shape(answers[i].values<int64_t>());
  return shapes;
}

}  // namespace doppio::train
