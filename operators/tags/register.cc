// Operators that say what a value is, for K-FAC. Each passes its first input
// through and reads nothing, so it costs nothing.

#include <algorithm>

#include "doppio/core/operator.h"
#include "doppio/operators/conv/filters.h"
#include "doppio/operators/families.h"

namespace doppio {
namespace {

struct Tag {
  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.output_grad(0));
  }

  static void Pass(Shapes& s) { s.SetOutputView(0, 0, s.input(0)); }
  static void Same(In<double> y, Result<double> tagged) {
    tagged.Resize(y.shape());
    std::copy_n(y.data(), y.size(), tagged.data());
  }
};

struct LayerTag : Tag {
  static Schema& DescribePorts(Schema& s, std::string_view factor,
                               std::string_view term,
                               unsigned factor_flags = 0) {
    return s.Input("Y", "The layer's result, before any activation.")
        .Input("X", "Its input.", kShapeOnly)
        .Input(factor, "A parameter.", kShapeOnly | factor_flags)
        .Input(term, "A parameter.", kShapeOnly | kOptional)
        .Output("tagged", "Y again, for what follows to read.");
  }

  void Reference(In<double> y, AnyIn /*x*/, AnyIn /*w*/, AnyIn /*b*/,
                 Result<double> tagged) const {
    Same(y, tagged);
  }
};

struct DenseTag : LayerTag {
  bool transposed = false, one_hot = false;

  void Describe(Schema& s) {
    DescribePorts(
        s.Doc("Marks Y = X W + b, over the last axis of Y, as a dense layer."),
        "W", "b")
        .Arg("transposed", &transposed,
             "W is [out, in], as in FC, not [in, out].")
        .Arg("one_hot", &one_hot,
             "X holds indices, which stand for one-hot rows, as when Gather "
             "reads the table W.");
  }

  void Prepare(Shapes& s) const {
    const int64_t out = s.input(0)[-1], weights = s.input(2).size();
    DOPPIO_ENFORCE(!one_hot || (!transposed && !s.has_input(3)),
                   "a table is not transposed, and has no bias");
    DOPPIO_ENFORCE(
        out > 0 && weights % out == 0 &&
            CheckedMul(s.input(0).size() / out, one_hot ? 1 : weights / out) ==
                s.input(1).size(),
        "X {} times W {} cannot give Y {}", s.input(1), s.input(2), s.input(0));
    s.ExpectSize(3, out);
    Pass(s);
  }

  void Examples(Samples& s) const {
    const int64_t m = s.Size(0, 4);
    s.Add("layer",
          {Normal({m, 3}), Normal({m, 2}), Normal({2, 3}), Normal({3})});
    s.Add("table", {Normal({m, 3}), Integers({m}, 0, 5), Normal({5, 3})},
          {{"one_hot", 1}});
    s.Add("wrong shape", {Normal({1, 3}), Normal({1, 4}), Normal({2, 3})})
        .Fails("cannot give");
  }
};

struct ConvTag : LayerTag {
  conv::FilterArguments filters;

  void Describe(Schema& s) {
    filters.Describe(DescribePorts(
        s.Doc(
            "Marks Y = Conv(X, W, b), with these arguments, as a convolution."),
        "W", "b"));
  }

  void Prepare(Shapes& s) const {
    DOPPIO_ENFORCE(filters.group == 1,
                   "a convolution in groups has no Kronecker factors");
    const conv::Filtering plan = filters.Plan(s.input(1), s.input(2));
    s.ExpectSize(0, plan.y.batch * plan.y.positions() * s.input(2)[0]);
    s.ExpectSize(3, s.input(2)[0]);
    Pass(s);
  }

  void Examples(Samples& s) const {
    const int64_t n = s.Size(0, 2);
    s.Add("layer", {Normal({n, 2, 2, 2}), Normal({n, 1, 3, 3}),
                    Normal({2, 1, 2, 2}), Normal({2})});
    s.Add("wrong shape",
          {Normal({1, 2, 3, 3}), Normal({1, 1, 3, 3}), Normal({2, 1, 2, 2})})
        .Fails("8 elements");
  }
};

struct ScaleAndShiftTag : LayerTag {
  int64_t axis = -1, num_axes = 1;

  void Describe(Schema& s) {
    DescribePorts(s.Doc("Marks Y = X * scale + shift as a layer."), "scale",
                  "shift", kOptional)
        .Arg("axis", &axis,
             "The first axis of Y that the parameters span; not 0.")
        .Arg("num_axes", &num_axes, "How many they span.");
  }

  void Prepare(Shapes& s) const {
    const Shape& y = s.input(0);
    DOPPIO_ENFORCE(y.Axis(axis) > 0 && num_axes >= 0,
                   "axis 0 is the batch, and parameters cannot span it");
    s.ExpectInput(1, y);
    for (const int i : {2, 3})
      s.ExpectSize(i, y.From(axis).First(num_axes).size());
    Pass(s);
  }

  void Examples(Samples& s) const {
    const Sample y = Normal({s.Size(0, 3), 2, 3});
    s.Add("channels", {y, y, Normal({2}), Normal({2})}, {{"axis", 1}});
    s.Add("wrong shape", {y, y, Normal({2})}).Fails("3 elements");
  }
};

struct GenericTag : Tag {
  void Describe(Schema& s) {
    s.Doc(
         "Keeps a parameter out of every layer, so that it gets a diagonal "
         "block.")
        .Input("parameter")
        .Output("tagged", "The same.", kOptional);
  }
  void Prepare(Shapes& s) const { Pass(s); }
  void Reference(In<double> x, Result<double> tagged) const { Same(x, tagged); }
  void Examples(Samples& s) const { s.Add("vector", {Normal({s.Size(0, 5)})}); }
};

struct LossTag : Tag {
  enum class Distribution {
    kNormal,
    kBernoulli,
    kCategorical
  } distribution = Distribution::kNormal;
  enum class Reduction { kMean, kSum } reduction = Reduction::kMean;
  double weight = 1;
  int64_t axis = -1;

  void Describe(Schema& s) {
    s.Doc(
         "Says that the loss counts the negative log-likelihood of a "
         "distribution, summed within each example.")
        .Input("prediction",
               "[examples, ...]: means with a variance of 1, or logits.")
        .Output("tagged", "The same.", kOptional)
        .Arg("distribution", &distribution,
             {"normal", "bernoulli", "categorical"}, "What is predicted.")
        .Required()
        .Arg("weight", &weight, "Its factor in the loss.")
        .Arg("reduction", &reduction, {"mean", "sum"},
             "How the loss combines examples.")
        .Arg("axis", &axis, "The classes are this axis and all after it.");
  }

  void Prepare(Shapes& s) const {
    DOPPIO_ENFORCE(weight > 0, "the weight must be positive, got {}", weight);
    s.input(0).Axis(axis);
    Pass(s);
  }

  void Reference(In<double> x, Result<double> tagged) const { Same(x, tagged); }

  void Examples(Samples& s) const {
    s.Add("logits", {Normal({s.Size(0, 3), 4})},
          {{"distribution", "categorical"}});
    s.Add("no weight", {Normal({2})},
          {{"distribution", "normal"}, {"weight", 0}})
        .Fails("positive");
  }
};

}  // namespace

void RegisterTags(Registry& r) {
  r.AddReal<DenseTag>("DenseTag");
  r.AddReal<ConvTag>("ConvTag");
  r.AddReal<ScaleAndShiftTag>("ScaleAndShiftTag");
  r.AddReal<GenericTag>("GenericTag");
  r.AddReal<LossTag>("LossTag");
}

}  // namespace doppio
