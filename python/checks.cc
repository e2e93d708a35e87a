// The checker, for doppio.testing.

#include <nanobind/stl/pair.h>

#include <algorithm>
#include <exception>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/python/bindings.h"
#include "doppio/workspace/check/check.h"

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
  CheckOptions options;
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
    return CheckCall(op, inputs, function ? reference : nullptr, options);
  });
  if (raised) std::rethrow_exception(raised);
  const bool skipped =
      only && report[options.checks.back()].verdict == Verdict::kSkipped;
  return {Passed({report}) && !skipped, ReportsAsText({report})};
}

}  // namespace

void BindChecks(nb::module_& m) {
  m.def("run_checks", RunChecks, "only"_a.none(), "op"_a, "inputs"_a,
        "reference"_a.none(), "For doppio.testing.");
}

}  // namespace doppio::python
