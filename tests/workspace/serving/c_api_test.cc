#include "doppio/workspace/c_api.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <functional>
#include <thread>

#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/io/tensor_files.h"

namespace doppio {
namespace {

using testing::HasSubstr;

constexpr std::string_view kNet = R"(
  op { type: "FC" input: ["x", "w", "b"] output: "y" }
  op { type: "SquaredL2Distance" input: ["y", "target"] output: "errors" }
  op { type: "AveragedLoss" input: "errors" output: "loss" })";
constexpr std::string_view kInit = R"(
  op { type: "ConstantFill" output: "w" arg { name: "shape" ints: [1, 1] } }
  op { type: "ConstantFill" output: "b" arg { name: "shape" ints: [1] } })";

std::string Failure(int status) {
  return status == -1 ? doppio_last_error() : "no error";
}

// Fits y = 2x + 1.
class CApi : public testing::Test {
 protected:
  ~CApi() override { doppio_free(model_); }

  float Predict(float x) {
    float y = NAN;
    const doppio_tensor input = {"x", &x, DOPPIO_FLOAT32, 2, {1, 1}};
    doppio_tensor output = {"y", &y, DOPPIO_FLOAT32, 2, {1, 1}};
    EXPECT_EQ(Failure(doppio_predict(model_, &input, 1, &output, 1)),
              "no error");
    return y;
  }
  double Step() {
    double loss = NAN;
    EXPECT_EQ(Failure(doppio_train_step(model_, batch_, 2, &loss)), "no error");
    return loss;
  }

  doppio_model* model_ = doppio_load_bytes(kNet.data(), kNet.size(),
                                           kInit.data(), kInit.size(), 1);
  float x_[2] = {-1, 1}, target_[2] = {-1, 3};
  doppio_tensor batch_[2] = {{"x", x_, DOPPIO_FLOAT32, 2, {2, 1}},
                             {"target", target_, DOPPIO_FLOAT32, 2, {2, 1}}};
};

TEST_F(CApi, EachThreadHasTheCodeOfItsLastFailure) {
  const TemporaryFolder folder;
  EXPECT_EQ(doppio_save(model_, (folder / "absent/w.npz").c_str()), -1);
  EXPECT_EQ(doppio_last_error_code(), DOPPIO_ERROR_FILE);
  EXPECT_EQ(doppio_start_training(model_, "loss", "lion", 0), -1);
  EXPECT_EQ(doppio_last_error_code(), DOPPIO_ERROR_INVALID);
  ASSERT_EQ(doppio_start_training(model_, "loss", "sgd", 0), 0);
  batch_[0].name = "X";
  EXPECT_EQ(doppio_train_step(model_, batch_, 2, nullptr), -1);
  EXPECT_EQ(doppio_last_error_code(), DOPPIO_ERROR_NOT_FOUND);
  std::thread([] { EXPECT_EQ(doppio_last_error_code(), 0); }).join();
}

TEST_F(CApi, TrainsSavesAndLoads) {
  EXPECT_EQ(Predict(3), 0);
  ASSERT_EQ(doppio_start_training(model_, "loss", "sgd", 0.5), 0);
  EXPECT_EQ(Step(), 2.5);
  EXPECT_EQ(Predict(3), 3.5);  // Half of the way.
  const TemporaryFolder folder;
  const std::string path = folder / "w.safetensors";
  ASSERT_EQ(doppio_save(model_, path.c_str()), 0);
  EXPECT_EQ(ReadTensors(path).size(), 2);
  doppio_free(model_);
  model_ = doppio_load(folder.Put("net.pbtxt", kNet).c_str(), path.c_str(), 1);
  EXPECT_EQ(Predict(3), 3.5);
}

TEST_F(CApi, TunesAdaptersByAStandardLossAndSavesThemBothWays) {
  const TemporaryFolder folder;
  const std::string
      net =
          folder.Put("net.pbtxt",
                     R"(op { type: "FC" input: ["x", "w", "b"] output: "y" })"),
      init = folder.Put("init.pbtxt", kInit);
  const auto load = [&](const std::string& model, const char* weights) {
    doppio_free(model_);
    model_ = doppio_load(model.c_str(), weights, 1);
  };
  const auto tune = [&] {
    const doppio_training options = {.loss = "mse(y, target)",
                                     .learning_rate = 0.05,
                                     .lora = 1,
                                     .micro_batch = 1};
    ASSERT_EQ(Failure(doppio_start_training_with(model_, &options)),
              "no error");
    for (int i = 0; i < 20; ++i) Step();
  };
  load(net, init.c_str());
  EXPECT_THAT(Failure(doppio_save_adapters(model_, (folder / "a.npz").c_str())),
              HasSubstr("no adapters"));
  tune();
  const float first = Predict(3);
  EXPECT_NE(first, 0);
  EXPECT_EQ(Predict(0), 0);  // The bias has stayed.
  const std::string onnx = folder / "m.onnx", adapters = folder / "a.npz";
  ASSERT_EQ(Failure(doppio_save(model_, onnx.c_str())), "no error");
  load(onnx, nullptr);
  EXPECT_NEAR(Predict(3), first, 1e-5);
  tune();
  const float second = Predict(3);
  EXPECT_NE(second, first);
  ASSERT_EQ(doppio_save_adapters(model_, adapters.c_str()), 0);
  load(onnx, adapters.c_str());
  EXPECT_EQ(Predict(3), second);
}

TEST_F(CApi, WorksOnTheHostsThreads) {
  constexpr int64_t kRows = 1 << 18;
  doppio_free(model_);
  model_ = doppio_load_bytes(kNet.data(), kNet.size(), kInit.data(),
                             kInit.size(), 3);
  int tasks = 0;
  doppio_set_thread_pool(
      [](void* counter, int count, doppio_task task, void* data) {
        for (int i = 0; i < count; ++i) task(data, i);
        *static_cast<int*>(counter) += count;
      },
      &tasks);
  std::vector<float> x(kRows, 1), y(kRows, NAN);
  const doppio_tensor input = {"x", x.data(), DOPPIO_FLOAT32, 2, {kRows, 1}};
  doppio_tensor output = {"y", y.data(), DOPPIO_FLOAT32, 2, {kRows, 1}};
  EXPECT_EQ(doppio_predict(model_, &input, 1, &output, 1), 0);
  doppio_set_thread_pool(nullptr, nullptr);
  EXPECT_GE(tasks, 3);
  EXPECT_EQ(std::ranges::count(y, 0), kRows);
}

// A pool that steals work may start another request on a thread that waits.
TEST_F(CApi, APredictionInsideAnotherKeepsItsOwnBuffers) {
  constexpr int64_t kRows = 1 << 18;
  doppio_free(model_);
  model_ = doppio_load_bytes(kNet.data(), kNet.size(), kInit.data(),
                             kInit.size(), 3);
  ASSERT_EQ(Predict(1), 0);
  std::function<void()> other_request = [&] { EXPECT_EQ(Predict(1), 0); };
  doppio_set_thread_pool(
      [](void* request, int count, doppio_task task, void* data) {
        (*static_cast<std::function<void()>*>(request))();
        for (int i = 0; i < count; ++i) task(data, i);
      },
      &other_request);
  std::vector<float> x(kRows, 1), y(kRows, NAN);
  const doppio_tensor input = {"x", x.data(), DOPPIO_FLOAT32, 2, {kRows, 1}};
  doppio_tensor output = {"y", y.data(), DOPPIO_FLOAT32, 2, {kRows, 1}};
  EXPECT_EQ(Failure(doppio_predict(model_, &input, 1, &output, 1)), "no error");
  doppio_set_thread_pool(nullptr, nullptr);
  EXPECT_EQ(std::ranges::count(y, 0), kRows);
}

TEST_F(CApi, EachOptimizerStartsAfreshAndDescends) {
  for (const char* optimizer : {"sgd", "adam", "adagrad", "kfac", "adam"}) {
    ASSERT_EQ(doppio_start_training(model_, "loss", optimizer, 0), 0);
    const double first = Step();
    EXPECT_LT(Step(), first) << optimizer;
  }
}

TEST_F(CApi, DescribesAnOutputThatHasNoData) {
  doppio_tensor output = {.name = "errors", .dtype = DOPPIO_BOOL};
  ASSERT_EQ(doppio_predict(model_, batch_, 2, &output, 1), 0);
  EXPECT_EQ(output.dtype, DOPPIO_FLOAT32);
  EXPECT_EQ(output.rank, 1);
  EXPECT_EQ(output.shape[0], 2);
}

TEST_F(CApi, PredictionsSeeOnlyWholeSteps) {
  ASSERT_EQ(doppio_start_training(model_, "loss", "sgd", 0.001), 0);
  std::atomic<bool> done = false;
  const auto serve = [&] {
    // Every whole step keeps w = 2b.
    while (!done) ASSERT_NEAR(Predict(-0.5), 0, 1e-5);
  };
  const std::jthread clients[] = {std::jthread(serve), std::jthread(serve)};
  for (int i = 0; i < 200; ++i) Step();
  done = true;
  EXPECT_GT(Predict(0), 0.1);
}

TEST_F(CApi, MistakesAreMessages) {
  EXPECT_EQ(doppio_load("missing.pbtxt", nullptr, 1), nullptr);
  EXPECT_THAT(doppio_last_error(), HasSubstr("missing.pbtxt"));
  EXPECT_EQ(doppio_load(nullptr, nullptr, 1), nullptr);
  EXPECT_STREQ(doppio_last_error(), "net_path is NULL");
  EXPECT_EQ(doppio_load_bytes("op { type: 'Rleu' input: 'x' output: 'y' }", 42,
                              nullptr, 0, 1),
            nullptr);
  EXPECT_THAT(doppio_last_error(), HasSubstr("did you mean \"Relu\""));
  EXPECT_EQ(Failure(doppio_save(nullptr, "w.npz")), "the model is NULL");
  EXPECT_THAT(Failure(doppio_save(model_, "/no/such/w.npz")),
              HasSubstr("/no/such/w.npz"));

  float y[2];
  doppio_tensor output = {"y", y, DOPPIO_FLOAT32, 2, {2, 1}};
  const auto predicting = [&](const doppio_tensor& input) {
    return Failure(doppio_predict(model_, &input, 1, &output, 1));
  };
  EXPECT_THAT(predicting({nullptr}), HasSubstr("name is NULL"));
  EXPECT_THAT(predicting({"x", nullptr}), HasSubstr("is NULL"));
  EXPECT_THAT(predicting({"x", x_, 15}), HasSubstr("15 is no dtype"));
  EXPECT_THAT(predicting({"x", x_, 0, 13}), HasSubstr("got 13"));
  EXPECT_THAT(predicting({"x", x_, 0, 1, {-1}}), HasSubstr("-1"));
  EXPECT_THAT(predicting({"z", x_}), HasSubstr("no input \"z\""));
  EXPECT_THAT(predicting({"x", x_, 0, 2, {1, 1}}), HasSubstr("its buffer is"));
  EXPECT_EQ(Failure(doppio_predict(model_, nullptr, 0, &output, 1)),
            "the inputs are [x], got none");
  EXPECT_EQ(Predict(3), 0);
}

TEST_F(CApi, AFailedStepChangesNoWeight) {
  const auto stepping = [&](size_t count) {
    return Failure(doppio_train_step(model_, batch_, count, nullptr));
  };
  EXPECT_THAT(stepping(2), HasSubstr("doppio_start_training"));
  EXPECT_THAT(Failure(doppio_start_training(model_, "loss", "lion", 0)),
              HasSubstr("one of sgd, adam, adagrad, kfac"));
  ASSERT_EQ(doppio_start_training(model_, "loss", "sgd", 0.5), 0);
  Step();
  EXPECT_THAT(stepping(1), HasSubstr("\"target\""));
  target_[0] = NAN;
  EXPECT_THAT(stepping(2), HasSubstr("not finite"));
  batch_[1].name = "w";
  EXPECT_THAT(stepping(2), HasSubstr("no input \"w\""));
  EXPECT_EQ(Predict(3), 3.5);
}

TEST_F(CApi, SaveAndLoadMustBeAllowed) {
  const TemporaryFolder folder;
  WriteTensors(folder / "w.npz", {{"w", Tensor::Of<float>({1, 1}, {2})},
                                  {"b", Tensor::Of<float>({1}, {1})}});
  const std::string text = fmt::format(
      R"(op {{ type: "Load" output: ["w", "b"] arg {{ name: "db" s: "{}" }}
               arg {{ name: "absolute_path" i: 1 }} }})",
      folder / "w.npz");
  const std::string net = folder.Put("net.pbtxt", kNet),
                    init = folder.Put("init.pbtxt", text);
  doppio_free(model_);
  model_ = doppio_load_with_file_operators(net.c_str(), init.c_str(), 1);
  EXPECT_EQ(Predict(3), 7);
  doppio_free(model_);
  model_ = doppio_load_bytes_with_file_operators(kNet.data(), kNet.size(),
                                                 text.data(), text.size(), 1);
  EXPECT_EQ(Predict(3), 7);
  EXPECT_EQ(doppio_load(net.c_str(), init.c_str(), 1), nullptr);
  EXPECT_THAT(doppio_last_error(),
              HasSubstr("doppio_load_with_file_operators"));
}

}  // namespace
}  // namespace doppio
