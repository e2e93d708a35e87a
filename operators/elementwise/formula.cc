#include "doppio/operators/elementwise/formula.h"

#include <cmath>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/formula/program.h"
#include "doppio/operators/reduce/axes.h"

namespace doppio::elementwise {
namespace {

using kernels::Expression;
using kernels::Function;

void EnforcePorts(const Expression& expression, int num_inputs,
                  int num_outputs) {
  DOPPIO_ENFORCE(
      expression.num_inputs() == num_inputs &&
          std::ssize(expression.results) == num_outputs,
      "the formula has {} inputs and {} results, the operator {} and {}",
      expression.num_inputs(), expression.results.size(), num_inputs,
      num_outputs);
}

double PlainValue(Function function, double a, double b, double c) {
  using enum Function;
  switch (function) {  // clang-format off
    case kSelect: return a != 0 ? b : c;
    case kOr: return a != 0 || b != 0;
    case kAnd: return a != 0 && b != 0;
    case kNot: return a == 0;
    case kEqual: return a == b;
    case kUnequal: return a != b;
    case kLess: return a < b;
    case kAtMost: return a <= b;
    case kAdd: return a + b;
    case kSub: return a - b;
    case kMul: return a * b;
    case kDiv: return a / b;
    case kNeg: return -a;
    case kExp: return std::exp(a);
    case kLog: return std::log(a);
    case kTanh: return std::tanh(a);
    case kRound: return std::nearbyint(a);
    case kAtan2: return std::atan2(a, b);
    case kFmod: return std::fmod(a, b);
    case kCabs: return std::abs(a);
    case kConj: return a;
    default: Fail("\"{}\" is checked through the operator of its name", InfoOf(function).name);
  }  // clang-format on
}

struct Formula {
  std::string formula;
  std::shared_ptr<const Expression> parsed;
  kernels::FormulaProgram program;

  void Describe(Schema& s) {
    s.Doc(
         "Any elementwise expression, in one vectorised pass and with "
         "derivatives of every order. "
         "`a, b -> t = a * b; t + 1, t > 0 ? exp(t) : 0` names two inputs and "
         "a temporary, and gives two results. "
         "It has C's `?: || && == != < <= > >= + - * / !`, where true is 1; "
         "`pi`, `inf` and `nan`; `min max pow atan2 fmod` "
         "of two values; and `abs sign relu floor ceil round sqrt cbrt exp "
         "expm1 log log1p sin cos tan asin acos atan "
         "sinh cosh tanh sigmoid erf conj`, and `flush`, which makes a "
         "subnormal number 0. `cabs` is the modulus of a complex number. "
         "Integers have `bitand bitor bitxor bitnot shl shr`; `shr` keeps the "
         "sign, and a count that is negative or too large shifts all bits out. "
         "Integers wrap around, and divide towards zero. A branch that is not "
         "taken adds nothing to a gradient.")
        .Input("X", "All of one type. They broadcast as in NumPy.",
               kVariadic | kImages)
        .Output("Y", "One for each result.", kVariadic | kOptional | kImages)
        .Arg("formula", &formula, "Of at most 4096 terms.")
        .Required()
        .OnDevice()
        .ChannelsLast(LayoutRule::kSameSpeed, &Formula::InAnyLayout);
  }

  std::optional<Equivalent> InAnyLayout(const Arguments& args,
                                        std::span<const int> /*ranks*/) const {
    return Equivalent{"", args};
  }

  void ParseArguments() {
    parsed = std::make_shared<Expression>(Expression::Parse(formula));
  }

  void Prepare(Shapes& s) {
    Shape output;
    for (int i = 0; i < s.num_inputs(); ++i) {
      DOPPIO_ENFORCE(s.dtype(i) == s.type(),
                     "the inputs must have one type, got {} and {}", s.type(),
                     s.dtype(i));
      output = Broadcast(output, s.input(i));
    }
    const Expression& expression = *parsed;
    EnforcePorts(expression, s.num_inputs(), std::max(s.num_outputs(), 1));
    std::vector<bool> written(expression.results.size());
    for (int k = 0; k < s.num_outputs(); ++k) {
      int term = expression.results[k];
      if (expression[term].function == Function::kConj && !IsComplex(s.type()))
        term = expression[term].slots[0];
      if (term < s.num_inputs() && s.input(term).size() == output.size()) {
        s.SetOutputView(k, term, output);
      } else {
        s.SetOutput(k, output);
        written[k] = s.wants_output(k);
      }
    }
    if (!s.will_run()) return;
    std::vector<Shape> inputs(s.num_inputs());
    for (int i = 0; i < s.num_inputs(); ++i) inputs[i] = s.input(i);
    program = {s.context(), expression, s.type(), inputs, output, written};
    if (!program.has_kernel()) s.StayOnHost();
    if (program.may_fail()) return s.MayFail();
    for (int k = 0; k < s.num_outputs(); ++k) {
      for (int i = 0; written[k] && i < s.num_inputs(); ++i) {
        if (program.MayShare(i, k)) s.AllowInPlace(i, k);
      }
    }
  }

  void Run(const Context& ctx, Each<AnyIn> x, Each<AnyOut> y) const {
    kernels::Evaluate(ctx, program, x, y);
  }

  void Gradient(GradientBuilder& g) const { DifferentiateFormula(formula, g); }

  void Reference(Each<In<double>> x, Each<Result<double>> y) const {
    const Expression& e = *parsed;
    Shape shape;
    for (int k = 0; k < x.size(); ++k) shape = Broadcast(shape, x[k].shape());
    for (int k = 0; k < y.size(); ++k) y[k].Resize(shape);
    std::vector<double> values(e.size());
    for (int64_t i = 0; i < shape.size(); ++i) {
      for (int t = 0; t < e.size(); ++t) {
        const auto [a, b, c] = e[t].slots;
        values[t] =
            t < x.size() ? x[t][reduce::SourceOf(i, shape, x[t].shape())]
            : e[t].function == Function::kConstant
                ? e[t].constant
                : PlainValue(e[t].function, values[a], values[b], values[c]);
      }
      for (int k = 0; k < y.size(); ++k) y[k][i] = values[e.results[k]];
    }
  }

  void Examples(Samples& s) const {
    const auto add = [&](std::string_view text,
                         std::initializer_list<Sample> inputs) -> Example& {
      return s.Add(text, inputs, {{"formula", text}});
    };
    const int64_t a = s.Size(0, 4), b = s.Size(1, 5), n = s.Size(0, 300);
    add("x -> 1 - x - 2 * -x / 4 + (x > 1 && x < 3 ? 10 : x == 3 || !x ? 20 : "
        "30)",
        {Given({2}, {2.5, 4})})
        .Gives({Given({2}, {9.75, 29})});
    add("a, b, c -> a * b + c",
        {Normal({a, b, n}), Normal({b, 1}), Normal({a, 1, n})});
    add("a, k -> u = exp(k) * 2; t = tanh(a); t * u + t, t, u, a, t",
        {Normal({b, n}), Uniform({}, -1, 1)})
        .Outputs(5);
    add("x, r -> t = tanh(x * r) - x / 2; u = t * t - r; tanh(u * t - x) * 3 - "
        "u / 4 * (t - 2) * (u - 3) / 5 - tanh(t), t",
        {Uniform({b, s.Size(1, 40)}, -1, 1), Uniform({b, 1}, -1, 1)})
        .Outputs(2);
    add("x, row -> x - row", {Normal({s.Size(60, 90), 37}), Normal({37})});
    add("x -> x > 0 ? log(x) : 0", {Given({3}, {-1, 0.5, 2})});
    add("x, y -> (x != y) + round(x) + y", {Normal({n}), Uniform({n}, 1, 2)});
    add("y, x -> atan2(y, x) / pi + fmod(y, x) + cabs(x)",
        {Uniform({b}, 4.1, 4.9), Uniform({b}, -2, -1.7)});
    add("x -> x +", {Normal({2})}).Fails("character 9");
    add("x -> exq(x)", {Normal({2})}).Fails("did you mean \"exp\"");
    add("x -> 0 < x < 1", {Normal({2})}).Fails("do not chain");
    add("x, y -> x", {Normal({2})}).Fails("has 2 inputs");
    add("x -> exp(x)", {Normal({2}).As(DType::kInt32)})
        .Fails("not defined for int32");
    add("x -> x * 0.5", {Normal({2}).As(DType::kInt32)})
        .Fails("0.5 is no int32");
  }
};

}  // namespace

void DifferentiateFormula(std::string_view formula, GradientBuilder& g) {
  const Expression forward = Expression::Parse(formula);
  EnforcePorts(forward, g.num_inputs(), g.num_outputs());
  const int n = g.num_inputs(), m = g.num_outputs();
  std::vector<bool> arrives(m);
  Values output_grads(m);
  for (int k = 0; k < m; ++k) {
    arrives[k] = g.has_output_grad(k);
    if (arrives[k]) output_grads[k] = g.output_grad(k);
  }
  for (int i = 0; i < n; ++i) {
    if (!g.wants_input_grad(i)) continue;
    const auto [expression, sources] = kernels::GradientOf(forward, i, arrives);
    Values inputs;
    for (const int source : sources) {
      inputs.push_back(source < n       ? g.input(source)
                       : source < n + m ? g.output(source - n)
                                        : output_grads[source - n - m]);
    }
    Value gradient;
    if (!inputs.empty()) {
      gradient = expression.size() == 1
                     ? inputs[0]
                     : g.Formula(expression.ToString(), inputs);
      if (n > 1) gradient = g.SumLike(gradient, g.input(i));
    }
    g.SetInputGrad(i, gradient);
  }
}

void RegisterFormula(Registry& r) { r.AddReal<Formula>("Formula"); }

}  // namespace doppio::elementwise
