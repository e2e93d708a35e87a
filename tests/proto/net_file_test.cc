#include "doppio/proto/net_file.h"

#include <gmock/gmock.h>

#include "doppio/proto/tensor_proto.h"
#include "doppio/tests/temporary_folder.h"

namespace doppio {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(NetFile, ComesBackFromEveryFormat) {
  const TemporaryFolder folder;
  const NetDef net = ParseNet(R"(name: "größe"
      op { type: 'Scale' input: ["a", "b"]
           arg { f: 0.333333343 d: 0.1234567890123456789 s: "\0\377" } })");
  for (const char* name : {"n.pbtxt", "n.PROTOTXT", "n.pb"}) {
    WriteNet(folder / name, net);
    EXPECT_EQ(ReadNet(folder / name).SerializeAsString(),
              net.SerializeAsString());
  }
  EXPECT_THAT(ErrorOf([&] { WriteNet(folder / "n.json", net); }),
              HasSubstr("n.json: the name must end in .pbtxt"));
}

TEST(NetFile, ReadsAnyLineEndsAndAByteOrderMark) {
  EXPECT_EQ(ParseNet("\xEF\xBB\xBFop {}\r\n# one\rop {}\r\n").op_size(), 2);
}

TEST(NetFile, AnErrorHasItsPlaceAndTheNearestField) {
  const TemporaryFolder folder;
  const std::string path =
      folder.Put("n.pbtxt", "op {}\r\n\r\nop { inptu: 1 }");
  testing::internal::CaptureStderr();
  const std::string error = ErrorOf([&] { ReadNet(path); });
  EXPECT_THAT(error, HasSubstr("n.pbtxt:3:"));
  EXPECT_THAT(error, HasSubstr("did you mean \"input\""));
  EXPECT_THAT(ErrorOf([&] { ReadNet(folder.Put("n.pb", "op {}")); }),
              HasSubstr("n.pb: this is not a binary NetDef"));
  EXPECT_THAT(ErrorOf([] { ParseNet("op { arg { t { segment {} } } }"); }),
              HasSubstr("required"));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST(NetFile, RefusesAnEmptyNet) {
  const TemporaryFolder folder;
  EXPECT_THAT(ErrorOf([&] { ReadNet(folder.Put("n.pbtxt", "")); }),
              HasSubstr("n.pbtxt: the net has no operators"));
}

TEST(NetFile, LimitsNesting) {
  std::string text;
  for (int i = 0; i < 100000; ++i) text += "arg { n { ";
  EXPECT_THAT(ErrorOf([&] { ParseNet(text); }), HasSubstr("too deep"));

  const TemporaryFolder folder;
  NetDef net;
  net.add_op();
  NetDef* inner = &net;
  for (int i = 0; i < 50; ++i) inner = inner->add_arg()->mutable_n();
  for (const char* name : {"n.pb", "n.pbtxt"}) {
    WriteNet(folder / name, net);
    EXPECT_EQ(ReadNet(folder / name).ByteSizeLong(), net.ByteSizeLong());
  }
  inner->add_arg();
  EXPECT_THAT(ErrorOf([&] { WriteNet(folder / "n.pb", net); }),
              HasSubstr("more than 100 deep"));
}

TEST(NetFile, NeverLosesUnknownFields) {
  const TemporaryFolder folder;
  const std::string bytes = "\x12\x03\x90\x05\x07";  // op { 82: 7 }
  const NetDef net = ReadNet(folder.Put("n.pb", bytes));
  WriteNet(folder / "m.pb", net);
  EXPECT_EQ(ReadFile(folder / "m.pb", 100), bytes);
  EXPECT_THAT(ErrorOf([&] { WriteNet(folder / "m.pbtxt", net); }),
              HasSubstr("unknown field 82"));
}

TEST(NetFile, PlansMoveTheOldDeviceField) {
  const TemporaryFolder folder;
  WritePlan(folder / "p.pb", ParsePlan(R"(execution_step { num_iter: 4 }
      network { op { device_option { cuda_gpu_id: 3 } } })"));
  const PlanDef plan = ReadPlan(folder / "p.pb");
  EXPECT_EQ(plan.execution_step(0).num_iter(), 4);
  EXPECT_EQ(plan.network(0).op(0).device_option().device_id(), 3);
  EXPECT_FALSE(plan.network(0).op(0).device_option().has_cuda_gpu_id());
}

Tensor FromText(const std::string& fields) {
  return FromProto(ParseNet("arg { t { " + fields + " } }").arg(0).t());
}

TEST(TensorProto, EveryTypeComesBack) {
  const Tensor values =
      Tensor::Of<Complex128>({3, 1}, {{0, 0}, {1.1, -2}, {200, 4}});
  for (int i = 0; i < kNumDTypes; ++i) {
    for (const Tensor& source : {values, Tensor(), Tensor::Scalar(1.5)}) {
      const Tensor tensor = source.Cast(static_cast<DType>(i));
      EXPECT_TRUE(FromProto(ToProto(tensor)) == tensor) << i;
    }
  }
}

TEST(TensorProto, ReadsNarrowTypesFromEitherField) {
  EXPECT_THAT(FromText("dims: 2 data_type: INT8 int32_data: [-128, 5]")
                  .ToVector<int8_t>(),
              ElementsAre(-128, 5));
  EXPECT_THAT(FromText(R"(dims: 2 data_type: INT8 byte_data: "\377\5")")
                  .ToVector<int8_t>(),
              ElementsAre(-1, 5));
  EXPECT_THAT(FromText("data_type: FLOAT16 int32_data: 0xC100")
                  .Cast(DType::kFloat32)
                  .ToVector<float>(),
              ElementsAre(-2.5f));
}

TEST(TensorProto, RefusesWhatDoesNotFit) {
  EXPECT_THAT(ErrorOf([] { FromText("dims: 1000000000000 float_data: 1"); }),
              HasSubstr("takes 1000000000000 values, got 1"));
  EXPECT_THAT(ErrorOf([] { FromText("data_type: UINT8 int32_data: 256"); }),
              HasSubstr("256"));
  EXPECT_THAT(ErrorOf([] { FromText("data_type: STRING"); }),
              HasSubstr("STRING"));
}

}  // namespace
}  // namespace doppio
