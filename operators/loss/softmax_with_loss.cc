#include <cmath>

#include "doppio/core/operator.h"
#include "doppio/core/parallel.h"
#include "doppio/operators/kernels/classification.h"
#include "doppio/operators/loss/plain.h"

namespace doppio::loss {
namespace {

struct SoftmaxLoss {
  bool label_prob = false, average_by_batch_size = false;
  double scale = 1;
  int64_t axis = 1;

  void DescribeArguments(Schema& s) {
    s.Arg("label_prob", &label_prob,
          "The labels are probabilities, shaped like X.")
        .Arg("scale", &scale, "A factor for the loss.")
        .Arg("axis", &axis, "A row is made of this axis and all after it.")
        .Arg("average_by_batch_size", &average_by_batch_size,
             "Divides by the number of rows, not the sum of the weights.");
  }

  Value Rows(Builder& b, Value x) const {
    return b.Op("Flatten", {x}, {{"axis", axis}});
  }
  static Value RowSums(Builder& b, Value x) {
    return b.Op("ReduceSum", {x}, {{"axes", {1}}, {"keepdims", 0}});
  }
  static Value Column(Builder& b, Value x) { return b.Op("Flatten", {x}); }

  // What is divided by `total` is 0 where that is, so no rows have a loss of 0.
  struct Weights {
    Value each, total;
  };
  Weights WeightsOf(Builder& b, Value given, Value rows) const {
    const Value ones = b.Op("FillLike", {RowSums(b, rows)}, {{"value", 1.0}});
    const Value each = given ? b.Op("ResizeLike", {given, ones}) : ones;
    return {each, b.Op("SumElements", {average_by_batch_size ? ones : each})};
  }
  // Each row's weight in the loss, times `factor`.
  Value Shares(Builder& b, const Weights& weights, Value factor) const {
    return b.Formula(
        fmt::format("w, total, f -> w * (total == 0 ? 0 : {} * f / total)",
                    scale),
        {weights.each, weights.total, factor});
  }

  // Of each row.
  Value LogLikelihoods(Builder& b, Value log_p) const {
    if (!label_prob) return b.Op("PickLabels", {log_p, b.input(1)});
    const Value targets = Rows(b, b.Op("EnsureLike", {b.input(1), b.input(0)}));
    return RowSums(b, b.Formula("t, l -> t == 0 && l == -inf ? 0 : t * l",
                                {targets, log_p}));
  }
};

struct SoftmaxWithLoss : SoftmaxLoss {
  void Describe(Schema& s) {
    s.Doc(
         "Softmax and the mean cross-entropy of its rows, from logits. With no "
         "weight at all, the loss is 0.")
        .Input("X", "Logits.")
        .Input("labels", "A class for each row, or probabilities.")
        .Input("weights", "One for each row.", kOptional)
        .Output("P", "Softmax(X).", kOptional)
        .Output("loss", "A scalar.", kOptional)
        .Aggregates(&SoftmaxWithLoss::Aggregated);
    DescribeArguments(s);
  }

  Aggregation Aggregated() const {
    if (average_by_batch_size) return {Aggregation::kMean};
    return {.kind = Aggregation::kMean, .weights = 2};
  }

  void Expand(Builder& b) const {
    const Value log_p = b.Op("LogSoftmax", {Rows(b, b.input(0))});
    const Weights weights = WeightsOf(b, b.input(2), log_p);
    Value terms = LogLikelihoods(b, log_p);
    if (b.input(2))
      terms = b.Formula("w, l -> w == 0 && l == -inf ? 0 : w * l",
                        {weights.each, terms});
    b.SetOutput(
        1,
        b.Formula(fmt::format("sum, total -> total == 0 ? 0 : {} * sum / total",
                              -scale),
                  {b.Op("SumElements", {terms}), weights.total}));
    // Last, so that it can take the place of the logarithms.
    b.SetOutput(
        0, b.Op("ResizeLike", {b.Formula("l -> exp(l)", {log_p}), b.input(0)}));
  }

  void Gradient(GradientBuilder& g) const {
    Values dx;
    if (g.has_output_grad(0))
      dx.push_back(g.Op("SoftmaxGradient", {g.output(0), g.output_grad(0)},
                        {{"axis", axis}}));
    g.SetInputGrads({{}, {}, {}});
    if (g.has_output_grad(1)) {
      const Value dloss = g.output_grad(1);
      Values inputs = {g.input(0), g.input(1), g.output(0), dloss};
      if (g.input(2)) inputs.insert(inputs.begin() + 2, g.input(2));
      dx.push_back(g.Op("SoftmaxWithLossGradient", inputs, g.args()));

      const Value log_p = g.Op("LogSoftmax", {Rows(g, g.input(0))});
      const Weights weights = WeightsOf(g, g.input(2), log_p);
      if (label_prob) {
        const Value terms = g.Formula(
            "s, l -> -s * l", {Column(g, Shares(g, weights, dloss)), log_p});
        g.SetInputGrad(1, g.Op("ResizeLike", {terms, g.input(1)}));
      }
      if (g.input(2)) {
        const Value terms = g.Formula(
            fmt::format("l, loss, total, d -> total == 0 ? 0 : d * ({} * l - "
                        "{}) / total",
                        -scale, average_by_batch_size ? "0" : "loss"),
            {LogLikelihoods(g, log_p), g.output(1), weights.total, dloss});
        g.SetInputGrad(2, g.Op("ResizeLike", {terms, g.input(2)}));
      }
    }
    g.SetInputGrad(0, dx.size() == 1 ? dx[0] : g.Op("Sum", dx));
  }

  void Reference(In<double> x, In<double> labels, In<double> weights,
                 Result<double> p, Result<double> loss) const {
    p.Resize(x.shape());
    loss.Resize({});
    const int64_t m = x.shape().First(axis).size(),
                  n = x.shape().From(axis).size();
    double total = 0;
    for (int64_t i = 0; i < m; ++i) {
      const double weight = weights.present() ? weights[i] : 1;
      total += average_by_batch_size ? 1 : weight;
      const std::vector<double> row = PlainLogSoftmax(x.data() + i * n, n);
      for (int64_t j = 0; j < n; ++j) {
        const double log_p = row[j];
        const double target = label_prob ? labels[i * n + j]
                                         : labels[i] == static_cast<double>(j);
        p[i * n + j] = std::exp(log_p);
        if (target != 0) loss[0] -= weight * target * log_p;
      }
    }
    if (m > 0) loss[0] *= scale / total;
  }

  void Examples(Samples& s) const {
    const int64_t m = s.Size(0, 9), n = s.Size(1, 40);
    const Sample x = Normal({m, n}), labels = Integers({m}, 0, n),
                 weights = Uniform({m}, 0.5, 2);
    s.Add("on paper", {Given({1, 2}, {0, 1.0986123}), GivenIntegers({0})})
        .Gives({Given({1, 2}, {0.25, 0.75}), Given({}, {1.3862944})});
    s.Add("classes", {x, labels});
    s.Add("weighted", {x, labels, weights}, {{"scale", 0.5}});
    s.Add("by batch size", {x, labels, weights},
          {{"average_by_batch_size", 1}});
    s.Add("probabilities", {x, Uniform({m, n}, 0.1, 1), weights},
          {{"label_prob", 1}});
    s.Add("two outer axes", {Normal({2, m, n}), Integers({2, m}, 0, n)},
          {{"axis", 2}});
    s.Add("bad label", {Normal({1, 3}), GivenIntegers({7})}).Fails("label 7");
  }
};

// The rows of (P - onehot(labels)) shares, in one pass and in P's place. A
// language model's P is the largest tensor of its step.
struct LabelledSoftmaxGradient {
  int64_t classes = 0;

  void Describe(Schema& s) {
    s.GradientOf("SoftmaxWithLoss")
        .Input("P", "[rows, classes]")
        .Input("labels", "", kNoGradient)
        .Input("shares", "[rows]")
        .Output("dX")
        .ExpandsOnDevice();
  }

  void Prepare(Shapes& s) {
    s.ExpectRank(0, 2);
    for (const int i : {1, 2}) s.ExpectSize(i, s.input(0)[0]);
    classes = s.input(0)[1];
    s.SetOutput(0, s.input(0));
    s.AllowInPlace(0, 0);
    s.MayFail();
  }

  template <class T>
  void Run(const Context& ctx, In<T> p, Indices labels, In<T> shares,
           Out<T> dx) const {
    for (int64_t i = 0; i < labels.size(); ++i) {
      if (labels[i] < 0 || labels[i] >= classes)
        kernels::FailOnLabel(labels[i], i, classes);
    }
    ParallelFor(ctx, labels.size(), 2 + 0.2 * classes,
                [&](int64_t begin, int64_t end) {
                  for (int64_t i = begin; i < end; ++i) {
                    const T* const from = p.data() + i * classes;
                    T* const to = dx.data() + i * classes;
                    const T share = shares[i];
#pragma omp simd
                    for (int64_t j = 0; j < classes; ++j)
                      to[j] = from[j] * share;
                    to[labels[i]] -= share;
                  }
                });
  }

  void Expand(Builder& b) const {
    const Value p = b.input(0), shares = b.input(2);
    b.SetOutput(
        0, b.Formula("p, s, hit -> p * s - hit",
                     {p, b.Op("Flatten", {shares}),
                      b.Op("PickLabelsGradient", {shares, b.input(1), p})}));
  }
};

struct SoftmaxWithLossGradient : SoftmaxLoss {
  void Describe(Schema& s) {
    s.GradientOf("SoftmaxWithLoss")
        .Input("X", "", kShapeOnly)
        .Input("labels")
        .Input("rest",
               "The weights if there are any, then P and the gradient of the "
               "loss.",
               kVariadic)
        .Output("dX");
    DescribeArguments(s);
  }

  void Expand(Builder& b) const {
    const int count = b.num_inputs();
    DOPPIO_ENFORCE(count == 4 || count == 5, "it takes 4 or 5 inputs, got {}",
                   count);
    const Value p = Rows(b, b.input(count - 2));
    const Value shares =
        Shares(b, WeightsOf(b, count == 5 ? b.input(2) : Value(), p),
               b.input(count - 1));
    Value dx;
    if (label_prob) {
      const Value t = Rows(b, b.input(1));
      dx = b.Formula("p, t, mass, s -> (p * mass - t) * s",
                     {p, t, Column(b, RowSums(b, t)), Column(b, shares)});
    } else {
      dx = b.Op("LabelledSoftmaxGradient", {p, b.input(1), shares});
    }
    b.SetOutput(0, b.Op("ResizeLike", {dx, b.input(0)}));
  }
};

}  // namespace

void RegisterSoftmaxWithLoss(Registry& r) {
  r.AddReal<SoftmaxWithLoss>("SoftmaxWithLoss");
  r.AddReal<LabelledSoftmaxGradient>("LabelledSoftmaxGradient");
  r.AddReal<SoftmaxWithLossGradient>("SoftmaxWithLossGradient");
}

}  // namespace doppio::loss
