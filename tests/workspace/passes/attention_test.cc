#include <gmock/gmock.h>

#include <cmath>

#include "doppio/tests/workspace/passes/net_fixture.h"

namespace doppio {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::Not;

class SpelledAttention : public NetFixture {
 protected:
  void Formula(const char* text, const std::vector<std::string>& inputs,
               const char* output) {
    Add("Formula", inputs, {output}, {{"formula", text}});
  }
  void Transpose(const char* name, const char* output,
                 const std::vector<int64_t>& axes) {
    Add("Transpose", {name}, {output}, {{"axes", axes}});
  }
  void Reshape(const char* name, const char* output,
               const std::vector<int64_t>& shape) {
    Add("Reshape", {name}, {output}, {{"shape", shape}});
  }
  void Scores() { Add("BatchMatMul", {"q", "k"}, {"s"}, {{"trans_b", 1}}); }
  void Finish() {
    Add("Softmax", {"s"}, {"p"}, {{"axis", -1}});
    Add("BatchMatMul", {"p", "v"}, {"y"});
  }
  // With -inf wherever hides(query, key).
  void FeedMask(int64_t queries, int64_t keys, const auto& hides) {
    Tensor mask = Tensor::Zeros(DType::kFloat32, {queries, keys});
    for (int64_t i = 0; i < mask.size(); ++i) {
      if (hides(i / keys, i % keys)) mask.data<float>()[i] = -INFINITY;
    }
    ws_.Feed("mask", mask);
  }
  void ExpectSameNaNs() {
    const NetDef def = MakeNet(ops_, {"y"});
    Workspace plain(&ws_);
    plain.Run(def, {.optimize = false});
    const std::vector<float> wanted = plain.Get("y").ToVector<float>();
    for (const Device* device : Devices()) {
      Workspace ws(&ws_);
      Net net(ws, def, {.device = device});
      EXPECT_EQ(net.Profile().back().type, "FusedAttention");
      EXPECT_THAT(
          ws.Fetch("y").ToVector<float>(),
          testing::Pointwise(testing::NanSensitiveFloatNear(1e-5), wanted))
          << device->name;
    }
  }
};

TEST_F(SpelledAttention, AnEncoderIsOneStepAtAnySize) {
  const struct {
    int64_t batch, queries, keys, heads, features;
  } cases[] = {{1, 1, 1, 2, 3},    {2, 3, 9, 3, 16},     {1, 23, 23, 2, 32},
               {2, 65, 130, 1, 7}, {1, 300, 257, 3, 20}, {3, 7, 2, 2, 150}};
  for (const auto& [batch, queries, keys, heads, features] : cases) {
    ops_.clear();
    Feed("xq", {batch, queries, heads, features});
    Feed("xk", {batch, keys, heads, features});
    Feed("xv", {batch, keys, heads, features + 1});
    Feed("mask", {batch, 1, 1, keys});
    Weights("root", {1});
    Transpose("xq", "q", {0, 2, 1, 3});
    Transpose("xk", "k", {0, 2, 3, 1});
    Transpose("xv", "v", {0, 2, 1, 3});
    Add("Scale", {"k"}, {"k"}, {{"scale", 0.1}});
    Add("BatchMatMul", {"q", "k"}, {"s"});
    Add("Div", {"s", "root"}, {"s"});
    Add("Add", {"mask", "s"}, {"s"});
    Finish();
    Transpose("y", "y", {0, 2, 1, 3});
    const std::vector<std::string> steps = Steps({"y"});
    if (queries > 1) {
      EXPECT_THAT(steps, ElementsAre("FusedAttention")) << keys;
    }
  }
}

TEST_F(SpelledAttention, HeadsMayBeMergedIntoTheBatch) {
  Feed("x", {2, 20, 3, 8});
  Feed("mask", {2, 1, 20, 20});
  Transpose("x", "heads", {0, 2, 1, 3});
  Reshape("heads", "v", {6, 20, 8});
  Transpose("v", "k", {0, 2, 1});
  Add("BatchMatMul", {"v", "k"}, {"s"});
  Reshape("s", "s", {2, 3, 20, 20});
  Add("Add", {"s", "mask"}, {"s"});
  Reshape("s", "s", {6, 20, 20});
  Finish();
  Reshape("y", "y", {2, 3, 20, 8});
  Transpose("y", "y", {0, 2, 1, 3});
  EXPECT_THAT(Steps({"y"}), ElementsAre("FusedAttention"));
}

TEST_F(SpelledAttention, SharedHeadsAreNotCopied) {
  for (const int64_t queries : {1, 2, 19}) {
    for (const int64_t axis : {2, 1}) {
      ops_.clear();
      Feed("q", {2, 6, queries, 8});
      Feed("cache", {2, 2, 11, 8});
      Feed("like", axis == 2 ? Shape{2, 2, 3, 11, 8} : Shape{2, 3, 2, 11, 8});
      Add("ExpandDims", {"cache"}, {"v"}, {{"dims", {axis}}});
      Add("ExpandLike", {"v", "like"}, {"v"});
      Reshape("v", "v", {2, 6, 11, 8});
      Add("Copy", {"v"}, {"k"});
      Scores();
      Finish();
      // Along axis 1 the heads take turns, and so are no runs of repeats.
      EXPECT_EQ(Steps({"y"}).size(), axis == 2 ? 1 : 2);
    }
  }
}

TEST_F(SpelledAttention, TheScoresMayPassThroughAnyFormula) {
  for (const int64_t queries : {2, 37}) {
    ops_.clear();
    Feed("q", {2, 3, queries, 5});
    Feed("k", {2, 1, 140, 5});
    Feed("v", {1, 1, 140, 4});
    Feed("slopes", {3, 1, 1});
    Feed("seen", {queries, 140});
    Feed("bias", {2, 1, queries, 1});
    Scores();
    Formula("s -> 3 * tanh(s / 3)", {"s"}, "s");
    Formula("seen, s, m -> seen > -1 ? s * m : -1e4", {"seen", "s", "slopes"},
            "s");
    Add("Add", {"s", "bias"}, {"s"});
    Finish();
    EXPECT_THAT(Steps({"y"}), ElementsAre("FusedAttention"));
  }
}

TEST_F(SpelledAttention, TheOperatorTakesItsTransposesToo) {
  for (const int64_t queries : {2, 40}) {
    ops_.clear();
    Feed("xq", {2, queries, 6, 8});
    Feed("xk", {2, 50, 3, 8});
    Feed("noise", {2, 1, 1, 50});
    Transpose("xq", "q", {0, 2, 1, 3});
    Transpose("xk", "k", {0, 2, 1, 3});
    ws_.Feed("seen", Draw({Booleans({2, 1, 1, 50})})[0]);
    Add("Attention", {"q", "k", "k", queries == 2 ? "noise" : "seen"}, {"y"},
        {{"causal", 1}, {"align", "end"}});
    Transpose("y", "y", {0, 2, 1, 3});
    EXPECT_THAT(Steps({"y"}), ElementsAre("FusedAttention"));
  }
}

TEST_F(SpelledAttention, NoStrideNeedBeOne) {
  for (const int64_t queries : {2, 18}) {
    ops_.clear();
    Feed("xq", {queries, 6, 3});
    Feed("xk", {9, 6, 3});
    Transpose("xq", "q", {2, 0, 1});
    Transpose("xk", "k", {2, 0, 1});
    Add("Copy", {"k"}, {"v"});
    Scores();
    Finish();
    Transpose("y", "y", {2, 1, 0});
    EXPECT_THAT(Steps({"y"}), ElementsAre("FusedAttention"));
  }
}

TEST_F(SpelledAttention, WhatIsNotAttentionStaysAsItIs) {
  Feed("q", {1, 7, 4});
  Feed("k", {3, 7, 4});
  Feed("v", {3, 7, 4});
  Scores();
  Finish();
  EXPECT_THAT(Steps({"y"}), Not(Contains("FusedAttention")));
  Feed("q", {3, 7, 4});
  EXPECT_THAT(Steps({"y"}), ElementsAre("FusedAttention"));
  EXPECT_THAT(Steps({"y", "p"}), Not(Contains("FusedAttention")));
  ops_[1] = MakeOperator("Softmax", {"s"}, {"p"}, {{"axis", 1}});
  EXPECT_THAT(Steps({"y"}), Not(Contains("FusedAttention")));
}

// The two shapes give every value the same pattern.
TEST_F(SpelledAttention, OtherExtentsAreNoticed) {
  Scores();
  Add("ResizeLike", {"s", "like"}, {"s"});
  Finish();
  const NetDef def = MakeNet(ops_, {"y"});
  Feed("q", {4, 4});
  Feed("k", {6, 4});
  Net net(ws_, def);
  for (const int64_t keys : {6, 8, 6}) {
    Feed("like", {24 / keys, keys});
    Feed("v", {keys, 3});
    EXPECT_EQ(net.Profile().size(), keys == 6 ? 1 : 3);
    Workspace plain(&ws_);
    plain.Run(def, {.optimize = false});
    EXPECT_LT(RelativeError(ws_.Get("y"), plain.Get("y")), 1e-5);
  }
}

TEST_F(SpelledAttention, HiddenKeysAndNaNsGiveWhatIsWritten) {
  for (const int64_t queries : {3, 70}) {
    for (const std::string_view guard : {"none", "weights", "rows"}) {
      ops_.clear();
      Scores();
      if (guard == "rows") {
        Formula("mask -> mask != -inf", {"mask"}, "seen");
        Add("ReduceSum", {"seen"}, {"count"}, {{"axes", {-1}}});
        Formula("n, x -> n ? x : 0", {"count", "mask"}, "mask2");
      }
      Add("Add", {"s", guard == "rows" ? "mask2" : "mask"}, {"s"});
      Add(guard == "weights" ? "SafeSoftmax" : "Softmax", {"s"}, {"p"},
          {{"axis", -1}});
      Add("BatchMatMul", {"p", "v"}, {"y"});
      if (guard == "rows") Formula("n, x -> n ? x : 0", {"count", "y"}, "y");
      FeedMask(queries, 300, [](int64_t i, int64_t j) { return j >= i; });
      for (const char* invalid : {"", "q", "k", "v"}) {
        SCOPED_TRACE(fmt::format("{} {} {}", queries, guard, invalid));
        Feed("q", {queries, 4});
        Feed("k", {300, 4});
        Feed("v", {300, 4});
        if (*invalid)
          ws_.MutableBlob(invalid).mutable_tensor().values<float>().back() =
              NAN;
        ExpectSameNaNs();
      }
    }
  }
}

TEST_F(SpelledAttention, MemoryGrowsInProportionToTheLength) {
  Scores();
  Finish();
  Add("Negative", {"y"}, {"z"});
  const auto arena = [&](int64_t length) {
    for (const char* name : {"q", "k", "v"}) Feed(name, {length, 4});
    Net net(ws_, MakeNet(ops_, {"z"}));
    net.Run();
    return net.arena_bytes();
  };
  EXPECT_LE(arena(1280), 10 * arena(128));
}

TEST_F(SpelledAttention, RotaryPositionsAreOneStep) {
  for (const auto& [low, high, is_rotation] :
       {std::tuple(4, 4, true), {3, 3, true}, {4, 3, false}}) {
    ops_.clear();
    Feed("in", {2, 5, 3, 8});
    Feed("cos", {2, 1, 5, 8});
    Feed("sin", {5, 8});
    Transpose("in", "x", {0, 2, 1, 3});
    Add("Slice", {"x"}, {"low"},
        {{"starts", {0, 0, 0, 0}}, {"ends", {-1, -1, -1, low}}});
    Add("Slice", {"x"}, {"high"},
        {{"starts", {0, 0, 0, high}}, {"ends", {-1, -1, -1, high + 8 - low}}});
    Add("Negative", {"high"}, {"high"});
    Add("Concat", {"high", "low"}, {"turned"}, {{"axis", -1}});
    Add("Mul", {"x", "cos"}, {"a"});
    Add("Mul", {"sin", "turned"}, {"b"});
    Add("Add", {"a", "b"}, {"y"});
    EXPECT_EQ(Steps({"y"}) == std::vector<std::string>{"RotateHalves"},
              is_rotation);
  }
}

}  // namespace
}  // namespace doppio
