#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>

#include "doppio/workspace/passes/passes.h"

namespace doppio::passes {
namespace {

// An operator with an epilogue. Each Take returns false, and changes nothing,
// if it has no such step or a later step is in use.
class Layer {
 public:
  explicit Layer(Node node)
      : node_(std::move(node)), ports_(*node_.schema().epilogue) {}

  bool has_activation() const {
    const std::string_view name = node_.Text("activation");
    return !name.empty() && name != "none";
  }

  bool can_take_bias() const {
    return ports_.bias >= 0 && !Has(ports_.bias) && !Has(ports_.scale) &&
           !Has(ports_.residual);
  }

  bool TakeBias(Value bias) {
    if (!can_take_bias()) return false;
    Set(ports_.bias, bias);
    return true;
  }

  bool TakeScaling(const Node& scaling) {
    if (ports_.scale < 0 || ports_.shift < 0 || Has(ports_.scale) ||
        Has(ports_.residual))
      return false;
    const std::string_view activation = scaling.Text("activation");
    if (!activation.empty() && activation != "none" &&
        !TakeActivation(activation))
      return false;
    Set(ports_.scale, scaling.inputs[1]);
    Set(ports_.shift, scaling.inputs[2]);
    return true;
  }

  bool TakeResidual(Value residual) {
    if (ports_.residual < 0 || Has(ports_.residual)) return false;
    Set(ports_.residual, residual);
    return true;
  }

  bool TakeActivation(std::string_view name) {
    const ArgumentSpec* spec = node_.schema().FindArg("activation");
    if (!spec || std::ranges::count(spec->choices, name) == 0) return false;
    node_.args.Set({"activation", name});
    return true;
  }

  Node Writing(Value output) && {
    node_.outputs[0] = output;
    return std::move(node_);
  }

 private:
  bool Has(int port) const {
    return port >= 0 && port < std::ssize(node_.inputs) && node_.inputs[port];
  }
  void Set(int port, Value value) {
    if (port >= std::ssize(node_.inputs)) node_.inputs.resize(port + 1);
    node_.inputs[port] = value;
  }

  Node node_;
  EpiloguePorts ports_;
};

// Has the layer take over the work of node n, whose i-th input it writes.
bool TakeOver(Rewriter& graph, Layer& layer, int n, size_t i) {
  const Node& next = graph.node(n);
  if (next.schema().scales_channels)
    return i == 0 && next.Text("order") == "NHWC" && layer.TakeScaling(next);
  const std::optional<kernels::Function> function = graph.FunctionOf(n);
  if (!function) return false;
  if (next.inputs.size() == 1)
    return layer.TakeActivation(InfoOf(*function).name);
  if (function != kernels::Function::kAdd) return false;
  const Value term = next.inputs[1 - i];
  const ShapePattern y = graph.pattern(next.inputs[i]),
                     added = graph.pattern(term);
  const bool is_row = added.rank > 0 && added.rank <= y.rank &&
                      added.long_axes == (y.long_axes & 1);
  if (is_row && added.rank == 1 && layer.TakeBias(term)) return true;
  if (added.SameShape(y) && layer.TakeResidual(term)) return true;
  return is_row && layer.can_take_bias() &&
         graph.graph().registry->Find("FlattenToVec") &&
         layer.TakeBias(graph.Op("FlattenToVec", {term}));
}

// The layer takes the place of node n, where all its new inputs are ready, and
// where the next node may find it.
bool FuseWithProducer(Rewriter& graph, int n, size_t i) {
  const Value y = graph.node(n).inputs[i];
  const int producer = graph.uses().producer(y);
  if (producer < 0 || graph.node(producer).outputs != Values{y} ||
      !graph.Computes(producer))
    return false;
  const Schema& schema = graph.node(producer).schema();
  std::optional<Node> form = graph.Apply(schema.fused_form, producer);
  if (!form && schema.epilogue) form = graph.node(producer);
  if (!form || !form->schema().epilogue) return false;

  Layer layer(std::move(*form));
  std::string_view refusal;
  if (!graph.IsPrivate(y)) {
    refusal = "the value between them is kept or has another reader";
  } else if (!graph.OnSameDevice(n, producer)) {
    refusal = "they are on different devices";
  } else if (layer.has_activation()) {
    refusal = "that has an activation already";
  } else if (!TakeOver(graph, layer, n, i)) {
    refusal = "it is no step of this layer's epilogue";
  }
  graph.LogFusion(n, producer, refusal);
  if (!refusal.empty()) return false;
  graph.Erase(producer);
  graph.Erase(n);
  graph.Add(std::move(layer).Writing(graph.node(n).outputs[0]));
  return true;
}

}  // namespace

void FuseEpilogues(Rewriter& graph) {
  graph.ForEachNode([&](int n) {
    const size_t num_inputs = graph.node(n).inputs.size();
    if (graph.node(n).schema().scales_channels) {
      FuseWithProducer(graph, n, 0);
    } else if (num_inputs <= 2 && graph.ExpressionOf(n)) {
      for (size_t i = 0; i < num_inputs; ++i) {
        if (FuseWithProducer(graph, n, i)) return;
      }
    }
  });
}

}  // namespace doppio::passes
