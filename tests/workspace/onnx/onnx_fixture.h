#ifndef DOPPIO_TESTS_WORKSPACE_ONNX_ONNX_FIXTURE_H_
#define DOPPIO_TESTS_WORKSPACE_ONNX_ONNX_FIXTURE_H_

#include <string>
#include <utility>
#include <vector>

#include "doppio/tests/cli/program.h"
#include "doppio/workspace/backward.h"
#include "doppio/workspace/onnx/import.h"
#include "doppio/workspace/onnx/onnx.pb.h"
#include "doppio/workspace/workspace.h"

namespace doppio {

// Builds a model from the float32 input "x" to the output "y".
class OnnxImport : public ProgramTest {
 protected:
  using Ints = std::vector<int64_t>;

  void Start(int rank, int opset = 20) {
    model_.Clear();
    model_.set_ir_version(10);
    model_.add_opset_import()->set_version(opset);
    auto* x = graph().add_input();
    x->set_name("x");
    auto* type = x->mutable_type()->mutable_tensor_type();
    type->set_elem_type(1);
    auto* shape = type->mutable_shape();
    for (int i = 0; i < rank; ++i) shape->add_dim();
    graph().add_output()->set_name("y");
  }
  onnx::file::Graph& graph() {
    return subgraph_ ? *subgraph_ : *model_.mutable_graph();
  }

  void Node(const char* type, const std::vector<std::string>& inputs,
            const char* output) {
    node_ = graph().add_node();
    node_->set_op_type(type);
    for (const std::string& name : inputs) node_->add_input(name);
    node_->add_output(output);
  }
  onnx::file::Attribute& Attribute(const char* name, int type) {
    auto* attribute = node_->add_attribute();
    attribute->set_name(name);
    attribute->set_type(type);
    return *attribute;
  }
  void Set(const char* name, int value) { Attribute(name, 2).set_i(value); }
  void SetText(const char* name, const char* value) {
    Attribute(name, 3).set_s(value);
  }
  void SetList(const char* name, const Ints& values) {
    Attribute(name, 7).mutable_ints()->Add(values.begin(), values.end());
  }

  onnx::file::Tensor& Initializer(const char* name, const Ints& dims,
                                  int type = 1) {
    auto* tensor = graph().add_initializer();
    tensor->set_name(name);
    tensor->set_data_type(type);
    tensor->mutable_dims()->Add(dims.begin(), dims.end());
    return *tensor;
  }
  void Floats(const char* name, const Ints& dims,
              const std::vector<float>& values) {
    Initializer(name, dims)
        .mutable_float_data()
        ->Add(values.begin(), values.end());
  }
  void List(const char* name, const Ints& values) {
    Initializer(name, {std::ssize(values)}, 7)
        .mutable_int64_data()
        ->Add(values.begin(), values.end());
  }
  void External(const char* name, int64_t size, const std::string& location,
                const char* offset) {
    auto& tensor = Initializer(name, {size});
    tensor.set_data_location(1);
    for (const char* key : {"location", "offset"})
      tensor.add_external_data()->set_key(key);
    tensor.mutable_external_data(0)->set_value(location);
    tensor.mutable_external_data(1)->set_value(offset);
  }

  void CastTo(const char* from, const char* to, int type) {
    Node("Cast", {from}, to);
    Set("to", type);
  }

  void Contributed(const char* type, const std::vector<std::string>& inputs,
                   const char* output = "y") {
    Node(type, inputs, output);
    node_->set_domain("com.microsoft");
  }

  static auto AreNear(const std::vector<float>& values) {
    return testing::Pointwise(testing::FloatNear(1e-5F), values);
  }

  // Gives the last node a graph, which `write` fills.
  template <class Write>
  void Subgraph(const char* name, const std::vector<std::string>& inputs,
                const std::vector<std::string>& outputs, const Write& write) {
    onnx::file::Node* const owner = node_;
    onnx::file::Graph* const outer =
        std::exchange(subgraph_, Attribute(name, 5).mutable_g());
    for (const std::string& input : inputs)
      graph().add_input()->set_name(input);
    for (const std::string& output : outputs)
      graph().add_output()->set_name(output);
    write();
    subgraph_ = outer;
    node_ = owner;
  }

  // y = 2 (x w' + b)
  void Linear() {
    Start(2);
    Floats("w", {1, 2}, {1, -1});
    Floats("b", {1}, {3});
    Floats("two", {}, {2});
    Node("Gemm", {"x", "w", "b"}, "h");
    Set("transB", 1);
    Node("Mul", {"h", "two"}, "y");
  }

  std::string Save(const std::string& name = "m.onnx") {
    return folder_.Put(name, model_.SerializeAsString());
  }
  std::string Refusal(const std::string& name = "m.onnx") {
    return ErrorOf([&] { ReadOnnx(Save(name)); });
  }
  static Tensor Apply(const NetAndWeights& model, const Tensor& x) {
    Workspace workspace;
    for (const auto& [name, tensor] : model.weights)
      workspace.FeedParameter(name, tensor);
    workspace.Feed("x", x);
    workspace.Run(model.net);
    return workspace.Fetch("y");
  }
  Tensor Apply(const Shape& shape, const std::vector<float>& x) {
    return Apply(ReadOnnx(Save()), Tensor::Of(shape, x));
  }

  // That of the sum of y.
  std::vector<float> GradientBy(const char* name, const Tensor& x) {
    const NetAndWeights model = ReadOnnx(Save());
    Workspace workspace;
    for (const auto& [weight, tensor] : model.weights)
      workspace.FeedParameter(weight, tensor);
    workspace.Feed("x", x);
    workspace.Run(WithBackwardPass(model.net, {{"y"}}, {{name, "gradient"}}));
    return workspace.Fetch("gradient").ToVector<float>();
  }

  onnx::file::Model model_;
  onnx::file::Node* node_ = nullptr;
  onnx::file::Graph* subgraph_ = nullptr;  // While one is being written.
};

}  // namespace doppio

#endif  // DOPPIO_TESTS_WORKSPACE_ONNX_ONNX_FIXTURE_H_
