#include "doppio/tests/fuzz/onnx_models.h"

#include <cctype>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <sstream>

#include "doppio/core/error.h"
#include "doppio/core/sys/file.h"
#include "doppio/tests/fuzz/small.h"
#include "doppio/workspace/onnx/tensors.h"

namespace doppio::fuzz {
namespace {

namespace fs = std::filesystem;

// What Debian's cases lack, by domain. Each gives "y".
const std::pair<const char*, std::vector<const char*>> kWrittenSeeds[] = {
    {"",
     {"AffineGrid f2x2x3 l4:2,1,3,4 align_corners=1",
      "Attention f2x3x8 f2x4x4 f2x4x4 b3x4 q_num_heads=2 kv_num_heads=1",
      ("Attention f1x2x3x4 f1x2x1x4 f1x2x1x4 - f1x2x2x4 f1x2x2x4 is_causal=1 "
       "softcap=2.0 qk_matmul_output_mode=1 >k >v >scores"),
      "BitCast f2x3 to=6",
      "BitwiseXor i2x3 i3",
      "CenterCropPad f4x5 l1:3 axes=[1]",
      "Col2Im f1x4x4 l2:3,3 l2:2,2 strides=[1,1] pads=[0,0,0,0]",
      "CumProd f2x3 l:1 exclusive=1 reverse=1",
      "DeformConv f1x2x3x3 f2x2x2x2 f1x8x2x2 f2 f1x4x2x2 offset_group=1",
      "GroupNormalization f2x4x3 f4 f4 num_groups=2",
      "LpPool f1x2x4x4 kernel_shape=[2,2] p=3 ceil_mode=1",
      "Multinomial f2x3 sample_size=2 dtype=7",
      "Pad f2x3 l2:1,2 f l1:1 mode=wrap",
      "QuantizeLinear f2x4 f2x2:1 s2x2 axis=1 block_size=2",
      "RMSNormalization f2x3 f3 axis=-1",
      "RandomNormal shape=[2,3] dtype=10 seed=1.0",
      "RandomUniformLike f2x3 low=1.0 high=2.0",
      "ReduceSum f2x3x2 l2:0,2 keepdims=0 noop_with_empty_axes=1",
      ("Resize f1x1x4x5 - - l2:3,2 axes=[2,3] mode=cubic antialias=1 "
       "keep_aspect_ratio_policy=not_larger"),
      "RotaryEmbedding f1x2x3x4 f5x2 f5x2 l1x3:0,1 interleaved=1",
      "ScatterND f3x2 l2x1:0 f2x2 reduction=max",
      "SimplifiedLayerNormalization f2x3 f3 axis=1 >scale",
      ("SequenceEmpty >s; SequenceInsert $s f2x3 >t; SequenceInsert $t f2x3 "
       ">u; "
       "SequenceAt $u l:0 >v; ConcatFromSequence $u axis=1 new_axis=1"),
      "Split f5x2 num_outputs=2 >rest",
      "TensorScatter f2x4x3 f2x1x3 l2:1,3 mode=circular"}},
    {"ai.onnx.ml.",
     {"ArrayFeatureExtractor f2x3 l2:0,2", "Binarizer f2x3 threshold=1.0",
      "Imputer f2x2 imputed_value_floats=[1.0,2.0] replaced_value_float=0.0",
      "Imputer l2x2 imputed_value_int64s=[3] replaced_value_int64=1",
      "LabelEncoder l3 keys_int64s=[1,2] values_floats=[3.0,4.0]",
      ("LinearClassifier f3x1 coefficients=[1.0,2.0] intercepts=[0.0,1.0] "
       "classlabels_ints=[4,5] post_transform=SOFTMAX >scores"),
      "LinearRegressor f3x2 coefficients=[1.0,2.0] targets=1",
      "Normalizer f2x3 norm=L2", "OneHotEncoder l2:1 cats_int64s=[1,2] zeros=0",
      "Scaler f2x2 offset=[1.0] scale=[1.0,2.0]",
      "ZipMap f3x2 classlabels_int64s=[4,5]"}},
    {"com.microsoft.",
     {"Attention f2x3x4 f4x12 f12 i2:2 num_heads=2 qkv_hidden_sizes=[4,4,4]",
      ("Attention f1x3x4 f4x12 f12 i1x5:1 f2x1x2x2x2 f1x2x3x5 num_heads=2 "
       "unidirectional=1 >present"),
      "DynamicQuantizeMatMul f2x3 s3x4 f4 s4 f4",
      ("EmbedLayerNormalization i2x3:1 i2x3:0 f5x4 f3x4 f2x4 f4 f4 i2x3:1 "
       ">lengths >sum"),
      "FastGelu f2x3 f3",
      ("FusedConv f1x2x4x4 f2x2x3x3 f2 f1x2x2x2 activation=Clip "
       "activation_params=[0.0,6.0]"),
      "FusedGemm f2x3 f3x4 f4 activation=LeakyRelu activation_alpha=0.1",
      "FusedMatMul f2x2x3 f2x4x3 transB=1 transBatchA=1 alpha=2.0",
      ("GatherBlockQuantized u3x16 l2:1 f3x2 u3x1 bits=4 block_size=16 "
       "gather_axis=0 quantize_axis=1"),
      ("GroupQueryAttention f1x2x8 f1x2x4 f1x2x4 f1x1x3x4 f1x1x3x4 i1:4 i:5 "
       "f8x2 f8x2 num_heads=2 kv_num_heads=1 do_rotary=1 local_window_size=2 "
       ">k >v"),
      ("GroupQueryAttention f1x2x16 - - - - i1:1 i:2 num_heads=2 "
       "kv_num_heads=1 smooth_softmax=1 >k >v"),
      "MatMulIntegerToFloat u2x3 s3x4 f f4 u s4 f4",
      "MatMulNBits f2x20 u3x2x8 f6 u3 - f3 K=20 N=3 bits=4 block_size=16",
      "MatMulNBits f2x32 u3x2x16 f6 u6 i32:0,1 K=32 N=3 bits=8 block_size=16",
      ("MultiHeadAttention f1x3x4 f1x2x4 f1x2x4 f12 i1x3:1 f1x2x3x3 f1x2x1x2 "
       "f1x2x1x2 num_heads=2 >k >v"),
      "MultiHeadAttention f1x3x2x3x2 num_heads=2 unidirectional=1",
      "QGemm u2x3 f u s4x3 f4 s4 i4 f u transB=1 alpha=2.0",
      "QLinearAdd u2x3 f u u3 f u f u",
      "QLinearAveragePool u1x4x4x2 f u f u kernel_shape=[2,2] channels_last=1",
      "QLinearConcat f u u2x3 f u u1x3 f u axis=0",
      "QLinearGlobalAveragePool u1x2x3x3 f u f u",
      "QLinearLeakyRelu s2x3 f s f s alpha=0.5",
      "QLinearMul s2x3 f s s3 f s f s",
      "QLinearSigmoid u2x3 f u f u",
      "QLinearSoftmax u2x3x2 f u f u axis=1 opset=13",
      "QLinearWhere b3 u2x3 f u u3 f u f u",
      ("RotaryEmbedding f1x3x8 l1:1 f5x2 f5x2 num_heads=2 "
       "rotary_embedding_dim=4"),
      "SkipLayerNormalization f1x2x3 f1x2x3 f3 f3 f3 >mean >scale >sum",
      "SkipSimplifiedLayerNormalization f2x3 f2x3 f3"}}};

std::vector<std::string> Pieces(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  std::istringstream stream{std::string(text)};
  for (std::string piece; std::getline(stream, piece, separator);) {
    if (!piece.empty()) pieces.push_back(piece);
  }
  return pieces;
}

std::vector<int64_t> ParseIntegers(std::string_view text, char separator) {
  std::vector<int64_t> numbers;
  for (const std::string& piece : Pieces(text, separator))
    numbers.push_back(std::stoll(piece));
  return numbers;
}

file::Attribute ParseAttribute(const std::string& word) {
  file::Attribute attribute;
  attribute.set_name(word.substr(0, word.find('=')));
  const std::string value = word.substr(word.find('=') + 1);
  const bool is_real = value.find('.') != std::string::npos;
  if (std::isalpha(value[0])) {
    attribute.set_type(3);
    attribute.set_s(value);
  } else if (value[0] != '[') {
    attribute.set_type(is_real ? 1 : 2);
    is_real ? attribute.set_f(std::stof(value))
            : attribute.set_i(std::stoll(value));
  } else {
    attribute.set_type(is_real ? 6 : 7);
    for (const std::string& item : Pieces(value.substr(1), ',')) {
      is_real ? attribute.add_floats(std::stof(item))
              : attribute.add_ints(std::stoll(item));
    }
  }
  return attribute;
}

Tensor ParseOperand(const std::string& word) {
  constexpr DType kTypes[] = {DType::kFloat32, DType::kInt32, DType::kInt64,
                              DType::kUInt8,   DType::kInt8,  DType::kBool};
  const auto letter = static_cast<char>(std::tolower(word[0]));
  std::vector<std::string> parts = Pieces(word, ':');
  parts.resize(2, "1,2,0");
  return Filled(kTypes[std::string_view("filusb").find(letter)],
                ParseIntegers(parts[0].substr(1), 'x'),
                ParseIntegers(parts[1], ','));
}

void AddFedValues(const std::string& name, const Tensor& tensor,
                  file::Graph& graph) {
  file::Tensor& values = *graph.add_initializer();
  values.set_name(name + "=");
  const int64_t count = std::min<int64_t>(tensor.size(), 12);
  StoreTensor(Refilled(tensor, tensor.dtype(), {count}), values);
}

void AddFedInput(const std::string& name, const Tensor& tensor,
                 file::Graph& graph) {
  AddFedValues(name, tensor, graph);
  file::ValueInfo& input = *graph.add_input();
  input.set_name(name);
  auto& type = *input.mutable_type()->mutable_tensor_type();
  type.set_elem_type(graph.initializer().rbegin()->data_type());
  auto& shape = *type.mutable_shape();
  for (const int64_t extent : tensor.shape())
    shape.add_dim()->set_dim_value(extent);
}

file::Model WrittenSeed(const std::string& text) {
  file::Model model;
  model.set_ir_version(10);
  model.add_opset_import()->set_version(24);
  file::Graph& graph = *model.mutable_graph();
  // Of the last node.
  const size_t first_operand = text.find(' ', text.rfind(';') + 2);
  *graph.mutable_node() =
      ParseNodes(std::string(text).insert(first_operand, " >y"), "", graph);
  for (const std::string& name : graph.node().rbegin()->output())
    graph.add_output()->set_name(name);
  return model;
}

// With the values of its inputs, since many are axes or extents.
file::Model SeedOfCase(const fs::path& path) {
  constexpr int64_t kMostBytes = 1 << 14;
  file::Model model;
  DOPPIO_ENFORCE(model.ParseFromString(ReadFile(path, kMostBytes)), "no model");
  file::Graph& graph = *model.mutable_graph();
  for (int i = 0; i < graph.input_size(); ++i) {
    const fs::path data =
        path.parent_path() / fmt::format("test_data_set_0/input_{}.pb", i);
    file::Tensor proto;
    if (fs::exists(data) && graph.input(i).type().has_tensor_type() &&
        proto.ParseFromString(ReadFile(data, kMostBytes)))
      AddFedValues(graph.input(i).name(), onnx::TensorReader().Read(proto),
                   graph);
  }
  return model;
}

}  // namespace

const std::vector<file::Model>& OnnxSeeds() {
  static const auto& seeds = *[] {
    auto* models = new std::vector<file::Model>;
    for (const auto& [domain, texts] : kWrittenSeeds) {
      for (const std::string text : texts)
        models->push_back(WrittenSeed(domain + text));
    }
    const char* const root = std::getenv("ONNX_TEST_DATA");
    const fs::recursive_directory_iterator listing(
        root ? root : "/usr/share/libonnx-testdata");
    for (const fs::path& path : std::set<fs::path>(listing, {})) {
      if (path.extension() != ".onnx" || fs::file_size(path) > 2000) continue;
      try {
        models->push_back(SeedOfCase(path));
      } catch (const Error&) {
        continue;  // An input is large, or of a type that Doppio lacks.
      }
    }
    return models;
  }();
  return seeds;
}

Tensor FedTensor(const file::Graph& graph, const file::ValueInfo& input) {
  const auto& type = input.type().tensor_type();
  std::vector<int64_t> dims;
  for (const auto& dim : type.shape().dim()) {
    const int64_t extent = dim.has_dim_value() ? dim.dim_value() : 2;
    dims.push_back(std::abs(std::max(extent, -INT64_MAX)));
  }
  Tensor values = Tensor::Of<int64_t>({4}, {1, 2, 0, -1});
  for (const file::Tensor& proto : graph.initializer()) {
    if (proto.name() == input.name() + "=")
      values = onnx::TensorReader().Read(proto);
  }
  return Refilled(values, onnx::ElementType(type.elem_type()), dims);
}

Tensor Refilled(const Tensor& values, DType dtype,
                const std::vector<int64_t>& dims) {
  return IsFloat(values.dtype())
             ? Filled(dtype, dims,
                      values.Cast(DType::kFloat64).ToVector<double>())
             : Filled(dtype, dims,
                      values.Cast(DType::kInt64).ToVector<int64_t>());
}

void StoreTensor(const Tensor& tensor, file::Tensor& proto) {
  file::Tensor stored;
  stored.set_name(proto.name());
  for (const int number : kOnnxTypes) {
    if (onnx::ElementType(number) == tensor.dtype())
      stored.set_data_type(number);
  }
  stored.mutable_dims()->Add(tensor.shape().begin(), tensor.shape().end());
  stored.mutable_raw_data()->append(static_cast<const char*>(tensor.raw()),
                                    tensor.bytes());
  proto = std::move(stored);
}

void SetFullType(std::string_view type, file::Node& node) {
  const size_t dot = type.rfind('.');
  const bool is_standard = dot == std::string_view::npos;
  node.set_domain(std::string(type.substr(0, is_standard ? 0 : dot)));
  node.set_op_type(std::string(type.substr(is_standard ? 0 : dot + 1)));
}

OnnxNodes ParseNodes(std::string_view text, const std::string& prefix,
                     file::Graph& graph) {
  OnnxNodes nodes;
  int operands = 0;
  for (const std::string& line : Pieces(text, ';')) {
    file::Node node;
    for (const std::string& word : Pieces(line, ' ')) {
      if (!node.has_op_type()) {
        SetFullType(word, node);
      } else if (word[0] == '$' || word == "-") {
        node.add_input(word == "-" ? "" : prefix + word.substr(1));
      } else if (word[0] == '>') {
        node.add_output(prefix + word.substr(1));
      } else if (word.find('=') != std::string::npos) {
        *node.add_attribute() = ParseAttribute(word);
      } else {
        const std::string name = prefix + std::to_string(operands++);
        node.add_input(name);
        if (std::islower(word[0])) {
          AddFedInput(name, ParseOperand(word), graph);
          continue;
        }
        file::Node& constant = *nodes.Add();
        constant.set_op_type("Constant");
        constant.add_output(name);
        file::Attribute& value = *constant.add_attribute();
        value.set_name("value");
        value.set_type(4);
        StoreTensor(ParseOperand(word), *value.mutable_t());
      }
    }
    *nodes.Add() = std::move(node);
  }
  return nodes;
}

}  // namespace doppio::fuzz
