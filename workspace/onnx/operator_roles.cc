#include "doppio/workspace/onnx/operator_roles.h"

#include <initializer_list>
#include <string_view>
#include <unordered_map>

namespace doppio::onnx {

const OperatorRole& RoleOfOperator(const file::Node& node) {
  using enum OperatorRole::Kind;
  static const auto& table = *[] {
    auto* const roles = new std::unordered_map<std::string_view, OperatorRole>;
    const auto add = [&](std::initializer_list<std::string_view> types,
                         const OperatorRole& role) {
      for (const std::string_view type : types) (*roles)[type] = role;
    };
    add({"Shape", "Size"}, {kExtents});
    add({"Cast", "CastLike", "Dropout", "Expand", "Flatten", "Identity", "Pad",
         "Reshape", "Resize", "Slice", "Split", "Squeeze", "Tile", "Transpose",
         "Unsqueeze"},
        {kMoves});
    add({"Clip", "Exp", "Neg", "Reciprocal", "Sigmoid", "Softplus", "Tanh"},
        {kMaps});
    add({"ReduceL2", "Sqrt"}, {kRoot});
    add({"Concat"}, {kJoins});
    add({"Add", "Sum"}, {kAdds});
    add({"Sub"}, {kSubtracts});
    add({"Mul"}, {kMultiplies});
    add({"Div"}, {kDivides});
    add({"Gather"}, {kLooksUp, {0}});
    add({"Einsum", "FusedMatMul", "MatMul"}, {kProduct, {0, 1}});
    add({"FusedGemm", "Gemm"}, {kProduct, {0, 1, 2}});
    add({"Conv", "ConvTranspose", "FusedConv"}, {kLayer, {1, 2}});
    add({"DeformConv"}, {kLayer, {1, 3}});
    add({"GRU", "LSTM", "RNN"}, {kLayer, {1, 2, 3, 7}});
    add({"BiasGelu", "FastGelu", "PRelu"}, {kLayer, {1}});
    add({"Attention"}, {kLayer, {1, 2}});
    add({"MultiHeadAttention"}, {kLayer, {3}});
    add({"MatMulNBits"}, {kLayer, {5}});
    add({"EmbedLayerNormalization"}, {kLayer, {2, 3, 4, 5, 6}});
    add({"BatchNormalization", "GroupNormalization", "InstanceNormalization",
         "LayerNormalization", "RMSNormalization",
         "SimplifiedLayerNormalization"},
        {kNormalizes, {1, 2}});
    add({"SkipLayerNormalization", "SkipSimplifiedLayerNormalization"},
        {kNormalizes, {2, 3, 4}});
    (*roles)[""];
    return roles;
  }();
  const auto found = table.find(node.op_type());
  return found == table.end() ? table.at("") : found->second;
}

}  // namespace doppio::onnx
