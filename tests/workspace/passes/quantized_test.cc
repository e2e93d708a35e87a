#include <gmock/gmock.h>

#include "doppio/tests/workspace/passes/net_fixture.h"

namespace doppio {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::IsSupersetOf;
using testing::Not;

// The scales are powers of two, so that both nets round the same numbers, ties
// included, and must give the same bytes.
class QuantizedPassTest : public NetFixture {
 protected:
  void Parameter(const std::string& name, const Sample& sample) {
    ws_.FeedParameter(name, Draw({sample}, DType::kFloat32, ++seed_)[0]);
  }
  void ByteParameter(const std::string& name, const Shape& shape, DType type,
                     int most = 128) {
    const int centre = type == DType::kInt8 ? 0 : 128;
    Parameter(name, Integers(shape, centre - most, centre + most).As(type));
  }
  void Scales(const std::string& name, const Shape& shape, double least) {
    std::vector<double> scales(shape.size());
    for (size_t i = 0; i < scales.size(); ++i) scales[i] = least * (1 << i % 3);
    Parameter(name, Given(shape, scales));
  }

  // Makes `name` of "name/q".
  void Dequantize(const std::string& name) {
    Add("DequantizeLinear", {name + "/q", name + "/scale", name + "/zero"},
        {name});
  }
  void RoundTrip(const std::string& from, const std::string& name, double scale,
                 DType type = DType::kInt8) {
    Scales(name + "/scale", {}, scale);
    ByteParameter(name + "/zero", {}, type, 30);
    Add("QuantizeLinear", {from, name + "/scale", name + "/zero"},
        {name + "/q"}, {{"to", type}});
    Dequantize(name);
  }
  void Input(const std::string& name, const Shape& shape, double scale = 0x1p-5,
             DType type = DType::kInt8) {
    Feed(name + "/real", shape);
    RoundTrip(name + "/real", name, scale, type);
  }
  void ByteWeights(const std::string& name, const Shape& shape,
                   const Shape& scales, DType type = DType::kInt8) {
    ByteParameter(name + "/q", shape, type);
    ByteParameter(name + "/zero", scales, type, 2);
    Scales(name + "/scale", scales, 0x1p-10);
    Dequantize(name);
  }
  void WholeNumbers(const std::string& name, const Shape& shape) {
    Parameter(name, Integers(shape, -2, 3).As(DType::kFloat32));
  }
};

TEST_F(QuantizedPassTest, AResidualBlockStaysInBytesWithTheChannelsLast) {
  Input("x", {2, 19, 9, 11});
  Add("MaxPool", {"x"}, {"pooled"}, {{"kernel", 3}, {"stride", 2}, {"pad", 1}});
  Add("QuantizeLinear", {"pooled", "x/scale", "x/zero"}, {"small/q"},
      {{"to", DType::kInt8}});
  Add("DequantizeLinear", {"small/q", "x/scale", "x/zero"}, {"small"});
  ByteWeights("w", {37, 19, 3, 3}, {37, 1, 1, 1});
  WholeNumbers("b", {37});
  Add("Conv", {"small", "w", "b"}, {"h"}, {{"pad", 1}});
  Add("Relu", {"h"}, {"positive"});
  RoundTrip("positive", "hidden", 0x1p-3, DType::kUInt8);
  ByteWeights("v", {19, 37, 1, 1}, {}, DType::kUInt8);
  Add("Conv", {"hidden", "v"}, {"g"});
  RoundTrip("g", "branch", 0x1p-4);
  Add("Add", {"branch", "small"}, {"sum"});
  Add("Relu", {"sum"}, {"out"});
  RoundTrip("out", "y", 0x1p-4);
  EXPECT_THAT(Steps({"y"}),
              ElementsAre("QuantizeLinear", "NCHW2NHWC", "ByteMaxPool",
                          "RequantizedIntegerConv", "RequantizedIntegerConv",
                          "RequantizedAdd", "DequantizeLinear", "NHWC2NCHW"));
}

TEST_F(QuantizedPassTest, ANegativeScaleReversesPoolingAndRelu) {
  Input("x", {1, 70, 5, 5}, -0x1p-5, DType::kUInt8);
  Add("MaxPool", {"x"}, {"pooled"}, {{"kernel", 2}});
  ByteWeights("w", {70, 1, 3, 3}, {70, 1, 1, 1});
  Add("Conv", {"pooled", "w"}, {"h"}, {{"group", 70}, {"pad", 1}});
  Add("Relu", {"h"}, {"positive"});
  RoundTrip("positive", "y", -0x1p-5);
  EXPECT_THAT(Steps({"y"}),
              IsSupersetOf({"ByteMaxPool", "RequantizedIntegerConv"}));
}

TEST_F(QuantizedPassTest, BytesArePooledWithoutTheirCasts) {
  Input("x", {2, 3, 6});
  Add("Cast", {"x/q"}, {"wide"}, {{"to", DType::kFloat32}});
  Add("MaxPool", {"wide"}, {"pooled"}, {{"global_pooling", 1}});
  Add("Cast", {"pooled"}, {"y/q"}, {{"to", DType::kInt8}});
  Add("DequantizeLinear", {"y/q", "x/scale"}, {"y"});
  const std::vector<std::string> steps = Steps({"y"});
  EXPECT_THAT(steps, Contains("ByteMaxPool"));
  EXPECT_THAT(steps, Not(Contains("Cast")));
}

TEST_F(QuantizedPassTest, AConvolutionThatGivesFloatsTakesAnEpilogue) {
  Input("x", {1, 5, 6, 7});
  Feed("r", {1, 35, 6, 7});
  ByteWeights("w", {35, 5, 3, 3}, {35, 1, 1, 1});
  Add("Conv", {"x", "w"}, {"h"}, {{"pad", 1}});
  Add("Add", {"h", "r"}, {"sum"});
  Add("Formula", {"sum"}, {"y"}, {{"formula", "x -> x * sigmoid(x)"}});
  const std::vector<std::string> steps = Steps({"y"});
  EXPECT_THAT(steps, Contains("ScaledIntegerConv"));
  EXPECT_THAT(steps, Not(Contains("Formula")));
}

TEST_F(QuantizedPassTest, ADynamicLayerIsOneProduct) {
  for (const char* activation :
       {"x -> relu(x)", "x -> tanh(x)", "x -> x * x"}) {
    ops_.clear();
    Feed("x", {2, 70, 21});
    Feed("r", {2, 70, 45});
    ByteParameter("w", {21, 45}, DType::kInt8);
    Scales("w/scale", {45}, 0x1p-9);
    Weights("b", {45});
    Add("DynamicQuantizeLinear", {"x"}, {"q", "scale", "zero"});
    Add("Mul", {"scale", "w/scale"}, {"unit"});
    Add("IntegerMatMul", {"q", "w", "zero"}, {"sums"});
    Add("Cast", {"sums"}, {"reals"}, {{"to", DType::kFloat32}});
    Add("Mul", {"reals", "unit"}, {"product"});
    Add("Add", {"b", "product"}, {"h"});
    Add("Add", {"h", "r"}, {"sum"});
    Add("Formula", {"sum"}, {"y"}, {{"formula", activation}});
    EXPECT_THAT(Steps({"y"}), ElementsAre("DynamicQuantizeLinear", "Formula",
                                          "ScaledIntegerMatMul"));
  }
}

TEST_F(QuantizedPassTest, AScaleForEachRowStaysOutside) {
  Input("x", {4, 4});
  ByteParameter("w", {4, 4}, DType::kInt8);
  Scales("unit", {4, 1}, 1);
  Add("IntegerMatMul", {"x/q", "w"}, {"sums"});
  Add("Cast", {"sums"}, {"reals"}, {{"to", DType::kFloat32}});
  Add("Mul", {"reals", "unit"}, {"y"});
  EXPECT_THAT(Steps({"y"}), Contains("IntegerMatMul"));
}

TEST_F(QuantizedPassTest, BatchesOfTwoComputedValues) {
  Input("a", {2, 3, 5, 18});
  Input("b", {3, 7, 18}, 0x1p-4, DType::kUInt8);
  Add("BatchMatMul", {"a", "b"}, {"h"}, {{"trans_b", 1}});
  RoundTrip("h", "y", 0x1p-3);
  EXPECT_THAT(Steps({"y"}), Contains("RequantizedIntegerMatMul"));
}

TEST_F(QuantizedPassTest, SumsThatCouldWrapAroundAreLeftToFloats) {
  Input("x", {1, 34000});
  ByteWeights("w", {34000, 2}, {2});
  Add("MatMul", {"x", "w"}, {"y"});
  EXPECT_THAT(Steps({"y"}), Not(Contains("ScaledIntegerMatMul")));
}

TEST_F(QuantizedPassTest, WeightsAloneStayBytesInAProduct) {
  for (const DType type : {DType::kInt8, DType::kUInt8}) {
    ops_.clear();
    Feed("x", {5, 30});
    ByteWeights("w", {30, 41}, {41}, type);
    ByteParameter("v", {7, 41}, type);
    Scales("v/scale", {}, 0x1p-8);
    Add("DequantizeLinear", {"v", "v/scale"}, {"v/real"});
    Add("BatchMatMul", {"x", "w"}, {"h"});
    Add("MatMul", {"h", "v/real"}, {"y"}, {{"trans_b", 1}});
    EXPECT_THAT(Steps({"y"}), ElementsAre("QuantizedFC", "QuantizedFC"));
  }
}

TEST_F(QuantizedPassTest, Float64ScalesKeepTheirPrecision) {
  ws_.Feed("x", Tensor::Of<double>({1, 2}, {1, 2}));
  ws_.FeedParameter("q", Tensor::Of<uint8_t>({2, 1}, {3, 200}));
  ws_.FeedParameter("scale", Tensor::Scalar(1 + 0x1p-40));
  Add("DequantizeLinear", {"q", "scale"}, {"w"});
  Add("MatMul", {"x", "w"}, {"y"});
  ws_.Run(MakeNet(ops_, {"y"}));
  EXPECT_THAT(ws_.Get("y").ToVector<double>(),
              ElementsAre(403 * (1 + 0x1p-40)));
}

TEST_F(QuantizedPassTest, ALoopCapturesSignedBytes) {
  Feed("x", {2, 3, 4});
  ws_.FeedParameter("scale", Tensor::Scalar(0.1F));
  ws_.FeedParameter("zero", Tensor::Scalar(3).Cast(DType::kInt8));
  NetDef body = MakeNet(
      {MakeOperator("QuantizeLinear", {"row", "scale", "zero"}, {"q"},
                    {{"to", DType::kInt8}}),
       MakeOperator("DequantizeLinear", {"q", "scale", "zero"}, {"rounded"})},
      {"rounded"});
  body.add_external_input("row");
  Add("Scan", {"x"}, {"y"}, {{"body", std::make_shared<const NetDef>(body)}});
  EXPECT_THAT(Steps({"y"}), Contains("Scan"));
}

TEST_F(QuantizedPassTest, ARoundTripWithNoScaleIsNotSkipped) {
  ws_.Feed("q", Tensor::Of<uint8_t>({3}, {1, 2, 3}));
  ws_.FeedParameter("scale", Tensor::Scalar(0.0F));
  Add("DequantizeLinear", {"q", "scale"}, {"x"});
  Add("QuantizeLinear", {"x", "scale"}, {"again"});
  Add("Cast", {"again"}, {"y"}, {{"to", DType::kFloat32}});
  ws_.Run(MakeNet(ops_, {"y"}));
  EXPECT_THAT(ws_.Get("y").ToVector<float>(), ElementsAre(0, 0, 0));
}

TEST_F(QuantizedPassTest, OtherWeightsAreDequantisedOnce) {
  Feed("x", {1, 64, 3, 3});
  // Its scales vary along the channels that are summed.
  ByteWeights("w", {64, 64, 3, 3}, {64, 1, 1}, DType::kUInt8);
  Add("Conv", {"x", "w"}, {"y"});
  EXPECT_THAT(Steps({"y"}), ElementsAre("NCHW2NHWC", "FusedConv"));
}

TEST_F(QuantizedPassTest, BlockWeightsTakeAnEpilogue) {
  for (const int64_t rows : {1, 9}) {
    for (const int64_t block : {32, 12}) {
      for (const bool rounds : {false, true}) {
        ops_.clear();
        Feed("x", {rows, 96});
        Feed("r", {rows, 45});
        ByteParameter("w", {45, 48}, DType::kUInt8);
        Scales("scales", {45, 96 / block}, 0x1p-7);
        Weights("b", {45});
        Add("QuantizedFC", {"x", "w", "scales"}, {"product"},
            {{"block_size", block}, {"quantize_input", rounds}});
        Add("Add", {"product", "b"}, {"h"});
        Add("Add", {"r", "h"}, {"sum"});
        Add("Formula", {"sum"}, {"y"},
            {{"formula", rounds ? "x -> x * sigmoid(x)" : "x -> relu(x)"}});
        EXPECT_THAT(Steps({"y"}), ElementsAre("FusedQuantizedFC"));
      }
    }
  }
}

}  // namespace
}  // namespace doppio
