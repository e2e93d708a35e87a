// Timing a net, and saying where the time goes.

#include "doppio/workspace/inspect/benchmark.h"

#include <utility>

#include "doppio/core/sys/file.h"
#include "doppio/proto/defs.h"
#include "doppio/python/bindings.h"
#include "doppio/workspace/inference_form.h"
#include "doppio/workspace/inspect/input_types.h"
#include "doppio/workspace/load.h"

namespace doppio::python {
namespace {

using nb::literals::operator""_a;

// In a child of the workspace, so that a training step changes no weight.
template <bool kProfiles>
Timing TimeInChild(const LockedWorkspace& workspace, const NetDef& given,
                   const NamedShapes& shapes, const NameOrNames& outputs,
                   std::optional<int64_t> runs, const DeviceName& device,
                   int threads, bool optimize) {
  DOPPIO_ENFORCE(runs.value_or(1) > 0, "`runs` must be at least 1, got {}",
                 *runs);
  const NetDef net = InferenceByDefault(given);
  const NamedTypes types = inspect::ParseTypes(ShapeItems(shapes), net);
  BenchmarkOptions options = {
      .runs = runs.value_or(0),
      .profile = kProfiles,
      .net = {Listed(outputs), DeviceOrDefault(device), threads, optimize}};
  if (options.net.outputs.empty()) options.net.outputs = DefaultOutputs(net);
  return workspace.Read([&](const Workspace& parent) {
    Workspace child(&parent);
    const Names read = BlobsRead(net);
    for (const std::string& name : FedInputs(parent)) {
      if (!IsListed(read, name) || types.contains(name)) continue;
      child.Feed(options.inputs.emplace_back(name), parent.Get(name));
    }
    for (std::string& name : inspect::FeedStandIns(child, net, types))
      options.inputs.push_back(std::move(name));
    return Benchmark(child, net, options);
  });
}

void BindTiming(nb::module_& m) {
  nb::class_<Timing> timing(m, "Timing",
                            "From `bench`. The times are of one whole run.");
  nb::class_<StepProfile>(timing, "Step",
                          "An operator, several fused into one, or a copy.")
      .def_ro("type", &StepProfile::type)
      .def_ro("place", &StepProfile::place, "The operator that it comes from.")
      .def_ro("device", &StepProfile::device)
      .def_ro("ns", &StepProfile::nanoseconds, "The median.")
      .def_ro("multiply_adds", &StepProfile::multiply_adds)
      .def_ro("bytes", &StepProfile::bytes, "Of its inputs and outputs.")
      .def_ro("fallback", &StepProfile::fallback,
              "Why it took a slow kernel, if it did.")
      .def("__repr__", [](const StepProfile& step) {
        return Printable(fmt::format("<{} in {}, from {}>", step.type,
                                     DurationAsText(step.nanoseconds),
                                     step.place));
      });
  timing.def_ro("runs", &Timing::runs)
      .def_ro("median_ns", &Timing::median_ns)
      .def_ro("least_ns", &Timing::least_ns)
      .def_ro("p90_ns", &Timing::p90_ns)
      .def_ro("first_ns", &Timing::first_ns, "It includes preparing.")
      .def_ro("arena_bytes", &Timing::arena_bytes)
      .def_ro("steps", &Timing::steps, "Empty unless it is from `profile`.")
      .def(
          "write_trace",
          [](const Timing& self, const Path& path) {
            DOPPIO_ENFORCE(!self.steps.empty(),
                           "it has no steps; doppio.profile gives those");
            WriteFile(path, {TimingAsTrace(self)});
          },
          "path"_a, "Writes the steps to a .json in Chrome's trace format.");
  PrintAs(timing, TimingAsText);
}

}  // namespace

void BindBenchmark(nb::module_& m) {
  BindTiming(m);
  const auto define = [&](const char* name, auto function, const char* doc) {
    m.def(name, function, "workspace"_a, "net"_a, nb::kw_only(),
          "shapes"_a = nb::dict(), "outputs"_a = nb::tuple(),
          "runs"_a = nb::none(), "device"_a = nb::none(), "threads"_a = 0,
          "optimize"_a = true, doc);
  };
  define("bench", TimeInChild<false>,
         "Times a net after a warm-up, for half a second or so many `runs`. "
         "Random inputs of the `shapes` stand in for data. The workspace stays "
         "as it is.");
  define("profile", TimeInChild<true>,
         "As `bench`, and also gives the time of each step.");
}

}  // namespace doppio::python
