// Formula, to which the elementwise operators expand, and casts.

#include <algorithm>
#include <cmath>
#include <limits>

#include "doppio/operators/kernels/formula/expression.h"
#include "doppio/workspace/export/call.h"

namespace doppio::exporter {
namespace {

using kernels::Function;

// An operator of ONNX, or a definition for a function that it lacks.
struct FunctionSpelling {
  Function function;
  const char* real;
  const char* integer = real;
};

// clang-format off
constexpr FunctionSpelling kSpellings[] = {
    {Function::kEqual, "Equal"}, {Function::kUnequal, "Equal"},
    {Function::kLess, "Less"}, {Function::kAtMost, "LessOrEqual"},
    {Function::kAdd, "Add"}, {Function::kSub, "Sub"}, {Function::kMul, "Mul"},
    {Function::kDiv, "Div"}, {Function::kNeg, "Neg"},
    {Function::kConj, "a -> a"}, {Function::kAbs, "Abs"},
    {Function::kCabs, "Abs"}, {Function::kSign, "Sign"},
    {Function::kMin, "Min"}, {Function::kMax, "Max"},
    {Function::kRelu, "Relu", "a -> max(a, 0)"},
    {Function::kFloor, "Floor"}, {Function::kCeil, "Ceil"},
    {Function::kRound, "Round"}, {Function::kSqrt, "Sqrt"},
    {Function::kCbrt, "a -> sign(a) * pow(abs(a), 0.3333333333333333)"},
    {Function::kPow, "Pow"}, {Function::kExp, "Exp"}, {Function::kLog, "Log"},
    // Kahan's forms, in which the rounding of u cancels.
    {Function::kExpm1, "a -> u = exp(a); "
                       "u == 1 ? a : abs(a) < 1 ? (u - 1) * a / log(u) : u - 1"},
    {Function::kLog1p, "a -> u = 1 + a; "
                       "u == 1 ? a : abs(a) < 1 ? log(u) * a / (u - 1) : log(u)"},
    {Function::kSin, "Sin"}, {Function::kCos, "Cos"}, {Function::kTan, "Tan"},
    {Function::kAsin, "Asin"}, {Function::kAcos, "Acos"},
    {Function::kAtan, "Atan"}, {Function::kSinh, "Sinh"},
    {Function::kCosh, "Cosh"}, {Function::kTanh, "Tanh"},
    {Function::kSigmoid, "Sigmoid"}, {Function::kErf, "Erf"},
    // The reciprocal shows the sign of a zero.
    {Function::kAtan2, "a, b -> "
        "t = a == 0 && b == b ? a : atan(abs(a) == abs(b) ? sign(a) : a / abs(b)); "
        "b < 0 || 1 / b < 0 ? (a < 0 || 1 / a < 0 ? -pi : pi) - t : t"},
    {Function::kFmod, "Mod", "a, b -> b == -1 ? 0 : a - a / (b == -1 ? 1 : b) * b"},
    {Function::kBitAnd, "BitwiseAnd"}, {Function::kBitOr, "BitwiseOr"},
    {Function::kBitXor, "BitwiseXor"}, {Function::kBitNot, "BitwiseNot"},
};
// clang-format on

// ONNX shifts unsigned integers alone, and by less than their width.
Ref Shifted(Ref x, Ref count, bool left) {
  OnnxWriter& w = *x->writer;
  const Ref bits = w.Scalar(x->dtype, 8.0 * SizeOf(x->dtype));
  const Ref fits = Formula("n, bits -> n >= 0 && n < bits", {count, bits});
  const Ref sign = left ? w.Scalar(x->dtype, 0) : Formula("x -> -(x < 0)", {x});
  const Ref shifted = w.Op("BitShift",
                           {Cast(Binary("BitwiseXor", x, sign), DType::kUInt64),
                            Cast(Binary("Mul", count, fits), DType::kUInt64)},
                           DType::kUInt64, BroadcastDims(x->dims, count->dims),
                           {{"direction", left ? "LEFT" : "RIGHT"}});
  return Binary("BitwiseXor", Binary("Mul", Cast(shifted, x->dtype), fits),
                sign);
}

// Truth values stay bool until a number is needed.
Ref ApplyFunction(Function function, Refs x, DType dtype) {
  const bool is_logical = function == Function::kOr ||
                          function == Function::kAnd ||
                          function == Function::kNot;
  for (size_t i = 0; i < x.size(); ++i) {
    const bool is_truth =
        is_logical || (function == Function::kSelect && i == 0);
    x[i] = Cast(x[i], is_truth ? DType::kBool : dtype);
  }
  switch (function) {
    case Function::kSelect:
      return Where(x[0], x[1], x[2]);
    case Function::kNot:
      return Unary("Not", x[0]);
    case Function::kOr:
    case Function::kAnd:
      return Binary(function == Function::kOr ? "Or" : "And", x[0], x[1]);
    case Function::kShl:
    case Function::kShr:
      return Shifted(x[0], x[1], function == Function::kShl);
    case Function::kFlush:
      return Formula(
          "a, least -> abs(a) < least ? 0 : a",
          {x[0], x[0]->writer->Scalar(
                     dtype, dtype == DType::kFloat32
                                ? std::numeric_limits<float>::min()
                                : std::numeric_limits<double>::min())});
    default:
      break;
  }
  const auto* const row =
      std::ranges::find(kSpellings, function, &FunctionSpelling::function);
  const kernels::FunctionInfo& info = kernels::InfoOf(function);
  DOPPIO_ENFORCE(row != std::end(kSpellings) && info.Takes(dtype),
                 "\"{}\" cannot be exported for {}", info.name, dtype);
  const std::string_view spelling = IsFloat(dtype) ? row->real : row->integer;
  if (function == Function::kUnequal)
    return Unary("Not", Binary(spelling, x[0], x[1]));
  if (spelling.find("->") != spelling.npos) return Formulas(spelling, x)[0];
  if (spelling == "Mod") {
    return x[0]->writer->Op(spelling, {x[0], x[1]}, dtype,
                            BroadcastDims(x[0]->dims, x[1]->dims),
                            {{"fmod", 1}});
  }
  return x.size() == 1 ? Unary(spelling, x[0]) : Binary(spelling, x[0], x[1]);
}

// ONNX leaves open what becomes of a float that an integer cannot hold.
Ref SaturatingCast(Ref x, DType to) {
  if (!IsFloat(x->dtype) || IsFloat(to) || to == DType::kBool)
    return Cast(x, to);
  OnnxWriter& w = *x->writer;
  x = Cast(x, Widened(x->dtype));
  const bool is_signed = KindOf(to) == 'i';
  const double limit =
      std::ldexp(1, 8 * static_cast<int>(SizeOf(to)) - is_signed);
  const Ref bound = w.Scalar(x->dtype, SizeOf(to) < 4 ? limit - 1 : limit);
  x = Formula("x, least -> x == x ? max(x, least) : 0",
              {x, w.Scalar(x->dtype, is_signed ? -limit : 0)});
  if (SizeOf(to) < 4) return Cast(Binary("Min", x, bound), to);
  return Where(Binary("Less", x, bound), Cast(x, to), w.Scalar(to, limit));
}

Refs WriteCast(Call& c) {
  if (c.type() == "Cast") return {SaturatingCast(c[0], c.Type("to"))};
  if (c.type() == "CastGradient" && !IsFloat(c[0]->dtype))
    return {Filled(c[1], c[0]->dims)};
  return {SaturatingCast(c[0], c[1]->dtype)};
}

Refs WriteDropout(Call& c) {
  DOPPIO_ENFORCE(c.Int("is_test"), "it is not in its inference form");
  c.Ignore("ratio");
  return {c[0], ExpandTo(c.w.Scalar(DType::kBool, 1), c[0]->dims)};
}

Refs WriteMod(Call& c) {
  const Ints& exact = c.Find("divisor")->ints();
  const Ref divisor =
      c.w.Constant(Tensor::Scalar(exact.empty() ? c.Int("divisor") : exact[0])
                       .Cast(c[0]->dtype));
  const Ref rest = Formula("a, b -> fmod(a, b)", {c[0], divisor});
  if (!c.Int("sign_follow_divisor")) return {rest};
  return {Formula("r, b -> r != 0 && (r < 0) != (b < 0) ? r + b : r",
                  {rest, divisor})};
}

constexpr Translation kElementwise[] = {
    {"Formula", [](Call& c) { return Formulas(c.Text("formula"), c.inputs); }},
    {"Cast CastLike CastGradient", WriteCast},
    {"Dropout DropoutGrad", WriteDropout},
    {"Mod", WriteMod},
    {"Imag", [](Call& c) { return Refs{Filled(c[0], c[0]->dims)}; }},
};

}  // namespace

Refs Formulas(std::string_view text, const Refs& inputs) {
  const auto expression = kernels::Expression::Parse(text);
  DOPPIO_ENFORCE(expression.num_inputs() == std::ssize(inputs),
                 "the formula has {} inputs, and the operator {}",
                 expression.num_inputs(), inputs.size());
  const DType dtype = inputs[0]->dtype;
  for (const Ref x : inputs) {
    DOPPIO_ENFORCE(x->dtype == dtype,
                   "the inputs must have one type, got {} and {}", dtype,
                   x->dtype);
  }
  // ONNX has no order or arithmetic for bools.
  const DType numbers = dtype == DType::kBool ? DType::kInt32 : dtype;
  const std::vector<bool> needed = expression.Needed(expression.results);
  Refs terms = inputs;
  terms.resize(expression.size());
  for (int i = expression.num_inputs(); i < expression.size(); ++i) {
    if (!needed[i]) continue;
    const kernels::Term& term = expression[i];
    Refs operands;
    for (const int operand : term.operands())
      operands.push_back(terms[operand]);
    terms[i] = term.function == Function::kConstant
                   ? inputs[0]->writer->Scalar(dtype, term.constant)
                   : ApplyFunction(term.function, operands, numbers);
  }
  Refs results;
  for (const int result : expression.results) {
    Ref y = Cast(terms[result], dtype);
    const std::vector<bool> read = expression.Needed({&result, 1});
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!read[i]) y = Expand(y, inputs[i]->dims);
    }
    results.push_back(y);
  }
  return results;
}

Ref Formula(std::string_view text, std::initializer_list<Ref> inputs) {
  return Formulas(text, inputs)[0];
}

Translations ElementwiseTranslations() { return kElementwise; }

}  // namespace doppio::exporter
