#include "doppio/workspace/onnx/products.h"
#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {
namespace {

Argument Epsilon(SourceNode& n) {
  // The precision of the statistics, which here is at least float32.
  n.Ignore("stash_type");
  return {"epsilon", n.Float("epsilon", 1e-5)};
}

// The mean and the variance.
RankedValues Moments(RankedValue x, const Ints& axes, bool keep) {
  const RankedType result = {
      x->dtype, keep ? x->rank : x->rank - static_cast<int>(axes.size())};
  return x->graph->Emit("Moments", {x}, {{"axes", axes}, {"keepdims", keep}},
                        {result, result});
}

RankedValues BatchNormalization(SourceNode& n) {
  const RankedValue x = n.Input(0);
  EnforceRank(x, 2);
  DOPPIO_ENFORCE(n.Int("spatial", 1) == 1, "spatial must be 1");
  const bool training = n.opset() < 7    ? !n.Int("is_test", 0)
                        : n.opset() < 14 ? n.num_outputs() > 1
                                         : n.Int("training_mode", 0) != 0;
  const double momentum = n.Float("momentum", 0.9);
  RankedValues y = {Op("SpatialBN",
                       {x, n.Input(1), n.Input(2), n.Input(3), n.Input(4)},
                       {Epsilon(n), {"is_test", !training}})};
  if (!training) return y;
  // SpatialBN's own running variance is unbiased, and ONNX's is not.
  Ints axes = Count(1, x->rank);
  axes[0] = 0;
  const RankedValues moments = Moments(x, axes, false);
  for (const size_t i : {0, 1}) {
    y.push_back(Formula(
        fmt::format("old, now -> m = {}; m * old + (1 - m) * now", momentum),
        {n.Input(3 + i), moments[i]}));
  }
  return y;
}

RankedValue GroupNormalization(SourceNode& n) {
  const RankedValue x = n.Input(0);
  EnforceRank(x, 2);
  const int64_t groups = n.Int("num_groups");
  RankedValues inputs = {x, n.Input(1), n.Input(2)};
  if (n.opset() < 21) {  // One scale and bias for each group.
    const RankedValue channels = Extent(x, 1);
    const RankedValue group =
        Formula("c, channels, groups -> c * groups / channels",
                {Indices(channels), channels, Vector(x, {groups})});
    inputs = {x, Gather(inputs[1], group, 0), Gather(inputs[2], group, 0)};
  }
  return Op("GroupNorm", inputs, {Epsilon(n), {"group", groups}});
}

RankedValues LayerNormalization(SourceNode& n) {
  const RankedValue x = n.Input(0), scale = n.Input(1), bias = n.Optional(2);
  const int64_t axis = Axis(n.Int("axis", -1), x->rank);
  const Arguments args = {Epsilon(n), {"axis", axis}};
  RankedValues y;
  if (bias && scale->rank == x->rank - axis && bias->rank == scale->rank &&
      scale->size != 1 && bias->size == scale->size) {
    y = {Op("LayerNorm", {x, scale, bias},
            args.With({"elementwise_affine", 1}))};
  } else {
    const RankedValue scaled =
        Elementwise("Mul", {Op("LayerNorm", {x}, args), scale});
    y = {bias ? Elementwise("Add", {scaled, bias}) : scaled};
  }
  if (n.num_outputs() == 1) return y;
  const RankedValues moments = Moments(x, Count(axis, x->rank), true);
  const RankedValue inverse =
      Formula(fmt::format("variance -> 1 / sqrt(variance + {})",
                          Epsilon(n).floats()[0]),
              {moments[1]});
  return {y[0], Cast(moments[0], DType::kFloat32),
          Cast(inverse, DType::kFloat32)};
}

RankedValue RmsNormalization(SourceNode& n) {
  const RankedValue x = n.Input(0);
  const Ints axes = Count(Axis(n.Int("axis", -1), x->rank), x->rank);
  const RankedValue power =
      Reduce("ReduceMean", Elementwise("Sqr", {x}), axes, true);
  const RankedValue unit = Formula(
      fmt::format("x, power -> x / sqrt(power + {})", Epsilon(n).floats()[0]),
      {x, power});
  return Elementwise("Mul", {unit, n.Input(1)});
}

RankedValue LpNormalization(SourceNode& n) {
  const RankedValue x = n.Input(0);
  const int64_t p = n.Int("p", 2);
  DOPPIO_ENFORCE(p == 1 || p == 2, "p must be 1 or 2, got {}", p);
  const RankedValue norm = Reduce(p == 1 ? "ReduceL1" : "ReduceL2", x,
                                  {Axis(n.Int("axis", -1), x->rank)}, true);
  return Formula("x, norm -> norm == 0 ? 0 : x / norm", {x, norm});
}

RankedValue MeanVarianceNormalization(SourceNode& n) {
  const RankedValue x = n.Input(0);
  const RankedValues moments =
      Moments(x, Axes(n.IntList("axes", {0, 2, 3}), x->rank), true);
  // The root's slope at 0 would make the gradient of equal elements NaN.
  const RankedValue deviation =
      Formula("v -> v == 0 ? 0 : sqrt(v)", {moments[1]});
  return Formula("x, mean, deviation -> (x - mean) / (deviation + 1e-9)",
                 {x, moments[0], deviation});
}

}  // namespace

RankedValue AsLayerNorm(RankedValue scaled, RankedValue bias) {
  const ImportedGraph& graph = *scaled->graph;
  // The i-th input of the operator that gives y, if it is of this type.
  const auto operand = [&](RankedValue y, std::string_view type, size_t i = 0) {
    const Node* const node = y ? graph.Producer(y, type) : nullptr;
    return node && i < node->inputs.size() ? graph.InputOf(*node, i) : nullptr;
  };
  const auto averaged = [&](RankedValue mean) {
    const RankedValue x = operand(mean, "ReduceMean");
    const bool fits =
        x && mean->rank == x->rank && graph.node(mean->node).FindArg("axes") &&
        graph.node(mean->node).FindArg("axes")->ints() == Ints{x->rank - 1};
    return fits ? x : nullptr;
  };
  const RankedValue scale = operand(scaled, "Mul", 1),
                    unit = operand(scaled, "Mul"),
                    centred = operand(unit, "Div"), x = operand(centred, "Sub"),
                    safe = operand(operand(unit, "Div", 1), "Sqrt"),
                    epsilon = operand(safe, "Add", 1),
                    squares = averaged(operand(safe, "Add"));
  if (!x || !squares || averaged(operand(centred, "Sub", 1)) != x ||
      operand(squares, "Pow") != centred || operand(squares, "Pow", 1) ||
      graph.node(squares->node).Float("exponent") != 2 ||
      !epsilon->is_constant() || epsilon->rank != 0 || scale->rank != 1 ||
      bias->rank != 1 || scale->size <= 1 || bias->size != scale->size)
    return nullptr;
  const double number = FloatsOf(epsilon)[0];
  if (!(number >= 0 && number < INFINITY)) return nullptr;
  return Op(
      "LayerNorm", {x, scale, bias},
      {{"epsilon", number}, {"axis", x->rank - 1}, {"elementwise_affine", 1}});
}

void AddNormalization(Translations& table) {
  table.Add("BatchNormalization", BatchNormalization);
  table.Add("GroupNormalization", GroupNormalization);
  table.Add("InstanceNormalization", [](SourceNode& n) {
    return Op("InstanceNorm", {n.Input(0), n.Input(1), n.Input(2)},
              {Epsilon(n)});
  });
  table.Add("LayerNormalization", LayerNormalization);
  table.Add("LpNormalization", LpNormalization);
  table.Add("LRN", [](SourceNode& n) {
    return Op("LRN", {n.Input(0)},
              {{"size", n.Int("size")},
               {"alpha", n.Float("alpha", 1e-4)},
               {"beta", n.Float("beta", 0.75)},
               {"bias", n.Float("bias", 1)}});
  });
  table.Add("MeanVarianceNormalization", MeanVarianceNormalization);
  table.Add("RMSNormalization", RmsNormalization);
}

}  // namespace doppio::onnx
