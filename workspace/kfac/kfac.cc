// The set-up, and the update of the parameters.

#include "doppio/workspace/kfac/kfac.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "doppio/core/error.h"

namespace doppio::kfac {
namespace {

using train::StepWriter;

constexpr double kLeastDamping = 1e-8, kMostDamping = 1e4;
constexpr char kDampingBlob[] = "damping";
// Of the last update, for DampingNet.
constexpr char kLossBlob[] = "loss", kSlopeBlob[] = "slope";

const TensorType kNumber = {DType::kFloat64, {}};

Value NormalisedLoss(StepWriter& w, Value loss, const LossModel& model) {
  return w.Op("Div", {w.As(w.Op("AlignAt", {loss}), DType::kFloat64),
                      model.multiple()});
}

}  // namespace

Kfac::Kfac(Workspace& workspace, const NetDef& net,
           const std::vector<std::string>& parameters, std::string prefix,
           const TrainingOptions& options)
    : workspace_(workspace),
      prefix_(std::move(prefix)),
      options_(options),
      tagged_(TagNet(net, workspace, options.loss, options.frozen)),
      survey_(ToGraph(tagged_.net, workspace.registry()), workspace,
              options.loss, parameters),
      blocks_(BlocksOf(survey_, parameters)),
      reported_(blocks_.size()) {
  KfacOptions& k = options_.kfac;
  DOPPIO_ENFORCE(k.damping >= 0 && k.damping <= kMostDamping,
                 "the damping must be in [0, {}], got {}", kMostDamping,
                 k.damping);
  DOPPIO_ENFORCE(k.norm_constraint >= 0,
                 "the norm constraint must not be negative, got {}",
                 k.norm_constraint);
  DOPPIO_ENFORCE(k.decay >= 0 && k.decay <= 1,
                 "the decay of statistics must be in [0, 1], got {}", k.decay);
  DOPPIO_ENFORCE(k.statistics_period > 0 && k.inverse_period > 0,
                 "periods must be at least 1, got {} and {}",
                 k.statistics_period, k.inverse_period);
  for (const Block& block : blocks_) {
    for (const std::string& name : block.parameters) {
      DOPPIO_ENFORCE(!IsComplex(workspace.Get(name).dtype()),
                     "K-FAC cannot train the complex parameter \"{}\"", name);
      parameters_.push_back(name);
    }
    if (!block.reason.empty())
      Notice(fmt::format("{} has a diagonal block, since {}",
                         block.parameters[0], block.reason));
  }
  if (!tagged_.untagged_loss.empty()) {
    DOPPIO_ENFORCE(!k.adapt_damping && !k.adapt_rate,
                   "adaptation needs a LossTag, and the loss has none: {}",
                   tagged_.untagged_loss);
    if (k.estimate != CurvatureEstimate::kEmpirical) {
      Notice("using the empirical Fisher matrix, as the loss has no tag: " +
             tagged_.untagged_loss);
    }
    k.estimate = CurvatureEstimate::kEmpirical;
  }
  if (k.damping < kLeastDamping)
    Notice(fmt::format("raised the damping from {} to {}", k.damping,
                       kLeastDamping));
  if (!k.adapt_damping || !workspace.Has(prefix_ + kDampingBlob)) {
    workspace.Feed(prefix_ + kDampingBlob,
                   Tensor::Scalar(std::max(k.damping, kLeastDamping)));
  }
}

void Kfac::Notice(const std::string& text) const {
  if (options_.on_notice) options_.on_notice("K-FAC: " + text);
}

StepWriter Kfac::SideWriter(const train::Sharding& sharding) const {
  StepWriter w(workspace_, tagged_.net, sharding);
  for (int id = 0; id < w.graph.num_values(); ++id) {
    std::string& name = w.graph.names[id];
    const Value fed = w.graph.Fed(name);
    if (fed ? fed.id != id
            : name == options_.loss ||
                  std::ranges::count(options_.net.outputs, name) > 0)
      name.clear();
  }
  std::erase_if(w.graph.nodes, [](const Node& node) {
    return node.kind->schema.has_effects && node.outputs.empty();
  });
  return w;
}

Value Kfac::Damping(StepWriter& w) const {
  return w.State(prefix_ + kDampingBlob, kNumber);
}

Values Kfac::Parameters() const {
  Values values;
  for (const std::string& name : parameters_)
    values.push_back(survey_.graph.Fed(name));
  return values;
}

Values Kfac::Velocities(StepWriter& w) const {
  Values values;
  for (const std::string& name : parameters_)
    values.push_back(w.State(prefix_ + "velocity/" + name, w.TypeOf(name)));
  return values;
}

Values Kfac::Preconditioned(StepWriter& w, const Block& block,
                            const Values& gradients) const {
  Values results;
  if (!block.is_kronecker()) {
    for (size_t i = 0; i < gradients.size(); ++i) {
      const std::string& name = block.parameters[i];
      // A single element's estimate is often near 0 by chance; their mean is
      // not.
      const Value diagonal =
          w.State(prefix_ + "diagonal/" + name, w.TypeOf(name));
      results.push_back(
          w.Formula("g, d, mean, damping -> g / (d + (mean + damping))",
                    {gradients[i], diagonal, w.Op("AveragedLoss", {diagonal}),
                     w.As(Damping(w), w.TypeOf(name).dtype)}));
    }
    return results;
  }
  // The bias is the weight of one more input, which is always 1.
  const int input_axis = block.transposed;
  const std::vector<int64_t> split = {block.factors[0] - block.has_bias(), 1};
  for (size_t i = 0; i < gradients.size(); ++i) {
    const Shape shape =
        Shape{block.factors[1], block.factors[1]}.With(input_axis, split[i]);
    results.push_back(w.Op("Reshape", {gradients[i]}, {{"shape", shape}}));
  }
  Value matrix = block.has_bias()
                     ? w.Op("Concat", results, {{"axis", input_axis}})
                     : results[0];
  matrix = w.Op("MatMul", {Factor(w, block, input_axis, true), matrix});
  results = {w.Op("MatMul", {matrix, Factor(w, block, 1 - input_axis, true)})};
  if (block.has_bias())
    results = w.graph.Op("Split", results,
                         {{"axis", input_axis}, {"split", split}}, 2);
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = w.Op("ResizeLike", {results[i], gradients[i]});
  return results;
}

void Kfac::WriteUpdate(StepWriter& w) const {
  const KfacOptions& k = options_.kfac;
  LossModel model(w, survey_, blocks_);
  const Value seed =
      w.Op("CastLike", {w.Op("Reciprocal", {model.multiple()}), survey_.loss});
  Values g = w.MeansOfBatch(w.Gradients(
      survey_.loss, parameters_, w.Op("ResizeLike", {seed, survey_.loss})));
  if (options_.clip > 0) w.Clip(g, options_.clip);
  Values u;
  for (const Block& block : blocks_) {
    const auto first = g.begin() + std::ssize(u);
    for (const Value part : Preconditioned(
             w, block, Values(first, first + std::ssize(block.parameters))))
      u.push_back(part);
  }
  const Values v = Velocities(w);
  const Value rate = w.graph.Read(train::kRateBlob), ug = Dot(w, u, g);
  // Any NaN in a gradient reaches this.
  w.graph.Op("EnforceFinite", {ug}, {}, 0);

  // The change is a * u + b * v.
  Values ab;
  if (k.adapt_rate) {
    const Values ju = model.Whitened(Parameters(), u),
                 jv = model.Whitened(Parameters(), v);
    const Values c =
        w.MeansOfBatch({Dot(w, ju, ju), Dot(w, ju, jv), Dot(w, jv, jv)});
    const auto form = [&](Value curvature, const Values& x, const Values& y) {
      return w.Formula("c, damping, d -> c + damping * d",
                       {curvature, Damping(w), Dot(w, x, y)});
    };
    ab = w.graph.Op(
        "Formula",
        {form(c[0], u, u), form(c[1], u, v), form(c[2], v, v), ug, Dot(w, v, g),
         rate},
        {{"formula",
          "uu, uv, vv, ug, vg, rate -> d = uu * vv - uv * uv; plane = d > 1e-5 "
          "* uu * vv;"
          "rate * (plane ? (uv * vg - vv * ug) / d : uu > 0 ? -ug / uu : 0),"
          "rate * (plane ? (uv * ug - uu * vg) / d : 0)"}},
        2);
  } else {
    ab = w.graph.Op(
        "Formula", {rate, ug, model.outputs()},
        {{"formula",
          fmt::format(
              "rate, ug, n -> c = {} * n; c && rate * rate * ug > c ? -sqrt(c "
              "/ ug) : -rate, {}",
              k.norm_constraint, options_.momentum.value_or(0.6))}},
        2);
  }
  w.graph.Op("EnforceFinite", {w.Op("Sum", ab)}, {}, 0);
  if (k.adapt_damping) {
    w.Store(prefix_ + kLossBlob, NormalisedLoss(w, survey_.loss, model));
    w.Store(prefix_ + kSlopeBlob, w.Formula("a, ug, b, vg -> a * ug + b * vg",
                                            {ab[0], ug, ab[1], Dot(w, v, g)}));
  }
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const std::string& name = parameters_[i];
    const DType dtype = w.TypeOf(name).dtype;
    const Values next =
        w.graph.Op("Formula",
                   {w.Decayed(name, options_.weight_decay), u[i], v[i],
                    w.As(ab[0], dtype), w.As(ab[1], dtype)},
                   {{"formula",
                     "p, u, v, a, b -> change = flush(a * u + b * v); change, "
                     "p + change"}},
                   2);
    w.Store(prefix_ + "velocity/" + name, next[0]);
    w.Store(name, next[1]);
  }
}

NetDef Kfac::DampingNet(const train::Sharding& sharding) const {
  StepWriter w = SideWriter(sharding);
  LossModel model(w, survey_, blocks_);
  const Values jv = model.Whitened(Parameters(), Velocities(w));
  const Value ratio = w.Formula(
      "after, before, slope, curvature -> (after - before) / (slope + 0.5 * "
      "curvature)",
      {NormalisedLoss(w, survey_.loss, model),
       w.State(prefix_ + kLossBlob, kNumber),
       w.State(prefix_ + kSlopeBlob, kNumber),
       w.MeansOfBatch({Dot(w, jv, jv)})[0]});
  // A ratio that is NaN raises it too.
  w.Store(prefix_ + kDampingBlob,
          w.Formula(fmt::format("d, ratio -> f = {}; min(max(ratio > 0.75 ? d "
                                "* f : ratio >= 0.25 ? d : d / f, {}), {})",
                                std::pow(0.9, options_.kfac.statistics_period),
                                kLeastDamping, kMostDamping),
                    {Damping(w), ratio}));
  return w.Finish("damping", {});
}

}  // namespace doppio::kfac
