// Living in a program that forks, interrupts, or has set a locale.

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <clocale>
#include <cstdlib>
#include <latch>
#include <thread>
#include <tuple>

#include "doppio/proto/net_file.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/tests/workspace/kfac/model.h"
#include "doppio/workspace/c_api.h"
#include "doppio/workspace/interrupt.h"
#include "doppio/workspace/kfac/tags.h"
#include "doppio/workspace/plan.h"

namespace doppio {
namespace {

// A child that hangs is ended by the alarm.
template <class Body>
bool HoldsInAChild(const Body& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(body() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

TEST(Fork, WaitsForWeightsThatAreBeingPacked) {
  Blob blob;
  blob.mutable_tensor() = Tensor::Scalar(1.0);
  std::latch packing(1);
  const std::jthread packer([&] {
    blob.Derived("packed", [&](Tensor& result) {
      packing.count_down();
      usleep(50000);
      result = Tensor::Scalar(2.0);
    });
  });
  packing.wait();
  EXPECT_TRUE(HoldsInAChild([&] {
    return blob.Derived("packed", [](Tensor&) {}) == Tensor::Scalar(2.0);
  }));
}

TEST(Fork, AChildSeesAModelBetweenTwoSteps) {
  constexpr std::string_view kNet = R"(
    op { type: "Sub" input: ["a", "b"] output: "difference" }
    op { type: "Add" input: ["a", "b"] output: "sum" }
    op { type: "SumElements" input: "sum" output: "loss" })";
  constexpr std::string_view kInit = R"(
    op { type: "ConstantFill" output: "a" }
    op { type: "ConstantFill" output: "b" })";
  doppio_model* model = doppio_load_bytes(kNet.data(), kNet.size(),
                                          kInit.data(), kInit.size(), 1);
  ASSERT_EQ(doppio_start_training(model, "loss", "sgd", 1), 0);
  {
    const std::jthread trainer([&](const std::stop_token& stop) {
      while (!stop.stop_requested())
        ASSERT_EQ(doppio_train_step(model, nullptr, 0, nullptr), 0);
    });
    for (int i = 0; i < 20 && !HasFailure(); ++i) {
      EXPECT_TRUE(HoldsInAChild([&] {
        float difference = 1;
        doppio_tensor output = {"difference", &difference, DOPPIO_FLOAT32, 0};
        return doppio_train_step(model, nullptr, 0, nullptr) == 0 &&
               doppio_predict(model, nullptr, 0, &output, 1) == 0 &&
               difference == 0;
      }));
    }
  }
  doppio_free(model);
}

TEST(InterruptHook, StopsAWhileAndAPlanBetweenRuns) {
  Workspace workspace;
  workspace.Feed("i", Tensor::Scalar<int64_t>(0));
  workspace.Feed("yes", Tensor::Scalar(true));
  const auto count = [&] { return *workspace.Get("i").data<int64_t>(); };
  int64_t limit = 3;
  const InterruptHook hook([&] { DOPPIO_ENFORCE(count() < limit, "enough"); });
  EXPECT_THAT(ErrorOf([&] {
                workspace.Run(ParseNet(R"(
                  op { type: "While" input: "yes" arg { name: "loop_net" n {
                    op { type: "Iter" input: "i" output: "i" } } } })"));
              }),
              testing::EndsWith("enough"));
  EXPECT_EQ(count(), 3);
  limit = 7;
  EXPECT_EQ(ErrorOf([&] {
              RunPlan(workspace, ParsePlan(R"(
                network { name: "n" op { type: "Iter" input: "i" output: "i" } }
                execution_step { network: "n" num_iter: 1000 })"));
            }),
            "enough");
  EXPECT_EQ(count(), 7);
}

TEST(Locale, DecimalCommasChangeNoWeightOfALoss) {
  TestModel m;
  const std::string x = m.Data("x", {4, 3});
  const auto term = [&](const std::string& name, double scale) {
    const std::string y = m.Op("Dense", {x, m.Weight(name, {3, 2})});
    const std::string errors =
        m.Op("SquaredL2Distance", {y, m.Data(name + "_target", {4, 2})});
    return m.Op("Scale", {m.Op("AveragedLoss", {errors})}, {{"scale", scale}});
  };
  m.Op("Add", {term("v", 1), term("w", 0.25)}, {}, "loss");
  const std::string plain = NetAsText(TagNet(m.net, m.workspace, "loss").net);

  const TemporaryFolder folder;
  folder.Put("source",
             "LC_NUMERIC\ndecimal_point \",\"\nthousands_sep \"\"\n"
             "grouping -1\nEND LC_NUMERIC\n");
  // It complains of the categories that are left out.
  std::ignore = std::system(
      fmt::format("localedef -c -i {0}/source {0}/comma 2>/dev/null",
                  folder.path())
          .c_str());
  setenv("LOCPATH", folder.path().c_str(), 1);
  const bool is_set = std::setlocale(LC_NUMERIC, "comma");
  unsetenv("LOCPATH");
  if (!is_set) GTEST_SKIP() << "localedef needs the package locales";
  EXPECT_EQ(std::strtod("0,5", nullptr), 0.5);
  const NetDef tagged = TagNet(m.net, m.workspace, "loss").net;
  std::setlocale(LC_NUMERIC, "C");
  EXPECT_EQ(NetAsText(tagged), plain);
}

}  // namespace
}  // namespace doppio
