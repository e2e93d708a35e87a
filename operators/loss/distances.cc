// Losses and similarities of two tensors, one for each row.

#include <cmath>

#include "doppio/core/operator.h"

namespace doppio::loss {
namespace {

struct Distance {
  std::string_view name, doc;
  // What is summed, and its gradients where d is that of the sum.
  std::string_view term, by_x, by_y;
  double (*reference)(double x, double y);
  bool commutes = true;
  // A mean over the last axis, not a sum over all but the first.
  bool last_axis_mean = false;
  double least_x = 0;  // For the examples, if it is not 0.
};

// clang-format off
constexpr Distance kDistances[] = {
    {"SquaredL2Distance", "Half the sum of (X - Y)^2 in each row.",
     "0.5 * pow(X - Y, 2)", "d * (X - Y)", "d * (Y - X)",
     [](double x, double y) { return (x - y) * (x - y) / 2; }},
    {"L1Distance", "The sum of |X - Y| in each row.",
     "abs(X - Y)", "d * sign(X - Y)", "d * sign(Y - X)",
     [](double x, double y) { return std::abs(x - y); }},
    {"DotProduct", "The sum of X * Y in each row.", "X * Y", "d * Y", "d * X",
     [](double x, double y) { return x * y; }},
    {"CrossEntropy",
     "The sum of -Y * log(X) in each row, where X counts as at least 1e-20.",
     "-Y * log(max(X, 1e-20))", "-d * Y / max(X, 1e-20)", "-d * log(max(X, 1e-20))",
     [](double x, double y) { return -y * std::log(x); }, false, false, 0.05},
    {"SigmoidCrossEntropyWithLogits",
     "The cross-entropy of probabilities Y and Sigmoid(X), averaged over the last axis.",
     "(X > 0 ? 1 - Y : -Y) * X + log1p(exp(-abs(X)))", "d * (sigmoid(X) - Y)", "-d * X",
     [](double x, double y) {
       return x > 0 ? (1 - y) * x + std::log(1 + std::exp(-x)) : std::log(1 + std::exp(x)) - y * x;
     }, false, true},
};
// clang-format on

Value RowSums(Builder& b, Value x) {
  return b.Op("ReduceBackSum", {b.Op("Flatten", {x})});
}

struct RowDistance {
  const Distance* distance;

  void Describe(Schema& s) {
    s.Doc(distance->doc)
        .Input("X")
        .Input("Y", "Of the same shape.")
        .Output("Z", "One for each row.")
        .Aggregates(distance->last_axis_mean ? Aggregation::kMean
                                             : Aggregation::kSum);
    if (distance->commutes) s.Commutes();
  }

  void Expand(Builder& b) const {
    const Value terms =
        b.Formula(fmt::format("X, Y -> {}", distance->term),
                  {b.input(0), b.Op("EnsureLike", {b.input(1), b.input(0)})});
    b.SetOutput(0, distance->last_axis_mean ? b.Op("ReduceBackMean", {terms})
                                            : RowSums(b, terms));
  }

  void Gradient(GradientBuilder& g) const {
    const Value x = g.input(0), y = g.input(1), dz = g.output_grad(0);
    g.SetInputGrads(g.Op(
        fmt::format("{}Gradient", distance->name),
        distance->last_axis_mean ? Values{dz, x, y} : Values{x, y, dz}, {}, 2));
  }

  void Reference(In<double> x, In<double> y, Result<double> z) const {
    z.Resize(x.shape().First(distance->last_axis_mean ? -1 : 1));
    for (int64_t i = 0; i < x.size(); ++i) {
      z[i / (x.size() / z.size())] +=
          distance->reference(x[i], y[i]) /
          (distance->last_axis_mean ? x.dim(-1) : 1);
    }
  }

  void Examples(Samples& s) const {
    const int64_t m = s.Size(0, 6), n = s.Size(1, 40);
    for (const Shape& shape : {Shape{m, n}, Shape{m, 2, n}, Shape{n}}) {
      s.Add(shape.ToString(),
            {distance->least_x > 0 ? Uniform(shape, distance->least_x, 1)
                                   : Normal(shape),
             Uniform(shape, 0.1, 0.9)});
    }
    s.Add("wrong shape", {Normal({2, 3}), Normal({3})}).Fails("[2, 3]");
  }
};

struct RowDistanceGradient {
  const Distance* distance;

  // Caffe2 puts the gradient first for one of them.
  void Describe(Schema& s) {
    if (distance->last_axis_mean) s.Input("dZ");
    s.GradientOf(distance->name)
        .Input("X")
        .Input("Y")
        .Output("dX", "", kOptional)
        .Output("dY", "", kOptional);
    if (!distance->last_axis_mean) s.Input("dZ");
  }

  void Expand(Builder& b) const {
    const int first = distance->last_axis_mean;
    const Value x = b.input(first), y = b.input(first + 1);
    Value d = b.input((first + 2) % 3);
    if (distance->last_axis_mean) {
      d = b.Formula(
          "d, n -> d / n",
          {d, b.Op("CastLike", {b.Op("Shape", {x}, {{"axes", {-1}}}), x})});
    }
    b.SetOutputs(b.Op(
        "Formula", {x, y, b.Op("AlignAt", {d, x})},
        {{"formula",
          fmt::format("X, Y, d -> {}, {}", distance->by_x, distance->by_y)}},
        2));
  }
};

struct CosineSimilarity {
  void Describe(Schema& s) {
    s.Doc(
         "The cosine of the angle between each row of X and of Y. A squared "
         "length counts as at least 1e-12.")
        .Input("X")
        .Input("Y", "Of the same shape.")
        .Output("Z", "One for each row.");
  }

  void Expand(Builder& b) const {
    const Value x = b.input(0), y = b.input(1);
    b.SetOutput(
        0,
        b.Formula(
            "xy, xx, yy -> xy / (sqrt(max(xx, 1e-12)) * sqrt(max(yy, 1e-12)))",
            {b.Op("DotProduct", {x, y}), b.Op("DotProduct", {x, x}),
             b.Op("DotProduct", {y, y})}));
  }

  void Reference(In<double> x, In<double> y, Result<double> z) const {
    z.Resize({x.dim(0)});
    for (int64_t i = 0; i < z.size(); ++i) {
      double x_length = 0, y_length = 0;
      for (int64_t j = i * x.dim(1); j < (i + 1) * x.dim(1); ++j) {
        z[i] += x[j] * y[j];
        x_length = std::hypot(x_length, x[j]);
        y_length = std::hypot(y_length, y[j]);
      }
      z[i] /= std::max(x_length, 1e-6) * std::max(y_length, 1e-6);
    }
  }

  void Examples(Samples& s) const {
    const Shape shape = {s.Size(0, 6), s.Size(2, 40)};
    s.Add("on paper", {Given({1, 2}, {3, 4}), Given({1, 2}, {0, 2})})
        .Gives({Given({1}, {0.8})});
    s.Add("rows", {Normal(shape), Normal(shape)});
  }
};

}  // namespace

void RegisterDistances(Registry& r) {
  for (const Distance& distance : kDistances) {
    r.AddReal<RowDistance>(distance.name, {&distance});
    r.AddReal<RowDistanceGradient>(fmt::format("{}Gradient", distance.name),
                                   {&distance});
  }
  r.AddReal<CosineSimilarity>("CosineSimilarity");
}

}  // namespace doppio::loss
