#include <gmock/gmock.h>

#include <limits>

#include "../../../examples/register_allocation/learn/observation.h"
#include "doppio/proto/defs.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/backward.h"

namespace doppio::policy {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::Ge;
using testing::HasSubstr;
using testing::Le;

constexpr float kLowest = std::numeric_limits<float>::lowest();

layers::Model WithMode(const SlotPolicyOptions& options, const Shape& outer) {
  layers::Model m;
  const SlotPolicy policy = AddSlotPolicy(m, options, outer);
  m.Output("logits", policy.logits);
  m.Output("mode", m.Op("CategoricalMode", {policy.logits, policy.mask}));
  return m;
}

TEST(SlotPolicy, KeepsOuterDimensionsAndObeysTheMask) {
  SlotPolicyOptions options = {.hidden = {10}};
  for (const TensorSpec& spec : regalloc::Specs())
    options.features.push_back({spec});
  options.features.back().encoder = layers::Sequential({Tile(33), Cast()});
  const layers::Model m = WithMode(options, {2, 3});
  const NamedTensors seen = RandomSample(regalloc::Specs(), {2, 3});
  const Tensor mode = m.Predict("mode", seen),
               logits = m.Predict("logits", seen);
  ASSERT_EQ(mode.shape(), Shape({2, 3}));
  ASSERT_THAT(mode.ToVector<int64_t>(), Each(AllOf(Ge(0), Le(32))));
  const int64_t* mask = seen[0].second.data<int64_t>();
  for (int row = 0; row < 6; ++row)
    EXPECT_EQ(mask[row * 33 + mode.data<int64_t>()[row]], 1);
  for (int i = 0; i < logits.size(); ++i)
    EXPECT_EQ(logits.data<float>()[i] == kLowest, !mask[i]);

  options.features.back().encoder = Cast();
  EXPECT_THAT(ErrorOf([&] { WithMode(options, {1}); }),
              HasSubstr("\"progress\" must give [1, 33]"));
}

TEST(SlotPolicy, HasTheSizeOfTheRegisterAllocators) {
  const auto boundaries = [](size_t) { return std::vector{0.0, 1.0}; };
  const Summary summary =
      WithMode(regalloc::PolicyOptions(boundaries), {1}).Summarize();
  EXPECT_EQ(summary.parameters, 6777);
  EXPECT_EQ(summary.multiply_adds, 33 * (42 * 80 + 80 * 40 + 40));
}

TEST(SlotPolicy, FindsQuantilesAmongFiniteSamples) {
  EXPECT_THAT(QuantileBoundaries({7, INFINITY, 0, 1, 2, 3, NAN, 4, 5, 6}, 3),
              ElementsAre(2, 4, 6));
}

TEST(TensorSpec, SamplesAreValidAndReachBothBounds) {
  const std::vector<TensorSpec> specs = {
      {"stage", DType::kInt32, {2}, -1, 1},
      {"flag", DType::kBool},
      {"share", DType::kFloat32, {3}, 0, 0.1},
      {"debt", DType::kFloat64, {}, -INFINITY, -5}};
  for (const Shape& outer : {Shape(), Shape{0}, Shape{20, 3}})
    EXPECT_EQ(Validate(specs, RandomSample(specs, outer)), outer);
  const NamedTensors sample = RandomSample(specs, {50});
  EXPECT_THAT(sample[0].second.ToVector<int32_t>(),
              testing::IsSupersetOf({-1, 0, 1}));
  EXPECT_THAT(sample[1].second.ToVector<bool>(),
              testing::IsSupersetOf({false, true}));
  EXPECT_NE(sample, RandomSample(specs, {50}, 1));
  EXPECT_THAT(
      ErrorOf([] { RandomSample({{"a", DType::kInt32, {}, 0.2, 0.8}}, {}); }),
      HasSubstr("no int32"));
}

TEST(TensorSpec, ValidationReportsEveryMistake) {
  std::vector<TensorSpec> specs;
  for (const char* name : {"a", "b", "c", "d", "e", "f", "gone"})
    specs.push_back({name, DType::kFloat32, {1}, 0, 1});
  const NamedTensors given = {{"a", Tensor::Of<float>({1}, {1})},
                              {"b", Tensor::Of<float>({1}, {2})},
                              {"c", Tensor::Of<float>({1}, {NAN})},
                              {"d", Tensor::Of<double>({1}, {0})},
                              {"e", Tensor::Of<float>({2}, {0, 0})},
                              {"f", Tensor::Of<float>({2, 1}, {0, 0})},
                              {"gonne", Tensor()}};
  const std::string message = ErrorOf([&] { Validate(specs, given); });
  for (const char* words :
       {"b: element 0 is 2", "c: element 0 is nan", "d: it must be float32",
        "e: its shape must end in [1]", "f: its outer dimensions are [2]",
        "did you mean \"gone\"", "gone: it is missing"})
    EXPECT_THAT(message, HasSubstr(words));
}

TEST(Categorical, SamplesInProportionAndNeverWhatIsMasked) {
  constexpr int kRows = 20000;
  std::vector<float> logits, mask;
  for (int i = 0; i < kRows; ++i) {
    logits.insert(logits.end(), {99, 0, std::log(3.F), NAN});
    mask.insert(mask.end(), {0, 1, 1, 0});
  }
  Workspace w;
  w.Feed("x", Tensor::Of({kRows, 4}, logits));
  w.Feed("m", Tensor::Of({kRows, 4}, mask));
  w.Run(MakeOperator("CategoricalSample", {"x", "m"}, {"a"}));
  const auto count = [&](int action) {
    return std::ranges::count(w.Get("a").values<int64_t>(), action);
  };
  EXPECT_EQ(count(1) + count(2), kRows);
  EXPECT_NEAR(count(1), kRows / 4.0, 250);  // Four standard deviations.
}

TEST(Categorical, GivesNoNaNAtTheExtremes) {
  Workspace w;
  w.Feed("x", Tensor::Of<float>(
                  {2, 4}, {kLowest, -kLowest, 0, NAN, 0, 0, -200, -INFINITY}));
  w.Feed("y", Tensor::Of<float>({2, 4},
                                {0, 1, kLowest, INFINITY, 5, 0, kLowest, NAN}));
  w.Feed("m", Tensor::Of<int32_t>({2, 4}, {1, 1, 1, 0, 1, 1, 1, 0}));
  w.Feed("a", Tensor::Of<int32_t>({2}, {0, 2}));
  w.Feed("seed", Tensor::Of<float>({2}, {10, 10}));
  const NetDef net =
      MakeNet({MakeOperator("CategoricalEntropy", {"x", "m"}, {"h"}),
               MakeOperator("CategoricalKL", {"x", "y", "m"}, {"kl"}),
               MakeOperator("CategoricalLogProb", {"x", "a", "m"}, {"l"})});
  w.Run(WithBackwardPass(net, {{"h", "seed"}, {"kl", "seed"}, {"l", "seed"}},
                         {{"x", ""}, {"y", ""}}));
  for (const char* name : {"h", "kl", "l", "x_grad", "y_grad"}) {
    for (const float value : w.Get(name).values<float>())
      EXPECT_TRUE(std::isfinite(value)) << name;
  }
  EXPECT_EQ(w.Get("x_grad").data<float>()[3], 0);
}

}  // namespace
}  // namespace doppio::policy
