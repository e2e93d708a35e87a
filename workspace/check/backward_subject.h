// A subject's backward pass as a subject, which can be checked as any other.

#ifndef DOPPIO_WORKSPACE_CHECK_BACKWARD_SUBJECT_H_
#define DOPPIO_WORKSPACE_CHECK_BACKWARD_SUBJECT_H_

#include <optional>
#include <string>
#include <vector>

#include "doppio/workspace/check/subject.h"

namespace doppio::check {

// What is tried for each input or output is tried for at most so many groups of
// them, so that a check's cost grows only as the net does.
inline constexpr size_t kMostGroups = 16;
// Cuts a list into groups of like lengths, of one item each if that will do.
std::vector<std::vector<size_t>> InGroups(const std::vector<size_t>& items);

struct Variable {
  size_t input;
  bool hermitian = false;
};

// What to differentiate, and with respect to what.
struct Derivative {
  std::vector<size_t> of;
  std::vector<Variable> wrt;
};

// The float outputs and inputs through which gradients are meant to flow.
Derivative DerivativeOf(const Subject& subject, const Tensors& outputs);

// Its inputs are the subject's and then a random gradient for each of `of`. Its
// outputs are the gradients of `wrt`. Throws if the backward pass is refused.
Subject Backward(const Subject& subject, const Tensors& outputs,
                 const Derivative& derivative, Random random);

// The same, but leaves out of `derivative` the outputs at which a gradient is
// refused. Gives nothing if an operator refuses on purpose, or there is nothing
// to differentiate. `note` gets the reason for a refusal.
std::optional<Subject> TryBackward(const Subject& subject,
                                   const Tensors& outputs,
                                   Derivative& derivative, Random random,
                                   std::string& note);

}  // namespace doppio::check

#endif  // DOPPIO_WORKSPACE_CHECK_BACKWARD_SUBJECT_H_
