#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "doppio/core/internal/log.h"
#include "doppio/workspace/passes/passes.h"

namespace doppio::passes {
namespace {

// A node that moves reads and writes values with their channels last. Its own
// outputs are then transposed back, which is dropped where nothing reads them.
class ChannelsLast {
 public:
  explicit ChannelsLast(Rewriter& graph)
      : graph_(graph),
        moved_(graph.graph().num_values()),
        was_written_last_(moved_.size()) {}

  void Visit(int n) {
    if (graph_.Computes(n) && MoveNode(n)) return;
    MoveViews(n);
  }

 private:
  // The rank of the node's images, or 0 if there is no reason to move them.
  int RankToMove(const Node& node) const {
    int rank = 0, rank_of_moved = 0;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value input = node.inputs[i];
      if (!input || !node.schema().input(i).Is(kImages)) continue;
      const int own = graph_.pattern(input).rank;
      rank = std::max(rank, own);
      if (was_written_last_[input.id])
        rank_of_moved = std::max(rank_of_moved, own);
    }
    const bool pays = node.schema().layout.speed == LayoutRule::kFaster ||
                      rank_of_moved == rank;
    return pays && rank > 2 ? rank : 0;
  }

  bool MoveNode(int n) {
    const LayoutRule& rule = graph_.node(n).schema().layout;
    const int rank = rule.channels_last ? RankToMove(graph_.node(n)) : 0;
    if (rank == 0) return false;
    std::optional<Node> moved = graph_.Apply(rule.channels_last, n);
    if (!moved) return false;
    const Node old = graph_.node(n);
    if (old.Text("order") == "NHWC") {
      if (moved->kind == old.kind) return false;
      graph_.Erase(n);
      graph_.Add(std::move(*moved));
      return true;
    }
    DOPPIO_LOG("{} runs with the channels last", graph_.graph().Place(old));
    for (size_t i = 0; i < old.inputs.size(); ++i) {
      if (old.inputs[i] && old.schema().input(i).Is(kImages))
        moved->inputs[i] = WithChannelsLast(old.inputs[i], rank);
    }
    Values images;
    for (size_t i = 0; i < old.outputs.size(); ++i) {
      const Value output = old.outputs[i];
      if (!output || !old.schema().output(i).Is(kImages) ||
          graph_.pattern(output).rank != rank)
        continue;
      moved->outputs[i] = moved_[output.id] = graph_.NewValue();
      was_written_last_[output.id] = true;
      images.push_back(output);
    }
    graph_.Erase(n);
    graph_.Add(std::move(*moved));
    const OperatorKind* const back = &graph_.graph().registry->Get("NHWC2NCHW");
    for (const Value output : images)
      graph_.Add({back, {moved_[output.id]}, {output}, {}, old.origin});
    return true;
  }

  // A view that keeps the batch and the channels can view the moved value.
  void MoveViews(int n) {
    for (size_t i = 0; i < graph_.node(n).outputs.size(); ++i) {
      const Value view = graph_.node(n).outputs[i];
      if (!view || !graph_.pattern(view).keeps_batch_and_channels) continue;
      const Value viewed = graph_.node(n).inputs[graph_.pattern(view).view_of];
      if (!was_written_last_[viewed.id]) continue;
      const Value like = graph_.Op("NCHW2NHWC", {view});
      moved_[view.id] = graph_.Op("ResizeLike", {moved_[viewed.id], like});
      was_written_last_[view.id] = true;
    }
  }

  // The value with its channels last, as broadcasting to `rank` would see it.
  Value WithChannelsLast(Value value, int rank) {
    if (const int missing = rank - graph_.pattern(value).rank; missing > 0) {
      std::vector<int64_t> dims(missing);
      std::iota(dims.begin(), dims.end(), 0);
      return graph_.Op("NCHW2NHWC",
                       {graph_.Op("ExpandDims", {value}, {{"dims", dims}})});
    }
    if (!moved_[value.id]) moved_[value.id] = graph_.Op("NCHW2NHWC", {value});
    return moved_[value.id];
  }

  Rewriter& graph_;
  // By value: the same with its channels last, and whether that came first.
  Values moved_;
  std::vector<bool> was_written_last_;
};

}  // namespace

void MoveChannelsLast(Rewriter& graph) {
  // A program may register the convolutions without the shape operators.
  if (!graph.graph().registry->Find("NCHW2NHWC")) return;
  ChannelsLast pass(graph);
  graph.ForEachNode([&](int n) { pass.Visit(n); });
}

}  // namespace doppio::passes
