// K-FAC on tables, transformers, loops and recurrent operators.

#include <gmock/gmock.h>

#include <functional>
#include <memory>

#include "doppio/tests/workspace/kfac/model.h"
#include "doppio/workspace/train/trainer.h"

namespace doppio {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::Pointwise;

void StepExactly(TestModel& m) {
  Trainer(m.workspace, m.net,
          {.loss = "loss",
           .optimizer = Optimizer::kKfac,
           .kfac = {.estimate = CurvatureEstimate::kExact}})
      .Step();
}

void ExpectSame(const TestModel& a, const TestModel& b,
                const std::string& blob) {
  EXPECT_THAT(a.Numbers(blob), Pointwise(DoubleNear(1e-10), b.Numbers(blob)))
      << blob;
}

TEST(Tables, HaveTheFactorsOfADenseLayerOnOneHotRows) {
  TestModel m;
  m.workspace.Feed("ids", Tensor::Of<int64_t>({2, 2}, {0, 2, -1, 2}));
  m.SquaredError(m.Op("Gather", {m.Weight("table", {4, 3}), "ids"}),
                 m.Data("t", {2, 2, 3}));
  EXPECT_THAT(Blocks(m), ElementsAre("dense table 4 3"));
  StepExactly(m);
  EXPECT_THAT(m.Numbers("doppio/kfac/input/table"),
              ElementsAre(0.25, 0, 0.5, 0.25));
  EXPECT_THAT(m.Numbers("doppio/kfac/output/table"),
              ElementsAre(2, 0, 0, 0, 2, 0, 0, 0, 2));
}

TEST(Tables, AVastOneThatIsTiedToTheOutputHasADiagonalFactor) {
  TestModel m;
  m.workspace.Feed("ids", Tensor::Of<int64_t>({2}, {5, 19000}));
  const std::string rows =
      m.Op("Gather", {m.Weight("table", {20000, 3}), "ids"});
  *m.net.add_op() = MakeOperator(
      "SoftmaxWithLoss",
      {m.Op("MatMul", {rows, "table"}, {{"trans_b", 1}}), "ids"}, {"", "loss"});
  EXPECT_THAT(Blocks(m), ElementsAre("dense table 3 20000"));
  Trainer trainer(m.workspace, m.net,
                  {.loss = "loss", .optimizer = Optimizer::kKfac});
  const double start = trainer.Step();
  EXPECT_LT(trainer.Step(), start);
  EXPECT_EQ(m.workspace.Get("doppio/kfac/output/table").shape(), Shape{20000});
}

// h = tanh(LayerNorm(h w + b) + row), from and to blobs of these names.
void AddCell(TestModel& m, const std::string& h, const std::string& row) {
  const std::string y = m.Op("Add", {m.Op("MatMul", {h, "w"}), "b"});
  const std::string normal =
      m.Op("LayerNorm", {y, "scale", "shift"}, {{"elementwise_affine", 1}});
  m.Op("Tanh", {m.Op("Add", {normal, row})}, {}, "h");
}

std::shared_ptr<const NetDef> Body(const NetDef& net) {
  return std::make_shared<const NetDef>(
      MakeNet({net.op().begin(), net.op().end()}, {"h"}, {"h", "row"}));
}

TEST(Loops, HaveTheStatisticsOfTheirUnrolledSteps) {
  TestModel unrolled, looped, nested, cell, inner;
  for (TestModel* m : {&unrolled, &looped, &nested}) {
    m->Weight("w", {4, 4});
    for (const char* name : {"b", "scale", "shift"}) m->Weight(name, {4});
    m->Data("h0", {5, 4});
    m->Data("x", {4, 5, 4});
    m->Data("t", {5, 4});
  }
  *unrolled.net.add_op() = MakeOperator(
      "Split", {"x"}, {"x0", "x1", "x2", "x3"}, {{"axis", 0}, {"add_axis", 1}});
  for (int i = 0; i < 4; ++i)
    AddCell(unrolled, i == 0 ? "h0" : "h", fmt::format("x{}", i));
  AddCell(cell, "h", "row");
  const auto scan = [](TestModel& m, const std::string& h, const std::string& x,
                       const TestModel& body) {
    m.Op("Scan", {h, x}, {{"num_carried", 1}, {"body", Body(body.net)}}, "h");
  };
  scan(looped, "h0", "x", cell);
  scan(inner, "h", "row", cell);
  scan(nested, "h0", nested.Op("Reshape", {"x"}, {{"shape", {2, 2, 5, 4}}}),
       inner);

  for (TestModel* m : {&unrolled, &looped, &nested}) {
    m->SquaredError("h", "t");
    EXPECT_THAT(Blocks(*m),
                ElementsAre("dense w, b 5 4", "scale_and_shift scale, shift"));
    StepExactly(*m);
    for (const char* blob : {"doppio/kfac/input/w", "doppio/kfac/output/w",
                             "doppio/kfac/diagonal/scale", "w", "shift"})
      ExpectSame(*m, unrolled, blob);
  }
}

TEST(Pieces, OfOneWeightAreTrainedAsSeparateWeightsAre) {
  TestModel joined, apart;
  joined.Weight("w", {6, 3});
  apart.Weight("a", {3, 3});
  apart.Weight("b", {3, 3});
  *joined.net.add_op() =
      MakeOperator("Split", {"w"}, {"a", "b"}, {{"axis", 0}});
  for (TestModel* m : {&joined, &apart}) {
    const std::string h =
        m->Op("Tanh", {m->Op("MatMul", {m->Data("x", {7, 3}), "a"})});
    m->SquaredError(m->Op("MatMul", {h, "b"}), "x");
    StepExactly(*m);
  }
  EXPECT_THAT(Blocks(joined), ElementsAre("dense w 3 3 x2"));
  apart.workspace.Run(MakeOperator("Concat", {"a", "b"}, {"w"}, {{"axis", 0}}));
  ExpectSame(joined, apart, "w");

  joined.net.mutable_op(3)->set_input(1, "a");
  EXPECT_THAT(Blocks(joined), ElementsAre(HasSubstr("each part of it once")));
}

using Feeder = std::function<void(TestModel&)>;

// The mean loss of the last 10 of these steps, each on a new batch.
double LossAfter(int steps, const Feeder& build, const Feeder& feed,
                 Optimizer optimizer, std::optional<double> rate = {}) {
  TestModel m;
  m.dtype = DType::kFloat32;
  build(m);
  feed(m);
  Trainer trainer(m.workspace, m.net,
                  {.loss = "loss",
                   .optimizer = optimizer,
                   .learning_rate = rate,
                   .net = {.threads = 1}});
  double sum = 0;
  for (int i = 0; i < steps; ++i) {
    feed(m);
    const double loss = trainer.Step();
    if (i >= steps - 10) sum += loss;
  }
  return sum / 10;
}

// K-FAC has its defaults, and Adam its own rate and ten times that.
void ExpectKfacToBeatAdam(int steps, const Feeder& build, const Feeder& feed) {
  const double kfac = LossAfter(steps, build, feed, Optimizer::kKfac);
  for (const double rate : {0.001, 0.01})
    EXPECT_LT(kfac, LossAfter(steps, build, feed, Optimizer::kAdam, rate));
}

struct Cell {
  std::string type;
  int64_t gates, directions;
  Arguments args;
  std::string w_block, r_block;
};

class EachCell : public testing::TestWithParam<Cell> {
 protected:
  static constexpr int64_t kSteps = 10, kRows = 128, kHidden = 12;

  static void Build(TestModel& m) {
    const Cell& cell = GetParam();
    const int64_t d = cell.directions, width = cell.gates * kHidden;
    const std::string y = m.Op(cell.type,
                               {"x", m.Weight("W", {d, width, 2}),
                                m.Weight("R", {d, width, kHidden}, 0.15),
                                m.Weight("B", {d, 2 * width}, 0.1)},
                               cell.args);
    const std::string z =
        m.Op("Dense", {y, m.Weight("v", {d * kHidden, 2}), m.Weight("c", {2})});
    m.Op("AveragedLoss", {m.Op("Sqr", {m.Op("Sub", {z, "t"})})}, {}, "loss");
  }

  // The target is the input of three steps before.
  static void Feed(TestModel& m) {
    m.Data("x", {kSteps, kRows, 2});
    std::vector<double> t = m.Numbers("x");
    t.insert(t.begin(), 3 * kRows * 2, 0);
    t.resize(kSteps * kRows * 2);
    m.workspace.Feed("t", Tensor::Of({kSteps, kRows, 2}, t).Cast(m.dtype));
  }
};
INSTANTIATE_TEST_SUITE_P(
    Recurrent, EachCell,
    testing::Values(
        Cell{"LSTM", 4, 1, {}, "dense W, B 3 48", "dense R 13 48"},
        Cell{"RNN", 1, 1, {}, "dense W, B 3 12", "dense R 13 12"},
        Cell{"GRU", 3, 1, {}, "dense W, B 3 36", "dense R 13 12 x3"},
        Cell{"GRU",
             3,
             2,
             {{"direction", "bidirectional"}, {"linear_before_reset", 1}},
             "dense W, B 3 36 x2",
             "dense R 13 12 x6"}),
    [](const auto& info) {
      return fmt::format("{}{}", info.param.type, info.param.directions);
    });

TEST_P(EachCell, HasDenseBlocksAndKeepsItsLoss) {
  TestModel m;
  Build(m);
  Feed(m);
  EXPECT_THAT(Blocks(m), ElementsAre(GetParam().w_block, GetParam().r_block,
                                     HasSubstr("dense v, c")));
  m.workspace.Run(m.net);
  const double loss = m.Numbers("loss")[0];
  EXPECT_NEAR(Trainer(m.workspace, m.net,
                      {.loss = "loss", .optimizer = Optimizer::kKfac})
                  .Step(),
              loss, 1e-12);
}

TEST_P(EachCell, BeatsAdamInSteps) { ExpectKfacToBeatAdam(400, Build, Feed); }

constexpr int64_t kWords = 12, kLength = 8, kWidth = 16, kSentences = 32;

void AddTransformer(TestModel& m) {
  const auto dense = [&](const std::string& x, const std::string& name,
                         int64_t in, int64_t out) {
    const std::string w = m.Weight(name, {in, out}, 1 / std::sqrt(in));
    return m.Op("Add",
                {m.Weight(name + "_b", {out}, 0), m.Op("BatchMatMul", {x, w})});
  };
  const auto normalised = [&](const std::string& x, const std::string& name) {
    m.workspace.FeedParameter(
        name,
        Tensor::Of({kWidth}, std::vector<double>(kWidth, 1)).Cast(m.dtype));
    return m.Op("LayerNorm", {x, name, m.Weight(name + "_b", {kWidth}, 0)},
                {{"axis", 2}, {"elementwise_affine", 1}});
  };
  std::string h =
      m.Op("Add", {m.Op("Gather", {m.Weight("words", {kWords, kWidth}), "ids"}),
                   m.Weight("places", {kLength, kWidth})});
  std::string x = normalised(h, "first");
  const std::string q = dense(x, "q", kWidth, kWidth),
                    k = dense(x, "k", kWidth, kWidth),
                    v = dense(x, "v", kWidth, kWidth);
  const std::string scores =
      m.Op("Scale", {m.Op("BatchMatMul", {q, k}, {{"trans_b", 1}})},
           {{"scale", 0.25}});
  x = m.Op("BatchMatMul", {m.Op("Softmax", {scores}, {{"axis", 2}}), v});
  h = m.Op("Add", {h, dense(x, "o", kWidth, kWidth)});
  x = m.Op("Relu", {dense(normalised(h, "second"), "up", kWidth, 2 * kWidth)});
  h = m.Op("Add", {h, dense(x, "down", 2 * kWidth, kWidth)});
  *m.net.add_op() = MakeOperator("SoftmaxWithLoss",
                                 {dense(h, "head", kWidth, kWords), "labels"},
                                 {"", "loss"}, {{"axis", 2}});
}

// A label is the sum of a word and the one that mirrors it.
void FeedSentences(TestModel& m) {
  std::vector<int64_t> ids(kSentences * kLength), labels;
  for (int64_t& id : ids) id = Random(3).Below(m.draws++, kWords);
  for (size_t i = 0; i < ids.size(); ++i)
    labels.push_back((ids[i] + ids[i ^ (kLength - 1)]) % kWords);
  m.workspace.Feed("ids", Tensor::Of({kSentences, kLength}, ids));
  m.workspace.Feed("labels", Tensor::Of({kSentences, kLength}, labels));
}

TEST(Transformer, HasNoGenericBlockAndBeatsAdamInSteps) {
  TestModel m;
  AddTransformer(m);
  FeedSentences(m);
  EXPECT_THAT(Blocks(m), Each(Not(HasSubstr("generic"))));
  ExpectKfacToBeatAdam(300, AddTransformer, FeedSentences);
}

}  // namespace
}  // namespace doppio
