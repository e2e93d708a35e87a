// Runs a subject as the C that `doppio compile` writes.

#ifndef DOPPIO_WORKSPACE_CHECK_GENERATED_C_H_
#define DOPPIO_WORKSPACE_CHECK_GENERATED_C_H_

#include <optional>
#include <string>

#include "doppio/workspace/check/subject.h"

namespace doppio::check {

// With `first_parameter` as in Setting. The program runs in a process of its
// own. Returns none, and says why, if the subject has no form in C. Throws if
// the code does not build, or fails.
std::optional<Tensors> RunGeneratedC(const Subject& subject,
                                     int first_parameter, std::string& refusal);

}  // namespace doppio::check

#endif  // DOPPIO_WORKSPACE_CHECK_GENERATED_C_H_
