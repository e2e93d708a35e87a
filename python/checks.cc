// The checker, as `doppio check` has it and for doppio.testing.

#include <nanobind/stl/pair.h>

#include <algorithm>
#include <exception>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/registry.h"
#include "doppio/proto/defs.h"
#include "doppio/python/bindings.h"
#include "doppio/workspace/check/check.h"
#include "doppio/workspace/check/option_names.h"

namespace doppio::python {
namespace {

using nb::literals::operator""_a;
using Tensors = std::vector<Tensor>;

Tensors Call(nb::handle reference, const Tensors& inputs) {
  nb::list arrays;
  for (const Tensor& input : inputs) arrays.append(ToArray(input));
  const nb::object result = CallPython([&] { return reference(*arrays); });
  if (!nb::isinstance<nb::tuple>(result) && !nb::isinstance<nb::list>(result))
    return {ToTensor(result)};
  Tensors outputs;
  for (const nb::handle item : result) outputs.push_back(ToTensor(item));
  return outputs;
}

// Whether it passed, and the report.
std::pair<bool, std::string> RunChecks(
    const std::optional<std::string>& only, const OperatorDef& op,
    const std::vector<ArrayLike>& arrays,
    const std::optional<nb::callable>& function) {
  Tensors inputs;
  for (const ArrayLike& array : arrays) inputs.push_back(ToTensor(array));
  const Registry registry = DefaultRegistry();
  CheckOptions options = {.registry = &registry};
  if (only) {
    // The contract comes first, since an untidy operator is not safe to run.
    std::erase_if(options.checks, [&](Check check) {
      return check != Check::kContract && Name(check) != *only;
    });
  }
  // The checker would take the function's own exception for a failure.
  std::exception_ptr raised;
  const CheckReport report = WithoutGil([&](ReleasedGil& gil) {
    const ReferenceFunction reference = [&](const Tensors& given) {
      return gil.WithGil([&] {
        try {
          if (!raised) return Call(*function, given);
        } catch (const std::exception&) {
          raised = std::current_exception();
        }
        Fail("the reference raised an exception");
      });
    };
    CheckReport done =
        CheckCall(op, inputs, function ? reference : nullptr, options);
    gil.CheckSignals();
    return done;
  });
  if (raised) std::rethrow_exception(raised);
  const bool skipped =
      only && report[options.checks.back()].verdict == Verdict::kSkipped;
  return {Passed({report}) && !skipped, ReportsAsText({report})};
}

struct CheckReports {
  std::vector<CheckReport> all;
};

CheckOptions ToCheckOptions(const std::optional<NameOrNames>& checks,
                            int64_t seed, int64_t seeds,
                            const DeviceName& device, int threads,
                            const std::optional<Path>& failures) {
  CheckOptions options = {.first_seed = seed,
                          .seeds = seeds,
                          .threads = threads,
                          .failure_folder = failures.value_or("")};
  if (checks) options.checks = ChecksNamed(Listed(*checks), "`checks`");
  if (device) {
    CompareCpuWith(*device == GeneratedCDevice().name ? GeneratedCDevice()
                                                      : FindDevice(*device),
                   checks.has_value(), options);
  }
  return options;
}

template <class Body>
CheckReports Checked(const Body& body) {
  return WithoutGil([&](ReleasedGil& gil) {
    CheckReports reports = {body()};
    // The checker takes Ctrl-C within an operator for a failure.
    gil.CheckSignals();
    return reports;
  });
}

CheckReports CheckTypes(const std::optional<NameOrNames>& given,
                        CheckOptions options) {
  const Registry registry = DefaultRegistry();
  options.registry = &registry;
  Names types = given ? Listed(*given) : registry.Names();
  if (!given) std::erase_if(types, IsWrittenInPython);
  for (const std::string& type : types) {
    registry.Get(type);
    DOPPIO_ENFORCE(!IsWrittenInPython(type),
                   "{} is written in Python and has no examples; give inputs "
                   "for it to doppio.testing.assert_passes_checks",
                   type);
  }
  return Checked([&] {
    std::vector<CheckReport> reports;
    for (const std::string& type : types)
      reports.push_back(CheckOperator(type, options));
    return reports;
  });
}

// On a copy of its blobs, so that the workspace is free during the long check.
CheckReports CheckWholeNet(const LockedWorkspace& workspace, const NetDef& net,
                           const Names& outputs, const CheckOptions& options) {
  const Registry registry = workspace.CopyOfRegistry();
  Workspace own(registry);
  workspace.Read([&](const Workspace& w) {
    for (const std::string& name : BlobsRead(net)) {
      if (w.Has(name)) own.MutableBlob(name) = w.GetBlob(name);
    }
  });
  return Checked([&] {
    return std::vector{CheckNet(
        net, own, outputs.empty() ? DefaultOutputs(net) : outputs, options)};
  });
}

void BindCheckReports(nb::module_& m) {
  nb::class_<CheckReports> reports(
      m, "CheckReport", "What the checker found. It is true if it passed.");
  nb::class_<CheckResult>(reports, "Result", "Of one check.")
      .def_prop_ro(
          "verdict",
          [](const CheckResult& result) {
            return result.verdict == Verdict::kPassed   ? "passed"
                   : result.verdict == Verdict::kFailed ? "failed"
                                                        : "skipped";
          },
          "'passed', 'failed' or 'skipped'.")
      .def_ro("cases", &CheckResult::cases)
      .def_ro("detail", &CheckResult::detail,
              "What failed, or what was skipped and why.")
      .def_ro("error", &CheckResult::error,
              "With projections, the largest relative error among them.")
      .def("__repr__", [](nb::handle result) {
        return nb::str("Result({0.verdict!r}, {0.cases}, {0.detail!r})")
            .format(result);
      });
  const auto passed = [](const CheckReports& self) { return Passed(self.all); };
  reports.def_prop_ro("passed", passed, "Nothing failed, and something ran.")
      .def("__bool__", passed)
      .def_prop_ro(
          "results",
          [](const CheckReports& self) {
            std::map<std::string, std::map<std::string, CheckResult>> results;
            for (const CheckReport& report : self.all) {
              for (const Check check : kAllChecks)
                results[report.name][std::string(Name(check))] = report[check];
            }
            return results;
          },
          "By the name of the operator or the net, and then of the check.");
  PrintAs(reports,
          [](const CheckReports& self) { return ReportsAsText(self.all); });
}

}  // namespace

void BindChecks(nb::module_& m) {
  BindCheckReports(m);
  const CheckOptions preset;
  m.def(
      "check_operators",
      [](const std::optional<NameOrNames>& types,
         const std::optional<NameOrNames>& checks, int64_t seed, int64_t seeds,
         const DeviceName& device, int threads,
         const std::optional<Path>& failures) {
        return CheckTypes(types, ToCheckOptions(checks, seed, seeds, device,
                                                threads, failures));
      },
      "types"_a = nb::none(), nb::kw_only(), "checks"_a = nb::none(),
      "seed"_a = 0, "seeds"_a = 1, "device"_a = nb::none(),
      "threads"_a = preset.threads, "failures"_a = nb::none(),
      "Checks operators on their own examples, by default all that have some. "
      "Each failure leaves a folder under `failures`, for `replay_check`.");
  m.def(
      "check_net",
      [](const LockedWorkspace& workspace, NetDef net,
         const NameOrNames& outputs, int64_t projections,
         const std::optional<NameOrNames>& checks, int64_t seed, int64_t seeds,
         const DeviceName& device, int threads,
         const std::optional<Path>& failures) {
        CheckOptions options =
            ToCheckOptions(checks, seed, seeds, device, threads, failures);
        options.projections = projections;
        return CheckWholeNet(workspace, net, Listed(outputs), options);
      },
      "workspace"_a, "net"_a, nb::kw_only(), "outputs"_a = nb::tuple(),
      "projections"_a = 0, "checks"_a = nb::none(), "seed"_a = 0, "seeds"_a = 1,
      "device"_a = nb::none(), "threads"_a = preset.threads,
      "failures"_a = nb::none(),
      "Checks a net's devices, rewrites and derivatives on the blobs that have "
      "been fed. For a large net, `projections` checks the derivatives along "
      "only so many directions.");
  m.def(
      "replay_check",
      [](const Path& folder, const DeviceName& device, int threads) {
        const Registry registry = DefaultRegistry();
        CheckOptions options = ToCheckOptions({}, 0, 1, device, threads, {});
        options.registry = &registry;
        return Checked(
            [&] { return std::vector{ReplayCheck(folder, options)}; });
      },
      "folder"_a, nb::kw_only(), "device"_a = nb::none(),
      "threads"_a = preset.threads, "Repeats the check that left this folder.");
  m.def("run_checks", RunChecks, "only"_a.none(), "op"_a, "inputs"_a,
        "reference"_a.none(), "For doppio.testing.");
}

}  // namespace doppio::python
