#include <gmock/gmock.h>

#include "doppio/workspace/builtins.h"
#include "doppio/workspace/graph/shape_program.h"

namespace doppio {
namespace {

TensorType FloatType(const Shape& shape) { return {DType::kFloat32, shape}; }

TEST(Inference, ExtendsAsTheGraphGrowsAndToleratesWhatIsUnknown) {
  Graph graph(DefaultRegistry());
  Inference inference(graph, {});
  const auto infer = [&](std::string_view type, const Values& inputs) {
    const Value output = graph.Op(type, inputs);
    inference.Infer(graph.nodes.back(), Purpose::kShapes);
    return output;
  };
  const Value x = graph.Read("x"), extents = graph.Read("extents");
  inference.SetInput(x, FloatType({2, 3}));
  inference.SetInput(extents, {DType::kInt64, {1}});
  const Value transposed = infer("Transpose", {x});
  EXPECT_EQ(*inference[transposed].type, FloatType({3, 2}));
  EXPECT_EQ(
      *inference[infer("Reshape", {x, infer("Shape", {transposed})})].type,
      FloatType({3, 2}));
  EXPECT_EQ(inference[infer("Softmax", {infer("Reshape", {x, extents})})].type,
            nullptr);
  EXPECT_THROW(infer("MatMul", {x, x}), Error);
}

TEST(Inference, PreparesEqualOperatorsOnEqualShapesOnce) {
  Graph graph(DefaultRegistry());
  const Value x = graph.Read("x");
  graph.Op("Softmax",
           {graph.Op("Transpose",
                     {graph.Op("Softmax", {graph.Op("Softmax", {x})})})});
  Inference inference(graph, {});
  inference.SetInput(x, FloatType({2, 3}));
  const ShapeProgram program(graph, inference);
  EXPECT_EQ(program.prepared()[0], program.prepared()[1]);
  EXPECT_NE(program.prepared()[0], program.prepared()[3]);
}

TEST(ShapeProgram, ReplaysForShapesWithTheSamePatterns) {
  Graph graph(DefaultRegistry());
  const Value x = graph.Read("x"), w = graph.Read("w");
  const Value y = graph.Op("MatMul", {x, w});
  Inference first(graph, {});
  first.SetInput(x, FloatType({2, 3}));
  first.SetInput(w, FloatType({3, 4}));
  const ShapeProgram program(graph, first);
  const auto replayed = [&](const Shape& shape) {
    Inference next(&first);
    next.SetInput(x, FloatType(shape));
    return program.Replay(next, {x}) ? next[y].type->shape.ToString() : "none";
  };
  EXPECT_EQ(replayed({7, 3}), "[7, 4]");
  EXPECT_EQ(replayed({1, 3}), "none");
  EXPECT_EQ(replayed({7, 5}), "none");
}

}  // namespace
}  // namespace doppio
