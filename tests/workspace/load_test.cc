#include "doppio/workspace/load.h"

#include <gmock/gmock.h>

#include <map>

#include "doppio/proto/defs.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/plan.h"

namespace doppio {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class LoadTest : public testing::Test {
 protected:
  // An archive of scalars.
  TensorFile Archive(const std::string& file,
                     const std::map<std::string, float>& values) const {
    NamedTensors tensors;
    for (const auto& [name, value] : values)
      tensors.emplace_back(name, Tensor::Scalar(value));
    WriteTensors(folder_ / file, tensors);
    return {.path = folder_ / file};
  }
  float ValueOf(const std::string& name) const {
    return *workspace_.Get(name).data<float>();
  }
  std::string Refusal(const LoadOptions& options) {
    return ErrorOf([&] { LoadModel(workspace_, net_, options); });
  }

  TemporaryFolder folder_;
  Workspace workspace_;
  std::string net_ = folder_.Put(
      "net.pbtxt",
      R"(op { type: "Sum" input: ["x", "a", "b", "c"] output: "y" })");
};

TEST_F(LoadTest, FilesFeedAnInitNetAndReplaceWhatItMakes) {
  WriteTensor(folder_ / "input.npy", Tensor::Scalar(1000.0F));
  const NetDef net =
      LoadModel(workspace_, net_,
                {.weights = {Archive("a.npz", {{"a", 1}, {"half", 5}}),
                             Archive("c.safetensors", {{"c", 100}})},
                 .init = folder_.Put("init.pbtxt", R"(
         op { type: "Add" input: ["half", "half"] output: "b" }
         op { type: "Copy" input: "half" output: "c" })"),
                 .inputs = {{"x", folder_ / "input.npy"}}});
  EXPECT_THAT(FedInputs(workspace_), ElementsAre("x"));
  EXPECT_THAT(DefaultOutputs(net), ElementsAre("y"));
  workspace_.Run(net);
  EXPECT_EQ(ValueOf("y"), 1111);
}

TEST_F(LoadTest, TheSeedReachesTheInitNet) {
  const std::string init = folder_.Put(
      "init.pbtxt",
      R"(op { type: "GaussianFill" output: "a" arg { name: "shape" ints: 1 } })");
  const auto drawn = [&](int64_t seed) {
    LoadModel(workspace_, net_, {.init = init, .seed = seed});
    return ValueOf("a");
  };
  EXPECT_EQ(drawn(1), drawn(1));
  EXPECT_NE(drawn(1), drawn(2));
}

TEST_F(LoadTest, RefusesWhatWouldHaveNoEffectAndThenFeedsNothing) {
  const TensorFile a = Archive("a.npz", {{"a", 1}});
  const TensorFile z = Archive("z.npz", {{"z", 1}});
  const std::string init = folder_.Put(
      "init.pbtxt", R"(op { type: "Copy" input: "a" output: "z" })");
  EXPECT_THAT(Refusal({.weights = {a}, .inputs = {a}}), HasSubstr("fed twice"));
  EXPECT_THAT(Refusal({.weights = {a, z}}),
              HasSubstr("z.npz: there is no input"));
  EXPECT_THAT(Refusal({.weights = {a}, .init = init, .seed = 1}),
              HasSubstr("init.pbtxt: there is no input"));
  EXPECT_THAT(Refusal({.weights = {{.path = init}}, .init = init}),
              HasSubstr("only one net"));
  EXPECT_THAT(workspace_.Names(), IsEmpty());
  LoadModel(workspace_, net_, {.weights = {z}, .outputs = {"z"}});
  EXPECT_EQ(ValueOf("z"), 1);
}

TEST_F(LoadTest, RefusesAMisspeltWeightThatTheInitNetWouldStandInFor) {
  net_ = folder_.Put("layers.pbtxt", R"(
    op { type: "Sum" input: ["body_w", "head_w"] output: "y" })");
  const std::string init = folder_.Put("init.pbtxt", R"(
    op { type: "GaussianFill" output: "body_w" }
    op { type: "GaussianFill" output: "head_w" })");
  const TensorFile misspelt =
      Archive("misspelt.npz", {{"body_w", 1}, {"head_W", 2}});
  EXPECT_THAT(Refusal({.weights = {misspelt}, .init = init}),
              AllOf(HasSubstr("misspelt.npz: the net does not take \"head_W\""),
                    HasSubstr("did you mean \"head_w\"")));
  EXPECT_THAT(workspace_.Names(), IsEmpty());

  // A new head in place of one with another shape, or with another name.
  WriteTensors(folder_ / "old.npz", {{"body_w", Tensor::Scalar(1.0F)},
                                     {"head_W", Tensor::Of<float>({1}, {2})},
                                     {"classifier", Tensor::Scalar(3.0F)}});
  LoadModel(workspace_, net_,
            {.weights = {{.path = folder_ / "old.npz"}}, .init = init});
  EXPECT_EQ(ValueOf("body_w"), 1);
}

TEST_F(LoadTest, OfACheckpointOnlyWhatTheNetReadsCounts) {
  const TensorFile file = Archive("run.npz", {{"a", 1}, {"doppio/step", 2}});
  LoadModel(workspace_, net_, file.path);
  EXPECT_THAT(workspace_.Names(), ElementsAre("a"));
  LoadModel(
      workspace_,
      folder_.Put(
          "step.pbtxt",
          R"(op { type: "Add" input: ["a", "doppio/step"] output: "y" })"),
      file.path);
  EXPECT_EQ(ValueOf("doppio/step"), 2);
}

TEST_F(LoadTest, LoadsAPlan) {
  const std::string path = folder_.Put("plan.pbtxt", R"(
    network { name: "n" op { type: "Add" input: ["x", "x"] output: "x" }
              external_output: "x" }
    execution_step { network: "n" num_iter: 3 })");
  const PlanDef plan =
      LoadPlan(workspace_, path, {.inputs = {Archive("x.npz", {{"x", 1}})}});
  RunPlan(workspace_, plan);
  EXPECT_THAT(PlanOutputs(plan, workspace_), ElementsAre("x"));
  EXPECT_EQ(ValueOf("x"), 8);
}

}  // namespace
}  // namespace doppio
