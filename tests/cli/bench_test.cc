#include <nlohmann/json.hpp>

#include "doppio/tests/cli/layer.h"

namespace doppio {
namespace {

using testing::HasSubstr;

using BenchCommand = LayerTest;

constexpr char kBench[] = "bench net.pbtxt --input x.csv --params w.npz ";

TEST_F(BenchCommand, TimesTheRunsThatAreAskedFor) {
  const auto json =
      nlohmann::json::parse(Doppio(kBench + std::string("--iters 7 --json")));
  EXPECT_EQ(json["runs"], 7);
  EXPECT_GT(json["least_ns"], 0);
  EXPECT_LE(json["least_ns"], json["median_ns"]);
  EXPECT_LE(json["median_ns"], json["p90_ns"]);
  EXPECT_FALSE(json.contains("steps"));
  EXPECT_THAT(Doppio(kBench + std::string("--iters 0"), 1),
              HasSubstr("at least 1"));
}

TEST_F(BenchCommand, ProfilesAndTracesTheSteps) {
  const auto json = nlohmann::json::parse(Doppio(
      kBench + std::string("--iters 3 --json --profile --trace t.json")));
  ASSERT_EQ(json["steps"].size(), 1);
  EXPECT_EQ(json["steps"][0]["multiply_adds"], 4);
  EXPECT_EQ(nlohmann::json::parse(Read("t.json"))["traceEvents"][0]["name"],
            json["steps"][0]["type"]);
}

}  // namespace
}  // namespace doppio
