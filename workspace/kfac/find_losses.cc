// The patterns of losses. How much one counts in the total is read off the
// backward pass, so it does not matter which operators scale and sum it.

#include <algorithm>
#include <charconv>
#include <cmath>

#include "doppio/workspace/kfac/survey.h"

namespace doppio::kfac {
namespace {

struct Term {
  Value value, prediction;
  std::string_view distribution;
  // The multiple of the negative log-likelihood that it is.
  double factor = 1;
  int64_t axis = -1;
  bool averaged = false;
};

std::vector<Term> FindTerms(const Survey& s) {
  const Pattern p =
      Any("p", [&](Value v) { return s.varies[v.id] && s.sees_data[v.id]; });
  const Pattern t = Any("t", [&](Value v) { return !s.varies[v.id]; });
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

  std::vector<Term> terms;
  for (const Node& node : s.graph.nodes) {
    const size_t port = node.type() == "SoftmaxWithLoss";
    if (node.outputs.size() <= port || !node.outputs[port] ||
        !s.matters[node.outputs[port].id])
      continue;
    for (const Pattern& pattern : patterns) {
      const auto match = s.matcher.At(node.outputs[port], pattern);
      if (!match) continue;
      Term term = {node.outputs[port], match->at("p").operand, "normal"};
      const Shape& shape = s.shape(term.prediction);
      if (shape.rank() == 0 || shape.size() == 0) continue;
      if (match->contains("error")) {
        if ((node.type() == "Pow" && FloatArgument(node, "exponent", 0) != 2) ||
            (node.type() == "Mul" && node.inputs[0] != node.inputs[1])) {
          continue;
        }
        term.averaged = IntArgument(node, "average", 0);
        term.factor = 2.0 * s.shape(node.inputs[0]).size() / shape.size() /
                      (term.averaged ? s.shape(node.inputs[0]).size() : 1);
      } else if (match->contains("softmax")) {
        term.distribution = "categorical";
        term.axis =
            IntArgument(s.graph.nodes[match->at("softmax").node], "axis", 1);
      } else if (node.type() == "SoftmaxWithLoss") {
        term.distribution = "categorical";
        term.axis = IntArgument(node, "axis", 1);
        term.factor =
            FloatArgument(node, "scale", 1) / shape.First(term.axis).size();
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
std::vector<double> Slopes(const Survey& s, const std::vector<Term>& terms) {
  Graph graph = s.graph;
  Values values;
  for (const Term& term : terms) values.push_back(term.value);
  Values gradients = Differentiate(graph, {s.loss}, {}, values);
  for (size_t i = 0; i < terms.size(); ++i) {
    if (!gradients[i]) gradients[i] = graph.Op("FillLike", {values[i]});
  }
  std::vector<double> slopes;
  for (const Tensor& gradient :
       Evaluate(std::move(graph), s.workspace, gradients)) {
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

}  // namespace

bool IsAveraged(const Graph& graph, const std::vector<Shape>& shapes,
                Value from, Value loss) {
  enum Way : uint8_t { kNone, kSummed, kAveraged };
  std::vector<Way> ways(graph.num_values());
  ways[from.id] = kSummed;
  for (const Node& node : graph.nodes) {
    Way way = kNone;
    for (const Value input : node.inputs)
      way = std::max(way, input ? ways[input.id] : kNone);
    if (way == kNone) continue;
    const std::string& type = node.type();
    const bool averages =
        type == "AveragedLoss" || type == "SoftmaxWithLoss" ||
        IntArgument(node, "average", 0) ||
        (type.starts_with("Reduce") && type.ends_with("Mean"));
    for (const Value output : node.outputs) {
      if (!output) continue;
      const Shape &in = shapes[node.inputs[0].id], &out = shapes[output.id];
      const bool drops_examples =
          in.rank() > 0 && (out.rank() == 0 || out[0] != in[0]);
      ways[output.id] = averages && drops_examples ? kAveraged : way;
    }
  }
  return ways[loss.id] == kAveraged;
}

std::vector<NewTag> FindLosses(const Survey& s, std::string& why_not) {
  const std::vector<Term> terms = FindTerms(s);
  const std::vector<double> slopes =
      terms.empty() ? std::vector<double>() : Slopes(s, terms);
  std::vector<NewTag> tags;
  // By value: whether it reaches the loss other than through a term that is
  // tagged.
  std::vector<bool> loose(s.graph.num_values()), tagged(loose.size());
  for (size_t i = 0; i < terms.size(); ++i) {
    const Term& term = terms[i];
    if (!(slopes[i] * term.factor > 0)) continue;
    const bool averaged =
        term.averaged || IsAveraged(s.graph, s.shapes, term.value, s.loss);
    const double weight = Rounded(slopes[i] * term.factor *
                                  (averaged ? s.shape(term.prediction)[0] : 1));
    NewTag& tag = tags.emplace_back(NewTag{
        "LossTag", {term.prediction}, {{"distribution", term.distribution}}});
    if (weight != 1) tag.args.Set({"weight", weight});
    if (!averaged) tag.args.Set({"reduction", "sum"});
    if (term.axis != -1) tag.args.Set({"axis", term.axis});
    tagged[term.value.id] = true;
  }

  // Data and parameters must not meet on a loose way; a penalty on weights may.
  loose[s.loss.id] = !tagged[s.loss.id];
  for (size_t n = s.graph.nodes.size(); n-- > 0;) {
    const Node& node = s.graph.nodes[n];
    if (std::ranges::none_of(node.outputs, [&](Value v) {
          return v && loose[v.id] && s.varies[v.id] && s.sees_data[v.id];
        })) {
      continue;
    }
    bool inherits = false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value input = node.inputs[i];
      if (!input || node.kind->schema.input(i).Is(kNoGradient)) continue;
      inherits |= s.varies[input.id] && s.sees_data[input.id];
      loose[input.id] = !tagged[input.id];
    }
    if (!inherits) tags.clear();
  }
  if (tags.empty())
    why_not =
        "it is not an evenly weighted sum of squared errors and "
        "cross-entropies";
  return tags;
}

}  // namespace doppio::kfac
