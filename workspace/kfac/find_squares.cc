// Squared errors have too many spellings for patterns. So this goes back from
// the loss, as far as that is linear, and tries each value on the way: the loss
// is quadratic in p if its gradient changes by c[i] p[i] from 0 to any p.

#include <algorithm>
#include <cmath>
#include <optional>
#include <ranges>

#include "doppio/core/error.h"
#include "doppio/core/random.h"
#include "doppio/workspace/kfac/find_tags.h"
#include "doppio/workspace/train/probe.h"
#include "doppio/workspace/train/row_totals.h"

namespace doppio::kfac {
namespace {

constexpr char kPointBlob[] = "doppio/point";

class SquareFinder {
 public:
  SquareFinder(const NetAnalysis& net, const Values& known)
      : net_(net), known_(known) {}

  std::vector<SquaredError> Find() {
    Values totals;
    for (const Node& node : net_.graph.nodes) {
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        if (node.outputs[i] && IsTotal(node, i))
          totals.push_back(node.outputs[i]);
      }
    }
    const std::vector<bool> follows_total =
        Descendants(net_.graph, totals, Edges::kGradients);
    std::vector<bool> reached(net_.graph.num_values());
    reached[net_.loss.id] = true;
    std::vector<SquaredError> squares;
    for (const Node& node : std::views::reverse(net_.graph.nodes)) {
      for (const Value p : node.outputs) {
        if (!p || !reached[p.id] || !net_.IsActivation(p) ||
            net_.shape(p).size() == 0 || std::ranges::count(known_, p) > 0)
          continue;
        if (std::ranges::count(totals, p) > 0) totals_.push_back(p);
        // What follows the totals, such as a root, only scales them.
        const bool is_number =
            net_.shape(p).rank() == 0 ||
            (net_.shape(p).size() == 1 && follows_total[p.id]);
        const std::optional<double> c = is_number ? 0 : Curvature(p);
        if (c > 0) squares.push_back({p, *c});
        for (size_t i = 0; c == 0 && i < node.inputs.size(); ++i) {
          if (node.inputs[i] && !node.InputIs(i, kNoGradient))
            reached[node.inputs[i].id] = true;
        }
      }
    }
    return squares;
  }

 private:
  // Whether it makes one number of many.
  bool IsTotal(const Node& node, size_t output) const {
    const Shape& shape = net_.shape(node.outputs[output]);
    return shape.size() == 1 && !node.inputs.empty() && node.inputs[0] &&
           net_.shape(node.inputs[0]).size() > 1 &&
           (shape.rank() == 0 ||
            train::AggregationOf(node, output).kind != Aggregation::kOther);
  }

  // The graph with kPointBlob in place of p, and no gradient through known
  // terms.
  Graph CutAt(Value p) const {
    Graph graph = net_.graph;
    graph.nodes.clear();
    for (const Node& node : net_.graph.nodes) {
      const size_t place = graph.nodes.size();
      graph.nodes.push_back(node);
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        const Value output = node.outputs[i];
        if (output != p && std::ranges::count(known_, output) == 0) continue;
        const Value own = graph.nodes[place].outputs[i] = graph.NewValue();
        if (output == p) {
          graph.Op("CastLike", {graph.Read(kPointBlob), own});
        } else {
          graph.Op("StopGradient", {own});
        }
        graph.nodes.back().outputs = {output};
      }
    }
    return graph;
  }

  // By p, with the slopes of the totals held fixed.
  std::vector<std::vector<double>> GradientsAt(
      Value p, const std::vector<Tensor>& points) const {
    Graph graph = CutAt(p);
    Values seeds;
    for (const double slope : net_.Slopes(totals_)) {
      seeds.push_back(
          graph.Op("FillLike", {totals_[seeds.size()]}, {{"value", slope}}));
    }
    const Value gradient = Differentiate(
        graph, totals_.empty() ? Values{net_.loss} : totals_, seeds, {p})[0];
    DOPPIO_ENFORCE(gradient, "the totals do not depend on it");
    Workspace child(&net_.workspace);
    std::vector<std::vector<double>> gradients;
    for (const Tensor& point : points) {
      child.Feed(kPointBlob, point);
      gradients.push_back(train::Evaluate(graph, child, {gradient})[0]
                              .Cast(DType::kFloat64)
                              .ToVector<double>());
    }
    return gradients;
  }

  // The mean of c. It is 0 if the loss is linear, and none if it is neither.
  std::optional<double> Curvature(Value p) const {
    std::vector<Tensor> points(3,
                               Tensor::Zeros(DType::kFloat64, net_.shape(p)));
    // Far, so that large targets do not round the change away, and far apart,
    // so that no other function passes.
    for (const int k : {1, 2}) {
      for (uint64_t i = 0; double& x : points[k].values<double>())
        x = std::ldexp(Random(k).Bits(i++) & 1 ? 1 : -1, 10 * k + 4);
    }
    std::vector<std::vector<double>> g;
    try {
      g = GradientsAt(p, points);
    } catch (const Error&) {
      return std::nullopt;  // No square refuses a point.
    }
    double sum = 0;
    for (size_t i = 0; i < g[0].size(); ++i) {
      const auto c = [&](int k) {
        return (g[k][i] - g[0][i]) / points[k].data<double>()[i];
      };
      if (!(std::abs(c(1) - c(2)) <= 1e-2 * c(2))) return std::nullopt;
      sum += c(2);
    }
    return sum / std::ssize(g[0]);
  }

  const NetAnalysis& net_;
  const Values& known_;
  Values totals_;  // Those that have been passed.
};

}  // namespace

std::vector<SquaredError> FindSquares(const NetAnalysis& net,
                                      const Values& known) {
  return SquareFinder(net, known).Find();
}

}  // namespace doppio::kfac
