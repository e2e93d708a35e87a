#ifndef DOPPIO_WORKSPACE_KFAC_NET_ANALYSIS_H_
#define DOPPIO_WORKSPACE_KFAC_NET_ANALYSIS_H_

#include <string>
#include <string_view>
#include <vector>

#include "doppio/workspace/graph/matcher.h"
#include "doppio/workspace/workspace.h"

namespace doppio::kfac {

// A forward pass with its shapes and dependencies.
struct NetAnalysis {
  // The workspace must hold the parameters and a batch, and outlive this.
  NetAnalysis(Graph forward, const Workspace& workspace,
              const std::string& loss_name,
              const std::vector<std::string>& parameters);
  NetAnalysis(const NetAnalysis&) = delete;

  const Shape& shape(Value value) const { return shapes[value.id]; }
  // Whether data and parameters have met in it.
  bool IsActivation(Value value) const {
    return depends_on_parameters[value.id] && depends_on_data[value.id];
  }
  // Whether something averages over examples on the way from it to the loss.
  bool IsAveraged(Value from) const;

  const Workspace& workspace;
  Graph graph;
  Value loss;
  UseLists uses;
  Matcher matcher;
  // All by value. Only the parameters that are trained count.
  std::vector<Shape> shapes;
  std::vector<bool> is_parameter, depends_on_parameters, depends_on_data;
  std::vector<bool> reaches_loss;
};

bool IsLayerTag(const Node& node);

// Whether the operator has this argument, and it is not 0.
bool HasFlag(const Node& node, std::string_view name);

}  // namespace doppio::kfac

#endif  // DOPPIO_WORKSPACE_KFAC_NET_ANALYSIS_H_
