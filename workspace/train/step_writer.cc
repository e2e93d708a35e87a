#include "doppio/workspace/train/step_writer.h"

#include <utility>

#include "doppio/core/error.h"

namespace doppio::train {

Value StepWriter::State(const std::string& name, const TensorType& type) {
  if (!workspace_.Has(name))
    workspace_.Feed(name, Tensor::Zeros(type.dtype, type.shape));
  DOPPIO_ENFORCE(TypeOf(name) == type,
                 "the optimizer's blob \"{}\" must be {}, got {}", name,
                 type.ToString(), TypeOf(name).ToString());
  return graph.Read(name);
}

Value StepWriter::State(const std::string& name, Tensor initial) {
  const TensorType type = initial.type();
  if (!workspace_.Has(name)) workspace_.Feed(name, std::move(initial));
  return State(name, type);
}

void StepWriter::Store(const std::string& name, Value value) {
  if (!graph.names[value.id].empty()) value = Op("Copy", {value});
  graph.names[value.id] = name;
  graph.last[name] = value;
  stored_.push_back(name);
}

Values StepWriter::Gradients(Value loss,
                             const std::vector<std::string>& parameters,
                             Value seed) {
  Values variables;
  for (const std::string& name : parameters)
    variables.push_back(graph.Fed(name));
  Values gradients = Differentiate(graph, {loss}, {seed}, variables);
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i]) gradients[i] = Op("FillLike", {variables[i]});
  }
  return gradients;
}

void StepWriter::Clip(Values& gradients, double limit) {
  Values squares;
  for (const Value g : gradients)
    squares.push_back(As(Op("SumSqrElements", {g}), DType::kFloat64));
  const Value factor =
      Formula(fmt::format("square -> min(1, {} / sqrt(square))", limit),
              {Op("Sum", squares)});
  for (Value& g : gradients) g = Op("Mul", {g, Op("CastLike", {factor, g})});
}

Value StepWriter::Decayed(const std::string& parameter, double decay) {
  const Value value = graph.Read(parameter);
  if (decay == 0) return value;
  return Formula(fmt::format("p, rate -> p * (1 - {} * rate)", decay),
                 {value, Op("CastLike", {graph.Read(kRateBlob), value})});
}

NetDef StepWriter::Finish(std::string_view name,
                          const std::vector<std::string>& outputs) {
  stored_.insert(stored_.begin(), outputs.begin(), outputs.end());
  Values kept;
  for (const std::string& blob : stored_) kept.push_back(graph.Read(blob));
  RemoveDeadNodes(graph, kept);
  NetDef net = ToNetDef(graph);
  if (net.name().empty()) net.set_name(std::string(name));
  net.clear_external_input();
  net.mutable_external_output()->Assign(stored_.begin(), stored_.end());
  return net;
}

}  // namespace doppio::train
