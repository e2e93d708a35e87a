#include <gmock/gmock.h>

#include "doppio/workspace/builtins.h"
#include "doppio/workspace/graph/matcher.h"

namespace doppio {
namespace {

class Matching : public testing::Test {
 protected:
  std::optional<Match> At(Value value, const Pattern& pattern,
                          const std::function<bool(const Match&)>& fits = {}) {
    const UseLists uses(graph_);
    return Matcher(graph_, uses).At(value, pattern, fits);
  }
  static Pattern Biased(const char* type) {
    return Made("sum", {type},
                {Made("product", {"MatMul"}, {Any("x"), Any("w")}), Any("b")});
  }

  Graph graph_{DefaultRegistry()};
  const Value x_ = graph_.Read("x"), w_ = graph_.Read("w"),
              b_ = graph_.Read("b");
  const Value product_ = graph_.Op("MatMul", {x_, w_});
};

TEST_F(Matching, SwapsOperandsOnlyWhereTheyCommute) {
  const auto match = At(graph_.Op("Add", {b_, product_}), Biased("Add"));
  ASSERT_TRUE(match);
  EXPECT_EQ(match->at("b").value, b_);
  EXPECT_EQ(match->at("w").value, w_);
  EXPECT_FALSE(At(graph_.Op("Sub", {b_, product_}), Biased("Sub")));
  EXPECT_TRUE(At(graph_.Op("Sub", {product_, b_}), Biased("Sub")));
}

TEST_F(Matching, SeesThroughReshapingButNotStopGradient) {
  const Value flat = graph_.Op("Flatten", {product_});
  const Value sum = graph_.Op("Add", {flat, b_});
  const Found found = At(sum, Biased("Add")).value().at("product");
  EXPECT_EQ(found.value, product_);
  EXPECT_EQ(found.operand, flat);
  EXPECT_TRUE(found.is_private);
  const Value stopped = graph_.Op("StopGradient", {product_});
  EXPECT_FALSE(At(sum, Biased("Add")).value().at("product").is_private);
  EXPECT_FALSE(At(graph_.Op("Add", {stopped, b_}), Biased("Add")));
}

TEST_F(Matching, ANameThatRecursIsOneValue) {
  const Pattern square = Made("y", {"Mul"}, {Any("x"), Any("x")});
  EXPECT_TRUE(At(graph_.Op("Mul", {x_, x_}), square));
  EXPECT_FALSE(At(graph_.Op("Mul", {x_, w_}), square));
}

TEST_F(Matching, TriesTheOtherOrderWhenAMatchIsRefused) {
  const auto match =
      At(graph_.Op("Mul", {x_, w_}), Made("y", {"Mul"}, {Any("a"), Any("b")}),
         [&](const Match& m) { return m.at("a").value == w_; });
  EXPECT_EQ(match.value().at("b").value, x_);
}

}  // namespace
}  // namespace doppio
