#include <cmath>
#include <map>

#include "doppio/tests/workspace/onnx/onnx_fixture.h"
#include "doppio/workspace/load.h"
#include "doppio/workspace/onnx/onnx.pb.h"
#include "doppio/workspace/train/checkpoint.h"
#include "doppio/workspace/train/trainer.h"

namespace doppio {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

class OnnxParameters : public OnnxImport {
 protected:
  void Matrix(const char* name) { Floats(name, {2, 2}, {1, 2, -1, 0.5}); }
  void ConstantNode(const char* name, const Ints& dims,
                    const std::vector<float>& values) {
    Node("Constant", {}, name);
    onnx::file::Tensor& tensor = *Attribute("value", 4).mutable_t();
    tensor.set_data_type(1);
    tensor.mutable_dims()->Add(dims.begin(), dims.end());
    tensor.mutable_float_data()->Add(values.begin(), values.end());
  }
  void Mark(const char* name, const char* kind) {
    onnx::file::ValueInfo& info = *graph().add_value_info();
    info.set_name(name);
    onnx::file::Entry& entry = *info.add_metadata_props();
    entry.set_key("pkg.torch.export.graph_signature.InputSpec.kind");
    entry.set_value(kind);
  }
  // Two layers whose equal biases an exporter has merged by an Identity.
  void MergedBiases() {
    Start(2);
    Matrix("w1");
    Matrix("w2");
    Floats("b1", {2}, {1, 2});
    Node("Identity", {"b1"}, "b2");
    Node("Gemm", {"x", "w1", "b1"}, "h");
    Node("Gemm", {"h", "w2", "b2"}, "y");
  }

  void Choose(TrainingOptions options = {}) {
    Workspace workspace;
    options.loss = "mse(y, t)";
    const Trainer trainer(workspace, LoadModel(workspace, Save()), options);
    trained_ = trainer.parameters();
    fixed_ = trainer.fixed();
  }

  std::vector<std::string> trained_, fixed_;
};

TEST_F(OnnxParameters, StatisticsAndScalesAreNotTrained) {
  Start(2);
  for (const char* name : {"mean", "std", "b", "out_std", "out_mean"})
    Floats(name, {2}, {0.2, 0.3});
  Floats("scale", {1}, {0.125});
  Matrix("w1");
  Matrix("w2");
  Node("Sub", {"x", "mean"}, "centred");
  Node("Div", {"centred", "std"}, "unit");
  Node("MatMul", {"unit", "w1"}, "product");
  Node("Add", {"b", "product"}, "h");
  Node("Mul", {"h", "scale"}, "scaled");
  Node("MatMul", {"scaled", "w2"}, "z");
  Node("Mul", {"z", "out_std"}, "wide");
  Node("Add", {"wide", "out_mean"}, "y");
  Choose();
  EXPECT_THAT(trained_, ElementsAre("w1", "b", "w2"));
  EXPECT_THAT(fixed_,
              ElementsAre("mean", "std", "scale", "out_std", "out_mean"));
  Choose({.frozen = {"*2"}, .trained = {"w*", "std"}});
  EXPECT_THAT(trained_, ElementsAre("std", "w1"));
  EXPECT_THAT(
      ErrorOf([&] { Choose({.trained = {"stdd"}}); }),
      HasSubstr("no parameter \"stdd\" to train; did you mean \"std\""));
}

TEST_F(OnnxParameters, SpelledOutNormalizationsAndPositionsAreTrained) {
  Start(2);
  Matrix("w");
  Floats("positions", {2, 2}, {0.1, 0.2, 0.3, 0.4});
  Floats("sinusoids", {2, 2}, {0, 1, std::sin(1.0F), std::cos(1.0F)});
  Floats("gain", {2}, {1, 1});
  Floats("shift", {2}, {0, 0});
  Floats("epsilon", {1}, {1e-5});
  Node("MatMul", {"x", "w"}, "h");
  Node("Add", {"h", "positions"}, "placed");
  Node("Add", {"placed", "sinusoids"}, "e");
  Node("MatMul", {"e", "w"}, "g");
  Node("Mul", {"g", "g"}, "squares");
  Node("ReduceMean", {"squares"}, "power");
  Node("Add", {"power", "epsilon"}, "safe");
  Node("Sqrt", {"safe"}, "root");
  Node("Div", {"g", "root"}, "unit");
  Node("Mul", {"unit", "gain"}, "gained");
  Node("Add", {"gained", "shift"}, "y");
  Choose();
  EXPECT_THAT(trained_, ElementsAre("w", "positions", "gain", "shift"));
  EXPECT_THAT(fixed_, ElementsAre("sinusoids", "epsilon"));
}

TEST_F(OnnxParameters, PyTorchsSpellingOfLayerNormBecomesOneOperator) {
  for (const bool is_centred : {true, false}) {
    Start(2, 13);
    Floats("two", {}, {2});
    Floats("epsilon", {}, {5});
    Floats("gain", {2}, {3, 6});
    Floats("shift", {2}, {10, 20});
    Node("ReduceMean", {"x"}, "mean");
    SetList("axes", {-1});
    Node("Sub", {"x", "mean"}, "centred");
    Node("Pow", {is_centred ? "centred" : "x", "two"}, "squares");
    Node("ReduceMean", {"squares"}, "variance");
    SetList("axes", {-1});
    Node("Add", {"variance", "epsilon"}, "safe");
    Node("Sqrt", {"safe"}, "root");
    Node("Div", {"centred", "root"}, "unit");
    Node("Mul", {"unit", "gain"}, "gained");
    Node("Add", {"gained", "shift"}, "y");
    EXPECT_EQ(ReadOnnx(Save()).net.op_size() == 1, is_centred);
    const float unit = 2 / std::sqrt(is_centred ? 9.0F : 18.0F);
    EXPECT_THAT(Apply({1, 2}, {1, 5}).ToVector<float>(),
                AreNear({10 - 3 * unit, 20 + 6 * unit}));
  }
}

TEST_F(OnnxParameters, TheExportersMarksDecide) {
  Start(2);
  Matrix("basis");
  Matrix("folded");
  Floats("offset", {2}, {1, 2});
  Floats("temperature", {}, {3});
  Mark("basis", "BUFFER");
  Mark("offset", "PARAMETER");
  Mark("temperature", "PARAMETER");
  Node("Sub", {"x", "offset"}, "moved");
  Node("MatMul", {"moved", "basis"}, "h");
  Node("MatMul", {"h", "folded"}, "z");
  Node("Div", {"z", "temperature"}, "y");
  Choose();
  EXPECT_THAT(trained_, ElementsAre("offset", "folded", "temperature"));
  EXPECT_THAT(fixed_, ElementsAre("basis"));
}

TEST_F(OnnxParameters, ConstantNodesAreWeightsOnlyInThatRole) {
  Start(2);
  ConstantNode("mean", {2}, {1, 2});
  ConstantNode("w", {2, 2}, {1, 2, 3, 4});
  ConstantNode("b", {2}, {0, 0});
  Node("Sub", {"x", "mean"}, "centred");
  Node("Transpose", {"w"}, "turned");
  Node("MatMul", {"centred", "turned"}, "h");
  Node("Add", {"h", "b"}, "y");
  Choose();
  EXPECT_THAT(trained_, ElementsAre("w", "b"));
  EXPECT_THAT(fixed_, IsEmpty());
  EXPECT_THAT(Apply({1, 2}, {2, 2}).ToVector<float>(), ElementsAre(1, 3));
}

TEST_F(OnnxParameters, OnesThatAnExporterMadeUpAreNotTrained) {
  Start(2);
  Matrix("w");
  ConstantNode("ones", {2}, {1, 1});
  Node("MatMul", {"x", "w"}, "h");
  Node("LayerNormalization", {"h", "ones"}, "y");
  Choose();
  EXPECT_THAT(trained_, ElementsAre("w"));
}

TEST_F(OnnxParameters, MergedWeightsAreParted) {
  MergedBiases();
  Choose();
  EXPECT_THAT(trained_, UnorderedElementsAre("w1", "b1", "w2", "b2"));

  // Without an Identity, only a new bias can have been merged. A layer that is
  // applied twice keeps one.
  Start(2);
  Matrix("w1");
  Matrix("w2");
  Floats("zeros", {2}, {0, 0});
  Floats("tied", {2}, {1, 2});
  Node("Gemm", {"x", "w1", "zeros"}, "a");
  Node("Gemm", {"a", "w2", "zeros"}, "b");
  Node("Gemm", {"b", "w1", "zeros"}, "c");
  Node("Gemm", {"c", "w1", "tied"}, "d");
  Node("Gemm", {"d", "w2", "tied"}, "y");
  Choose();
  EXPECT_THAT(trained_, ElementsAre("w1", "zeros", "w2", "zeros/2", "tied"));
}

TEST_F(OnnxParameters, TheExportersNotesPartCopiedLayers) {
  Start(2);
  Matrix("val_0");
  Floats("a.bias", {2}, {1, 2});
  const char* const values[] = {"x", "h", "g", "y"};
  for (int i = 0; const char* module : {"a", "b", "a"}) {
    Node("Gemm", {values[i], "val_0", "a.bias"}, values[i + 1]);
    ++i;
    onnx::file::NodeMetadata notes;
    const auto add = [&](const std::string& key, const std::string& text) {
      notes.add_metadata_props()->set_key("pkg.torch.onnx." + key);
      notes.mutable_metadata_props()->rbegin()->set_value(text);
    };
    add("fx_node",
        fmt::format("linear(args = (%x, %p_{0}_weight, %p_{0}_bias))", module));
    add("name_scopes", fmt::format("['', '{}', 'linear']", module));
    *node_->mutable_unknown_fields() = notes.SerializeAsString();
  }
  Choose();
  EXPECT_THAT(trained_, ElementsAre("val_0", "a.bias", "b.weight", "b.bias"));
  Choose({.frozen = {"a.*"}});
  EXPECT_THAT(trained_, ElementsAre("b.weight", "b.bias"));
}

TEST_F(OnnxParameters, ALayerOfOneOutputHasABias) {
  Start(2);
  Floats("w", {2, 1}, {1, 2});
  Floats("b", {1}, {3});
  Node("MatMul", {"x", "w"}, "h");
  Node("Add", {"h", "b"}, "y");
  Choose();
  EXPECT_THAT(trained_, ElementsAre("w", "b"));
}

TEST_F(OnnxParameters, AnIdentityThatOnlyRenamesMakesNoCopy) {
  Start(2);
  Matrix("w");
  Node("Identity", {"w"}, "w/read");
  Node("MatMul", {"x", "w/read"}, "y");
  Choose();
  EXPECT_THAT(trained_, ElementsAre("w"));
}

// Version 0.1 trained and saved the merged bias as one.
TEST_F(OnnxParameters, FilesThatLackAPartedWeightGiveItsSource) {
  MergedBiases();
  const std::string model = Save(), old = folder_ / "old.npz";
  Workspace trained;
  for (const char* name : {"w1", "w2"})
    trained.FeedParameter(name, Tensor::Zeros(DType::kFloat32, {2, 2}));
  trained.FeedParameter("b1", Tensor::Of<float>({2}, {5, 6}));
  SaveCheckpoint(trained, old);

  Workspace loaded, resumed;
  LoadModel(loaded, model, old);
  EXPECT_THAT(loaded.Fetch("b2").ToVector<float>(), ElementsAre(5, 6));
  LoadCheckpoint(resumed, old, LoadModel(resumed, model));
  EXPECT_THAT(resumed.Fetch("b2").ToVector<float>(), ElementsAre(5, 6));
}

TEST_F(OnnxParameters, NumberedWeightsGoByTheirLayersNames) {
  Start(2);
  Matrix("onnx::MatMul_1");
  Matrix("val_2");
  Floats("head.bias", {2}, {1, 2});
  Node("MatMul", {"x", "onnx::MatMul_1"}, "h");
  node_->set_name("/body/fc/MatMul");
  Node("MatMul", {"h", "val_2"}, "z");
  Node("Add", {"z", "head.bias"}, "y");
  Choose({.trained = {"head.*"}});
  EXPECT_THAT(trained_, ElementsAre("val_2", "head.bias"));
  Choose({.trained = {"body.fc.weight"}});
  EXPECT_THAT(trained_, ElementsAre("onnx::MatMul_1"));
}

}  // namespace
}  // namespace doppio
