#include "doppio/workspace/session.h"

#include <gmock/gmock.h>

#include <cmath>
#include <functional>
#include <future>
#include <set>

#include "doppio/proto/net_file.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/check/test_device.h"
#include "doppio/workspace/net.h"
#include "doppio/workspace/workspace.h"

namespace doppio {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::Optional;
using Elements = std::vector<float>;

// y is the total of all x before this one.
constexpr char kTotal[] = R"(
  op { type: "Negative" input: "unused" output: "dead" }
  op { type: "Add" input: ["total", "x"] output: "next_total" }
  op { type: "Sub" input: ["next_total", "x"] output: "y" }
  external_input: ["x", "total", "spare"]
  external_output: ["y", "next_total"]
  declaration { name: "x" data_type: FLOAT dims: -1 }
  declaration { name: "total" data_type: FLOAT dims: 2 })";

// y is the element of the history, x included, at `index`.
constexpr char kHistory[] = R"(
  op { type: "Concat" input: ["past", "x"] output: "present" arg { name: "axis" i: 0 } }
  op { type: "Gather" input: ["present", "index"] output: "y" }
  declaration { name: "past" data_type: FLOAT dims: -1 })";

Tensor Series(const Elements& values) {
  return Tensor::Of<float>({std::ssize(values)}, values);
}

Tensor Index(int64_t i) { return Tensor::Of<int64_t>({1}, {i}); }

Elements StateOf(const Session& session, std::string_view name) {
  return session.State(name).ToVector<float>();
}

Elements Next(Session& session, const Elements& x) {
  session.Run({{"x", Series(x)}});
  return session.Output("y").ToVector<float>();
}

Session Total() {
  return Session::FromBytes(kTotal, {}, {.carry = {{"total", "next_total"}}});
}

Session History() {
  return Session::FromBytes(kHistory, {}, {.carry = {{"past", "present"}}});
}

TEST(Session, CarriesStateFromZerosAndResets) {
  Session session = Total();
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(Next(session, {1, 2}), ElementsAre(0, 0));
    EXPECT_THAT(Next(session, {10, 20}), ElementsAre(1, 2));
    EXPECT_THAT(Next(session, {5}), ElementsAre(11, 22));
    EXPECT_THAT(StateOf(session, "total"), ElementsAre(16, 27));
    session.Reset();
  }
}

TEST(Session, ListsWhatItTakesAndGives) {
  using Port = Session::Port;
  const Session session = Total();
  const auto is = [](const char* name, int64_t extent) {
    return AllOf(Field(&Port::name, name), Field(&Port::dtype, DType::kFloat32),
                 Field(&Port::shape, Optional(ElementsAre(extent))));
  };
  EXPECT_THAT(session.inputs(), ElementsAre(is("x", Port::kOpen)));
  EXPECT_THAT(session.states(), ElementsAre(is("total", 2)));
  ASSERT_THAT(session.outputs(), ElementsAre(Field(&Port::name, "y")));
  EXPECT_FALSE(session.outputs()[0].dtype || session.outputs()[0].shape);

  const Session onnx = Session::FromFiles(
      "/usr/share/libonnx-testdata/data/node/test_sub_example/model.onnx", "",
      {.carry = {{"x", "z"}}});
  EXPECT_THAT(onnx.inputs(), ElementsAre(is("y", 3)));
  EXPECT_THAT(onnx.outputs(), ElementsAre());
  EXPECT_THAT(StateOf(onnx, "x"), ElementsAre(0, 0, 0));
}

TEST(Session, StateIsFedOrSet) {
  Session session = Total();
  const Tensor fed = Series({7, 8});
  session.Run({{"total", fed}, {"x", Series({1, 1})}});
  EXPECT_EQ(session.Output("y"), fed);
  EXPECT_THAT(Next(session, {1, 1}), ElementsAre(8, 9));
  EXPECT_THAT(Next(session, {1, 1}), ElementsAre(9, 10));
  session.SetState("total", fed);
  EXPECT_THAT(Next(session, {1, 1}), ElementsAre(7, 8));
  EXPECT_EQ(fed, Series({7, 8}));
}

TEST(Session, StateStartsAsAParameterOfItsName) {
  Workspace weights;
  weights.FeedParameter("total", Series({3, 4}));
  Session session(weights, ParseNet(kTotal),
                  {.carry = {{"total", "next_total"}}});
  EXPECT_THAT(Next(session, {1, 1}), ElementsAre(3, 4));
  EXPECT_THAT(Next(session, {1, 1}), ElementsAre(4, 5));
  session.Reset();
  EXPECT_THAT(Next(session, {1, 1}), ElementsAre(3, 4));
  EXPECT_EQ(weights.Fetch("total"), Series({3, 4}));
}

TEST(Session, OpenStateMustBeGivenAtFirstAndAfterAReset) {
  Session session = History();
  const auto call = [&] {
    session.Run({{"x", Series({2})}, {"index", Index(0)}});
  };
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(ErrorOf(call),
                HasSubstr("\"past\" must be fed or set first, because an "
                          "extent is open in its declared type, float32 [?]"));
    session.SetState("past", Series({1}));
    call();
    EXPECT_THAT(StateOf(session, "past"), ElementsAre(1, 2));
    session.Reset();
  }
  session = Session::FromBytes(kHistory, {}, {.carry = {{"x", "y"}}});
  EXPECT_THAT(ErrorOf([&] { session.State("x"); }),
              HasSubstr("does not declare its shape"));
}

TEST(Session, IgnoresInputsThatTheOutputsDoNotNeed) {
  Session session = Total();
  session.Run({{"spare", Index(1)}, {"x", Series({1})}, {"unused", Index(1)}});
  EXPECT_THAT(StateOf(session, "total"), ElementsAre(1, 1));
}

TEST(Session, ACarryMayUseBlobsThatHaveOtherUses) {
  const std::string declared = R"(
    declaration { name: "a" data_type: FLOAT dims: 1 }
    declaration { name: "b" data_type: FLOAT dims: 1 })";
  struct Case {
    std::string net;
    SessionOptions options;
    Elements expected;  // For x = 1, 2, 3, 4.
  };
  const std::string sum = R"(op { type: "Sum" input: ["a", "b", "x"] )";
  const Case cases[] = {
      // A blob is carried to itself.
      {R"(op { type: "Add" input: ["a", "x"] output: "a" }
          op { type: "Negative" input: "a" output: "y" })",
       {.carry = {{"a", "a"}}},
       {-1, -3, -6, -10}},
      // A delay line, of inputs alone.
      {sum + R"(output: "y" })",
       {.carry = {{"a", "x"}, {"b", "a"}}},
       {1, 3, 6, 9}},
      // One output goes to two inputs and to the caller.
      {sum + R"(output: "y" })",
       {.carry = {{"a", "y"}, {"b", "y"}}, .outputs = {"y"}},
       {1, 4, 11, 26}},
      // The caller gets the state that the call began with.
      {R"(op { type: "Add" input: ["a", "x"] output: "next" })",
       {.carry = {{"a", "next"}}, .outputs = {"a"}},
       {0, 1, 3, 6}},
      // The state is written over an input.
      {R"(op { type: "Add" input: ["a", "x"] output: "x" }
          op { type: "Negative" input: "a" output: "y" })",
       {.carry = {{"a", "x"}}},
       {-0.0f, -1, -3, -6}}};
  for (const auto& [net, options, expected] : cases) {
    SCOPED_TRACE(net);
    Session session = Session::FromBytes(net + declared, {}, options);
    for (int i = 0; i < 4; ++i) {
      const Tensor x = Series({i + 1.0f});
      session.Run({{"x", x}});
      EXPECT_EQ(session.Output(session.outputs()[0].name),
                Series({expected[i]}));
      EXPECT_EQ(x, Series({i + 1.0f}));
    }
  }
}

TEST(Session, MayBeFedItsOwnOutputsAndState) {
  Session swapper = Session::FromBytes(R"(
    op { type: "Negative" input: "a" output: "y" }
    op { type: "Negative" input: "b" output: "z" }
    external_output: ["y", "z"])");
  swapper.Run({{"a", Series({1})}, {"b", Series({2, 3})}});
  swapper.Run({{"a", swapper.Output("z")}, {"b", swapper.Output("y")}});
  EXPECT_EQ(swapper.Output("y"), Series({2, 3}));
  EXPECT_EQ(swapper.Output("z"), Series({1}));

  Session session = History();
  session.SetState("past", Series({1, 2}));
  session.Run({{"x", session.State("past")}, {"index", Index(0)}});
  session.Run({{"past", session.State("past")},
               {"x", session.Output("y")},
               {"index", Index(0)}});
  EXPECT_THAT(StateOf(session, "past"), ElementsAre(1, 2, 1, 2, 1));
  auto* past = const_cast<float*>(session.State("past").data<float>());
  session.SetState("past", Tensor::Borrow(DType::kFloat32, {4}, past + 1));
  EXPECT_THAT(StateOf(session, "past"), ElementsAre(2, 1, 2, 1));
}

TEST(Session, AFailedCallLeavesTheState) {
  // The new shape comes from data, so the failure is in a second stage.
  Session session = Session::FromBytes(
      R"(op { type: "Concat" input: ["past", "x"] output: "present" arg { name: "axis" i: 0 } }
         op { type: "Add" input: ["total", "x"] output: "total" }
         op { type: "UniformFill" output: "noise" arg { name: "shape" ints: 1 } }
         op { type: "Abs" input: "size" output: "shape" }
         op { type: "Reshape" input: ["noise", "shape"] output: "y" }
         declaration { name: "total" data_type: FLOAT dims: 1 })",
      {}, {.carry = {{"past", "present"}, {"total", "total"}}});
  const Tensor x = Series({2}), good = Index(1), bad = Index(5);
  const auto fails = [&](std::initializer_list<Session::Input> inputs) {
    EXPECT_THAT(ErrorOf([&] { session.Run(inputs); }), HasSubstr("Reshape"));
  };
  fails({{"x", x}, {"size", bad}, {"past", x}});
  EXPECT_THAT(ErrorOf([&] { session.State("past"); }), HasSubstr("fed or set"));
  session.Run({{"x", x}, {"size", good}, {"past", Series({1})}});
  Session twin = session;
  fails({{"x", x}, {"size", bad}});
  fails({{"x", x}, {"size", bad}, {"past", x}, {"total", Series({9})}});
  EXPECT_THAT(ErrorOf([&] { session.Output("y"); }), HasSubstr("no outputs"));
  for (Session* one : {&session, &twin}) {
    one->Run({{"x", Series({3})}, {"size", good}});
    EXPECT_THAT(StateOf(*one, "past"), ElementsAre(1, 2, 3));
    EXPECT_THAT(StateOf(*one, "total"), ElementsAre(5));
  }
  EXPECT_EQ(session.Output("y"), twin.Output("y"));
}

TEST(Session, CarriesStateThroughABranch) {
  const auto make = [](const std::string& output) {
    return Session::FromBytes(
        R"(op { type: "If" input: "go" arg { name: "then_net" n {
                  op { type: "Add" input: ["h", "x"] output: ")" +
            output + R"(" } } } }
           external_output: ")" +
            output + R"("
           declaration { name: "h" data_type: FLOAT dims: 1 })",
        {}, {.carry = {{"h", output}}});
  };
  const auto step = [](Session& session, bool go) {
    return ErrorOf(
        [&] { session.Run({{"go", Tensor::Scalar(go)}, {"x", Series({1})}}); });
  };
  Session in_place = make("h"), apart = make("next");
  for (const bool go : {true, true, false, true, false}) {
    EXPECT_EQ(step(in_place, go), "no error");
    EXPECT_EQ(step(apart, go),
              go ? "no error"
                 : "carry: the call wrote no tensor to the output \"next\"");
  }
  EXPECT_THAT(StateOf(in_place, "h"), ElementsAre(3));
  EXPECT_THAT(StateOf(apart, "h"), ElementsAre(3));
}

TEST(Session, CopiesHaveTheirOwnStateAndOutliveTheOriginal) {
  std::optional<Session> original = Total();
  Next(*original, {1, 2});
  const Session saved = *original;
  original.reset();
  std::vector<std::future<Session>> futures;
  for (int i = 0; i < 4; ++i) {
    futures.push_back(std::async(std::launch::async, [&, i] {
      Session own = saved;
      for (int n = 0; n < 100; ++n) Next(own, {1.0f * i});
      return own;
    }));
  }
  for (int i = 0; i < 4; ++i) {
    Session own = futures[i].get();
    EXPECT_THAT(StateOf(own, "total"), ElementsAre(1 + 100 * i, 2 + 100 * i));
    own = saved;
    EXPECT_THAT(Next(own, {0}), ElementsAre(1, 2));
  }
  Session other = History();
  other = saved;
  EXPECT_THAT(Next(other, {0}), ElementsAre(1, 2));
}

TEST(Session, RandomNumbersAreState) {
  Session session = Session::FromBytes(R"(
    op { type: "UniformFill" input: "x" output: "y" })");
  const Elements first = Next(session, {0, 0});
  Session copy = session;
  const Tensor saved = session.State("doppio/random_state");
  const Elements second = Next(session, {0, 0});
  EXPECT_NE(first, second);
  EXPECT_EQ(Next(copy, {0, 0}), second);
  session.SetState("doppio/random_state", saved);
  EXPECT_EQ(Next(session, {0, 0}), second);
  session.Reset();
  EXPECT_EQ(Next(session, {0, 0}), first);
}

TEST(Session, TakenOutputsAreTheCallers) {
  Session session = Total();
  Next(session, {1, 2});
  Next(session, {1, 2});
  const std::vector<Tensor> taken = session.TakeOutputs();
  EXPECT_THAT(ErrorOf([&] { session.Output("y"); }), HasSubstr("no outputs"));
  EXPECT_THAT(Next(session, {1, 2}), ElementsAre(2, 4));
  EXPECT_THAT(taken, ElementsAre(Series({1, 2})));
}

TEST(Session, CarriesStateOnADeviceWithItsOwnMemory) {
  Session session = Session::FromBytes(
      kTotal, {},
      {.carry = {{"total", "next_total"}}, .device = &TestDevice()});
  for (int round = 0; round < 2; ++round) {
    Next(session, {1, 2});
    Session copy = session;
    EXPECT_THAT(Next(copy, {1, 2}), ElementsAre(1, 2));
    EXPECT_THAT(StateOf(copy, "total"), ElementsAre(2, 4));
    session.Reset();
  }
}

TEST(Session, RefusesMistakesAndGoesOn) {
  const auto carrying = [](const std::string& input, const std::string& output,
                           const std::string& more = "") {
    return ErrorOf([&] {
      Session::FromBytes(kTotal + more, {}, {.carry = {{input, output}}});
    });
  };
  EXPECT_EQ(carrying("totl", "next_total"),
            "carry: the net has no input \"totl\"; did you mean \"total\"?");
  EXPECT_THAT(
      carrying("total", "next_totl"),
      HasSubstr("no output \"next_totl\"; did you mean \"next_total\""));
  EXPECT_THAT(carrying("next_total", "total"), HasSubstr("input comes first"));
  EXPECT_THAT(carrying("total", "y", R"(declaration { name: "x" })"),
              HasSubstr("declaration of \"x\": there is more than one"));
  EXPECT_THAT(
      carrying("spare", "y",
               R"(declaration { name: "spare" data_type: BOOL dims: -2 })"),
      HasSubstr("got -2"));

  Session session = Total();
  const Tensor x = Series({1, 2});
  const auto running = [&](std::initializer_list<Session::Input> inputs) {
    return ErrorOf([&] { session.Run(inputs); });
  };
  EXPECT_EQ(running({}), "the input \"x\" is not fed");
  EXPECT_EQ(running({{"x", x}, {"x", x}}), "the input \"x\" is fed twice");
  EXPECT_THAT(running({{"x", x}, {"totals", x}}),
              HasSubstr("no input \"totals\"; did you mean \"total\"?"));
  EXPECT_EQ(running({{"x", x.Cast(DType::kFloat64)}}),
            "the input \"x\" must be float32 [?], got float64 [2]");
  EXPECT_THAT(running({{"x", Tensor::Borrow(DType::kFloat32, {2}, nullptr)}}),
              HasSubstr("null"));
  EXPECT_EQ(ErrorOf([&] { session.SetState("total", Series({1})); }),
            "the state \"total\" must be float32 [2], got float32 [1]");
  EXPECT_EQ(ErrorOf([&] { session.State("whatever"); }),
            "the session has no state \"whatever\"; it has [total]");
  EXPECT_THAT(Next(session, {1, 2}), ElementsAre(0, 0));
  EXPECT_THAT(ErrorOf([&] { session.Output("next_total"); }),
              HasSubstr("is carried, so it is the state \"total\""));

  session = Session::FromBytes(
      kHistory +
          std::string(R"(declaration { name: "x" data_type: FLOAT dims: 1 })"),
      {}, {.carry = {{"x", "present"}}});
  EXPECT_EQ(running({{"past", x}, {"index", Index(0)}}),
            "carry: the output \"present\" is float32 [3], but the input \"x\" "
            "must be float32 [1]");
  EXPECT_THAT(StateOf(session, "x"), ElementsAre(0));
}

// Calls `append` with 0, 1, 2 and so on. `state` gives the sequence so far.
void ExpectAppendsInPlace(const std::function<void(float)>& append,
                          const std::function<const Tensor&()>& state) {
  Elements expected;
  const void* address = nullptr;
  int moves = 0;
  for (int i = 0; i < 1000; ++i) {
    append(expected.emplace_back(i));
    moves += std::exchange(address, state().raw()) != state().raw();
  }
  EXPECT_EQ(state().ToVector<float>(), expected);
  EXPECT_LT(moves, 40);
}

TEST(Appending, ACarriedTensorGrowsInPlace) {
  Session session = History();
  session.SetState("past", Series({}));
  ExpectAppendsInPlace(
      [&](float x) {
        session.Run({{"x", Series({x})}, {"index", Index(x / 2)}});
        EXPECT_EQ(session.Output("y"), Series({std::floor(x / 2)}));
      },
      [&]() -> const Tensor& { return session.State("past"); });
}

TEST(Appending, ABlobThatIsCarriedToItselfGrowsInPlace) {
  Session session = Session::FromBytes(
      R"(op { type: "Concat" input: ["h", "x"] output: "h" arg { name: "axis" i: 1 } })",
      {}, {.carry = {{"h", "h"}}});
  session.SetState("h", Tensor(DType::kFloat32, {1, 0}));
  ExpectAppendsInPlace(
      [&](float x) { session.Run({{"x", Tensor::Of<float>({1, 1}, {x})}}); },
      [&]() -> const Tensor& { return session.State("h"); });
}

TEST(Appending, ANetsStateGrowsInPlaceAndOutlastsAFailure) {
  Workspace workspace;
  workspace.Feed("h", Series({}));
  Net net(workspace, ParseNet(R"(
    op { type: "Copy" input: "h" output: "old" }
    op { type: "Concat" input: ["h", "x"] output: "h" arg { name: "axis" i: 0 } }
    op { type: "Gather" input: ["h", "index"] output: "y" }
    op { type: "ReduceSum" input: "old" output: "total" }
    external_output: ["y", "total"])"));
  ExpectAppendsInPlace(
      [&](float x) {
        workspace.Feed("x", Series({-1}));
        workspace.Feed("index", Index(5000));
        EXPECT_THAT(ErrorOf([&] { net.Run(); }), HasSubstr("5000"));
        workspace.Feed("x", Series({x}));
        workspace.Feed("index", Index(x));
        net.Run();
        EXPECT_EQ(workspace.Get("y"), Series({x}));
        EXPECT_EQ(workspace.Get("total"), Series({(x * x - x) / 2}));
      },
      [&]() -> const Tensor& { return workspace.Get("h"); });
}

constexpr char kDecoder[] = R"(
  op { type: "Concat" input: ["past", "x"] output: "present" arg { name: "axis" i: -2 } }
  op { type: "Attention" input: ["x", "present", "present"] output: "y" }
  external_output: ["y", "present"]
  declaration { name: "past" data_type: FLOAT dims: [-1, 3, -1, 4] })";

Tensor Heads(int64_t batch, int64_t positions, int seed) {
  Tensor x(DType::kFloat32, {batch, 3, positions, 4});
  for (int64_t i = 0; i < x.size(); ++i)
    x.data<float>()[i] = std::sin(seed + i);
  return x;
}

TEST(Appending, AKvCacheLooksAsTheNetHasIt) {
  Session session =
      Session::FromBytes(kDecoder, {}, {.carry = {{"past", "present"}}});
  Session plain = Session::FromBytes(kDecoder);
  Tensor past = Heads(2, 0, 0);
  session.SetState("past", past);
  for (int step = 0; step < 12; ++step) {
    const Tensor x = Heads(2, step % 4 == 0 ? 7 : 1, step);
    if (step == 5) session.SetState("past", past = Heads(2, 3, 50));
    if (step == 7) session.SetState("past", session.State("past"));
    if (step == 9) {
      past = Heads(2, 2, 60);
      session.Run({{"x", x}, {"past", past}});
    } else {
      session.Run({{"x", x}});
    }
    plain.Run({{"x", x}, {"past", past}});
    past = plain.Output("present");
    EXPECT_EQ(session.State("past"), past) << step;
    EXPECT_THAT(session.Output("y").ToVector<float>(),
                testing::Pointwise(testing::FloatNear(1e-6),
                                   plain.Output("y").ToVector<float>()));
  }
  EXPECT_THAT([&] { session.Run({{"x", Heads(1, 5, 0)}}); },
              testing::ThrowsMessage<Error>(HasSubstr("is [1, 3, 5, 4]")));
  EXPECT_EQ(session.State("past"), past);
}

TEST(Appending, SeveralRowsAreCopiedBetweenTwoBuffers) {
  Session session = Session::FromBytes(
      R"(op { type: "Concat" input: ["past", "x"] output: "present" arg { name: "axis" i: 1 } })",
      {}, {.carry = {{"past", "present"}}});
  session.SetState("past", Tensor(DType::kFloat32, {2, 0}));
  Elements first, second;
  std::set<const void*> addresses;
  for (int i = 0; i < 1000; ++i) {
    const Elements x = {first.emplace_back(i), second.emplace_back(-i)};
    session.Run({{"x", Tensor::Of<float>({2, 1}, x)}});
    addresses.insert(session.State("past").raw());
  }
  first.insert(first.end(), second.begin(), second.end());
  EXPECT_EQ(StateOf(session, "past"), first);
  EXPECT_LT(addresses.size(), 80);
}

}  // namespace
}  // namespace doppio
