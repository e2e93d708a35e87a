// Spoils the gradient of every operator in every way, and expects the checker
// to notice. The operator is put between taps, whose gradients are the faults.

#include <gtest/gtest.h>

#include <limits>
#include <set>

#include "doppio/core/internal/operator_kind.h"
#include "doppio/core/operator.h"
#include "doppio/workspace/check/assertions.h"

namespace doppio {
namespace {

// The inputs to which a gradient other than zero has come.
std::set<int64_t>& Reached() {
  static std::set<int64_t> inputs;
  return inputs;
}

// Y = gain * X + offset for floats, and X for the rest. Its gradient is a Tap
// whose gain and offset are the `back` ones.
struct Tap {
  double gain = 1, offset = 0, back_gain = 1, back_offset = 0;
  int64_t input = -1, back_input = -1;

  void Describe(Schema& s) {
    s.Input("X")
        .Output("Y")
        .Arg("gain", &gain, "")
        .Arg("offset", &offset, "")
        .Arg("input", &input, "")
        .Arg("back_gain", &back_gain, "")
        .Arg("back_offset", &back_offset, "")
        .Arg("back_input", &back_input, "");
  }
  void Prepare(Shapes& s) {
    const bool same = gain == 1 && offset == 0 && input < 0;
    same || !IsFloat(s.dtype(0)) ? s.SetOutputView(0, 0, s.input(0))
                                 : s.SetOutput(0, s.input(0));
  }
  template <class T>
  void Run(In<T> x, Out<T> y) const {
    if constexpr (IsFloat(kDTypeOf<T>)) {
      for (int64_t i = 0; i < x.size(); ++i) {
        y[i] = RealOf<T>(gain) * x[i] + RealOf<T>(offset);
        if (input >= 0 && std::abs(x[i]) > 1e-9) Reached().insert(input);
      }
    }
  }
  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.Op("Tap", {g.output_grad(0)},
                           {{"gain", back_gain},
                            {"offset", back_offset},
                            {"input", back_input}}));
  }
};

struct WrongGradient {
  const char* name;
  double factor = 1;   // For the gradient of one input.
  bool blind = false;  // Whether constants replace the outputs' gradients.
};

// Checks the gradient of scale * type(inputs), with a fault at `input`.
CheckReport CheckPlanted(const std::string& type, double scale,
                         const WrongGradient& fault, int64_t input) {
  Registry registry = DefaultRegistry();
  registry.Add<Tap>("Tap");
  const Schema& schema = DefaultRegistry().Get(type).schema;
  OperatorKind planted = registry.Get(type);
  planted.schema.name = "Planted";
  planted.prepare = nullptr;
  planted.gradient = nullptr;
  planted.overloads.clear();
  planted.expand = [&](const void* /*op*/, Builder& b) {
    Values inputs = b.inputs();
    for (int i = 0; i < b.num_inputs(); ++i) {
      // A Tap would widen the bytes of a quantised operator.
      if (!inputs[i] || schema.input(i).Is(kNarrow | kNoGradient)) continue;
      inputs[i] = b.Op(
          "Tap", {inputs[i]},
          {{"back_gain", i == input ? fault.factor : 1}, {"back_input", i}});
    }
    const Values outputs = b.Op(type, inputs, b.args(), b.num_outputs());
    for (int i = 0; i < b.num_outputs(); ++i) {
      b.SetOutput(i, b.Op("Tap", {outputs[i]},
                          {{"gain", scale},
                           {"back_gain", fault.blind ? 0 : scale},
                           {"back_offset", fault.blind ? scale : 0}}));
    }
  };
  const bool wide = std::ranges::count(planted.types, DType::kFloat64) > 0;
  registry.Replace(std::move(planted));
  CheckOptions options = {
      .registry = &registry, .checks = {Check::kGradient}, .shrink = false};
  if (wide) options.types = {DType::kFloat64};
  return CheckOperator("Planted", options);
}

std::vector<std::string> Differentiable() {
  std::vector<std::string> names = DefaultRegistry().Names();
  std::erase_if(names, [](const std::string& name) {
    const OperatorKind& kind = DefaultRegistry().Get(name);
    return !kind.examples || !(kind.gradient || kind.expand) ||
           !kind.schema.no_gradient_reason.empty();
  });
  return names;
}

class PlantedGradient : public testing::TestWithParam<std::string> {};

TEST_P(PlantedGradient, IsCaught) {
  // A power of two near 1e-6, which a net's float32 arguments hold exactly.
  constexpr double kSmall = 0x1p-20;
  const Schema& schema = DefaultRegistry().Get(GetParam()).schema;
  Reached().clear();
  const CheckReport sound = CheckPlanted(GetParam(), kSmall, {"none"}, -1);
  ASSERT_NE(sound[Check::kGradient].verdict, Verdict::kFailed)
      << sound[Check::kGradient].detail;
  std::set<int64_t> inputs = Reached();
  // Beyond these, they are the like parts of a variadic port.
  inputs.erase(inputs.lower_bound(std::ssize(schema.inputs) + 3), inputs.end());
  if (inputs.empty()) GTEST_SKIP() << "its gradient is zero, or it has none";
  for (const double scale : {1.0, kSmall}) {
    for (const WrongGradient& fault :
         {WrongGradient{"zero", 0},
          {"negated", -1},
          {"1% too large", 1.01},
          {"NaN", std::numeric_limits<double>::quiet_NaN()},
          {"blind", 1, true}}) {
      for (const int64_t input : inputs) {
        const CheckResult result =
            CheckPlanted(GetParam(), scale, fault, input)[Check::kGradient];
        EXPECT_EQ(result.verdict, Verdict::kFailed)
            << fault.name << " at input " << input << ", scale " << scale;
        if (fault.blind) break;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, PlantedGradient, testing::ValuesIn(Differentiable()),
                         internal::TestName);

}  // namespace
}  // namespace doppio
