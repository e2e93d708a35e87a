#include "doppio/tests/workspace/passes/net_fixture.h"

namespace doppio {
namespace {

class Loops : public NetFixture {
 protected:
  Loops() {
    Feed("h0", {3, 10});
    Feed("x", {6, 3, 12});
    Weights("b", {10});
  }

  // Adds a Scan that carries h and stacks it.
  void AddScan(const std::vector<OperatorDef>& body) {
    Add("Scan", {"h0", "x"}, {"last", "y"},
        {{"num_carried", 1},
         {"body", std::make_shared<const NetDef>(
                      MakeNet(body, {"h", "h"}, {"h", "row"}))}});
  }
};

TEST_F(Loops, WhatDoesNotDependOnTheStepIsDoneOnceOrFolded) {
  AddScan({MakeOperator("Transpose", {"w"}, {"wt"}),
           MakeOperator("MatMul", {"h", "wt"}, {"h"})});
  Feed("w", {10, 10});
  EXPECT_THAT(Steps({"y"}), testing::ElementsAre("Transpose", "Scan"));
  Weights("w", {10, 10});
  EXPECT_THAT(Steps({"y"}), testing::ElementsAre("Scan"));
}

TEST_F(Loops, TheProductsOfAllRowsAreOneProduct) {
  Weights("u", {10, 12});
  Weights("v", {10, 10});
  AddScan({MakeOperator("FC", {"row", "u", "b"}, {"a"}),
           MakeOperator("MatMul", {"a", "v"}, {"a"}),
           MakeOperator("MatMul", {"h", "v"}, {"h"}),
           MakeOperator("Add", {"a", "h"}, {"h"})});
  EXPECT_THAT(After({passes::LiftRowProducts}, {"y"}),
              testing::ElementsAre("FC", "BatchMatMul", "Scan"));
}

TEST_F(Loops, AVastProductStaysInTheLoop) {
  Feed("x", {300, 3, 1});
  Weights("wide", {1, 10000});
  AddScan({MakeOperator("MatMul", {"row", "wide"}, {"a"}),
           MakeOperator("ReduceMax", {"a"}, {"a"}),
           MakeOperator("Add", {"a", "h"}, {"h"})});
  EXPECT_THAT(Steps({"last"}), testing::ElementsAre("Scan"));
}

TEST_F(Loops, AProductWithWhatIsCarriedStays) {
  AddScan({MakeOperator("MatMul", {"row", "h"}, {"a"}, {{"trans_a", 1}}),
           MakeOperator("MatMul", {"row", "a"}, {"h"})});
  EXPECT_THAT(Steps({"last"}), testing::ElementsAre("Scan"));
}

}  // namespace
}  // namespace doppio
