#include "doppio/workspace/graph/incremental_inference.h"

#include <gtest/gtest.h>

#include "doppio/core/error.h"
#include "doppio/workspace/builtins.h"

namespace doppio {
namespace {

class Incremental : public testing::Test {
 protected:
  Value Input(const Shape& shape) {
    const Value value = graph_.NewValue();
    inference_.SetInput(value, {DType::kFloat32, shape});
    return value;
  }
  Value Constant(const Tensor& tensor) {
    const Value value = graph_.NewValue();
    inference_.SetTensor(value, tensor);
    return value;
  }
  Value Op(std::string_view type, const Values& inputs,
           const Arguments& args = {}) {
    const Value value = graph_.Op(type, inputs, args);
    inference_.Extend(graph_.nodes.back());
    return value;
  }

  Graph graph_{DefaultRegistry()};
  IncrementalInference inference_{graph_, CpuDevice()};
};

TEST_F(Incremental, ComputesOnlyWhatAShapeRuleReads) {
  const Value x = Input({2, 6});
  const Value factors = Constant(Tensor::Of<float>({2}, {2, 0.5}));
  const Value unread = Op("Sqr", {factors});
  const Value scaled =
      Op("Mul",
         {Op("Cast", {Op("Shape", {x})}, {{"to", DType::kFloat32}}), factors});
  const Value y =
      Op("Reshape", {x, Op("Cast", {scaled}, {{"to", DType::kInt64}})});
  ASSERT_TRUE(inference_[y].type);
  EXPECT_EQ(inference_[y].type->shape, Shape({4, 3}));
  EXPECT_FALSE(inference_[unread].blob);
  EXPECT_EQ(inference_.Elements(unread), Tensor::Of<float>({2}, {4, 0.25}));
}

TEST_F(Incremental, LeavesDataAndLargeOrRandomTensorsAlone) {
  const int64_t large = IncrementalInference::kMostElements + 1;
  for (const Value x :
       {Input({3}), Constant(Tensor::Zeros(DType::kFloat32, {large})),
        Op("ConstantFill", {}, {{"shape", {large}}}),
        Op("UniformFill", {}, {{"shape", {3}}})}) {
    const Value sum = Op("SumElements", {x});
    EXPECT_TRUE(inference_[sum].type);
    EXPECT_FALSE(inference_.Elements(sum));
  }
}

TEST_F(Incremental, KeepsCompositesInTheGraphAsWritten) {
  const Value y = Op("Glu", {Input({2, 10})});
  EXPECT_EQ(inference_[y].type->shape, Shape({2, 5}));
  EXPECT_GT(inference_.steps().size(), 1);
  // Its expansion refuses to halve an odd extent.
  EXPECT_THROW(Op("Glu", {y}), Error);
  ASSERT_EQ(graph_.nodes.size(), 2);
  EXPECT_EQ(graph_.nodes[0].type(), "Glu");
}

}  // namespace
}  // namespace doppio
