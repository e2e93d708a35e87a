// Operators that look up one class in each row.

#include <algorithm>
#include <cmath>

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/classification.h"

namespace doppio::loss {
namespace {

// Returns the number of classes.
int64_t ExpectLabels(const Shapes& s, const Shape& x) {
  const int64_t classes = x[-1];
  DOPPIO_ENFORCE(s.input(1).size() == x.First(-1).size(),
                 "scores {} need {} labels, got {}", x, x.First(-1).size(),
                 s.input(1));
  return classes;
}

kernels::Labels AsLabels(Indices labels, int64_t classes) {
  return {labels.raw(), labels.dtype() == DType::kInt64, labels.size(),
          classes};
}

struct PickLabels {
  int64_t classes = 0;

  void Describe(Schema& s) {
    s.Doc("One element of each row: Y[i] = X[i, labels[i]].")
        .Input("X", "[..., classes]")
        .Input("labels", "One for each row.", kNoGradient)
        .Output("Y", "[...]")
        .OnDevice();
  }

  void Prepare(Shapes& s) {
    classes = ExpectLabels(s, s.input(0));
    s.SetOutput(0, s.input(0).First(-1));
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, Indices labels, Out<T> y) const {
    kernels::PickLabels(ctx, AsLabels(labels, classes), x.data(), y.data());
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.Op("PickLabelsGradient",
                           {g.output_grad(0), g.input(1), g.input(0)}));
  }

  void Reference(In<double> x, Indices labels, Result<double> y) const {
    y.Resize(x.shape().Without(-1));
    for (int64_t i = 0; i < x.size(); ++i) {
      if (i % x.dim(-1) == labels[i / x.dim(-1)]) y[i / x.dim(-1)] = x[i];
    }
  }

  void Examples(Samples& s) const {
    const int64_t m = s.Size(0, 6), n = s.Size(1, 12);
    s.Add("two outer axes", {Normal({2, m, n}), Integers({2, m}, 0, n)});
    s.Add("too large", {Normal({2, 3}), GivenIntegers({0, 3})})
        .Fails("label 3 in row 1");
    s.Add("too few", {Normal({2, 3}), GivenIntegers({0})})
        .Fails("need 2 labels");
  }
};

struct PickLabelsGradient {
  int64_t classes = 0;

  void Describe(Schema& s) {
    s.GradientOf("PickLabels")
        .Input("dY")
        .Input("labels", "", kNoGradient)
        .Input("X", "", kShapeOnly)
        .Output("dX")
        .OnDevice();
  }

  void Prepare(Shapes& s) {
    classes = ExpectLabels(s, s.input(2));
    s.ExpectSize(0, s.input(1).size());
    s.SetOutput(0, s.input(2));
  }

  template <class T>
  void Run(const Context& ctx, In<T> dy, Indices labels, AnyIn /*x*/,
           Out<T> dx) const {
    kernels::PickLabelsGradient(ctx, AsLabels(labels, classes), dy.data(),
                                dx.data());
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.Op("ResizeLike",
                           {g.Op("PickLabels", {g.output_grad(0), g.input(1)}),
                            g.input(0)}));
  }
};

struct LabelCrossEntropy {
  void Describe(Schema& s) {
    s.Doc(
         "-log(X[i, labels[i]]), where X counts as at least 1e-20. "
         "SoftmaxWithLoss needs no such floor.")
        .Input("X", "[m, classes] probabilities.")
        .Input("labels", "[m]", kNoGradient)
        .Output("Y", "[m]");
  }

  void Expand(Builder& b) const {
    b.SetOutput(
        0, b.Op("FlattenToVec", {b.Formula("p -> -log(max(p, 1e-20))",
                                           {b.Op("PickLabels", b.inputs())})}));
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.Op("LabelCrossEntropyGradient",
                           {g.input(0), g.input(1), g.output_grad(0)}));
  }

  void Reference(In<double> x, Indices labels, Result<double> y) const {
    y.Resize({labels.size()});
    for (int64_t i = 0; i < y.size(); ++i)
      y[i] = -std::log(x[i * x.dim(1) + labels[i]]);
  }

  void Examples(Samples& s) const {
    const int64_t m = s.Size(0, 20), n = s.Size(1, 12);
    s.Add("matrix", {Uniform({m, n}, 0.05, 1), Integers({m}, 0, n)});
    s.Add("negative", {Normal({1, 3}), GivenIntegers({-1})}).Fails("label -1");
  }
};

struct LabelCrossEntropyGradient {
  void Describe(Schema& s) {
    s.GradientOf("LabelCrossEntropy")
        .Input("X")
        .Input("labels", "", kNoGradient)
        .Input("dY")
        .Output("dX");
  }

  void Expand(Builder& b) const {
    const Value p = b.Op("PickLabels", {b.input(0), b.input(1)});
    const Value dp = b.Formula("p, dy -> -dy / max(p, 1e-20)",
                               {p, b.Op("ResizeLike", {b.input(2), p})});
    b.SetOutput(0, b.Op("PickLabelsGradient", {dp, b.input(1), b.input(0)}));
  }
};

struct Accuracy {
  int64_t top_k = 1;
  int64_t classes = 0;

  void Describe(Schema& s) {
    s.Doc(
         "The share of rows whose label is among the `top_k` highest scores. "
         "The earlier class wins a tie, and a NaN "
         "counts against the label.")
        .Input("X", "[..., classes]", kNoGradient)
        .Input("labels", "One for each row.", kNoGradient)
        .Output("accuracy", "A scalar.", kNoGradient)
        .Aggregates(Aggregation::kMean)
        .Arg("top_k", &top_k, "At least 1.")
        .NoGradient("it counts")
        .OnDevice();
  }

  void Prepare(Shapes& s) {
    DOPPIO_ENFORCE(top_k > 0, "top_k must be at least 1, got {}", top_k);
    classes = ExpectLabels(s, s.input(0));
    s.SetOutput(0, {});
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, Indices labels, Out<T> accuracy) const {
    kernels::Accuracy(ctx, AsLabels(labels, classes), top_k, x.data(),
                      accuracy.data());
  }

  void Reference(In<double> x, Indices labels, Result<double> accuracy) const {
    accuracy.Resize({});
    const int64_t n = x.dim(-1);
    for (int64_t i = 0; i < labels.size(); ++i) {
      const double own = x[i * n + labels[i]];
      int64_t ahead = 0;
      for (int64_t j = 0; j < n; ++j) {
        const double other = x[i * n + j];
        ahead +=
            std::isnan(other) || other > own || (other == own && j < labels[i]);
      }
      accuracy[0] += (!std::isnan(own) && ahead < top_k) /
                     static_cast<double>(labels.size());
    }
  }

  void Examples(Samples& s) const {
    const int64_t m = s.Size(1, 30), n = s.Size(1, 6);
    s.Add("ties", {Given({2, 2}, {1, 1, 1, 1}), GivenIntegers({0, 1})})
        .Gives({Given({}, {0.5})});
    s.Add("best", {Normal({m, n}), Integers({m}, 0, n)});
    s.Add("best two", {Normal({m, n}), Integers({m}, 0, n)}, {{"top_k", 2}});
  }
};

}  // namespace

void RegisterLabels(Registry& r) {
  r.AddReal<PickLabels>("PickLabels");
  r.AddReal<PickLabelsGradient>("PickLabelsGradient");
  r.AddReal<LabelCrossEntropy>("LabelCrossEntropy");
  r.AddReal<LabelCrossEntropyGradient>("LabelCrossEntropyGradient");
  r.AddReal<Accuracy>("Accuracy");
}

}  // namespace doppio::loss
