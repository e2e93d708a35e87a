// Save, Load, Print and plans.

#include <gmock/gmock.h>

#include <utility>

#include "doppio/proto/defs.h"
#include "doppio/proto/net_file.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/net.h"
#include "doppio/workspace/operators/files.h"
#include "doppio/workspace/plan.h"

namespace doppio {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Names = std::vector<std::string>;

class Files : public testing::Test {
 protected:
  OperatorDef Op(std::string_view type, const Names& blobs,
                 const std::string& file, const Arguments& args = {}) const {
    return MakeOperator(
        type, type == "Save" ? blobs : Names(),
        type == "Save" ? Names() : blobs,
        args.With({"db", folder_ / file}).With({"absolute_path", 1}));
  }
  std::string Bytes(const std::string& file) const {
    return ReadFile(folder_ / file, 1 << 20);
  }
  std::string Refusal(const std::string& bytes) {
    folder_.Put("bad", bytes);
    return ErrorOf([&] { loaded_.Run(Op("Load", {"w"}, "bad")); });
  }

  TemporaryFolder folder_;
  const Registry registry_ = WithFileOperators(DefaultRegistry());
  Workspace saved_{registry_}, loaded_{registry_};
};

TEST_F(Files, EveryTypeComesBack) {
  for (int i = 0; i < kNumDTypes; ++i) {
    const Tensor values =
        Tensor::Of<double>({1, 5}, {3, 0, 1, 200, 7}).Cast(DType(i));
    saved_.Feed(Name(values.dtype()), values);
  }
  saved_.Feed("a/scalar", Tensor::Scalar(2.5F));
  saved_.Feed("empty", Tensor(DType::kInt64, {0, 3}));
  for (const char* file : {"a.minidb", "a.npz"}) {
    for (const int chunk_size : {-1, 0, 2}) {
      saved_.Run(
          Op("Save", saved_.Names(), file, {{"chunk_size", chunk_size}}));
      Workspace loaded(registry_);
      loaded.Run(Op("Load", {}, file, {{"load_all", 1}}));
      ASSERT_EQ(loaded.Names(), saved_.Names());
      for (const std::string& name : saved_.Names()) {
        Tensor saved = saved_.Fetch(name);
        if (name == "bfloat16" && std::string_view(file).ends_with(".npz"))
          saved = saved.Cast(DType::kFloat32);
        EXPECT_TRUE(loaded.Get(name) == saved) << name;
      }
    }
  }
}

TEST_F(Files, AMutexIsStoredUnderCaffe2sNameForIt) {
  saved_.Run(MakeOperator("CreateMutex", {}, {"m"}));
  saved_.Run(Op("Save", {"m"}, "first"));
  EXPECT_THAT(Bytes("first"), HasSubstr("std::unique_ptr<std::mutex>"));
  loaded_.Feed("i", Tensor::Of<int64_t>({1}, {4}));
  loaded_.Run(MakeNet({Op("Load", {"m"}, "first"),
                       MakeOperator("AtomicIter", {"m", "i"}, {"i"}),
                       Op("Save", {"m"}, "second")}));
  EXPECT_EQ(Bytes("second"), Bytes("first"));
  EXPECT_THAT(loaded_.Get("i").ToVector<int64_t>(), ElementsAre(5));
  EXPECT_THAT(ErrorOf([&] { saved_.Run(Op("Save", {"m"}, "a.npz")); }),
              HasSubstr("mutex \"m\""));
}

TEST_F(Files, BlobsCanBeRenamed) {
  saved_.Feed("gpu_0/w", Tensor::Scalar(1.0));
  saved_.Run(Op("Save", {"gpu_0/w"}, "a", {{"strip_prefix", "0/"}}));
  loaded_.Run(Op("Load", {"new/w"}, "a", {{"add_prefix", "new/"}}));
  loaded_.Run(Op("Load", {"v"}, "a", {{"source_blob_names", Names{"w"}}}));
  loaded_.Run(Op("Load", {"u"}, "a", {{"allow_incomplete", 1}}));
  EXPECT_THAT(loaded_.Names(), ElementsAre("new/w", "v"));
}

TEST_F(Files, ALoadThatFailsChangesNothing) {
  saved_.Feed("w", Tensor::Of<float>({4}, {1, 2, 3, 4}));
  saved_.Run(Op("Save", {"w"}, "a", {{"chunk_size", 2}}));
  loaded_.Feed("w", Tensor::Scalar(9));
  EXPECT_THAT(ErrorOf([&] { loaded_.Run(Op("Load", {"w", "b"}, "a")); }),
              HasSubstr("no blob \"b\""));
  const std::string whole = Bytes("a");
  const size_t half = whole.size() / 2;
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THAT(Refusal(whole.substr(0, size)), HasSubstr(folder_ / "bad"));
  }
  EXPECT_THAT(Refusal(whole.substr(half)), HasSubstr("element 0 of [4]"));
  EXPECT_THAT(Refusal(whole + whole), HasSubstr("twice"));
  EXPECT_TRUE(loaded_.Get("w") == Tensor::Scalar(9));
  folder_.Put("swapped", whole.substr(half) + whole.substr(0, half));
  loaded_.Run(Op("Load", {"w"}, "swapped"));
  EXPECT_TRUE(loaded_.Get("w") == saved_.Get("w"));
}

TEST_F(Files, AreRefusedByDefaultBeforeAnythingRuns) {
  const Registry off_again = WithoutFileOperators(registry_);
  for (const Registry* registry :
       {&std::as_const(DefaultRegistry()), &off_again}) {
    Workspace workspace(*registry);
    workspace.Feed("c", Tensor::Scalar(false));
    for (const char* type : {"Save", "Load"}) {
      const auto inner =
          std::make_shared<const NetDef>(MakeNet({Op(type, {"c"}, "a")}));
      for (const OperatorDef& op :
           {inner->op(0), MakeOperator("If", {"c"}, {}, {{"then_net", inner}}),
            MakeOperator("While", {"c"}, {}, {{"loop_net", inner}})}) {
        EXPECT_THAT(
            ErrorOf([&] {
              workspace.Run(MakeNet({MakeOperator("Not", {"c"}, {"d"}), op}));
            }),
            HasSubstr("WithFileOperators"));
      }
    }
    EXPECT_FALSE(workspace.Has("d"));
  }
}

TEST(Print, ShowsEveryNthRun) {
  Workspace workspace;
  workspace.Feed("i", Tensor::Of<int64_t>({2}, {0, 50}));
  Net net(workspace, MakeNet({MakeOperator("Iter", {"i"}, {"i"}),
                              MakeOperator("Print", {"i"}, {},
                                           {{"every_n", 2}, {"limit", 1}})}));
  testing::internal::CaptureStderr();
  for (int i = 0; i < 4; ++i) net.Run();
  EXPECT_EQ(testing::internal::GetCapturedStderr(),
            "i: int64 [2]\n[1]\ni: int64 [2]\n[3]\n");
}

class Plan : public testing::Test {
 protected:
  // Returns the counters i and j.
  std::vector<int64_t> Run(const std::string& steps) {
    workspace_.Feed("i", Tensor::Scalar<int64_t>(0));
    workspace_.Feed("j", Tensor::Scalar<int64_t>(0));
    workspace_.Feed("limit", Tensor::Scalar<int64_t>(4));
    RunPlan(workspace_, ParsePlan(R"(
      network { name: "i" op { type: "Iter" input: "i" output: "i" }
                op { type: "GE" input: ["i", "limit"] output: "done" }
                external_output: "i" }
      network { name: "j" op { type: "Iter" input: "j" output: "j" } })" +
                                  steps));
    return {workspace_.Get("i").data<int64_t>()[0],
            workspace_.Get("j").data<int64_t>()[0]};
  }

  Workspace workspace_;
};

TEST_F(Plan, StepsNest) {
  EXPECT_THAT(Run(R"(execution_step { num_iter: 3 substep { network: "i" }
                       substep { network: ["j", "j"] num_iter: 2 } }
                     execution_step { network: "i" num_iter: 0 })"),
              ElementsAre(3, 12));
}

TEST_F(Plan, AStepStopsInTheMiddleOfARound) {
  EXPECT_THAT(
      Run(R"(execution_step { network: ["i", "j"] should_stop_blob: "done" })"),
      ElementsAre(4, 3));
  EXPECT_THAT(Run(R"(execution_step { network: ["i", "j"] only_once: true
                                      should_stop_blob: "done" })"),
              ElementsAre(1, 1));
}

TEST_F(Plan, AllMistakesAreNamedBeforeAnythingRuns) {
  EXPECT_THAT(ErrorOf([&] {
                Run(R"(execution_step { network: "i" }
                  execution_step { network: "j" should_stop_blob: "done" }
                  execution_step { network: "k" create_workspace: true })");
              }),
              AllOf(HasSubstr("never end"), HasSubstr("no net \"k\""),
                    HasSubstr("create_workspace")));
  EXPECT_EQ(workspace_.Get("i").data<int64_t>()[0], 0);
}

}  // namespace
}  // namespace doppio
