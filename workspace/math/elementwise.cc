// Functions that work element by element.

#include <cmath>
#include <limits>

#include "doppio/workspace/math/operations.h"

namespace doppio::math {
namespace {

using enum AtLeast;

// An operator that broadcasts. `name` is its type, or a formula.
Symbol Broadcasting(std::string_view name, const Symbols& operands, DType dtype,
                    const Arguments& args = {}) {
  ArrayType result = {dtype, {}, true};
  for (const Symbol& x : operands) {
    result.extents = Broadcast(result.extents, ExtentsOf(x));
    result.is_weak &= TypeOf(x).is_weak;
  }
  if (name.find("->") == name.npos)
    return ApplyAs(result, name, operands, args);
  return ApplyAs(result, "Formula", operands, {{"formula", name}});
}

Symbol InCommonType(std::string_view name, const Symbols& operands,
                    AtLeast least) {
  const Symbols promoted = Promoted(operands, least);
  return Broadcasting(name, promoted, promoted[0].dtype());
}

Symbol OfFloats(const char* function, std::string_view name, const Operand& x) {
  const CallSite site(x, function);
  return InCommonType(name, {x}, kFloats);
}

// Integers stay integers, by the formula.
Symbol OfNumbers(const char* function, std::string_view type,
                 std::string_view formula, const Operand& x) {
  const CallSite site(x, function);
  return InCommonType(IsFloat(x.dtype()) ? type : formula, {x}, kNumbers);
}

Symbol Binary(const char* function, std::string_view name, const Operand& a,
              const Operand& b, AtLeast least = kNumbers) {
  const CallSite site(a, function);
  return InCommonType(name, {a, b}, least);
}

Symbol Comparison(const char* function, std::string_view type, const Operand& a,
                  const Operand& b) {
  const CallSite site(a, function);
  Symbols x = {a, b};
  // A plain integer may lie outside the other's type.
  for (const int i : {0, 1}) {
    const int64_t n = AsConstant(x[i]).value_or(0);
    if (n != static_cast<int32_t>(n) && !IsFloat(x[1 - i].dtype()))
      x[i] = astype(x[i], DType::kInt64);
  }
  return Broadcasting(type, Promoted(x, kNumbers), DType::kBool);
}

Symbol Logical(const char* function, std::string_view type, const Operand& a,
               const Operand& b) {
  const CallSite site(a, function);
  return Broadcasting(type,
                      {Converted(a, DType::kBool), Converted(b, DType::kBool)},
                      DType::kBool);
}

Symbol Bitwise(const char* function, std::string_view type,
               std::string_view formula, const Operand& a, const Operand& b) {
  const CallSite site(a, function);
  const DType dtype = CommonType({a, b});
  if (IsFloat(dtype)) Refuse("it takes integers or bools, got {}", dtype);
  return dtype == DType::kBool ? Logical(function, type, a, b)
                               : Binary(function, formula, a, b);
}

Symbol ComplexPart(const char* function, std::string_view type,
                   const Operand& x) {
  const CallSite site(x, function);
  return Broadcasting(
      type, {x},
      x.dtype() == DType::kComplex64 ? DType::kFloat32 : DType::kFloat64);
}

// The quotient of logarithms may miss an integer by its last bit.
Symbol Logarithm(const char* function, const Operand& x, int base) {
  const CallSite site(x, function);
  const Symbol floats = Promoted(x, kFloats), y = log(floats) / std::log(base);
  if (IsComplex(y.dtype())) return y;
  const std::string miss = fmt::format(
      "x, y -> n = round(y); abs(y) < inf && pow({}, n) == x ? n - y : 0",
      base);
  return y + stop_gradient(Broadcasting(miss, {floats, y}, y.dtype()));
}

// By squaring.
Symbol IntegerPower(const Symbol& x, int64_t n) {
  if (n <= 1) return n == 1 ? x : ones_like(x);
  const Symbol even = square(IntegerPower(x, n / 2));
  return n % 2 == 0 ? even : even * x;
}

}  // namespace

Symbol negative(const Operand& x) {
  return OfNumbers("negative", "Negative", "x -> -x", x);
}
Symbol sign(const Operand& x) {
  return OfNumbers("sign", "Sign", "x -> sign(x)", x);
}
Symbol floor(const Operand& x) {
  return OfNumbers("floor", "Floor", "x -> x", x);
}
Symbol ceil(const Operand& x) { return OfNumbers("ceil", "Ceil", "x -> x", x); }
Symbol round(const Operand& x) {
  return OfNumbers("round", "x -> round(x)", "x -> x", x);
}
Symbol square(const Operand& x) {
  return OfNumbers("square", "Sqr", "x -> x * x", x);
}
Symbol relu(const Operand& x) {
  return OfNumbers("relu", "Relu", "x -> max(x, 0)", x);
}
Symbol reciprocal(const Operand& x) {
  return OfFloats("reciprocal", "x -> 1 / x", x);
}
Symbol sqrt(const Operand& x) { return OfFloats("sqrt", "Sqrt", x); }
Symbol cbrt(const Operand& x) { return OfFloats("cbrt", "Cbrt", x); }
Symbol exp(const Operand& x) { return OfFloats("exp", "Exp", x); }
Symbol expm1(const Operand& x) { return OfFloats("expm1", "x -> expm1(x)", x); }
Symbol log(const Operand& x) { return OfFloats("log", "Log", x); }
Symbol log1p(const Operand& x) { return OfFloats("log1p", "Log1p", x); }
Symbol sin(const Operand& x) { return OfFloats("sin", "Sin", x); }
Symbol cos(const Operand& x) { return OfFloats("cos", "Cos", x); }
Symbol tan(const Operand& x) { return OfFloats("tan", "Tan", x); }
Symbol arcsin(const Operand& x) { return OfFloats("arcsin", "Asin", x); }
Symbol arccos(const Operand& x) { return OfFloats("arccos", "Acos", x); }
Symbol arctan(const Operand& x) { return OfFloats("arctan", "Atan", x); }
Symbol sinh(const Operand& x) { return OfFloats("sinh", "Sinh", x); }
Symbol cosh(const Operand& x) { return OfFloats("cosh", "Cosh", x); }
Symbol tanh(const Operand& x) { return OfFloats("tanh", "Tanh", x); }
Symbol erf(const Operand& x) { return OfFloats("erf", "Erf", x); }
Symbol sigmoid(const Operand& x) { return OfFloats("sigmoid", "Sigmoid", x); }
Symbol gelu(const Operand& x) { return OfFloats("gelu", "Gelu", x); }
Symbol silu(const Operand& x) { return OfFloats("silu", "Swish", x); }
Symbol softplus(const Operand& x) {
  return OfFloats("softplus", "Softplus", x);
}

Symbol log2(const Operand& x) { return Logarithm("log2", x, 2); }
Symbol log10(const Operand& x) { return Logarithm("log10", x, 10); }

Symbol abs(const Operand& x) {
  const CallSite site(x, "abs");
  if (IsComplex(x.dtype())) return real(OfFloats("abs", "x -> cabs(x)", x));
  return OfNumbers("abs", "Abs", "x -> abs(x)", x);
}

Symbol conj(const Operand& x) {
  if (!IsComplex(x.dtype())) return x;
  return OfFloats("conj", "Conj", x);
}

Symbol real(const Operand& x) {
  if (!IsComplex(x.dtype())) return x;
  return ComplexPart("real", "Real", x);
}

Symbol imag(const Operand& x) {
  return IsComplex(x.dtype()) ? ComplexPart("imag", "Imag", x) : zeros_like(x);
}

Symbol isnan(const Operand& x) {
  const CallSite site(x, "isnan");
  return not_equal(x, x);
}

Symbol isinf(const Operand& x) {
  const CallSite site(x, "isinf");
  return abs(x) == std::numeric_limits<double>::infinity();
}

Symbol isfinite(const Operand& x) {
  const CallSite site(x, "isfinite");
  return abs(x) < std::numeric_limits<double>::infinity();
}

Symbol logical_not(const Operand& x) {
  const CallSite site(x, "logical_not");
  return Broadcasting("Not", {Converted(x, DType::kBool)}, DType::kBool);
}

Symbol invert(const Operand& x) {
  const CallSite site(x, "invert");
  if (x.dtype() == DType::kBool) return logical_not(x);
  // Back in its own type, since the bits that widening adds are set now.
  return Converted(bitwise_xor(Promoted(x, kNumbers), -1), x.dtype());
}

Symbol stop_gradient(const Operand& x) {
  const CallSite site(x, "stop_gradient");
  return InCommonType("StopGradient", {x}, kAny);
}

Symbol add(const Operand& a, const Operand& b) {
  return Binary("add", "Add", a, b);
}
Symbol subtract(const Operand& a, const Operand& b) {
  return Binary("subtract", "Sub", a, b);
}
Symbol multiply(const Operand& a, const Operand& b) {
  return Binary("multiply", "Mul", a, b);
}
Symbol maximum(const Operand& a, const Operand& b) {
  return Binary("maximum", "Max", a, b);
}
Symbol minimum(const Operand& a, const Operand& b) {
  return Binary("minimum", "Min", a, b);
}
Symbol arctan2(const Operand& a, const Operand& b) {
  return Binary("arctan2", "a, b -> atan2(a, b)", a, b, kFloats);
}

Symbol divide(const Operand& a, const Operand& b) {
  const CallSite site(a, "divide");
  if (IsFloat(CommonType({a, b}))) return Binary("divide", "Div", a, b);
  return divide(Converted(a, DType::kFloat64), Converted(b, DType::kFloat64));
}

// C's remainder has the sign of a, and Python's that of b.
Symbol remainder(const Operand& a, const Operand& b) {
  return Binary(
      "remainder",
      "a, b -> r = fmod(a, b); r != 0 && (r < 0) != (b < 0) ? r + b : r", a, b);
}

Symbol floor_divide(const Operand& a, const Operand& b) {
  const CallSite site(a, "floor_divide");
  return Binary(
      "floor_divide",
      IsFloat(CommonType({a, b}))
          ? "a, b -> r = fmod(a, b); b == 0 ? a / b : round((a - r) / b) - (r "
            "!= 0 && (r < 0) != (b < 0))"
          : "a, b -> r = fmod(a, b); a / b - (r != 0 && (r < 0) != (b < 0))",
      a, b);
}

// Either branch is the whole function, so its derivatives are right at a tie.
Symbol logaddexp(const Operand& a, const Operand& b) {
  return Binary("logaddexp",
                "a, b -> high = a > b ? a : b; low = a > b ? b : a; "
                "a == b && abs(a) == inf ? a : high + log1p(exp(low - high))",
                a, b, kFloats);
}

Symbol power(const Operand& a, const Operand& b) {
  const CallSite site(a, "power");
  const Symbols x = Promoted({a, b}, kNumbers);
  const DType dtype = x[0].dtype();
  if (b.is_constant() && b.rank() == 0 && !IsComplex(b.dtype())) {
    const double n = b.value().Cast(DType::kFloat64).data<double>()[0];
    const bool is_real = IsFloat(dtype) && !IsComplex(dtype);
    if (n == std::floor(n) && n >= 0 && n <= (is_real ? 4 : 1 << 30)) {
      // So the result is weak only if both are.
      const Symbol base = TypeOf(b).is_weak ? x[0] : astype(x[0], dtype);
      return IntegerPower(base, static_cast<int64_t>(n));
    }
    if (!IsFloat(dtype))
      Refuse("an integer cannot be raised to the power {}", n);
  }
  if (IsComplex(dtype))
    return where(x[0] == 0, Converted(x[1] == 0, dtype), exp(x[1] * log(x[0])));
  return Broadcasting(IsFloat(dtype) ? "Pow" : "a, b -> pow(a, b)", x, dtype);
}

Symbol equal(const Operand& a, const Operand& b) {
  const CallSite site(a, "equal");
  if (!IsComplex(CommonType({a, b}))) return Comparison("equal", "EQ", a, b);
  const Symbols x = Promoted({a, b}, kAny);
  return (real(x[0]) == real(x[1])) & (imag(x[0]) == imag(x[1]));
}

Symbol not_equal(const Operand& a, const Operand& b) {
  const CallSite site(a, "not_equal");
  return IsComplex(CommonType({a, b})) ? ~equal(a, b)
                                       : Comparison("not_equal", "NE", a, b);
}

Symbol less(const Operand& a, const Operand& b) {
  return Comparison("less", "LT", a, b);
}
Symbol less_equal(const Operand& a, const Operand& b) {
  return Comparison("less_equal", "LE", a, b);
}
Symbol greater(const Operand& a, const Operand& b) {
  return Comparison("greater", "GT", a, b);
}
Symbol greater_equal(const Operand& a, const Operand& b) {
  return Comparison("greater_equal", "GE", a, b);
}
Symbol logical_and(const Operand& a, const Operand& b) {
  return Logical("logical_and", "And", a, b);
}
Symbol logical_or(const Operand& a, const Operand& b) {
  return Logical("logical_or", "Or", a, b);
}
Symbol logical_xor(const Operand& a, const Operand& b) {
  return Logical("logical_xor", "Xor", a, b);
}
Symbol bitwise_and(const Operand& a, const Operand& b) {
  return Bitwise("bitwise_and", "And", "a, b -> bitand(a, b)", a, b);
}
Symbol bitwise_or(const Operand& a, const Operand& b) {
  return Bitwise("bitwise_or", "Or", "a, b -> bitor(a, b)", a, b);
}
Symbol bitwise_xor(const Operand& a, const Operand& b) {
  return Bitwise("bitwise_xor", "Xor", "a, b -> bitxor(a, b)", a, b);
}

Symbol where(const Operand& condition, const Operand& x, const Operand& y) {
  const CallSite site(condition, "where");
  const Symbols choices = Promoted({x, y}, kAny);
  return Broadcasting(
      "Where", {Converted(condition, DType::kBool), choices[0], choices[1]},
      choices[0].dtype());
}

Symbol clip(const Operand& x, const Symbol& min, const Symbol& max) {
  const CallSite site(x, "clip");
  const Symbol raised = min.empty() ? Symbol(x) : maximum(x, min);
  return max.empty() ? raised : minimum(raised, max);
}

Symbol astype(const Operand& x, DType dtype) {
  const CallSite site(x, "astype");
  SymbolData data = Converted(x, dtype).data();
  data.type.is_weak = false;
  return Symbol(std::make_shared<const SymbolData>(std::move(data)));
}

}  // namespace doppio::math
