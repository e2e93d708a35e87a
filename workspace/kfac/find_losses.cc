// The patterns of losses. How much one counts in the total is read off the
// backward pass, so it does not matter which operators scale and sum it.

#include <algorithm>
#include <charconv>
#include <cmath>

#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/kfac/find_tags.h"
#include "doppio/workspace/train/probe.h"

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

// For an operator that may square its first input: whether it does.
bool IsSquare(const Node& node) {
  if (node.type() == "Pow")
    return node.FindArg("exponent") && node.Float("exponent") == 2;
  return node.type() != "Mul" || node.inputs[0] == node.inputs[1];
}

std::vector<LossTerm> FindTerms(const NetAnalysis& net) {
  const Pattern p = Any("p", [&](Value v) { return net.IsActivation(v); });
  const Pattern t =
      Any("t", [&](Value v) { return !net.depends_on_parameters[v.id]; });
  const Pattern softmax = Made("softmax", {"Softmax"}, {p});
  const std::vector<std::string> squares = {"Sqr", "Pow", "SumSqrElements",
                                            "Mul"};
  const Pattern patterns[] = {
      Made("loss",
           {"SquaredL2Distance", "SoftmaxWithLoss",
            "SigmoidCrossEntropyWithLogits"},
           {p, t}),
      Made("loss", {"LabelCrossEntropy", "CrossEntropy"}, {softmax, t}),
      Made("loss", squares, {Made("error", {"Sub"}, {p, t})}),
      Made("loss", squares, {Made("error", {"Sub"}, {t, p})})};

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
      if (match->contains("error")) {
        if (!IsSquare(node)) continue;
        term.averaged = HasFlag(node, "average");
        term.factor = 2.0 * net.shape(node.inputs[0]).size() / shape.size() /
                      (term.averaged ? net.shape(node.inputs[0]).size() : 1);
      } else if (match->contains("softmax")) {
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

// The loss's derivative by each term, or 0 where it varies within the term.
std::vector<double> Slopes(const NetAnalysis& net,
                           const std::vector<LossTerm>& terms) {
  Graph graph = net.graph;
  Values values;
  for (const LossTerm& term : terms) values.push_back(term.value);
  Values gradients = Differentiate(graph, {net.loss}, {}, values);
  for (size_t i = 0; i < terms.size(); ++i) {
    if (!gradients[i]) gradients[i] = graph.Op("FillLike", {values[i]});
  }
  std::vector<double> slopes;
  for (const Tensor& gradient :
       train::Evaluate(std::move(graph), net.workspace, gradients)) {
    const std::vector<double> all =
        gradient.Cast(DType::kFloat64).ToVector<double>();
    const bool uniform = std::ranges::all_of(
        all, [&](double x) { return std::abs(x - all[0]) <= 1e-5 * all[0]; });
    slopes.push_back(uniform ? all[0] : 0);
  }
  return slopes;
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
  const std::vector<LossTerm> terms = FindTerms(net);
  const std::vector<double> slopes =
      terms.empty() ? std::vector<double>() : Slopes(net, terms);
  std::vector<NewTag> tags;
  Values tagged;
  for (size_t i = 0; i < terms.size(); ++i) {
    const LossTerm& term = terms[i];
    if (!(slopes[i] * term.factor > 0)) continue;
    const bool averaged = term.averaged || net.IsAveraged(term.value);
    const double weight =
        Rounded(slopes[i] * term.factor *
                (averaged ? net.shape(term.prediction)[0] : 1));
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
        "it is not an evenly weighted sum of squared errors and "
        "cross-entropies";
  return tags;
}

}  // namespace doppio::kfac
