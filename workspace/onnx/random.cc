// Operators that draw random numbers. They come from the workspace's random
// state like all others, so a node's own seed is ignored.

#include "doppio/workspace/onnx/source_node.h"
#include "doppio/workspace/onnx/tensors.h"

namespace doppio::onnx {
namespace {

RankedValue UniformLike(RankedValue x) {
  return Op("UniformFill", {x}, {{"dtype", x->dtype}});
}

DType DrawnType(SourceNode& n, DType otherwise) {
  n.Ignore("seed");
  return n.Has("dtype") ? ElementType(n.Int("dtype")) : otherwise;
}

// In the shape of the input, or else of the attribute.
RankedValue Drawn(SourceNode& n, bool is_normal, bool is_like) {
  const RankedValue like = is_like ? n.Input(0) : nullptr;
  const DType dtype = DrawnType(n, like ? like->dtype : DType::kFloat32);
  DOPPIO_ENFORCE(IsFloat(dtype), "only floats can be drawn, got {}", dtype);
  Arguments args = is_normal ? Arguments{{"mean", n.Float("mean", 0)},
                                         {"std", n.Float("scale", 1)}}
                             : Arguments{{"min", n.Float("low", 0)},
                                         {"max", n.Float("high", 1)}};
  args.Set({"dtype", Widened(dtype)});
  const Ints shape = like ? Ints() : n.IntList("shape");
  if (!shape.empty()) args.Set({"shape", shape});
  return Cast(n.graph().Emit(is_normal ? "GaussianFill" : "UniformFill",
                             like ? RankedValues{like} : RankedValues(), args,
                             {{Widened(dtype),
                               like ? like->rank : Shape(shape).rank()}})[0],
              dtype);
}

RankedValue Bernoulli(SourceNode& n) {
  const RankedValue p = Widen(n.Input(0));
  return Cast(Formula("u, p -> u < p", {UniformLike(p), p}),
              DrawnType(n, n.Input(0)->dtype));
}

RankedValue Multinomial(SourceNode& n) {
  const RankedValue x = Widen(n.Input(0));
  EnforceRank(x, 2, 2);
  const int64_t count = n.Int("sample_size", 1);
  DOPPIO_ENFORCE(count >= 0, "sample_size must not be negative, got {}", count);
  const RankedValue logits =
      Op("Expand", {ExpandDims(x, {1}), Vector(x, {1, count, 1})});
  return Cast(
      Op("CategoricalSample", {logits, Holds("x -> x != -inf", {logits})}, {},
         {DType::kInt64, 2}),
      DrawnType(n, DType::kInt32));
}

RankedValues Dropout(SourceNode& n) {
  const RankedValue x = n.Input(0);
  n.Ignore("seed");
  const RankedValue ratio = n.Optional(1) ? Cast(n.Input(1), x->dtype)
                                          : Scalar(x, n.Float("ratio", 0.5));
  const RankedValue training =
      n.Optional(2) ? n.Input(2)
                    : Vector(x, {n.opset() < 7 && !n.Int("is_test", 0)});
  RankedValues y;
  if (training->is_constant() && IntsOf(training) == Ints{0}) {
    y = {x, Cast(Op("FillLike", {x}, {{"value", 1}}), DType::kBool)};
  } else if (training->is_constant() && ratio->is_constant() &&
             ratio->size == 1) {
    y = n.graph().Emit("Dropout", {x},
                       {{"ratio", FloatsOf(ratio)[0]}, {"is_test", 0}},
                       {*x, {DType::kBool, x->rank}});
  } else {
    const RankedValue chance = Where(Cast(SqueezeAll(training), DType::kBool),
                                     SqueezeAll(ratio), Scalar(x, 0));
    const RankedValue kept =
        Holds("u, chance -> u >= chance", {UniformLike(x), chance});
    y = {Where(kept, Formula("x, chance -> x / (1 - chance)", {x, chance}),
               Scalar(x, 0)),
         kept};
  }
  if (n.opset() < 10) y[1] = Cast(y[1], x->dtype);
  return y;
}

}  // namespace

void AddRandom(Translations& table) {
  for (const bool is_normal : {false, true}) {
    for (const bool is_like : {false, true}) {
      table.AddExact(
          fmt::format("Random{}{}", is_normal ? "Normal" : "Uniform",
                      is_like ? "Like" : ""),
          [=](SourceNode& n) { return Drawn(n, is_normal, is_like); });
    }
  }
  table.AddExact("Bernoulli", Bernoulli);
  table.AddExact("Multinomial", Multinomial);
  table.Add("Dropout", Dropout);
}

}  // namespace doppio::onnx
