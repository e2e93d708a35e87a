#include <cmath>

#include "doppio/workspace/onnx/heads.h"
#include "doppio/workspace/onnx/products.h"
#include "doppio/workspace/onnx/source_node.h"
#include "doppio/workspace/onnx/tensors.h"

namespace doppio::onnx {
namespace {

constexpr const char* kSameName[] = {
    "Acos", "Asin",  "Atan",     "Ceil",     "Cos",  "Cosh",       "Erf",
    "Exp",  "Floor", "Log",      "Mish",     "Not",  "Reciprocal", "Sigmoid",
    "Sin",  "Sinh",  "Softplus", "Softsign", "Sqrt", "Tan",        "Tanh"};

struct Spelling {
  const char *type, *ours;
};
constexpr Spelling kFormulas[] = {
    // Where x * x might overflow, the functions are log(2 x) to rounding.
    {"Acosh",
     "x -> t = x - 1; "
     "x > 1e9 ? log(x) + log(2) : "
     "t < 0 ? nan : log1p(t + sqrt(t * (t + 2)))"},
    {"Asinh",
     "x -> s = x < 0 ? -1 : 1; a = s * x; "
     "s * (a > 1e9 ? log(a) + log(2) : "
     "log1p(a + a * a / (1 + sqrt(1 + a * a))))"},
    {"Atanh", "x -> (log1p(x) - log1p(-x)) / 2"},
    {"HardSwish", "x -> x * min(relu(0.16666666666666666 * x + 0.5), 1)"},
    {"Round", "x -> round(x)"}};
constexpr Spelling kComparisons[] = {{"Equal", "EQ"},
                                     {"Greater", "GT"},
                                     {"GreaterOrEqual", "GE"},
                                     {"Less", "LT"},
                                     {"LessOrEqual", "LE"}};

// Operators that take integers in ONNX, but only floats here.
constexpr struct {
  const char *type, *for_floats, *for_integers;
} kSigned[] = {{"Abs", "Abs", "x -> abs(x)"},
               {"Neg", "Negative", "x -> -x"},
               {"Relu", "Relu", "x -> max(x, 0)"},
               {"Sign", "Sign", "x -> (x > 0) - (x < 0)"}};

constexpr struct {
  const char* type;
  double alpha;
} kWithAlpha[] = {{"Elu", 1}, {"LeakyRelu", 0.01}, {"ThresholdedRelu", 1}};

// Before opset 7, `axis` says where the second input's axes start.
RankedValues Aligned(SourceNode& n) {
  RankedValues x = n.Inputs();
  n.Ignore("broadcast");
  if (n.opset() < 7 && n.Has("axis")) {
    const int64_t axis = Axis(n.Int("axis"), x[0]->rank);
    const RankedValue b = n.Input(1);
    x[1] = ExpandDims(b, Count(b->rank, x[0]->rank - axis));
  }
  return x;
}

RankedValues Operands(SourceNode& n) {
  RankedValues x = Aligned(n);
  for (RankedValue& value : x) value = AtLeast32Bits(value);
  return x;
}

// Exact, unless the exponent has a fraction or is a negative float.
RankedValue PowerOfIntegers(RankedValue x, RankedValue exponent) {
  const auto exact = [&](RankedValue whole) {
    return Cast(Formula("a, b -> pow(a, b)",
                        {Cast(x, DType::kInt64), Cast(whole, DType::kInt64)}),
                x->dtype);
  };
  if (!IsFloat(exponent->dtype)) return exact(exponent);
  const RankedValue whole =
      Holds("b -> b >= 0 && b == floor(b) && b < 64", {exponent});
  const RankedValue real = Elementwise(
      "Pow", {Cast(x, DType::kFloat64), Cast(exponent, DType::kFloat64)});
  return Where(whole, exact(Where(whole, exponent, Scalar(exponent, 0))),
               Cast(real, x->dtype));
}

RankedValue Pow(SourceNode& n) {
  const RankedValue x = n.Input(0);
  n.Input(1);
  const RankedValue exponent = Aligned(n)[1];
  if (!IsFloat(x->dtype)) return PowerOfIntegers(x, exponent);
  const bool is_float = IsFloat(exponent->dtype);
  if (exponent->is_constant() && exponent->rank == 0) {
    const double value = FloatsOf(exponent)[0];
    if (is_float || std::abs(value) <= 0x1p24)
      return Elementwise("Pow", {x}, {{"exponent", value}});
  }
  const RankedValue rounded = Cast(exponent, x->dtype);
  if (is_float) return Elementwise("Pow", {x, rounded});
  // As a float, a large odd exponent becomes even.
  const RankedValue odd =
      Formula("b -> b != b / 2 * 2", {AtLeast32Bits(exponent)});
  return Formula("a, b, odd -> p = pow(a, b); odd && a < 0 && p > 0 ? -p : p",
                 {x, rounded, Cast(odd, x->dtype)});
}

RankedValue Clip(SourceNode& n) {
  const RankedValue x = n.Input(0);
  const auto bound = [&](const char* name, size_t input) {
    return n.Has(name) ? Scalar(x, n.Float(name)) : n.Optional(input);
  };
  const RankedValue low = bound("min", 1), high = bound("max", 2);
  const auto value = [](RankedValue limit, double absent) -> double {
    if (!limit) return absent;
    return limit->tensor && limit->size == 1 ? FloatsOf(limit)[0] : NAN;
  };
  const double min = value(low, -INFINITY), max = value(high, INFINITY);
  if (IsFloat(x->dtype) && min <= max)
    return Elementwise("Clip", {x}, {{"min", min}, {"max", max}});
  RankedValue y = AtLeast32Bits(x);
  if (low) y = Elementwise("Max", {y, AtLeast32Bits(low)});
  if (high) y = Elementwise("Min", {y, AtLeast32Bits(high)});
  return Cast(y, x->dtype);
}

RankedValue PRelu(SourceNode& n) {
  const RankedValue x = n.Input(0);
  RankedValue slope = n.Input(1);
  if (n.opset() < 7 && slope->rank == 1) slope = Along(slope, 1, x->rank);
  return Formula("x, slope -> x > 0 ? x : slope * x", {x, slope});
}

RankedValue CastTo(SourceNode& n, DType dtype) {
  // These concern only floats of 8 bits, which are refused.
  n.Ignore("saturate");
  n.Ignore("round_mode");
  const RankedValue x = n.Input(0);
  return Cast(x->unrounded && x->dtype != dtype ? x->unrounded : x, dtype);
}

constexpr char kIsNan[] = "x -> x != x";

// Whether `condition` is what IsNaN made of x.
bool TestsForNan(RankedValue condition, RankedValue x) {
  const ImportedGraph& graph = *x->graph;
  const Node* cast = graph.Producer(condition, "Cast");
  const Node* test =
      cast ? graph.Producer(graph.InputOf(*cast, 0), "Formula") : nullptr;
  return test && test->Text("formula") == kIsNan &&
         BeforeCasts(graph.InputOf(*test, 0)) == x;
}

// PyTorch's attention is exported with Where(IsNaN(p), 0, p) after its Softmax.
// Taken one by one, they give a query with no keys a gradient of NaN.
RankedValue Choice(SourceNode& n) {
  const RankedValue condition = n.Input(0), x = n.Input(1), y = n.Input(2);
  const Node* softmax = n.graph().Producer(BeforeCasts(y), "Softmax");
  if (!softmax || !TestsForNan(condition, BeforeCasts(y)))
    return Where(condition, x, y);
  const RankedValue safe =
      Cast(Op("SafeSoftmax", {n.graph().InputOf(*softmax, 0)},
              Arguments(softmax->args)),
           y->dtype);
  // Tools that fold constants turn the zero into an initializer.
  const bool is_zero =
      x->tensor && x->size == 1 && x->rank <= y->rank && FloatsOf(x)[0] == 0;
  return is_zero ? safe : Where(condition, x, safe);
}

void AddActivations(Translations& table) {
  for (const auto& row : kWithAlpha) {
    table.Add(row.type, [&row](SourceNode& n) {
      return Elementwise(row.type, {n.Input(0)},
                         {{"alpha", n.Float("alpha", row.alpha)}});
    });
  }
  table.Add("Celu", [](SourceNode& n) {
    return Formula(
        fmt::format("x -> alpha = {}; x > 0 ? x : alpha * expm1(x / alpha)",
                    n.Float("alpha", 1)),
        {n.Input(0)});
  });
  table.Add("Gelu", [](SourceNode& n) {
    return Elementwise(
        "Gelu", {n.Input(0)},
        {{"fast_gelu", n.Choice("approximate", {"none", "tanh"}) == "tanh"}});
  });
  table.Add("HardSigmoid", [](SourceNode& n) {
    return Elementwise(
        "HardSigmoid", {n.Input(0)},
        {{"alpha", n.Float("alpha", 0.2)}, {"beta", n.Float("beta", 0.5)}});
  });
  table.Add("PRelu", PRelu);
  table.Add("Selu", [](SourceNode& n) {
    Arguments args;
    if (n.Has("alpha")) args.Set({"alpha", n.Float("alpha")});
    if (n.Has("gamma")) args.Set({"scale", n.Float("gamma")});
    return Elementwise("Selu", {n.Input(0)}, args);
  });
  table.Add("Shrink", [](SourceNode& n) {
    const RankedValue x = n.Input(0);
    return Cast(
        Formula(fmt::format(
                    "x -> l = {}; b = {}; x < -l ? x + b : x > l ? x - b : 0",
                    n.Float("lambd", 0.5), n.Float("bias", 0)),
                {AsFloats(x)}),
        x->dtype);
  });
  table.Add("Swish", [](SourceNode& n) {
    return Formula(fmt::format("x -> x * sigmoid({} * x)", n.Float("alpha", 1)),
                   {n.Input(0)});
  });
}

void AddLogic(Translations& table) {
  for (const char* type : {"And", "Or", "Xor"}) {
    table.Add(type,
              [type](SourceNode& n) { return Elementwise(type, Aligned(n)); });
  }
  for (const Spelling& row : kComparisons) {
    table.Add(row.type, [&row](SourceNode& n) {
      const RankedValue y = Elementwise(row.ours, Operands(n));
      y->dtype = DType::kBool;
      return y;
    });
  }
  table.Add("IsInf", [](SourceNode& n) {
    return Holds(
        fmt::format("x -> {} && x == inf || {} && x == -inf",
                    n.Int("detect_positive", 1), n.Int("detect_negative", 1)),
        {n.Input(0)});
  });
  table.Add("IsNaN", [](SourceNode& n) { return Holds(kIsNan, {n.Input(0)}); });
  table.Add("Where", Choice);
}

}  // namespace

void AddElementwise(Translations& table) {
  for (const char* type : kSameName) {
    table.Add(type, [type](SourceNode& n) {
      return Elementwise(type, {n.Input(0)});
    });
  }
  for (const Spelling& row : kFormulas) {
    table.Add(row.type, [&row](SourceNode& n) {
      return Formula(row.ours, {n.Input(0)});
    });
  }
  for (const auto& row : kSigned) {
    table.Add(row.type, [&row](SourceNode& n) {
      const RankedValue x = n.Input(0);
      if (IsFloat(x->dtype)) return Elementwise(row.for_floats, {x});
      return Cast(Formula(row.for_integers, {AtLeast32Bits(x)}), x->dtype);
    });
  }
  for (const char* type :
       {"Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "Mean"}) {
    table.Add(type, [type](SourceNode& n) {
      const RankedValues x = Operands(n);
      const RankedValue whole = type == std::string_view("Add") && x.size() == 2
                                    ? AsLayerNorm(x[0], x[1])
                                    : nullptr;
      return Cast(whole ? whole : Elementwise(type, x), n.Input(0)->dtype);
    });
  }
  table.AddExact("Cast", [](SourceNode& n) {
    return CastTo(n, ElementType(n.Int("to")));
  });
  table.AddExact("CastLike",
                 [](SourceNode& n) { return CastTo(n, n.Input(1)->dtype); });
  table.Add("Clip", Clip);
  table.Add("Identity", [](SourceNode& n) { return n.Input(0); });
  table.Add("Pow", Pow);
  AddActivations(table);
  AddLogic(table);
  table.Allow(Translations::kExact | Translations::kSequences, {"Identity"});
}

}  // namespace doppio::onnx
