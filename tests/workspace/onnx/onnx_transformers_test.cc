// Attention, Einsum, and the operators of ONNX Runtime and of scikit-learn.

#include <cmath>

#include "doppio/tests/workspace/onnx/onnx_fixture.h"
#include "doppio/workspace/onnx/onnx.pb.h"

namespace doppio {
namespace {

using testing::HasSubstr;

class OnnxExtensions : public OnnxImport {
 protected:
  void Classical(const char* type, const std::vector<std::string>& inputs,
                 const char* output = "y") {
    Node(type, inputs, output);
    node_->set_domain("ai.onnx.ml");
  }
  void SetFloat(const char* name, float value) {
    Attribute(name, 1).set_f(value);
  }
  void SetFloats(const char* name, const std::vector<float>& values) {
    Attribute(name, 6).mutable_floats()->Add(values.begin(), values.end());
  }
  void Int32s(const char* name, const Ints& dims,
              const std::vector<int>& values) {
    Initializer(name, dims, 6)
        .mutable_int32_data()
        ->Add(values.begin(), values.end());
  }
  // Makes "y" this output of the last node, and leaves out those before it.
  void TakeOutput(int which) {
    node_->clear_output();
    for (int i = 0; i < which; ++i) node_->add_output(i == 0 ? "first" : "");
    node_->add_output("y");
  }
  std::vector<float> Results(const Shape& shape, const std::vector<float>& x) {
    return Apply(shape, x).Cast(DType::kFloat32).ToVector<float>();
  }
  std::string Failure(const Shape& shape, const std::vector<float>& x) {
    return ErrorOf([&] { Apply(shape, x); });
  }

  // One step of two sequences, which fill 1 and 2 of a cache's 4 places. All
  // keys are 0, so each query averages the values that it sees.
  void DecodingStep(const std::vector<int>& seqlens = {1, 2}) {
    Start(3);
    Floats("past_key", {2, 1, 4, 1}, std::vector<float>(8));
    Floats("past_value", {2, 1, 4, 1}, {2, 99, 99, 99, 3, 6, 99, 99});
    Int32s("seqlens", {2}, seqlens);
    Int32s("total", {}, {3});
    Contributed("GroupQueryAttention",
                {"x", "", "", "past_key", "past_value", "seqlens", "total"});
    Set("num_heads", 2);
    Set("kv_num_heads", 1);
  }
  std::vector<float> Decode() {
    return Results({2, 1, 4}, {1, 2, 0, 4, 3, 4, 0, 12});
  }

  // scaled_dot_product_attention as PyTorch exports it, up to the softmax "p".
  // The first query sees no key.
  void ExportedSoftmax() {
    Start(3);
    Floats("root", {}, {1});
    Floats("k", {1, 1, 2}, {0, 1});
    Floats("v", {1, 2, 1}, {8, 16});
    Floats("mask", {2, 2}, {-INFINITY, -INFINITY, 0, 0});
    Node("Mul", {"x", "root"}, "scaled_q");
    Node("Mul", {"k", "root"}, "scaled_k");
    Node("MatMul", {"scaled_q", "scaled_k"}, "scores");
    Node("Add", {"scores", "mask"}, "masked");
    Node("Softmax", {"masked"}, "p");
  }
  void ExpectZerosForTheFirstQuery() {
    const Tensor q = Tensor::Of<float>({1, 2, 1}, {5, 0});
    EXPECT_THAT(Apply(ReadOnnx(Save()), q).ToVector<float>(), AreNear({0, 12}));
    EXPECT_THAT(GradientBy("x", q), AreNear({0, 2}));
    EXPECT_THAT(GradientBy("k", q), AreNear({0, 0}));
    EXPECT_THAT(GradientBy("v", q), AreNear({0.5, 0.5}));
  }
};

TEST_F(OnnxExtensions, ExportedAttentionWithAFloatMaskHasNoNan) {
  ExportedSoftmax();
  Node("MatMul", {"p", "v"}, "y");
  ExpectZerosForTheFirstQuery();
}

TEST_F(OnnxExtensions, NorWithDropout) {
  ExportedSoftmax();
  Floats("ratio", {}, {0});
  Initializer("training", {}, 9).add_int32_data(1);
  Node("Dropout", {"p", "ratio", "training"}, "kept");
  Node("MatMul", {"kept", "v"}, "y");
  ExpectZerosForTheFirstQuery();
}

TEST_F(OnnxExtensions, NorWhereItsGuardHasCastsAndAnInitializer) {
  ExportedSoftmax();
  Floats("zero", {1}, {0});
  Node("Cast", {"p"}, "wide");
  Set("to", 11);
  Node("Cast", {"wide"}, "narrow");
  Set("to", 1);
  Node("IsNaN", {"wide"}, "empty");
  Node("Where", {"empty", "zero", "narrow"}, "weights");
  Node("MatMul", {"weights", "v"}, "y");
  ExpectZerosForTheFirstQuery();
}

TEST_F(OnnxExtensions, AttentionHidesPaddingAndWhatAShortMaskLacks) {
  const auto attend = [&](int64_t length) {
    Start(4, 24);
    Floats("v", {1, 1, 4, 1}, {2, 4, 9, 99});
    Floats("mask", {1, 3}, {0, 0, 0});
    List("length", {length});
    Node("Attention", {"x", "v", "v", "mask", "", "", "length"}, "y");
    return Results({1, 1, 1, 1}, {0});
  };
  EXPECT_THAT(attend(4), AreNear({5}));
  EXPECT_THAT(attend(2), AreNear({3}));
  EXPECT_THAT(attend(0), AreNear({0}));
  EXPECT_THAT(ErrorOf([&] { attend(5); }),
              HasSubstr("nonpad_kv_seqlen must be from 0 to 4, got 5"));
}

TEST_F(OnnxExtensions, EinsumTakesDiagonalsAndIntegers) {
  Start(2);
  List("w", {1, 10});
  Node("Cast", {"x"}, "whole");
  Set("to", 7);
  Node("Einsum", {"whole", "w"}, "y");
  SetText("equation", "ii,i");
  EXPECT_EQ(Apply({2, 2}, {1, 2, 3, 4}), Tensor::Scalar<int64_t>(41));
  node_->mutable_attribute(0)->set_s("ijk,i");
  EXPECT_THAT(Refusal(), HasSubstr("\"ijk\" does not fit the 2 axes"));
}

TEST_F(OnnxExtensions, GroupQueryAttentionKeepsEachSequencesLength) {
  DecodingStep();
  EXPECT_THAT(Decode(), AreNear({3, 3, 7, 7}));
  TakeOutput(2);
  EXPECT_THAT(Decode(), AreNear({2, 4, 0, 0, 3, 6, 12, 0}));
}

TEST_F(OnnxExtensions, GroupQueryAttentionHasWindowsAndSinks) {
  DecodingStep();
  Set("local_window_size", 2);
  EXPECT_THAT(Decode(), AreNear({3, 3, 9, 9}));
  Floats("sink", {2}, {0, std::log(4.0f)});
  for (const char* name : {"", "", "", "", "sink"}) node_->add_input(name);
  EXPECT_THAT(Decode(), AreNear({2, 1, 6, 3}));
}

TEST_F(OnnxExtensions, GroupQueryAttentionRefusesLengthsOutOfRange) {
  for (const int last : {-1, 3}) {
    DecodingStep({1, last});
    EXPECT_THAT(ErrorOf([&] { Decode(); }),
                HasSubstr("seqlens_k must be from 0 to 2"));
  }
}

TEST_F(OnnxExtensions, GroupQueryAttentionTurnsTheKeysOfAPrompt) {
  Start(3);
  Int32s("seqlens", {1}, {1});
  Int32s("total", {}, {2});
  Floats("cos", {2, 1}, {1, 0});
  Floats("sin", {2, 1}, {0, 1});
  Contributed("GroupQueryAttention",
              {"x", "x", "x", "", "", "seqlens", "total", "cos", "sin"});
  for (const char* name : {"num_heads", "kv_num_heads", "do_rotary"})
    Set(name, 1);
  SetFloat("softcap", 1e-9);
  EXPECT_THAT(Results({1, 2, 2}, {1, 2, 3, 4}), AreNear({1, 2, 2, 3}));
  TakeOutput(1);
  EXPECT_THAT(Results({1, 2, 2}, {1, 2, 3, 4}), AreNear({1, 2, -4, 3}));
}

TEST_F(OnnxExtensions, FusedAttentionReadsEachFormOfPadding) {
  const auto attend = [&](const Ints& dims, const std::vector<int>& mask) {
    Start(3);
    Floats("w", {1, 3}, {0, 0, 1});
    Floats("b", {3}, {0, 0, 10});
    Int32s("mask", dims, mask);
    Contributed("Attention", {"x", "w", "b", "mask"});
    Set("num_heads", 1);
    return Results({1, 3, 1}, {1, 3, 8});
  };
  EXPECT_THAT(attend({1}, {2}), AreNear({12, 12, 12}));
  EXPECT_THAT(attend({2}, {3, 1}), AreNear({15.5, 15.5, 15.5}));
  EXPECT_THAT(attend({1, 3}, {1, 0, 1}), AreNear({14.5, 14.5, 14.5}));
  EXPECT_THAT(attend({1, 3, 3}, {0, 0, 1, 0, 0, 0, 1, 0, 0}),
              AreNear({18, 14, 11}));
  EXPECT_THAT(ErrorOf([&] { attend({1}, {4}); }),
              HasSubstr("from 0 to 3, got 4"));
  Set("do_rotary", 1);
  EXPECT_THAT(Refusal(), HasSubstr("do_rotary must be 0"));
}

TEST_F(OnnxExtensions, MultiHeadAttentionUnpacksAndContinuesACache) {
  Start(5);
  Floats("bias", {3}, {0, 0, 1});
  Floats("past", {1, 1, 1, 1}, {2});
  Contributed("MultiHeadAttention",
              {"x", "", "", "bias", "", "", "past", "past"});
  Set("num_heads", 1);
  Set("unidirectional", 1);
  EXPECT_THAT(Results({1, 2, 1, 3, 1}, {0, 5, 3, 0, 7, 8}), AreNear({3, 5}));
  TakeOutput(1);
  EXPECT_THAT(Results({1, 2, 1, 3, 1}, {0, 5, 3, 0, 7, 8}), AreNear({2, 5, 7}));
}

TEST_F(OnnxExtensions, RotaryEmbeddingCountsFromAnOffset) {
  Start(3);
  List("first", {1});
  Floats("cos", {3, 1}, {1, 0, -1});
  Floats("sin", {3, 1}, {0, 1, 0});
  Contributed("RotaryEmbedding", {"x", "first", "cos", "sin"});
  EXPECT_THAT(Results({1, 2, 4}, {1, 2, 3, 4, 5, 6, 7, 8}),
              AreNear({-2, 1, -4, 3, -5, -6, -7, -8}));
  EXPECT_THAT(Failure({1, 3, 2}, {1, 2, 3, 4, 5, 6}), HasSubstr("index"));
}

TEST_F(OnnxExtensions, FusedNormalizations) {
  const auto skip = [&](const char* type) {
    Start(3);
    Floats("skip", {1, 2}, {0, 4});
    Floats("scale", {2}, {5, 10});
    Floats("bias", {2}, {1, 1});
    Contributed(type, {"x", "skip", "scale", "bias"});
    return Results({1, 1, 2}, {0, 2});
  };
  EXPECT_THAT(skip("SkipLayerNormalization"), AreNear({-4, 11}));
  EXPECT_THAT(skip("SkipSimplifiedLayerNormalization"), AreNear({1, 14}));
  TakeOutput(3);
  EXPECT_THAT(Results({1, 1, 2}, {0, 2}), AreNear({1, 7}));
  Start(1);
  Floats("scale", {2}, {5, 10});
  Node("SimplifiedLayerNormalization", {"x", "scale"}, "y");
  EXPECT_THAT(Results({2}, {1, 7}), AreNear({1, 14}));
}

TEST_F(OnnxExtensions, EmbedLayerNormalizationSumsAndCounts) {
  Start(2);
  Int32s("tokens", {1, 2}, {1, 0});
  Int32s("mask", {1, 2}, {1, 0});
  Floats("places", {2, 2}, {0, 0, 9, 0});
  Floats("scale", {2}, {2, 3});
  Contributed("EmbedLayerNormalization",
              {"tokens", "", "x", "places", "", "scale", "scale", "mask"});
  EXPECT_THAT(Results({2, 2}, {1, 2, 3, 4}), AreNear({0, 6, 4, 0}));
  TakeOutput(1);
  EXPECT_EQ(Apply({2, 2}, {1, 2, 3, 4}), Tensor::Of<int32_t>({1}, {1}));
}

TEST_F(OnnxExtensions, FusedActivations) {
  const auto of_one = [&](const char* type,
                          const std::vector<std::string>& inputs) {
    Start(1);
    Floats("half", {1}, {0.5});
    Contributed(type, inputs);
    return Results({1}, {inputs.size() == 1 ? 1.0f : 0.5f});
  };
  EXPECT_THAT(of_one("Gelu", {"x"}), AreNear({0.841345}));
  EXPECT_THAT(of_one("BiasGelu", {"x", "half"}), AreNear({0.841345}));
  EXPECT_THAT(of_one("FastGelu", {"x", "half"}), AreNear({0.841192}));
  EXPECT_THAT(of_one("QuickGelu", {"x"}), AreNear({0.845796}));
}

TEST_F(OnnxExtensions, FusedProducts) {
  Start(2);
  Contributed("FusedMatMul", {"x", "x"});
  Set("transA", 1);
  SetFloat("alpha", 0.5);
  EXPECT_THAT(Results({1, 2}, {2, 4}), AreNear({2, 4, 4, 8}));
  Start(2);
  Contributed("FusedGemm", {"x", "x"});
  Set("transB", 1);
  SetText("activation", "LeakyRelu");
  SetFloat("activation_alpha", 0.5);
  EXPECT_THAT(Results({2, 1}, {2, -4}), AreNear({4, -4, -4, 16}));
  Start(3);
  Floats("w", {1, 1, 1}, {2});
  Contributed("FusedConv", {"x", "w", "", "x"});
  SetText("activation", "Clip");
  EXPECT_THAT(Refusal(), HasSubstr("activation_params lacks min"));
  SetFloats("activation_params", {0, 6});
  EXPECT_THAT(Results({1, 1, 3}, {-1, 1, 3}), AreNear({0, 3, 6}));
}

TEST_F(OnnxExtensions, APipelineOfScikitLearn) {
  Start(2);
  Classical("Imputer", {"x"}, "whole");
  SetFloat("replaced_value_float", NAN);
  SetFloats("imputed_value_floats", {0, 3});
  Classical("Scaler", {"whole"}, "scaled");
  SetFloats("offset", {1, 1});
  SetFloats("scale", {1, 0.5});
  Classical("LinearClassifier", {"scaled"});
  SetFloats("coefficients", {1, 0, 0, std::log(3.0f)});
  SetFloats("intercepts", {0, 0});
  SetList("classlabels_ints", {7, -2});
  SetText("post_transform", "SOFTMAX");
  const std::vector<float> x = {1, NAN, 1 + std::log(4.0f), 1};
  EXPECT_EQ(Apply({2, 2}, x), Tensor::Of<int64_t>({2}, {-2, 7}));
  node_->set_output(0, "label");
  node_->add_output("scores");
  Classical("ZipMap", {"scores"});
  SetList("classlabels_int64s", {7, -2});
  EXPECT_THAT(Results({2, 2}, x), AreNear({0.25, 0.75, 0.8, 0.2}));
  Attribute("classlabels_strings", 8).add_strings("cat");
  EXPECT_THAT(Refusal(), HasSubstr("strings are not supported"));
}

TEST_F(OnnxExtensions, EncodesCategories) {
  Start(1);
  Classical("OneHotEncoder", {"x"});
  SetList("cats_int64s", {4, 2});
  EXPECT_THAT(Results({3}, {2, 3, 4}), AreNear({0, 1, 0, 0, 1, 0}));
  Set("zeros", 0);
  EXPECT_THAT(Results({1}, {2}), AreNear({0, 1}));
  EXPECT_THAT(Failure({1}, {3}), HasSubstr("number of categories"));
  Start(1);
  Classical("LabelEncoder", {"x"});
  SetFloats("keys_floats", {0.5, NAN});
  SetList("values_int64s", {7, 8});
  EXPECT_EQ(Apply({3}, {NAN, 1, 0.5}), Tensor::Of<int64_t>({3}, {8, -1, 7}));
}

TEST_F(OnnxExtensions, PreprocessingAndRegression) {
  const auto apply = [&] { return Results({2, 2}, {3, -4, 0, 0}); };
  const auto normalize = [&](const char* norm) {
    Start(2);
    Classical("Normalizer", {"x"});
    SetText("norm", norm);
    return apply();
  };
  EXPECT_THAT(normalize("L1"), AreNear({3 / 7.0, -4 / 7.0, 0, 0}));
  EXPECT_THAT(normalize("L2"), AreNear({0.6, -0.8, 0, 0}));
  EXPECT_THAT(normalize("MAX"), AreNear({1, -4 / 3.0, 0, 0}));
  Start(2);
  List("columns", {1, 0});
  Classical("ArrayFeatureExtractor", {"x", "columns"}, "swapped");
  Classical("Binarizer", {"swapped"});
  EXPECT_THAT(apply(), AreNear({0, 1, 0, 0}));
  Start(2);
  Classical("LinearRegressor", {"x"});
  SetFloats("coefficients", {2, 1});
  SetFloats("intercepts", {5});
  EXPECT_EQ(Apply({2, 2}, {3, -4, 0, 0}), Tensor::Of<float>({2, 1}, {7, 5}));
  Set("targets", 3);
  EXPECT_THAT(Refusal(), HasSubstr("2 coefficients do not make 3 rows"));
}

}  // namespace
}  // namespace doppio
