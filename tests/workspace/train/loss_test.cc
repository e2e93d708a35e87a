#include "doppio/workspace/train/loss.h"

#include <gmock/gmock.h>

#include <cmath>

#include "doppio/proto/defs.h"
#include "doppio/tests/temporary_folder.h"

namespace doppio {
namespace {

using testing::HasSubstr;

class StandardLoss : public testing::Test {
 protected:
  double Of(const std::string& loss, const Tensor& x, const Tensor& labels,
            const char* last_operator = "Copy") {
    return Of(loss, x, labels, {MakeOperator(last_operator, {"x"}, {"y"})});
  }
  double Of(const std::string& loss, const Tensor& x, const Tensor& labels,
            const std::vector<OperatorDef>& ops) {
    Workspace workspace;
    workspace.Feed("x", x);
    workspace.Feed("t", labels);
    const NetWithLoss made = AddLoss(workspace, MakeNet(ops), loss);
    workspace.Run(made.net);
    const auto number = [&](const std::string& name) {
      return workspace.Fetch(name).Cast(DType::kFloat64).ToVector<double>()[0];
    };
    accuracy_ = made.accuracy.empty() ? NAN : number(made.accuracy);
    return number(made.loss);
  }
  static Tensor Labels(const Shape& shape, const std::vector<int64_t>& values) {
    return Tensor::Of(shape, values);
  }

  // The rows' probabilities are 1/4 and 3/4, 3/4 and 1/4, and 1/5 and 4/5.
  const Tensor scores_ = Tensor::Of<double>(
      {3, 2}, {0, std::log(3), std::log(3), 0, 0, std::log(4)});
  const double all_ones_ = -std::log(0.75 * 0.25 * 0.8) / 3;
  double accuracy_ = 0;
};

TEST_F(StandardLoss, CrossEntropyTakesLabelsOfAnyType) {
  for (const DType type : {DType::kInt64, DType::kUInt8, DType::kFloat32}) {
    EXPECT_NEAR(Of("cross_entropy(y, t)", scores_,
                   Labels({3, 1}, {1, 1, 1}).Cast(type)),
                all_ones_, 1e-12);
    EXPECT_NEAR(accuracy_, 2.0 / 3, 1e-12);
  }
  EXPECT_NEAR(Of("cross_entropy(y, t)", scores_,
                 Tensor::Of<float>({3, 2}, {0, 1, 0, 1, 0, 1})),
              all_ones_, 1e-12);
  EXPECT_NEAR(accuracy_, 2.0 / 3, 1e-12);
}

TEST_F(StandardLoss, IgnoredLabelsCountInNeitherMean) {
  EXPECT_NEAR(Of("cross_entropy(y, t)", scores_, Labels({3}, {1, -100, 0})),
              -std::log(0.75 * 0.2) / 2, 1e-12);
  EXPECT_EQ(accuracy_, 0.5);
  EXPECT_NEAR(
      Of("cross_entropy( y,t , ignore = 0)", scores_, Labels({3}, {1, 0, 0})),
      -std::log(0.75), 1e-12);
  EXPECT_EQ(
      Of("cross_entropy(y, t, ignore=0)", scores_, Labels({3}, {0, 0, 0})), 0);
}

TEST_F(StandardLoss, SequencesAndImagesHaveALabelForEachPlace) {
  Tensor sequence = scores_;
  sequence.Reshape({1, 3, 2});
  EXPECT_NEAR(
      Of("cross_entropy(y, t, shift=1)", sequence, Labels({1, 3}, {0, 1, 1})),
      -std::log(0.75 * 0.25) / 2, 1e-12);
  const Tensor image = Tensor::Of<double>(
      {1, 2, 1, 3}, {0, std::log(3), 0, std::log(3), 0, std::log(4)});
  EXPECT_NEAR(Of("cross_entropy(y, t)", image, Labels({1, 1, 3}, {1, 1, 1})),
              all_ones_, 1e-12);
}

TEST_F(StandardLoss, AModelThatGivesProbabilitiesIsNotSquashedTwice) {
  EXPECT_NEAR(
      Of("cross_entropy(y, t)", scores_, Labels({3}, {1, 1, 1}), "Softmax"),
      all_ones_, 1e-12);
  const Tensor logits = Tensor::Of<double>({2, 1}, {std::log(3), std::log(4)});
  for (const char* last : {"Copy", "Sigmoid"}) {
    EXPECT_NEAR(
        Of("binary_cross_entropy(y, t)", logits, Labels({2}, {1, 0}), last),
        -std::log(0.75 * 0.2) / 2, 1e-12);
    EXPECT_EQ(accuracy_, 0.5);
  }
  EXPECT_NEAR(
      Of("binary_cross_entropy(y, t, ignore=-1)", logits, Labels({2}, {1, -1})),
      -std::log(0.75), 1e-12);
  EXPECT_EQ(accuracy_, 1);
}

TEST_F(StandardLoss, ProbabilitiesStaySoWhenTheyAreMovedOrOfTheOtherKind) {
  const OperatorDef softmax = MakeOperator("Softmax", {"x"}, {"y"});
  const Tensor ones = Labels({3}, {1, 1, 1});
  EXPECT_NEAR(Of("cross_entropy(y, t)", scores_, Labels({1, 3}, {1, 1, 1}),
                 {softmax, MakeOperator("Transpose", {"y"}, {"y"}),
                  MakeOperator("ExpandDims", {"y"}, {"y"}, {{"dims", {0}}})}),
              all_ones_, 1e-12);
  const OperatorDef second =
      MakeOperator("Split", {"y"}, {"z", "y"}, {{"axis", 1}});
  EXPECT_NEAR(
      Of("binary_cross_entropy(y, t)", scores_, ones, {softmax, second}),
      all_ones_, 1e-12);
  EXPECT_NEAR(accuracy_, 2.0 / 3, 1e-12);
  EXPECT_NEAR(Of("binary_cross_entropy(y, t)", scores_, ones,
                 {MakeOperator("Sigmoid", {"x"}, {"y"}), second}),
              -std::log(0.75 * 0.5 * 0.8) / 3, 1e-12);
  // The sigmoids 1/2 and 3/4 are shares of 2/5 and 3/5.
  EXPECT_NEAR(
      Of("cross_entropy(y, t)", scores_, Labels({3}, {1, 0, -100}), "Sigmoid"),
      -std::log(0.6), 1e-12);
}

TEST_F(StandardLoss, ABatchTellsWhereTheClassesLie) {
  const std::string loss = "cross_entropy(y, t)";
  const Tensor one_hot = Labels({3, 2}, {0, 1, 0, 1, 0, 1});
  for (const Shape& shape : {Shape{3, 2, 1, 1}, Shape{3, 1, 2}}) {
    Tensor scores = scores_;
    scores.Reshape(shape);
    EXPECT_NEAR(Of(loss, scores, Labels({3}, {1, 1, 1})), all_ones_, 1e-12);
    EXPECT_NEAR(Of(loss, scores, one_hot), all_ones_, 1e-12);
  }
  const Tensor image = Tensor::Of<double>(
      {1, 2, 1, 3}, {0, std::log(3), 0, std::log(3), 0, std::log(4)});
  EXPECT_NEAR(Of(loss, image, Labels({1, 1, 1, 3}, {1, 1, 1})), all_ones_,
              1e-12);
  EXPECT_NEAR(Of(loss, image, Labels({1, 2, 1, 3}, {0, 0, 0, 1, 1, 1})),
              all_ones_, 1e-12);
  EXPECT_THAT(ErrorOf([&] {
                Of(loss, image, Labels({1, 2, 1, 3}, {1, 1, 1, 1, 1, 1}));
              }),
              HasSubstr("along neither"));
  EXPECT_THAT(ErrorOf([&] {
                Of(loss, Tensor::Zeros(DType::kFloat32, {3, 2, 2}), one_hot);
              }),
              HasSubstr("along either axis"));
  EXPECT_THAT(ErrorOf([&] {
                Of("cross_entropy(y, t, axis=1)",
                   Tensor::Zeros(DType::kFloat32, {1, 2, 2, 3}),
                   Tensor::Zeros(DType::kInt64, {1, 3, 2}));
              }),
              HasSubstr("must be [1, 2, 3], got [1, 3, 2]"));
}

TEST_F(StandardLoss, ProbabilitiesLieFromZeroToOne) {
  for (const std::string name : {"cross_entropy", "binary_cross_entropy"}) {
    for (const int64_t label : {255, -1}) {
      EXPECT_THAT(ErrorOf([&] {
                    Of(name + "(y, t)", scores_,
                       Labels({3, 2}, {0, 1, 0, label, 1, 0}));
                  }),
                  HasSubstr(fmt::format("from 0 to 1, got {}", label)));
    }
  }
}

TEST_F(StandardLoss, DistancesNeverBroadcast) {
  const Tensor column = Tensor::Of<float>({3, 1}, {1, 2, 3});
  EXPECT_EQ(Of("mse(y, t)", column, Labels({3}, {1, 2, 0})), 3);
  EXPECT_EQ(Of("l1(y, t)", column, Labels({3}, {1, 2, 0})), 1);
  EXPECT_EQ(Of("l1(y, t, ignore=1)", column, Labels({3}, {1, 2, 0})), 1.5);
  EXPECT_THAT(ErrorOf([&] { Of("mse(y, t)", scores_, column); }),
              HasSubstr("the targets must be [3, 2]"));
}

TEST_F(StandardLoss, MistakesAreNamed) {
  for (const auto& [loss, message] :
       {std::pair("cross_entrpy(y, t)", "did you mean \"cross_entropy\""),
        {"mse", "is written as \"mse(scores, labels)\""},
        {"mse(y, y)", "with itself"},
        {"mse(y)", "takes two blobs"},
        {"mse(y, t", "closing parenthesis"},
        {"mse(z, t)", "no blob \"z\""},
        {"mse(y, t, shift=1)", "no option \"shift\""},
        {"l1(y, t, ignore=a)", "whole number"},
        {"cross_entropy(y, t)", "label 2 in row 1 is none of the 2 classes"}}) {
    const std::string text = loss;
    EXPECT_THAT(ErrorOf([&] { Of(text, scores_, Labels({3}, {0, 2, 1})); }),
                HasSubstr(message));
  }
}

}  // namespace
}  // namespace doppio
