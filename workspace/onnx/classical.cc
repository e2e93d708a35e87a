// What scikit-learn's linear models, perceptrons and preprocessing export.

#include <cmath>

#include "doppio/workspace/onnx/heads.h"
#include "doppio/workspace/onnx/tensors.h"

namespace doppio::onnx {
namespace {

// An attribute with a number for each feature, or one for all, in the type of
// x.
RankedValue PerFeature(SourceNode& n, std::string_view name, RankedValue x) {
  const std::vector<float> values = n.FloatList(name);
  DOPPIO_ENFORCE(!values.empty(), "{} is empty", name);
  return n.graph().Constant(
      Tensor::Of({std::ssize(values)}, values).Cast(x->dtype));
}

Ints IntegerLabels(SourceNode& n, std::string_view name) {
  DOPPIO_ENFORCE(!n.Has("classlabels_strings"), kLack,
                 "labels that are strings are not supported");
  return n.IntList(name);
}

// [samples, targets]. A vector is one sample.
RankedValue LinearScores(SourceNode& n, int64_t targets) {
  EnforceRank(n.Input(0), 1, 2);
  RankedValue x = Cast(n.Input(0), DType::kFloat32);
  if (x->rank == 1) x = ExpandDims(x, {0});
  const std::vector<float> weights = n.FloatList("coefficients");
  const int64_t count = std::ssize(weights);
  DOPPIO_ENFORCE(targets > 0 && count > 0 && count % targets == 0,
                 "{} coefficients do not make {} rows", count, targets);
  const std::vector<float> bias = n.Has("intercepts")
                                      ? n.FloatList("intercepts")
                                      : std::vector<float>(targets);
  DOPPIO_ENFORCE(std::ssize(bias) == targets, "it needs {} intercepts, got {}",
                 targets, bias.size());
  return Op(
      "FC",
      {x, n.graph().Constant(Tensor::Of({targets, count / targets}, weights)),
       n.graph().Constant(Tensor::Of({targets}, bias))});
}

RankedValues LinearClassifier(SourceNode& n) {
  n.Ignore("multi_class");  // It says only how the model was trained.
  const Ints labels = IntegerLabels(n, "classlabels_ints");
  // Implementations disagree on the scores of two classes with one row.
  DOPPIO_ENFORCE(labels.size() > 1 && (!n.Has("intercepts") ||
                                       n.FloatList("intercepts").size() > 1),
                 "it needs two or more classes, with coefficients for each");
  RankedValue scores = LinearScores(n, std::ssize(labels));
  const RankedValue best = Op(
      "ArgMax", {scores}, {{"axis", 1}, {"keepdims", 0}}, {DType::kInt64, 1});
  const std::string transform =
      n.Choice("post_transform", {"NONE", "LOGISTIC", "SOFTMAX"});
  if (transform == "LOGISTIC") scores = Elementwise("Sigmoid", {scores});
  if (transform == "SOFTMAX") scores = Op("Softmax", {scores});
  return {Gather(Vector(best, labels), best, 0), scores};
}

RankedValue LinearRegressor(SourceNode& n) {
  n.Choice("post_transform", {"NONE"});
  return LinearScores(n, n.Int("targets", 1));
}

RankedValue Scaler(SourceNode& n) {
  RankedValue x = n.Input(0);
  EnforceRank(x, 1);
  if (!IsFloat(x->dtype)) x = Cast(x, DType::kFloat32);
  return Cast(
      Formula("x, offset, scale -> (x - offset) * scale",
              {x, PerFeature(n, "offset", x), PerFeature(n, "scale", x)}),
      DType::kFloat32);
}

RankedValue Normalizer(SourceNode& n) {
  EnforceRank(n.Input(0), 1, 2);
  const RankedValue x = Cast(n.Input(0), DType::kFloat32);
  const std::string kind = n.Choice("norm", {"MAX", "L1", "L2"});
  const RankedValue norm = Reduce(kind == "MAX" ? "ReduceMax" : "Reduce" + kind,
                                  x, {x->rank - 1}, true);
  return Formula("x, norm -> norm == 0 ? x : x / norm", {x, norm});
}

RankedValue Binarizer(SourceNode& n) {
  const RankedValue x = n.Input(0);
  const RankedValue real = AsFloats(x);
  return Cast(Formula("x, threshold -> x > threshold",
                      {real, Scalar(real, n.Float("threshold", 0))}),
              x->dtype);
}

RankedValue Imputer(SourceNode& n) {
  const RankedValue x = n.Input(0);
  EnforceRank(x, 1);
  const double missing_float = n.Float("replaced_value_float", 0);
  const int64_t missing_integer = n.Int("replaced_value_int64", 0);
  if (IsFloat(x->dtype)) {
    return Formula(std::isnan(missing_float)
                       ? "x, missing, value -> x != x ? value : x"
                       : "x, missing, value -> x == missing ? value : x",
                   {x, Scalar(x, missing_float),
                    PerFeature(n, "imputed_value_floats", x)});
  }
  const Ints values = n.IntList("imputed_value_int64s");
  DOPPIO_ENFORCE(!values.empty(), "integers need imputed_value_int64s");
  return Cast(Formula("x, missing, value -> x == missing ? value : x",
                      {Cast(x, DType::kInt64), Vector(x, {missing_integer}),
                       Vector(x, values)}),
              x->dtype);
}

RankedValue ArrayFeatureExtractor(SourceNode& n) {
  RankedValue x = n.Input(0);
  EnforceRank(x, 1);
  if (x->rank == 1) x = ExpandDims(x, {0});
  return Op("Gather", {x, Flat(n.Input(1))},
            {{"axis", x->rank - 1}, {"wrap_indices", 0}});
}

RankedValue OneHotEncoder(SourceNode& n) {
  const Ints categories = n.IntList("cats_int64s");
  DOPPIO_ENFORCE(!categories.empty(), "its categories must be integers");
  const RankedValue x = Cast(n.Input(0), DType::kInt64);
  RankedValue hot = Formula("x, category -> x == category",
                            {ExpandDims(x, {x->rank}), Vector(x, categories)});
  if (!n.Int("zeros", 1)) {
    const RankedValue one = Vector(x, {1});
    const RankedValue matches =
        InRange(Reduce("ReduceSum", hot, {x->rank}, true), one, one,
                "the number of categories that an element equals");
    hot = Elementwise("Mul", {hot, matches});
  }
  return Cast(hot, DType::kFloat32);
}

// LabelEncoder's "keys" or "values", as a vector.
RankedValue EncoderTable(SourceNode& n, const std::string& side) {
  if (n.Has(side + "_int64s"))
    return Vector(n.Input(0), n.IntList(side + "_int64s"));
  DOPPIO_ENFORCE(n.Has(side + "_floats"),
                 "its {} must be a list of integers or of floats", side);
  const std::vector<float> values = n.FloatList(side + "_floats");
  return n.graph().Constant(Tensor::Of({std::ssize(values)}, values));
}

// Of equal keys the last counts, and NaN is a key like any other.
RankedValue LabelEncoder(SourceNode& n) {
  const RankedValue x = n.Input(0), keys = EncoderTable(n, "keys"),
                    values = EncoderTable(n, "values");
  DOPPIO_ENFORCE(keys->size > 0 && keys->size == values->size,
                 "it has {} keys and {} values", keys->size, values->size);
  DOPPIO_ENFORCE(keys->dtype == x->dtype,
                 "its keys are {}, but its input is {}", keys->dtype, x->dtype);
  n.Ignore("default_string");
  const double default_float = n.Float("default_float", -0.0);
  const int64_t default_integer = n.Int("default_int64", -1);
  const RankedValue otherwise =
      IsFloat(values->dtype) ? ExpandDims(Scalar(values, default_float), {0})
                             : Vector(x, {default_integer});
  const RankedValue matches =
      Holds("x, key -> x == key || x != x && key != key",
            {ExpandDims(x, {x->rank}), keys});
  const RankedValue numbers = Vector(x, Count(1, keys->size + 1));
  const RankedValue number =
      Reduce("ReduceMax", Where(matches, numbers, Scalar(numbers, 0)),
             {x->rank}, false);
  return Gather(Concat({otherwise, values}, 0), number, 0);
}

// In place of a map for each sample, a row in the order of the labels.
RankedValue ZipMap(SourceNode& n) {
  const RankedValue x = n.Input(0);
  EnforceRank(x, 1, 2);
  DOPPIO_ENFORCE(!IntegerLabels(n, "classlabels_int64s").empty(),
                 "it has no labels");
  return x->rank == 1 ? ExpandDims(x, {0}) : x;
}

}  // namespace

void AddClassical(Translations& table) {
  table.Add("ai.onnx.ml.ArrayFeatureExtractor", ArrayFeatureExtractor);
  table.Add("ai.onnx.ml.Binarizer", Binarizer);
  table.Add("ai.onnx.ml.Imputer", Imputer);
  table.Add("ai.onnx.ml.LabelEncoder", LabelEncoder);
  table.Add("ai.onnx.ml.LinearClassifier", LinearClassifier);
  table.Add("ai.onnx.ml.LinearRegressor", LinearRegressor);
  table.Add("ai.onnx.ml.Normalizer", Normalizer);
  table.Add("ai.onnx.ml.OneHotEncoder", OneHotEncoder);
  table.Add("ai.onnx.ml.Scaler", Scaler);
  table.Add("ai.onnx.ml.ZipMap", ZipMap);
}

}  // namespace doppio::onnx
