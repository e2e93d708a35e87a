#ifndef DOPPIO_WORKSPACE_KFAC_NET_ANALYSIS_H_
#define DOPPIO_WORKSPACE_KFAC_NET_ANALYSIS_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/workspace/graph/matcher.h"
#include "doppio/workspace/workspace.h"

namespace doppio::kfac {

// Consecutive elements of a parameter, such as one direction's weights in an
// LSTM. Most pieces are a whole parameter.
struct Piece {
  std::string parameter;
  int64_t begin = 0;
  TensorType type = {};   // A vector's, unless it is the whole.
  std::string name = {};  // The parameter's, or like "R[0:1024]".
};

// A forward pass with its shapes and dependencies.
struct NetAnalysis {
  // The workspace must hold the parameters and a batch, and outlive this.
  // `results` are the loss, or the outputs of a loop's body.
  NetAnalysis(Graph forward, const Workspace& workspace, const Values& results,
              const std::vector<std::string>& parameters);
  NetAnalysis(const NetAnalysis&) = delete;

  const Shape& shape(Value value) const { return shapes[value.id]; }
  // Whether data and parameters have met in it.
  bool IsActivation(Value value) const {
    return depends_on_parameters[value.id] && depends_on_data[value.id];
  }
  // Whether something averages over examples on the way from it to the loss.
  bool IsAveraged(Value from) const;
  // The mean of the loss's derivatives by each value's elements, of which there
  // must be some. It is 0 if there are several and one is negative.
  std::vector<double> Slopes(const Values& values) const;
  // Sees through reshapes and Splits. None if it comes from no parameter.
  std::optional<Piece> PieceOf(Value value) const;

  const Workspace& workspace;
  Graph graph;
  Value loss;
  UseLists uses;
  Matcher matcher;
  // All by value. Only the parameters that are trained count, with their
  // pieces.
  std::vector<Shape> shapes;
  std::vector<bool> is_parameter, depends_on_parameters, depends_on_data;
  std::vector<bool> reaches_loss;
};

bool IsLayerTag(const Node& node);

// Whether the operator has this argument, and it is not 0.
bool HasFlag(const Node& node, std::string_view name);

}  // namespace doppio::kfac

#endif  // DOPPIO_WORKSPACE_KFAC_NET_ANALYSIS_H_
