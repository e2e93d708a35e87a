#include "doppio/tests/workspace/onnx/onnx_fixture.h"
#include "doppio/workspace/onnx/onnx.pb.h"

namespace doppio {
namespace {

class OnnxControlFlow : public OnnxImport {
 protected:
  std::vector<float> Of(const Shape& shape, const std::vector<float>& x) {
    return Apply(shape, x).ToVector<float>();
  }
};

TEST_F(OnnxControlFlow, EachBranchHasItsOwnNamesAndWeights) {
  Start(1);
  Floats("zero", {}, {0});
  Node("ReduceSum", {"x"}, "sum");
  Node("Greater", {"sum", "zero"}, "c");
  Node("If", {"c"}, "y");
  for (const float w : {2.0F, 3.0F}) {
    Subgraph(w == 2 ? "then_branch" : "else_branch", {}, {"y"}, [&] {
      Floats("w", {1}, {w});
      Node("Mul", {"x", "w"}, "y");
    });
  }
  EXPECT_THAT(Of({2}, {1, 2}), testing::ElementsAre(2, 4));
  EXPECT_THAT(Of({1}, {-1}), testing::ElementsAre(-3));
  const Tensor x = Tensor::Of<float>({2}, {-1, -4});
  EXPECT_THAT(GradientBy("w", x), testing::ElementsAre(0));
  EXPECT_THAT(GradientBy("w/2", x), testing::ElementsAre(-5));
}

TEST_F(OnnxControlFlow, ALoopEndsByItsCountOrItsConditionAndHasAGradient) {
  Start(0);
  Initializer("most", {}, 7).add_int64_data(3);
  Initializer("yes", {}, 9).add_int32_data(1);
  Floats("limit", {}, {10});
  Node("Loop", {"most", "yes", "x"}, "last");
  node_->add_output("y");
  Subgraph("body", {"i", "c", "v"}, {"goes_on", "next", "row"}, [&] {
    Node("Mul", {"v", "x"}, "next");
    Node("Less", {"next", "limit"}, "goes_on");
    Node("CastLike", {"i", "x"}, "number");
    Node("Add", {"next", "number"}, "row");
  });
  EXPECT_THAT(Of({}, {1}), testing::ElementsAre(1, 2, 3));
  EXPECT_THAT(Of({}, {3}), testing::ElementsAre(9, 28));
  EXPECT_THAT(GradientBy("x", Tensor::Scalar(3.0F)), testing::ElementsAre(33));
}

TEST_F(OnnxControlFlow, AScanTakesAnyAxisInEitherDirection) {
  Start(2);
  Floats("h0", {1}, {0});
  Node("Scan", {"h0", "x", "x"}, "last");
  node_->add_output("y");
  Set("num_scan_inputs", 2);
  SetList("scan_input_axes", {1, -1});
  SetList("scan_input_directions", {1, 0});
  SetList("scan_output_axes", {1});
  Subgraph("body", {"h", "back", "forth"}, {"sum", "row"}, [&] {
    Node("Add", {"h", "back"}, "sum");
    Node("Mul", {"sum", "forth"}, "row");
  });
  const Tensor y = Apply({1, 3}, {1, 2, 3});
  EXPECT_EQ(y.shape(), Shape({1, 3}));
  EXPECT_THAT(y.ToVector<float>(), testing::ElementsAre(3, 10, 18));
  EXPECT_THAT(GradientBy("h0", Tensor::Of<float>({1, 3}, {1, 2, 3})),
              testing::ElementsAre(6));
}

TEST_F(OnnxControlFlow, MistakesInASubgraphSayWhere) {
  Start(1);
  Node("IsNaN", {"x"}, "c");
  Node("If", {"c"}, "y");
  Subgraph("then_branch", {}, {"x"}, [] {});
  Subgraph("else_branch", {}, {"z"}, [&] { Node("IsNaN", {"x"}, "z"); });
  EXPECT_THAT(Refusal(), testing::HasSubstr("the branches differ"));
  onnx::file::Node& inner =
      *node_->mutable_attribute(1)->mutable_g()->mutable_node(0);
  inner.set_input(0, "nothing");
  EXPECT_THAT(Refusal(),
              testing::HasSubstr("node 1 If: else_branch: node 0 IsNaN"));
  inner.set_op_type("Unheard");
  EXPECT_THAT(Refusal(), testing::HasSubstr("not supported: Unheard"));
}

}  // namespace
}  // namespace doppio
