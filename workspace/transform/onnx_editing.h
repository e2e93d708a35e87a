// Changing an ONNX model's messages. Protobuf carries along the fields that
// Doppio does not know, so all else stays as it is.

#ifndef DOPPIO_WORKSPACE_TRANSFORM_ONNX_EDITING_H_
#define DOPPIO_WORKSPACE_TRANSFORM_ONNX_EDITING_H_

#include <functional>
#include <set>
#include <string>
#include <string_view>

#include "doppio/core/tensor.h"
#include "doppio/workspace/onnx/onnx.pb.h"

namespace doppio::transform {

namespace file = onnx::file;
using NodeList = google::protobuf::RepeatedPtrField<file::Node>;

// Calls `visit` on the outermost graph, and then on all within it.
void ForGraphs(file::Model& model,
               const std::function<void(file::Graph&)>& visit);
// The same for the initializers and the tensors in attributes.
void ForTensors(file::Model& model,
                const std::function<void(file::Tensor&)>& visit);

std::set<std::string> NamesOfValues(file::Model& model);

// An empty one if it is absent, whose numbers are 0.
const file::Attribute& AttributeOf(const file::Node& node,
                                   std::string_view name);
// A Gemm's alpha or beta.
float FactorOf(const file::Node& gemm, std::string_view name);

void ClearElements(file::Tensor& proto);
void SetElements(file::Tensor& proto, const Tensor& tensor);
void SetShape(file::ValueInfo& info, const Shape& shape);
void AddInitializer(const file::Model& model, file::Graph& graph,
                    const std::string& name, const Tensor& tensor,
                    const Shape& shape);

}  // namespace doppio::transform

#endif  // DOPPIO_WORKSPACE_TRANSFORM_ONNX_EDITING_H_
