// CheckOptions from the names that a user gives. They are inline because only
// the program and the Python package need them.

#ifndef DOPPIO_WORKSPACE_CHECK_OPTION_NAMES_H_
#define DOPPIO_WORKSPACE_CHECK_OPTION_NAMES_H_

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/workspace/check/check.h"

namespace doppio {

// `option` is what errors call the list.
inline std::vector<Check> ChecksNamed(const std::vector<std::string>& given,
                                      std::string_view option) {
  std::vector<std::string> names;
  for (const Check check : kAllChecks) names.emplace_back(Name(check));
  std::vector<Check> checks;
  for (const std::string& name : given) {
    const auto found = std::ranges::find(names, name);
    DOPPIO_ENFORCE(found != names.end(), "{} must be among {}, got \"{}\"",
                   option, Join(names), name);
    checks.push_back(kAllChecks[found - names.begin()]);
  }
  DOPPIO_ENFORCE(!checks.empty(), "{} names no check", option);
  return checks;
}

// Only the device check runs generated C, so that device drops the others
// unless the user has named them.
inline void CompareCpuWith(const Device& device, bool checks_are_named,
                           CheckOptions& options) {
  options.devices = {&CpuDevice()};
  if (&device != &CpuDevice()) options.devices.push_back(&device);
  if (&device == &GeneratedCDevice() && !checks_are_named)
    options.checks = {Check::kDevice};
}

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_CHECK_OPTION_NAMES_H_
