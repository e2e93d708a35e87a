// The patterns of losses. How much one counts in the total is read off the
// backward pass, so it does not matter which operators scale and sum it.

#include <algorithm>
#include <charconv>
#include <cmath>

#include "doppio/core/error.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/kfac/find_tags.h"

namespace doppio::kfac {
namespace {

struct LossTerm {
  Value value, prediction;
  std::string_view distribution;
  // The multiple of the negative log-likelihood that it is.
  double factor = 1;
  int64_t axis = -1;
  bool averaged = false;
};

// Those that have an operator of their own.
std::vector<LossTerm> FindTerms(const NetAnalysis& net) {
  const Pattern p = Any("p", [&](Value v) { return net.IsActivation(v); });
  const Pattern t =
      Any("t", [&](Value v) { return !net.depends_on_parameters[v.id]; });
  const Pattern softmax = Made("softmax", {"Softmax"}, {p});
  const Pattern patterns[] = {
      Made("loss",
           {"SquaredL2Distance", "SoftmaxWithLoss",
            "SigmoidCrossEntropyWithLogits"},
           {p, t}),
      Made("loss", {"LabelCrossEntropy", "CrossEntropy"}, {softmax, t})};

  std::vector<LossTerm> terms;
  for (const Node& node : net.graph.nodes) {
    const size_t port = node.type() == "SoftmaxWithLoss";
    if (node.outputs.size() <= port || !node.outputs[port] ||
        !net.reaches_loss[node.outputs[port].id])
      continue;
    for (const Pattern& pattern : patterns) {
      const auto match = net.matcher.At(node.outputs[port], pattern);
      if (!match) continue;
      LossTerm term = {node.outputs[port], match->at("p").operand, "normal"};
      const Shape& shape = net.shape(term.prediction);
      if (shape.rank() == 0 || shape.size() == 0) continue;
      if (match->contains("softmax")) {
        term.distribution = "categorical";
        term.axis = net.graph.nodes[match->at("softmax").node].Int("axis");
      } else if (node.type() == "SoftmaxWithLoss") {
        term.distribution = "categorical";
        term.axis = node.Int("axis");
        term.factor = node.Float("scale") / shape.First(term.axis).size();
        term.averaged = true;
      } else if (node.type() == "SigmoidCrossEntropyWithLogits") {
        term.distribution = "bernoulli";
        term.factor = 1.0 / shape[-1];
      }
      if (term.axis == shape.rank() - 1) term.axis = -1;
      terms.push_back(term);
    }
  }
  return terms;
}

// Float32 leaves 0.1 / 11 * 11 a little off.
double Rounded(double x) {
  const std::string text = fmt::format("{:.6g}", x);
  std::from_chars(text.data(), text.data() + text.size(), x);
  return x;
}

// Whether data and parameters meet on a way to the loss that passes none of
// these values. A penalty on weights alone does not count.
bool BypassesTerms(const NetAnalysis& net, const Values& terms) {
  Graph cut = net.graph;
  for (const Value term : terms)
    std::ranges::replace(cut.nodes[net.uses.producer(term)].outputs, term,
                         Value());
  const std::vector<bool> bypasses =
      Ancestors(cut, {net.loss}, Edges::kGradients);
  return std::ranges::any_of(cut.nodes, [&](const Node& node) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] && !node.InputIs(i, kNoGradient) &&
          net.IsActivation(node.inputs[i]))
        return false;
    }
    return std::ranges::any_of(node.outputs, [&](Value v) {
      return v && bypasses[v.id] && net.IsActivation(v);
    });
  });
}

}  // namespace

std::vector<NewTag> FindLosses(const NetAnalysis& net, std::string& why_not) {
  std::vector<LossTerm> terms = FindTerms(net);
  Values known;
  for (const LossTerm& term : terms) known.push_back(term.value);
  for (size_t i = 0; const double slope : net.Slopes(known))
    terms[i++].factor *= slope;
  for (const auto& [p, curvature] : FindSquares(net, known))
    terms.push_back({p, p, "normal", curvature});
  std::vector<NewTag> tags;
  Values tagged;
  for (const LossTerm& term : terms) {
    if (!(term.factor > 0)) continue;
    const bool averaged = term.averaged || net.IsAveraged(term.value);
    const double weight =
        Rounded(term.factor * (averaged ? net.shape(term.prediction)[0] : 1));
    NewTag& tag = tags.emplace_back(NewTag{
        "LossTag", {term.prediction}, {{"distribution", term.distribution}}});
    if (weight != 1) tag.args.Set({"weight", weight});
    if (!averaged) tag.args.Set({"reduction", "sum"});
    if (term.axis != -1) tag.args.Set({"axis", term.axis});
    tagged.push_back(term.value);
  }

  if (BypassesTerms(net, tagged)) tags.clear();
  if (tags.empty())
    why_not =
        "it is not a weighted sum of squared errors and "
        "cross-entropies";
  return tags;
}

}  // namespace doppio::kfac
