#include "doppio/workspace/transform/onnx_editing.h"

#include <algorithm>

#include "doppio/workspace/onnx/tensors.h"

namespace doppio::transform {
namespace {

void ForSubgraphs(NodeList& nodes,
                  const std::function<void(file::Graph&)>& visit) {
  for (file::Node& node : nodes) {
    for (file::Attribute& attribute : *node.mutable_attribute()) {
      if (!attribute.has_g()) continue;
      visit(*attribute.mutable_g());
      ForSubgraphs(*attribute.mutable_g()->mutable_node(), visit);
    }
  }
}

}  // namespace

void ForGraphs(file::Model& model,
               const std::function<void(file::Graph&)>& visit) {
  visit(*model.mutable_graph());
  ForSubgraphs(*model.mutable_graph()->mutable_node(), visit);
}

void ForTensors(file::Model& model,
                const std::function<void(file::Tensor&)>& visit) {
  const auto in_attributes = [&](NodeList& nodes) {
    for (file::Node& node : nodes) {
      for (file::Attribute& attribute : *node.mutable_attribute()) {
        if (attribute.has_t()) visit(*attribute.mutable_t());
      }
    }
  };
  const auto in_graph = [&](file::Graph& graph) {
    std::ranges::for_each(*graph.mutable_initializer(), visit);
    in_attributes(*graph.mutable_node());
  };
  ForGraphs(model, in_graph);
  for (file::Function& function : *model.mutable_functions()) {
    in_attributes(*function.mutable_node());
    ForSubgraphs(*function.mutable_node(), in_graph);
  }
}

std::set<std::string> NamesOfValues(file::Model& model) {
  std::set<std::string> names;
  ForGraphs(model, [&](const file::Graph& graph) {
    for (const auto& input : graph.input()) names.insert(input.name());
    for (const auto& tensor : graph.initializer()) names.insert(tensor.name());
    for (const file::Node& node : graph.node())
      names.insert(node.output().begin(), node.output().end());
  });
  return names;
}

const file::Attribute& AttributeOf(const file::Node& node,
                                   std::string_view name) {
  for (const file::Attribute& attribute : node.attribute()) {
    if (attribute.name() == name) return attribute;
  }
  return file::Attribute::default_instance();
}

float FactorOf(const file::Node& gemm, std::string_view name) {
  const file::Attribute& attribute = AttributeOf(gemm, name);
  return attribute.name().empty() ? 1 : attribute.f();
}

void ClearElements(file::Tensor& proto) {
  proto.clear_float_data();
  proto.clear_int32_data();
  proto.clear_int64_data();
  proto.clear_double_data();
  proto.clear_uint64_data();
  proto.clear_raw_data();
  proto.clear_external_data();
  proto.clear_data_location();
}

void SetElements(file::Tensor& proto, const Tensor& tensor) {
  ClearElements(proto);
  proto.set_raw_data(tensor.raw(), tensor.bytes());
}

void SetShape(file::ValueInfo& info, const Shape& shape) {
  auto& declared = *info.mutable_type()->mutable_tensor_type()->mutable_shape();
  declared.clear_dim();
  for (const int64_t extent : shape) declared.add_dim()->set_dim_value(extent);
}

void AddInitializer(const file::Model& model, file::Graph& graph,
                    const std::string& name, const Tensor& tensor,
                    const Shape& shape) {
  file::Tensor& proto = *graph.add_initializer();
  proto.set_name(name);
  proto.set_data_type(onnx::ElementTypeNumber(tensor.dtype()));
  proto.mutable_dims()->Add(shape.begin(), shape.end());
  SetElements(proto, tensor);
  // Before version 4, every initializer is an input too.
  if (model.ir_version() >= 4 || &graph != &model.graph()) return;
  file::ValueInfo& input = *graph.add_input();
  input.set_name(name);
  input.mutable_type()->mutable_tensor_type()->set_elem_type(proto.data_type());
  SetShape(input, shape);
}

}  // namespace doppio::transform
