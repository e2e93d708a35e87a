// What tagging knows of a net, and how it adds to it.

#ifndef DOPPIO_WORKSPACE_KFAC_SURVEY_H_
#define DOPPIO_WORKSPACE_KFAC_SURVEY_H_

#include <string>
#include <vector>

#include "doppio/workspace/graph/matcher.h"
#include "doppio/workspace/workspace.h"

namespace doppio::kfac {

// Computes values of a graph, in a child of the workspace.
std::vector<Tensor> Evaluate(Graph graph, const Workspace& workspace,
                             const Values& values);

// By value; scalars for those that the graph does not compute.
std::vector<Shape> ShapesOf(Graph graph, const Workspace& workspace);

int64_t IntArgument(const Node& node, std::string_view name, int64_t otherwise);
double FloatArgument(const Node& node, std::string_view name, double otherwise);
std::string StringArgument(const Node& node, std::string_view name,
                           std::string_view otherwise);

struct Survey {
  Survey(Graph forward, const Workspace& workspace,
         const std::string& loss_name,
         const std::vector<std::string>& parameters);
  Survey(const Survey&) = delete;

  const Shape& shape(Value value) const { return shapes[value.id]; }

  const Workspace& workspace;
  Graph graph;
  Value loss;
  UseLists uses;
  Matcher matcher;
  std::vector<Shape> shapes;
  // By value: whether it is a trained parameter, depends on one, depends on
  // data, and leads to the loss.
  std::vector<bool> is_parameter, varies, sees_data, matters;
};

// A tag that is to go right after the node that writes its first input.
struct NewTag {
  std::string type;
  Values inputs;
  Arguments args = {};
  // Its X is to be what that node gives with a scale of 1 and no shift.
  bool needs_bare_result = false;
};

// Their parameters are none that the net's own tags name.
std::vector<NewTag> FindLayers(const Survey& survey);

// Returns none, and says why, unless they account for the whole loss.
std::vector<NewTag> FindLosses(const Survey& survey, std::string& why_not);

// Whether, on the way from `from` to the loss, something averages over
// examples.
bool IsAveraged(const Graph& graph, const std::vector<Shape>& shapes,
                Value from, Value loss);

bool IsLayerTag(const Node& node);

}  // namespace doppio::kfac

#endif  // DOPPIO_WORKSPACE_KFAC_SURVEY_H_
