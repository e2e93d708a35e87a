#include <nlohmann/json.hpp>

#include "doppio/tests/cli/layer.h"

namespace doppio {
namespace {

using testing::HasSubstr;

using CheckCommand = LayerTest;

TEST_F(CheckCommand, ReportsOnEachOperatorThatIsNamed) {
  const auto json = nlohmann::json::parse(Doppio("check Negative Exp --json"));
  EXPECT_EQ(json["passed"], true);
  ASSERT_EQ(json["reports"].size(), 2);
  EXPECT_EQ(json["reports"][1]["name"], "Exp");
  EXPECT_GT(json["reports"][1]["checks"]["gradient"]["cases"], 0);
}

TEST_F(CheckCommand, ChecksANetOnWhatIsFed) {
  const auto json = nlohmann::json::parse(
      Doppio("check net.pbtxt --input x.csv --params w.npz --json"));
  EXPECT_EQ(json["passed"], true);
  EXPECT_GT(json["reports"][0]["checks"]["gradient"]["cases"], 0);
}

TEST_F(CheckCommand, RunsOnlyTheChecksThatAreChosen) {
  const auto checks = nlohmann::json::parse(
      Doppio("check net.pbtxt --input x.csv --params w.npz --json "
             "--checks gradient --projections 2"))["reports"][0]["checks"];
  EXPECT_EQ(checks["device"]["status"], "skipped");
  EXPECT_LT(checks["gradient"].at("error"), 1e-6);
  EXPECT_THAT(Doppio("check Exp --checks slope", 1),
              HasSubstr("--checks must be among complete, "));
}

TEST_F(CheckCommand, RefusesAnUnknownOperatorAndFlagsThatAreForNets) {
  EXPECT_THAT(Doppio("check Negativ", 1),
              HasSubstr("did you mean \"Negative\""));
  EXPECT_THAT(Doppio("check Exp --input x.csv", 1),
              HasSubstr("--input is for checking a net"));
}

}  // namespace
}  // namespace doppio
