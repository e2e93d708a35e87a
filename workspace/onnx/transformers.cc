// The fused operators that ONNX Runtime's optimizers write.

#include <algorithm>
#include <cmath>
#include <functional>

#include "doppio/workspace/onnx/heads.h"

namespace doppio::onnx {
namespace {

RankedValue PlusOptional(RankedValue x, RankedValue term) {
  return term ? Elementwise("Add", {x, term}) : x;
}

// The node as the standard operator whose inputs and attributes it extends.
RankedValue AsStandard(const Translations& table, std::string_view type,
                       SourceNode& n) {
  return table.Find(type)->translate(n)[0];
}

RankedValue GeluOfSum(SourceNode& n, bool by_tanh) {
  return Elementwise("Gelu", {PlusOptional(n.Input(0), n.Optional(1))},
                     {{"fast_gelu", by_tanh}});
}

// Gives an activation's parameter from its name in ONNX and its default.
using ActivationParameter = std::function<double(const char*, double)>;

RankedValue FusedActivation(SourceNode& n, RankedValue x,
                            const ActivationParameter& parameter) {
  const std::string type =
      n.Choice("activation",
               {"", "Clip", "Elu", "HardSigmoid", "LeakyRelu", "Relu", "Selu",
                "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});
  Arguments args;
  const auto take = [&](const char* name, double otherwise) {
    args.Set({name, parameter(name, otherwise)});
  };
  if (type == "Clip") {
    take("min", -INFINITY);
    take("max", INFINITY);
  } else if (type == "Elu" || type == "ThresholdedRelu") {
    take("alpha", 1);
  } else if (type == "HardSigmoid") {
    take("alpha", 0.2);
    take("beta", 0.5);
  } else if (type == "LeakyRelu") {
    take("alpha", 0.01);
  } else if (type == "Selu") {
    take("alpha", 1.6732632423543772);
    args.Set({"scale", parameter("gamma", 1.0507009873554805)});
  }
  return type.empty() ? x : Elementwise(type, {x}, args);
}

RankedValue FusedConv(const Translations& table, SourceNode& n) {
  const RankedValue sum =
      PlusOptional(AsStandard(table, "Conv", n), n.Optional(3));
  const std::vector<float> given = n.Has("activation_params")
                                       ? n.FloatList("activation_params")
                                       : std::vector<float>();
  size_t used = 0;
  const RankedValue y = FusedActivation(n, sum, [&](const char* name, double) {
    DOPPIO_ENFORCE(used < given.size(), "activation_params lacks {}", name);
    return given[used++];
  });
  DOPPIO_ENFORCE(used == given.size(),
                 "activation_params must be {} numbers, got {}", used,
                 given.size());
  return y;
}

RankedValue FusedGemm(const Translations& table, SourceNode& n) {
  return FusedActivation(
      n, AsStandard(table, "Gemm", n), [&](const char* name, double otherwise) {
        return n.Float(fmt::format("activation_{}", name), otherwise);
      });
}

RankedValue FusedMatMul(SourceNode& n) {
  const auto side = [&](size_t input, const char* batch_is_inside) {
    const RankedValue x = n.Input(input);
    const bool moves = n.Int(batch_is_inside, 0);
    EnforceRank(x, moves ? 3 : 1);
    DOPPIO_ENFORCE(IsFloat(x->dtype), "only floats are supported");
    return moves ? MoveAxis(x, 0, x->rank - 2) : x;
  };
  const RankedValue a = side(0, "transBatchA"), b = side(1, "transBatchB");
  const RankedValue y = BatchMatMul(a, b,
                                    {{"trans_a", n.Int("transA", 0) != 0},
                                     {"trans_b", n.Int("transB", 0) != 0}});
  const double alpha = n.Float("alpha", 1);
  return alpha == 1 ? y : Op("Scale", {y}, {{"scale", alpha}});
}

// 1 / sqrt(mean(x^2) + epsilon), over the axes from `axis` on.
RankedValue InverseRms(RankedValue x, int64_t axis, double epsilon) {
  const RankedValue power =
      Reduce("ReduceMean", Elementwise("Sqr", {x}), Count(axis, x->rank), true);
  return Cast(
      Formula(fmt::format("power -> 1 / sqrt(power + {})", epsilon), {power}),
      DType::kFloat32);
}

// Over the last axis. The shift may be null.
RankedValue NormalizedRows(RankedValue x, RankedValue scale, RankedValue shift,
                           double epsilon, bool centres) {
  EnforceRank(scale, 1, 1);
  const RankedValues inputs = {x, scale,
                               shift ? shift : Op("FillLike", {scale})};
  const Argument axis("axis", x->rank - 1);
  return centres ? Op("LayerNorm", inputs,
                      {axis, {"epsilon", epsilon}, {"elementwise_affine", 1}})
                 : Op("RMSNorm", inputs, {axis, {"eps", epsilon}});
}

// Gives the result, the mean, the inverse deviation, and what is normalised.
RankedValues SkipNormalization(SourceNode& n, bool centres) {
  EnforceRank(n.Input(0), 2, 3);
  // The bias goes first, so that it can move into the product before it.
  const RankedValue sum = Elementwise(
      "Add",
      {PlusOptional(n.Input(0), n.Optional(centres ? 4 : 3)), n.Input(1)});
  const double epsilon = n.Float("epsilon", 1e-12);
  const int last = sum->rank - 1;
  RankedValue mean = Reduce("ReduceMean", sum, {last}, true);
  if (!centres) mean = Op("FillLike", {mean});
  return {NormalizedRows(sum, n.Input(2), centres ? n.Optional(3) : nullptr,
                         epsilon, centres),
          Cast(mean, DType::kFloat32),
          InverseRms(Elementwise("Sub", {sum, mean}), last, epsilon), sum};
}

// Gives the result, each sequence's length, and the sum of the embeddings.
RankedValues EmbedLayerNormalization(SourceNode& n) {
  n.Ignore("mask_index_type");
  const RankedValue tokens = n.Input(0), mask = n.Optional(7);
  for (const size_t i : {0, 1, 7, 8}) {
    if (n.Optional(i)) EnforceRank(n.Input(i), 2, 2);
  }
  DOPPIO_ENFORCE(!n.Optional(1) == !n.Optional(4),
                 "segment_ids and segment_embedding must be given together");
  const RankedValue positions =
      n.Optional(8) ? n.Input(8) : Indices(Extent(tokens, 1));
  const RankedValue sum =
      PlusOptional(Elementwise("Add", {TableRows(n.Input(2), tokens),
                                       TableRows(n.Input(3), positions)}),
                   n.Optional(1) ? TableRows(n.Input(4), n.Input(1)) : nullptr);
  const RankedValue counted =
      mask ? Formula("mask -> mask == 1", {Cast(mask, DType::kInt32)})
           : Cast(Op("FillLike", {tokens}), DType::kInt32);
  return {NormalizedRows(sum, n.Input(5), n.Input(6), n.Float("epsilon", 1e-12),
                         true),
          Reduce("ReduceSum", counted, {1}, false), sum};
}

}  // namespace

void AddTransformers(Translations& table) {
  AddFusedAttention(table);
  table.Add("com.microsoft.BiasGelu",
            [](SourceNode& n) { return GeluOfSum(n, false); });
  table.Add("com.microsoft.FastGelu",
            [](SourceNode& n) { return GeluOfSum(n, true); });
  table.Add("com.microsoft.Gelu",
            [](SourceNode& n) { return Elementwise("Gelu", {n.Input(0)}); });
  table.Add("com.microsoft.QuickGelu", [](SourceNode& n) {
    return Formula(
        fmt::format("x -> x * sigmoid({} * x)", n.Float("alpha", 1.702)),
        {n.Input(0)});
  });
  table.Add("com.microsoft.FusedConv",
            [&table](SourceNode& n) { return FusedConv(table, n); });
  table.Add("com.microsoft.FusedGemm",
            [&table](SourceNode& n) { return FusedGemm(table, n); });
  table.Add("com.microsoft.FusedMatMul", FusedMatMul);
  table.Add("com.microsoft.EmbedLayerNormalization", EmbedLayerNormalization);
  table.Add("com.microsoft.SkipLayerNormalization",
            [](SourceNode& n) { return SkipNormalization(n, true); });
  table.Add("com.microsoft.SkipSimplifiedLayerNormalization",
            [](SourceNode& n) { return SkipNormalization(n, false); });
  // ONNX Runtime writes this one in the standard's domain.
  table.Add("SimplifiedLayerNormalization", [&table](SourceNode& n) {
    const RankedValue x = n.Input(0);
    return RankedValues{AsStandard(table, "RMSNormalization", n),
                        InverseRms(x, Axis(n.Int("axis", -1), x->rank),
                                   n.Float("epsilon", 1e-5))};
  });
}

}  // namespace doppio::onnx
