#include "doppio/tests/workspace/passes/net_fixture.h"
#include "doppio/workspace/backward.h"

namespace doppio {
namespace {

// Layers with a spelled-out Gelu, and their backward pass.
class LateReaders : public NetFixture {
 protected:
  static constexpr int kLayers = 12, kRows = 64, kWidth = 32;

  LateReaders() {
    Feed("h0", {kRows, kWidth});
    for (int i = 0; i < kLayers; ++i) {
      const auto name = [&](const char* stem) {
        return fmt::format("{}{}", stem, i);
      };
      Weights(name("w"), {kWidth, kWidth});
      Add("Dense", {name("h"), name("w")}, {name("x")});
      Add("Scale", {name("x")}, {name("scaled")}, {{"scale", 0.7}});
      Add("Erf", {name("scaled")}, {name("erf")});
      Add("Formula", {name("erf")}, {name("gate")},
          {{"formula", "e -> e + 1"}});
      Add("Reshape", {name("gate")}, {name("view")},
          {{"shape", {1, kRows, kWidth}}});
      Add("Mul", {name("x"), name("view")}, {fmt::format("h{}", i + 1)});
    }
    const NetDef net = WithBackwardPass(
        MakeNet(ops_), {{fmt::format("h{}", kLayers)}}, {{"w0"}, {"w5"}});
    ops_.assign(net.op().begin(), net.op().end());
  }
};

TEST_F(LateReaders, GetTheSameValuesFromFewerKeptOnes) {
  const std::vector<std::string> outputs = {"w0_grad", "w5_grad"};
  Steps(outputs);
  Steps({"w0_grad", "gate3", "view7", "h4"});
  const auto kept = [&](bool optimize) {
    Workspace workspace(&ws_);
    Net net(workspace, MakeNet(ops_, outputs), {.optimize = optimize});
    net.Run();
    return static_cast<double>(net.arena_bytes()) / (kRows * kWidth * 4);
  };
  EXPECT_GE(kept(false), 3 * kLayers);
  EXPECT_LT(kept(true), 2 * kLayers);
}

}  // namespace
}  // namespace doppio
