// First and second derivatives against differences, and float32 against
// float64.

#include <algorithm>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/check/backward_subject.h"
#include "doppio/workspace/check/jacobian_check.h"
#include "doppio/workspace/check/trial.h"

namespace doppio::check {
namespace {

// The variables that have elements, in groups that are moved together. Like
// gradients go together, so that a large one hides no error in a small one.
std::vector<std::vector<size_t>> GroupsBySize(const Tensors& gradients) {
  std::vector<size_t> variables;
  Reals sizes;
  for (size_t k = 0; k < gradients.size(); ++k) {
    if (gradients[k].size() > 0) variables.push_back(k);
    sizes.push_back(TypicalSize(ToReals(gradients[k])));
  }
  if (variables.size() > kMostGroups) {
    std::ranges::sort(variables, {},
                      [&](size_t k) { return std::pair(sizes[k], k); });
  }
  return InGroups(variables);
}

// Below `count`, dealt out like cards, so that an operator's neighbouring
// inputs or outputs are in different groups. None if there is nothing to part.
std::vector<std::vector<size_t>> Dealt(size_t count) {
  if (count < 2) return {};
  std::vector<std::vector<size_t>> groups(std::min(count, kMostGroups));
  for (size_t k = 0; k < count; ++k) groups[k % kMostGroups].push_back(k);
  return groups;
}

// A rule may take another path when less is wanted, or less arrives.
void ExpectPartsAgree(const Subject& subject, const Tensors& outputs,
                      const Derivative& derivative, const Subject& backward,
                      const Tensors& gradients, Random random) {
  Comparer comparer = ComparerOf(backward);
  for (const std::vector<size_t>& group : Dealt(derivative.wrt.size())) {
    Derivative part = {derivative.of};
    for (const size_t k : group) part.wrt.push_back(derivative.wrt[k]);
    const Subject alone = Backward(subject, outputs, part, random);
    InContext("wanted alone", [&] {
      const Tensors results = Run(alone);
      for (size_t i = 0; i < group.size(); ++i) {
        comparer.ExpectOutput(group[i], results[i], gradients[group[i]],
                              "the whole backward pass");
      }
    });
  }
  for (const std::vector<size_t>& group : Dealt(derivative.of.size())) {
    Subject zeroed = backward;
    Derivative part = {{}, derivative.wrt};
    std::vector<std::string> names;
    for (size_t k = 0; k < derivative.of.size(); ++k) {
      Tensor& seed = zeroed.inputs[subject.inputs.size() + k];
      if (std::ranges::binary_search(group, k)) {
        part.of.push_back(derivative.of[k]);
        names.push_back(subject.output_names[derivative.of[k]]);
      } else {
        seed = Tensor::Zeros(seed.dtype(), seed.shape());
      }
    }
    const Subject alone = Backward(subject, outputs, part, random);
    InContext("from " + Join(names) + " alone", [&] {
      ComparerOf(zeroed).Expect(Run(alone), Run(zeroed),
                                "the pass with zeros for the other outputs");
    });
  }
}

// The subject in float64, if it is in float32 and runs in both.
std::optional<Subject> WidenedSubject(const Subject& subject) {
  if (std::ranges::none_of(subject.inputs, IsSinglePrecision, &Tensor::dtype))
    return {};
  Subject wide = subject;
  wide.inputs = InDoublePrecision(subject.inputs);
  try {
    Run(wide);
  } catch (const Error&) {
    return {};
  }
  return wide;
}

// `subject` is the trial's own, or is made from that.
void CheckDerivative(const Trial& trial, const Subject& subject,
                     Derivative derivative, bool parts, Random random,
                     Tally& tally) {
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
    if (!trial.has_wide_twin) {
      CheckDerivative(trial, *wide, derivative, parts, random, tally);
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
  for (const std::vector<size_t>& group : GroupsBySize(gradients)) {
    if (results == 0) {
      Comparer comparer = ComparerOf(*backward);
      for (const size_t k : group) {
        const Tensor& gradient = gradients[k];
        comparer.ExpectOutput(k, gradient,
                              Tensor::Zeros(gradient.dtype(), gradient.shape()),
                              "the gradient of empty outputs");
      }
    } else if (!trial.tied) {
      const int64_t count = check.Check(group);
      for (const size_t k : group) {
        tally.smooth[subject.input_names[derivative.wrt[k].input]] += count;
      }
      smooth += count;
    }
  }
  if (results > 0) smooth += check.CheckTies();
  if (parts && !trial.tied) {
    ExpectPartsAgree(subject, outputs, derivative, *backward, gradients,
                     random);
  }
  tally.cases += smooth > 0;
}

}  // namespace

void CheckGradient(const Trial& trial, const CheckOptions&, Tally& tally) {
  const Subject& subject = trial.subject;
  if (trial.projections > 0)
    return CheckProjections(subject, trial.projections, Random(trial.seed),
                            tally);
  const int64_t before = tally.cases;
  CheckDerivative(trial, subject, DerivativeOf(subject, Run(subject)), true,
                  Random(trial.seed), tally);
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
  if (trial.projections > 0)
    return CheckProjections(*backward, trial.projections, random.Fork(2),
                            tally);
  Derivative second = {{}, first.wrt};
  for (size_t k = 0; k < first.wrt.size(); ++k) second.of.push_back(k);
  // A gradient that is zero does not read its seed.
  std::vector<std::string> read = BlobsRead(*backward->net);
  std::ranges::sort(read);
  for (size_t i = subject.inputs.size(); i < backward->inputs.size(); ++i) {
    if (!std::ranges::binary_search(read, backward->input_names[i])) continue;
    second.wrt.push_back({i});
  }
  const int64_t before = tally.cases;
  CheckDerivative(trial, *backward, second, false, random.Fork(2), tally);
  tally.cases = std::min(tally.cases, before + 1);
}

}  // namespace doppio::check
