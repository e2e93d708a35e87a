// Activation functions. All keep a NaN.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "doppio/operators/elementwise/unary.h"

namespace doppio::elementwise {
namespace {

double Softplus(double x) { return x > 40 ? x : std::log1p(std::exp(x)); }

double Gelu(Point a) {
  const double x = a.x;
  if (a.p == 0) return x * std::erfc(-x / std::numbers::sqrt2) / 2;
  return x *
         (1 + std::tanh(std::sqrt(2 / std::numbers::pi) *
                        (x + 0.044715 * x * x * x))) /
         2;
}

// Softplus takes `X > 0 ? -X : X` for -abs(X), which keeps its slope right at
// 0.
// clang-format off
constexpr UnaryFunction kActivations[] = {
    {"Relu", "max(X, 0).", "relu(X)",
     [](Point a) { return std::max(a.x, 0.0); }, "Y, dY -> Y > 0 ? dY : 0"},
    {"Sigmoid", "1 / (1 + exp(-X)).", "sigmoid(X)",
     [](Point a) { return 1 / (1 + std::exp(-a.x)); },
     "Y, dY -> dY * Y * (1 - Y)"},
    {"Tanh", "The hyperbolic tangent.", "tanh(X)",
     [](Point a) { return std::tanh(a.x); }, "Y, dY -> dY * (1 - Y * Y)"},
    {"ReluN", "min(max(X, 0), n).", "min(relu(X), n)",
     [](Point a) { return std::min(std::max(a.x, 0.0), a.p); },
     "Y, dY -> Y > 0 && Y < n ? dY : 0", {{{"n", "The ceiling.", 6, 0.75}}}},
    {"LeakyRelu", "X where it is positive, and else alpha * X.",
     "X > 0 ? X : alpha * X", [](Point a) { return a.x * (a.x < 0 ? a.p : 1); },
     "Y, dY -> Y > 0 ? dY : alpha * dY",
     {{{"alpha", "The slope below 0.", 0.01, 0.5}}}, true},
    {"ThresholdedRelu", "X where it is above alpha, and else 0.",
     "X <= alpha ? 0 : X", [](Point a) { return a.x <= a.p ? 0 : a.x; },
     "Y, dY -> Y > 0 ? dY : 0", {{{"alpha", "The threshold.", 1, 0.25}}}, true},
    {"Elu", "X where it is positive, and else alpha * (exp(X) - 1).",
     "X > 0 ? X : alpha * expm1(X)",
     [](Point a) { return a.x > 0 ? a.x : a.p * (std::exp(a.x) - 1); },
     "Y, dY -> Y > 0 ? dY : dY * (Y + alpha)",
     {{{"alpha", "The depth below 0.", 1, 0.5}}}, true},
    {"Selu", "scale * Elu(X).", "scale * (X > 0 ? X : alpha * expm1(X))",
     [](Point a) { return a.q * (a.x > 0 ? a.x : a.p * (std::exp(a.x) - 1)); },
     "Y, dY -> dY * (Y > 0 ? scale : Y + scale * alpha)",
     {{{"alpha", "As in Elu.", 1.6732632423543772, 0.5},
       {"scale", "The factor.", 1.0507009873554805, 2}}}, true},
    {"HardSigmoid", "alpha * X + beta, clipped to [0, 1].",
     "min(relu(alpha * X + beta), 1)",
     [](Point a) { return std::clamp(a.p * a.x + a.q, 0.0, 1.0); },
     "Y, dY -> Y > 0 && Y < 1 ? alpha * dY : 0",
     {{{"alpha", "The slope.", 0.2, -0.75}, {"beta", "The value at 0.", 0.5, 0.25}}}},
    {"Softsign", "X / (1 + |X|).", "X / (1 + abs(X))",
     [](Point a) { return a.x / (1 + std::abs(a.x)); },
     "X, dY -> dY / pow(1 + abs(X), 2)"},
    {"Softplus", "log(1 + exp(X)).", "relu(X) + log1p(exp(X > 0 ? -X : X))",
     [](Point a) { return Softplus(a.x); }, "Y, dY -> -dY * expm1(-Y)"},
    {"Swish", "X * Sigmoid(X).", "X * sigmoid(X)",
     [](Point a) { return a.x / (1 + std::exp(-a.x)); },
     "X, Y, dY -> s = sigmoid(X); dY * (s + Y * (1 - s))"},
    {"Mish", "X * Tanh(Softplus(X)).",
     "X * tanh(relu(X) + log1p(exp(X > 0 ? -X : X)))",
     [](Point a) { return a.x * std::tanh(Softplus(a.x)); },
     "X, Y, dY -> t = tanh(relu(X) + log1p(exp(X > 0 ? -X : X)));"
     "dY * (t + X * sigmoid(X) * (1 - t * t))"},
    {"Gelu", "X times the standard normal distribution function at X.",
     "X * (fast_gelu ? sigmoid(X * (1.5957691216057308 + 0.07135481627260025 * X * X))"
     "               : 0.5 * (1 + erf(0.7071067811865476 * X)))", Gelu,
     "dY, X -> u = 0.07135481627260025 * X * X;"
     "s = sigmoid(X * (1.5957691216057308 + u));"
     "dY * (fast_gelu ? s + X * s * (1 - s) * (1.5957691216057308 + 3 * u)"
     "                : 0.5 + 0.5 * erf(0.7071067811865476 * X) +"
     "                  0.3989422804014327 * X * exp(-0.5 * X * X))",
     {{{"fast_gelu", "1 for the approximation by tanh.", 0, 1}}}},
};
// clang-format on

}  // namespace

void RegisterActivations(Registry& r) {
  for (const UnaryFunction& function : kActivations) RegisterUnary(r, function);
}

}  // namespace doppio::elementwise
