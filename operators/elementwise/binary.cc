// Arithmetic, comparisons and logic on two tensors.

#include <cmath>
#include <functional>
#include <optional>
#include <string>
#include <type_traits>

#include "doppio/core/operator.h"
#include "doppio/operators/elementwise/formula.h"
#include "doppio/operators/reduce/axes.h"

namespace doppio::elementwise {
namespace {

// NumPy's broadcasting, or Caffe2's older kind, which starts B at an axis of A.
struct Broadcasting {
  bool broadcast = false;
  int64_t axis = -1;

  void DescribeBroadcast(Schema& s) {
    s.Arg("broadcast", &broadcast, "Needed only with `axis`.")
        .Arg("axis", &axis,
             "The axis of A at which B starts; -1 aligns their ends, as in "
             "NumPy.");
  }

  Value Aligned(Builder& builder, Value b, Value a) const {
    if (axis == -1) return b;
    DOPPIO_ENFORCE(broadcast, "axis = {} needs broadcast = 1", axis);
    return builder.Op("AlignAt", {b, a}, {{"axis", axis}});
  }

  template <class T, class R, class F>
  void Combine(In<T> a, In<T> b, Result<R> c, F f) const {
    Shape aligned = b.shape();
    while (axis >= 0 && axis + aligned.rank() < a.shape().rank())
      aligned = aligned.Append(1);
    c.Resize(Broadcast(a.shape(), aligned));
    for (int64_t i = 0; i < c.size(); ++i) {
      c[i] = f(a[reduce::SourceOf(i, c.shape(), a.shape())],
               b[reduce::SourceOf(i, c.shape(), aligned)]);
    }
  }

  static void AddExamples(Samples& s, Sample (*first)(const Shape&),
                          Sample (*second)(const Shape&)) {
    const int64_t k = s.Size(0, 3), m = s.Size(1, 4), n = s.Size(1, 90);
    s.Add("equal", {first({k, n}), second({k, n})});
    s.Add("both stretch", {first({k, 1, n}), second({m, 1})});
    s.Add("scalar", {first({}), second({n})});
    s.Add("at an axis", {first({k, m, n}), second({m})},
          {{"broadcast", 1}, {"axis", 1}});
    s.Add("wrong shape", {first({2, 3}), second({2})}).Fails("[2, 3]");
  }
};

Sample AwayFromZero(const Shape& shape) { return Uniform(shape, 1, 4); }
Sample Moderate(const Shape& shape) { return Uniform(shape, -3, 3); }

struct Operation {
  std::string_view name, doc, formula;
  // Those of A and B, from "dC, A, B" and, where it is named, C.
  std::string_view by_a, by_b;
  bool commutes = false;
};

constexpr Operation kOperations[] = {
    {"Add", "A + B.", "A, B -> A + B", "dC -> dC", "dC -> dC", true},
    {"Sub", "A - B.", "A, B -> A - B", "dC -> dC", "dC -> -dC"},
    {"Mul", "A * B.", "A, B -> A * B", "dC, B -> dC * conj(B)",
     "dC, A -> dC * conj(A)", true},
    {"Div", "A / B. Integers divide towards zero.", "A, B -> A / B",
     "dC, B -> dC / conj(B)", "dC, B, C -> -dC * conj(C / B)"},
};

bool ReadsResult(const Operation& operation) { return operation.name == "Div"; }

struct Arithmetic : Broadcasting {
  const Operation* operation;

  void Describe(Schema& s) {
    DescribeBroadcast(s.Doc(operation->doc).Input("A").Input("B").Output("C"));
    if (operation->commutes) s.Commutes();
  }

  void Expand(Builder& b) const {
    b.SetOutput(0, b.Formula(operation->formula,
                             {b.input(0), Aligned(b, b.input(1), b.input(0))}));
  }

  void Gradient(GradientBuilder& g) const {
    Values inputs = {g.output_grad(0), g.input(0), g.input(1)};
    if (ReadsResult(*operation)) inputs.push_back(g.output(0));
    g.SetInputGrads(
        g.Op(fmt::format("{}Gradient", operation->name), inputs, g.args(), 2));
  }

  template <class T>
  void Reference(In<T> a, In<T> b, Result<T> c) const {
    const char initial = operation->name[0];
    Combine(a, b, c, [&](T x, T y) {
      return initial == 'A'   ? x + y
             : initial == 'S' ? x - y
             : initial == 'M' ? x * y
                              : x / y;
    });
  }

  void Examples(Samples& s) const {
    AddExamples(s, Normal, ReadsResult(*operation) ? AwayFromZero : Normal);
    s.Add("two types",
          {Normal({2}).As(DType::kFloat64), Normal({2}).As(DType::kFloat32)})
        .Fails("float64 and float32");
    if (ReadsResult(*operation)) {
      s.Add("by zero", {GivenIntegers({7}), GivenIntegers({0})})
          .Fails("division of 7 by zero");
    }
  }
};

struct ArithmeticGradient : Broadcasting {
  const Operation* operation;

  void Describe(Schema& s) {
    s.GradientOf(operation->name).Input("dC").Input("A").Input("B");
    if (ReadsResult(*operation)) s.Input("C");
    DescribeBroadcast(
        s.Output("dA", "", kOptional).Output("dB", "", kOptional));
  }

  void Expand(Builder& b) const {
    const Value aligned = Aligned(b, b.input(2), b.input(1));
    const auto terms = [&](std::string_view formula) {
      Values inputs = {b.input(0)};
      for (const char port : formula.substr(2, formula.find(" ->") - 2)) {
        if (port >= 'A')
          inputs.push_back(port == 'B' ? aligned : b.input(port - 'A' + 1));
      }
      return b.Formula(formula, inputs);
    };
    b.SetOutput(0, b.SumLike(terms(operation->by_a), b.input(1)));
    const Value db = b.SumLike(terms(operation->by_b), aligned);
    b.SetOutput(1, axis == -1 ? db : b.Op("ResizeLike", {db, b.input(2)}));
  }
};

struct Pow : Broadcasting {
  std::optional<double> exponent;

  void Describe(Schema& s) {
    s.Doc("A to the power of B, or of `exponent`.")
        .Input("A")
        .Input("B", "", kOptional)
        .Output("C");
    DescribeBroadcast(s.Arg("exponent", &exponent, "In place of B."));
  }

  void Expand(Builder& b) const {
    DOPPIO_ENFORCE(exponent.has_value() == !b.input(1),
                   "give either B or the argument exponent");
    b.SetOutput(
        0,
        exponent
            ? b.Formula(fmt::format("A -> pow(A, {})", *exponent), {b.input(0)})
            : b.Formula("A, B -> pow(A, B)",
                        {b.input(0), Aligned(b, b.input(1), b.input(0))}));
  }

  void Reference(In<double> a, In<double> b, Result<double> c) const {
    Combine(a, exponent ? a : b, c, [&](double x, double y) {
      return std::pow(x, exponent.value_or(y));
    });
  }

  void Examples(Samples& s) const {
    AddExamples(s, AwayFromZero, Moderate);
    for (const double power : {0, 1, 2, 3, 4})
      s.Add("whole", {Normal({s.Size(0, 40)})}, {{"exponent", power}});
    s.Add("fraction", {AwayFromZero({s.Size(0, 40)})}, {{"exponent", -0.75}});
    s.Add("neither", {Normal({2})}).Fails("either B or");
  }
};

// It gives bool.
struct Predicate : Broadcasting {
  std::string_view expression;
  bool (*holds)(double, double);
  bool on_bools = false;

  void Describe(Schema& s) {
    s.Doc(fmt::format("Whether {}.", expression))
        .Input("A", "", kNoGradient)
        .Input("B", "", kNoGradient);
    DescribeBroadcast(
        s.Output("C", "bool", kNoGradient).NoGradient("its result is bool"));
  }

  void Expand(Builder& b) const {
    const Value truth =
        b.Formula(fmt::format("A, B -> {}", expression),
                  {b.input(0), Aligned(b, b.input(1), b.input(0))});
    b.SetOutput(0, b.Op("Cast", {truth}, {{"to", DType::kBool}}));
  }

  template <class T>
  void Reference(In<T> a, In<T> b, Result<bool> c) const {
    Combine(a, b, c, holds);
  }

  void Examples(Samples& s) const {
    AddExamples(s, on_bools ? Booleans : Normal, on_bools ? Booleans : Normal);
    if (!on_bools) s.Add("ties", {Given({3}, {1, 2, 3}), Given({}, {2})});
  }
};

}  // namespace

void RegisterBinary(Registry& r) {
  for (const Operation& operation : kOperations) {
    r.Add<Arithmetic, float, double, Complex64, Complex128, int32_t, int64_t>(
        operation.name, {{}, &operation});
    r.AddRealAndComplex<ArithmeticGradient>(
        fmt::format("{}Gradient", operation.name), {{}, &operation});
  }
  r.AddReal<Pow>("Pow");
  const auto compare = [&](std::string_view name, std::string_view expression,
                           bool (*holds)(double, double)) {
    r.Add<Predicate, float, double, int32_t, int64_t>(name,
                                                      {{}, expression, holds});
  };
  compare("EQ", "A == B", [](double a, double b) { return a == b; });
  compare("NE", "A != B", [](double a, double b) { return a != b; });
  compare("LT", "A < B", [](double a, double b) { return a < b; });
  compare("LE", "A <= B", [](double a, double b) { return a <= b; });
  compare("GT", "A > B", [](double a, double b) { return a > b; });
  compare("GE", "A >= B", [](double a, double b) { return a >= b; });
  r.Add<Predicate, bool>(
      "And",
      {{}, "A && B", [](double a, double b) { return a + b == 2; }, true});
  r.Add<Predicate, bool>(
      "Or",
      {{}, "A || B", [](double a, double b) { return a + b >= 1; }, true});
  r.Add<Predicate, bool>(
      "Xor",
      {{}, "!A != !B", [](double a, double b) { return a + b == 1; }, true});
}

}  // namespace doppio::elementwise
