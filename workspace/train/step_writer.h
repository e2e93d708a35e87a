// Appends an optimizer's operators to a model.

#ifndef DOPPIO_WORKSPACE_TRAIN_STEP_WRITER_H_
#define DOPPIO_WORKSPACE_TRAIN_STEP_WRITER_H_

#include <string>
#include <string_view>
#include <vector>

#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/graph/graph.h"
#include "doppio/workspace/workspace.h"

namespace doppio::train {

inline constexpr char kStepBlob[] = "doppio/step";  // int64 [1]
inline constexpr char kRateBlob[] =
    "doppio/learning_rate";  // A float64 scalar.

class StepWriter {
 public:
  StepWriter(Workspace& workspace, const NetDef& model)
      : graph(ToGraph(model, workspace.registry())), workspace_(workspace) {}

  Value Op(std::string_view type, const Values& inputs,
           const Arguments& args = {}) {
    return graph.Add(type, inputs, args)[0];
  }
  Value Formula(std::string_view formula, const Values& inputs) {
    return Op("Formula", inputs, {{"formula", formula}});
  }
  Value As(Value x, DType dtype) { return Op("Cast", {x}, {{"to", dtype}}); }

  // A blob of the optimizer's, which starts as zeros of this type, or as given.
  Value State(const std::string& name, const TensorType& type);
  Value State(const std::string& name, Tensor initial);
  // Makes the value that blob's next version.
  void Store(const std::string& name, Value value);

  // Zeros where the loss does not depend on one.
  Values Gradients(Value loss, const std::vector<std::string>& parameters,
                   Value seed = {});
  // Scales them down together if their length is above the limit.
  void Clip(Values& gradients, double limit);
  // The parameter, less `decay` times the learning rate of itself.
  Value Decayed(const std::string& parameter, double decay);
  const TensorType& TypeOf(const std::string& blob) const {
    return workspace_.Get(blob).type();
  }

  // The net, less what leads neither to `outputs` nor to what was stored.
  NetDef Finish(std::string_view name, const std::vector<std::string>& outputs);

  Graph graph;

 private:
  Workspace& workspace_;
  std::vector<std::string> stored_;
};

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_STEP_WRITER_H_
