#include "doppio/workspace/train/input_forms.h"

#include <algorithm>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/workspace/graph/incremental_inference.h"

namespace doppio::train {
namespace {

// The values whose types stay unknown, and the elements of the others.
using Misfit = std::pair<int, double>;

Misfit MisfitOf(Graph graph, const Workspace& workspace,
                const std::vector<InputForms>& inputs) {
  const int count = graph.num_values();
  IncrementalInference inference(graph, CpuDevice());
  for (const auto& [name, value] : graph.fed) {
    const auto input = std::ranges::find(inputs, name, &InputForms::name);
    const Blob* blob = workspace.FindBlob(name);
    if (input != inputs.end()) {
      inference.SetInput(value, input->choices[input->chosen]);
    } else if (blob && blob->is_tensor() && IsFloat(blob->type().dtype)) {
      inference.SetInput(value, blob->type());
    } else if (blob && blob->is_tensor()) {
      inference.SetTensor(value, Blob::Loan(*blob).tensor());  // A shape?
    }
  }
  for (const Node& node : std::exchange(graph.nodes, {})) {
    try {
      inference.Extend(node);
    } catch (const Error&) {
      // Its outputs stay unknown. If no form suits it, the run will say why.
    }
  }
  Misfit misfit;
  for (int id = 0; id < count; ++id) {
    const TensorType* const type = inference[{id}].type;
    misfit.first += type == nullptr;
    misfit.second += type ? type->shape.size() : 0;
  }
  return misfit;
}

}  // namespace

const Declaration* DeclarationOf(const NetDef& net, const std::string& name) {
  for (const Declaration& declared : net.declaration()) {
    if (declared.name() == name && declared.has_data_type()) return &declared;
  }
  return nullptr;
}

std::optional<int64_t> FixedBatchSize(const NetDef& net,
                                      const std::vector<std::string>& inputs) {
  for (const std::string& name : inputs) {
    const Declaration* declared = DeclarationOf(net, name);
    if (declared && declared->dims_size() > 0 && declared->dims(0) > 0)
      return declared->dims(0);
  }
  return {};
}

void ChooseForms(const Workspace& workspace, const NetDef& net,
                 std::vector<InputForms>& inputs) {
  const auto is_open = [](const InputForms& input) {
    return input.choices.size() > 1;
  };
  if (std::ranges::none_of(inputs, is_open)) return;
  const Graph graph = ToGraph(net, workspace.registry());
  Misfit least = MisfitOf(graph, workspace, inputs);
  // One input at a time, since their combinations are too many.
  for (bool improved = true; std::exchange(improved, false);) {
    for (InputForms& input : inputs) {
      for (size_t i = 0; i < input.choices.size(); ++i) {
        if (i == input.chosen) continue;
        const size_t before = std::exchange(input.chosen, i);
        if (const Misfit misfit = MisfitOf(graph, workspace, inputs);
            misfit < least) {
          least = misfit;
          improved = true;
        } else {
          input.chosen = before;
        }
      }
    }
  }
}

}  // namespace doppio::train
