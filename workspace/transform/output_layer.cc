#include <algorithm>

#include "doppio/core/internal/text.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/inspect/net_shapes.h"
#include "doppio/workspace/io/column_notes.h"
#include "doppio/workspace/transform/fine_tuning.h"
#include "doppio/workspace/transform/net_layers.h"
#include "doppio/workspace/transform/weight_defs.h"

namespace doppio {
namespace transform {
namespace {

struct OutputLayer {
  std::string weight;
  int class_axis = 0;  // Of the weight.
  std::vector<std::string> biases = {};
};

class OutputLayerFinder {
 public:
  OutputLayerFinder(const Workspace& workspace, const Graph& graph)
      : workspace_(workspace), graph_(graph), uses_(graph) {}

  // Goes back through the operators that have one computed operand.
  OutputLayer Before(Value scores) const {
    Value value = scores;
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
        graph_.names[scores.id]);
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
    return OutputLayer{weight.name, is_first ? 0 : rank - 1};
  }

  const Workspace& workspace_;
  const Graph& graph_;
  const UseLists uses_;
};

// An export may have fixed the number of classes after the layer too, as in a
// reshape.
void EnforceRestTakes(const Workspace& workspace, const NetDef& net,
                      const NamedTensors& weights, const std::string& scores,
                      int64_t old_classes, int64_t classes) {
  const std::optional<inspect::NetShapes> before =
      inspect::TryShapes(net, workspace);
  if (!before) return;
  Workspace tried(&workspace);
  for (const auto& [name, tensor] : weights) tried.FeedParameter(name, tensor);
  const std::optional<inspect::NetShapes> after =
      inspect::TryShapes(net, tried);
  const int id = before->graph.Last(scores).id;
  const auto follows = [&](int64_t was, int64_t is) {
    return is == was || (was == old_classes && is == classes);
  };
  DOPPIO_ENFORCE(
      after && (!before->types[id] || !after->types[id] ||
                std::ranges::equal(before->types[id]->shape,
                                   after->types[id]->shape, follows)),
      "what follows the layer with the weight \"{}\" is written for {} "
      "classes, so that layer cannot be replaced",
      weights[0].first, old_classes);
}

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
  NetDef net = old;
  if (old_classes == classes &&
      transform::DescriptionOf(net, layer.weight).kind() == WeightDef::NEW)
    return net;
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

  transform::EnforceRestTakes(workspace, old, weights, scores, old_classes,
                              classes);
  std::vector<std::string> names;
  for (auto& [name, tensor] : weights) {
    workspace.FeedParameter(names.emplace_back(name), std::move(tensor));
    transform::DescriptionOf(net, name).set_kind(WeightDef::NEW);
  }
  const std::vector<bool> is_new =
      Descendants(graph, {graph.Fed(layer.weight)}, Edges::kElements);
  io::ForgetClasses(workspace, [&](const std::string& blob) {
    return graph.Last(blob) && is_new[graph.Last(blob).id];
  });
  transform::DeclareOutputsAnew(workspace, names, net);
  return net;
}

}  // namespace doppio
