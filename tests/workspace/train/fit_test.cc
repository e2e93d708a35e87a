#include "doppio/workspace/train/fit.h"

#include <gmock/gmock.h>

#include <cmath>
#include <csignal>
#include <stdexcept>

#include "doppio/proto/net_file.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/interrupt.h"
#include "doppio/workspace/train/checkpoint.h"

namespace doppio {
namespace {

using testing::DoubleEq;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;
using testing::StartsWith;

// The noise makes a run depend on the random state too.
constexpr char kNoisyLine[] = R"(
  op { type: "Dropout" input: "x" output: "kept" arg { name: "ratio" f: 0.25 } }
  op { type: "Dense" input: ["kept", "w"] output: "y" }
  op { type: "SquaredL2Distance" input: ["y", "target"] output: "errors" }
  op { type: "AveragedLoss" input: "errors" output: "loss" }
  op { type: "AveragedLoss" input: "target" output: "mean" })";

class FitTest : public testing::Test {
 protected:
  static Dataset Line() {
    return {
        .tensors = {{"x", Tensor::Of<float>({5, 1}, {1, 2, 3, 4, 5})},
                    {"target", Tensor::Of<float>({5, 1}, {2, 4, 6, 8, 10})}}};
  }
  // From the same weights each time.
  FitResult Train(const FitOptions& options) {
    workspace_.emplace();
    workspace_->FeedParameter("w", Tensor::Zeros(DType::kFloat32, {1, 1}));
    return Fit(*workspace_, ParseNet(kNoisyLine), options);
  }
  std::string Refusal(const FitOptions& options) {
    return ErrorOf([&] { Train(options); });
  }
  float weight() const { return *workspace_->Get("w").data<float>(); }
  // Runs `interrupted` and then the rest, and returns the steps of the first.
  int64_t ExpectToResumeAsIfUnbroken(const std::function<void()>& interrupted) {
    FitOptions plain = options_;
    plain.steps = options_.steps = 10;
    Train(plain);
    const float unbroken = weight();
    plain.checkpoint = options_.checkpoint = folder_ / "run.npz";
    std::filesystem::remove(plain.checkpoint);
    interrupted();
    int64_t first = 0;
    plain.resume = true;
    plain.seed.reset();  // The checkpoint has it.
    plain.on_start = [&](const Trainer& trainer) { first = trainer.steps(); };
    EXPECT_TRUE(Train(plain).finished());
    EXPECT_EQ(weight(), unbroken);
    return first;
  }

  TemporaryFolder folder_;
  std::optional<Workspace> workspace_;
  FitOptions options_ = {.training = {.loss = "loss", .learning_rate = 0.1},
                         .data = Line(),
                         .batch_size = 2,
                         .seed = 7};
};

TEST_F(FitTest, ReportsMeansByRowsAndValidatesWithoutDropout) {
  options_.training.net.outputs = {"mean"};
  options_.validation = Line();
  options_.epochs = 2;
  std::vector<int64_t> reported;
  options_.on_report = [&](const FitReport& r) { reported.push_back(r.step); };
  const FitResult result = Train(options_);
  EXPECT_THAT(reported, ElementsAre(3, 6));
  ASSERT_EQ(result.reports.size(), 2);
  EXPECT_EQ(result.reports[1].epoch, 2);
  // The mean of x² is 11.
  const double loss = 11 * std::pow(weight() - 2, 2) / 2;
  EXPECT_THAT(
      result.reports[1].measures,
      ElementsAre(Pair("loss", testing::Gt(0)), Pair("mean", DoubleEq(6)),
                  Pair("validation loss", testing::DoubleNear(loss, 1e-5)),
                  Pair("validation mean", DoubleEq(6))));
}

TEST_F(FitTest, FollowsTheSchedule) {
  options_.steps = 5;
  options_.warmup = 2;
  const auto rates = [&](Schedule schedule) {
    std::vector<double> seen;
    options_.schedule = schedule;
    options_.on_step = [&](const FitProgress&) {
      seen.push_back(*workspace_->Get("doppio/learning_rate").data<double>());
    };
    Train(options_);
    return seen;
  };
  const auto are = [](const std::vector<double>& expected) {
    return testing::Pointwise(testing::DoubleNear(1e-15), expected);
  };
  EXPECT_THAT(rates(Schedule::kConstant), are({0.05, 0.1, 0.1, 0.1, 0.1}));
  EXPECT_THAT(rates(Schedule::kLinear),
              are({0.05, 0.1, 0.1, 0.2 / 3, 0.1 / 3}));
  EXPECT_THAT(rates(Schedule::kCosine), are({0.05, 0.1, 0.1, 0.075, 0.025}));
}

TEST_F(FitTest, StopsAtOnceAfterAReportAndResumes) {
  options_.schedule = Schedule::kCosine;
  bool reported = false;
  EXPECT_EQ(3, ExpectToResumeAsIfUnbroken([&] {
              options_.on_report = [&](const FitReport&) { reported = true; };
              options_.should_stop = [&] { return reported; };
              EXPECT_FALSE(Train(options_).finished());
            }));
}

TEST_F(FitTest, SavesBeforeACallbacksExceptionGetsOut) {
  EXPECT_EQ(4, ExpectToResumeAsIfUnbroken([&] {
              options_.on_step = [](const FitProgress& progress) {
                if (progress.step == 4) throw std::range_error("enough");
              };
              EXPECT_THROW(Train(options_), std::range_error);
            }));
}

TEST_F(FitTest, SavesBeforeAnInterruptGetsOut) {
  EXPECT_EQ(
      1, ExpectToResumeAsIfUnbroken([&] {
        const InterruptHook hook([] { throw std::range_error("enough"); });
        EXPECT_THROW(Train(options_), std::range_error);
      }));
}

TEST_F(FitTest, StopsOnASignalAndRestoresItsHandler) {
  const auto before = std::signal(SIGTERM, SIG_IGN);
  options_.stop_on_signals = true;
  EXPECT_EQ(2, ExpectToResumeAsIfUnbroken([&] {
              options_.on_step = [](const FitProgress& progress) {
                if (progress.step == 2) std::raise(SIGTERM);
              };
              Train(options_);
            }));
  EXPECT_EQ(std::signal(SIGTERM, before), SIG_IGN);
}

TEST_F(FitTest, WritesItsFilesAndKeepsEarlierReports) {
  options_.checkpoint = folder_ / "run.npz";
  options_.resume = true;
  Train(options_);
  options_.epochs = 2;
  options_.warmup = 1;
  options_.output = folder_ / "w.safetensors";
  options_.log = folder_ / "log.csv";
  options_.plot = folder_ / "loss.svg";
  std::vector<std::string> notices;
  options_.training.on_notice = [&](const std::string& notice) {
    notices.push_back(notice);
  };
  EXPECT_EQ(Train(options_).reports.size(), 2);
  EXPECT_THAT(notices, ElementsAre(StartsWith("`warmup` differs")));
  EXPECT_TRUE(ReadTensors(options_.output) == FetchParameters(*workspace_));
  EXPECT_THAT(ReadFile(options_.log, 1000),
              StartsWith("step,epoch,seconds,loss\n3,1,"));
  EXPECT_THAT(ReadFile(options_.plot, 100000), StartsWith("<svg"));
}

TEST_F(FitTest, ASecondCallStartsAfreshFromTheWeights) {
  Train(options_);
  const float first = weight();
  options_.batch_size = 5;
  EXPECT_EQ(Fit(*workspace_, ParseNet(kNoisyLine), options_).steps, 1);
  EXPECT_GT(weight(), first);
}

TEST_F(FitTest, ALaterRunDoesNotFindTheLastBatch) {
  Train(options_);
  const auto again = [&] { Fit(*workspace_, ParseNet(kNoisyLine), options_); };
  options_.data.tensors[1].first = "targe";
  EXPECT_THAT(again, testing::ThrowsMessage<Error>(
                         HasSubstr("did you mean \"target\"")));
  options_.data.tensors.pop_back();
  EXPECT_THAT(again,
              testing::ThrowsMessage<Error>(HasSubstr("no blob \"target\"")));
}

TEST_F(FitTest, RefusalsNameTheOptions) {
  options_.checkpoint = folder_ / "run.npz";
  Train(options_);
  EXPECT_THAT(Refusal(options_), HasSubstr("exists; give `resume`"));
  options_.resume = true;
  options_.batch_size = 3;
  EXPECT_THAT(Refusal(options_), HasSubstr("another `batch_size` (2)"));
  options_.checkpoint.clear();
  EXPECT_EQ(Refusal(options_), "`resume` needs `checkpoint`");
  options_.resume = false;
  options_.validation.tensors = {Line().tensors[0]};
  EXPECT_THAT(Refusal(options_), HasSubstr("`validation` lacks \"target\""));
  options_.output = folder_ / "data.npz";
  WriteTensors(options_.output, Line().tensors);
  options_.data = {.files = {{.path = options_.output}}};
  EXPECT_THAT(Refusal(options_), HasSubstr("which is `data`"));
}

}  // namespace
}  // namespace doppio
