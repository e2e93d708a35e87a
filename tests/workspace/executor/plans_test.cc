#include <gmock/gmock.h>

#include <atomic>
#include <deque>
#include <thread>

#include "doppio/core/operator.h"
#include "doppio/proto/defs.h"
#include "doppio/proto/net_file.h"
#include "doppio/workspace/backward.h"
#include "doppio/workspace/check/check.h"
#include "doppio/workspace/net.h"
#include "doppio/workspace/predictor.h"

namespace doppio {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Tensor Drawn(const Shape& shape, int64_t seed = 0) {
  return Draw({Normal(shape)}, DType::kFloat32, seed)[0];
}

// A copy that counts its calls.
struct CountedCopy {
  static inline std::atomic<int> prepares = 0, runs = 0;

  void Describe(Schema& s) { s.Input("X").Output("Y"); }
  void Prepare(Shapes& s) {
    ++prepares;
    s.SetOutput(0, s.input(0));
  }
  void Run(In<float> x, Out<float> y) const {
    ++runs;
    std::copy_n(x.data(), x.size(), y.data());
  }
};

class Plans : public testing::Test {
 protected:
  static Registry WithCountedCopy() {
    Registry registry = DefaultRegistry();
    registry.Add<CountedCopy, float>("CountedCopy");
    CountedCopy::prepares = CountedCopy::runs = 0;
    return registry;
  }

  // One net meets many shapes, and must give the very bits of a new net.
  void ExpectNoTraceOfEarlierShapes(const NetDef& def,
                                    const std::function<void(Random)>& feed) {
    Workspace used(&weights_);
    Net net(used, def);
    for (int run = 0; run < 60; ++run) {
      feed(Random(run % 45));
      net.Run();
      Workspace fresh(&weights_);
      fresh.Run(def);
      for (const std::string& name : def.external_output())
        ASSERT_EQ(used.Get(name), fresh.Get(name)) << name << " in run " << run;
    }
  }

  const Registry registry_ = WithCountedCopy();
  Workspace weights_{registry_};
  const NetDef folding_ = MakeNet({MakeOperator("CountedCopy", {"w"}, {"a"}),
                                   MakeOperator("Transpose", {"a"}, {"b"}),
                                   MakeOperator("MatMul", {"x", "b"}, {"y"})},
                                  {"y"});
};

TEST_F(Plans, OfBroadcastsAndComputedShapesLeaveNoTrace) {
  weights_.FeedParameter("w", Drawn({4, 4}));
  weights_.FeedParameter("table", Drawn({9, 4}));
  const NetDef forward = ParseNet(R"(
    op { type: "Shape" input: "x" output: "extents" }
    op { type: "Shape" input: "x" output: "length" arg { name: "axes" ints: 1 } }
    op { type: "Range" input: "length" output: "positions" }
    op { type: "Gather" input: ["table", "positions"] output: "embedded" }
    op { type: "Add" input: ["x", "embedded"] output: "h" }
    op { type: "Reshape" input: "h" output: "h" arg { name: "shape" ints: [-1, 4] } }
    op { type: "MatMul" input: ["h", "w"] output: "h" }
    op { type: "Add" input: ["h", "b"] output: "h" }
    op { type: "Tanh" input: "h" output: "h" }
    op { type: "Reshape" input: ["h", "extents"] output: "h" }
    op { type: "Exp" input: "gain" output: "factor" }
    op { type: "Mul" input: ["h", "factor"] output: "h" }
    op { type: "Transpose" input: "h" output: "y" arg { name: "axes" ints: [1, 0, 2] } }
    external_output: "y")");
  ExpectNoTraceOfEarlierShapes(
      WithBackwardPass(forward, {{"y"}}, {{"x"}, {"b"}, {"gain"}}),
      [&](Random random) {
        const auto below = [&](int i, int count) {
          return static_cast<int64_t>(random.Below(i, count));
        };
        const int64_t batch = 1 + below(0, 3), length = 1 + below(1, 4);
        weights_.Feed("x", Drawn({batch, length, 4}));
        weights_.Feed("b", Drawn({below(2, 3) ? 4 : 1}));
        weights_.Feed("gain",
                      Drawn({below(3, 2) ? length : 1, below(4, 2) ? 4 : 1}));
      });
}

TEST_F(Plans, OfImagesLeaveNoTrace) {
  weights_.FeedParameter("w", Drawn({3, 3, 3, 3}));
  for (const char* name : {"scale", "bias"})
    weights_.FeedParameter(name, Drawn({3}));
  const NetDef def = ParseNet(R"(
    op { type: "Conv" input: ["x", "w"] output: "h" arg { name: "pad" i: 1 } }
    op { type: "AffineChannel" input: ["h", "scale", "bias"] output: "h" }
    op { type: "Add" input: ["h", "term"] output: "h" }
    op { type: "ReduceMean" input: "h" output: "mean" arg { name: "axes" ints: [2, 3] } }
    op { type: "Mul" input: ["h", "mean"] output: "h" }
    op { type: "Concat" input: ["h", "x"] output: "h" }
    op { type: "Reshape" input: "h" output: "y" arg { name: "shape" ints: [0, 6, -1] } }
    external_output: "y")");
  ExpectNoTraceOfEarlierShapes(def, [&](Random random) {
    const auto extent = [&](int i) {
      return static_cast<int64_t>(1 + random.Below(i, 3));
    };
    const Shape x = {extent(0), 3, extent(1), extent(2)};
    weights_.Feed("x", Drawn(x));
    weights_.Feed("term", Drawn(extent(3) == 1 ? Shape{3, 1, 1} : x));
  });
}

TEST_F(Plans, RefuseWhatTheNetAsWrittenRefuses) {
  Net net(weights_, MakeNet({MakeOperator("EnsureLike", {"x", "like"}, {"h"}),
                             MakeOperator("Relu", {"h"}, {"y"})},
                            {"y"}));
  weights_.Feed("x", Drawn({3}));
  weights_.Feed("like", Drawn({3}));
  net.Run();
  weights_.Feed("x", Drawn({4}));
  EXPECT_THAT([&] { net.Run(); },
              ThrowsMessage<Error>(HasSubstr("op 0 EnsureLike")));
  weights_.Feed("like", Drawn({4}));
  net.Run();
  EXPECT_EQ(weights_.Get("y").shape(), Shape{4});
}

TEST_F(Plans, NameTheFusedOperatorThatRefuses) {
  Net net(weights_, MakeNet({MakeOperator("Add", {"x", "b"}, {"h"}),
                             MakeOperator("Relu", {"h"}, {"y"})},
                            {"y"}));
  weights_.Feed("x", Drawn({2, 3}));
  weights_.Feed("b", Drawn({3}));
  net.Run();
  weights_.Feed("b", Drawn({4}));
  EXPECT_THAT([&] { net.Run(); }, ThrowsMessage<Error>(HasSubstr("op 0 Add")));
}

TEST_F(Plans, FollowTheValuesThatDecideShapes) {
  Net net(weights_,
          MakeNet({MakeOperator("Reshape", {"x", "extents"}, {"y"})}));
  weights_.Feed("x", Drawn({12}));
  for (const int64_t rows : {2, 3, 2, 1, 4, 3}) {
    weights_.Feed("extents", Tensor::Of<int64_t>({2}, {rows, -1}));
    net.Run();
    EXPECT_EQ(weights_.Get("y").shape(), (Shape{rows, 12 / rows}));
  }
}

TEST_F(Plans, PrepareEachOperatorOnceAndKeepTheLastSixteen) {
  const OperatorDef op = MakeOperator("CountedCopy", {"x"}, {"x"});
  Net net(weights_, MakeNet({op, op, op}));
  const auto prepares_for = [&](int64_t first, int64_t last) {
    CountedCopy::prepares = 0;
    for (int64_t size = first; size <= last; ++size) {
      weights_.Feed("x", Drawn({size}));
      net.Run();
    }
    return CountedCopy::prepares.load();
  };
  EXPECT_EQ(prepares_for(2, 20), 19);
  EXPECT_EQ(prepares_for(5, 20), 0);
  EXPECT_EQ(prepares_for(4, 4), 1);
}

TEST_F(Plans, ShareFoldedWeightsAmongShapesAndNets) {
  weights_.FeedParameter("w", Drawn({20, 30}));
  std::deque<Workspace> children;
  std::vector<Net> nets;
  for (int i = 0; i < 3; ++i)
    nets.emplace_back(children.emplace_back(&weights_), folding_);
  for (const int version : {1, 2}) {
    for (const int64_t rows : {2, 1, 5, 2}) {
      for (int i = 0; i < 3; ++i) {
        children[i].Feed("x", Drawn({rows, 30}));
        nets[i].Run();
      }
    }
    EXPECT_EQ(CountedCopy::runs, version);
    weights_.FeedParameter("w", Drawn({20, 30}, version));
  }
  nets[0].Run();
  Workspace plain(&children[0]);
  plain.Run(
      MakeNet({MakeOperator("MatMul", {"x", "w"}, {"y"}, {{"trans_b", 1}})}));
  for (int i = 0; i < 40; ++i)
    EXPECT_NEAR(children[0].Get("y").data<float>()[i],
                plain.Get("y").data<float>()[i], 1e-4);
}

TEST_F(Plans, ThatHoldLargeConstantsAreFew) {
  weights_.FeedParameter("w", Tensor::Zeros(DType::kFloat32, {5 << 20}));
  Net net(
      weights_,
      MakeNet({MakeOperator("Size", {"x"}, {"size"}),
               MakeOperator("CastLike", {"size", "w"}, {"n"}),
               MakeOperator("Div", {"w", "n"}, {"scaled"}),
               MakeOperator("CountedCopy", {"x"}, {"x2"}),
               MakeOperator("Concat", {"x2", "scaled"}, {"y"}, {{"axis", 0}})},
              {"y"}));
  const auto prepares_for = [&](int64_t size) {
    CountedCopy::prepares = 0;
    weights_.Feed("x", Drawn({size}));
    net.Run();
    return CountedCopy::prepares.load();
  };
  for (const int64_t size : {2, 3, 4, 5}) prepares_for(size);
  EXPECT_EQ(prepares_for(4), 0);
  EXPECT_EQ(prepares_for(3), 1);
}

TEST_F(Plans, ShareWhatIsFoldedFromALargeGivenTensor) {
  const std::vector<double> ones(200 * 200, 1);
  NetDef def =
      MakeNet({MakeOperator("GivenTensorFill", {}, {"w"},
                            {{"shape", {200, 200}}, {"values", ones}})});
  def.MergeFrom(folding_);
  Net first(weights_, def), second(weights_, def);
  for (const int64_t rows : {2, 1}) {
    weights_.Feed("x", Drawn({rows, 200}));
    first.Run();
    second.Run();
  }
  EXPECT_EQ(CountedCopy::runs, 1);
}

TEST_F(Plans, KeepAChildsOwnWeightsApart) {
  Workspace first(&weights_), second(&weights_);
  first.FeedParameter("w", Drawn({20, 30}, 1));
  second.FeedParameter("w", Drawn({20, 30}, 2));
  weights_.Feed("x", Drawn({2, 30}));
  Net first_net(first, folding_), second_net(second, folding_);
  first_net.Run();
  second_net.Run();
  EXPECT_NE(first.Get("y"), second.Get("y"));
}

TEST_F(Plans, AreMadeByManyThreadsFromOneGraph) {
  weights_.FeedParameter("w", Drawn({20, 30}));
  const Predictor predictor(weights_, folding_);
  const auto predict = [&](int64_t rows) {
    return predictor.Run(std::vector{Drawn({rows, 30})});
  };
  std::vector<std::vector<Tensor>> results(4 * 30);
  {
    std::vector<std::jthread> threads;
    for (int t = 0; t < 4; ++t) {
      threads.emplace_back([&, t] {
        for (int i = 0; i < 30; ++i) results[30 * t + i] = predict(1 + i);
      });
    }
  }
  EXPECT_EQ(CountedCopy::runs, 1);
  for (int i = 0; i < 4 * 30; ++i) EXPECT_EQ(results[i], predict(1 + i % 30));
}

}  // namespace
}  // namespace doppio
