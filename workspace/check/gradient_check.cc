// First and second derivatives against differences, and float32 against
// float64.

#include <algorithm>
#include <cmath>

#include "doppio/core/error.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/check/backward_subject.h"
#include "doppio/workspace/check/differences.h"
#include "doppio/workspace/check/trial.h"

namespace doppio::check {
namespace {

// The whole Jacobian is compared for inputs and outputs of up to so many reals.
constexpr size_t kMostInputs = 40, kMostOutputs = 80;
constexpr int kProjections = 3;
// Noise and kinks that fool one step do not fool all of these; a wrong gradient
// is wrong at each. The shorter one has more rounding, which is kept small so
// that it excuses no error in a tiny gradient.
constexpr double kSecondOpinions[] = {0.53, 4.7};

double Dot(const Reals& a, const Reals& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] != 0 && b[i] != 0) sum += a[i] * b[i];  // Inf may be left alone.
  }
  return sum;
}

// Mirrors the lower triangles, which alone count.
void MakeHermitian(const TensorType& type, Reals& a) {
  const int64_t n = type.shape[-1], parts = PartsOf(type.dtype);
  for (int64_t k = 0; k < type.shape.size(); ++k) {
    const int64_t i = k / n % n, j = k % n, mirror = k + (j - i) * (n - 1);
    if (j > i) a[k * parts] = a[mirror * parts];
    if (j >= i && parts == 2) a[2 * k + 1] = j > i ? -a[2 * mirror + 1] : 0;
  }
}

class JacobianCheck {
 public:
  JacobianCheck(const Subject& subject, const Derivative& derivative,
                const Subject& backward, Random random)
      : subject_(subject),
        derivative_(derivative),
        backward_(backward),
        run_backward_(Runner(backward)),
        differences_(subject, derivative.of),
        random_(random) {}

  // Returns the number of smooth comparisons for one of derivative.wrt.
  int64_t Check(size_t variable) {
    variable_ = variable;
    const size_t count = input().size() * PartsOf(input().dtype());
    int64_t smooth = 0;
    if (count <= kMostInputs && differences_.size() <= kMostOutputs) {
      for (size_t i = 0; i < count; ++i) smooth += CheckColumn(count, i);
    }
    const int projections = smooth > 0 ? 1 : kProjections;
    for (int i = 0; i < projections; ++i) {
      const Random random = random_.Fork(variable).Fork(i);
      smooth += CheckProjection(RandomWeights(count, random.Fork(0)),
                                RandomWeights(differences_.size(), random));
    }
    return smooth;
  }

 private:
  struct Projection {
    bool smooth = false;
    double backward = 0, differences = 0, tolerance = 0;

    bool wrong() const {
      return smooth && !(std::abs(backward - differences) <= tolerance);
    }
  };

  size_t index() const { return derivative_.wrt[variable_].input; }
  const Tensor& input() const { return subject_.inputs[index()]; }
  std::string InputName(size_t i) const {
    return ElementName(subject_.input_names[index()], input().type(),
                       static_cast<int64_t>(i));
  }
  std::string OutputName(int64_t j) const {
    for (size_t k = 0;; ++k) {
      const Tensor& seed = backward_.inputs[subject_.inputs.size() + k];
      const int64_t count = seed.size() * PartsOf(seed.dtype());
      if (j < count) {
        return ElementName(subject_.output_names[derivative_.of[k]],
                           seed.type(), j);
      }
      j -= count;
    }
  }

  Reals Allowed(Reals direction) const {
    if (derivative_.wrt[variable_].hermitian) {
      MakeHermitian(input().type(), direction);
    }
    return direction;
  }

  // The gradients of all variables, given those of the outputs end to end.
  std::vector<Reals> Gradients(const Reals& weights) {
    Tensors inputs = backward_.inputs;
    auto next = weights.begin();
    for (size_t i = subject_.inputs.size(); i < inputs.size(); ++i) {
      const auto end = next + inputs[i].size() * PartsOf(inputs[i].dtype());
      inputs[i] = FromReals(inputs[i].type(), Reals(next, end));
      next = end;
    }
    std::vector<Reals> gradients;
    for (const Tensor& gradient : run_backward_(inputs)) {
      gradients.push_back(ToReals(gradient));
    }
    return gradients;
  }

  const Reals& Row(size_t j) {
    while (rows_.size() <= j) {
      Reals weights(differences_.size());
      weights[rows_.size()] = 1;
      rows_.push_back(Gradients(weights));
    }
    return rows_[j][variable_];
  }

  int64_t CheckColumn(size_t count, size_t i) {
    Reals direction(count);
    direction[i] = 1;
    direction = Allowed(direction);
    if (direction[i] == 0) return 0;
    const auto slopes = differences_.Along(index(), direction, 1);
    const int64_t smooth = std::ranges::count(slopes, true, &Slope::smooth);
    for (size_t j = 0; j < slopes.size(); ++j) {
      const double entry = Dot(Row(j), direction);
      // At a singularity, the zeros of other rows are multiplied by infinity.
      if (!std::isfinite(entry) && smooth < std::ssize(slopes)) continue;
      const auto rejects = [&](const Slope& slope) {
        return std::isfinite(slope.high - slope.low) &&
               !(entry >= slope.low && entry <= slope.high);
      };
      const Slope& slope = slopes[j];
      if (!rejects(slope) ||
          !std::ranges::all_of(kSecondOpinions, [&](double stretch) {
            return rejects(differences_.Along(index(), direction, stretch)[j]);
          })) {
        continue;
      }
      Fail("d {} / d {} is {:.10g}, but {}",
           OutputName(static_cast<int64_t>(j)), InputName(i), entry,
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
  Projection Project(const Reals& unconstrained, Reals weights,
                     double stretch) {
    const Reals direction = Allowed(unconstrained);
    const auto slopes = differences_.Along(index(), direction, stretch);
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
    result.backward = Dot(Gradients(weights)[variable_], direction);
    if (masked && !std::isfinite(result.backward)) result.smooth = false;
    return result;
  }

  int64_t CheckProjection(Reals direction, const Reals& weights) {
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
        end - begin == 1 ? "of " + InputName(begin)
                         : fmt::format("along a direction from {} to {}",
                                       InputName(begin), InputName(end - 1)),
        result.backward, result.differences, result.tolerance);
  }

  const Subject& subject_;
  const Derivative& derivative_;
  const Subject& backward_;
  Function run_backward_;
  Differences differences_;
  Random random_;
  size_t variable_ = 0;
  std::vector<std::vector<Reals>> rows_;  // By output real, then by variable.
};

// A rule may take another path when less is wanted, or less arrives.
void ExpectPartsAgree(const Subject& subject, const Tensors& outputs,
                      const Derivative& derivative, const Subject& backward,
                      const Tensors& gradients, Random random) {
  const size_t inputs = derivative.wrt.size(), seeds = derivative.of.size();
  for (size_t k = 0; k < inputs && inputs > 1; ++k) {
    const Subject alone = Backward(
        subject, outputs, {derivative.of, {derivative.wrt[k]}}, random);
    InContext("wanted alone", [&] {
      ComparerOf(backward).ExpectOutput(k, Run(alone)[0], gradients[k],
                                        "the whole backward pass");
    });
  }
  for (size_t k = 0; k < seeds && seeds > 1; ++k) {
    Subject zeroed = backward;
    for (size_t other = 0; other < seeds; ++other) {
      Tensor& seed = zeroed.inputs[subject.inputs.size() + other];
      if (other != k) seed = Tensor::Zeros(seed.dtype(), seed.shape());
    }
    const Subject alone = Backward(
        subject, outputs, {{derivative.of[k]}, derivative.wrt}, random);
    InContext("from " + subject.output_names[derivative.of[k]] + " alone", [&] {
      ComparerOf(zeroed).Expect(Run(alone), Run(zeroed),
                                "the pass with zeros for the other outputs");
    });
  }
}

// The subject in float64, if it is in float32 and runs in both.
std::optional<Subject> WidenedSubject(const Subject& subject) {
  if (std::ranges::none_of(subject.inputs, IsNarrow, &Tensor::dtype)) return {};
  Subject wide = subject;
  wide.inputs = Widened(subject.inputs);
  try {
    Run(wide);
  } catch (const Error&) {
    return {};
  }
  return wide;
}

// `covered` says that another trial takes the differences in float64.
void CheckDerivative(const Subject& subject, Derivative derivative,
                     bool covered, bool parts, Random random, Tally& tally) {
  const Tensors outputs = Run(subject);
  const std::optional<Subject> backward =
      TryBackward(subject, outputs, derivative, random, tally.note);
  if (!backward) return;
  const Tensors gradients = Run(*backward);
  for (size_t k = 0; k < gradients.size(); ++k) {
    const size_t i = derivative.wrt[k].input;
    DOPPIO_ENFORCE(gradients[k].type() == subject.inputs[i].type(),
                   "{} is {}, but its gradient is {}", subject.input_names[i],
                   subject.inputs[i].type().ToString(),
                   gradients[k].type().ToString());
  }
  if (const auto wide = WidenedSubject(subject)) {
    if (!covered) {
      CheckDerivative(*wide, derivative, false, parts, random, tally);
    }
    // An output that stays float32 keeps a float32 gradient.
    Subject wide_backward = *backward;
    wide_backward.inputs = wide->inputs;
    const Tensors wide_outputs = Run(*wide);
    for (const size_t i : derivative.of) {
      const Tensor& seed = backward->inputs[wide_backward.inputs.size()];
      wide_backward.inputs.push_back(seed.Cast(wide_outputs[i].dtype()));
    }
    Comparer comparer(backward->output_names, wide_backward.inputs,
                      {Precise(wide_backward)});
    comparer.epsilon = EpsilonOf(DType::kFloat32);
    tally.cases += comparer.Expect(gradients, Run(wide_backward),
                                   "the pass in float64") > 0;
    return;
  }
  int64_t smooth = 0, results = 0;
  for (const size_t i : derivative.of) results += outputs[i].size();
  JacobianCheck check(subject, derivative, *backward, random.Fork(~0U));
  for (size_t k = 0; k < gradients.size(); ++k) {
    const Tensor& gradient = gradients[k];
    if (gradient.size() == 0) continue;
    if (results == 0) {
      ComparerOf(*backward).ExpectOutput(
          k, gradient, Tensor::Zeros(gradient.dtype(), gradient.shape()),
          "the gradient of empty outputs");
      continue;
    }
    const int64_t count = check.Check(k);
    tally.smooth[subject.input_names[derivative.wrt[k].input]] += count;
    smooth += count;
  }
  if (parts) {
    ExpectPartsAgree(subject, outputs, derivative, *backward, gradients,
                     random);
  }
  tally.cases += smooth > 0;
}

}  // namespace

void CheckGradient(const Trial& trial, const CheckOptions&, Tally& tally) {
  const Subject& subject = trial.subject;
  const int64_t before = tally.cases;
  CheckDerivative(subject, DerivativeOf(subject, Run(subject)),
                  trial.has_wide_twin, true, Random(trial.seed), tally);
  tally.cases = std::min(tally.cases, before + 1);
}

void CheckSecond(const Trial& trial, const CheckOptions&, Tally& tally) {
  const Subject& subject = trial.subject;
  const Random random(trial.seed);
  const Tensors outputs = Run(subject);
  Derivative first = DerivativeOf(subject, outputs);
  const auto backward =
      TryBackward(subject, outputs, first, random, tally.note);
  if (!backward) return;
  Derivative second = {{}, first.wrt};
  for (size_t k = 0; k < first.wrt.size(); ++k) second.of.push_back(k);
  // A gradient that is zero does not read its seed.
  const std::vector<std::string> read = BlobsRead(*backward->net);
  for (size_t i = subject.inputs.size(); i < backward->inputs.size(); ++i) {
    if (std::ranges::count(read, backward->input_names[i]) == 0) continue;
    second.wrt.push_back({i});
  }
  const int64_t before = tally.cases;
  CheckDerivative(*backward, second, trial.has_wide_twin, false, random.Fork(2),
                  tally);
  tally.cases = std::min(tally.cases, before + 1);
}

}  // namespace doppio::check
