#include <algorithm>
#include <list>
#include <map>
#include <set>
#include <utility>

#include "doppio/core/internal/text.h"
#include "doppio/workspace/transform/adapters.h"
#include "doppio/workspace/transform/fine_tuning.h"
#include "doppio/workspace/transform/net_layers.h"
#include "doppio/workspace/transform/weight_defs.h"

namespace doppio {
namespace transform {
namespace {

// A weight that only dense layers read, and all of them the same way.
struct DenseWeight {
  bool operator==(const DenseWeight&) const = default;

  int64_t inputs = 0, outputs = 0;
  bool has_row_for_output = false;
  bool is_quantized = false;
};

class DenseLayers {
 public:
  struct Layer {
    std::string weight;
    int64_t x_axis;
  };

  // It points into the net.
  DenseLayers(const Workspace& workspace, const NetDef& net)
      : workspace_(workspace) {
    ForOperators(net, false, [&](const OperatorDef& op, bool) {
      for (const std::string& name : op.output()) ++writes_[name];
    });
    ForOperators(net, false, [&](const OperatorDef& op, bool) {
      const int port = Follow(op);
      for (int i = 0; i < op.input_size(); ++i) {
        if (const auto view = ViewOf(op.input(i));
            view && i != port && !IsOnlyHandedOn(op, i))
          is_mixed_.insert(view->weight);
      }
    });
    for (const std::string& name : is_mixed_) weights.erase(name);
    std::erase_if(order, [&](auto& name) { return is_mixed_.contains(name); });
  }

  std::map<std::string, DenseWeight> weights;
  std::vector<std::string> order;  // Of their first use.
  std::map<const OperatorDef*, Layer> layers;

 private:
  // A blob that stands for a weight.
  struct View {
    std::string weight;
    bool is_transposed = false, is_reshaped = false;
  };

  // Whether an If's branches read that input under its own name, if at all.
  static bool IsOnlyHandedOn(const OperatorDef& op, int input) {
    if (op.type() != "If" || input == 0) return false;
    return std::ranges::all_of(op.arg(), [&](const ArgumentDef& argument) {
      const NetDef& body = argument.n();
      if (body.external_input_size() + 1 != op.input_size()) return false;
      const std::string& name = body.external_input(input - 1);
      return std::ranges::count(body.external_output(), name) == 0 &&
             (name == op.input(input) ||
              std::ranges::none_of(body.op(), [&](const OperatorDef& inner) {
                return std::ranges::count(inner.input(), name) > 0;
              }));
    });
  }

  std::optional<View> ViewOf(const std::string& name) const {
    if (const auto found = views_.find(name); found != views_.end())
      return found->second;
    const Blob* const blob = workspace_.FindBlob(name);
    if (blob && blob->is_tensor() && blob->is_parameter() &&
        !writes_.contains(name))
      return View{name};
    return std::nullopt;
  }

  // Returns the input that it reads as a layer's weight or passes on, or -1.
  int Follow(const OperatorDef& op) {
    const std::string& type = op.type();
    const bool passes = type == "Transpose" || type == "Cast" ||
                        type == "Copy" || type == "Reshape" ||
                        type == "DequantizeLinear";
    const int port = passes ? 0 : 1;
    if (port >= op.input_size() || op.output().empty()) return -1;
    std::optional<View> view = ViewOf(op.input(port));
    if (!view) return -1;
    if (!passes) return AddLayer(op, *view) ? port : -1;
    if (writes_.at(op.output(0)) > 1) return -1;
    view->is_reshaped |= type == "Reshape";
    view->is_transposed ^=
        type == "Transpose" && IntegerOr(ArgumentsOf(op), "axes", 1) % 2 != 0;
    views_[op.output(0)] = *view;
    return port;
  }

  bool AddLayer(const OperatorDef& op, const View& view) {
    const auto& [dtype, shape] = workspace_.GetBlob(view.weight).type();
    if (shape.rank() < 2 || shape.size() == 0) return false;
    DenseWeight dense = {.has_row_for_output = true,
                         .is_quantized = !IsFloat(dtype)};
    int64_t x_axis = -1;
    if (op.type() == "QuantizedFC") {
      const Arguments args = ArgumentsOf(op);
      const int64_t bits = std::max<int64_t>(IntegerOr(args, "bits", 4), 1);
      dense.outputs = shape[0];
      dense.inputs = IntegerOr(args, "length", shape.From(1).size() * 8 / bits);
    } else {
      const std::optional<LayerLayout> layout = LayoutOfLayer(op, shape.rank());
      if (!layout || layout->x_axis < -1 || view.is_reshaped ||
          (view.is_transposed && shape.rank() != 2) || IsComplex(dtype))
        return false;
      const int axis = shape.Axis(layout->w_axis);
      dense.has_row_for_output =
          layout->has_row_for_output != view.is_transposed;
      dense.inputs = shape.First(axis).size();
      dense.outputs = shape.From(axis).size();
      if (dense.has_row_for_output) std::swap(dense.inputs, dense.outputs);
      x_axis = layout->x_axis;
    }
    const auto [first, is_new] = weights.emplace(view.weight, dense);
    if (is_new) order.push_back(view.weight);
    layers[&op] = {view.weight, x_axis};
    return first->second == dense;
  }

  const Workspace& workspace_;
  std::map<std::string, int> writes_;
  std::map<std::string, View> views_;
  std::set<std::string> is_mixed_;
};

// Calls edit(ops) on each list of operators, the innermost first. An operator
// keeps its address until its own list is edited.
void ForOperatorLists(NetDef& net, const std::function<void(NetDef&)>& edit) {
  for (OperatorDef& op : *net.mutable_op()) {
    for (ArgumentDef& argument : *op.mutable_arg()) {
      if (argument.has_n()) ForOperatorLists(*argument.mutable_n(), edit);
    }
  }
  edit(net);
}

void WriteAdapted(OperatorDef layer, const std::string& weight, int64_t x_axis,
                  std::set<std::string>& names, NetDef& net) {
  const std::string y = layer.output(0), activation = ActivationOf(layer);
  const auto new_name = [&] {
    std::string name = y + "/lora";
    for (int n = 2; !names.insert(name).second; ++n)
      name = fmt::format("{}/lora{}", y, n);
    return name;
  };
  const auto op = [&](std::string_view type,
                      const std::vector<std::string>& inputs,
                      const Arguments& args = {}) {
    OperatorDef& added = *net.add_op() =
        MakeOperator(type, inputs, {new_name()}, args);
    if (layer.has_device_option())
      *added.mutable_device_option() = layer.device_option();
    return added.output(0);
  };
  std::string x = layer.input(0);
  if (x_axis >= 0) {
    std::vector<int64_t> shape(x_axis, 0);
    shape.push_back(-1);
    x = op("Reshape", {x}, {{"shape", shape}, {"always_copies", 1}});
  }
  // In this order the large product adds the small one as it finishes.
  const std::string change =
      op("Dense", {op("Dense", {x, weight + kLoraA}), weight + kLoraB});
  EraseIf(*layer.mutable_arg(),
          [](const ArgumentDef& arg) { return arg.name() == "activation"; });
  layer.set_output(0, new_name());
  *net.add_op() = layer;
  const std::string sum = op("Add", {layer.output(0), change});
  if (!activation.empty()) op(activation, {sum});
  net.mutable_op()->rbegin()->set_output(0, y);
}

// Drops what WriteAdapted added for these factors.
void RemoveAdapters(const std::set<std::string>& factors, NetDef& net) {
  std::set<std::string> gone;
  EraseIf(*net.mutable_op(), [&](OperatorDef& op) {
    if (op.input_size() != 2) return false;
    if (op.type() == "Add" && gone.contains(op.input(1))) {
      op.set_type("Copy");
      op.mutable_input()->RemoveLast();
      return false;
    }
    if (!factors.contains(op.input(1))) return false;
    gone.insert(op.output(0));
    return true;
  });
}

bool FitsAny(const WeightDef& weight,
             const std::vector<std::string>& patterns) {
  return std::ranges::any_of(patterns, std::bind_front(FitsWeight, weight));
}

// That of the net's other weights, in which its arithmetic is done.
DType ArithmeticType(const Workspace& workspace, const std::string& weight) {
  const DType dtype = workspace.GetBlob(weight).type().dtype;
  return dtype == DType::kFloat64 ? dtype : DType::kFloat32;
}

}  // namespace

std::vector<std::string> AdaptedWeights(const NetDef& net,
                                        bool with_those_in_file) {
  std::vector<std::string> names;
  for (const WeightDef& weight : net.weight()) {
    const std::string& name = weight.name();
    if (weight.kind() == WeightDef::ADAPTER && name.ends_with(kLoraA) &&
        (with_those_in_file || !weight.has_place()))
      names.push_back(name.substr(0, name.rfind('.')));
  }
  return names;
}

NetDef WithAdapters(const Workspace& workspace, const NetDef& plain,
                    const std::vector<std::string>& weights) {
  NetDef net = plain;
  const DenseLayers found(workspace, net);
  for (const std::string& name : weights) {
    const auto dense = found.weights.find(name);
    DOPPIO_ENFORCE(dense != found.weights.end(), ErrorCode::kNotFound,
                   "there is an adapter for \"{}\", which is not the weight of "
                   "a dense layer{}",
                   name, Suggestion(name, found.order));
    const Shape a = workspace.GetBlob(name + kLoraA).type().shape,
                b = workspace.GetBlob(name + kLoraB).type().shape;
    const auto [inputs, outputs, has_rows, is_quantized] = dense->second;
    DOPPIO_ENFORCE(
        a.rank() == 2 && a[0] == inputs && b == Shape({a[1], outputs}),
        "the adapter of \"{}\" must be [{}, rank] and [rank, {}], got {} and "
        "{}",
        name, inputs, outputs, a, b);
    const std::string alias = DescriptionOf(net, name).alias();
    for (const char* suffix : {kLoraA, kLoraB}) {
      WeightDef& factor = DescriptionOf(net, name + suffix);
      factor.set_kind(WeightDef::ADAPTER);
      if (!alias.empty()) factor.set_alias(alias + suffix);
      if (net.external_input_size() > 0) net.add_external_input(factor.name());
    }
  }
  const std::set<std::string> chosen(weights.begin(), weights.end());
  std::set<std::string> names = NamesOfBlobs(net);
  std::list<NetDef> replaced;
  ForOperatorLists(net, [&](NetDef& list) {
    NetDef edited;
    for (const OperatorDef& op : list.op()) {
      const auto layer = found.layers.find(&op);
      if (layer != found.layers.end() &&
          chosen.contains(layer->second.weight)) {
        WriteAdapted(op, layer->second.weight, layer->second.x_axis, names,
                     edited);
      } else {
        *edited.add_op() = op;
      }
    }
    // The old operators stay, so that no new one gets a layer's address.
    list.mutable_op()->Swap(edited.mutable_op());
    replaced.push_back(std::move(edited));
  });
  return net;
}

}  // namespace transform

using transform::kLoraA;
using transform::kLoraB;

NetDef AddLora(Workspace& workspace, const NetDef& net,
               const LoraOptions& options) {
  DOPPIO_ENFORCE(options.rank >= 1 && options.rank <= 4096,
                 "the rank of LoRA must be from 1 to 4096, got {}",
                 options.rank);
  const transform::DenseLayers found(workspace, net);
  const std::vector<std::string> adapted = transform::AdaptedWeights(net);
  NetDef described = net;
  std::vector<std::string> chosen, unused = options.layers;
  for (const std::string& name : found.order) {
    const WeightDef& weight = transform::DescriptionOf(described, name);
    std::erase_if(unused, std::bind_front(transform::FitsWeight, weight));
    if (std::ranges::count(adapted, name) > 0) {
      const int64_t rank = workspace.GetBlob(name + kLoraA).type().shape[1];
      DOPPIO_ENFORCE(rank == options.rank,
                     "\"{}\" has an adapter of rank {} already, not {}", name,
                     rank, options.rank);
    } else if (options.layers.empty()
                   ? weight.kind() == WeightDef::PARAMETER
                   : weight.kind() != WeightDef::ADAPTER &&
                         transform::FitsAny(weight, options.layers)) {
      if (!transform::FitsAny(weight, options.except)) chosen.push_back(name);
    }
  }
  DOPPIO_ENFORCE(unused.empty(), ErrorCode::kNotFound,
                 "no dense layer's weight fits \"{}\"{}", unused[0],
                 Suggestion(unused[0], found.order));
  DOPPIO_ENFORCE(!chosen.empty() || !adapted.empty(),
                 "the net has no dense layer for LoRA to adapt: that takes a "
                 "product of floats with a weight that has no other use, and "
                 "so no layer that computes in integers");
  for (uint64_t i = 0; const std::string& name : chosen) {
    const transform::DenseWeight& dense = found.weights.at(name);
    const DType dtype = transform::ArithmeticType(workspace, name);
    workspace.FeedParameter(
        name + kLoraA,
        transform::RandomWeight({dtype, {dense.inputs, options.rank}},
                                dense.inputs, Random(options.seed).Fork(++i)));
    workspace.FeedParameter(
        name + kLoraB, Tensor::Zeros(dtype, {options.rank, dense.outputs}));
  }
  return transform::WithAdapters(workspace, net, chosen);
}

NetDef MergeLora(Workspace& workspace, const NetDef& adapted) {
  const std::vector<std::string> names =
      transform::AdaptedWeights(adapted, false);
  if (names.empty()) return adapted;
  const transform::DenseLayers found(workspace, adapted);
  std::set<std::string> factors;
  for (const std::string& name : names) {
    const auto dense = found.weights.find(name);
    if (dense == found.weights.end() || dense->second.is_quantized) continue;
    const std::string a = name + kLoraA, b = name + kLoraB;
    const bool flips = dense->second.has_row_for_output;
    const std::string change = a + "/change", sum = a + "/sum";
    Workspace scratch(&workspace);
    scratch.Run(MakeNet({MakeOperator("MatMul", {flips ? b : a, flips ? a : b},
                                      {change},
                                      {{"trans_a", flips}, {"trans_b", flips}}),
                         MakeOperator("ResizeLike", {change, name}, {change}),
                         MakeOperator("Add", {name, change}, {sum})},
                        {sum}),
                {.threads = 1, .optimize = false});
    workspace.FeedParameter(name, scratch.Fetch(sum));
    for (const std::string& factor : {a, b}) {
      factors.insert(factor);
      workspace.MutableBlob(factor).Clear();
    }
  }
  NetDef net = adapted;
  transform::ForOperatorLists(
      net, std::bind_front(transform::RemoveAdapters, std::cref(factors)));
  transform::EraseIf(*net.mutable_weight(), [&](const WeightDef& weight) {
    return factors.contains(weight.name());
  });
  transform::EraseIf(*net.mutable_external_input(),
                     [&](auto& name) { return factors.contains(name); });
  return net;
}

NamedTensors FetchAdapters(const Workspace& workspace, const NetDef& net,
                           const std::vector<std::string>& also_trained) {
  std::set<std::string> names(also_trained.begin(), also_trained.end());
  for (const WeightDef& weight : net.weight()) {
    if (weight.kind() == WeightDef::ADAPTER || weight.kind() == WeightDef::NEW)
      names.insert(weight.name());
  }
  NamedTensors tensors;
  for (const std::string& name : names)
    tensors.emplace_back(name, workspace.Fetch(name));
  return tensors;
}

}  // namespace doppio
