// Scan, While and If. Their nets become regions of the graph, which
// graph/region_gradient.cc differentiates and the executor runs.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "doppio/core/operator.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/executor/scan_body.h"
#include "doppio/workspace/operators/families.h"

namespace doppio {
namespace {

using NetArgument = std::shared_ptr<const NetDef>;

// For the examples.
NetArgument BodyOf(const std::vector<std::string>& inputs,
                   const std::vector<OperatorDef>& operators,
                   const std::vector<std::string>& outputs) {
  return std::make_shared<const NetDef>(MakeNet(operators, outputs, inputs));
}

OperatorDef FormulaOf(std::string_view formula,
                      const std::vector<std::string>& inputs,
                      const std::string& output) {
  return MakeOperator("Formula", inputs, {output}, {{"formula", formula}});
}

void DescribeRagged(Schema& s, bool* ragged) {
  s.Arg("ragged", ragged,
        "For backward passes: rows that differ in shape are kept as a list, "
        "which only a ragged Scan can read.");
}

struct Scan {
  NetArgument body;
  int64_t num_carried = 0, num_captured = 0, checkpoint_every = 0;
  bool reverse = false, ragged = false;
  std::optional<executor::ScanBody> prepared;

  void Describe(Schema& s) {
    s.has_regions = true;
    s.Doc(
         "Runs a net for each index along the first axis of its sequences, and "
         "carries values from each step to the next. See loops.md.")
        .OnDevice()
        .Input("X",
               "The first carried values, then the sequences, then any "
               "captured values.",
               kVariadic | kOptional)
        .Output("Y",
                "The last carried values, then a stack of each row that the "
                "body gives.",
                kVariadic | kOptional)
        .Arg("body", &body,
             "Its external_input names the carried values, a row of each "
             "sequence, and the captured values. Its external_output names the "
             "next carried values, and the rows to stack. Any other blob that "
             "it reads is the enclosing net's, and what it writes is its own.")
        .Arg("num_carried", &num_carried, "How many values are carried.")
        .Arg("num_captured", &num_captured,
             "How many of the last inputs every step gets whole.")
        .Arg("reverse", &reverse,
             "Starts from the last row. A stacked row keeps its index.")
        .Arg("checkpoint_every", &checkpoint_every,
             "If positive, the backward pass keeps only one state in so many, "
             "and computes the rest again.");
    DescribeRagged(s, &ragged);
  }

  void ParseArguments() { prepared.emplace(); }
  void Prepare(Shapes& s) { prepared->Prepare(s); }
  void Run(const Context& ctx, Random random, Each<AnyIn> x,
           Each<AnyOut> y) const {
    prepared->Run(ctx, random, x, y);
  }

  void Examples(Samples& s) const {
    const int64_t steps = s.Size(0, 7), m = s.Size(1, 3), n = s.Size(1, 5);
    const auto some = [](const Shape& shape) { return Uniform(shape, -1, 1); };
    const NetArgument sum = BodyOf(
        {"sum", "x"}, {MakeOperator("Add", {"sum", "x"}, {"y"})}, {"y", "y"});
    const Arguments summing = {{"num_carried", 1}, {"body", sum}};
    s.Add("on paper", {Given({}, {10}), Given({3}, {1, 2, 3})},
          summing.With({"reverse", 1}))
        .Outputs(2)
        .Gives({Given({}, {16}), Given({3}, {16, 15, 13})});

    const NetArgument cell =
        BodyOf({"h", "x", "u", "w"},
               {MakeOperator("MatMul", {"x", "u"}, {"a"}),
                MakeOperator("Transpose", {"w"}, {"wt"}),
                MakeOperator("MatMul", {"h", "wt"}, {"b"}),
                FormulaOf("a, b -> tanh(a + b)", {"a", "b"}, "h")},
               {"h", "h", "b"});
    s.Add("recurrent",
          {some({m, n}), some({steps, m, 2}), some({2, n}), some({n, n})},
          {{"num_carried", 1},
           {"num_captured", 2},
           {"reverse", s.Size(0, 1)},
           {"checkpoint_every", s.Size(0, 3)},
           {"body", cell}})
        .Outputs(3);
    s.Add("states that swap", {some({n}), some({n}), some({steps, n})},
          {{"num_carried", 2},
           {"body", BodyOf({"a", "b", "x"},
                           {FormulaOf("a, b, x -> tanh(a * x + b)",
                                      {"a", "b", "x"}, "c")},
                           {"b", "c", "a", "x"})}})
        .Outputs(4);
    s.Add("nested", {some({n}), some({m, steps, n})},
          {{"num_carried", 1},
           {"body",
            BodyOf({"h", "block"},
                   {MakeOperator("Scan", {"h", "block"}, {"h", "all"}, summing),
                    MakeOperator("Tanh", {"h"}, {"h"})},
                   {"h", "all"})}})
        .Outputs(2);
    const OperatorDef choice = MakeOperator(
        "If", {"c"}, {},
        {{"then_net",
          BodyOf({}, {FormulaOf("h, x -> tanh(h * x)", {"h", "x"}, "h")},
                 {})}});
    s.Add("a branch in the body",
          {some({n}), some({steps, n}), Booleans({steps})},
          {{"num_carried", 1},
           {"body", BodyOf({"h", "x", "c"}, {choice}, {"h", "h"})}})
        .Outputs(2);

    s.Add("a state that grows", {some({}), some({3, 2})}, summing)
        .Outputs(2)
        .Fails("changes the shape of the carried value \"sum\"");
    s.Add("unequal lengths", {some({2}), some({3})},
          summing.With({"num_carried", 0}))
        .Outputs(2)
        .Fails("must have the same length");
    s.Add("no sequence", {some({2}), some({2})},
          summing.With({"num_carried", 2}))
        .Outputs(2)
        .Fails("needs a sequence");
  }
};

struct While {
  NetArgument body, loop_net, cond_net;
  int64_t num_carried = 1;
  bool ragged = false;

  void Describe(Schema& s) {
    s.has_regions = true;
    s.Doc("Runs a net for as long as a condition holds. See loops.md.")
        .Input("condition",
               "One bool. With a body it is the first carried value, and true "
               "if it is left out.",
               kOptional | kNoGradient)
        .Input("X",
               "For a body: the other carried values, then any captured ones.",
               kVariadic | kOptional)
        .Output("Y",
                "For a body: the last carried values, then a stack of each row "
                "that it gives.",
                kVariadic | kOptional)
        .Arg("body", &body,
             "As Scan's, with no sequences. Its first output says whether to "
             "go on, and a carried value may change its shape.")
        .Arg("num_carried", &num_carried,
             "How many values the body carries, the condition among them.")
        .Arg("loop_net", &loop_net,
             "Caffe2's form of the body, which reads and writes the enclosing "
             "net's blobs. They need not be listed.")
        .Arg("cond_net", &cond_net,
             "With loop_net: runs before each look at the condition.");
    DescribeRagged(s, &ragged);
  }

  void Examples(Samples& s) const {
    const int64_t n = s.Size(1, 5);
    const NetArgument countdown =
        BodyOf({"go", "left", "x", "w"},
               {FormulaOf("x, w -> tanh(x * w) + x", {"x", "w"}, "x"),
                FormulaOf("left -> left - 1", {"left"}, "left"),
                MakeOperator("Cast", {"left"}, {"go"}, {{"to", DType::kBool}})},
               {"go", "left", "x", "x"});
    const Arguments args = {{"num_carried", 3}, {"body", countdown}};
    s.Add("a countdown",
          {Booleans({}), Integers({}, 1, 6), Uniform({n}, -1, 1),
           Uniform({n}, -1, 1)},
          args)
        .Outputs(4);
    s.Add("at least once",
          {Absent(), GivenIntegers({3}), Uniform({n}, -1, 1),
           Uniform({}, -1, 1)},
          args)
        .Outputs(4);
    s.Add("a number as the condition",
          {Normal({}), Integers({}, 1, 6), Normal({n}), Normal({n})}, args)
        .Outputs(4)
        .Fails("must be one bool");
  }
};

struct If {
  NetArgument then_net, else_net, then_body, else_body;

  void Describe(Schema& s) {
    s.has_regions = true;
    s.Doc("Runs one of two nets. See loops.md.")
        .Input("condition", "One bool.", kNoGradient)
        .Input("X", "For the bodies: their inputs.", kVariadic | kOptional)
        .Output("Y",
                "For the bodies: their outputs, which may differ in shape.",
                kVariadic | kOptional)
        .Arg("then_net", &then_net,
             "Runs if the condition holds. It reads and writes the enclosing "
             "net's blobs, which need not be listed.")
        .Arg("else_net", &else_net, "Likewise, if it does not hold.")
        .Arg("then_body", &then_body,
             "In place of then_net: a net whose external_input and "
             "external_output stand for X and Y, and whose other writes are "
             "its own.")
        .Arg("else_body", &else_body, "Likewise, and needed with then_body.");
  }

  void Examples(Samples& s) const {
    const int64_t m = s.Size(0, 4), n = s.Size(1, 5);
    const Arguments args = {
        {"then_body", BodyOf({"x", "w"},
                             {MakeOperator("MatMul", {"x", "w"}, {"y"}),
                              MakeOperator("Tanh", {"y"}, {"y"})},
                             {"y", "x"})},
        {"else_body",
         BodyOf({"x", "w"}, {MakeOperator("Exp", {"x"}, {"y"})}, {"y", "y"})}};
    for (const double taken : {0, 1}) {
      s.Add(taken ? "then" : "else",
            {Given({}, {taken}).As(DType::kBool), Uniform({m, n}, -1, 1),
             Uniform({n, 3}, -1, 1)},
            args)
          .Outputs(2);
    }
    s.Add("two conditions", {Booleans({2}), Normal({2, 2}), Normal({2, 2})},
          args)
        .Outputs(2)
        .Fails("must be one bool");
  }
};

}  // namespace

void RegisterControlFlow(Registry& r) {
  r.AddReal<Scan>("Scan");
  r.AddReal<While>("While");
  r.AddReal<If>("If");
}

}  // namespace doppio
