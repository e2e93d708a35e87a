// Results that careless rounding would change.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "doppio/proto/defs.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/check/assertions.h"
#include "doppio/workspace/workspace.h"

namespace doppio {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatNear;

template <class T>
Tensor AllEqual(const Shape& shape, T value) {
  Tensor tensor(kDTypeOf<T>, shape);
  std::fill_n(tensor.data<T>(), tensor.size(), value);
  return tensor;
}

// The operator's last output, of `outputs`.
Tensor ResultOf(const char* type, const std::vector<Tensor>& inputs,
                const Arguments& args = {}, int outputs = 1, int threads = 1) {
  Workspace workspace;
  OperatorDef def = MakeOperator(type, {}, {}, args);
  for (const Tensor& input : inputs) {
    def.add_input(fmt::format("x{}", def.input_size()));
    workspace.Feed(*def.input().rbegin(), input);
  }
  for (int i = 0; i < outputs; ++i) def.add_output(fmt::format("y{}", i));
  workspace.Run(def, {.threads = threads});
  return workspace.Fetch(*def.output().rbegin());
}

// Added in sequence, a million tenths are 1% off.
constexpr int64_t kMillion = 1'000'000;

TEST(LongSums, OfSegmentsDoNotDrift) {
  const Tensor length = Tensor::Of<int64_t>({1}, {kMillion});
  const Tensor zeros = Tensor::Zeros(DType::kInt32, {kMillion});
  const Tensor tenths = AllEqual({kMillion}, 0.1F);
  EXPECT_THAT(ResultOf("LengthsMean", {tenths, length}).ToVector<float>(),
              ElementsAre(FloatNear(0.1, 1e-6)));
  // Wide enough for two strips of columns, and for every size of vector.
  EXPECT_THAT(ResultOf("SparseLengthsWeightedSum",
                       {AllEqual({1, 279}, 1.0F), tenths, zeros, length})
                  .ToVector<float>(),
              testing::Each(FloatNear(1e5, 1)));
  EXPECT_THAT(ResultOf("UnsortedSegmentSum", {tenths, zeros}).ToVector<float>(),
              ElementsAre(FloatNear(1e5, 1)));
}

TEST(LongSums, OfScatteredRowsTakeEachTermOnceOnAnyThreads) {
  const std::vector<Tensor> inputs =
      Draw({Integers({2, 50000}, 0, 3), Normal({2, 50000, 2}), Normal({2, 3})});
  const Arguments args = {{"axis", 1}, {"match_outer", 1}};
  std::vector<double> sums(12);
  const Tensor rows = inputs[0].Cast(DType::kInt64),
               terms = inputs[1].Cast(DType::kFloat32);
  for (int64_t i = 0; i < terms.size(); ++i) {
    sums[i / 100000 * 6 + rows.data<int64_t>()[i / 2] * 2 + i % 2] +=
        terms.data<float>()[i];
  }
  const Tensor y = ResultOf("SparseToDense", {rows, terms, inputs[2]}, args);
  EXPECT_THAT(y.ToVector<float>(), testing::Pointwise(FloatNear(1e-3), sums));
  EXPECT_EQ(y, ResultOf("SparseToDense", {rows, terms, inputs[2]}, args, 1, 4));
}

TEST(LongSums, OfRepeatedPixelsDoNotDrift) {
  const Tensor dy = AllEqual({1, 1, 1000, 1000}, 0.1F);
  EXPECT_THAT(
      ResultOf("ResizeNearestGradient", {dy, AllEqual({1, 1, 1, 1}, 0.0F)},
               {{"height_scale", 1000.0}, {"width_scale", 1000.0}})
          .ToVector<float>(),
      ElementsAre(FloatNear(1e5, 1)));
  EXPECT_THAT(ResultOf("PadImageGradient", {dy},
                       {{"pads", {999, 0, 0, 999}}, {"mode", "edge"}})
                  .ToVector<float>(),
              ElementsAre(FloatNear(1e5, 1)));
}

TEST(LongSums, InSoftmaxDoNotDrift) {
  Tensor x = AllEqual({1, 8 * kMillion}, -1.0F);
  x.data<float>()[0] = 0;
  const double first = 1 / (1 + (8e6 - 1) * std::exp(-1.0));
  EXPECT_NEAR(ResultOf("Softmax", {x}).data<float>()[0] / first, 1, 5e-6);
}

TEST(LongSums, InTheGradientsOfSoftmaxDoNotDrift) {
  const Shape row = {1, 8 * kMillion + 1};
  const Tensor y = AllEqual(row, 0.5F), dy = AllEqual(row, 0.1F);
  const double sum = 0.1F * static_cast<double>(row.size());
  EXPECT_NEAR(ResultOf("SoftmaxGradient", {y, dy}).data<float>()[0] /
                  (0.5 * (0.1 - 0.5 * sum)),
              1, 5e-6);
  EXPECT_NEAR(ResultOf("LogSoftmaxGradient", {y, dy}).data<float>()[0] /
                  (0.1 - std::exp(0.5) * sum),
              1, 5e-6);
}

TEST(EqualElements, HaveTheirValueAsMeanAndNoVariance) {
  for (const float value : {0.7F, -1234.567F, 3e-20F, 7e15F}) {
    for (const std::vector<int64_t>& axes :
         {std::vector<int64_t>{2}, {1}, {0, 2}, {}}) {
      const Tensor x = AllEqual({3, 47, 1100}, value);
      const Arguments args = {{"axes", axes}};
      Workspace workspace;
      workspace.Feed("x", x);
      workspace.Run(MakeOperator("Moments", {"x"}, {"mean", "var"}, args));
      EXPECT_THAT(workspace.Fetch("mean").ToVector<float>(),
                  testing::Each(value));
      EXPECT_THAT(workspace.Fetch("var").ToVector<float>(), testing::Each(0));
    }
  }
}

TEST(EqualElements, AreNormalisedToZero) {
  const Tensor x = AllEqual({6, 6, 43, 6}, 1234.567F);
  const Tensor ones = AllEqual({6}, 1.0F), zeros = AllEqual({6}, 0.0F);
  const Tensor expected = Tensor::Zeros(DType::kFloat32, x.shape());
  EXPECT_EQ(ResultOf("LayerNorm", {x}), expected);
  for (const char* order : {"NCHW", "NHWC"}) {
    const Arguments args = {{"order", order}};
    EXPECT_EQ(ResultOf("InstanceNorm", {x, ones, zeros}, args), expected);
    EXPECT_EQ(ResultOf("GroupNorm", {x, ones, zeros}, args.With({"group", 2})),
              expected);
    EXPECT_EQ(ResultOf("SpatialBN", {x, ones, zeros, zeros, ones},
                       args.With({"is_test", 0})),
              expected);
  }
}

TEST(Moments, SpanSeveralBlocksAndThreads) {
  const CheckOptions values = {
      .checks = {Check::kContract, Check::kReference, Check::kDevice}};
  for (const std::vector<int64_t>& axes :
       {std::vector<int64_t>{2}, {1}, {0, 2}}) {
    EXPECT_TRUE(PassesChecks(
        MakeOperator("Moments", {"X"}, {"M", "V"}, {{"axes", axes}}),
        Draw({Uniform({2, 35, 1100}, 5, 9)}), {}, values));
  }
}

TEST(Int64Formulas, AreExactBeyondFloat64) {
  const auto apply = [](const char* formula, const std::vector<int64_t>& x) {
    return ResultOf("Formula", {Tensor::Of({std::ssize(x)}, x)},
                    {{"formula", formula}})
        .ToVector<int64_t>();
  };
  EXPECT_THAT(apply("x -> pow(3, x)", {39, 0, -1}),
              ElementsAre(4052555153018976267, 1, 0));
  EXPECT_THAT(apply("x -> pow(x, -3)", {1, -1, 2}), ElementsAre(1, -1, 0));
  EXPECT_THAT(ErrorOf([&] { apply("x -> pow(x, -1)", {0}); }),
              testing::HasSubstr("division by zero"));
  EXPECT_THAT(apply("x -> x + 9007199254740993", {0}),
              ElementsAre(9007199254740993));
  EXPECT_THAT(apply("x -> x - 9223372036854775807", {0}),
              ElementsAre(-INT64_MAX));
  EXPECT_THAT(apply("x -> x + 3000000001 * 3000000001", {0}),
              ElementsAre(9000000006000000001));
}

TEST(Range, CountsInItsOwnPrecision) {
  EXPECT_EQ(ResultOf("Range", {Tensor::Scalar(0.1F), Tensor::Scalar(1.1F),
                               Tensor::Scalar(0.1F)})
                .size(),
            10);
}

}  // namespace
}  // namespace doppio
