#include <nlohmann/json.hpp>

#include "doppio/tests/cli/program.h"
#include "doppio/workspace/io/tensor_files.h"

namespace doppio {
namespace {

using testing::HasSubstr;
using testing::Not;

class SummaryCommand : public ProgramTest {
 protected:
  SummaryCommand() {
    folder_.Put("net.pbtxt", R"(
        op { type: "FC" input: ["X", "w", "b"] output: "h" }
        op { type: "Relu" input: "h" output: "h" }
        op { type: "FC" input: ["X", "w", "b"] output: "g" })");
    WriteTensors(folder_ / "w.npz",
                 {{"w", Tensor::Zeros(DType::kFloat32, {3, 4})},
                  {"b", Tensor::Zeros(DType::kFloat32, {3})}});
  }
};

TEST_F(SummaryCommand, SummariesAndDrawingsSeeIntoLoopsAndBranches) {
  folder_.Put("loop.pbtxt", R"(
    op { type: "Scan" input: "X" output: "Y" arg { name: "body" n {
      external_input: "row" external_output: "h"
      op { type: "If" input: "c"
        arg { name: "then_net" n { op { type: "FC" input: ["row", "w", "b"] output: "h" } } }
        arg { name: "else_net" n { op { type: "Add" input: ["row", "b"] output: "h" } } } } } } })");
  const std::string rest =
      " loop.pbtxt --params w.npz --shape X=5x2x4,c=1:bool";
  const auto json = nlohmann::json::parse(Doppio("summary --json" + rest));
  EXPECT_EQ(json["parameters"], 15);
  EXPECT_EQ(json["multiply_adds"], 5 * 24);
  EXPECT_EQ(json["layers"][0]["shape"], nlohmann::json({5, 2, 3}));
  EXPECT_EQ(json["layers"][0]["inner"][0]["inner"][0]["multiply_adds"], 24);
  EXPECT_THAT(Doppio("summary" + rest), HasSubstr("\n    h "));
  EXPECT_THAT(Doppio("draw" + rest),
              testing::AllOf(HasSubstr("label=\"then_net\""),
                             HasSubstr("FC\\nw [3, 4]"), HasSubstr("[2, 3]")));
}

TEST_F(SummaryCommand, SummarisesANetWithoutAnnotations) {
  const auto json = nlohmann::json::parse(
      Doppio("summary net.pbtxt --params w.npz --shape X=1x4x1x1 --json"));
  EXPECT_EQ(json["layers"].size(), 3);
  EXPECT_EQ(json["layers"][1]["type"], "Relu");
  EXPECT_EQ(json["layers"][1]["shape"], nlohmann::json({1, 3}));
  EXPECT_EQ(json["parameters"], 15);
  EXPECT_EQ(json["multiply_adds"], 24);
}

TEST_F(SummaryCommand, SummaryNamesTheDeviceIfAsked) {
  const std::string summary = "summary net.pbtxt --params w.npz --shape X=1x4";
  EXPECT_THAT(Doppio(summary), Not(HasSubstr("Device")));
  EXPECT_THAT(Doppio(summary + " --device cpu"), HasSubstr("12     cpu\n"));
}

TEST_F(SummaryCommand, SaysWhatASummaryLacks) {
  const auto refusal = [&](const std::string& flags) {
    return Doppio("summary net.pbtxt --params w.npz " + flags, 1);
  };
  EXPECT_THAT(refusal(""), HasSubstr("reads X"));
  EXPECT_THAT(refusal("--shape X=1x5"), HasSubstr("op 0 FC"));
  EXPECT_THAT(refusal("--shape X=1x"), HasSubstr("not a shape"));
  EXPECT_THAT(refusal("--shape X=1x4:float"), HasSubstr("float32"));
  EXPECT_THAT(refusal("--shape Y=1x4"), HasSubstr("no input \"Y\""));
}

TEST_F(SummaryCommand, MarksShapesThatDependOnData) {
  folder_.Put("mask.pbtxt",
              R"(op { type: "BooleanMask" input: ["X", "m"] output: "Y" })");
  EXPECT_THAT(Doppio("summary mask.pbtxt --shape X=3,m=3:bool"),
              HasSubstr("BooleanMask  ?"));
}

}  // namespace
}  // namespace doppio
