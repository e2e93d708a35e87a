// Scans with random bodies, held to the checker.

#include <gtest/gtest.h>

#include <random>

#include "doppio/proto/defs.h"
#include "doppio/proto/net_file.h"
#include "doppio/workspace/check/check.h"

namespace doppio {
namespace {

// A Scan of two carried matrices, a sequence of them and two captured ones,
// with a random body that reuses its names.
OperatorDef RandomScan(std::mt19937& random, int depth = 0) {
  std::vector<std::string> names = {"a", "b", "row", "u", "w"};
  NetDef body = MakeNet({}, {}, names);
  const auto any = [&] { return names[random() % names.size()]; };
  for (int i = 0, count = 2 + static_cast<int>(random() % 6); i < count; ++i) {
    const std::string x = any(), y = any();
    const std::string out = random() % 3 == 0 ? any() : fmt::format("t{}", i);
    OperatorDef& op = *body.add_op();
    switch (random() % (depth == 0 ? 8 : 6)) {
      case 0:
      case 1:
        op = MakeOperator("MatMul", {x, y}, {out}, {{"trans_b", random() % 2}});
        break;
      case 2:
        op = MakeOperator("Formula", {x, y}, {out},
                          {{"formula", "x, y -> tanh(x - y / 2) / 2"}});
        break;
      case 3:
        op = MakeOperator("Mul", {x, y}, {out});
        break;
      case 4:
        op = MakeOperator("Transpose", {x}, {out});
        break;
      case 5:
        op = MakeOperator("Copy", {x}, {out});
        break;
      case 6:
        op = MakeOperator("Size", {x}, {"size"});
        *body.add_op() = MakeOperator("EQ", {"size", "size"}, {"yes"});
        *body.add_op() = MakeOperator(
            "If", {"yes"}, {},
            {{"then_net", std::make_shared<const NetDef>(
                              MakeNet({MakeOperator("Mul", {x, y}, {out})}))},
             {"else_net", std::make_shared<const NetDef>(
                              MakeNet({MakeOperator("Copy", {x}, {out})}))}});
        break;
      default:
        op = MakeOperator("Concat", {x, y}, {"pair"},
                          {{"axis", 0}, {"add_axis", 1}});
        OperatorDef& inner = *body.add_op() = RandomScan(random, depth + 1);
        inner.clear_input();
        inner.clear_output();
        for (const std::string& name :
             {x, y, std::string("pair"), any(), any()})
          inner.add_input(name);
        for (const std::string& name :
             {std::string(), out, std::string(), std::string()})
          inner.add_output(name);
    }
    names.push_back(out);
  }
  for (int i = 0; i < 4; ++i) body.add_external_output(any());
  return MakeOperator("Scan", {"a", "b", "x", "u", "w"}, {"a1", "b1", "y", "z"},
                      {{"num_carried", 2},
                       {"num_captured", 2},
                       {"reverse", random() % 2},
                       {"checkpoint_every", random() % 3},
                       {"body", std::make_shared<const NetDef>(body)}});
}

TEST(RandomScans, AgreeWithTheirReferenceAndTheirDifferences) {
  const Sample matrix = Uniform({2, 2}, -0.5, 0.5);
  for (int seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    const OperatorDef scan = RandomScan(random);
    const Sample rows = Uniform({seed % 6, 2, 2}, -0.5, 0.5);
    const CheckReport report = CheckCall(
        scan,
        Draw({matrix, matrix, rows, matrix, matrix}, DType::kFloat64, seed), {},
        {.devices = {&CpuDevice()}});
    EXPECT_TRUE(Passed({report}))
        << ReportsAsText({report}) << NetAsText(MakeNet({scan}));
  }
}

}  // namespace
}  // namespace doppio
