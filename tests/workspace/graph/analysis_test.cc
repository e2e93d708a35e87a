#include <gmock/gmock.h>

#include "doppio/workspace/builtins.h"
#include "doppio/workspace/graph/analysis.h"

namespace doppio {
namespace {

using ::testing::ElementsAre;

TEST(Analysis, EachKindOfEdgeReachesLess) {
  Graph graph(DefaultRegistry());
  const Value x = graph.Read("x"), indices = graph.Read("indices"),
              like = graph.Read("like");
  const Value y =
      graph.Op("ResizeLike", {graph.Op("Gather", {x, indices}), like});
  const auto reached = [&](Edges edges) {
    const std::vector<bool> back = Ancestors(graph, {y}, edges);
    std::vector<bool> inputs;
    for (const Value input : {x, indices, like}) {
      EXPECT_EQ(back[input.id], Descendants(graph, {input}, edges)[y.id]);
      inputs.push_back(back[input.id]);
    }
    return inputs;
  };
  EXPECT_THAT(reached(Edges::kAll), ElementsAre(true, true, true));
  EXPECT_THAT(reached(Edges::kElements), ElementsAre(true, true, false));
  EXPECT_THAT(reached(Edges::kGradients), ElementsAre(true, false, false));
}

TEST(Analysis, AGradientsPathNeedsBothEnds) {
  Graph graph(DefaultRegistry());
  const Value x = graph.Read("x"), w = graph.Read("w");
  const Value aside = graph.Op("Exp", {w}), y = graph.Op("Mul", {x, w});
  const std::vector<bool> path = GradientPath(graph, {y}, {w});
  EXPECT_TRUE(path[w.id] && path[y.id]);
  EXPECT_FALSE(path[x.id] || path[aside.id]);
}

TEST(Analysis, DeadNodesGoAndChecksStay) {
  Graph graph(DefaultRegistry());
  const Value x = graph.Read("x");
  graph.Op("Exp", {x});
  graph.Op("EnforceFinite", {graph.Op("Log", {x})}, {}, 0);
  const Values joined = graph.Op("Concat", {x, x}, {}, 2);
  const Value y = graph.Op("ResizeLike", {x, joined[0]});
  RemoveDeadNodes(graph, {y});
  ASSERT_EQ(graph.nodes.size(), 4);
  EXPECT_THAT(graph.nodes[2].outputs, ElementsAre(joined[0], Value()));
  RemoveDeadNodes(graph, {y}, Edges::kElements);
  EXPECT_EQ(graph.nodes.size(), 3);
}

TEST(Analysis, WhatDependsOnAShapeAloneIsNotDead) {
  Graph graph(DefaultRegistry());
  const Value y = graph.Op("Shape", {graph.Op("Exp", {graph.Read("x")})});
  RemoveDeadNodes(graph, {y}, Edges::kElements);
  ASSERT_EQ(graph.nodes.size(), 1);
  EXPECT_EQ(graph.nodes[0].type(), "Shape");
}

TEST(Analysis, UseListsFollowChanges) {
  Graph graph(DefaultRegistry());
  const Value x = graph.Read("x"), other = graph.Read("other");
  const Value square = graph.Op("Mul", {x, x});
  graph.Op("ResizeLike", {square, x});
  UseLists uses(graph);
  EXPECT_EQ(uses.num_reads(x), 2);
  using Use = UseLists::Use;
  EXPECT_THAT(uses.UsesOf(x),
              testing::UnorderedElementsAre(Use{0, 0}, Use{0, 1}, Use{1, 1}));
  graph.nodes[1].inputs[1] = other;
  uses.Reconnect(1, 1, x);
  EXPECT_EQ(uses.UsesOf(x).size(), 2);
  EXPECT_THAT(uses.UsesOf(other), ElementsAre(Use{1, 1}));
  EXPECT_EQ(uses.producer(square), 0);
  uses.Remove(0);
  EXPECT_EQ(uses.producer(square), -1);
  EXPECT_EQ(uses.num_reads(x), 0);
}

}  // namespace
}  // namespace doppio
