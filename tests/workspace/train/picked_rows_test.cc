#include "doppio/workspace/train/picked_rows.h"

#include <gmock/gmock.h>

#include "doppio/proto/defs.h"
#include "doppio/tests/workspace/passes/net_fixture.h"
#include "doppio/workspace/backward.h"

namespace doppio {
namespace {

// A layer that mixes the positions, two that do not, and one position of that.
class PickedRows : public NetFixture {
 protected:
  void Write(int64_t index) {
    ops_.clear();
    Feed("x", {3, 10, 8});
    Feed("offset", {3, 1, 8});
    for (const char* name : {"w1", "w2", "w3"}) Weights(name, {8, 8});
    Weights("gain", {8});
    Add("Dense", {"x", "w1"}, {"h"});
    Add("CumSum", {"h"}, {"mixed"}, {{"axis", 1}});
    Add("Dense", {"mixed", "w2"}, {"h"});
    Add("Tanh", {"h"}, {"inner"});
    Add("Dense", {"inner", "w3"}, {"h"});
    Add("Add", {"h", "mixed"}, {"h"});
    Add("Add", {"h", "offset"}, {"h"});
    Add("LayerNorm", {"h", "gain", "gain"}, {"h"},
        {{"axis", 2}, {"elementwise_affine", 1}});
    Add("ConstantFill", {}, {"index"},
        {{"value", index}, {"dtype", DType::kInt64}});
    Add("Gather", {"h", "index"}, {"y"}, {{"axis", 1}, {"wrap_indices", 1}});
    Add("Tanh", {"y"}, {"y"});
  }

  // Holds the results and gradients to the net's own, and returns the work.
  double MultiplyAdds(const std::vector<std::string>& outputs) {
    const NetDef written = MakeNet(ops_, outputs),
                 picked = train::WithOnlyPickedRows(ws_, written, outputs);
    std::vector<std::string> compared = outputs;
    compared.insert(compared.end(), {"w1_grad", "w2_grad", "gain_grad"});
    Workspace got(&ws_), wanted(&ws_);
    const auto run = [&](Workspace& workspace, const NetDef& net) {
      workspace.Run(WithBackwardPass(net, {{"y"}}, {{"w1"}, {"w2"}, {"gain"}}),
                    {.outputs = compared});
    };
    run(got, picked);
    run(wanted, written);
    for (const std::string& name : compared)
      EXPECT_LT(RelativeError(got.Get(name), wanted.Get(name)), 1e-5) << name;
    double work = 0;
    for (const StepProfile& step : Net(got, picked).Profile())
      work += step.multiply_adds;
    return work / (3 * 8 * 8);
  }
};

TEST_F(PickedRows, TheLastLayersComputeOnePosition) {
  for (const int64_t index : {0, -1}) {
    Write(index);
    EXPECT_EQ(MultiplyAdds({"y"}), 10 + 1 + 1);
  }
}

TEST_F(PickedRows, WhatOthersNeedStaysWhole) {
  Write(0);
  EXPECT_EQ(MultiplyAdds({"y", "inner"}), 10 + 10 + 1);
  EXPECT_EQ(MultiplyAdds({"y", "h"}), 30);
  Write(4);
  EXPECT_EQ(MultiplyAdds({"y"}), 30);
}

}  // namespace
}  // namespace doppio
