#include "doppio/workspace/check/jacobian_check.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "doppio/core/error.h"

namespace doppio::check {
namespace {

// The whole Jacobian is compared for inputs and outputs of up to so many reals.
constexpr size_t kMostInputs = 40, kMostOutputs = 80;
constexpr int kProjections = 3;
// Noise and kinks that fool one step do not fool all of these; a wrong gradient
// is wrong at each. The shorter one has more rounding, which is kept small so
// that it excuses no error in a tiny gradient.
constexpr double kSecondOpinions[] = {0.53, 4.7};

double Dot(const std::vector<Reals>& gradients, const Moves& moves) {
  double sum = 0;
  for (const auto& [input, b] : moves) {
    const Reals& a = gradients[input];
    for (size_t i = 0; i < a.size(); ++i) {
      if (a[i] != 0 && b[i] != 0) sum += a[i] * b[i];  // Inf may be left alone.
    }
  }
  return sum;
}

// The finite values that occur more than once, in ascending order.
Reals Repeated(Reals all) {
  std::erase_if(all, [](double x) { return !std::isfinite(x); });
  std::ranges::sort(all);
  Reals repeated;
  for (size_t i = 1; i < all.size(); ++i) {
    if (all[i] == all[i - 1] &&
        (repeated.empty() || repeated.back() != all[i])) {
      repeated.push_back(all[i]);
    }
  }
  return repeated;
}

}  // namespace

JacobianCheck::JacobianCheck(const Subject& subject,
                             const Derivative& derivative,
                             const Subject& backward, Random random)
    : subject_(subject),
      derivative_(derivative),
      backward_(backward),
      run_backward_(Runner(backward)),
      differences_(subject, derivative.of),
      random_(random) {}

int64_t JacobianCheck::Check(const std::vector<size_t>& variables) {
  coordinates_ = {};
  Reals& steps = coordinates_.steps;
  for (const size_t variable : variables) {
    const Tensor& input = subject_.inputs[InputOf(variable)];
    std::vector<int64_t> own(input.size() * PartsOf(input.dtype()));
    std::iota(own.begin(), own.end(), std::ssize(steps));
    steps.insert(steps.end(), own.size(), differences_.Unit(InputOf(variable)));
    coordinates_.inputs.push_back({variable, std::move(own)});
  }
  int64_t smooth = 0;
  if (steps.size() <= kMostInputs && differences_.size() <= kMostOutputs) {
    for (size_t i = 0; i < steps.size(); ++i) smooth += CheckColumn(i);
  }
  const int projections = smooth > 0 ? 1 : kProjections;
  for (int i = 0; i < projections; ++i) {
    const Random random = random_.Fork(variables[0]).Fork(i);
    smooth += CheckProjection(RandomDirection(random.Fork(0)),
                              RandomWeights(differences_.size(), random));
  }
  return smooth;
}

int64_t JacobianCheck::CheckTies() {
  Reals all;
  for (const Variable& variable : derivative_.wrt) {
    const Reals reals = ToReals(subject_.inputs[variable.input]);
    all.insert(all.end(), reals.begin(), reals.end());
  }
  const Reals values = Repeated(std::move(all));
  if (values.empty()) return 0;
  const auto find = [&](double x) -> int64_t {
    const auto at = std::ranges::lower_bound(values, x);
    return at != values.end() && *at == x ? at - values.begin() : -1;
  };
  coordinates_ = {.steps = Reals(values.size(), 1), .tied = true};
  for (size_t variable = 0; variable < derivative_.wrt.size(); ++variable) {
    std::vector<int64_t> own;
    for (const double x : ToReals(subject_.inputs[InputOf(variable)])) {
      own.push_back(find(x));
      if (own.back() < 0) continue;
      double& step = coordinates_.steps[own.back()];
      step = std::min(step, differences_.Unit(InputOf(variable)));
    }
    coordinates_.inputs.push_back({variable, std::move(own)});
  }
  const Random random = random_.Fork(derivative_.wrt.size());
  const Reals weights = RandomWeights(differences_.size(), random);
  Reals direction = RandomDirection(random.Fork(0));
  int64_t smooth = CheckProjection(direction, weights);
  // Zeros often sit on a kink of their own, as before a Relu.
  if (const int64_t zero = find(0); zero >= 0 && values.size() > 1) {
    direction[zero] = 0;
    smooth += CheckProjection(direction, weights);
  }
  return smooth;
}

bool JacobianCheck::Projection::wrong() const {
  return smooth && !(std::abs(backward - differences) <= tolerance);
}

std::string JacobianCheck::InputName(size_t coordinate) const {
  for (auto input = coordinates_.inputs.begin();; ++input) {
    const auto at =
        std::ranges::find(input->of_real, static_cast<int64_t>(coordinate));
    if (at == input->of_real.end()) continue;
    const size_t i = InputOf(input->variable);
    return ElementName(subject_.input_names[i], subject_.inputs[i].type(),
                       at - input->of_real.begin()) +
           (coordinates_.tied ? " and the elements that tie with it" : "");
  }
}

std::string JacobianCheck::OutputName(int64_t j) const {
  for (size_t k = 0;; ++k) {
    const Tensor& seed = backward_.inputs[subject_.inputs.size() + k];
    const int64_t count = seed.size() * PartsOf(seed.dtype());
    if (j < count) {
      return ElementName(subject_.output_names[derivative_.of[k]], seed.type(),
                         j);
    }
    j -= count;
  }
}

Moves JacobianCheck::MovesOf(const Reals& direction) const {
  Moves moves;
  for (const auto& [variable, of_real] : coordinates_.inputs) {
    Reals own(of_real.size());
    for (size_t i = 0; i < own.size(); ++i) {
      if (of_real[i] >= 0) own[i] = direction[of_real[i]];
    }
    if (derivative_.wrt[variable].hermitian) {
      MakeHermitian(subject_.inputs[InputOf(variable)].type(), own);
    }
    if (std::ranges::count(own, 0.0) == std::ssize(own)) continue;
    moves.push_back({InputOf(variable), std::move(own)});
  }
  return moves;
}

Reals JacobianCheck::RandomDirection(Random random) const {
  const Reals& steps = coordinates_.steps;
  const double longest = std::ranges::max(steps);
  Reals direction = RandomWeights(std::ssize(steps), random);
  for (size_t i = 0; i < steps.size(); ++i) direction[i] *= steps[i] / longest;
  return direction;
}

std::vector<Reals> JacobianCheck::Gradients(const Reals& weights) {
  Tensors inputs = backward_.inputs;
  auto next = weights.begin();
  for (size_t i = subject_.inputs.size(); i < inputs.size(); ++i) {
    const auto end = next + inputs[i].size() * PartsOf(inputs[i].dtype());
    inputs[i] = FromReals(inputs[i].type(), Reals(next, end));
    next = end;
  }
  const Tensors results = run_backward_(inputs);
  std::vector<Reals> gradients(subject_.inputs.size());
  for (size_t k = 0; k < results.size(); ++k) {
    gradients[InputOf(k)] = ToReals(results[k]);
  }
  return gradients;
}

const std::vector<Reals>& JacobianCheck::Row(size_t j) {
  while (rows_.size() <= j) {
    Reals weights(differences_.size());
    weights[rows_.size()] = 1;
    rows_.push_back(Gradients(weights));
  }
  return rows_[j];
}

int64_t JacobianCheck::CheckColumn(size_t i) {
  Reals direction(coordinates_.steps.size());
  direction[i] = 1;
  const Moves moves = MovesOf(direction);
  if (moves.empty()) return 0;
  const auto slopes = differences_.Along(moves, 1);
  const int64_t smooth = std::ranges::count(slopes, true, &Slope::smooth);
  for (size_t j = 0; j < slopes.size(); ++j) {
    const double entry = Dot(Row(j), moves);
    // At a singularity, the zeros of other rows are multiplied by infinity.
    if (!std::isfinite(entry) && smooth < std::ssize(slopes)) continue;
    const auto rejects = [&](const Slope& slope) {
      return std::isfinite(slope.high - slope.low) &&
             !(entry >= slope.low && entry <= slope.high);
    };
    const Slope& slope = slopes[j];
    if (!rejects(slope) ||
        !std::ranges::all_of(kSecondOpinions, [&](double stretch) {
          return rejects(differences_.Along(moves, stretch)[j]);
        })) {
      continue;
    }
    Fail("d {} / d {} is {:.10g}, but {}", OutputName(static_cast<int64_t>(j)),
         InputName(i), entry,
         slope.smooth
             ? fmt::format("differences give {:.10g} (tolerance {:.2g})",
                           slope.central, (slope.high - slope.low) / 2)
             : fmt::format("the two sides of a kink bound it by [{:.6g}, "
                           "{:.6g}]",
                           slope.low, slope.high));
  }
  return smooth;
}

// weights . J . direction, without the outputs that are not smooth along it.
JacobianCheck::Projection JacobianCheck::Project(const Reals& direction,
                                                 Reals weights,
                                                 double stretch) {
  const Moves moves = MovesOf(direction);
  if (moves.empty()) return {};
  const auto slopes = differences_.Along(moves, stretch);
  Projection result;
  bool masked = false;
  double variance = 0;
  for (size_t j = 0; j < slopes.size(); ++j) {
    if (!slopes[j].smooth) {
      weights[j] = 0;
      masked = true;
      continue;
    }
    result.smooth = true;
    result.differences += weights[j] * slopes[j].central;
    variance += std::pow(weights[j] * slopes[j].error, 2);
  }
  if (!result.smooth) return result;
  // The weights' signs are random, so that errors add as squares do.
  result.tolerance = 4 * std::sqrt(variance);
  result.backward = Dot(Gradients(weights), moves);
  if (masked && !std::isfinite(result.backward)) result.smooth = false;
  return result;
}

int64_t JacobianCheck::CheckProjection(const Reals& direction,
                                       const Reals& weights) {
  // A sum over many kinks is smooth only for a shorter step.
  double stretch = 1;
  Projection result = Project(direction, weights, stretch);
  while (!result.smooth && stretch > 1e-4) {
    result = Project(direction, weights, stretch /= 32);
  }
  if (!result.wrong() ||
      !std::ranges::all_of(kSecondOpinions, [&](double other) {
        const Projection again = Project(direction, weights, stretch * other);
        return again.wrong() || !again.smooth;
      })) {
    return result.smooth;
  }
  // Halves the direction until one element is left to blame.
  size_t begin = 0, end = direction.size();
  while (end - begin > 1) {
    const size_t middle = (begin + end) / 2, before = end - begin;
    for (const auto& [from, to] : {std::pair(begin, middle), {middle, end}}) {
      Reals half(direction.size());
      for (size_t i = from; i < to; ++i) {
        half[i] = to - from == 1 ? 1 : direction[i];
      }
      const Projection part = Project(half, weights, stretch);
      if (!part.wrong()) continue;
      result = part, begin = from, end = to;
      break;
    }
    if (end - begin == before) break;
  }
  Fail(
      "for random output gradients, the gradient {} is {:.10g}, but "
      "differences give {:.10g} (tolerance {:.2g})",
      end - begin == 1    ? "of " + InputName(begin)
      : coordinates_.tied ? "along a direction that keeps all ties"
                          : fmt::format("along a direction from {} to {}",
                                        InputName(begin), InputName(end - 1)),
      result.backward, result.differences, result.tolerance);
}

}  // namespace doppio::check
