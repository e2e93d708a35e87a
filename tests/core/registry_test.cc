#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "doppio/core/internal/preparation.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/operator.h"

namespace doppio {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

struct Pick {
  enum class Mode { kFirst, kLast };
  double gain = 2;
  Mode mode = Mode::kLast;
  std::optional<std::vector<int64_t>> axes;

  void Describe(Schema& s) {
    s.Input("I")
        .Input("X", "", kVariadic)
        .Output("Y")
        .Arg("gain", &gain, "")
        .Arg("mode", &mode, {"first", "last"}, "")
        .Arg("axes", &axes, "");
  }
  void Prepare(Shapes& s) { s.SetOutput(0, s.input(0)); }
  template <class T>
  void Run(const Context&, Indices, Each<In<T>>, Out<T>) const {}
  template <class T>
  void Reference(Indices i, Each<In<T>> x, Result<T> y) const {
    y.Resize(i.shape());
    y[0] = gain * x[mode == Mode::kLast ? x.size() - 1 : 0][i[0]];
  }
};

Registry WithPick() {
  Registry registry;
  registry.AddReal<Pick>("Pick");
  return registry;
}

TEST(Registry, DefaultsComeFromTheMembers) {
  const Registry registry = WithPick();
  const Schema& schema = registry.Get("Pick").schema;
  EXPECT_EQ(schema.FindArg("gain")->default_value, Argument("gain", 2.0));
  EXPECT_EQ(schema.FindArg("mode")->default_value, Argument("mode", "last"));
  EXPECT_EQ(schema.FindArg("axes")->kind, "a list of integers");
}

TEST(Registry, ReferenceGetsArgumentsAndWidenedInputs) {
  const Tensor i = Tensor::Of<int32_t>({1}, {1});
  const Tensor a = Tensor::Of<float>({2}, {1, 2});
  const Tensor b = Tensor::Of<float>({2}, {3, 4});
  const auto y = WithPick().Get("Pick").RunReference(
      {{"gain", 10}, {"mode", "first"}, {"axes", {0}}}, DType::kFloat32,
      {&i, &a, &b}, 1, Random());
  EXPECT_THAT(y[0].ToVector<double>(), ElementsAre(20));
}

TEST(Registry, ReportsEveryBadArgument) {
  EXPECT_THAT(
      [] {
        WithPick().Get("Pick").Create(
            {{"gian", 1}, {"mode", "lats"}, {"axes", 0.5}, {"use_cudnn", 1}});
      },
      ThrowsMessage<Error>(AllOf(HasSubstr("3 mistakes"),
                                 HasSubstr("did you mean \"gain\""),
                                 HasSubstr("did you mean \"last\""),
                                 HasSubstr("list of integers, got 0.5"))));
}

TEST(Registry, TypesAreCheckedAgainstRun) {
  const Registry registry = WithPick();
  const auto prepare = [&](DType second) {
    const TensorType types[] = {
        {DType::kInt64, {1}}, {DType::kFloat64, {1}}, {second, {1}}};
    internal::Preparation call = {
        .kind = &registry.Get("Pick"),
        .inputs = {{&types[0]}, {&types[1]}, {&types[2]}},
        .outputs = {{true}}};
    call.Run(call.kind->Create({}).get());
    return call.type;
  };
  EXPECT_EQ(prepare(DType::kFloat64), DType::kFloat64);
  EXPECT_THAT(
      [&] { prepare(DType::kFloat32); },
      ThrowsMessage<Error>(HasSubstr("X must be float64, got float32")));
}

TEST(Registry, RefusesARunThatDoesNotFitTheSchema) {
  struct Short : Pick {
    void Describe(Schema& s) { s.Input("I").Input("X", "", kVariadic); }
  };
  EXPECT_THAT([] { Registry().AddReal<Short>("Short"); },
              ThrowsMessage<Error>(HasSubstr("2 inputs and 1 outputs")));
}

TEST(Registry, RefusesTraitsThatCannotHold) {
  struct Claiming {
    void (*claim)(Schema&);
    std::string activation = {};
    void Describe(Schema& s) {
      claim(s.Input("X").Output("Y").Arg("activation", &activation, ""));
    }
    void Prepare(Shapes& /*s*/) {}
  };
  const auto expect = [](void (*claim)(Schema&), const char* words) {
    EXPECT_THAT([&] { Registry().AddReal<Claiming>("Claiming", {claim}); },
                ThrowsMessage<Error>(HasSubstr(words)));
  };
  expect([](Schema& s) { s.HasEpilogue({.bias = 1}); }, "input 1");
  expect([](Schema& s) { s.HasEpilogue(); }, "must be a choice");
  expect([](Schema& s) { s.ChannelsLast(LayoutRule::kFaster); }, "`order`");
  expect([](Schema& s) { s.ScalesChannels(); }, "three inputs");
}

TEST(Registry, RefusesATakenNameAndSuggestsANearOne) {
  Registry registry = WithPick();
  EXPECT_THROW(registry.AddReal<Pick>("Pick"), Error);
  EXPECT_THAT([&] { registry.Get("Pikc"); },
              ThrowsMessage<Error>(HasSubstr("did you mean \"Pick\"")));
}

}  // namespace
}  // namespace doppio
