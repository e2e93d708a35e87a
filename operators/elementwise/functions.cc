// The mathematical functions of one tensor.

#include <algorithm>
#include <cmath>
#include <limits>

#include "doppio/operators/elementwise/unary.h"

namespace doppio::elementwise {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// clang-format off
constexpr UnaryFunction kFunctions[] = {
    {.name = "Negative", .doc = "-X.", .formula = "-X",
     .reference = [](Point a) { return -a.x; },
     .complex_reference = [](Complex128 x, double) { return -x; }},
    {.name = "Scale", .doc = "scale * X.", .formula = "scale * X",
     .reference = [](Point a) { return a.p * a.x; },
     .parameters = {{{"scale", "The factor.", 1, -2.5}}},
     .complex_reference = [](Complex128 x, double p) { return p * x; }},
    {.name = "Conj", .doc = "The complex conjugate; real numbers cost nothing.",
     .formula = "conj(X)", .reference = [](Point a) { return a.x; },
     .complex_reference = [](Complex128 x, double) { return std::conj(x); }},
    {.name = "Sqr", .doc = "X * X.", .formula = "X * X",
     .reference = [](Point a) { return a.x * a.x; },
     .complex_reference = [](Complex128 x, double) { return x * x; }},
    {.name = "Exp", .doc = "e to the X. Subnormal results are 0.",
     .formula = "exp(X)", .reference = [](Point a) { return std::exp(a.x); },
     .complex_reference = [](Complex128 x, double) { return std::exp(x); }},
    {.name = "Log", .doc = "The natural logarithm.", .formula = "log(X)",
     .reference = [](Point a) { return std::log(a.x); }, .low = 0.1, .high = 9,
     .complex_reference = [](Complex128 x, double) { return std::log(x); }},
    {.name = "Sqrt", .doc = "The square root.", .formula = "sqrt(X)",
     .reference = [](Point a) { return std::sqrt(a.x); }, .low = 0.1, .high = 9,
     .complex_reference = [](Complex128 x, double) { return std::sqrt(x); }},
    {.name = "Log1p", .doc = "log(1 + X), accurate near 0.",
     .formula = "log1p(X)", .reference = [](Point a) { return std::log1p(a.x); },
     .gradient = "X, dY -> dY / (1 + X)", .low = -0.9, .high = 3},
    {.name = "Rsqrt", .doc = "1 / sqrt(X).", .formula = "1 / sqrt(X)",
     .reference = [](Point a) { return std::pow(a.x, -0.5); },
     .gradient = "dY, Y -> -0.5 * dY * Y * Y * Y", .low = 0.1, .high = 9},
    {.name = "Reciprocal", .doc = "1 / X.", .formula = "1 / X",
     .reference = [](Point a) { return 1 / a.x; },
     .gradient = "Y, dY -> -dY * Y * Y", .low = -4, .high = -0.2},
    {.name = "Cube", .doc = "X * X * X.", .formula = "X * X * X",
     .reference = [](Point a) { return std::pow(a.x, 3); },
     .gradient = "dY, X -> 3 * dY * X * X"},
    {.name = "Cbrt", .doc = "The cube root.", .formula = "cbrt(X)",
     .reference = [](Point a) { return -std::pow(-a.x, 1.0 / 3); },
     .gradient = "dY, Y -> dY / (3 * Y * Y)", .low = -9, .high = -0.1},
    {"Abs", "The absolute value.", "abs(X)",
     [](Point a) { return std::abs(a.x); }, "X, dY -> dY * sign(X)"},
    {"Sign", "-1, 0 or 1.", "sign(X)",
     [](Point a) { return a.x > 0 ? 1 : a.x < 0 ? -1 : a.x; }},
    {"Floor", "Rounds down.", "floor(X)",
     [](Point a) { return std::floor(a.x); }},
    {"Ceil", "Rounds up.", "ceil(X)", [](Point a) { return std::ceil(a.x); }},
    {"Sin", "The sine.", "sin(X)", [](Point a) { return std::sin(a.x); },
     "X, dY -> dY * cos(X)"},
    {"Cos", "The cosine.", "cos(X)", [](Point a) { return std::cos(a.x); },
     "X, dY -> -dY * sin(X)"},
    {.name = "Tan", .doc = "The tangent.", .formula = "tan(X)",
     .reference = [](Point a) { return std::sin(a.x) / std::cos(a.x); },
     .gradient = "X, dY -> dY / pow(cos(X), 2)", .low = -1.4, .high = 1.4},
    {.name = "Asin", .doc = "The inverse sine.", .formula = "asin(X)",
     .reference = [](Point a) { return std::asin(a.x); },
     .gradient = "X, dY -> dY / sqrt(1 - X * X)", .low = -0.95, .high = 0.95},
    {.name = "Acos", .doc = "The inverse cosine.", .formula = "acos(X)",
     .reference = [](Point a) { return std::acos(a.x); },
     .gradient = "X, dY -> -dY / sqrt(1 - X * X)", .low = -0.95, .high = 0.95},
    {"Atan", "The inverse tangent.", "atan(X)",
     [](Point a) { return std::atan(a.x); }, "X, dY -> dY / (1 + X * X)"},
    {"Sinh", "The hyperbolic sine.", "sinh(X)",
     [](Point a) { return std::sinh(a.x); }, "dY, X -> dY * cosh(X)"},
    {"Cosh", "The hyperbolic cosine.", "cosh(X)",
     [](Point a) { return std::cosh(a.x); }, "dY, X -> dY * sinh(X)"},
    {"Erf", "The error function.", "erf(X)",
     [](Point a) { return std::erf(a.x); },
     "X, dY -> 1.1283791670955126 * dY * exp(-X * X)"},
    {"Clip", "X, but at least `min` and at most `max`.", "min(max(X, min), max)",
     [](Point a) { return std::min(std::max(a.x, a.p), a.q); },
     "Y, dY -> Y > min && Y < max ? dY : 0",
     {{{"min", "The lower bound.", -kInfinity, -0.5},
       {"max", "The upper bound.", kInfinity, 0.75}}}},
    {.name = "Logit", .doc = "log(P / (1 - P)), for X clipped to [eps, 1 - eps].",
     .formula = "p = min(max(X, eps), 1 - eps); log(p / (1 - p))",
     .reference = [](Point a) { return -std::log(1 / std::clamp(a.x, a.p, 1 - a.p) - 1); },
     .gradient = "X, dY -> X < eps || X > 1 - eps ? 0 : dY / (X * (1 - X))",
     .parameters = {{{"eps", "The margin.", 1e-6, 0.125}}}, .low = 0.02, .high = 0.98},
    {.name = "ReplaceNaN", .doc = "X, with `value` in place of NaN.",
     .formula = "X != X ? value : X",
     .reference = [](Point a) { return std::isnan(a.x) ? a.p : a.x; },
     .parameters = {{{"value", "The replacement.", 0, 7}}}},
};
// clang-format on

}  // namespace

void RegisterFunctions(Registry& r) {
  for (const UnaryFunction& function : kFunctions) RegisterUnary(r, function);
}

}  // namespace doppio::elementwise
