// The translations in running.cc, signal.cc, scatter.cc and pad.cc.

#include <cmath>

#include "doppio/tests/workspace/onnx/onnx_fixture.h"
#include "doppio/workspace/onnx/import.h"

namespace doppio {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class OnnxSignalsAndScatters : public OnnxImport {
 protected:
  std::vector<float> Result(const Shape& shape, const std::vector<float>& x) {
    return Apply(shape, x).Cast(DType::kFloat32).ToVector<float>();
  }
  // A list that only the run knows.
  void LateList(const char* name, const Ints& values) {
    const std::string stem = name;
    List((stem + "/early").c_str(), values);
    Node("Size", {"x"}, (stem + "/size").c_str());
    Node("Sub", {stem + "/size", stem + "/size"}, (stem + "/zero").c_str());
    Node("Add", {stem + "/early", stem + "/zero"}, name);
  }
  void AnyList(bool late, const char* name, const Ints& values) {
    if (late) return LateList(name, values);
    List(name, values);
  }
};

TEST_F(OnnxSignalsAndScatters, RunningTotalsGoAlongAnyAxis) {
  const std::vector<float> x = {1, 2, 3, 4, 0, 6};
  for (const bool late : {false, true}) {
    Start(2);
    AnyList(late, "axis", {-2});
    Node("CumSum", {"x", "axis"}, "y");
    EXPECT_THAT(Result({2, 3}, x), ElementsAre(1, 2, 3, 5, 2, 9));
    EXPECT_EQ(Apply({0, 3}, {}).shape(), Shape({0, 3}));

    Start(2, 26);
    AnyList(late, "axis", {1});
    Node("CumProd", {"x", "axis"}, "y");
    Set("exclusive", 1);
    Set("reverse", 1);
    EXPECT_THAT(Result({2, 3}, x), ElementsAre(6, 3, 1, 0, 6, 1));
    EXPECT_THAT(GradientBy("x", Tensor::Of({2, 3}, x)),
                ElementsAre(0, 3, 3, 0, 6, 1));
  }
}

TEST_F(OnnxSignalsAndScatters, UniqueGivesItsFourResults) {
  const auto result = [&](int output, int sorted) {
    Start(1);
    Node("Unique", {"x"}, output == 0 ? "y" : "values");
    Set("sorted", sorted);
    for (int i = 1; i <= output; ++i) node_->add_output(i == output ? "y" : "");
    return Result({6}, {4, -1, 4, 0, -1, 4});
  };
  EXPECT_THAT(result(0, 1), ElementsAre(-1, 0, 4));
  EXPECT_THAT(result(1, 1), ElementsAre(1, 3, 0));
  EXPECT_THAT(result(2, 1), ElementsAre(2, 0, 2, 1, 0, 2));
  EXPECT_THAT(result(3, 1), ElementsAre(2, 1, 3));
  EXPECT_THAT(result(0, 0), ElementsAre(4, -1, 0));
  EXPECT_THAT(result(3, 0), ElementsAre(3, 2, 1));
}

TEST_F(OnnxSignalsAndScatters, EachSequenceIsReversedUpToItsLength) {
  const auto reverse = [&](const Ints& lengths) {
    Start(2);
    List("lengths", lengths);
    Node("ReverseSequence", {"x", "lengths"}, "y");
    return Result({3, 2}, {1, 2, 3, 4, 5, 6});
  };
  EXPECT_THAT(reverse({2, 3}), ElementsAre(3, 6, 1, 4, 5, 2));
  EXPECT_THROW(reverse({4, 1}), Error);
  EXPECT_THROW(reverse({-1, 1}), Error);
}

TEST_F(OnnxSignalsAndScatters, DeterminantsMayBeZero) {
  Start(3);
  Node("Det", {"x"}, "y");
  EXPECT_THAT(Result({2, 2, 2}, {1, 2, 3, 4, 1, 2, 2, 4}), AreNear({-2, 0}));
}

TEST_F(OnnxSignalsAndScatters, RemaindersHaveTheSignThatIsAskedFor) {
  const auto mod = [&](int type, int fmod) {
    Start(1);
    Floats("divisors", {4}, {3, 3, -3, -3});
    CastTo("x", "a", type);
    CastTo("divisors", "b", type);
    Node("Mod", {"a", "b"}, "y");
    Set("fmod", fmod);
    return Result({4}, {7.5, -7.5, 7.5, -6});
  };
  EXPECT_THAT(mod(1, 1), ElementsAre(1.5, -1.5, 1.5, 0));
  EXPECT_THAT(mod(7, 1), ElementsAre(1, -1, 1, 0));
  EXPECT_THAT(mod(6, 0), ElementsAre(1, 2, -2, 0));
}

TEST_F(OnnxSignalsAndScatters, BitsAreCombinedAndShiftedOut) {
  const auto apply = [&](const char* type, const char* direction = nullptr) {
    Start(1);
    Floats("others", {3}, {1, 6, 9});
    CastTo("x", "a", 2);
    CastTo("others", "b", 2);
    Node(type, {"a", "b"}, "y");
    if (direction) SetText("direction", direction);
    return Result({3}, {131, 197, 255});
  };
  EXPECT_THAT(apply("BitwiseAnd"), ElementsAre(1, 4, 9));
  EXPECT_THAT(apply("BitwiseOr"), ElementsAre(131, 199, 255));
  EXPECT_THAT(apply("BitwiseXor"), ElementsAre(130, 195, 246));
  EXPECT_THAT(apply("BitShift", "LEFT"), ElementsAre(6, 64, 0));
  EXPECT_THAT(apply("BitShift", "RIGHT"), ElementsAre(65, 3, 0));
  Start(1);
  Node("BitwiseNot", {"x"}, "y");
  EXPECT_THAT(Refusal(), HasSubstr("it takes integers"));
}

TEST_F(OnnxSignalsAndScatters, OneSideOfASpectrumGivesTheSignalBack) {
  for (const bool late : {false, true}) {
    Start(3);
    List("length", {4});
    AnyList(late, "axis", {-3});
    Node("DFT", {"x", "length", "axis"}, "y");
    Set("onesided", 1);
    EXPECT_THAT(Result({3, 1, 1}, {1, 2, 3}), AreNear({6, 0, -2, -2, 2, 0}));

    Start(3);
    AnyList(late, "axis", {0});
    Node("DFT", {"x", "", "axis"}, "y");
    Set("onesided", 1);
    Set("inverse", 1);
    EXPECT_THAT(Result({3, 1, 2}, {6, 0, -2, -2, 2, 0}), AreNear({1, 2, 3, 0}));
    EXPECT_THROW(Result({1, 1, 3}, {1, 2, 3}), Error);
  }
  Start(3, 17);
  Node("DFT", {"x"}, "y");
  Set("axis", -1);
  EXPECT_THAT(Refusal(), HasSubstr("the last axis"));
}

TEST_F(OnnxSignalsAndScatters, StftTransformsWindowedFrames) {
  for (const Shape& shape : {Shape{1, 5}, Shape{1, 5, 1}}) {
    Start(shape.rank());
    List("step", {2});
    Floats("window", {2}, {1, 10});
    Node("STFT", {"x", "step", "window"}, "y");
    const Tensor y = Apply(shape, {1, 2, 3, 4, 5});
    EXPECT_EQ(y.shape(), Shape({1, 2, 2, 2}));
    EXPECT_THAT(y.ToVector<float>(), AreNear({21, 0, -19, 0, 43, 0, -37, 0}));
  }
}

TEST_F(OnnxSignalsAndScatters, WindowsArePeriodicOrSymmetric) {
  const auto window = [&](const char* type, int periodic, int64_t size) {
    Start(1);
    Node("Size", {"x"}, "size");
    Node(type, {"size"}, "y");
    Set("periodic", periodic);
    return Result({size}, std::vector<float>(size));
  };
  EXPECT_THAT(window("HannWindow", 1, 4), AreNear({0, 0.5, 1, 0.5}));
  EXPECT_THAT(window("HammingWindow", 0, 3), AreNear({2.F / 23, 1, 2.F / 23}));
  EXPECT_THAT(window("BlackmanWindow", 1, 4), AreNear({0, 0.34, 1, 0.34}));
  EXPECT_THAT(window("HannWindow", 0, 1), AreNear({1}));
}

// The points are at 0, 700 and 2100 Hz, which are in the bins 0, 1 and 4.
TEST_F(OnnxSignalsAndScatters, MelWeightsAreTriangles) {
  Start(0);
  List("bands", {1});
  List("length", {8});
  List("rate", {4500});
  Floats("low", {}, {0});
  Node("MelWeightMatrix", {"bands", "length", "rate", "low", "x"}, "y");
  EXPECT_THAT(Result({}, {4900}), AreNear({0, 1, 2.F / 3, 1.F / 3, 0}));
}

TEST_F(OnnxSignalsAndScatters, ScattersReduceAnyType) {
  for (const bool tuples : {false, true}) {
    const auto scatter = [&](int type, const char* reduction) {
      Start(1);
      auto& indices = Initializer("i", tuples ? Ints{3, 1} : Ints{3}, 7);
      for (const int index : {2, 0, -1}) indices.add_int64_data(index);
      Floats("updates", {3}, {5, 0, 2});
      CastTo("x", "a", type);
      CastTo("updates", "b", type);
      Node(tuples ? "ScatterND" : "ScatterElements", {"a", "i", "b"}, "y");
      SetText("reduction", reduction);
      return Result({3}, {7, 8, 3});
    };
    for (const int type : {1, 2, 7}) {
      EXPECT_THAT(scatter(type, "add"), ElementsAre(7, 8, 10));
      EXPECT_THAT(scatter(type, "mul"), ElementsAre(0, 8, 30));
      EXPECT_THAT(scatter(type, "min"), ElementsAre(0, 8, 2));
      EXPECT_THAT(scatter(type, "max"), ElementsAre(7, 8, 5));
    }
    EXPECT_THAT(scatter(9, "none"), ElementsAre(0, 1, 1));
  }
}

TEST_F(OnnxSignalsAndScatters, OnlyACircularCacheWrapsAround) {
  const auto write = [&](const char* mode, const Ints& starts) {
    Start(3, 24);
    Floats("update", {2, 2, 1}, {1, 2, 3, 4});
    List("starts", starts);
    Node("TensorScatter", {"x", "update", "starts"}, "y");
    SetText("mode", mode);
    return Result({2, 3, 1}, std::vector<float>(6, 9));
  };
  EXPECT_THAT(write("linear", {1, 0}), ElementsAre(9, 1, 2, 3, 4, 9));
  EXPECT_THAT(write("circular", {5, 0}), ElementsAre(2, 9, 1, 3, 4, 9));
  EXPECT_THROW(write("linear", {2, 0}), Error);
  EXPECT_THROW(write("linear", {-1, 0}), Error);
}

TEST_F(OnnxSignalsAndScatters, PadTakesAxesAndAConstantAtRunTime) {
  for (const bool late : {false, true}) {
    Start(2);
    AnyList(late, "pads", {1, -1, 0, 1});
    AnyList(late, "axes", {-1, 0});
    Node("ReduceSum", {"x"}, "sum");
    Node("Pad", {"x", "pads", "sum", "axes"}, "y");
    EXPECT_THAT(Result({2, 2}, {1, 2, 3, 4}),
                ElementsAre(10, 3, 4, 10, 10, 10));
    EXPECT_THAT(GradientBy("x", Tensor::Of<float>({2, 2}, {1, 2, 3, 4})),
                ElementsAre(4, 4, 5, 5));
  }
}

TEST_F(OnnxSignalsAndScatters, PadKeepsALargeIntegerExact) {
  constexpr int64_t kOdd = (int64_t{1} << 60) + 1;
  Start(1);
  List("pads", {0, 1});
  List("value", {kOdd});
  CastTo("x", "a", 7);
  Node("Pad", {"a", "pads", "value"}, "y");
  EXPECT_THAT(Apply({1}, {3}).ToVector<int64_t>(), ElementsAre(3, kOdd));
}

TEST_F(OnnxSignalsAndScatters, CenterCropPadLeavesTheOddElementToTheEnd) {
  Start(2);
  List("shape", {1, 4});
  Node("CenterCropPad", {"x", "shape"}, "y");
  EXPECT_THAT(Result({4, 1}, {1, 2, 3, 4}), ElementsAre(0, 2, 0, 0));
}

}  // namespace
}  // namespace doppio
