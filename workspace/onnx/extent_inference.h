// The extents of a graph's values, as far as they are the same in every run.
// A few translations need one, and nothing is inferred until one asks.

#ifndef DOPPIO_WORKSPACE_ONNX_EXTENT_INFERENCE_H_
#define DOPPIO_WORKSPACE_ONNX_EXTENT_INFERENCE_H_

#include <unordered_map>
#include <vector>

#include "doppio/workspace/onnx/imported_graph.h"

namespace doppio::onnx {

inline constexpr int64_t kOpen = -1;

struct PartlyKnown {
  Ints extents;  // kOpen where they vary.
  // Of a small tensor whose extents are known, with NaN where they vary.
  std::vector<double> elements = {};
};

class ExtentInference {
 public:
  // Unless it trusts what the graph's inputs declare, all their extents vary.
  // If it does, it can take those that they leave open to be `example`.
  ExtentInference(const ImportedGraph& graph, bool trusts_inputs,
                  int64_t example = kOpen)
      : graph_(graph), trusts_inputs_(trusts_inputs), example_(example) {}

  const PartlyKnown& Of(RankedValue x);
  // For the results of control flow, which it does not look into.
  void Note(RankedValue x, PartlyKnown known);

 private:
  PartlyKnown OfLeaf(RankedValue x) const;
  void Infer(const Node& node);

  const ImportedGraph& graph_;
  bool trusts_inputs_;
  int64_t example_;
  std::unordered_map<RankedValue, PartlyKnown> known_;
};

}  // namespace doppio::onnx

#endif  // DOPPIO_WORKSPACE_ONNX_EXTENT_INFERENCE_H_
