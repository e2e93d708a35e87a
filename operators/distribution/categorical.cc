// The categorical distribution over the actions that a mask allows.

#include <vector>

#include "doppio/operators/distribution/rows.h"

namespace doppio::distribution {
namespace {

constexpr double kLog3 = 1.0986123, kLogQuarter = -1.3862944,
                 kLogThreeQuarters = -0.2876821;

Schema& TakeLogits(Schema& s) {
  return s.Input("logits", "[..., actions]. Finite where allowed.");
}

Schema& TakeMask(Schema& s) {
  return s.Input("mask",
                 "Like the logits, of any type: 0 forbids an action. Each row "
                 "must allow one.",
                 kOptional | kNoGradient);
}

// Returns the shape of the rows.
Shape PlanRows(Shapes& s, int mask) {
  DOPPIO_ENFORCE(s.input(0).rank() > 0 && s.input(0)[-1] > 0,
                 "logits {} have no action on their last axis", s.input(0));
  s.ExpectInput(mask, s.input(0));
  s.MayFail();
  return s.input(0).First(-1);
}

Value RowSums(Builder& b, Value x, bool keep_axis) {
  return b.Op("ReduceSum", {x}, {{"axes", {-1}}, {"keepdims", keep_axis}});
}

// For the references: all probabilities, by the textbook's formula.
std::vector<double> PlainProbs(In<double> logits, AnyIn mask) {
  const int64_t n = logits.dim(-1);
  std::vector<double> allowed(logits.size(), 1), p(logits.size());
  if (mask.present()) {
    CastElements(mask.dtype(), mask.raw(), DType::kFloat64, allowed.data(),
                 mask.size());
  }
  for (int64_t i = 0; i < logits.size(); ++i) {
    double sum = 0;
    for (int64_t j = i / n * n; j < (i / n + 1) * n; ++j)
      sum += allowed[j] != 0 ? std::exp(logits[j] - logits[i]) : 0;
    p[i] = allowed[i] != 0 ? 1 / sum : 0;
  }
  return p;
}

// Random rows, each with an action that its mask allows.
struct Case {
  explicit Case(Samples& s) {
    const int64_t rows = s.Size(0, 5), n = s.Size(1, 40), gap = s.Size(2, 5);
    std::vector<double> allowed(rows * n);
    std::vector<int64_t> chosen;
    for (int64_t i = 0; i < rows * n; ++i) allowed[i] = i % gap != 0;
    for (int64_t i = 0; i < rows; ++i) {
      chosen.push_back((7 * i + gap) % n);
      allowed[i * n + chosen.back()] = 1;
    }
    logits = Uniform({rows, n}, -3, 3);
    mask = Given({rows, n}, allowed).As(DType::kBool);
    actions = GivenIntegers(chosen);
  }
  Sample logits, mask, actions;
};

// Probabilities 1/4, 0 and 3/4.
Sample PaperLogits() { return Given({3}, {0, 9, kLog3}); }
Sample PaperMask() { return Given({3}, {1, 0, 1}).As(DType::kInt64); }

void AddCommonExamples(Samples& s) {
  const Case c(s);
  s.Add("masked", {c.logits, c.mask});
  s.Add("no mask", {Uniform({2, s.Size(0, 3), s.Size(1, 9)}, -3, 3)});
  s.Add("nothing allowed", {Uniform({1, 2, 2}, -1, 1),
                            Given({1, 2, 2}, {0, 1, 0, 0}).As(DType::kBool)})
      .Fails("row [0, 1] of the mask allows no action");
  s.Add("infinite", {Given({2}, {0, INFINITY})}).Fails("action 1");
  s.Add("no actions", {Normal({2, 0})}).Fails("no action");
}

struct CategoricalProbs {
  void Describe(Schema& s) {
    s.Doc("The softmax of each row over the actions that a mask allows.");
    TakeMask(TakeLogits(s))
        .Output("probs",
                "Like the logits; 0 where forbidden, or below e^-50 of the "
                "most likely.")
        .Output("log_probs",
                "Their logarithms, but 0 where forbidden, so that products "
                "with `probs` are right.",
                kOptional);
  }

  void Prepare(Shapes& s) const {
    PlanRows(s, 1);
    s.SetOutput(0, s.input(0));
    s.SetOutput(1, s.input(0));
  }

  template <class T>
  void Run(const Context& ctx, In<T> logits, AnyIn mask, Out<T> probs,
           Out<T> logs) const {
    ForEachRow(ctx, logits, mask, 8, [&](int64_t i, const Row<T>& row) {
      T* p = &probs[i * row.size];
      double total = 0;
      for (int64_t j = 0; j < row.size; ++j) total += p[j] = T(row.Weight(j));
      for (int64_t j = 0; j < row.size; ++j) p[j] = T(p[j] / total);
      const double log_total = std::log(total);
      for (int64_t j = 0; logs.wanted() && j < row.size; ++j)
        logs[i * row.size + j] = row.allowed[j] ? row.LogProb(j, log_total) : 0;
    });
  }

  // With t the gradient at the logarithms, dX = t - p sum(t). Only a forbidden
  // action has both outputs 0.
  void Gradient(GradientBuilder& g) const {
    const Value p = g.output(0);
    const Value t = g.Formula(
        "p, l, dp, dl -> (p > 0 ? p * dp : 0) + (p > 0 || l < 0 ? dl : 0)",
        {p, g.output(1), g.output_grad(0), g.output_grad(1)});
    g.SetInputGrad(
        0, g.Formula("t, p, sum -> t - p * sum", {t, p, RowSums(g, t, true)}));
  }

  void Reference(In<double> logits, AnyIn mask, Result<double> probs,
                 Result<double> logs) const {
    const std::vector<double> p = PlainProbs(logits, mask);
    probs.Resize(logits.shape());
    logs.Resize(logits.shape());
    for (int64_t i = 0; i < probs.size(); ++i) {
      probs[i] = p[i];
      logs[i] = p[i] > 0 ? std::log(p[i]) : 0;
    }
  }

  void Examples(Samples& s) const {
    s.Add("on paper", {PaperLogits(), PaperMask()})
        .Gives({Given({3}, {0.25, 0, 0.75}),
                Given({3}, {kLogQuarter, 0, kLogThreeQuarters})});
    AddCommonExamples(s);
  }
};

struct Choice {
  void Prepare(Shapes& s) const { s.SetOutput(0, PlanRows(s, 1)); }

  static void DescribePorts(Schema& s) {
    TakeMask(TakeLogits(s))
        .Output("actions", "int64 [...]", kNoGradient)
        .NoGradient("it gives integers");
  }
};

struct CategoricalMode : Choice {
  void Describe(Schema& s) {
    DescribePorts(
        s.Doc("The first of each row's most likely allowed actions."));
  }

  template <class T>
  void Run(const Context& ctx, In<T> logits, AnyIn mask,
           Out<int64_t> actions) const {
    ForEachRow(ctx, logits, mask, 1,
               [&](int64_t i, const Row<T>& row) { actions[i] = row.mode; });
  }

  void Reference(In<double> logits, AnyIn mask, Result<int64_t> actions) const {
    const std::vector<double> p = PlainProbs(logits, mask);
    const int64_t n = logits.dim(-1);
    actions.Resize(logits.shape().First(-1));
    for (int64_t i = 0; i < actions.size(); ++i) {
      const auto row = p.begin() + i * n;
      actions[i] = std::max_element(row, row + n) - row;
    }
  }

  void Examples(Samples& s) const {
    s.Add("on paper", {PaperLogits(), PaperMask()}).Gives({Given({}, {2})});
    AddCommonExamples(s);
  }
};

struct CategoricalSample : Choice {
  void Describe(Schema& s) {
    DescribePorts(s.Doc("Draws one allowed action for each row."));
  }

  template <class T>
  void Run(const Context& ctx, In<T> logits, AnyIn mask, Random random,
           Out<int64_t> actions) const {
    ForEachRow(ctx, logits, mask, 10, [&](int64_t i, const Row<T>& row) {
      double left = random.Uniform(i) * row.TotalWeight();
      int64_t j = 0;
      while (j < row.size && (left -= row.Weight(j)) >= 0) ++j;
      // Rounding may leave a little over.
      actions[i] = j < row.size ? j : row.mode;
    });
  }

  void Reference(In<double> logits, AnyIn mask, Random random,
                 Result<int64_t> actions) const {
    const std::vector<double> p = PlainProbs(logits, mask);
    const int64_t n = logits.dim(-1);
    actions.Resize(logits.shape().First(-1));
    for (int64_t i = 0; i < actions.size(); ++i) {
      double below = 0;
      for (int64_t j = 0; j < n; ++j)
        actions[i] += (below += p[i * n + j]) <= random.Uniform(i);
    }
  }

  void Examples(Samples& s) const {
    s.Add("one allowed", {PaperLogits(), Given({3}, {0, 0, 1})})
        .Gives({Given({}, {2})});
    AddCommonExamples(s);
  }
};

struct CategoricalLogProb {
  void Describe(Schema& s) {
    s.Doc("The logarithm of the probability of one action in each row.");
    TakeMask(TakeLogits(s).Input("actions", "[...], all allowed.", kNoGradient))
        .Output("log_probs", "[...]");
  }

  void Prepare(Shapes& s) const {
    const Shape rows = PlanRows(s, 2);
    s.ExpectInput(1, rows);
    s.SetOutput(0, rows);
  }

  template <class T>
  void Run(const Context& ctx, In<T> logits, Indices actions, AnyIn mask,
           Out<T> y) const {
    ForEachRow(ctx, logits, mask, 6, [&](int64_t i, const Row<T>& row) {
      const int64_t j = actions[i];
      DOPPIO_ENFORCE(j >= 0 && j < row.size, ErrorCode::kOutOfRange,
                     "the action of {} is {}, outside [0, {})",
                     RowName(logits.shape(), i), j, row.size);
      DOPPIO_ENFORCE(row.allowed[j], "{} of the mask forbids its action, {}",
                     RowName(logits.shape(), i), j);
      y[i] = row.LogProb(j, std::log(row.TotalWeight()));
    });
  }

  // dX = dY (one_hot - p).
  void Gradient(GradientBuilder& g) const {
    const Value p = g.Op("CategoricalProbs", {g.input(0), g.input(2)});
    const Value t =
        g.Op("PickLabelsGradient", {g.output_grad(0), g.input(1), g.input(0)});
    g.SetInputGrad(
        0, g.Formula("t, p, dy -> t - p * dy", {t, p, RowSums(g, t, true)}));
  }

  void Reference(In<double> logits, Indices actions, AnyIn mask,
                 Result<double> y) const {
    const std::vector<double> p = PlainProbs(logits, mask);
    y.Resize(actions.shape());
    for (int64_t i = 0; i < y.size(); ++i)
      y[i] = std::log(p[i * logits.dim(-1) + actions[i]]);
  }

  void Examples(Samples& s) const {
    const auto action = [](double j) {
      return Given({}, {j}).As(DType::kInt64);
    };
    const Case c(s);
    s.Add("on paper", {PaperLogits(), action(0), PaperMask()})
        .Gives({Given({}, {kLogQuarter})});
    s.Add("masked", {c.logits, c.actions, c.mask});
    s.Add("no mask", {Uniform({2, 3, 4}, -3, 3), Integers({2, 3}, 0, 4)});
    s.Add("forbidden", {PaperLogits(), action(1), PaperMask()})
        .Fails("forbids its action, 1");
    s.Add("no such action", {PaperLogits(), action(3)}).Fails("outside [0, 3)");
  }
};

struct CategoricalEntropy {
  void Describe(Schema& s) {
    s.Doc("The entropy of each row's allowed actions, in nats.");
    TakeMask(TakeLogits(s)).Output("entropy", "[...]");
  }

  void Expand(Builder& b) const {
    const Values p = b.Op("CategoricalProbs", b.inputs(), {}, 2);
    b.SetOutput(0, RowSums(b, b.Formula("p, l -> -p * l", p), false));
  }

  void Reference(In<double> logits, AnyIn mask, Result<double> y) const {
    const std::vector<double> p = PlainProbs(logits, mask);
    y.Resize(logits.shape().First(-1));
    for (int64_t i = 0; i < logits.size(); ++i) {
      if (p[i] > 0) y[i / logits.dim(-1)] -= p[i] * std::log(p[i]);
    }
  }

  void Examples(Samples& s) const {
    s.Add("on paper", {PaperLogits(), PaperMask()})
        .Gives({Given({}, {0.5623351})});
    AddCommonExamples(s);
  }
};

struct CategoricalKL {
  void Describe(Schema& s) {
    s.Doc("The Kullback-Leibler divergence of each row: sum of p log(p / q).");
    TakeMask(TakeLogits(s).Input("other", "The logits of q, of that shape."))
        .Output("divergence", "[...]");
  }

  void Expand(Builder& b) const {
    const Value other = b.Op("EnsureLike", {b.input(1), b.input(0)});
    const Values p = b.Op("CategoricalProbs", {b.input(0), b.input(2)}, {}, 2),
                 q = b.Op("CategoricalProbs", {other, b.input(2)}, {}, 2);
    const Value terms =
        b.Formula("p, lp, lq -> p * (lp - lq)", {p[0], p[1], q[1]});
    b.SetOutput(0, RowSums(b, terms, false));
  }

  void Reference(In<double> logits, In<double> other, AnyIn mask,
                 Result<double> y) const {
    const std::vector<double> p = PlainProbs(logits, mask),
                              q = PlainProbs(other, mask);
    y.Resize(logits.shape().First(-1));
    for (int64_t i = 0; i < logits.size(); ++i) {
      if (p[i] > 0) y[i / logits.dim(-1)] += p[i] * std::log(p[i] / q[i]);
    }
  }

  void Examples(Samples& s) const {
    const Case c(s);
    s.Add("on paper", {PaperLogits(), Given({3}, {1, 2, 1}), PaperMask()})
        .Gives({Given({}, {0.1308120})});
    s.Add("masked", {c.logits, c.logits, c.mask});
    s.Add("no mask", {c.logits, c.logits});
    s.Add("wrong shape", {Normal({2, 3}), Normal({3})}).Fails("[2, 3]");
  }
};

}  // namespace

void RegisterCategorical(Registry& r) {
  r.AddReal<CategoricalProbs>("CategoricalProbs");
  r.AddReal<CategoricalMode>("CategoricalMode");
  r.AddReal<CategoricalSample>("CategoricalSample");
  r.AddReal<CategoricalLogProb>("CategoricalLogProb");
  r.AddReal<CategoricalEntropy>("CategoricalEntropy");
  r.AddReal<CategoricalKL>("CategoricalKL");
}

}  // namespace doppio::distribution
