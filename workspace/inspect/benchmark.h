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

struct BenchmarkOptions {
  // Blobs that count as new on every run.
  std::vector<std::string> inputs = {};
  // After a warm-up. 0 is half a second's worth.
  int64_t runs = 0;
  // Whether to add the median time of each step, from further runs.
  bool profile = false;
  NetOptions net = {};
};

// Runs the net as it is written, so the workspace changes as by Net::Run. The
// inputs are first moved to the device, so that copying them is not timed. An
// InterruptHook can stop it.
DOPPIO_EXPORT Timing Benchmark(Workspace& workspace, const NetDef& net,
                               const BenchmarkOptions& options = {});

// The same for a net that is ready to run in `workspace`.
DOPPIO_EXPORT Timing TimeRuns(Net& net, Workspace& workspace,
                              const std::vector<std::string>& inputs,
                              int64_t runs = 0);

// "1.23 ms"
DOPPIO_EXPORT std::string DurationAsText(double nanoseconds);

DOPPIO_EXPORT std::string TimingAsText(const Timing& timing);
DOPPIO_EXPORT std::string TimingAsJson(const Timing& timing);
// The steps, in Chrome's trace event format.
DOPPIO_EXPORT std::string TimingAsTrace(const Timing& timing);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_INSPECT_BENCHMARK_H_
