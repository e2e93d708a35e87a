#include <string>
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

// Where the formula n multiplies a convolution's result by constants along the
// channels, makes it a scaling, which can join the convolution's epilogue.
bool StartScaling(Rewriter& graph, int n, Value y, Value vector) {
  const OperatorKind* const kind =
      graph.graph().registry->Find("AffineChannel");
  const int producer = graph.uses().producer(y);
  if (!kind || producer < 0 || !graph.pattern(vector).is_constant ||
      !graph.IsPrivate(y))
    return false;
  const Node& layer = graph.node(producer);
  const std::string order(layer.Text("order"));
  if (!layer.schema().epilogue || layer.Text("activation") != "none" ||
      layer.schema().layout.speed != LayoutRule::kFaster ||
      !IsPerChannel(graph.pattern(vector), graph.pattern(y), order == "NHWC"))
    return false;
  const Value scale = graph.Op("FlattenToVec", {vector});
  // Adding -0 changes no number, not even another zero.
  const Value shift = graph.Op("FillLike", {scale}, {{"value", -0.0}});
  graph.Erase(n);
  graph.Add({kind,
             {y, scale, shift},
             graph.node(n).outputs,
             {{"order", order}},
             graph.node(n).origin});
  return true;
}

}  // namespace

void MergeChannelScalings(Rewriter& graph) {
  const Registry& registry = *graph.graph().registry;
  if (!registry.Find("ResizeLike") || !registry.Find("FillLike")) return;
  graph.ForEachNode([&](int n) {
    const std::optional<kernels::Function> function = graph.FunctionOf(n);
    const bool multiplies = function == kernels::Function::kMul;
    if (!multiplies && function != kernels::Function::kAdd) return;
    const Value a = graph.node(n).inputs[0], b = graph.node(n).inputs[1];
    for (const auto& [y, vector] : {std::pair(a, b), std::pair(b, a)}) {
      if (MergeIntoScaling(graph, n, multiplies, y, vector) ||
          (multiplies && StartScaling(graph, n, y, vector)))
        return;
    }
  });
}

}  // namespace doppio::passes
