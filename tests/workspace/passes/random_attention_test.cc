// Nets that are attention, or nearly so, spelled in random ways. Each is run at
// several sizes, so that one compiled graph meets shapes it was not made for.

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "doppio/tests/workspace/passes/net_fixture.h"

namespace doppio {
namespace {

class RandomAttention : public NetFixture {
 protected:
  // An extent is 1, or one of these, whose size each run draws.
  enum Extent { kOne, kBatch, kHeads, kQueries, kKeys, kFeatures, kWidth };
  using Extents = std::vector<Extent>;

  bool OneIn(int count) { return random_() % count == 0; }

  std::vector<int64_t> Permutation() {
    std::vector<int64_t> axes(4);
    std::iota(axes.begin(), axes.end(), 0);
    for (int i = 3; i > 0; --i) std::swap(axes[i], axes[random_() % (i + 1)]);
    return axes;
  }

  // Some of the first `loose` extents become 1.
  Extents Loosened(Extents extents, int loose) {
    for (int i = 0; i < loose; ++i) extents[i] = OneIn(4) ? kOne : extents[i];
    return extents;
  }

  // Makes a blob of these extents from an input, by transposes and scalings.
  void Operand(const std::string& name, Extents extents) {
    std::vector<std::vector<int64_t>> permutations(random_() % 3);
    for (std::vector<int64_t>& axes : permutations) {
      axes = Permutation();
      const Extents after = extents;
      for (int i = 0; i < 4; ++i) extents[axes[i]] = after[i];
    }
    inputs_.emplace_back("in_" + name, extents);
    Add("Copy", {"in_" + name}, {name});
    for (auto axes = permutations.rbegin(); axes != permutations.rend();
         ++axes) {
      if (OneIn(3)) Add("Scale", {name}, {name}, {{"scale", 0.7}});
      Add("Transpose", {name}, {name}, {{"axes", *axes}});
    }
  }

  void WriteNet() {
    ops_.clear();
    inputs_.clear();
    const bool flips_q = OneIn(4), flips_k = OneIn(2), flips_v = OneIn(4);
    const auto stack = [](Extent rows, Extent cols, bool flips) {
      return Extents{kBatch, kHeads, flips ? cols : rows, flips ? rows : cols};
    };
    Operand("q",
            Loosened(stack(kQueries, kFeatures, flips_q), OneIn(4) ? 2 : 0));
    Operand("k", Loosened(stack(kFeatures, kKeys, flips_k), 2));
    Operand("v", Loosened(stack(kKeys, kWidth, flips_v), 2));
    Add("BatchMatMul", {"q", "k"}, {"s"},
        {{"trans_a", flips_q}, {"trans_b", flips_k}});
    for (int i = random_() % 4; i > 0; --i) {
      constexpr const char* kSteps[] = {
          "s, t -> s + t", "s, t -> t * s", "s, t -> s / (2 + t * t)",
          "s, t -> t > 1 ? -9 : s", "s, t -> t - s"};
      const std::string name = fmt::format("t{}", i);
      Extents extents = Loosened(Loosened(stack(kQueries, kKeys, false), 4), 4);
      extents.erase(extents.begin(), extents.begin() + random_() % 5);
      inputs_.emplace_back(name, extents);
      Add("Formula", {"s", name}, {"s"}, {{"formula", kSteps[random_() % 5]}});
    }
    Add(OneIn(2) ? "Softmax" : "SafeSoftmax", {"s"}, {"p"}, {{"axis", -1}});
    Add("BatchMatMul", {"p", "v"}, {"y"}, {{"trans_b", flips_v}});
    if (OneIn(2)) Add("Transpose", {"y"}, {"y"}, {{"axes", Permutation()}});
  }

  void FeedInputs() {
    const auto up_to = [&](int64_t most) {
      return 1 + static_cast<int64_t>(random_() % most);
    };
    const int64_t sizes[] = {1,
                             up_to(3),
                             up_to(3),
                             up_to(OneIn(2) ? 6 : 80),
                             up_to(OneIn(2) ? 6 : 150),
                             up_to(20),
                             up_to(20)};
    for (const auto& [name, extents] : inputs_) {
      Shape shape;
      for (const Extent extent : extents) shape = shape.Append(sizes[extent]);
      Feed(name, shape);
    }
  }

  std::mt19937 random_{1};
  std::vector<std::pair<std::string, Extents>> inputs_;
};

TEST_F(RandomAttention, GivesWhatIsWritten) {
  int fused = 0;
  for (int trial = 0; trial < 150; ++trial) {
    WriteNet();
    const NetDef def = MakeNet(ops_, {"y"});
    FeedInputs();
    Net net(ws_, def, {.device = Devices()[trial % Devices().size()]});
    for (int run = 0; run < 4; ++run, FeedInputs()) {
      fused += std::ranges::count(net.Profile(), "FusedAttention",
                                  &StepProfile::type);
      Workspace plain(&ws_);
      plain.Run(def, {.optimize = false});
      ASSERT_LT(RelativeError(ws_.Get("y"), plain.Get("y")), 5e-5) << trial;
    }
  }
  EXPECT_GT(fused, 300);
}

}  // namespace
}  // namespace doppio
