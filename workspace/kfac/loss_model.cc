#include "doppio/workspace/kfac/loss_model.h"

#include <algorithm>

#include "doppio/core/error.h"

namespace doppio::kfac {
namespace {

bool Is(const Node& tag, std::string_view distribution) {
  return tag.Text("distribution") == distribution;
}

// A value whose first axis counts the examples.
Value BatchOf(const NetAnalysis& net) {
  const auto tag = std::ranges::find(net.graph.nodes, "LossTag", &Node::type);
  if (tag != net.graph.nodes.end()) return tag->inputs[0];
  for (const Node& node : net.graph.nodes) {
    if (IsLayerTag(node) && net.depends_on_data[node.inputs[0].id])
      return node.inputs[0];
  }
  for (int id = 0; id < net.graph.num_values(); ++id) {
    if (net.depends_on_data[id] && net.reaches_loss[id] &&
        net.shapes[id].rank() > 0)
      return {id};
  }
  return {};
}

}  // namespace

LossModel::LossModel(train::StepWriter& w, const NetAnalysis& analysis)
    : w_(w), analysis_(analysis) {
  const Value batch = BatchOf(analysis);
  examples_ =
      batch ? w.Op("AlignAt", {w.As(w.Op("Shape", {batch}, {{"axes", {0}}}),
                                    DType::kFloat64)})
            : w.Number(1);
  batch_examples_ = batch ? w.CountOfBatch(examples_) : examples_;
  Values weights;
  for (const Node& node : analysis.graph.nodes) {
    if (node.type() != "LossTag") continue;
    terms_.push_back({node, {}});
    const bool sum = node.Text("reduction") == "sum";
    weights.push_back(w.Formula(
        fmt::format("n -> {}{}", node.Float("weight"), sum ? " * n" : ""),
        {batch_examples_}));
  }
  if (weights.empty()) {
    const bool averaged = batch && analysis.IsAveraged(batch);
    weights.push_back(
        w.Formula(averaged ? "n -> 1" : "n -> n", {batch_examples_}));
  }
  multiple_ = w.Op("Max", weights);
  Values sizes = {examples_};
  const auto add_size = [&](const Node& tag) {
    sizes.push_back(w.Op(
        "AlignAt", {w.As(w.Op("Size", {tag.inputs[0]}), DType::kFloat64)}));
  };
  for (const TaggedLoss& term : terms_) add_size(term.tag);
  const auto last = std::find_if(analysis.graph.nodes.rbegin(),
                                 analysis.graph.nodes.rend(), IsLayerTag);
  if (terms_.empty() && last != analysis.graph.nodes.rend()) add_size(*last);
  outputs_ = w.Op("Div", {w.Op("Max", sizes), examples_});
  for (size_t i = 0; i < terms_.size(); ++i) {
    terms_[i].root_weight =
        w.Op("CastLike",
             {w.Formula("w, most -> sqrt(w / most)", {weights[i], multiple_}),
              terms_[i].tag.inputs[0]});
  }
}

Value LossModel::Normalised() {
  return w_.Op(
      "Div",
      {w_.As(w_.Op("AlignAt", {analysis_.loss}), DType::kFloat64), multiple_});
}

Value LossModel::Variance() {
  const auto is_normal = [](const TaggedLoss& t) {
    return Is(t.tag, "normal");
  };
  if (terms_.empty() || !std::ranges::all_of(terms_, is_normal))
    return w_.Number(1);
  return w_.Formula("loss, n -> max(1, 2 * loss / n)",
                    {Normalised(), outputs_});
}

Value LossModel::Rows(const TaggedLoss& term, Value x) {
  return w_.Op("Flatten", {x}, {{"axis", term.tag.Int("axis")}});
}

Value LossModel::Seed(const TaggedLoss& term, CurvatureEstimate estimate,
                      int64_t column) {
  const Value z = term.tag.inputs[0];
  const auto noise = [&](std::string_view type) {
    return w_.Op("CastLike", {w_.NoiseOfBatch(type, z), z});
  };
  const bool categorical = Is(term.tag, "categorical");
  const Value p =
      categorical ? w_.Op("Softmax", {Rows(term, z)}) : w_.Op("Sigmoid", {z});
  Value seed;
  if (estimate == CurvatureEstimate::kSampled) {
    // The gradient at a target drawn from the prediction.
    if (categorical) {
      const Value gumbel =
          w_.Formula("z, u -> z - log(-log(u))",
                     {Rows(term, z), Rows(term, noise("UniformFill"))});
      const Value drawn = w_.Op("ArgMax", {gumbel}, {{"axis", 1}});
      const Value ones = w_.Op("FillLike", {RowSums(p)}, {{"value", 1.0}});
      seed = w_.Op("Sub", {p, w_.Op("PickLabelsGradient", {ones, drawn, p})});
    } else {
      seed = Is(term.tag, "normal")
                 ? noise("GaussianFill")
                 : w_.Formula("p, u -> p - (u < p)", {p, noise("UniformFill")});
    }
  } else {
    // B times random signs, or times one column of the identity.
    if (estimate == CurvatureEstimate::kExact) {
      const Shape example = analysis_.shape(z).From(1);
      std::vector<double> unit(example.size());
      unit[column] = 1;
      seed = w_.Op(
          "ExpandLike",
          {w_.Op("CastLike", {w_.Op("GivenTensorFill", {},
                                    {{"shape", example}, {"values", unit}}),
                              z}),
           z});
    } else {
      seed = w_.Formula("u -> u < 0.5 ? -1 : 1", {noise("UniformFill")});
    }
    if (categorical) {
      const Value scaled =
          w_.Formula("p, e -> sqrt(p) * e", {p, Rows(term, seed)});
      seed =
          w_.Formula("p, e, sum -> e - p * sum", {p, scaled, RowSums(scaled)});
    } else if (Is(term.tag, "bernoulli")) {
      seed = w_.Formula("p, e -> sqrt(p * (1 - p)) * e", {p, seed});
    }
  }
  return w_.Op("Mul", {w_.Op("ResizeLike", {seed, z}), term.root_weight});
}

void LossModel::ForEachPass(
    CurvatureEstimate estimate,
    const std::function<void(const Values&, const Values&)>& pass) {
  if (estimate == CurvatureEstimate::kEmpirical) {
    const Value seed = w_.Op(
        "CastLike", {w_.Op("Div", {examples_, multiple_}), analysis_.loss});
    return pass({analysis_.loss},
                {w_.Op("ResizeLike", {seed, analysis_.loss})});
  }
  Values predictions, seeds;
  for (const TaggedLoss& term : terms_) {
    const Value z = term.tag.inputs[0];
    if (estimate != CurvatureEstimate::kExact) {
      predictions.push_back(z);
      seeds.push_back(Seed(term, estimate, 0));
      continue;
    }
    constexpr int64_t kMostPasses = 1024;
    const int64_t outputs = analysis_.shape(z).From(1).size();
    DOPPIO_ENFORCE(outputs <= kMostPasses,
                   "exact curvature takes a backward pass for each of {} "
                   "outputs; the limit is {}",
                   outputs, kMostPasses);
    for (int64_t column = 0; column < outputs; ++column)
      pass({z}, {Seed(term, estimate, column)});
  }
  if (!predictions.empty()) pass(predictions, seeds);
}

Values LossModel::Whitened(const Values& parameters, const Values& direction) {
  Values predictions;
  for (const TaggedLoss& term : terms_)
    predictions.push_back(term.tag.inputs[0]);
  const Values pushed =
      DifferentiateForward(w_.graph, predictions, parameters, direction);

  Values whitened;
  for (size_t i = 0; i < terms_.size(); ++i) {
    const TaggedLoss& term = terms_[i];
    Value v = pushed[i] ? pushed[i] : w_.Op("FillLike", {predictions[i]});
    if (Is(term.tag, "categorical")) {
      const Value p = w_.Op("Softmax", {Rows(term, predictions[i])});
      v = Rows(term, v);
      v = w_.Formula("p, v, mean -> sqrt(p) * (v - mean)",
                     {p, v, RowSums(w_.Op("Mul", {p, v}))});
    } else if (Is(term.tag, "bernoulli")) {
      v = w_.Formula("z, v -> sqrt(sigmoid(z) * sigmoid(-z)) * v",
                     {predictions[i], v});
    }
    whitened.push_back(
        w_.Formula("v, root, n -> v * (root / sqrt(n))",
                   {v, term.root_weight, w_.Op("CastLike", {examples_, v})}));
  }
  return whitened;
}

Value Dot(train::StepWriter& w, const Values& a, const Values& b) {
  Values sums;
  for (size_t i = 0; i < a.size(); ++i) {
    sums.push_back(w.As(w.Op("SumElements", {w.Op("Mul", {a[i], b[i]})}),
                        DType::kFloat64));
  }
  return w.Op("Sum", sums);
}

}  // namespace doppio::kfac
