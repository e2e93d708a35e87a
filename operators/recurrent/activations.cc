#include "doppio/operators/recurrent/activations.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string_view>

#include "doppio/core/error.h"

namespace doppio::recurrent {
namespace {

struct KnownActivation {
  std::string_view name, formula;
  double (*plain)(double x, double alpha, double beta);
  int parameters = 0;
  std::optional<double> alpha = {}, beta = {};  // Their defaults.
};

constexpr KnownActivation kKnownActivations[] = {
    {"sigmoid", "sigmoid(x)",
     [](double x, double, double) { return 1 / (1 + std::exp(-x)); }},
    {"tanh", "tanh(x)", [](double x, double, double) { return std::tanh(x); }},
    {"relu", "relu(x)", [](double x, double, double) { return x < 0 ? 0 : x; }},
    {"softsign", "x / (1 + abs(x))",
     [](double x, double, double) { return x / (1 + std::abs(x)); }},
    {"softplus", "x > 0 ? x + log1p(exp(-x)) : log1p(exp(x))",
     [](double x, double, double) { return std::log1p(std::exp(x)); }},
    {"leakyrelu", "x < 0 ? alpha * x : x",
     [](double x, double a, double) { return x < 0 ? a * x : x; }, 1, 0.01},
    {"thresholdedrelu", "x <= alpha ? 0 : x",
     [](double x, double a, double) { return x <= a ? 0 : x; }, 1, 1},
    {"elu", "x < 0 ? alpha * expm1(x) : x",
     [](double x, double a, double) { return x < 0 ? a * std::expm1(x) : x; },
     1, 1},
    {"hardsigmoid", "y = alpha * x + beta; y < 0 ? 0 : y > 1 ? 1 : y",
     [](double x, double a, double b) { return std::clamp(a * x + b, 0., 1.); },
     2, 0.2, 0.5},
    {"affine", "alpha * x + beta",
     [](double x, double a, double b) { return a * x + b; }, 2},
    {"scaledtanh", "alpha * tanh(beta * x)",
     [](double x, double a, double b) { return a * std::tanh(b * x); }, 2},
};

// Hands out the numbers of one list in turn.
struct ParameterList {
  double Next(std::string_view activation, std::optional<double> otherwise) {
    if (used < values.size()) return values[used++];
    DOPPIO_ENFORCE(otherwise, "the activation {} needs a number in {}",
                   activation, name);
    return *otherwise;
  }
  void EnforceUsedUp() const {
    DOPPIO_ENFORCE(used == values.size(),
                   "{} has {} numbers, but the activations take {}", name,
                   values.size(), used);
  }

  std::string_view name;
  const std::vector<double>& values;
  size_t used = 0;
};

}  // namespace

std::vector<CellActivation> ParseActivations(
    const std::vector<std::string>& names, const std::vector<double>& alphas,
    const std::vector<double>& betas) {
  ParameterList alpha_list{"activation_alpha", alphas},
      beta_list{"activation_beta", betas};
  std::vector<CellActivation> parsed;
  for (const std::string& name : names) {
    const auto* known =
        std::ranges::find(kKnownActivations, name, &KnownActivation::name);
    DOPPIO_ENFORCE(known != std::end(kKnownActivations),
                   "the activation \"{}\" is not supported", name);
    const double alpha =
        known->parameters > 0 ? alpha_list.Next(name, known->alpha) : 0;
    const double beta =
        known->parameters > 1 ? beta_list.Next(name, known->beta) : 0;
    parsed.push_back({fmt::format("x -> alpha = {}; beta = {}; {}", alpha, beta,
                                  known->formula),
                      [=](double x) { return known->plain(x, alpha, beta); }});
  }
  alpha_list.EnforceUsedUp();
  beta_list.EnforceUsedUp();
  return parsed;
}

}  // namespace doppio::recurrent
