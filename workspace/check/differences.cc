#include "doppio/workspace/check/differences.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "doppio/core/error.h"

namespace doppio::check {

Differences::Differences(const Subject& subject, std::vector<size_t> outputs)
    : subject_(subject),
      outputs_(std::move(outputs)),
      run_(Runner(subject)),
      inputs_(subject.inputs) {
  for (const Tensor& input : inputs_) {
    const double size = TypicalSize(ToReals(input));
    input_sizes_.push_back(size > 0 ? size : 1);
    epsilon_ = std::max(epsilon_, EpsilonOf(input.dtype()));
  }
  const double input_size = TypicalSize(inputs_);
  const Tensors results = run_(inputs_);
  for (const size_t i : outputs_) {
    epsilon_ = std::max(epsilon_, EpsilonOf(results[i].dtype()));
    const Reals reals = ToReals(results[i]);
    const double size = TypicalSize(reals) + input_size;
    for (const double y : reals) {
      centre_.push_back(y);
      terms_.push_back(std::abs(y) + size);
    }
  }
}

Reals Differences::Evaluate() {
  Reals all;
  try {
    const Tensors results = run_(inputs_);
    for (const size_t i : outputs_) {
      const Reals reals = ToReals(results[i]);
      all.insert(all.end(), reals.begin(), reals.end());
    }
  } catch (const Error&) {
    all.clear();  // The point is outside the domain.
  }
  if (all.size() != size()) {
    all.assign(size(), std::numeric_limits<double>::quiet_NaN());
  }
  return all;
}

std::vector<Slope> Differences::Along(const Moves& moves, double stretch) {
  // Rounding costs epsilon / h and truncation h^2, of which a smooth function
  // has little: 1.2e-4 in float64.
  const double share = std::sqrt(std::sqrt(epsilon_));
  double input_size = 0, unit = 0;
  for (const Move& move : moves) {
    input_size = std::max(input_size, input_sizes_[move.input]);
    unit = std::max(unit, Unit(move.input));
  }
  const double h = share * stretch * unit;
  const auto at = [&](double step) {
    for (const auto& [input, direction] : moves) {
      const Tensor& original = subject_.inputs[input];
      Reals x = ToReals(original);
      for (size_t i = 0; i < x.size(); ++i) x[i] += step * direction[i];
      inputs_[input] = FromReals(original.type(), x);
    }
    Reals rise = Evaluate();
    for (size_t j = 0; j < size(); ++j) rise[j] = (rise[j] - centre_[j]) / h;
    return rise;
  };
  const Reals l2 = at(-2 * h), l1 = at(-h), r1 = at(h), r2 = at(2 * h);
  for (const Move& move : moves)
    inputs_[move.input] = subject_.inputs[move.input];

  std::vector<Slope> slopes(size());
  Reals centrals(size());
  for (size_t j = 0; j < size(); ++j) {
    centrals[j] = (8 * (r1[j] - l1[j]) - (r2[j] - l2[j])) / 12;
  }
  const double typical = TypicalSize(centrals);
  for (size_t j = 0; j < size(); ++j) {
    const double right = 2 * r1[j] - r2[j] / 2, left = l2[j] / 2 - 2 * l1[j];
    // The third difference is h^2 f''' where all is smooth, 0 right at a kink,
    // and large if a kink is near or there is a jump.
    const double third = std::abs((r2[j] - l2[j]) / 2 - (r1[j] - l1[j]));
    const double rounding =
        epsilon_ * (8 * terms_[j] / h + 64 * std::abs(centrals[j]) +
                    std::abs(centrals[j]) * input_size / h);
    const double slack = 4 * third + rounding;
    const double bend = third + std::abs(right - left);
    // Judged by the element's own slope where another one may be a jump's.
    const double scale = std::abs(centrals[j]) + std::min(typical, terms_[j]);
    slopes[j] = {centrals[j], 2 * bend + rounding,
                 std::min(left, right) - slack, std::max(left, right) + slack,
                 std::isfinite(slack) && bend <= share * scale + rounding};
  }
  return slopes;
}

}  // namespace doppio::check
