#include <gmock/gmock.h>

#include "doppio/workspace/builtins.h"
#include "doppio/workspace/passes/passes.h"

namespace doppio {
namespace {

// How many of two nodes on one input are left.
size_t LeftOfTwo(std::string_view type, const Arguments& first,
                 const Arguments& second) {
  Graph graph(DefaultRegistry());
  const Value x = graph.Read("x");
  const Value sum = graph.Op(
      "Sum", {graph.Op(type, {x}, first), graph.Op(type, {x}, second)});
  passes::MergeCommonSubexpressions(graph, {sum});
  const Values& terms = graph.nodes.back().inputs;
  EXPECT_EQ(terms[0] == terms[1], graph.nodes.size() == 2);
  return graph.nodes.size() - 1;
}

TEST(CommonSubexpressions, NeedEqualArgumentsInAnyOrder) {
  const Argument axes("axes", {0}), keepdims("keepdims", 0);
  EXPECT_EQ(LeftOfTwo("ReduceSum", {axes, keepdims}, {keepdims, axes}), 1);
  EXPECT_EQ(LeftOfTwo("ReduceSum", {axes, keepdims}, {axes}), 2);
  EXPECT_EQ(LeftOfTwo("FillLike", {{"value", 0.0}}, {{"value", -0.0}}), 2);
}

TEST(CommonSubexpressions, KeepOnlyAFewValuesForLater) {
  Graph graph(DefaultRegistry());
  const Value x = graph.Read("x");
  Value total = x;
  for (int i = 0; i < 2 * 20; ++i) {
    const Value scaled = graph.Op("Scale", {x}, {{"scale", i % 20}});
    total = graph.Op("Add", {total, graph.Op("Softmax", {scaled})});
  }
  passes::MergeCommonSubexpressions(graph, {total});
  EXPECT_EQ(std::ranges::count(graph.nodes, "Softmax", &Node::type),
            2 * 20 - 8);
  EXPECT_EQ(std::ranges::count(graph.nodes, "Scale", &Node::type), 2 * 20 - 8);
}

TEST(CommonSubexpressions, AreNeitherRandomNorResults) {
  EXPECT_EQ(LeftOfTwo("Dropout", {}, {}), 2);
  Graph graph(DefaultRegistry());
  const Value x = graph.Read("x");
  passes::MergeCommonSubexpressions(
      graph, {graph.Op("Softmax", {x}), graph.Op("Softmax", {x})});
  EXPECT_EQ(graph.nodes.size(), 2);
}

}  // namespace
}  // namespace doppio
