#include <utility>

#include "doppio/workspace/passes/passes.h"

namespace doppio::passes {
namespace {

// Whether it broadcasts to the images with one element for each channel.
bool IsPerChannel(const ShapePattern& vector, const ShapePattern& images,
                  bool channels_last) {
  const int from_end = channels_last ? 0 : images.rank - 2;
  return vector.rank > from_end && vector.rank <= images.rank &&
         vector.long_axes == (images.long_axes & 1 << from_end);
}

// Returns false unless `y` is the result of a scaling that can take in the
// formula n, which multiplies it by `vector` or adds that.
bool MergeIntoScaling(Rewriter& graph, int n, bool multiplies, Value y,
                      Value vector) {
  constexpr int kScale = 1, kShift = 2;
  const int producer = graph.uses().producer(y);
  if (producer < 0 || !graph.node(producer).schema().scales_channels ||
      !graph.Computes(producer) || !graph.IsPrivate(y)) {
    return false;
  }
  Node scaling = graph.node(producer);
  const std::string_view activation = scaling.Text("activation");
  if ((!activation.empty() && activation != "none") ||
      !IsPerChannel(graph.pattern(vector), graph.pattern(y),
                    scaling.Text("order") == "NHWC")) {
    return false;
  }
  graph.LogFusion(n, producer);
  for (int port = multiplies ? kScale : kShift; port <= kShift; ++port) {
    Value& input = scaling.inputs[port];
    input = graph.Formula(multiplies ? "a, b -> a * b" : "a, b -> a + b",
                          {input, graph.Op("ResizeLike", {vector, input})});
  }
  scaling.outputs = graph.node(n).outputs;
  graph.Erase(producer);
  graph.Erase(n);
  graph.Add(std::move(scaling));
  return true;
}

}  // namespace

void MergeChannelScalings(Rewriter& graph) {
  if (!graph.graph().registry->Find("ResizeLike")) return;
  graph.ForEachNode([&](int n) {
    const std::optional<kernels::Function> function = graph.FunctionOf(n);
    const bool multiplies = function == kernels::Function::kMul;
    if (!multiplies && function != kernels::Function::kAdd) return;
    const Value a = graph.node(n).inputs[0], b = graph.node(n).inputs[1];
    if (!MergeIntoScaling(graph, n, multiplies, a, b))
      MergeIntoScaling(graph, n, multiplies, b, a);
  });
}

}  // namespace doppio::passes
