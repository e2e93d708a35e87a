// ONNX's own cases, from Debian's libonnx-testdata. Each must pass, unless it
// is listed here as one that is refused when it is loaded.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>
#include <map>

#include "doppio/core/error.h"
#include "doppio/core/sys/file.h"
#include "doppio/workspace/onnx/import.h"
#include "doppio/workspace/onnx/tensors.h"
#include "doppio/workspace/onnx/translate_node.h"
#include "doppio/workspace/workspace.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;

// By a part of the error.
using Refusals = std::map<std::string, std::vector<std::string>>;

Tensor ReadCaseTensor(const fs::path& folder, const char* kind, int i) {
  onnx::file::Tensor proto;
  const std::string path = folder / fmt::format("{}_{}.pb", kind, i);
  EXPECT_TRUE(proto.ParseFromString(ReadFile(path, 1 << 28))) << path;
  // They were written by way of NumPy, which has no bfloat16.
  if (path.find("BFLOAT16") != std::string::npos && proto.data_type() == 4)
    proto.set_data_type(16);
  return onnx::TensorReader().Read(proto);
}

// With the tolerances of ONNX's own runner.
void ExpectClose(const Tensor& actual, const Tensor& expected) {
  if (!IsFloat(expected.dtype())) {
    EXPECT_TRUE(actual == expected);
    return;
  }
  const auto got = actual.Cast(DType::kFloat64).ToVector<double>();
  const auto want = expected.Cast(DType::kFloat64).ToVector<double>();
  for (size_t i = 0; i < want.size(); ++i) {
    const bool close =
        std::isfinite(want[i])
            ? std::abs(got[i] - want[i]) <= 1e-7 + 1e-3 * std::abs(want[i])
            : got[i] == want[i] || (std::isnan(got[i]) && std::isnan(want[i]));
    ASSERT_TRUE(close) << "element " << i << " is " << got[i] << ", not "
                       << want[i];
  }
}

// Of these only the types and shapes can agree. They hold the numbers of
// NumPy's generator, or bfloat16 that is cut off where the standard says to
// round.
bool HasOtherNumbers(const std::string& name) {
  return name.starts_with("bernoulli") ||
         name.find("FLOAT_to_BFLOAT16") != std::string::npos ||
         (name.starts_with("training_dropout") &&
          name.find("zero_ratio") == std::string::npos);
}

void RunCase(const fs::path& folder, const std::string& name) {
  const auto [net, weights] = ReadOnnx(folder / "model.onnx");
  const fs::path data = folder / "test_data_set_0";
  Workspace workspace;
  for (const auto& [weight, tensor] : weights)
    workspace.FeedParameter(weight, tensor);
  for (int i = 0; i < net.external_input_size() - std::ssize(weights); ++i) {
    workspace.Feed(net.external_input(i), ReadCaseTensor(data, "input", i));
  }
  workspace.Run(net);
  for (int i = 0; i < net.external_output_size(); ++i) {
    const Tensor actual = workspace.Fetch(net.external_output(i)),
                 expected = ReadCaseTensor(data, "output", i);
    ASSERT_EQ(actual.type().ToString(), expected.type().ToString());
    if (!HasOtherNumbers(name)) ExpectClose(actual, expected);
  }
}

void RunSuite(const char* suite, const Refusals& refusals) {
  const fs::directory_iterator listing(
      fs::path("/usr/share/libonnx-testdata/data") / suite);
  std::map<std::string, fs::path> cases;
  for (const fs::path& folder : listing)
    cases[folder.filename().string().substr(std::size("test"))] = folder;
  ASSERT_FALSE(cases.empty());
  for (const auto& [reason, names] : refusals) {
    for (const std::string& name : names) {
      const fs::path model = cases.at(name) / "model.onnx";
      EXPECT_THAT([&] { ReadOnnx(model); },
                  testing::ThrowsMessage<Error>(testing::HasSubstr(reason)))
          << name;
      cases.erase(name);
    }
  }
  for (const auto& [name, folder] : cases) {
    SCOPED_TRACE(name);
    EXPECT_NO_THROW(RunCase(folder, name));
  }
}

TEST(OnnxCases, Nodes) {
  RunSuite(
      "node",
      {{"ai.onnx.preview.training",
        {"adagrad", "adagrad_multiple", "adam", "adam_multiple", "momentum",
         "momentum_multiple", "nesterov_momentum"}},
       {"TfIdfVectorizer",
        {"tfidfvectorizer_tf_batch_onlybigrams_skip0",
         "tfidfvectorizer_tf_batch_onlybigrams_skip5",
         "tfidfvectorizer_tf_batch_uniandbigrams_skip5",
         "tfidfvectorizer_tf_only_bigrams_skip0",
         "tfidfvectorizer_tf_onlybigrams_levelempty",
         "tfidfvectorizer_tf_onlybigrams_skip5",
         "tfidfvectorizer_tf_uniandbigrams_skip5"}},
       {"the type string",
        {"cast_FLOAT_to_STRING", "cast_STRING_to_FLOAT",
         "castlike_FLOAT_to_STRING", "castlike_FLOAT_to_STRING_expanded",
         "castlike_STRING_to_FLOAT", "castlike_STRING_to_FLOAT_expanded",
         "strnormalizer_export_monday_casesensintive_lower",
         "strnormalizer_export_monday_casesensintive_nochangecase",
         "strnormalizer_export_monday_casesensintive_upper",
         "strnormalizer_export_monday_empty_output",
         "strnormalizer_export_monday_insensintive_upper_twodim",
         "strnormalizer_nostopwords_nochangecase"}},
       {"only tensors",
        {"identity_opt",
         "identity_sequence",
         "if_opt",
         "if_seq",
         "loop13_seq",
         "loop16_seq_none",
         "optional_get_element",
         "optional_get_element_sequence",
         "optional_has_element",
         "optional_has_element_empty",
         "sequence_insert_at_back",
         "sequence_insert_at_front",
         "sequence_map_add_1_sequence_1_tensor",
         "sequence_map_add_1_sequence_1_tensor_expanded",
         "sequence_map_add_2_sequences",
         "sequence_map_add_2_sequences_expanded",
         "sequence_map_extract_shapes",
         "sequence_map_extract_shapes_expanded",
         "sequence_map_identity_1_sequence",
         "sequence_map_identity_1_sequence_1_tensor",
         "sequence_map_identity_1_sequence_1_tensor_expanded",
         "sequence_map_identity_1_sequence_expanded",
         "sequence_map_identity_2_sequences",
         "sequence_map_identity_2_sequences_expanded"}},
       {"output_shape is ambiguous", {"maxunpool_export_with_output_shape"}},
       {"align_corners needs",
        {"resize_downsample_scales_cubic_align_corners",
         "resize_downsample_scales_linear_align_corners",
         "resize_upsample_scales_cubic_align_corners",
         "resize_upsample_scales_linear_align_corners"}}});
}

TEST(OnnxCases, TheManualNamesEveryTranslation) {
  const std::string manual =
      ReadFile(DOPPIO_SOURCE_DIR "/docs/onnx.md", 1 << 20);
  for (const std::string_view type : onnx::AllTranslations().types()) {
    const std::string name(type.substr(type.rfind('.') + 1));
    EXPECT_TRUE(manual.find(" " + name + ",") != std::string::npos ||
                manual.find(" " + name + " |") != std::string::npos)
        << type;
  }
}

TEST(OnnxCases, PyTorch) {
  RunSuite("pytorch-converted", {});
  RunSuite("pytorch-operator", {});
}

TEST(OnnxCases, Simple) {
  RunSuite("simple", {{"ai.onnx.preview.training",
                       {"gradient_of_add", "gradient_of_add_and_mul"}},
                      {"the type string",
                       {"strnorm_model_monday_casesensintive_lower",
                        "strnorm_model_monday_casesensintive_nochangecase",
                        "strnorm_model_monday_casesensintive_upper",
                        "strnorm_model_monday_empty_output",
                        "strnorm_model_monday_insensintive_upper_twodim",
                        "strnorm_model_nostopwords_nochangecase"}}});
}

}  // namespace
}  // namespace doppio
