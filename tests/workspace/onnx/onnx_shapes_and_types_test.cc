// Narrow types, inferred extents, axes that are inputs, functions and
// sequences.

#include <utility>

#include "doppio/tests/workspace/onnx/onnx_fixture.h"
#include "doppio/workspace/io/tensor_files.h"
#include "doppio/workspace/onnx/import.h"

namespace doppio {
namespace {

class OnnxShapesAndTypes : public OnnxImport {
 protected:
  auto& TypeOfX() {
    return *graph().mutable_input(0)->mutable_type()->mutable_tensor_type();
  }
  void Declare(int axis, int64_t extent) {
    TypeOfX().mutable_shape()->mutable_dim(axis)->set_dim_value(extent);
  }
  // A list whose elements only the run knows.
  void VaryingList(const char* name, const Ints& values) {
    List(name, values);
    graph().add_input()->set_name(name);
    varying_.emplace_back(name);
  }
  Tensor Of(const Tensor& x) {
    // As inputs in place of defaults, they cannot be read when importing.
    NamedTensors lists;
    onnx::file::Model model = model_;
    auto& initializers = *model.mutable_graph()->mutable_initializer();
    for (const std::string& name : varying_) {
      const auto list =
          std::ranges::find(initializers, name, &onnx::file::Tensor::name);
      const Ints values(list->int64_data().begin(), list->int64_data().end());
      lists.emplace_back(name, Tensor::Of({std::ssize(values)}, values));
      initializers.erase(list);
      auto& type = *std::ranges::find(*model.mutable_graph()->mutable_input(),
                                      name, &onnx::file::ValueInfo::name)
                        ->mutable_type()
                        ->mutable_tensor_type();
      type.set_elem_type(7);
      type.mutable_shape()->add_dim()->set_dim_value(std::ssize(values));
    }
    NetAndWeights imported = ParseOnnx(model.SerializeAsString());
    imported.weights.insert(imported.weights.end(), lists.begin(), lists.end());
    return Apply(imported, x);
  }
  static Tensor Counting(const Shape& shape) {
    Tensor x(DType::kFloat32, shape);
    for (int i = 0; i < x.size(); ++i)
      x.data<float>()[i] = static_cast<float>(i);
    return x;
  }

  std::vector<std::string> varying_;
};

TEST_F(OnnxShapesAndTypes, EachIntegerWrapsAroundInItsOwnType) {
  Start(1);
  TypeOfX().set_elem_type(3);
  Node("Add", {"x", "x"}, "sum");
  Node("Max", {"sum", "x"}, "y");
  EXPECT_EQ(Of(Tensor::Of<int8_t>({2}, {100, -100})),
            Tensor::Of<int8_t>({2}, {100, 56}));
}

TEST_F(OnnxShapesAndTypes, UInt64IsUnsignedPastTheTopBit) {
  constexpr uint64_t kBig = UINT64_MAX - 4;
  const std::vector<uint64_t> a = {kBig, 7, kBig, 9},
                              b = {10, kBig, kBig - 1, 2};
  using Rule = uint64_t (*)(uint64_t, uint64_t);
  for (const auto& [type, rule] :
       std::initializer_list<std::pair<const char*, Rule>>{
           {"Div", [](uint64_t x, uint64_t y) { return x / y; }},
           {"Mod", [](uint64_t x, uint64_t y) { return x % y; }},
           {"Mul", [](uint64_t x, uint64_t y) { return x * y; }},
           {"Max", [](uint64_t x, uint64_t y) { return std::max(x, y); }}}) {
    Start(1);
    TypeOfX().set_elem_type(13);
    Initializer("b", {4}, 13).mutable_uint64_data()->Add(b.begin(), b.end());
    Node(type, {"x", "b"}, "y");
    std::vector<uint64_t> wanted(4);
    std::ranges::transform(a, b, wanted.begin(), rule);
    EXPECT_EQ(Of(Tensor::Of({4}, a)).ToVector<uint64_t>(), wanted) << type;
  }
  Start(1);
  TypeOfX().set_elem_type(13);
  Node("ReduceMean", {"x"}, "y");
  EXPECT_THAT(Refusal(), testing::HasSubstr("not supported for uint64"));
}

TEST_F(OnnxShapesAndTypes, ACastToFloat16Rounds) {
  Start(1);
  CastTo("x", "half", 10);
  CastTo("half", "y", 1);
  EXPECT_EQ(Of(Tensor::Of<float>({2}, {2049, 1e5})),
            Tensor::Of<float>({2}, {2048, INFINITY}));
}

TEST_F(OnnxShapesAndTypes, Float16WeightsStayNarrowAndTrainWidened) {
  Start(2);
  TypeOfX().set_elem_type(10);
  auto& w = Initializer("w", {2, 1}, 10);
  for (const float value : {1.0F, -2.0F}) w.add_int32_data(Float16(value).bits);
  Node("MatMul", {"x", "w"}, "h");
  Node("ReduceSumSquare", {"h"}, "y");
  Set("keepdims", 0);
  EXPECT_EQ(ReadOnnx(Save()).weights[0].second.dtype(), DType::kFloat16);
  const Tensor x = Tensor::Of<float>({1, 2}, {3, 1});
  EXPECT_EQ(Of(x.Cast(DType::kFloat16)), Tensor::Scalar(Float16(1.0F)));
  EXPECT_EQ(Of(x), Tensor::Scalar(Float16(1.0F)));
  EXPECT_THAT(GradientBy("w", x), testing::ElementsAre(6, 2));

  WriteTensor(folder_ / "x.npy", x.Cast(DType::kFloat16));
  Doppio("check m.onnx --input x=x.npy");

  // The step is too small for float16.
  const std::string train =
      "train m.onnx --loss y --data x=x.npy --optimizer sgd --lr 1e-5 "
      "--batch 1 --checkpoint c.npz --resume --output w.npz --epochs ";
  Doppio(train + "1");
  Doppio(train + "2");
  EXPECT_THAT(
      ReadTensors(folder_ / "w.npz")[0].second.ToVector<float>(),
      testing::Pointwise(testing::FloatNear(1e-6), {1 - 12e-5, -2 - 4e-5}));
}

TEST_F(OnnxShapesAndTypes, ProductsOfIntegersAreExact) {
  Start(1);
  TypeOfX().set_elem_type(7);
  List("b", {3, -5});
  Node("MatMul", {"x", "b"}, "y");
  constexpr int64_t kLarge = (int64_t{1} << 60) + 1;
  EXPECT_EQ(Of(Tensor::Of<int64_t>({2}, {kLarge, 7})),
            Tensor::Scalar(3 * kLarge - 35));
}

TEST_F(OnnxShapesAndTypes, ATypeThatAnOperatorLacksIsRefusedWhenLoading) {
  Start(2);
  TypeOfX().set_elem_type(7);
  Node("Softmax", {"x"}, "y");
  EXPECT_THAT(Refusal(), testing::HasSubstr("not supported for int64"));
}

TEST_F(OnnxShapesAndTypes, WhatIsLackingAfterAnotherLackIsInTheSameError) {
  Start(4);
  Node("Mystery", {"x"}, "a");
  Node("DepthToSpace", {"a"}, "b");
  Set("blocksize", 2);
  SetText("mode", "RDC");
  Node("If", {"b"}, "y");
  Subgraph("then_branch", {}, {"t"}, [&] { CastTo("b", "t", 17); });
  Subgraph("else_branch", {}, {"e"}, [&] {
    Node("Relu", {"b"}, "e");
    Set("slope", 1);
  });
  EXPECT_THAT(Refusal(), testing::AllOf(testing::HasSubstr("4 mistakes"),
                                        testing::HasSubstr("Mystery"),
                                        testing::HasSubstr("RDC"),
                                        testing::HasSubstr("float8e4m3fn"),
                                        testing::HasSubstr("\"slope\"")));
}

TEST_F(OnnxShapesAndTypes, GatherNDInfersTheLengthOfItsTuples) {
  Start(2);
  Node("NonZero", {"x"}, "places");
  Node("Transpose", {"places"}, "tuples");
  Node("GatherND", {"x", "tuples"}, "y");
  EXPECT_EQ(Of(Counting({2, 2})), Tensor::Of<float>({3}, {1, 2, 3}));
}

TEST_F(OnnxShapesAndTypes, APlainSqueezeFollowsEachRunsExtents) {
  Start(2);
  Floats("w", {2, 1}, {1, 1});
  Node("MatMul", {"x", "w"}, "h");
  Node("Squeeze", {"h"}, "s");
  Node("Neg", {"s"}, "y");
  EXPECT_EQ(Of(Counting({2, 2})), Tensor::Of<float>({2}, {-1, -5}));
  EXPECT_EQ(Of(Counting({1, 2})), Tensor::Scalar(-1.0F));

  // What needs the rank is right for the likely one, and refuses the other.
  node_->set_op_type("Shape");
  EXPECT_EQ(Of(Counting({3, 2})), Tensor::Of<int64_t>({1}, {3}));
  EXPECT_THAT(ErrorOf([&] { Of(Counting({1, 2})); }),
              testing::HasSubstr("must be [?], got []"));
}

TEST_F(OnnxShapesAndTypes, AClassifierAfterAPlainSqueezeTakesABatchOfOne) {
  Start(3);
  Declare(1, 2);
  Declare(2, 1);
  Floats("w", {2, 2}, {1, 1, 3, 3});
  Node("Squeeze", {"x"}, "features");
  Node("MatMul", {"features", "w"}, "logits");
  Node("Softmax", {"logits"}, "y");
  EXPECT_EQ(Of(Counting({1, 2, 1})), Tensor::Of<float>({2}, {0.5, 0.5}));
  EXPECT_EQ(Of(Counting({3, 2, 1})).shape(), Shape({3, 2}));

  graph().mutable_node(1)->set_op_type("Gemm");
  EXPECT_EQ(Of(Counting({1, 2, 1})), Tensor::Of<float>({1, 2}, {0.5, 0.5}));
  EXPECT_EQ(Of(Counting({3, 2, 1})).shape(), Shape({3, 2}));
}

TEST_F(OnnxShapesAndTypes, ADeclaredExtentThatChoseABranchIsChecked) {
  Start(1);
  Declare(0, 2);
  Node("Size", {"x"}, "n");
  Initializer("two", {}, 7).add_int64_data(2);
  Node("Equal", {"n", "two"}, "c");
  Node("If", {"c"}, "y");
  Subgraph("then_branch", {}, {"t"}, [&] { Node("Neg", {"x"}, "t"); });
  Subgraph("else_branch", {}, {"e"}, [&] { Node("Identity", {"x"}, "e"); });
  EXPECT_EQ(Of(Tensor::Of<float>({2}, {1, 2})),
            Tensor::Of<float>({2}, {-1, -2}));
  EXPECT_THAT(ErrorOf([&] { Of(Counting({3})); }),
              testing::HasSubstr("must be [2], got [3]"));

  // No stand-in for an open extent may choose it.
  Declare(0, -1);
  EXPECT_EQ(Of(Tensor::Of<float>({2}, {1, 2})),
            Tensor::Of<float>({2}, {-1, -2}));
  EXPECT_EQ(Of(Counting({3})), Counting({3}));
}

TEST_F(OnnxShapesAndTypes, WhatOnlyLooksFixedChoosesNoBranch) {
  // y is whether the scalar "n" is 1.
  const auto tests_for_one = [&] {
    Initializer("unit", {}, 7).add_int64_data(1);
    Node("Equal", {"n", "unit"}, "c");
    Node("If", {"c"}, "y");
    Subgraph("then_branch", {}, {"t"}, [&] { Floats("t", {}, {1}); });
    Subgraph("else_branch", {}, {"e"}, [&] { Floats("e", {}, {0}); });
  };
  const Tensor yes = Tensor::Scalar(1.0F), no = Tensor::Scalar(0.0F);

  Start(0);
  TypeOfX().set_elem_type(7);
  Ints flags(40, 0);
  flags[3] = 1;
  List("flags", flags);
  Node("Gather", {"flags", "x"}, "n");
  tests_for_one();
  EXPECT_EQ(Of(Tensor::Scalar<int64_t>(3)), yes);
  EXPECT_EQ(Of(Tensor::Scalar<int64_t>(4)), no);

  Start(4);
  Declare(1, 1);
  Node("MaxPool", {"x"}, "pooled");
  SetList("kernel_shape", {1, 1});
  SetList("strides", {64, 64});
  Node("Shape", {"pooled"}, "extents");
  Initializer("last", {}, 7).add_int64_data(3);
  Node("Gather", {"extents", "last"}, "n");
  tests_for_one();
  EXPECT_EQ(Of(Counting({1, 1, 2, 64})), yes);
  EXPECT_EQ(Of(Counting({1, 1, 2, 65})), no);

  Start(1);
  List("start", {0});
  List("end", {1});
  Node("Slice", {"x", "start", "end"}, "first");
  Node("Size", {"first"}, "n");
  tests_for_one();
  EXPECT_EQ(Of(Counting({5})), yes);
  EXPECT_EQ(Of(Counting({0})), no);

  // The check stays, though the branch that is taken does not read x.
  Start(1);
  Declare(0, 1);
  Node("Size", {"x"}, "n");
  tests_for_one();
  EXPECT_THAT(ErrorOf([&] { Of(Counting({2})); }),
              testing::HasSubstr("must be [1], got [2]"));
}

TEST_F(OnnxShapesAndTypes, ADecidedBranchLeavesAnothersWeightAlone) {
  Start(1);
  Initializer("yes", {}, 9).add_int32_data(1);
  for (const bool is_first : {true, false}) {
    Node("If", {"yes"}, is_first ? "h" : "y");
    for (const char* branch : {"then_branch", "else_branch"}) {
      Subgraph(branch, {}, {is_first ? "t" : "u"}, [&] {
        if (is_first) return Node("Neg", {"x"}, "t");
        Floats("t", {1}, {10});
        Node("Add", {"h", "t"}, "u");
      });
    }
  }
  EXPECT_EQ(Of(Counting({2})), Tensor::Of<float>({2}, {10, 9}));
}

TEST_F(OnnxShapesAndTypes, ADefaultThatWasBuiltInCannotBeReplaced) {
  Start(2);
  List("axes", {0});
  graph().add_input()->set_name("axes");
  Node("ReduceSum", {"x", "axes"}, "y");
  NetAndWeights model = ReadOnnx(Save());
  EXPECT_EQ(Apply(model, Counting({2, 2})), Tensor::Of<float>({1, 2}, {2, 4}));
  model.weights.at(0).second = Tensor::Of<int64_t>({1}, {1});
  EXPECT_THAT(ErrorOf([&] { Apply(model, Counting({2, 2})); }),
              testing::HasSubstr("another value"));
}

TEST_F(OnnxShapesAndTypes, EmptyResultsHaveTheStandardsShapesAndValues) {
  Start(3);
  VaryingList("shape", {0, 0, 3});
  Node("Reshape", {"x", "shape"}, "y");
  EXPECT_EQ(Of(Counting({2, 0, 3})).shape(), Shape({2, 0, 3}));
  varying_.clear();

  Start(1);
  TypeOfX().set_elem_type(3);
  Node("ReduceMin", {"x"}, "y");
  EXPECT_EQ(Of(Tensor(DType::kInt8, {0})), Tensor::Of<int8_t>({1}, {127}));

  Start(1);
  Initializer("none", {}, 7).add_int64_data(0);
  Initializer("unit", {}, 7).add_int64_data(1);
  Node("Loop", {"none", ""}, "y");
  Subgraph("body", {"i", "c"}, {"c", "row"},
           [&] { Node("Range", {"none", "i", "unit"}, "row"); });
  EXPECT_EQ(Of(Counting({2})).type(), (TensorType{DType::kInt64, {0, 0}}));
}

TEST_F(OnnxShapesAndTypes, NarrowOutputsHaveTheirDeclaredTypes) {
  Start(1);
  TypeOfX().set_elem_type(10);
  Node("Transpose", {"x"}, "y");
  EXPECT_EQ(Of(Counting({2})).dtype(), DType::kFloat16);

  node_->set_op_type("LayerNormalization");
  node_->add_input("x");
  node_->set_output(0, "normal");
  node_->add_output("y");
  EXPECT_EQ(Of(Counting({2}).Cast(DType::kFloat16)),
            Tensor::Of<float>({1}, {0.5}));
}

TEST_F(OnnxShapesAndTypes, AxesMayBeInputs) {
  Start(3);
  VaryingList("axes", {-1, 0});
  VaryingList("new", {2, 0});
  List("starts", {0, 1});
  List("ends", {1, 9});
  Node("ReduceSum", {"x", "axes"}, "sums");
  Set("keepdims", 0);
  Node("Unsqueeze", {"sums", "new"}, "column");
  VaryingList("cut", {0, -2});
  Node("Slice", {"column", "starts", "ends", "cut"}, "y");
  EXPECT_EQ(Of(Counting({2, 3, 2})), Tensor::Of<float>({1, 2, 1}, {22, 30}));
}

TEST_F(OnnxShapesAndTypes, AFunctionHasItsOwnNamesAndItsCallersAttributes) {
  Start(1);
  onnx::file::Graph body;
  subgraph_ = &body;
  Node("LeakyRelu", {"y"}, "h");
  Attribute("alpha", 1).set_refers_to("slope");
  Node("Clip", {"h", "low"}, "x");
  subgraph_ = nullptr;
  onnx::file::Function& function = *model_.add_functions();
  function.set_domain("own");
  function.set_name("Leak");
  function.add_input("y");
  function.add_input("low");
  function.add_output("x");
  *function.mutable_node() = body.node();
  auto& slope = *function.add_defaults();
  slope.set_name("slope");
  slope.set_type(1);
  slope.set_f(0.5);
  Floats("least", {}, {-3});
  Node("Leak", {"x"}, "h");
  node_->set_domain("own");
  Node("Leak", {"h", "least"}, "y");
  node_->set_domain("own");
  Attribute("slope", 1).set_f(0.25);
  EXPECT_EQ(Of(Tensor::Of<float>({3}, {-8, -80, 2})),
            Tensor::Of<float>({3}, {-1, -3, 2}));
}

TEST_F(OnnxShapesAndTypes, ALoopAppendsToAListThatIsJoined) {
  Start(2);
  Initializer("count", {}, 7).add_int64_data(2);
  List("first", {0});
  List("one", {1});
  Node("SequenceEmpty", {}, "empty");
  Node("Loop", {"count", "", "empty"}, "list");
  Subgraph("body", {"i", "c", "before"}, {"c", "after"}, [&] {
    Node("Add", {"i", "one"}, "end");
    Node("Slice", {"x", "first", "end", "one"}, "columns");
    Node("SequenceInsert", {"before", "columns"}, "after");
  });
  Node("ConcatFromSequence", {"list"}, "y");
  Set("axis", 1);
  EXPECT_EQ(Of(Counting({2, 3})),
            Tensor::Of<float>({2, 3}, {0, 0, 1, 3, 3, 4}));

  node_->clear_attribute();
  node_->set_op_type("SequenceAt");
  node_->add_input("last");
  Initializer("last", {}, 7).add_int64_data(-1);
  EXPECT_EQ(Of(Counting({2, 3})), Tensor::Of<float>({2, 2}, {0, 1, 3, 4}));
}

TEST_F(OnnxShapesAndTypes, ATensorSplitsIntoAnyNumberOfParts) {
  Start(1);
  Initializer("two", {}, 7).add_int64_data(2);
  Node("SplitToSequence", {"x", "two"}, "parts");
  Node("SequenceAt", {"parts", "two"}, "y");
  EXPECT_EQ(Of(Counting({5})), Tensor::Of<float>({1}, {4}));
  EXPECT_EQ(Of(Counting({9})), Tensor::Of<float>({2}, {4, 5}));
  EXPECT_THAT(ErrorOf([&] { Of(Counting({4})); }),
              testing::HasSubstr("index 2"));
  EXPECT_THAT(GradientBy("x", Counting({5})),
              testing::ElementsAre(0, 0, 0, 0, 1));
}

TEST_F(OnnxShapesAndTypes, RandomOperatorsHaveTheirMeans) {
  const auto mean = [&](const Shape& shape, const std::vector<float>& x) {
    CastTo("drawn", "numbers", 1);
    Node("ReduceMean", {"numbers"}, "y");
    return *Of(Tensor::Of(shape, x)).data<float>();
  };
  const std::vector<float> chances(10000, 0.3);
  for (const auto& [type, wanted] : {std::pair("Bernoulli", 0.3),
                                     {"RandomUniformLike", 0.5},
                                     {"RandomNormalLike", 0}}) {
    Start(1);
    Node(type, {"x"}, "drawn");
    EXPECT_NEAR(mean({10000}, chances), wanted, 0.04) << type;
  }
  Start(2);
  Node("Multinomial", {"x"}, "drawn");
  Set("sample_size", 10000);
  EXPECT_NEAR(mean({1, 3}, {0, -INFINITY, std::log(3.0F)}), 1.5, 0.04);

  Start(1);
  VaryingList("mode", {1});
  CastTo("mode", "training", 9);
  Node("Dropout", {"x", "", "training"}, "kept");
  Node("Mul", {"kept", "kept"}, "drawn");
  EXPECT_NEAR(mean({10000}, chances), 2 * 0.09, 0.01);
}

TEST_F(OnnxShapesAndTypes, CommandsNeedOnlyTheOpenExtents) {
  Start(3);
  TypeOfX().set_elem_type(7);
  Declare(1, 5);
  Floats("table", {2, 1}, {1, 2});
  Node("Gather", {"table", "x"}, "y");
  Save();
  for (const char* shape : {"x=2x3", "'x=2x?x3'", "x=2x5x3"})
    EXPECT_THAT(Doppio(fmt::format("summary m.onnx --shape {}", shape)),
                testing::HasSubstr("[2, 5, 3, 1]"));
  EXPECT_THAT(Doppio("draw m.onnx --shape '*=4'"),
              testing::HasSubstr("[4, 5, 4, 1]"));
  EXPECT_THAT(Doppio("summary m.onnx --shape 'x=?x5x3'", 1),
              testing::HasSubstr("no extent for axis 0"));
  EXPECT_THAT(Doppio("bench m.onnx --shape x=2x3 --iters 1 --profile"),
              testing::HasSubstr("Gather"));
  EXPECT_THAT(Doppio("summary m.onnx", 1),
              testing::HasSubstr("x, declared as int64 [?, 5, ?]"));
  Declare(0, 1);
  Declare(2, 1);
  Save();
  EXPECT_THAT(Doppio("bench m.onnx --iters 1 --profile"),
              testing::HasSubstr("Gather"));
}

}  // namespace
}  // namespace doppio
