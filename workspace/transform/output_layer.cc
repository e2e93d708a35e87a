#include <algorithm>

#include "doppio/core/internal/text.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/transform/fine_tuning.h"
#include "doppio/workspace/transform/net_layers.h"
#include "doppio/workspace/transform/weight_defs.h"

namespace doppio {
namespace transform {
namespace {

struct OutputLayer {
  Value result;
  std::string weight;
  int class_axis = 0;  // Of the weight.
  bool is_convolution = false;
  std::vector<std::string> biases = {};
};

class OutputLayerFinder {
 public:
  OutputLayerFinder(const Workspace& workspace, const Graph& graph)
      : workspace_(workspace), graph_(graph), uses_(graph) {}

  // Goes back through the operators that have one computed operand.
  OutputLayer Before(Value value) const {
    std::vector<std::string> biases;
    while (uses_.producer(value) >= 0) {
      const Node& node = graph_.nodes[uses_.producer(value)];
      if (node.inputs.empty() || node.control) break;
      const Stored weight = WeightAt(node, 1);
      if (std::optional<OutputLayer> layer = AsLayer(node, weight)) {
        if (const Stored bias = WeightAt(node, 2); !bias.name.empty())
          biases.push_back(bias.name);
        layer->biases = std::move(biases);
        return *layer;
      }
      DOPPIO_ENFORCE(node.type() != "QuantizedFC",
                     "the output layer is quantised, so it cannot be replaced");
      const Stored first = WeightAt(node, 0);
      if (node.type() == "Add" && first.name.empty() == weight.name.empty())
        break;
      if (node.type() == "Add") biases.push_back(first.name + weight.name);
      value = node.inputs[node.type() == "Add" && weight.name.empty()];
    }
    Fail(
        "no dense layer or convolution with a float weight of its own gives "
        "\"{}\"",
        graph_.names[value.id]);
  }

 private:
  struct Stored {
    std::string
        name;  // Empty unless the input is a weight that it alone reads.
    bool is_transposed = false;
  };

  Stored WeightAt(const Node& reader, size_t input) const {
    Stored stored;
    Value value = input < reader.inputs.size() ? reader.inputs[input] : Value();
    while (value && uses_.num_reads(value) == 1) {
      if (uses_.producer(value) < 0) {
        const Blob* const blob = workspace_.FindBlob(graph_.names[value.id]);
        if (blob && blob->is_parameter() && IsFloat(blob->type().dtype))
          stored.name = graph_.names[value.id];
        break;
      }
      const Node& node = graph_.nodes[uses_.producer(value)];
      if (node.type() != "Transpose" && node.type() != "Cast") break;
      stored.is_transposed ^= node.type() == "Transpose";
      value = node.inputs[0];
    }
    return stored;
  }

  std::optional<OutputLayer> AsLayer(const Node& node,
                                     const Stored& weight) const {
    const bool is_convolution = node.type() == "Conv";
    const std::optional<LayerLayout> layout =
        LayoutOfLayer(graph_.source->op(node.origin), 2);
    if (!layout && !is_convolution) return std::nullopt;
    DOPPIO_ENFORCE(!weight.name.empty(),
                   "{}: its weight is not a float parameter of its own, so it "
                   "cannot be replaced",
                   graph_.Place(node));
    const int rank = workspace_.GetBlob(weight.name).type().shape.rank();
    const bool is_first =
        is_convolution || layout->has_row_for_output != weight.is_transposed;
    return OutputLayer{node.outputs[0], weight.name, is_first ? 0 : rank - 1,
                       is_convolution};
  }

  const Workspace& workspace_;
  const Graph& graph_;
  const UseLists uses_;
};

}  // namespace
}  // namespace transform

NetDef ReplaceOutputLayer(Workspace& workspace, const NetDef& old,
                          const std::string& scores, int64_t classes,
                          int64_t seed) {
  DOPPIO_ENFORCE(classes >= 1, "there must be at least 1 class, got {}",
                 classes);
  const Graph graph = ToGraph(old, workspace.registry());
  DOPPIO_ENFORCE(graph.Last(scores), ErrorCode::kNotFound,
                 "the net has no blob \"{}\"{}", scores,
                 Suggestion(scores, graph.names));
  const transform::OutputLayer layer =
      transform::OutputLayerFinder(workspace, graph).Before(graph.Last(scores));

  const auto [dtype, shape] = workspace.GetBlob(layer.weight).type();
  const int64_t old_classes = shape[layer.class_axis];
  NamedTensors weights;
  weights.emplace_back(
      layer.weight,
      transform::RandomWeight({dtype, shape.With(layer.class_axis, classes)},
                              shape.Without(layer.class_axis).size(),
                              Random(seed).Fork(0)));
  for (const std::string& name : layer.biases) {
    TensorType type = workspace.GetBlob(name).type();
    const int axis = static_cast<int>(
        std::ranges::find(type.shape, old_classes) - type.shape.begin());
    if (axis == type.shape.rank()) continue;
    weights.emplace_back(
        name, Tensor::Zeros(type.dtype, type.shape.With(axis, classes)));
  }

  NetDef net = old;
  for (auto& [name, tensor] : weights) {
    workspace.FeedParameter(name, std::move(tensor));
    transform::DescriptionOf(net, name).set_kind(WeightDef::NEW);
  }
  const std::vector<bool> follows =
      Descendants(graph, {layer.result}, Edges::kAll);
  for (Declaration& declared : *net.mutable_declaration()) {
    const Value value = graph.Last(declared.name());
    const int rank = declared.dims_size();
    if (!value || !follows[value.id] || rank < 2) continue;
    const int axis =
        layer.is_convolution && declared.dims(1) == old_classes ? 1 : rank - 1;
    if (declared.dims(axis) == old_classes) declared.set_dims(axis, classes);
  }
  return net;
}

}  // namespace doppio
