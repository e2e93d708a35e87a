// What ONNX's own cases of LSTM, GRU and RNN leave out.

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "doppio/proto/defs.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/onnx/import.h"
#include "doppio/workspace/onnx/onnx.pb.h"
#include "doppio/workspace/train/trainer.h"

namespace doppio {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::FloatEq;
using testing::HasSubstr;

// One node with one unit and one feature, from "x" to "y" and "h". Its weights
// are all 1.
class OnnxRecurrent : public testing::Test {
 protected:
  void Start(const char* type, int gates, int directions) {
    model_.Clear();
    model_.set_ir_version(10);
    model_.add_opset_import()->set_version(22);
    onnx::file::Graph& graph = *model_.mutable_graph();
    node_ = graph.add_node();
    node_->set_op_type(type);
    AddInput("x", /*float32*/ 1, 3);
    for (const char* name : {"w", "r"}) {
      onnx::file::Tensor& weights = *graph.add_initializer();
      weights.set_name(name);
      weights.set_data_type(1);
      for (const int extent : {directions, gates, 1}) weights.add_dims(extent);
      weights.mutable_float_data()->Resize(directions * gates, 1);
      node_->add_input(name);
    }
    for (const char* name : {"y", "h"}) {
      node_->add_output(name);
      graph.add_output()->set_name(name);
    }
    if (directions == 2) Attribute("direction", 3).set_s("bidirectional");
  }

  void AddInput(const char* name, int element_type, int rank) {
    auto& input = *model_.mutable_graph()->add_input();
    input.set_name(name);
    auto& type = *input.mutable_type()->mutable_tensor_type();
    type.set_elem_type(element_type);
    for (int i = 0; i < rank; ++i) type.mutable_shape()->add_dim();
    node_->add_input(name);
  }

  onnx::file::Attribute& Attribute(const char* name, int type) {
    onnx::file::Attribute& attribute = *node_->add_attribute();
    attribute.set_name(name);
    attribute.set_type(type);
    return attribute;
  }
  void SetActivations(const std::vector<std::string>& names) {
    Attribute("activations", 8)
        .mutable_strings()
        ->Add(names.begin(), names.end());
  }

  NetDef Import() {
    const NetAndWeights model = ParseOnnx(model_.SerializeAsString());
    for (const auto& [name, tensor] : model.weights) {
      workspace_.FeedParameter(name, tensor);
    }
    return model.net;
  }
  std::vector<std::string> Types() {
    const NetDef net = Import();
    std::vector<std::string> types;
    for (const OperatorDef& op : net.op()) types.push_back(op.type());
    return types;
  }
  Tensor Apply(const Shape& shape, const std::vector<float>& x) {
    workspace_.Feed("x", Tensor::Of(shape, x));
    workspace_.Run(Import());
    return workspace_.Fetch("y");
  }

  onnx::file::Model model_;
  onnx::file::Node* node_ = nullptr;
  Workspace workspace_;
};

// With relu, each direction gives the running sums of x.
TEST_F(OnnxRecurrent, BothDirectionsFollowTheLengthsInEitherLayout) {
  Start("RNN", 1, 2);
  SetActivations({"Relu", "Relu"});
  node_->add_input("");
  AddInput("lengths", /*int32*/ 6, 1);
  workspace_.Feed("lengths", Tensor::Of<int32_t>({2}, {3, 2}));
  EXPECT_EQ(Apply({3, 2, 1}, {1, 10, 2, 20, 3, 30}),
            Tensor::Of<float>({3, 2, 2, 1},
                              {1, 10, 6, 30, 3, 30, 5, 20, 6, 0, 3, 0}));
  Attribute("layout", 2).set_i(1);
  AddInput("h0", 1, 3);
  workspace_.Feed("h0", Tensor::Of<float>({2, 2, 1}, {0, 100, 0, 0}));
  EXPECT_EQ(Apply({2, 3, 1}, {1, 2, 3, 10, 20, 30}),
            Tensor::Of<float>({2, 3, 2, 1},
                              {1, 106, 3, 105, 6, 103, 10, 30, 30, 20, 0, 0}));
  EXPECT_EQ(workspace_.Fetch("h"),
            Tensor::Of<float>({2, 2, 1}, {6, 106, 30, 30}));
}

TEST_F(OnnxRecurrent, DefaultsThatAreSpeltOutKeepTheKernel) {
  Start("LSTM", 4, 1);
  SetActivations({"Sigmoid", "Tanh", "tanh"});
  Attribute("input_forget", 2).set_i(0);
  Attribute("hidden_size", 2).set_i(1);
  EXPECT_THAT(Types(), Contains("LSTM"));
  Start("RNN", 1, 1);
  SetActivations({"Tanh", "Tanh"});
  EXPECT_THAT(Types(), Contains("RNN"));
}

TEST_F(OnnxRecurrent, ClipAndOtherActivationsTakeEffect) {
  Start("RNN", 1, 1);
  SetActivations({"LeakyRelu"});
  Attribute("activation_alpha", 6).add_floats(0.5);
  Attribute("clip", 1).set_f(3);
  EXPECT_THAT(Apply({3, 1, 1}, {-2, 3, 5}).ToVector<float>(),
              ElementsAre(-1, 2, 3));
}

TEST_F(OnnxRecurrent, CoupledGatesTakeEffect) {
  Start("LSTM", 4, 1);
  SetActivations({"Relu", "Relu", "Relu"});
  Attribute("input_forget", 2).set_i(1);
  // Each gate is 1 and then 3, so C is 1 and then (1 - 3) 1 + 3 * 3.
  EXPECT_THAT(Apply({2, 1, 1}, {1, 2}).ToVector<float>(),
              ElementsAre(FloatEq(1), FloatEq(21)));
}

TEST_F(OnnxRecurrent, RefusesByName) {
  Start("GRU", 3, 1);
  SetActivations({"Sigmoid", "Mish"});
  EXPECT_THAT(ErrorOf([&] { Apply({1, 1, 1}, {1}); }),
              HasSubstr("\"mish\" is not supported"));
  Start("GRU", 3, 1);
  Attribute("hidden_size", 2).set_i(2);
  EXPECT_THAT(ErrorOf([&] { Import(); }), HasSubstr("hidden_size is 2"));
  Start("GRU", 3, 1);
  Attribute("input_forget", 2).set_i(1);
  EXPECT_THAT(ErrorOf([&] { Import(); }), HasSubstr("\"input_forget\""));
}

TEST_F(OnnxRecurrent, WeightsTrainUnderTheirOwnNames) {
  for (const bool clipped : {false, true}) {
    Start("GRU", 3, 2);
    if (clipped) Attribute("clip", 1).set_f(5);
    NetDef net = Import();
    *net.add_op() = MakeOperator("SumSqrElements", {"y"}, {"loss"});
    workspace_.Feed("x", Tensor::Of<float>({3, 1, 1}, {1, -2, 1}));
    Trainer trainer(workspace_, net, {.loss = "loss", .learning_rate = 0.05});
    EXPECT_THAT(trainer.parameters(), testing::UnorderedElementsAre("w", "r"));
    const double before = trainer.Step();
    for (int step = 0; step < 100; ++step) trainer.Step();
    EXPECT_LT(trainer.Step(), before / 100);
  }
}

}  // namespace
}  // namespace doppio
