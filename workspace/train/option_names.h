// The options of training as the program, the C API and Python spell them.
// Looking up an unknown name throws.

#ifndef DOPPIO_WORKSPACE_TRAIN_OPTION_NAMES_H_
#define DOPPIO_WORKSPACE_TRAIN_OPTION_NAMES_H_

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/workspace/train/options.h"

namespace doppio {

// `names` are in the order of the enum's values.
template <class Enum>
Enum Named(std::string_view what, std::string_view name,
           const std::vector<std::string>& names) {
  const auto found = std::ranges::find(names, name);
  DOPPIO_ENFORCE(found != names.end(), "the {} must be one of {}, got \"{}\"",
                 what, Join(names), name);
  return static_cast<Enum>(found - names.begin());
}

// How messages spell an option, unless the host has its own names.
inline std::string InBackticks(std::string_view option) {
  return fmt::format("`{}`", option);
}

inline std::vector<std::string> OptimizerNames() {
  return {"sgd", "adam", "adagrad", "kfac", "lbfgs"};
}
inline Optimizer OptimizerNamed(std::string_view name) {
  return Named<Optimizer>("optimizer", name, OptimizerNames());
}
inline std::string NameOf(Optimizer optimizer) {
  return OptimizerNames().at(static_cast<size_t>(optimizer));
}

inline std::vector<std::string> CurvatureEstimateNames() {
  return {"propagated", "sampled", "exact", "empirical"};
}
inline CurvatureEstimate CurvatureEstimateNamed(std::string_view name) {
  return Named<CurvatureEstimate>("curvature", name, CurvatureEstimateNames());
}
inline std::string NameOf(CurvatureEstimate estimate) {
  return CurvatureEstimateNames().at(static_cast<size_t>(estimate));
}

inline std::vector<std::string> ScheduleNames() {
  return {"constant", "linear", "cosine"};
}
inline Schedule ScheduleNamed(std::string_view name) {
  return Named<Schedule>("schedule", name, ScheduleNames());
}
inline std::string NameOf(Schedule schedule) {
  return ScheduleNames().at(static_cast<size_t>(schedule));
}

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_TRAIN_OPTION_NAMES_H_
