#include "doppio/workspace/transform/tuned_onnx.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "doppio/workspace/io/model_notes.h"
#include "doppio/workspace/onnx/model_file.h"
#include "doppio/workspace/onnx/model_writer.h"
#include "doppio/workspace/transform/adapters.h"
#include "doppio/workspace/transform/fine_tuning.h"
#include "doppio/workspace/transform/net_layers.h"

namespace doppio {
namespace transform {
namespace {

// The list of stored weights points into the model, which is the writer's own.
template <class Message>
Message& Mutable(const Message* message) {
  return const_cast<Message&>(*message);
}

// Throws if a finite number is too large for the type.
Tensor Narrowed(const Tensor& tensor, DType dtype, const std::string& name) {
  Tensor narrow = tensor.Cast(dtype);
  const auto count_infinite = [](const Tensor& x) {
    return std::ranges::count_if(x.Cast(DType::kFloat64).ToVector<double>(),
                                 [](double v) { return std::isinf(v); });
  };
  DOPPIO_ENFORCE(count_infinite(narrow) == count_infinite(tensor),
                 "\"{}\" has grown too large for the file's {}", name,
                 Name(dtype));
  return narrow;
}

}  // namespace

TunedOnnx::TunedOnnx(const Workspace& workspace, const NetDef& net,
                     const std::string& source) {
  InContext(source, [&] {
    reader_ = onnx::ReadModel(source, model_);
    stored_ = onnx::ListStoredWeights(model_, onnx::Functions(model_), reader_);
    names_ = NamesOfValues(model_);
    bool has_places = false;
    for (const WeightDef& weight : net.weight()) {
      if (!weight.has_place()) continue;
      has_places = true;
      DOPPIO_ENFORCE(
          weight.place() >= 0 && weight.place() < std::ssize(stored_) &&
              (stored_[weight.place()].source >= 0 ||
               weight.name().starts_with(stored_[weight.place()].name)),
          "the net's weight \"{}\" does not come from this file",
          weight.name());
    }
    DOPPIO_ENFORCE(
        has_places || stored_.empty() || !AdaptedWeights(net).empty(),
        "the net has no weight that comes from this file");
    FindAdaptedNodes(workspace, net);
  });
}

void TunedOnnx::FindAdaptedNodes(const Workspace& workspace,
                                 const NetDef& net) {
  std::set<std::string> missing;
  std::map<std::string, AdaptedNode> views;
  for (const std::string& name : AdaptedWeights(net, false)) {
    if (IsFloat(workspace.GetBlob(name).type().dtype)) continue;
    missing.insert(name);
    views[name] = {name, DType::kFloat32};
  }
  // The scales have the type in which the product is computed.
  const auto with_scales = [&](AdaptedNode view, const std::string& scales) {
    for (const onnx::StoredWeight& stored : stored_) {
      if (stored.name == scales)
        view.dtype = onnx::ElementType(stored.tensor->data_type());
    }
    return view;
  };
  ForGraphs(model_, [&](const file::Graph& graph) {
    for (const file::Node& node : graph.node()) {
      const std::string& type = node.op_type();
      const bool is_product = type == "MatMul" || type == "MatMulNBits" ||
                              (type == "Gemm" && FactorOf(node, "alpha") == 1 &&
                               AttributeOf(node, "transA").i() == 0);
      if (node.input_size() <= is_product || node.output_size() != 1) continue;
      const auto found = views.find(node.input(is_product));
      if (found == views.end()) continue;
      AdaptedNode view = found->second;
      if ((type == "MatMulNBits" || type == "DequantizeLinear") &&
          node.input_size() > 1 + is_product)
        view = with_scales(view, node.input(1 + is_product));
      if (type == "Cast")
        view.dtype = onnx::ElementType(AttributeOf(node, "to").i());
      if (is_product) {
        missing.erase(view.weight);
        adapted_[&node] = view;
      } else if (type == "DequantizeLinear" || type == "Transpose" ||
                 type == "Identity" || type == "Cast") {
        views[node.output(0)] = view;
      }
    }
  });
  DOPPIO_ENFORCE(missing.empty(),
                 "no MatMul, Gemm or MatMulNBits reads \"{}\", so its adapter "
                 "has no place; save the weights to an archive instead",
                 *missing.begin());
}

std::string TunedOnnx::NewName(const std::string& stem) {
  std::string name = stem;
  for (int n = 2; !names_.insert(name).second; ++n)
    name = fmt::format("{}/{}", stem, n);
  return name;
}

void TunedOnnx::SetWeight(const Workspace& workspace, const WeightDef& weight) {
  const onnx::StoredWeight& stored = stored_[weight.place()];
  const Tensor* tensor = &workspace.Get(weight.name());
  const DType dtype = onnx::ElementType(stored.tensor->data_type());
  if (&tensor->memory() != &HostMemory())
    tensor = &converted_.emplace_back(tensor->To(HostMemory()));
  if (tensor->dtype() != dtype)
    tensor = &converted_.emplace_back(Narrowed(*tensor, dtype, weight.name()));
  if (weight.has_copy_of()) {
    if (!workspace.Has(weight.copy_of()) ||
        workspace.Fetch(weight.name()) != workspace.Fetch(weight.copy_of()))
      Separate(stored, weight.name(), *tensor);
    return;
  }
  file::Tensor& proto = Mutable(stored.tensor);
  if (!std::ranges::equal(proto.dims(), tensor->shape())) {
    proto.mutable_dims()->Assign(tensor->shape().begin(),
                                 tensor->shape().end());
    reshaped_[stored.name] = tensor->shape();
  }
  elements_[&proto] = tensor;
}

void TunedOnnx::Separate(const onnx::StoredWeight& stored,
                         const std::string& blob, const Tensor& tensor) {
  const std::string name = stored.node ? stored.name : NewName(blob);
  if (stored.node) removed_.insert(stored.node);
  for (const auto& [node, input] : stored.readers)
    Mutable(node).set_input(input, name);
  AddInitializer(model_, Mutable(stored.graph), name, tensor, tensor.shape());
  if (!std::ranges::equal(stored.tensor->dims(), tensor.shape()))
    reshaped_[name] = tensor.shape();
}

// Also drops the Identity nodes that initializers have replaced.
void TunedOnnx::AddAdapters(const Workspace& workspace, file::Graph& graph) {
  // Subgraphs keep their addresses, since moving a node moves only pointers.
  NodeList old_nodes = std::move(*graph.mutable_node());
  for (file::Node& old : old_nodes) {
    const auto entry = adapted_.extract(&old);
    if (removed_.erase(&old) > 0) continue;
    file::Node& product = *graph.add_node() = std::move(old);
    if (!entry) continue;
    const std::string y = product.output(0);
    const auto op = [&](const char* type, const std::string& a,
                        const std::string& b) {
      file::Node& node = *graph.add_node();
      node.set_op_type(type);
      node.add_input(a);
      node.add_input(b);
      node.add_output(NewName(y + "/lora"));
      node.set_name(node.output(0));
      return node.output(0);
    };
    std::string change = product.input(0);
    for (const char* suffix : {kLoraA, kLoraB}) {
      const std::string blob = entry.mapped().weight + suffix,
                        name = NewName(blob);
      const Tensor factor =
          Narrowed(workspace.Fetch(blob), entry.mapped().dtype, blob);
      AddInitializer(model_, graph, name, factor, factor.shape());
      change = op("MatMul", change, name);
    }
    product.set_output(0, NewName(y + "/base"));
    op("Add", product.output(0), change);
    graph.mutable_node()->rbegin()->set_output(0, y);
  }
}

// What the file says of the values after a new output layer no longer holds.
void TunedOnnx::DeclareNewShapes(const NetDef& net) {
  if (reshaped_.empty()) return;
  file::Graph& graph = *model_.mutable_graph();
  std::set<std::string> follows;
  for (const file::Node& node : graph.node()) {
    if (std::ranges::any_of(node.input(), [&](const std::string& name) {
          return follows.contains(name) || reshaped_.contains(name);
        }))
      follows.insert(node.output().begin(), node.output().end());
  }
  EraseIf(*graph.mutable_value_info(), [&](const file::ValueInfo& info) {
    return follows.contains(info.name());
  });
  for (auto* list : {graph.mutable_value_info(), graph.mutable_input()}) {
    for (file::ValueInfo& info : *list) {
      if (reshaped_.contains(info.name()))
        SetShape(info, reshaped_.at(info.name()));
    }
  }
  for (file::ValueInfo& output : *graph.mutable_output()) {
    const auto declared =
        std::ranges::find(net.declaration(), output.name(), &Declaration::name);
    if (declared == net.declaration().end()) continue;
    auto& shape =
        *output.mutable_type()->mutable_tensor_type()->mutable_shape();
    for (int i = 0; i < std::min(shape.dim_size(), declared->dims_size());
         ++i) {
      if (declared->dims(i) >= 0) {
        shape.mutable_dim(i)->set_dim_value(declared->dims(i));
      } else if (shape.dim(i).dim_value() >= 0) {
        shape.mutable_dim(i)->clear_dim_value();
      }
    }
  }
}

void TunedOnnx::Write(const Workspace& workspace, const NetDef& net,
                      const std::string& path) {
  // Copies first, while their sources have the shapes of the file.
  for (const bool copies : {true, false}) {
    for (const WeightDef& weight : net.weight()) {
      if (weight.has_place() && weight.has_copy_of() == copies)
        SetWeight(workspace, weight);
    }
  }
  std::set<const file::Tensor*> outermost;
  for (const file::Tensor& proto : model_.graph().initializer())
    outermost.insert(&proto);
  onnx::Elements elements;
  ForTensors(model_, [&](file::Tensor& proto) {
    const auto found = elements_.find(&proto);
    if (found == elements_.end() && !reader_.IsOnDisk(proto)) return;
    const Tensor& tensor = found != elements_.end()
                               ? *found->second
                               : converted_.emplace_back(reader_.Read(proto));
    if (!outermost.contains(&proto)) return SetElements(proto, tensor);
    ClearElements(proto);
    elements[&proto] = {static_cast<const char*>(tensor.raw()),
                        static_cast<size_t>(tensor.bytes())};
  });
  ForGraphs(model_, [&](file::Graph& graph) { AddAdapters(workspace, graph); });
  DeclareNewShapes(net);
  for (const auto& [key, text] : io::NotesAsText(workspace)) {
    EraseIf(*model_.mutable_metadata_props(),
            [&](const file::Entry& entry) { return entry.key() == key; });
    file::Entry& entry = *model_.add_metadata_props();
    entry.set_key(key);
    entry.set_value(text);
  }
  onnx::WriteModel(path, model_, elements);
}

}  // namespace transform

void SaveTunedOnnx(const Workspace& workspace, const NetDef& net,
                   const std::string& source, const std::string& path) {
  transform::TunedOnnx file(workspace, net, source);
  Workspace merged(&workspace);
  file.Write(merged, MergeLora(merged, net), path);
}

}  // namespace doppio
