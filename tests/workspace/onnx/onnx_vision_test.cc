// Operators on images and boxes, and quantised ones: what ONNX's own cases
// leave out.

#include <gmock/gmock.h>

#include <cmath>
#include <string>
#include <vector>

#include "doppio/tests/workspace/onnx/onnx_fixture.h"
#include "doppio/workspace/onnx/import.h"

namespace doppio {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class OnnxVision : public OnnxImport {
 protected:
  std::vector<float> ResultOf(const Shape& shape, const std::vector<float>& x) {
    return Apply(shape, x).ToVector<float>();
  }
};

TEST_F(OnnxVision, ResizeAlignsTheCornersOfTheRoundedExtent) {
  Start(1);
  Floats("scales", {1}, {1.75});
  Node("Resize", {"x", "", "scales"}, "y");
  SetText("mode", "linear");
  SetText("coordinate_transformation_mode", "align_corners");
  EXPECT_THAT(ResultOf({3}, {0, 2, 6}), ElementsAre(0, 1, 2, 4, 6));
  node_->set_input(2, "x");
  EXPECT_THAT(Refusal(), HasSubstr("constant scales"));
}

TEST_F(OnnxVision, ResizeOfOpset10RoundsUpWhereItShrinks) {
  Start(2, 10);
  Floats("scales", {2}, {2, 0.6});
  Node("Resize", {"x", "scales"}, "y");
  EXPECT_THAT(ResultOf({1, 4}, {1, 2, 3, 4}), ElementsAre(1, 3, 1, 3));
}

TEST_F(OnnxVision, ResizedIntegersSaturate) {
  Start(1);
  List("sizes", {2});
  Node("Cast", {"x"}, "narrow");
  Set("to", 3);
  Node("Resize", {"narrow", "", "", "sizes"}, "resized");
  SetText("mode", "cubic");
  Node("Cast", {"resized"}, "y");
  Set("to", 1);
  EXPECT_THAT(ResultOf({4}, {127, 127, 0, 0}), ElementsAre(127, -12));
}

TEST_F(OnnxVision, ResizeFollowsAConvolutionsLayout) {
  Start(4);
  Floats("w", {2, 1, 1, 1}, {1, -2});
  Floats("scales", {4}, {1, 1, 1, 2});
  Node("Conv", {"x", "w"}, "h");
  Node("Resize", {"h", "", "scales"}, "y");
  SetText("mode", "linear");
  EXPECT_THAT(ResultOf({1, 1, 1, 2}, {1, 5}),
              ElementsAre(1, 2, 4, 5, -2, -4, -8, -10));
  EXPECT_THAT(GradientBy("x", Tensor::Of<float>({1, 1, 1, 2}, {1, 5})),
              ElementsAre(-2, -2));
}

TEST_F(OnnxVision, GridSampleTakesAnyCoordinates) {
  const auto sample = [&](const char* mode, const char* padding) {
    Start(4);
    Floats("image", {1, 1, 1, 2}, {3, 5});
    Node("GridSample", {"image", "x"}, "y");
    SetText("mode", mode);
    SetText("padding_mode", padding);
    return ResultOf({1, 1, 4, 2}, {NAN, 0, INFINITY, 0, -0x1p100, 0, 0.5, 0});
  };
  for (const char* mode : {"nearest", "linear", "cubic"}) {
    EXPECT_THAT(sample(mode, "zeros"), ElementsAre(0, 0, 0, 5));
    EXPECT_THAT(sample(mode, "border"), ElementsAre(0, 5, 3, 5));
    EXPECT_THAT(sample(mode, "reflection"), ElementsAre(0, 0, testing::_, 5));
  }
}

TEST_F(OnnxVision, AffineGrid) {
  Start(3);
  List("size", {1, 1, 2, 2});
  Node("AffineGrid", {"x", "size"}, "y");
  EXPECT_THAT(ResultOf({1, 2, 3}, {2, 0, 10, 2, 4, 0}),
              ElementsAre(9, -3, 11, -1, 9, 1, 11, 3));
}

TEST_F(OnnxVision, RoiAlignShiftsByHalfAPixelFromOpset16On) {
  const auto align = [&](int opset) {
    Start(4, opset);
    Floats("boxes", {1, 4}, {1, 0, 2, 1});
    List("images", {0});
    Node("RoiAlign", {"x", "boxes", "images"}, "y");
    return ResultOf({1, 1, 1, 3}, {1, 2, 4});
  };
  EXPECT_THAT(align(10), ElementsAre(3));
  EXPECT_THAT(align(16), ElementsAre(2));
}

TEST_F(OnnxVision, TheNumberOfChosenBoxesFollowsTheScores) {
  Start(3);
  Floats("boxes", {1, 3, 4}, {0, 0, 2, 2, 0, 0, 2, 3, 5, 5, 6, 6});
  List("limit", {INT64_MAX});
  Floats("half", {1}, {0.5});
  Node("NonMaxSuppression", {"boxes", "x", "limit", "half", "half"}, "y");
  EXPECT_THAT(Apply({1, 1, 3}, {2, 3, 1}).ToVector<int64_t>(),
              ElementsAre(0, 0, 1, 0, 0, 2));
  EXPECT_EQ(Apply({1, 1, 3}, {0, 0, 0}).shape(), Shape({0, 3}));
}

TEST_F(OnnxVision, DeformConv) {
  Start(4);
  Floats("w", {1, 1, 1, 2}, {1, 10});
  // For each tap, how far its two windows move down and to the right.
  Floats("offsets", {1, 4, 1, 2}, {0, 0, 0.5, 0, 0, 0.5, 0, 0});
  Floats("b", {1}, {100});
  Floats("mask", {1, 2, 1, 2}, {1, 3, 1, 1});
  Node("DeformConv", {"x", "w", "offsets", "b", "mask"}, "y");
  EXPECT_THAT(ResultOf({1, 1, 1, 3}, {2, 4, 8}), AreNear({143, 152}));
}

TEST_F(OnnxVision, Col2ImAddsWhereWindowsOverlap) {
  Start(3);
  List("image", {1, 3});
  List("block", {1, 2});
  Node("Col2Im", {"x", "image", "block"}, "y");
  SetList("pads", {0, 1, 0, 0});
  EXPECT_THAT(ResultOf({1, 2, 3}, {1, 2, 3, 10, 20, 30}),
              ElementsAre(12, 23, 30));
}

TEST_F(OnnxVision, MaxPoolNamesTheFirstMaximumAndNeverThePadding) {
  Start(3);
  Node("MaxPool", {"x"}, "maxima");
  node_->add_output("y");
  SetList("kernel_shape", {2});
  SetList("dilations", {2});
  SetList("pads", {1, 1});
  EXPECT_THAT(Apply({1, 2, 3}, {7, -INFINITY, 7, 1, 0, 2}).ToVector<int64_t>(),
              ElementsAre(1, 0, 1, 4, 5, 4));
}

TEST_F(OnnxVision, MaxUnpoolPutsMaximaBackWhereTheyWere) {
  Start(4);
  Node("Shape", {"x"}, "shape");
  Node("MaxPool", {"x"}, "maxima");
  node_->add_output("places");
  SetList("kernel_shape", {2, 2});
  SetList("strides", {2, 2});
  Node("MaxUnpool", {"maxima", "places", "shape"}, "y");
  SetList("kernel_shape", {2, 2});
  SetList("strides", {2, 2});
  EXPECT_THAT(ResultOf({1, 1, 2, 3}, {1, 2, 9, 4, 3, 9}),
              ElementsAre(0, 0, 0, 4, 0, 0));
}

class OnnxQuantized : public OnnxVision {
 protected:
  static constexpr int kUInt8 = 2, kInt8 = 3, kInt16 = 5, kInt32 = 6;

  void Integers(const char* name, int type, const Ints& dims,
                const std::vector<int>& values) {
    Initializer(name, dims, type)
        .mutable_int32_data()
        ->Add(values.begin(), values.end());
  }
};

TEST_F(OnnxQuantized, APairRoundsHalfToEvenAndSaturates) {
  const auto pair = [&](int type) {
    Start(1, 21);
    Floats("scale", {}, {2});
    Integers("zero", type, {}, {1});
    Node("QuantizeLinear", {"x", "scale", "zero"}, "q");
    Node("DequantizeLinear", {"q", "scale", "zero"}, "y");
    return ResultOf({5}, {1, 3, -5, 1e9, -1e9});
  };
  EXPECT_THAT(pair(kUInt8), ElementsAre(0, 4, -2, 508, -2));
  EXPECT_THAT(pair(kInt8), ElementsAre(0, 4, -4, 252, -258));
  EXPECT_THAT(pair(kInt16), ElementsAre(0, 4, -4, 65532, -65538));
}

TEST_F(OnnxQuantized, TheLastBlockMayBeShort) {
  Start(2, 21);
  Integers("q", kInt8, {2, 3}, {1, 2, 3, 4, 5, 6});
  Integers("zero", kInt8, {2, 2}, {0, 1, 0, -1});
  Node("DequantizeLinear", {"q", "x", "zero"}, "y");
  Set("block_size", 2);
  EXPECT_THAT(ResultOf({2, 2}, {1, 10, 2, 100}),
              ElementsAre(1, 2, 20, 8, 10, 700));
}

TEST_F(OnnxQuantized, AZeroPointOfAnotherTypeIsRefused) {
  Start(0);
  Integers("q", kInt8, {1}, {1});
  Integers("zero", kUInt8, {}, {0});
  Node("DequantizeLinear", {"q", "x", "zero"}, "y");
  EXPECT_THAT(Refusal(), HasSubstr("the zero point is uint8"));
}

TEST_F(OnnxQuantized, DynamicQuantizationOfZeros) {
  Start(1);
  Node("DynamicQuantizeLinear", {"x"}, "q");
  node_->add_output("scale");
  node_->add_output("zero");
  Node("DequantizeLinear", {"q", "scale", "zero"}, "y");
  EXPECT_THAT(ResultOf({2}, {0, 0}), ElementsAre(0, 0));
  EXPECT_THAT(ResultOf({3}, {-10, 2.9, 500}), ElementsAre(-10, 2, 500));
}

TEST_F(OnnxQuantized, SumsAreExactBeyondFloat32) {
  for (const char* type : {"MatMulInteger", "ConvInteger"}) {
    const bool convolves = type[0] == 'C';
    Start(convolves ? 4 : 2);
    Integers("w", kUInt8, convolves ? Ints{1, 111, 3, 3} : Ints{999, 1},
             std::vector<int>(999, 255));
    CastTo("x", "q", kUInt8);
    Node(type, {"q", "w"}, "y");
    EXPECT_THAT(Apply(convolves ? Shape{1, 111, 3, 3} : Shape{1, 999},
                      std::vector<float>(999, 255))
                    .ToVector<int32_t>(),
                ElementsAre(999 * 255 * 255));
  }
}

TEST_F(OnnxQuantized, AConvolutionPadsWithItsZeroPoint) {
  Start(3);
  Floats("one", {}, {1});
  Floats("scales", {2}, {1, 0.5});
  Integers("zero", kUInt8, {}, {10});
  Integers("w", kInt8, {2, 1, 2}, {1, 2, 5, -3});
  Integers("w_zero", kInt8, {2}, {0, 1});
  Integers("b", kInt32, {2}, {1, 20});
  CastTo("x", "q", kUInt8);
  Node("QLinearConv",
       {"q", "one", "zero", "w", "scales", "w_zero", "one", "zero", "b"}, "y");
  SetList("pads", {1, 0});
  EXPECT_THAT(Apply({1, 1, 2}, {11, 13}).ToVector<uint8_t>(),
              ElementsAre(13, 18, 18, 16));
}

TEST_F(OnnxQuantized, AConvolutionPadsAtEitherEndAndNeverCrops) {
  const auto convolve = [&](const char* auto_pad, int stride) {
    Start(3);
    Integers("zero", kUInt8, {}, {1});
    Integers("w", kInt8, {1, 1, 2}, {1, 10});
    CastTo("x", "q", kUInt8);
    Node("ConvInteger", {"q", "w", "zero"}, "y");
    SetText("auto_pad", auto_pad);
    SetList("strides", {stride});
    return Apply({1, 1, 5}, {2, 3, 4, 5, 6}).ToVector<int32_t>();
  };
  EXPECT_THAT(convolve("SAME_UPPER", 2), ElementsAre(21, 43, 5));
  EXPECT_THAT(convolve("SAME_LOWER", 2), ElementsAre(10, 32, 54));
  EXPECT_THAT(convolve("SAME_LOWER", 5), ElementsAre(21));
  EXPECT_THAT(convolve("VALID", 2), ElementsAre(21, 43));
}

TEST_F(OnnxQuantized, ProductsOfBatchesAndOfVectors) {
  const auto multiply = [&](const Shape& x, const Ints& w) {
    Start(x.rank());
    Integers("zero", kUInt8, {}, {1});
    std::vector<int> weights = {1, 10, -1, 100};
    weights.resize(Shape(w).size());
    Integers("w", kInt8, w, weights);
    CastTo("x", "q", kUInt8);
    Node("MatMulInteger", {"q", "w", "zero"}, "y");
    std::vector<float> inputs = {2, 3, 4, 5};
    inputs.resize(x.size());
    const Tensor y = Apply(x, inputs);
    return std::pair(y.shape(), y.ToVector<int32_t>());
  };
  using testing::Pair;
  EXPECT_THAT(multiply({2, 1, 2}, {2, 2, 1}),
              Pair(Shape{2, 1, 1}, ElementsAre(21, 397)));
  EXPECT_THAT(multiply({2}, {2, 2, 1}),
              Pair(Shape{2, 1}, ElementsAre(21, 199)));
  EXPECT_THAT(multiply({2, 2}, {2}), Pair(Shape{2}, ElementsAre(21, 43)));
  EXPECT_THAT(multiply({2}, {2}), Pair(Shape{}, ElementsAre(21)));
}

TEST_F(OnnxQuantized, OnlyAnAccuracyLevelOfFourRoundsTheInput) {
  for (const int level : {0, 3, 4}) {
    Start(2);
    Integers("w", kUInt8, {1, 1, 16}, std::vector<int>(16, 0x99));
    Floats("scales", {1}, {2});
    Contributed("MatMulNBits", {"x", "w", "scales"}, "y");
    Set("K", 2);
    Set("N", 1);
    Set("block_size", 32);
    Set("accuracy_level", level);
    EXPECT_THAT(ResultOf({1, 2}, {127, 1.25}),
                ElementsAre(level == 4 ? 256 : 256.5));
  }
}

TEST_F(OnnxQuantized, FourBitWeights) {
  Start(2);
  // One column of 1, 2, 3, whose second block is padded.
  Integers("w", kUInt8, {1, 2, 1}, {0x21, 0xf3});
  Floats("scales", {2}, {1, 10});
  Integers("zeros", kUInt8, {1}, {0x51});
  Floats("real_zeros", {2}, {0.5, 1});
  Floats("b", {1}, {1000});
  Contributed("MatMulNBits", {"x", "w", "scales", "zeros", "", "b"}, "y");
  Set("K", 3);
  Set("N", 1);
  Set("block_size", 2);
  EXPECT_THAT(ResultOf({1, 3}, {1, 2, 4}), ElementsAre(922));
  node_->set_input(3, "real_zeros");
  EXPECT_THAT(ResultOf({1, 3}, {1, 2, 4}), ElementsAre(1083.5));
  node_->set_input(3, "");
  EXPECT_THAT(ResultOf({1, 3}, {1, 2, 4}), ElementsAre(781));
  Integers("order", kInt32, {3}, {1, 0, 0});
  node_->set_input(3, "zeros");
  node_->set_input(4, "order");
  EXPECT_THAT(ResultOf({1, 3}, {1, 2, 4}), ElementsAre(970));
  node_->set_input(2, "b");
  EXPECT_THAT(Refusal(), HasSubstr("\"b\" has 1 elements, but needs 2"));
}

TEST_F(OnnxQuantized, RowsOfAFourBitTable) {
  Start(1);
  Integers("table", kUInt8, {2, 1}, {0x21, 0x43});
  Floats("scales", {2, 1}, {1, 10});
  Integers("zeros", kUInt8, {2, 1}, {1, 5});
  CastTo("x", "rows", kInt32);
  Contributed("GatherBlockQuantized", {"table", "rows", "scales", "zeros"},
              "y");
  EXPECT_THAT(ResultOf({2}, {-1, 0}), ElementsAre(-20, -10, 0, 1));
}

TEST_F(OnnxQuantized, AProductSaturatesAndMayHaveAZeroPointForEachRow) {
  Start(2);
  Floats("one", {}, {1});
  Floats("scales", {2}, {1, 2});
  Integers("zeros", kInt8, {2}, {0, 1});
  Integers("zero", kInt8, {}, {0});
  Integers("w", kInt8, {1, 2}, {3, -100});
  CastTo("x", "q", kInt8);
  Node("QLinearMatMul",
       {"q", "scales", "zeros", "w", "one", "zero", "one", "zero"}, "product");
  CastTo("product", "y", 1);
  EXPECT_THAT(ResultOf({2, 1}, {1, 3}), ElementsAre(3, -100, 12, -128));
}

TEST_F(OnnxQuantized, ASumOfTwoScales) {
  Start(1);
  Floats("one", {}, {1});
  Floats("two", {}, {2});
  Integers("zero", kInt8, {}, {-3});
  CastTo("x", "q", kInt8);
  Contributed("QLinearAdd", {"q", "one", "", "q", "two", "zero", "two", "zero"},
              "sum");
  CastTo("sum", "y", 1);
  EXPECT_THAT(ResultOf({3}, {2, -4, 100}), ElementsAre(3, -6, 127));
}

}  // namespace
}  // namespace doppio
