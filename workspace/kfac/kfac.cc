// The set-up, and the update of the parameters.

#include "doppio/workspace/kfac/kfac.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/workspace/train/probe.h"

namespace doppio::kfac {
namespace {

using train::StepWriter;

constexpr double kLeastDamping = 1e-8, kMostDamping = 1e4;
constexpr char kDampingBlob[] = "damping";
// Of the last update, for DampingNet.
constexpr char kLossBlob[] = "loss", kSlopeBlob[] = "slope";

const TensorType kNumber = {DType::kFloat64, {}};

}  // namespace

Kfac::Kfac(Workspace& workspace, const NetDef& net,
           const std::vector<std::string>& parameters, std::string prefix,
           const TrainingOptions& options)
    : workspace_(workspace),
      prefix_(std::move(prefix)),
      options_(options),
      tagged_(WithTags(net, workspace, options.loss, parameters)),
      layers_(tagged_.net, workspace, options.loss, parameters),
      reported_(layers_.blocks.size()) {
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
  for (const Block& block : layers_.blocks) {
    for (const Piece& piece : block.pieces) {
      DOPPIO_ENFORCE(!IsComplex(piece.type.dtype),
                     "K-FAC cannot train the complex parameter \"{}\"",
                     piece.parameter);
      if (piece.begin == 0) parameters_.push_back(piece.parameter);
    }
    if (!block.reason.empty())
      Notice(fmt::format("{} has a diagonal block, since {}",
                         block.pieces[0].name, block.reason));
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

std::vector<Trainer::Part> Kfac::PartsBefore(
    const train::Sharding& sharding) const {
  return {{StatisticsNet(sharding), options_.kfac.statistics_period},
          {InversesNet(), options_.kfac.inverse_period}};
}

std::vector<Trainer::Part> Kfac::PartsAfter(
    const train::Sharding& sharding) const {
  if (!options_.kfac.adapt_damping) return {};
  return {{DampingNet(sharding), options_.kfac.statistics_period}};
}

void Kfac::AfterStep(int64_t step) {
  if (train::IsDue(step, options_.kfac.inverse_period))
    ReportRaisedDamping(step);
}

void Kfac::Notice(const std::string& text) const {
  if (options_.on_notice) options_.on_notice("K-FAC: " + text);
}

StepWriter Kfac::SideWriter(const train::Sharding& sharding,
                            const NetAnalysis& analysis) const {
  StepWriter w(workspace_, tagged_.net, sharding);
  w.graph = analysis.graph;
  sharding.ShareTotals(w.graph);
  for (int id = 0; id < w.graph.num_values(); ++id) {
    std::string& name = w.graph.names[id];
    const Value fed = w.graph.Fed(name);
    const bool updates_state = fed && fed.id != id;
    const bool is_output =
        !fed && (name == options_.loss ||
                 std::ranges::count(options_.net.outputs, name) > 0);
    if (updates_state || is_output) name.clear();
  }
  train::RemoveEffects(w.graph);
  return w;
}

Value Kfac::Damping(StepWriter& w) const {
  return w.State(prefix_ + kDampingBlob, kNumber);
}

Values Kfac::Parameters() const {
  Values values;
  for (const std::string& name : parameters_)
    values.push_back(layers_.net.graph.Fed(name));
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
      const Piece& piece = block.pieces[i];
      // A single element's estimate is often near 0 by chance; their mean is
      // not.
      const Value diagonal = w.State(DiagonalName(piece), piece.type);
      results.push_back(
          w.Formula("g, d, mean, damping -> g / (d + (mean + damping))",
                    {gradients[i], diagonal, w.Op("AveragedLoss", {diagonal}),
                     w.As(Damping(w), piece.type.dtype)}));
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
  for (const int axis : {0, 1}) {
    const int side = axis != input_axis;
    const Value inverse = Factor(w, block, side, true);
    if (block.is_diagonal[side]) {
      const Value along = w.Op("ExpandDims", {inverse}, {{"dims", {1 - axis}}});
      matrix = w.Op("Mul", {matrix, along});
    } else {
      matrix = w.Op("MatMul", axis == 0 ? Values{inverse, matrix}
                                        : Values{matrix, inverse});
    }
  }
  results = {matrix};
  if (block.has_bias())
    results =
        w.Op("Split", results, {{"axis", input_axis}, {"split", split}}, 2);
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = w.Op("ResizeLike", {results[i], gradients[i]});
  return results;
}

Value ElementsOf(StepWriter& w, const Piece& piece, Value whole) {
  if (piece.name == piece.parameter) return whole;
  return w.Op("Slice", {w.Op("FlattenToVec", {whole})},
              {{"starts", {piece.begin}},
               {"ends", {piece.begin + piece.type.shape.size()}}});
}

Values Kfac::Preconditioned(StepWriter& w, const Values& gradients) const {
  std::map<std::string, Value> gradient_of;
  for (size_t i = 0; i < gradients.size(); ++i)
    gradient_of[parameters_[i]] = gradients[i];
  // By parameter, and then by the first element.
  std::map<std::string, std::map<int64_t, Value>> done;
  for (const Block& block : layers_.blocks) {
    Values own;
    for (const Piece& piece : block.pieces)
      own.push_back(ElementsOf(w, piece, gradient_of[piece.parameter]));
    own = Preconditioned(w, block, own);
    for (size_t i = 0; const Piece& piece : block.pieces)
      done[piece.parameter][piece.begin] = own[i++];
  }
  Values results;
  for (const std::string& name : parameters_) {
    Values pieces;
    for (const auto& [begin, value] : done[name]) pieces.push_back(value);
    results.push_back(
        pieces.size() == 1
            ? pieces[0]
            : w.Op("ResizeLike",
                   {w.Op("Concat", pieces, {{"axis", 0}}), gradient_of[name]}));
  }
  return results;
}

Kfac::Coefficients Kfac::AdaptedCoefficients(StepWriter& w, LossModel& model,
                                             const Values& g, const Values& u,
                                             const Values& v, Value ug) const {
  const Values ju = model.Whitened(Parameters(), u),
               jv = model.Whitened(Parameters(), v);
  const Values curvatures =
      w.MeansOfBatch({Dot(w, ju, ju), Dot(w, ju, jv), Dot(w, jv, jv)});
  // x' (C + damping I) y
  const auto damped = [&](Value curvature, const Values& x, const Values& y) {
    return w.Formula("c, damping, d -> c + damping * d",
                     {curvature, Damping(w), Dot(w, x, y)});
  };
  const Value uu = damped(curvatures[0], u, u),
              uv = damped(curvatures[1], u, v),
              vv = damped(curvatures[2], v, v), vg = Dot(w, v, g);
  // Cramer's rule. Where u and v are nearly parallel, it steps along u alone.
  const Value determinant = w.Formula(
      "uu, uv, vv -> d = uu * vv - uv * uv; d > 1e-5 * uu * vv ? d : 0",
      {uu, uv, vv});
  const Value along_u = w.Formula("uu, ug -> uu > 0 ? -ug / uu : 0", {uu, ug});
  const Value step = w.Formula(
      "d, uv, vv, ug, vg, alone -> d ? (uv * vg - vv * ug) / d : alone",
      {determinant, uv, vv, ug, vg, along_u});
  const Value momentum =
      w.Formula("d, uu, uv, ug, vg -> d ? (uv * ug - uu * vg) / d : 0",
                {determinant, uu, uv, ug, vg});
  const Value rate = w.graph.Read(train::kRateBlob);
  return {w.Op("Mul", {rate, step}), w.Op("Mul", {rate, momentum})};
}

Kfac::Coefficients Kfac::ConstrainedCoefficients(StepWriter& w,
                                                 LossModel& model,
                                                 Value ug) const {
  // Errors of 100 would take forever to mend in steps that suit errors of 1.
  const Value limit = w.Formula("c, n, variance -> c * n * variance",
                                {w.Number(options_.kfac.norm_constraint),
                                 model.outputs(), model.Variance()});
  return {
      w.Formula(
          "rate, ug, c -> c && rate * rate * ug > c ? -sqrt(c / ug) : -rate",
          {w.graph.Read(train::kRateBlob), ug, limit}),
      w.Number(options_.momentum.value_or(0.6))};
}

void Kfac::WriteUpdate(StepWriter& w) const {
  const KfacOptions& k = options_.kfac;
  LossModel model(w, layers_.net);
  const Value seed = w.Op(
      "CastLike", {w.Op("Reciprocal", {model.multiple()}), layers_.net.loss});
  Values g =
      w.MeansOfBatch(w.Gradients(layers_.net.loss, parameters_,
                                 w.Op("ResizeLike", {seed, layers_.net.loss})));
  if (options_.clip > 0) w.Clip(g, options_.clip);
  const Values u = Preconditioned(w, g);
  const Values v = Velocities(w);
  const Value ug = Dot(w, u, g);
  // Any NaN in a gradient reaches this.
  w.Op("EnforceFinite", {ug}, {}, 0);

  const auto [a, b] = k.adapt_rate ? AdaptedCoefficients(w, model, g, u, v, ug)
                                   : ConstrainedCoefficients(w, model, ug);
  w.Op("EnforceFinite", {w.Op("Sum", {a, b})}, {}, 0);
  if (k.adapt_damping) {
    w.Store(prefix_ + kLossBlob, model.Normalised());
    w.Store(prefix_ + kSlopeBlob, w.Formula("a, ug, b, vg -> a * ug + b * vg",
                                            {a, ug, b, Dot(w, v, g)}));
  }
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const std::string& name = parameters_[i];
    const DType dtype = w.TypeOf(name).dtype;
    const Value decayed = w.Decayed(name, options_.weight_decay);
    // One operator, so that it is one pass over the parameter.
    const Values change_and_sum = w.Op(
        "Formula", {decayed, u[i], v[i], w.As(a, dtype), w.As(b, dtype)},
        {{"formula", "p, u, v, a, b -> d = flush(a * u + b * v); d, p + d"}},
        2);
    w.Store(prefix_ + "velocity/" + name, change_and_sum.front());
    w.Store(name, change_and_sum.back());
  }
}

NetDef Kfac::DampingNet(const train::Sharding& sharding) const {
  StepWriter w = SideWriter(sharding, layers_.net);
  LossModel model(w, layers_.net);
  const Values jv = model.Whitened(Parameters(), Velocities(w));
  const Value actual =
      w.Op("Sub", {model.Normalised(), w.State(prefix_ + kLossBlob, kNumber)});
  const Value predicted =
      w.Formula("slope, curvature -> slope + 0.5 * curvature",
                {w.State(prefix_ + kSlopeBlob, kNumber),
                 w.MeansOfBatch({Dot(w, jv, jv)})[0]});
  const Value ratio = w.Op("Div", {actual, predicted});
  const Value factor = w.Number(std::pow(0.9, options_.kfac.statistics_period));
  // A ratio that is NaN raises it too.
  const Value adapted = w.Formula(
      "d, f, ratio -> ratio > 0.75 ? d * f : ratio >= 0.25 ? d : d / f",
      {Damping(w), factor, ratio});
  w.Store(
      prefix_ + kDampingBlob,
      w.Op("Clip", {adapted}, {{"min", kLeastDamping}, {"max", kMostDamping}}));
  return w.Finish("damping", {});
}

}  // namespace doppio::kfac
