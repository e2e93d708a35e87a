#include <gmock/gmock.h>

#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "doppio/workspace/c_api.h"

namespace doppio {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// y is all x so far, scaled.
constexpr std::string_view kGrowingNet = R"(
  op { type: "Concat" input: ["past", "x"] output: "present" arg { name: "axis" i: 0 } }
  op { type: "Mul" input: ["present", "w"] output: "y" }
  op { type: "SumSqrElements" input: "y" output: "loss" }
  external_output: ["y", "present"]
  declaration { name: "x" data_type: FLOAT dims: 1 }
  declaration { name: "past" data_type: FLOAT dims: -1 })";
constexpr std::string_view kScale = R"(
  op { type: "ConstantFill" output: "w" arg { name: "value" f: 2 } arg { name: "shape" ints: 1 } })";
constexpr doppio_carry kCarry = {"past", "present"};

std::string MessageOf(int status) {
  return status == -1 ? doppio_last_error() : "no error";
}

std::vector<float> ElementsOf(const doppio_tensor& tensor) {
  EXPECT_EQ(tensor.dtype, DOPPIO_FLOAT32);
  EXPECT_EQ(tensor.rank, 1);
  const auto* data = static_cast<const float*>(tensor.data);
  return {data, data + tensor.shape[0]};
}

std::vector<float> Append(doppio_session* session, float x) {
  const doppio_tensor input = {"x", &x, DOPPIO_FLOAT32, 1, {1}};
  EXPECT_EQ(MessageOf(doppio_session_run(session, &input, 1)), "no error");
  doppio_tensor y = {"y"};
  EXPECT_EQ(MessageOf(doppio_session_get_output(session, &y)), "no error");
  return ElementsOf(y);
}

class CSession : public testing::Test {
 protected:
  CSession() { EXPECT_EQ(doppio_session_set_state(session_, &empty_), 0); }
  ~CSession() override {
    doppio_session_free(session_);
    doppio_free(model_);
  }

  doppio_model* model_ = doppio_load_bytes(
      kGrowingNet.data(), kGrowingNet.size(), kScale.data(), kScale.size(), 1);
  doppio_session* session_ = doppio_session_new(model_, &kCarry, 1, nullptr, 0);
  const doppio_tensor empty_ = {"past", nullptr, DOPPIO_FLOAT32, 1, {0}};
};

TEST_F(CSession, GivesResultsOfUnknownShapeInOneRun) {
  EXPECT_THAT(Append(session_, 1), ElementsAre(2));
  EXPECT_THAT(Append(session_, 2), ElementsAre(2, 4));
  doppio_tensor past = {"past"};
  ASSERT_EQ(doppio_session_get_state(session_, &past), 0);
  EXPECT_THAT(ElementsOf(past), ElementsAre(1, 2));
  past.shape[0] = 1;  // Takes the last step back.
  ASSERT_EQ(doppio_session_set_state(session_, &past), 0);
  EXPECT_THAT(Append(session_, 3), ElementsAre(2, 6));
  ASSERT_EQ(doppio_session_reset(session_), 0);
  EXPECT_THAT(MessageOf(doppio_session_get_state(session_, &past)),
              HasSubstr("must be fed or set first"));
}

TEST_F(CSession, ListsWhatItTakesAndGives) {
  const auto only = [&](auto list) {
    size_t count = 0;
    const doppio_tensor* ports = list(session_, &count);
    EXPECT_EQ(count, 1);
    return std::tuple(std::string(ports->name), ports->dtype, ports->rank,
                      ports->shape[0]);
  };
  using testing::FieldsAre;
  EXPECT_THAT(only(doppio_session_inputs),
              FieldsAre("x", DOPPIO_FLOAT32, 1, 1));
  EXPECT_THAT(only(doppio_session_states),
              FieldsAre("past", DOPPIO_FLOAT32, 1, DOPPIO_UNKNOWN));
  EXPECT_THAT(only(doppio_session_outputs),
              FieldsAre("y", DOPPIO_UNKNOWN, DOPPIO_UNKNOWN, 0));
}

TEST_F(CSession, ACopyOutlivesTheOriginalAndTheModel) {
  Append(session_, 1);
  doppio_session* copy = doppio_session_copy(session_);
  Append(session_, 2);
  doppio_session_free(std::exchange(session_, copy));
  doppio_free(std::exchange(model_, nullptr));
  EXPECT_THAT(Append(copy, 3), ElementsAre(2, 6));
}

TEST_F(CSession, TheModelIsTrainedOnlyWhileItHasNone) {
  const auto start = [&] {
    return MessageOf(doppio_start_training(model_, "loss", "sgd", 0.25));
  };
  float one = 1;
  const doppio_tensor batch[] = {empty_, {"x", &one, DOPPIO_FLOAT32, 1, {1}}};
  EXPECT_THAT(start(), HasSubstr("while it has sessions"));
  doppio_session_free(std::exchange(session_, nullptr));
  ASSERT_EQ(start(), "no error");
  ASSERT_EQ(doppio_train_step(model_, batch, 2, nullptr), 0);
  const char* outputs[] = {"y"};
  session_ = doppio_session_new(model_, &kCarry, 1, outputs, 1);
  EXPECT_THAT(MessageOf(doppio_train_step(model_, batch, 2, nullptr)),
              HasSubstr("while it has sessions"));
  ASSERT_EQ(doppio_session_set_state(session_, &empty_), 0);
  EXPECT_THAT(Append(session_, 3), ElementsAre(3));
}

TEST_F(CSession, MistakesAreMessages) {
  const auto carrying = [&](std::vector<doppio_carry> carry) {
    EXPECT_FALSE(
        doppio_session_new(model_, carry.data(), carry.size(), nullptr, 0));
    return std::string(doppio_last_error());
  };
  EXPECT_THAT(carrying({{"past", "presents"}}), HasSubstr("mean \"present\""));
  EXPECT_EQ(doppio_last_error_code(), DOPPIO_ERROR_NOT_FOUND);
  EXPECT_THAT(carrying({kCarry, kCarry}), HasSubstr("named twice"));
  EXPECT_THAT(carrying({{"past", nullptr}}), HasSubstr("NULL"));
  EXPECT_FALSE(doppio_session_new(nullptr, nullptr, 0, nullptr, 0));
  EXPECT_FALSE(doppio_session_new(model_, nullptr, 1, nullptr, 0));
  EXPECT_FALSE(doppio_session_new(model_, nullptr, 0, nullptr, 1));
  EXPECT_FALSE(doppio_session_copy(nullptr));
  EXPECT_FALSE(doppio_session_inputs(session_, nullptr));
  EXPECT_EQ(MessageOf(doppio_session_reset(nullptr)), "the session is NULL");
  EXPECT_THAT(MessageOf(doppio_session_get_output(session_, nullptr)),
              HasSubstr("NULL"));

  Append(session_, 1);
  const doppio_tensor no_data = {"x", nullptr, DOPPIO_FLOAT32, 1, {1}};
  EXPECT_THAT(MessageOf(doppio_session_run(session_, &no_data, 1)),
              HasSubstr("is NULL"));
  EXPECT_THAT(MessageOf(doppio_session_run(session_, nullptr, 0)),
              HasSubstr("\"x\" is not fed"));
  doppio_tensor y = {"y"};
  EXPECT_THAT(MessageOf(doppio_session_get_output(session_, &y)),
              HasSubstr("no outputs"));
  EXPECT_THAT(Append(session_, 2), ElementsAre(2, 4));
}

}  // namespace
}  // namespace doppio
