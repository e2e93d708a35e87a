// Finds LayerNorm, RMSNorm and GroupNorm where a net spells them out.
//
// Exporters order the arithmetic in many ways, so it is not matched step by
// step. It is evaluated at a few points, and compared with the definition.
// That decides the matter, because only sums, products and powers are allowed.

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "doppio/core/internal/log.h"
#include "doppio/workspace/passes/passes.h"
#include "doppio/workspace/passes/spelling.h"

namespace doppio::passes {
namespace {

// A sum or a mean over the axes from `first` to before `end`.
struct Statistic {
  static std::optional<Statistic> Of(const Rewriter& graph, int n) {
    const Node& node = graph.node(n);
    const bool is_sum = node.type() == "ReduceSum";
    if ((!is_sum && node.type() != "ReduceMean") || !graph.Computes(n))
      return std::nullopt;
    std::vector<int64_t> axes =
        AxesArgument(node, graph.pattern(node.inputs[0]).rank);
    std::ranges::sort(axes);
    if (axes.empty() || axes.back() - axes[0] + 1 != std::ssize(axes))
      return std::nullopt;
    return Statistic{node.outputs[0], axes[0], axes.back() + 1, is_sum};
  }

  int64_t TermsIn(const Shape& x) const {
    return x.First(end).From(first).size();
  }

  Value value;
  int64_t first = 0, end = 0;
  bool is_sum = false;
};

// An element, its mean, the mean of what is squared, the scale and the bias.
struct Probe {
  double variance(bool is_centered) const {
    return is_centered ? power : power - mean * mean;
  }

  double x, mean, power, scale = 1, bias = 0;
};

// The arithmetic that leads from x and its statistics to one value.
class Arithmetic {
 public:
  Arithmetic(Rewriter& graph, Value x, const Statistic& mean,
             const Statistic& power, Value root)
      : graph_(graph), x_(x), mean_(mean), power_(power), root_(root) {
    Classify(root, 0);
  }

  // The values that come from elsewhere and are not single numbers.
  const Values& parameters() const { return parameters_; }

  // To within the rounding of the net's constants, such as 1 / n.
  bool AreClose(double a, double b) const {
    const bool is_single = graph_.pattern(x_).dtype == DType::kFloat32;
    return std::abs(a - b) <= (is_single ? 3e-7 : 1e-12) * std::abs(b);
  }

  // NaN if it takes anything that is not allowed.
  double At(const Probe& probe, int64_t terms, Value scale = {}) {
    std::map<int, double> known = {
        {x_.id, probe.x},
        {mean_.value.id, probe.mean * (mean_.is_sum ? terms : 1)},
        {power_.value.id, probe.power * (power_.is_sum ? terms : 1)}};
    for (const Value parameter : parameters_)
      known[parameter.id] = parameter == scale ? probe.scale : probe.bias;
    for (const auto& [value, operands, is_formula] : steps_) {
      std::vector<double> numbers;
      for (const Value v : operands) {
        numbers.push_back(known.contains(v.id)
                              ? known[v.id]
                              : graph_.NumberOf(v).value_or(NAN));
      }
      known[value.id] =
          is_formula ? Evaluate(value, numbers, probe) : numbers[0];
    }
    return known.contains(root_.id) ? known[root_.id] : NAN;
  }

  // Whether each element meets its own statistics and parameters.
  bool BroadcastsRightly() {
    return graph_.Holds([steps = steps_, kinds = kinds_, x = x_, root = root_,
                         over = power_](const Extents& e) {
      const Shape& whole = e[x];
      Shape kept = whole, along = whole;
      for (int axis = 0; axis < whole.rank(); ++axis) {
        Shape& other = axis >= over.first && axis < over.end ? kept : along;
        other = other.With(axis, 1);
      }
      const auto is_aligned = [&](Value v) {
        const unsigned kind = kinds.at(v.id);
        if (kind == kOther) return e[v].size() == 1 || AlignsWith(e[v], along);
        return AlignsWith(e[v], whole) ||
               (kind == kOfStatistics && AlignsWith(e[v], kept));
      };
      const auto fits = [&](const Step& step) {
        const auto is_alike = [&](Value v) {
          return kinds.at(v.id) == kOther ? e[v].size() == 1
                 : step.is_formula        ? e[v] == e[step.value]
                                          : e[v].size() == kept.size();
        };
        if (kinds.at(step.value.id) == kOfStatistics &&
            e[step.value].size() == kept.size() &&
            std::ranges::all_of(step.operands, is_alike))
          return true;
        return is_aligned(step.value) &&
               std::ranges::all_of(step.operands, is_aligned);
      };
      return e[root] == whole && std::ranges::all_of(steps, fits);
    });
  }

 private:
  enum Kind : unsigned { kOther = 0, kOfElements = 1, kOfStatistics = 2 };
  // A Formula, or else a view or a broadcast.
  struct Step {
    Value value;
    Values operands;
    bool is_formula;
  };

  unsigned Classify(Value value, int depth) {
    constexpr int kDeepest = 16;
    if (kinds_.contains(value.id)) return kinds_[value.id];
    if (value == x_) return kinds_[value.id] = kOfElements;
    if (value == mean_.value || value == power_.value)
      return kinds_[value.id] = kOfStatistics;
    const int n = graph_.uses().producer(value);
    Step step = {value, {}, false};
    if (n >= 0 && depth < kDeepest && !graph_.pattern(value).is_constant) {
      step.is_formula =
          graph_.ExpressionOf(n) && graph_.node(n).outputs.size() == 1;
      const Value same = Viewed(graph_, value) ? Viewed(graph_, value)
                                               : Expanded(graph_, value);
      if (step.is_formula) step.operands = graph_.node(n).inputs;
      if (same) step.operands = {same};
    }
    unsigned kind = kOther;
    for (const Value operand : step.operands)
      kind |= Classify(operand, depth + 1);
    if (kind == kOther) return kinds_[value.id] = kOther;
    for (const Value v : step.operands) {
      if (kinds_[v.id] == kOther && graph_.pattern(v).long_axes != 0 &&
          std::ranges::count(parameters_, v) == 0)
        parameters_.push_back(v);
    }
    steps_.push_back(std::move(step));
    return kinds_[value.id] = kind;
  }

  double Evaluate(Value value, std::vector<double> terms, const Probe& probe) {
    using enum kernels::Function;
    const kernels::Expression& e =
        *graph_.ExpressionOf(graph_.uses().producer(value));
    // A variance that may round to below 0 is often clipped there.
    const auto clipped = [&](double v, double least) {
      return least == 0 && AreClose(v, probe.variance(false)) ? v : NAN;
    };
    for (int i = e.num_inputs(); i < e.size(); ++i) {
      const double a = terms[e[i].slots[0]], b = terms[e[i].slots[1]];
      terms.push_back([&]() -> double {
        switch (e[i].function) {  // clang-format off
          case kConstant: return e[i].constant;
          case kAdd: return a + b;
          case kSub: return a - b;
          case kMul: return a * b;
          case kDiv: return a / b;
          case kNeg: return -a;
          case kSqrt: return std::sqrt(a);
          case kPow: return std::isnan(a + b) ? NAN : std::pow(a, b);
          case kRelu: return clipped(a, 0);
          case kMax: return b == 0 ? clipped(a, b) : clipped(b, a);
          default: return NAN;
        }  // clang-format on
      }());
    }
    return terms[e.results[0]];
  }

  Rewriter& graph_;
  Value x_;
  Statistic mean_, power_;
  Value root_;
  std::map<int, unsigned> kinds_;  // By value.
  std::vector<Step> steps_;        // Each after those that it reads.
  Values parameters_;
};

constexpr Probe kProbes[] = {{1.3, 0.4, 0.9, 1.7, 0.6},
                             {-0.7, 0.55, 2.3, -0.8, 1.9},
                             {0.35, -1.1, 1.6, 2.9, -0.3}};

class NormMatch {
 public:
  // `power` is the mean of `squares`.
  NormMatch(Rewriter& graph, const Statistic& power, Value squares)
      : graph_(graph), power_(power), squares_(squares) {}

  bool Fuse(Value x) {
    x_ = x;
    mean_ = {};
    for (const auto [user, input] : graph_.uses().UsesOf(x)) {
      const std::optional<Statistic> mean = Statistic::Of(graph_, user);
      if (mean && mean->first == power_.first && mean->end == power_.end)
        mean_ = *mean;
    }
    // A sum is divided by a number that must be the count of its terms.
    if (power_.is_sum || mean_.is_sum) {
      terms_ = graph_.Measure([x, over = power_](const Extents& e) {
        return e[x].rank() >= over.end ? over.TermsIn(e[x]) : 0;
      });
    }
    if (!SquaresElements()) return false;
    const Values ends = Ends();
    return std::any_of(ends.rbegin(), ends.rend(),
                       [&](Value y) { return FuseUpTo(y); });
  }

 private:
  bool SquaresElements() {
    Arithmetic squares(graph_, x_, mean_, power_, squares_);
    const auto squares_less = [&](double share) {
      return std::ranges::all_of(kProbes, [&](const Probe& p) {
        return squares.AreClose(squares.At(p, terms_),
                                std::pow(p.x - share * p.mean, 2));
      });
    };
    is_centered_ = squares_less(1);
    return squares.parameters().empty() && (is_centered_ || squares_less(0)) &&
           squares.BroadcastsRightly();
  }

  // The values through which all use of the power passes, from the first on.
  Values Ends() {
    constexpr int kLongest = 20;
    Values ends;
    std::set<int> waiting;
    Value value = power_.value;
    for (int count = 0; count < kLongest && !graph_.is_result(value); ++count) {
      for (const auto [user, input] : graph_.uses().UsesOf(value)) {
        if (graph_.node(user).Reads(input)) waiting.insert(user);
      }
      if (waiting.empty()) break;
      const int n = waiting.extract(waiting.begin()).value();
      if (n >= graph_.num_nodes() || graph_.node(n).outputs.size() != 1) break;
      value = graph_.node(n).outputs[0];
      if (!value || !(graph_.ExpressionOf(n) || Viewed(graph_, value) ||
                      Expanded(graph_, value)))
        break;
      if (waiting.empty() && graph_.ExpressionOf(n)) ends.push_back(value);
    }
    return ends;
  }

  bool Normalizes(Arithmetic& y, double epsilon, bool centers, Value scale,
                  Value bias) const {
    // At the second size, it shows where epsilon is added.
    for (const double size : {1.0, epsilon > 0 ? std::sqrt(epsilon) : 1e-6}) {
      for (Probe p : kProbes) {
        p = {p.x * size, p.mean * size, p.power * size * size,
             scale ? p.scale : 1, bias ? p.bias : 0};
        const double unit =
            (p.x - centers * p.mean) /
            std::sqrt(p.variance(is_centered_ || !centers) + epsilon);
        if (!y.AreClose(y.At(p, terms_, scale), unit * p.scale + p.bias))
          return false;
      }
    }
    return true;
  }

  bool FuseUpTo(Value end) {
    Arithmetic y(graph_, x_, mean_, power_, end);
    Values parameters = y.parameters();
    if (parameters.size() > 2) return false;
    parameters.resize(2);
    for (const int i : {0, 1}) {
      const Value scale = parameters[i], bias = parameters[1 - i];
      const double epsilon = std::pow(y.At({1, 0, 0}, terms_, scale), -2);
      if (!std::isfinite(epsilon)) continue;
      const bool centers = Normalizes(y, epsilon, true, scale, bias);
      if (!centers &&
          (is_centered_ || !Normalizes(y, epsilon, false, scale, bias)))
        continue;
      if (!y.BroadcastsRightly()) return false;
      const int n = graph_.uses().producer(end);
      DOPPIO_LOG("{} ends a normalisation",
                 graph_.graph().Place(graph_.node(n)));
      graph_.MoveTo(n);
      graph_.Erase(n);
      graph_.Add({graph_.graph().registry->Find("FusedNorm"),
                  {x_, scale, bias},
                  {end},
                  {{"axis", power_.first},
                   {"end", power_.end},
                   {"epsilon", epsilon},
                   {"centers", centers}},
                  graph_.node(n).origin});
      return true;
    }
    return false;
  }

  Rewriter& graph_;
  Statistic power_, mean_;
  Value squares_, x_;
  int64_t terms_ = 1;
  bool is_centered_ = false;  // Whether the mean is taken off before squaring.
};

// x is one or two formulas before the squares.
void FuseLayerNorm(Rewriter& graph, int n, const Statistic& power) {
  const auto operands_of = [&](Value value) {
    const int producer = graph.uses().producer(value);
    Values operands;
    if (producer >= 0 && graph.ExpressionOf(producer))
      operands = graph.node(producer).inputs;
    std::erase_if(operands, [&](Value v) {
      return !graph.pattern(v).SameShape(graph.pattern(value));
    });
    operands.erase(std::unique(operands.begin(), operands.end()),
                   operands.end());
    return operands;
  };
  const Value squares = graph.node(n).inputs[0];
  NormMatch match(graph, power, squares);
  for (const Value operand : operands_of(squares)) {
    for (const Value x : operands_of(operand)) {
      if (match.Fuse(x)) return;
    }
    if (match.Fuse(operand)) return;
  }
}

// PyTorch writes GroupNorm as an InstanceNorm of x with a channel for each
// group, and then scales and shifts the true channels.
void FuseGroupNorm(Rewriter& graph, int n) {
  const Node node = graph.node(n);
  const Value x = Viewed(graph, node.inputs[0]);
  const int view = graph.SoleReader(node.outputs[0]);
  if (!x || view < 0 || graph.node(view).outputs.empty() ||
      node.Text("order") != "NCHW" ||
      std::ranges::count(node.outputs, Value()) + 1 != std::ssize(node.outputs))
    return;
  const Value unit = graph.node(view).outputs[0];
  if (!unit || Viewed(graph, unit) != node.outputs[0]) return;
  const int product = graph.SoleReader(unit);
  const Value scale =
      OtherOperand(graph, product, kernels::Function::kMul, unit);
  if (!scale) return;
  const Value scaled = graph.node(product).outputs[0];
  const int sum = graph.SoleReader(scaled);
  const Value bias = OtherOperand(graph, sum, kernels::Function::kAdd, scaled);
  if (!bias) return;
  const auto ones = graph.ElementsOf(node.inputs[1]),
             zeros = graph.ElementsOf(node.inputs[2]);
  const int64_t groups = ones ? std::ssize(*ones) : 0;
  const Value y = graph.node(sum).outputs[0];
  if (groups == 0 || std::ranges::count(*ones, 1) != groups || !zeros ||
      std::ranges::count(*zeros, 0) != groups ||
      !graph.Holds([=, grouped = node.inputs[0]](const Extents& e) {
        if (e[x].rank() < 2) return false;
        Shape along = e[x];
        for (int axis = 0; axis < along.rank(); ++axis)
          along = along.With(axis, axis == 1 ? along[1] : 1);
        return e[unit] == e[x] && e[y] == e[x] && e[grouped][0] == e[x][0] &&
               e[x][1] % groups == 0 && AlignsWith(e[scale], along) &&
               AlignsWith(e[bias], along);
      }))
    return;
  graph.LogFusion(n, sum);
  graph.MoveTo(sum);
  graph.Erase(sum);
  graph.Add({graph.graph().registry->Find("GroupNorm"),
             {x, scale, bias},
             {y},
             node.args.With({"group", groups}),
             node.origin});
}

}  // namespace

void RecognizeNormalizations(Rewriter& graph) {
  if (!graph.graph().registry->Find("FusedNorm")) return;
  graph.ForEachNode([&](int n) {
    const Node& node = graph.node(n);
    if (node.type() == "InstanceNorm" && node.outputs[0] && graph.IsOnCpu(n))
      return FuseGroupNorm(graph, n);
    const std::optional<Statistic> power = Statistic::Of(graph, n);
    if (!power || !graph.IsOnCpu(n)) return;
    const DType type = graph.pattern(power->value).dtype;
    if (IsFloat(type) && !IsComplex(type)) FuseLayerNorm(graph, n, *power);
  });
}

}  // namespace doppio::passes
