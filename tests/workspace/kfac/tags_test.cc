#include "doppio/workspace/kfac/tags.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "doppio/tests/temporary_folder.h"
#include "doppio/tests/workspace/kfac/model.h"
#include "doppio/workspace/graph/graph.h"
#include "doppio/workspace/train/trainer.h"

namespace doppio {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;

void AddAutoencoder(TestModel& m, bool by_hand) {
  const int64_t widths[] = {784, 1000, 500, 250, 30, 250, 500, 1000, 784};
  std::string h = m.Data("x", {11, 784});
  for (int i = 0; i < 8; ++i) {
    const std::string w =
        m.Weight(fmt::format("w{}", i), {widths[i], widths[i + 1]});
    const std::string b = m.Weight(fmt::format("b{}", i), {widths[i + 1]});
    const std::string y = m.Op("Add", {m.Op("MatMul", {h, w}), b});
    h = by_hand ? m.Op("DenseTag", {y, h, w, b}) : y;
    if (i % 4 != 3) h = m.Op("Tanh", {h});
  }
  if (by_hand)
    h = m.Op("LossTag", {m.Op("LossTag", {h}, {{"distribution", "normal"}})},
             {{"distribution", "normal"}, {"weight", 0.1}});
  const std::string first =
      m.Op("AveragedLoss", {m.Op("SquaredL2Distance", {h, "x"})});
  const std::string second =
      m.Op("AveragedLoss", {m.Op("SquaredL2Distance", {h, "x"})});
  m.Op("Add", {first, m.Op("Scale", {second}, {{"scale", 0.1}})}, {}, "loss");
}

TEST(Tags, OfTheAutoencoderEqualThoseWrittenByHand) {
  TestModel plain, manual;
  AddAutoencoder(plain, false);
  AddAutoencoder(manual, true);
  const Graph expected = ToGraph(manual.net, DefaultRegistry());
  for (const TestModel* m : {&plain, &manual}) {
    const Graph found =
        ToGraph(TagNet(m->net, m->workspace, "loss").net, DefaultRegistry());
    ASSERT_EQ(found.nodes.size(), expected.nodes.size());
    for (size_t n = 0; n < found.nodes.size(); ++n) {
      const Node &a = found.nodes[n], &b = expected.nodes[n];
      EXPECT_TRUE(a.kind == b.kind && a.args == b.args &&
                  a.inputs == b.inputs && a.outputs == b.outputs)
          << found.Place(a);
    }
    EXPECT_TRUE(std::ranges::equal(found.fed, expected.fed));
  }
}

TEST(Tags, EverySpellingOfALayerIsOneBlockWithOneUpdate) {
  using Spelling = std::string (*)(TestModel&);
  const std::pair<bool, Spelling> spellings[] = {
      {false, [](TestModel& m) { return m.Op("Dense", {"x", "w", "b"}); }},
      {true, [](TestModel& m) { return m.Op("FC", {"x", "w", "b"}); }},
      {false,
       [](TestModel& m) {
         return m.Op("Add", {m.Op("MatMul", {"x", "w"}, {}, "y"), "b"}, {},
                     "y");
       }},
      {false,
       [](TestModel& m) {
         return m.Op("Add", {"b", m.Op("MatMul", {"x", "w"})});
       }},
      {true,
       [](TestModel& m) {
         return m.Op("Add",
                     {m.Op("MatMul", {"x", m.Op("Transpose", {"w"})}), "b"});
       }},
      {false, [](TestModel& m) {
         return m.Op("Add", {m.Op("MatMul", {"x", "w"}),
                             m.Op("Reshape", {"b"}, {{"shape", {1, 100}}})});
       }}};
  std::vector<double> first;
  for (const auto& [transposed, spell] : spellings) {
    TestModel m;
    m.Data("x", {8, 20});
    m.Weight("w", {20, 100});
    m.Weight("b", {100});
    const OperatorDef turn = MakeOperator("Transpose", {"w"}, {"w"});
    if (transposed) m.workspace.Run(turn);
    m.SquaredError(m.Op("Tanh", {spell(m)}), m.Data("t", {8, 100}));
    EXPECT_THAT(Blocks(m), ElementsAre("dense w, b 21 100"));
    Trainer(m.workspace, m.net, {.loss = "loss", .optimizer = Optimizer::kKfac})
        .Step();
    if (transposed) m.workspace.Run(turn);
    std::vector<double> all = m.Numbers("w");
    for (const double b : m.Numbers("b")) all.push_back(b);
    if (first.empty()) first = all;
    EXPECT_THAT(all, Pointwise(DoubleNear(1e-11), first));
  }
}

TEST(Tags, PoolLeadingAxesAndRepeatedUses) {
  TestModel m;
  std::string h =
      m.Op("Dense", {m.Data("x", {4, 3, 20}), m.Weight("w", {20, 100})},
           {{"activation", "tanh"}});
  m.Weight("v", {100, 100});
  m.Weight("c", {100});
  for (int i = 0; i < 2; ++i)
    h = m.Op("Dense", {h, "v", "c"}, {{"activation", "relu"}}, "h");
  m.SquaredError(h, m.Data("t", {4, 3, 100}));
  EXPECT_THAT(Blocks(m), ElementsAre("dense w 20 100", "dense v, c 101 100"));
}

TEST(Tags, LeaveNoParameterOutAndTrainThemAll) {
  TestModel m;
  std::string h =
      m.Op("Conv", {m.Data("x", {6, 2, 5, 5}), m.Weight("k", {4, 2, 3, 3}),
                    m.Weight("kb", {4})});
  h = m.Op("GroupNorm", {h, m.Weight("gamma", {4}), m.Weight("beta", {4})},
           {{"group", 2}});
  h = m.Op("Flatten", {m.Op("PRelu", {h, m.Weight("slope", {4})})});
  h = m.Op("Add", {m.Op("Mul", {m.Weight("s", {36}), h}), m.Weight("o", {36})});
  h = m.Op("Dense", {h, m.Op("GenericTag", {m.Weight("w", {36, 3})})});
  m.SquaredError(h, m.Data("t", {6, 3}));
  EXPECT_THAT(
      Blocks(m),
      ElementsAre("conv2d k, kb 19 4", "scale_and_shift gamma, beta",
                  testing::ContainsRegex("generic slope: .*PRelu"),
                  "scale_and_shift s, o", "generic w: it is tagged so"));
  const std::vector<double> before = m.Numbers("slope");
  Trainer trainer(m.workspace, m.net,
                  {.loss = "loss", .optimizer = Optimizer::kKfac});
  const double start = trainer.Step();
  for (int i = 0; i < 30; ++i) trainer.Step();
  EXPECT_LT(trainer.Step(), start / 4);
  EXPECT_NE(m.Numbers("slope"), before);
}

TEST(Tags, AnAdditionAlongTheBatchIsNoBias) {
  TestModel m;
  const std::string y =
      m.Op("MatMul", {m.Data("x", {3, 2}), m.Weight("w", {2, 3})});
  m.SquaredError(m.Op("Add", {y, m.Weight("b", {3, 1})}), m.Data("t", {3, 3}));
  EXPECT_THAT(Blocks(m), ElementsAre("dense w 2 3", HasSubstr("generic b")));
}

TEST(Tags, KnowTheStandardLosses) {
  TestModel m;
  m.Op("Dense", {m.Data("x", {2, 2}), m.Weight("w", {2, 2})}, {}, "y");
  m.workspace.Feed("t", Tensor::Of<double>({2, 2}, {0, 1, -1, 1}));
  m.workspace.Feed("labels", Tensor::Of<int64_t>({2}, {1, -100}));
  for (const auto& [loss, distribution] :
       {std::pair{"mse(y, t)", "normal"},
        {"mse(y, t, ignore=-1)", "normal"},
        {"binary_cross_entropy(y, t)", "bernoulli"},
        {"binary_cross_entropy(y, t, ignore=-1)", "bernoulli"},
        {"cross_entropy(y, labels)", "categorical"}}) {
    const Graph graph =
        ToGraph(TagNet(m.net, m.workspace, loss).net, DefaultRegistry());
    ASSERT_EQ(std::ranges::count(graph.nodes, "LossTag", &Node::type), 1)
        << loss;
    EXPECT_EQ(std::ranges::find(graph.nodes, "LossTag", &Node::type)
                  ->Text("distribution"),
              distribution);
  }
}

TEST(Tags, MustNameParameters) {
  TestModel m;
  const std::string y =
      m.Op("Dense", {m.Data("x", {2, 2}), m.Weight("w", {2, 2})});
  m.SquaredError(m.Op("DenseTag", {y, "w", "x"}), "x");
  EXPECT_THAT(ErrorOf([&] { Blocks(m); }),
              HasSubstr("its W is not a parameter"));
}

}  // namespace
}  // namespace doppio
