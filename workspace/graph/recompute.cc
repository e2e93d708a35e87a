#include "doppio/workspace/graph/recompute.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include "doppio/workspace/graph/analysis.h"

namespace doppio {
namespace {

class Recomputation {
 public:
  Recomputation(Graph& graph, size_t num_forward, const Values& results,
                const std::vector<int64_t>& sizes)
      : graph_(graph),
        count_(static_cast<int>(num_forward)),
        producers_(Producers(graph)),
        last_readers_(producers_),
        crossing_(count_ + 1),
        saved_(count_ + 1) {
    const std::vector<bool> is_live =
        LiveValues(graph, results, Edges::kElements);
    std::vector<bool> is_saved(graph.num_values());
    for (int n = 0; n < std::ssize(graph.nodes); ++n) {
      const Node& node = graph.nodes[n];
      if (std::ranges::none_of(node.outputs,
                               [&](Value y) { return y && is_live[y.id]; }))
        continue;
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (!node.Reads(i)) continue;
        if (n < count_) last_readers_[node.inputs[i].id] = n;
        if (n >= count_) is_saved[node.inputs[i].id] = true;
      }
    }
    for (int id = 0; id < std::ssize(sizes); ++id) {
      const int n = producers_[id];
      if (n < 0 || n >= count_) continue;
      const auto size = static_cast<double>(sizes[id]);
      if (is_saved[id]) saved_[n + 1] += size;
      crossing_[n + 1] += size;
      crossing_[last_readers_[id] + 1] -= size;
    }
    std::partial_sum(saved_.begin(), saved_.end(), saved_.begin());
    std::partial_sum(crossing_.begin(), crossing_.end(), crossing_.begin());
  }

  void Run(double share) {
    ChooseDropped(share);
    copies_.resize(is_dropped_.size());
    std::vector<Node> backward(
        std::make_move_iterator(graph_.nodes.begin() + count_),
        std::make_move_iterator(graph_.nodes.end()));
    graph_.nodes.resize(count_);
    for (Node& node : backward) {
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.Reads(i) && is_dropped_[node.inputs[i].id])
          node.inputs[i] = Recomputed(node.inputs[i]);
      }
      graph_.nodes.push_back(std::move(node));
    }
  }

 private:
  // Segments of S out of T elements, with C kept between two, hold
  // S + C T / S, which is least at S = sqrt(C T).
  double SegmentSize() const {
    std::vector<double> cuts;
    for (int n = 1; n < count_; ++n) {
      if (saved_[n] > saved_[n - 1]) cuts.push_back(crossing_[n]);
    }
    if (cuts.empty()) return saved_.back();
    std::ranges::sort(cuts);
    return std::sqrt(cuts[cuts.size() / 8] * saved_.back());
  }

  void ChooseDropped(double share) {
    is_dropped_.resize(graph_.num_values());
    const std::vector<bool> are_extents = NeededByShapeRules(graph_);
    const double size = SegmentSize();
    for (int first = 0; saved_[first] < share * saved_.back();) {
      // The last segment's values are needed at once.
      if (saved_.back() - saved_[first] <= size) break;
      int end = first + 1;
      while (saved_[end] - saved_[first] < size / 2) ++end;
      for (int n = end; n < count_ && saved_[n] - saved_[first] <= size; ++n) {
        if (crossing_[n] <= crossing_[end]) end = n;
      }
      for (int n = first; n < end; ++n) {
        const Node& node = graph_.nodes[n];
        if (!MayRepeat(graph_, node) || node.works_on_blobs()) continue;
        for (const Value y : node.outputs) {
          if (y && last_readers_[y.id] < end && !are_extents[y.id])
            is_dropped_[y.id] = true;
        }
      }
      first = end;
    }
  }

  // Appends the nodes that lead to the value from those that are kept.
  Value Recomputed(Value wanted) {
    std::set<int> needed;
    for (Values pending = {wanted}; !pending.empty();) {
      const Value value = pending.back();
      pending.pop_back();
      if (!is_dropped_[value.id] || copies_[value.id] ||
          !needed.insert(producers_[value.id]).second)
        continue;
      const Node& node = graph_.nodes[producers_[value.id]];
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.Reads(i)) pending.push_back(node.inputs[i]);
      }
    }
    for (const int n : needed) Repeat(graph_.nodes[n]);
    return copies_[wanted.id];
  }

  void Repeat(Node node) {
    node.is_original = false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      Value& x = node.inputs[i];
      if (!node.Reads(i) || node.InputIs(i, kValue)) continue;
      // A view of what is kept, so that the node is not merged with its first
      // run as a common subexpression.
      if (!copies_[x.id] && (producers_[x.id] >= 0 || i == 0))
        copies_[x.id] = graph_.Op("Provided", {x, x});
      if (copies_[x.id]) x = copies_[x.id];
    }
    for (Value& y : node.outputs) {
      if (!y) continue;
      const Value first = std::exchange(y, graph_.NewValue());
      if (is_dropped_[first.id]) copies_[first.id] = y;
    }
    graph_.nodes.push_back(std::move(node));
  }

  Graph& graph_;
  const int count_;  // Of forward nodes.
  const std::vector<int> producers_;
  std::vector<int> last_readers_;  // By value, among the forward nodes.
  // By the number of nodes before a cut: the elements that pass it, and those
  // so far that the backward pass reads.
  std::vector<double> crossing_, saved_;
  std::vector<bool> is_dropped_;  // By value.
  Values copies_;                 // By value.
};

}  // namespace

void RecomputeActivations(Graph& graph, size_t num_forward,
                          const Values& results,
                          const std::vector<int64_t>& sizes, double share) {
  Recomputation(graph, num_forward, results, sizes).Run(share);
}

}  // namespace doppio
