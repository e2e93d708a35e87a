#include "doppio/workspace/inspect/benchmark.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/workspace/interrupt.h"
#include "doppio/workspace/io/json.h"

namespace doppio {
namespace {

double Quantile(std::vector<double>& values, double share) {
  const auto nth =
      values.begin() +
      static_cast<ptrdiff_t>(share * static_cast<double>(values.size()));
  std::ranges::nth_element(values, nth);
  return *nth;
}

double GigaFlops(const StepProfile& step) {
  return 2 * step.multiply_adds / std::max(step.nanoseconds, 1.0);
}

double GigabytesPerSecond(const StepProfile& step) {
  return static_cast<double>(step.bytes) / std::max(step.nanoseconds, 1.0);
}

void AddProfile(Net& net, Timing& timing) {
  timing.steps = net.Profile();
  std::vector<std::vector<double>> times(timing.steps.size());
  for (int64_t run = 0; run < std::min<int64_t>(timing.runs, 101); ++run) {
    // A net with branches may take other steps this time.
    const std::vector<StepProfile> steps = net.Profile();
    for (size_t i = 0; i < std::min(steps.size(), times.size()); ++i) {
      if (steps[i].place != timing.steps[i].place) break;
      times[i].push_back(steps[i].nanoseconds);
    }
  }
  for (size_t i = 0; i < times.size(); ++i) {
    if (!times[i].empty())
      timing.steps[i].nanoseconds = Quantile(times[i], 0.5);
  }
}

}  // namespace

Timing TimeRuns(Net& net, Workspace& workspace,
                const std::vector<std::string>& inputs, int64_t runs) {
  using Clock = std::chrono::steady_clock;
  constexpr double kWarmUpNs = 5e7, kDefaultNs = 5e8;
  // Short runs are timed in groups, so that reading the clock does not count.
  constexpr double kLeastSampleNs = 2e4;

  DOPPIO_ENFORCE(runs >= 0, "the number of runs must not be negative, got {}",
                 runs);
  std::vector<Blob*> fresh;
  fresh.reserve(inputs.size());
  for (const std::string& name : inputs) {
    fresh.push_back(&workspace.MutableBlob(name));
  }
  const auto time = [&](int64_t count) {
    InterruptHook::Poll();
    const Clock::time_point start = Clock::now();
    for (int64_t i = 0; i < count; ++i) {
      for (Blob* blob : fresh) blob->mutable_tensor();
      net.Run();
    }
    return std::chrono::duration<double, std::nano>(Clock::now() - start)
        .count();
  };

  Timing timing = {.first_ns = time(1)};
  int64_t group = 1;
  for (double spent = 0; spent < (runs ? 1 : kWarmUpNs);) {
    const double taken = time(group);
    spent += taken;
    if (taken < kLeastSampleNs) group *= 2;
  }
  std::vector<double> samples;
  for (double spent = 0;
       runs ? timing.runs < runs : spent < kDefaultNs || samples.size() < 3;) {
    const int64_t count = runs ? std::min(group, runs - timing.runs) : group;
    const double taken = time(count);
    samples.push_back(taken / static_cast<double>(count));
    spent += taken;
    timing.runs += count;
    if (taken < kLeastSampleNs) group += group / 2 + 1;
  }
  timing.least_ns = Quantile(samples, 0);
  timing.median_ns = Quantile(samples, 0.5);
  timing.p90_ns = Quantile(samples, 0.9);
  timing.arena_bytes = net.arena_bytes();
  return timing;
}

Timing Benchmark(Workspace& workspace, const NetDef& net,
                 const BenchmarkOptions& options) {
  const Device* device = options.net.device;
  if (device && device->is_accelerator()) {
    for (const std::string& name : options.inputs)
      workspace.Feed(name, workspace.Get(name).To(device->memory()));
  }
  Net prepared(workspace, net, options.net);
  Timing timing = TimeRuns(prepared, workspace, options.inputs, options.runs);
  if (options.profile) AddProfile(prepared, timing);
  return timing;
}

std::string DurationAsText(double nanoseconds) {
  double value = nanoseconds;
  for (const char* unit : {"ns", "us", "ms"}) {
    if (value < 999.5) return fmt::format("{:.3g} {}", value, unit);
    value /= 1000;
  }
  return fmt::format("{:.2f} s", value);
}

std::string TimingAsText(const Timing& timing) {
  std::string text;
  double total = 0;
  for (const StepProfile& step : timing.steps) total += step.nanoseconds;
  constexpr const char* kRow = "{:>9} {:>6} {:>8} {:>7}  {:<24} {:<6} {}\n";
  if (!timing.steps.empty()) {
    text = fmt::format(kRow, "time", "share", "GFLOP/s", "GB/s", "step",
                       "device", "from");
  }
  for (const StepProfile& step : timing.steps) {
    text += fmt::format(
        kRow, DurationAsText(step.nanoseconds),
        fmt::format("{:.1f}%", 100 * step.nanoseconds / total),
        step.multiply_adds > 0 ? fmt::format("{:.1f}", GigaFlops(step)) : "",
        fmt::format("{:.1f}", GigabytesPerSecond(step)), Printable(step.type),
        step.device, Printable(step.place));
    if (!step.fallback.empty())
      text +=
          fmt::format("{:10}It takes a slow kernel: {}.\n", "", step.fallback);
  }
  return text + fmt::format(
                    "{} a run, the median of {} (least {}, 90% under {}, first "
                    "{}); arena {:.3f} MB\n",
                    DurationAsText(timing.median_ns), timing.runs,
                    DurationAsText(timing.least_ns),
                    DurationAsText(timing.p90_ns),
                    DurationAsText(timing.first_ns),
                    static_cast<double>(timing.arena_bytes) / 1e6);
}

std::string TimingAsJson(const Timing& timing) {
  Json json = Json::Object()
                  .Set("median_ns", timing.median_ns)
                  .Set("least_ns", timing.least_ns)
                  .Set("p90_ns", timing.p90_ns)
                  .Set("first_ns", timing.first_ns)
                  .Set("runs", timing.runs)
                  .Set("arena_bytes", timing.arena_bytes);
  Json steps = Json::List();
  for (const StepProfile& step : timing.steps) {
    Json row = Json::Object()
                   .Set("type", step.type)
                   .Set("from", step.place)
                   .Set("device", step.device)
                   .Set("ns", step.nanoseconds)
                   .Set("multiply_adds", step.multiply_adds)
                   .Set("bytes", step.bytes);
    if (!step.fallback.empty()) row.Set("fallback", step.fallback);
    steps.Add(row);
  }
  if (!timing.steps.empty()) json.Set("steps", steps);
  return json.ToString();
}

std::string TimingAsTrace(const Timing& timing) {
  Json events = Json::List();
  double start = 0;
  for (const StepProfile& step : timing.steps) {
    events.Add(Json::Object()
                   .Set("name", step.type)
                   .Set("ph", "X")
                   .Set("pid", 0)
                   .Set("tid", 0)
                   .Set("ts", start / 1000)
                   .Set("dur", step.nanoseconds / 1000)
                   .Set("args", Json::Object()
                                    .Set("from", step.place)
                                    .Set("device", step.device)
                                    .Set("GFLOP/s", GigaFlops(step))
                                    .Set("GB/s", GigabytesPerSecond(step))));
    start += step.nanoseconds;
  }
  return Json::Object().Set("traceEvents", events).ToString();
}

}  // namespace doppio
