#include "doppio/workspace/kfac/survey.h"

#include <algorithm>
#include <utility>

#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/graph/analysis.h"

namespace doppio::kfac {

std::vector<Tensor> Evaluate(Graph graph, const Workspace& workspace,
                             const Values& values) {
  std::erase_if(graph.nodes, [](const Node& node) {
    return node.kind->schema.has_effects && node.outputs.empty();
  });
  NetOptions options;
  Values copies;
  for (const Value value : values) {
    copies.push_back(graph.Op("Copy", {value}));
    options.outputs.push_back(graph.names[copies.back().id] = fmt::format(
                                  "doppio/probe/{}", copies.size()));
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
  std::vector<bool> used(shapes.size());
  for (const Node& node : graph.nodes) {
    for (const Values* side : {&node.inputs, &node.outputs}) {
      for (const Value value : *side) {
        if (value) used[value.id] = true;
      }
    }
  }
  Values subjects, questions;
  for (int id = 0; id < std::ssize(used); ++id) {
    if (!used[id]) continue;
    subjects.push_back({id});
    questions.push_back(graph.Op("Shape", {{id}}));
  }
  const std::vector<Tensor> answers =
      Evaluate(std::move(graph), workspace, questions);
  for (size_t i = 0; i < answers.size(); ++i)
    shapes[subjects[i].id] = Shape(answers[i].values<int64_t>());
  return shapes;
}

int64_t IntArgument(const Node& node, std::string_view name,
                    int64_t otherwise) {
  return static_cast<int64_t>(FloatArgument(node, name, otherwise));
}

double FloatArgument(const Node& node, std::string_view name,
                     double otherwise) {
  const Argument* given = node.args.Find(name);
  return !given                  ? otherwise
         : given->ints().empty() ? given->floats().at(0)
                                 : given->ints()[0];
}

std::string StringArgument(const Node& node, std::string_view name,
                           std::string_view otherwise) {
  const Argument* given = node.args.Find(name);
  return given ? given->strings().at(0) : std::string(otherwise);
}

bool IsLayerTag(const Node& node) {
  return node.type() == "DenseTag" || node.type() == "ConvTag" ||
         node.type() == "ScaleAndShiftTag";
}

Survey::Survey(Graph forward, const Workspace& fed,
               const std::string& loss_name,
               const std::vector<std::string>& parameters)
    : workspace(fed),
      graph(std::move(forward)),
      loss(graph.Last(loss_name)),
      uses(graph),
      matcher(graph, uses),
      shapes(ShapesOf(graph, fed)),
      is_parameter(graph.num_values()),
      sees_data(graph.num_values()),
      matters(graph.num_values()) {
  for (const std::string& name : parameters)
    is_parameter[graph.Fed(name).id] = true;
  varies = is_parameter;
  for (const auto& [name, value] : graph.fed) {
    const Blob* blob = workspace.FindBlob(name);
    sees_data[value.id] = blob && !blob->is_parameter();
  }
  for (const Node& node : graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Port& port = node.kind->schema.input(i);
      for (const Value output : node.outputs) {
        if (!output || !node.inputs[i]) continue;
        if (varies[node.inputs[i].id] && !port.Is(kNoGradient))
          varies[output.id] = true;
        if (sees_data[node.inputs[i].id] && !port.Is(kShapeOnly))
          sees_data[output.id] = true;
      }
    }
  }
  matters[loss.id] = true;
  for (size_t n = graph.nodes.size(); n-- > 0;) {
    const Node& node = graph.nodes[n];
    if (std::ranges::none_of(node.outputs,
                             [&](Value v) { return v && matters[v.id]; }))
      continue;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] && !node.kind->schema.input(i).Is(kNoGradient))
        matters[node.inputs[i].id] = true;
    }
  }
}

}  // namespace doppio::kfac
