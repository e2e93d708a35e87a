// What the operators' examples are too small to reach, or cannot state.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/examples.h"
#include "doppio/tests/count_allocations.h"
#include "doppio/workspace/backward.h"
#include "doppio/workspace/check/assertions.h"
#include "doppio/workspace/net.h"

namespace doppio {
namespace {

using Names = std::vector<std::string>;

struct Variant {
  std::string name, type;
  int64_t gates;
  Arguments args, general_args;  // The second are for Recurrence.
};

struct Sizes {
  int64_t steps, batch, features, hidden;
};

// Both directions, with every input.
class RecurrentOperator : public testing::TestWithParam<Variant> {
 protected:
  static bool is_lstm() { return GetParam().type == "LSTM"; }

  static OperatorDef Call(const std::string& type, const Arguments& args) {
    Names inputs = {"X", "W", "R", "B", "lengths", "h0"}, outputs = {"Y", "h"};
    if (is_lstm()) {
      inputs.push_back("c0");
      outputs.push_back("c");
    }
    return MakeOperator(type, inputs, outputs,
                        args.With({"direction", "bidirectional"}));
  }
  static OperatorDef Fused() { return Call(GetParam().type, GetParam().args); }

  static std::vector<Tensor> Inputs(const Sizes& n, DType type) {
    const int64_t width = GetParam().gates * n.hidden;
    const auto weights = [&](int64_t depth) {
      const double limit = 1 / std::sqrt(static_cast<double>(depth));
      return Uniform({2, width, depth}, -limit, limit);
    };
    std::vector<Sample> samples(is_lstm() ? 7 : 6,
                                Uniform({2, n.batch, n.hidden}, -1, 1));
    samples[0] = Normal({n.steps, n.batch, n.features});
    samples[1] = weights(n.features);
    samples[2] = weights(n.hidden);
    samples[3] = Uniform({2, 2 * width}, -1, 1);
    samples[4] = Integers({n.batch}, n.steps / 2, n.steps + 1);
    return Draw(samples, type);
  }

  // It gives the results, and the gradients of half their squares.
  static NetDef WithGradients(const OperatorDef& op) {
    NetDef net;
    *net.add_op() = op;
    std::vector<GradientName> of, wrt;
    Names outputs;
    for (const std::string& name : op.output()) {
      *net.add_op() = MakeOperator("Formula", {name}, {name + "_square"},
                                   {{"formula", "x -> x * x / 2"}});
      of.push_back({name + "_square"});
      outputs.push_back(name);
    }
    for (const std::string& name : op.input()) {
      if (name == "lengths") continue;
      wrt.push_back({name, name + "_grad"});
      outputs.push_back(name + "_grad");
    }
    net = WithBackwardPass(net, of, wrt);
    net.mutable_external_output()->Assign(outputs.begin(), outputs.end());
    return net;
  }

  static void Feed(Workspace& workspace, const std::vector<Tensor>& inputs) {
    const OperatorDef op = Fused();
    for (int i = 0; i < op.input_size(); ++i) {
      workspace.Feed(op.input(i), inputs[i]);
    }
  }

  static std::vector<Tensor> Results(const OperatorDef& op,
                                     const std::vector<Tensor>& inputs,
                                     int threads) {
    Workspace workspace;
    Feed(workspace, inputs);
    const NetDef net = WithGradients(op);
    workspace.Run(net, {.threads = threads});
    std::vector<Tensor> results;
    for (const std::string& name : net.external_output()) {
      results.push_back(workspace.Fetch(name));
    }
    return results;
  }
};

constexpr Sizes kLargerSizes[] = {
    {150, 1, 3, 5},    // Several blocks of one row.
    {23, 27, 70, 33},  // Several blocks in each thread's group.
    {2, 200, 9, 2},    // More rows than a product takes at once.
    {3, 7, 200, 330},  // Deep products, and weights that the threads share.
};

TEST_P(RecurrentOperator, MatchesItsReferenceOnEveryDevice) {
  for (const Sizes& sizes : kLargerSizes) {
    const std::vector<Tensor> inputs = Inputs(sizes, DType::kFloat32);
    EXPECT_TRUE(MatchesReference(Fused(), inputs)) << sizes.hidden;
    EXPECT_TRUE(AgreesAcrossDevices(Fused(), inputs)) << sizes.hidden;
  }
}

TEST_P(RecurrentOperator, HasTheGradientsOfItsScan) {
  for (const Sizes& sizes : kLargerSizes) {
    const std::vector<Tensor> inputs = Inputs(sizes, DType::kFloat64);
    const std::vector<Tensor> expected =
        Results(Call("Recurrence", GetParam().general_args), inputs, 1);
    for (const int threads : {1, 3}) {
      const std::vector<Tensor> results = Results(Fused(), inputs, threads);
      for (size_t i = 0; i < results.size(); ++i) {
        ASSERT_EQ(results[i].shape(), expected[i].shape());
        const double *a = results[i].data<double>(),
                     *b = expected[i].data<double>();
        EXPECT_TRUE(std::equal(
            a, a + results[i].size(), b,
            [](double x, double y) { return std::abs(x - y) < 1e-10; }))
            << "result " << i << " with " << sizes.hidden << " units";
      }
    }
  }
}

TEST_P(RecurrentOperator, IgnoresWhatThePaddingHolds) {
  std::vector<Tensor> inputs = Inputs({3, 3, 1, 2}, DType::kFloat32);
  inputs[4] = Tensor::Of<int32_t>({3}, {1, 3, 0});
  for (const OperatorDef& op :
       {Fused(), Call("Recurrence", GetParam().general_args)}) {
    std::vector<Tensor> padded = inputs;
    padded[0] = Tensor::Of<float>({3, 3, 1}, {1, 2, 0, 0, 3, 0, 0, 4, 0});
    const std::vector<Tensor> expected = Results(op, padded, 1);
    for (float& x : padded[0].values<float>()) x = x == 0 ? NAN : x;
    EXPECT_EQ(Results(op, padded, 1), expected) << op.type();
  }
}

TEST_P(RecurrentOperator, AllocatesNothingWhenTheLengthsChange) {
  Workspace workspace;
  Feed(workspace, Inputs({20, 30, 8, 70}, DType::kFloat32));
  workspace.Feed("lengths", Tensor::Zeros(DType::kInt32, {30}));
  Net net(workspace, WithGradients(Fused()), {.threads = 2});
  net.Run();
  workspace.Feed("lengths", Tensor::Of({30}, std::vector<int32_t>(30, 20)));
  EXPECT_EQ(AllocationsIn([&] { net.Run(); }), 0);
}

TEST_P(RecurrentOperator, ALengthBeyondTheStepsIsOutOfRange) {
  std::vector<Tensor> inputs = Inputs({3, 1, 1, 1}, DType::kFloat32);
  inputs[4] = Tensor::Of<int64_t>({1}, {4});
  EXPECT_THAT([&] { Results(Fused(), inputs, 1); },
              testing::Throws<Error>(
                  testing::Property(&Error::code, ErrorCode::kOutOfRange)));
}

TEST_P(RecurrentOperator, RecurrenceDoesNotRunIt) {
  Workspace workspace;
  Feed(workspace, Inputs({3, 2, 2, 2}, DType::kFloat32));
  Net net(workspace,
          WithGradients(Call("Recurrence", GetParam().general_args)));
  EXPECT_THAT(net.Profile(),
              testing::Each(testing::Field(&StepProfile::type,
                                           testing::Ne(GetParam().type))));
}

INSTANTIATE_TEST_SUITE_P(
    , RecurrentOperator,
    testing::Values(Variant{"LSTM", "LSTM", 4, {}, {}},
                    Variant{"GRU", "GRU", 3, {}, {{"cell", "gru"}}},
                    Variant{"LinearGRU",
                            "GRU",
                            3,
                            {{"linear_before_reset", 1}},
                            {{"cell", "gru"}, {"linear_before_reset", 1}}},
                    Variant{"TanhRNN", "RNN", 1, {}, {{"cell", "rnn"}}},
                    Variant{"ReluRNN",
                            "RNN",
                            1,
                            {{"activation", "relu"}},
                            {{"cell", "rnn"},
                             {"activations", Names{"relu", "relu"}}}}),
    [](const auto& variant) { return variant.param.name; });

TEST(RecurrentGradient, FadesToZeroWithoutSubnormalNumbers) {
  Workspace workspace;
  workspace.Feed("X", Tensor::Zeros(DType::kFloat32, {200, 1, 1}));
  workspace.Feed("W", Tensor::Of<float>({1, 1, 1}, {1}));
  workspace.Feed("R", Tensor::Of<float>({1, 1, 1}, {0.5}));
  NetDef net;
  *net.add_op() = MakeOperator("RNN", {"X", "W", "R"}, {"Y", "h"});
  workspace.Run(WithBackwardPass(net, {{"h"}}, {{"X"}}));
  const std::vector<float> dx = workspace.Fetch("X_grad").ToVector<float>();
  for (int age = 0; age < 200; ++age) {
    EXPECT_EQ(dx[199 - age], age <= 126 ? std::ldexp(1.0F, -age) : 0) << age;
  }
}

}  // namespace
}  // namespace doppio
