// Normalisations, attention and recurrent layers. Where ONNX has the whole
// layer it is written as one node, and otherwise it is expanded.

#include "doppio/workspace/export/call.h"

namespace doppio::exporter {
namespace {

// ONNX's attributes are float32, and runtimes have these layers for it.
bool IsUsualNorm(Call& c) {
  for (size_t i = 1; i < c.num_outputs(); ++i) {
    if (c.Wants(i)) return false;
  }
  return c[0]->dtype == DType::kFloat32 && !c.ChannelsLast();
}

Refs WriteChannelNorm(Call& c) {
  const Ref x = c[0];
  const bool is_batch = c.type() == "SpatialBN";
  if (!IsUsualNorm(c) || (is_batch ? !c.Int("is_test") : x->rank() < 3))
    return {};
  c.Ignore("momentum");
  c.Ignore("num_batches");
  Refs inputs = {x};
  for (size_t i = 1; i < c.inputs.size(); ++i)
    inputs.push_back(Reshape(c[i], {c.w.Product(c[i]->dims)}));
  const Ref y = c.w.NewValue(x->dtype, x->dims);
  c.w.Append(is_batch ? "BatchNormalization" : "InstanceNormalization", inputs,
             {y}, {{"epsilon", c.Float("epsilon")}});
  return {y};
}

Refs WriteLayerNorm(Call& c) {
  if (!IsUsualNorm(c) || !c.Int("elementwise_affine")) return {};
  const Ref x = c[0];
  const int64_t axis = x->Axis(c.Int("axis"));
  if (c.w.Product(x->From(axis)) == 0) return {};
  return {c.w.Op(
      "LayerNormalization",
      {x, Reshape(c[1], x->From(axis)), Reshape(c[2], x->From(axis))}, x->dtype,
      x->dims, {{"axis", axis}, {"epsilon", c.Float("epsilon")}})};
}

Refs WriteLocalResponseNorm(Call& c) {
  if (!IsUsualNorm(c) || c[0]->rank() != 4) return {};
  return {Unary("LRN", c[0],
                {{"size", c.Int("size")},
                 {"alpha", c.Float("alpha")},
                 {"beta", c.Float("beta")},
                 {"bias", c.Float("bias")}})};
}

Refs WriteAffineChannel(Call& c) {
  const Ref x = c[0];
  const int64_t axis = x->Axis(c.ChannelsLast() ? -1 : 1);
  const auto aligned = [&](Ref vector) {
    return AlignAt(Reshape(vector, {c.w.Product(vector->dims)}), 0,
                   x->rank() - axis);
  };
  const Ref y = Formula("x, scale, bias -> x * scale + bias",
                        {x, aligned(c[1]), aligned(c[2])});
  return {c.Activated(y)};
}

Refs WriteChannelGroups(Call& c) {
  const Ref x = c[0];
  const bool is_last = c.ChannelsLast(), across_batch = c.Int("across_batch");
  Ints grouped, vector, statistics, terms;
  if (c.Find("axis")) {
    c.Ignore("group");
    const int64_t axis = x->Axis(c.Int("axis"));
    terms = vector = {c.w.Product(x->From(axis))};
    grouped = Joined(x->First(axis), vector);
    statistics = Joined(x->First(axis), {1});
  } else {
    const int64_t axis = x->Axis(is_last ? -1 : 1), channels = x->dims[axis];
    const int64_t n = x->dims[0], groups = c.Int("group", channels),
                  each =
                      c.Find("group") ? c.w.Extent(channels, '/', groups) : 1,
                  positions =
                      c.w.Product(Replaced(Replaced(x->dims, 0, 1), axis, 1));
    vector = is_last ? Ints{groups, each} : Ints{groups, each, 1};
    grouped = is_last ? Ints{n, positions, groups, each}
                      : Ints{n, groups, each, positions};
    statistics = Replaced({across_batch ? 1 : n, 1, 1, 1}, 1 + is_last, groups);
    terms = {across_batch ? n : 1, each, positions};
  }
  Refs outputs = {
      ExpandTo(ExtentAs(c.w, c.w.Product(terms), x->dtype), statistics),
      Reshape(x, grouped)};
  for (size_t i = 1; i < c.inputs.size(); ++i)
    outputs.push_back(c.Optional(i) ? Reshape(c[i], vector) : nullptr);
  return outputs;
}

Refs WriteAttentionConstants(Call& c) {
  const Ref q = c[0];
  const bool is_bool = c.Optional(3) && c[3]->dtype == DType::kBool;
  const Ref scale = c.Find("scale")
                        ? c.w.Scalar(q->dtype, c.Float("scale"))
                        : Formula("n -> 1 / sqrt(max(n, 1))",
                                  {ExtentAs(c.w, q->dim(-1), q->dtype)});
  return {scale, Reshape(c.w.Scalar(q->dtype, is_bool), {1})};
}

Refs WriteRegroupHeads(Call& c) {
  const Ref x = c[0];
  if (x->rank() < 3) return {x};
  const int64_t heads = c[1]->rank() < 3 ? 1 : c[1]->dim(-3);
  if (heads == x->dim(-3)) return {x};
  const int64_t rows = c.w.Extent(c.w.Product({x->dim(-3), x->dim(-2)}), '/',
                                  c.w.Extent(heads, '>', 1));
  return {Reshape(x, Joined(x->First(-3), {heads, rows, x->dim(-1)}))};
}

Refs WriteRecurrent(Call& c) {
  enum Port { kX, kW, kR, kB, kLengths, kFirstState };
  const Ref x = c[kX];
  const size_t states = c.type() == "LSTM" ? 2 : 1;
  const int64_t hidden = c[kR]->dim(2),
                directions = c.Text("direction") == "bidirectional" ? 2 : 1;
  const bool is_usual = x->dtype == DType::kFloat32 && !c.Wants(1 + states) &&
                        hidden > 0 && c.w.Product(x->dims) != 0;
  if (!is_usual && !c.is_for_shapes) return {};
  Refs inputs = c.inputs;
  inputs.resize(kFirstState + states);
  const Ref lengths = inputs[kLengths];
  if (lengths) inputs[kLengths] = Cast(lengths, DType::kInt32);
  const int64_t steps = x->dim(0), batch = x->dim(1);
  Refs y = {c.w.NewValue(x->dtype, {steps, directions, batch, hidden})};
  for (size_t i = 0; i < states; ++i)
    y.push_back(c.w.NewValue(x->dtype, {directions, batch, hidden}));
  file::Node& node =
      c.w.Append(c.type(), inputs, y,
                 {{"hidden_size", hidden}, {"direction", c.Text("direction")}});
  if (c.Int("linear_before_reset"))
    AddAttribute(node, "linear_before_reset", AttributeType::kInt).set_i(1);
  if (c.Text("activation") == "relu") {
    auto& list =
        AddAttribute(node, "activations", AttributeType::kString, true);
    for (int64_t i = 0; i < directions; ++i) list.add_strings("Relu");
  }
  y[0] = Reshape(MoveAxis(y[0], 1, 2),
                 {steps, batch, c.w.Extent(directions, '*', hidden)});
  // A row of no steps keeps its state, where ONNX Runtime gives zeros.
  for (size_t i = 0; lengths && i < states; ++i) {
    const Ref first = inputs[kFirstState + i];
    if (!first) continue;
    y[1 + i] =
        Where(AlignAt(Cast(lengths, DType::kBool), 0, 2), y[1 + i], first);
  }
  return y;
}

constexpr Translation kLayers[] = {
    {"SpatialBN InstanceNorm", WriteChannelNorm},
    {"LayerNorm", WriteLayerNorm},
    {"LRN", WriteLocalResponseNorm},
    {"AffineChannel", WriteAffineChannel},
    {"ChannelGroups", WriteChannelGroups},
    {"AttentionConstants", WriteAttentionConstants},
    {"RegroupHeads", WriteRegroupHeads},
    {"LSTM GRU RNN", WriteRecurrent},
};

}  // namespace

Translations LayerTranslations() { return kLayers; }

}  // namespace doppio::exporter
