// Timing a net, and saying where the time goes.

#ifndef DOPPIO_WORKSPACE_INSPECT_BENCHMARK_H_
#define DOPPIO_WORKSPACE_INSPECT_BENCHMARK_H_

#include <cstdint>
#include <string>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/workspace/net.h"

namespace doppio {

// Times are those of one whole run.
struct Timing {
  int64_t runs = 0;
  double first_ns = 0;  // It includes preparing.
  double least_ns = 0, median_ns = 0, p90_ns = 0;
  int64_t arena_bytes = 0;
  std::vector<StepProfile> steps;
};

// Times `runs` runs after a warm-up, or half a second's worth if that is 0.
// The blobs `inputs` count as new on every run.
DOPPIO_EXPORT Timing TimeRuns(Net& net, Workspace& workspace,
                              const std::vector<std::string>& inputs,
                              int64_t runs = 0);

// Adds the median time of each step, from further runs.
DOPPIO_EXPORT void AddProfile(Net& net, Timing& timing);

// "1.23 ms"
DOPPIO_EXPORT std::string DurationAsText(double nanoseconds);

DOPPIO_EXPORT std::string TimingAsText(const Timing& timing);
DOPPIO_EXPORT std::string TimingAsJson(const Timing& timing);
// The steps, in Chrome's trace event format.
DOPPIO_EXPORT std::string TimingAsTrace(const Timing& timing);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_INSPECT_BENCHMARK_H_
