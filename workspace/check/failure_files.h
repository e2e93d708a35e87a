// A failed trial as a folder: net.pbtxt and inputs.npz, which `doppio run` also
// takes, and what else the trial holds.

#ifndef DOPPIO_WORKSPACE_CHECK_FAILURE_FILES_H_
#define DOPPIO_WORKSPACE_CHECK_FAILURE_FILES_H_

#include <string>

#include "doppio/workspace/check/trial.h"

namespace doppio::check {

struct FailedTrial {
  Trial trial;
  Check check;
};

void WriteFailure(const std::string& folder, const FailedTrial& failure);
FailedTrial ReadFailure(const std::string& folder, const Registry& registry);

}  // namespace doppio::check

#endif  // DOPPIO_WORKSPACE_CHECK_FAILURE_FILES_H_
