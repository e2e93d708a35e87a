// Scaled dot-product attention, and what its expansion needs.

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "doppio/core/operator.h"
#include "doppio/operators/attention/definition.h"
#include "doppio/operators/reduce/axes.h"

namespace doppio::attention {
namespace {

// Masks that leave the first query no key, and the second one some.
void HideFirstKeys(Tensor& mask) {
  const int64_t count = std::min(mask.size(), mask.shape()[-1] + 1);
  std::ranges::fill(mask.values<double>().first(count), -INFINITY);
}

struct Attention : Definition {
  kernels::AttentionPlan plan;

  void Describe(Schema& s) {
    s.Doc(
         "Scaled dot-product attention: Y = softmax(scale Q K' + mask) V. With "
         "fewer heads in K and V than in Q, neighbouring heads of Q share one, "
         "which is not copied. A query that sees no key gives zeros, and has a "
         "gradient of zero. On a CPU, memory grows only in proportion to the "
         "length, unless the weights or the scores are asked for. The same "
         "holds for the gradients of Q, K and V without a softcap.")
        .Input("Q", "[..., heads, queries, features], or just the last two.")
        .Input("K",
               "[..., key heads, keys, features], of Q's rank. The leading "
               "axes broadcast to Q's.")
        .Input("V", "[..., key heads, keys, value features]")
        .Input("mask",
               "It broadcasts to the scores. If bool, true for a key that is "
               "seen. Otherwise it is added, and -inf hides a key.",
               kOptional)
        .Output("Y", "[..., heads, queries, value features]")
        .Output("weights", "[..., heads, queries, keys]: the softmax.",
                kOptional)
        .Output("scores", "Of that shape: scale Q K', with no cap or mask.",
                kOptional)
        .ExpandsOnDevice();
    DescribeArguments(s);
  }

  void Prepare(Shapes& s) {
    Check(s);
    const Shape& q = s.input(0);
    s.SetOutput(0, q.With(-1, s.input(2)[-1]));
    for (const int i : {1, 2}) s.SetOutput(i, q.With(-1, s.input(1)[-2]));
    plan = Plan(s);
    s.SetMultiplyAdds(plan.multiply_adds());
  }

  template <class T>
  void Run(const Context& ctx, In<T> q, In<T> k, In<T> v, AnyIn mask, Out<T> y,
           Out<T> weights, Out<T> scores) const {
    kernels::Attend<T>(ctx, plan,
                       {q.data(),
                        k.data(),
                        v.data(),
                        T(ScaleFor(q.shape())),
                        mask.raw(),
                        {static_cast<const T*>(mask.raw())}},
                       y.data(), weights.data(), scores.data());
  }

  void Expand(Builder& b) const {
    const Values results = SpellOut(b);
    for (const int i : {0, 1, 2}) {
      if (b.has_output(i)) b.SetOutput(i, results[i]);
    }
  }

  void Gradient(GradientBuilder& g) const {
    const auto arriving = [&](int i) {
      return g.has_output_grad(i) ? g.output_grad(i) : Value();
    };
    const Slopes slopes = {g.output_grad(0), arriving(1), arriving(2)};
    const bool trains_mask = g.input(3) && g.wants_input_grad(3);
    if (softcap > 0 || trains_mask || slopes.weights || slopes.scores) {
      Values gradients = SpellOutGradients(g, slopes);
      gradients.resize(3 + trains_mask);
      return g.SetInputGrads(gradients);
    }
    g.SetInputGrads(
        g.Op("AttentionGradient",
             {g.input(0), g.input(1), g.input(2), g.input(3), slopes.y},
             g.args(), 3));
  }

  // What the masks add to the score numbered i.
  double PlainBias(AnyIn mask, const Shape& scores, int64_t i) const {
    const int64_t queries = scores[-2], keys = scores[-1];
    const int64_t first = align == Alignment::kEnd ? keys - queries : 0;
    if (causal && i % keys > first + i / keys % queries) return -INFINITY;
    if (!mask.present()) return 0;
    const int64_t at = reduce::SourceOf(i, scores, mask.shape());
    if (mask.dtype() == DType::kFloat32)
      return static_cast<const float*>(mask.raw())[at];
    if (mask.dtype() == DType::kFloat64)
      return static_cast<const double*>(mask.raw())[at];
    return static_cast<const bool*>(mask.raw())[at] ? 0 : -INFINITY;
  }

  double PlainLogit(double score, double bias) const {
    if (softcap == 0) return score + bias;
    if (!cap_mask) return softcap * std::tanh(score / softcap) + bias;
    const double hiding = bias == -INFINITY ? bias : 0;
    return softcap * std::tanh((score + (hiding ? 0 : bias)) / softcap) +
           hiding;
  }

  void Reference(In<double> q, In<double> k, In<double> v, AnyIn mask,
                 Result<double> y, Result<double> weights,
                 Result<double> scores) const {
    const int64_t keys = k.dim(-2), features = q.dim(-1), width = v.dim(-1);
    const int64_t heads = HeadsOf(q.shape()), key_heads = HeadsOf(k.shape());
    const int leading = std::max(q.shape().rank() - 3, 0);
    y.Resize(q.shape().With(-1, width));
    weights.Resize(q.shape().With(-1, keys));
    scores.Resize(weights.shape());
    for (int64_t row = 0; row * keys < scores.size(); ++row) {
      const int64_t head = row / q.dim(-2);
      const int64_t batch = reduce::SourceOf(
          head / heads, q.shape().First(leading), k.shape().First(leading));
      const int64_t first_key =
          (batch * key_heads + head % heads / (heads / key_heads)) * keys;
      std::vector<double> logits;
      bool sees_a_key = false;
      for (int64_t j = 0; j < keys; ++j) {
        double& score = scores[row * keys + j];
        for (int64_t f = 0; f < features; ++f) {
          score += q[row * features + f] *
                   scale.value_or(1 / std::sqrt(features)) *
                   k[(first_key + j) * features + f];
        }
        const double bias = PlainBias(mask, scores.shape(), row * keys + j);
        sees_a_key |= bias != -INFINITY;
        logits.push_back(PlainLogit(score, bias));
      }
      if (!sees_a_key) continue;
      const double top = std::ranges::max(logits);
      double sum = 0;
      for (const double logit : logits) sum += std::exp(logit - top);
      for (int64_t j = 0; j < keys; ++j) {
        const double weight = std::exp(logits[j] - top) / sum;
        weights[row * keys + j] = weight;
        for (int64_t f = 0; f < width; ++f)
          y[row * width + f] += weight * v[(first_key + j) * width + f];
      }
    }
  }

  void Examples(Samples& s) const {
    const int64_t n = s.Size(0, 2), groups = s.Size(1, 2), h = s.Size(1, 3),
                  l = s.Size(0, 5), t = s.Size(0, 18), d = s.Size(0, 6);
    const Sample q = Normal({n, groups * h, l, d}),
                 k = Normal({n, groups, t, d}), v = Normal({n, groups, t, 3});
    s.Add("on paper",
          {Given({2, 1}, {5, 1}), Given({2, 1}, {0, 1.0986123}),
           Given({2, 1}, {8, 16})},
          {{"causal", 1}})
        .Gives({Given({2, 1}, {8, 14})});
    s.Add("grouped", {q, k, v});
    s.Add("padded", {q, k, v, Booleans({n, 1, 1, t})},
          {{"causal", 1}, {"scale", 0.4}});
    s.Add("cached", {q, k, v}, {{"causal", 1}, {"align", "end"}});
    s.Add("biased", {q, k, v, Uniform({groups * h, l, t}, -2, 2)},
          {{"softcap", 1.5}});
    s.Add("capped mask", {q, k, v, Uniform({t}, -2, 2)},
          {{"softcap", 1.5}, {"cap_mask", 1}, {"causal", 1}});
    s.Add("shared keys",
          {Normal({n, 2, l, 2}), Normal({1, 2, 3, 2}), Normal({1, 2, 3, d})},
          {{"softcap", 2.0}});
    // Only Y is asked for, so that the kernel works in tiles.
    const int64_t m = s.Size(6, 70), more = s.Size(120, 150);
    const Sample many = Normal({2, m, 2}), keys = Normal({1, more, 2});
    s.Add("tiles", {many, keys, keys}).Outputs(1);
    s.Add("cached tiles", {many, keys, keys, Booleans({more})},
          {{"causal", 1}, {"align", "end"}})
        .Outputs(1);
    s.Add("one query", {Normal({n, groups * h, 1, d}), k, v}).Outputs(1);
    const Sample x = Normal({3, 2}), heads = Normal({2, 3, 2});
    s.Add("hidden rows", {x, x, x, Uniform({3, 3}, -1, 1).Then(HideFirstKeys)});
    s.Add("scalar mask", {x, x, x, Booleans({})});
    s.Add("other ranks", {x, heads, heads}).Fails("same rank");
    s.Add("other features", {x, Normal({3, 4}), x}).Fails("K must be [3, 2]");
    s.Add("other keys", {x, x, Normal({4, 2})}).Fails("V must be [3, 2]");
    s.Add("uneven heads", {Normal({3, 2, 2}), heads, heads})
        .Fails("3 heads cannot share 2");
    s.Add("large mask", {x, x, x, Booleans({2, 3, 3})})
        .Fails("does not broadcast to the scores");
    s.Add("integer mask", {x, x, x, Integers({3}, 0, 2)})
        .Fails("mask must be bool or");
    s.Add("negative cap", {x, x, x}, {{"softcap", -1.0}}).Fails("softcap");
  }
};

struct AttentionGradient : Definition {
  kernels::AttentionPlan plan;
  int64_t group = 1;

  void Describe(Schema& s) {
    s.GradientOf("Attention")
        .Input("Q")
        .Input("K")
        .Input("V")
        .Input("mask", "", kOptional)
        .Input("dY")
        .Output("dQ", "", kOptional)
        .Output("dK", "", kOptional)
        .Output("dV", "", kOptional)
        .ExpandsOnDevice();
    DescribeArguments(s);
  }

  void Prepare(Shapes& s) {
    DOPPIO_ENFORCE(softcap == 0, "softcap must be 0");
    Check(s);
    const Shape &q = s.input(0), &k = s.input(1);
    s.ExpectInput(4, q.With(-1, s.input(2)[-1]));
    for (const int i : {0, 1, 2}) s.SetOutput(i, s.input(i));
    plan = Plan(s);
    s.SetMultiplyAdds(2.5 * plan.multiply_adds());
    const bool shares_batch = q.rank() > 3 && q.First(-3) != k.First(-3);
    group = shares_batch ? plan.q.count()
                         : HeadsOf(q) / std::max<int64_t>(HeadsOf(k), 1);
  }

  template <class T>
  void Run(const Context& ctx, In<T> q, In<T> k, In<T> v, AnyIn mask, In<T> dy,
           Out<T> dq, Out<T> dk, Out<T> dv) const {
    kernels::AttendBackward<T>(
        ctx, plan, group,
        {q.data(), k.data(), v.data(), T(ScaleFor(q.shape())), mask.raw()},
        dy.data(), {dq.data(), dk.data(), dv.data(), k.size(), v.size()});
  }

  void Expand(Builder& b) const {
    const Values gradients = SpellOutGradients(b, {b.input(4)});
    for (const int i : {0, 1, 2}) {
      if (b.has_output(i)) b.SetOutput(i, gradients[i]);
    }
  }
};

struct AttentionConstants : Definition {
  void Describe(Schema& s) {
    s.Doc(
         "Checks the inputs of Attention, and gives what its expansion needs "
         "to know of their shapes and types. It costs nothing.")
        .Input("Q", "", kShapeOnly)
        .Input("K", "", kShapeOnly)
        .Input("V", "", kShapeOnly)
        .Input("mask", "", kShapeOnly | kOptional)
        .Output("scale", "A scalar of Q's type.", kShapeOnly)
        .Output("is_bool", "[1], of Q's type: 1 if the mask is bool.",
                kShapeOnly | kOptional)
        .Arg("scale", &scale, "By default 1 / sqrt(features).");
  }

  void Prepare(Shapes& s) const {
    const DType type = s.dtype(0);
    DOPPIO_ENFORCE(type == DType::kFloat32 || type == DType::kFloat64,
                   "Q must be float32 or float64, got {}", type);
    Check(s);
    const bool is_bool = s.has_input(3) && s.dtype(3) == DType::kBool;
    s.SetOutputValue(0, Tensor::Scalar(ScaleFor(s.input(0))).Cast(type));
    if (!s.wants_output(1)) return;
    s.SetOutputValue(1,
                     Tensor::Of<double>({1}, {is_bool ? 1.0 : 0.0}).Cast(type));
  }

  void Reference(In<double> q, AnyIn /*k*/, AnyIn /*v*/, AnyIn mask,
                 Result<double> factor, Result<double> is_bool) const {
    factor.Resize({});
    factor[0] = ScaleFor(q.shape());
    is_bool.Resize({1});
    is_bool[0] = mask.present() && mask.dtype() == DType::kBool;
  }

  void Examples(Samples& s) const {
    const Sample x = Normal({s.Size(0, 3), 4});
    s.Add("on paper", {x, x, x, Booleans({})})
        .Gives({Given({}, {0.5}), Given({1}, {1})});
    s.Add("given", {x, x, x}, {{"scale", 3.0}})
        .Gives({Given({}, {3}), Given({1}, {0})});
    s.Add("vectors", {Normal({2}), Normal({2}), Normal({2})}).Fails("rank");
  }
};

struct RegroupHeads {
  void Describe(Schema& s) {
    s.Doc(
         "X with as many heads as `like`: the rows of neighbouring heads are "
         "joined, or parted again. It costs nothing.")
        .Input("X", "[..., heads, rows, columns]. A matrix is one head.")
        .Input("like", "Of the same form. Only its shape matters.", kShapeOnly)
        .Output("Y")
        .Reshapes();
  }

  static Shape ShapeFor(const Shape& x, const Shape& like) {
    const int64_t from = HeadsOf(x), to = HeadsOf(like);
    if (from == to) return x;
    const int64_t rows = CheckedMul(from, x[-2]);
    DOPPIO_ENFORCE(x.rank() >= 3 && to > 0 && rows % to == 0,
                   "cannot make {} heads of {}", to, x);
    return x.First(-3).Append(to).Append(rows / to).Append(x[-1]);
  }

  void Prepare(Shapes& s) const {
    s.SetOutputView(0, 0, ShapeFor(s.input(0), s.input(1)));
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.Op("ResizeLike", {g.output_grad(0), g.input(0)}));
  }

  void Reference(In<double> x, AnyIn like, Result<double> y) const {
    y.Resize(ShapeFor(x.shape(), like.shape()));
    for (int64_t i = 0; i < y.size(); ++i) y[i] = x[i];
  }

  void Examples(Samples& s) const {
    const int64_t rows = s.Size(0, 4);
    s.Add("joined", {Given({2, 1, 2}, {1, 2, 3, 4}), Normal({1, 3, 3})})
        .Gives({Given({1, 2, 2}, {1, 2, 3, 4})});
    s.Add("parted", {Normal({2, 1, 3 * rows, 2}), Normal({3, 1, 1})});
    s.Add("uneven", {Normal({1, 3, 2}), Normal({2, 1, 1})})
        .Fails("cannot make 2 heads");
  }
};

}  // namespace

void RegisterDotProduct(Registry& r) {
  r.AddReal<Attention>("Attention");
  r.AddReal<AttentionGradient>("AttentionGradient");
  r.AddReal<AttentionConstants>("AttentionConstants");
  r.AddReal<RegroupHeads>("RegroupHeads");
}

}  // namespace doppio::attention
