// A narrow tensor gives what it would give widened.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "doppio/core/error.h"
#include "doppio/core/internal/operator_kind.h"
#include "doppio/core/registry.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/proto/net_file.h"
#include "doppio/workspace/builtins.h"
#include "doppio/workspace/check/draw.h"
#include "doppio/workspace/workspace.h"

namespace doppio {
namespace {

void ExpectNearlySame(const Tensor& narrow, const Tensor& wide) {
  ASSERT_EQ(narrow.shape(), wide.shape());
  ASSERT_EQ(Widened(narrow.dtype()), Widened(wide.dtype()));
  const auto got = narrow.Cast(DType::kFloat64).ToVector<double>(),
             want = wide.Cast(DType::kFloat64).ToVector<double>();
  // A product with narrow weights adds its terms in another order.
  for (size_t i = 0; i < got.size(); ++i)
    ASSERT_THAT(got[i], testing::NanSensitiveDoubleNear(want[i], 1e-4)) << i;
}

// Returns whether the operator takes these inputs at all.
bool ExpectAsWidened(check::Subject subject, DType narrow, size_t first) {
  check::Subject widened = subject;
  for (size_t i = first; i < subject.inputs.size(); ++i) {
    if (subject.inputs[i].dtype() != Widened(narrow)) continue;
    subject.inputs[i] = subject.inputs[i].Cast(narrow);
    widened.inputs[i] = subject.inputs[i].Cast(Widened(narrow));
  }
  const check::Setting setting = {.optimize = true, .first_parameter = 1};
  check::Tensors wanted;
  try {
    wanted = check::Run(widened, setting);
  } catch (const Error&) {
    return false;
  }
  const check::Tensors got = check::Run(subject, setting);
  for (size_t i = 0; i < wanted.size(); ++i)
    ExpectNearlySame(got[i], wanted[i]);
  return true;
}

TEST(NarrowTypes, EveryOperatorTakesThem) {
  const Registry& registry = DefaultRegistry();
  int64_t count = 0;
  for (const std::string& name : registry.Names()) {
    const OperatorKind& kind = registry.Get(name);
    if (!kind.examples || name == "BitCast") continue;  // It takes the bits.
    std::set<std::pair<size_t, DType>> tried;
    for (const check::Recipe& recipe : check::RecipesFor(kind, 0, {})) {
      if ((recipe.type != DType::kFloat32 && recipe.type != DType::kInt32) ||
          !tried.emplace(recipe.example, recipe.type).second)
        continue;
      for (const check::Trial& trial :
           check::TrialsFor(registry, kind, recipe)) {
        SCOPED_TRACE(name + ": " + trial.ToString());
        count += ExpectAsWidened(trial.subject, DType::kFloat16, 0) +
                 ExpectAsWidened(trial.subject, DType::kBFloat16, 1) +
                 ExpectAsWidened(trial.subject, DType::kInt8, 0);
      }
    }
  }
  EXPECT_GT(count, 1000);
}

Tensor Drawn(const Shape& shape, uint64_t key) {
  Tensor x(DType::kFloat32, shape);
  for (int64_t i = 0; i < x.size(); ++i)
    x.data<float>()[i] = static_cast<float>(Random(key).Below(i, 15)) - 7;
  return x;
}

// Sums of small whole numbers are exact in any order.
TEST(NarrowTypes, ALayerMultipliesByItsWeightsAsTheyAre) {
  for (const auto& [rows, depth, cols] : {std::tuple(1, 1, 1),
                                          {1, 700, 130},
                                          {5, 64, 3},
                                          {30, 530, 81},
                                          {200, 9, 1100}}) {
    for (const DType dtype :
         {DType::kFloat16, DType::kBFloat16, DType::kInt8}) {
      for (const bool is_fc : {false, true}) {
        const NetDef net = ParseNet(fmt::format(
            R"(op {{ type: "{}" input: ["x", "w", "b"] output: "y" }})",
            is_fc ? "FC" : "Dense"));
        const Tensor w =
            Drawn(is_fc ? Shape{cols, depth} : Shape{depth, cols}, 1);
        Workspace workspace;
        workspace.Feed("x", Drawn({rows, depth}, 2));
        workspace.Feed("b", Drawn({cols}, 3));
        workspace.Feed("w", w);
        workspace.Run(net);
        const Tensor wanted = workspace.Fetch("y");
        workspace.Feed("w", w.Cast(dtype));
        workspace.Run(net);
        EXPECT_TRUE(workspace.Fetch("y") == wanted);
        for (const Device* device : Devices()) {
          if (!device->is_host()) continue;
          workspace.FeedParameter("w", w.Cast(dtype));
          workspace.Run(net, {.device = device});
          EXPECT_TRUE(workspace.Fetch("y") == wanted)
              << device->name << " " << Name(dtype) << " " << rows << " "
              << is_fc;
        }
      }
    }
  }
}

TEST(NarrowTypes, MovingKeepsThemAndMeetingAWiderOneDoesNot) {
  Workspace workspace;
  workspace.Feed("h", Tensor::Of<float>({2, 1}, {1, 2}).Cast(DType::kFloat16));
  workspace.Feed("f", Tensor::Of<float>({1, 1}, {0.1}));
  workspace.Feed("i", Tensor::Of<int>({1}, {1}).Cast(DType::kInt8));
  workspace.Run(ParseNet(R"(
      op { type: "Gather" input: ["h", "i"] output: "row" }
      op { type: "Concat" input: ["row", "h"] output: "alike" arg { name: "axis" i: 0 } }
      op { type: "Cast" input: "h" output: "b" arg { name: "to" s: "bfloat16" } }
      op { type: "Concat" input: ["row", "b"] output: "two" arg { name: "axis" i: 0 } }
      op { type: "Concat" input: ["row", "f"] output: "mixed" arg { name: "axis" i: 0 } })"));
  EXPECT_EQ(workspace.Fetch("alike"),
            Tensor::Of<float>({3, 1}, {2, 1, 2}).Cast(DType::kFloat16));
  EXPECT_EQ(workspace.Fetch("two"), Tensor::Of<float>({3, 1}, {2, 1, 2}));
  EXPECT_EQ(workspace.Fetch("mixed"), Tensor::Of<float>({2, 1}, {2, 0.1}));
}

TEST(NarrowTypes, NothingIsComputedInUInt64) {
  Workspace workspace;
  workspace.Feed("x", Tensor::Scalar(UINT64_MAX));
  EXPECT_THAT(
      [&] {
        workspace.Run(
            ParseNet(R"(op { type: "Add" input: ["x", "x"] output: "y" })"));
      },
      testing::ThrowsMessage<Error>(testing::HasSubstr("cast it to int64")));
}

}  // namespace
}  // namespace doppio
