// The checker as GoogleTest assertions. Link doppio::testing.
//
//   const OperatorDef op = MakeOperator("Sqr", {"X"}, {"Y"});
//   EXPECT_TRUE(PassesChecks(op, Draw({Normal({3, 4})}), PlainSquare));
//
//   DOPPIO_CHECK_OPERATORS(Builtins, {.seeds = 2});

#ifndef DOPPIO_WORKSPACE_CHECK_ASSERTIONS_H_
#define DOPPIO_WORKSPACE_CHECK_ASSERTIONS_H_

#include <gtest/gtest.h>

#include <algorithm>
#include <locale>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "doppio/core/registry.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/check/check.h"

namespace doppio {
namespace internal {

inline CheckOptions LeavingFiles(CheckOptions options) {
  if (options.failure_folder.empty()) {
    options.failure_folder = TemporaryFailureFolder();
  }
  return options;
}

inline testing::AssertionResult Asserted(bool passed,
                                         const CheckReport& report) {
  return testing::AssertionResult(passed) << "\n" << ReportsAsText({report});
}

// A check that was asked for by name and skipped has not passed.
inline testing::AssertionResult Passes(Check check, const OperatorDef& def,
                                       const std::vector<Tensor>& inputs,
                                       const ReferenceFunction& reference,
                                       CheckOptions options) {
  // The contract comes first, since an untidy operator is not safe to run.
  options.checks = {Check::kContract, check};
  const CheckReport report =
      CheckCall(def, inputs, reference, LeavingFiles(std::move(options)));
  return Asserted(report[check].verdict == Verdict::kPassed, report);
}

inline std::string TestName(const testing::TestParamInfo<std::string>& info) {
  std::string name = info.param;
  std::ranges::replace_if(
      name, [](char c) { return !std::isalnum(c, std::locale::classic()); },
      '_');
  return name;
}

}  // namespace internal

// Each takes one tensor for each input that `def` names. Without `reference`
// the operator is held to its own.

inline testing::AssertionResult MatchesReference(
    const OperatorDef& def, const std::vector<Tensor>& inputs,
    const ReferenceFunction& reference = {}, const CheckOptions& options = {}) {
  return internal::Passes(Check::kReference, def, inputs, reference, options);
}

inline testing::AssertionResult AgreesAcrossDevices(
    const OperatorDef& def, const std::vector<Tensor>& inputs,
    const CheckOptions& options = {}) {
  return internal::Passes(Check::kDevice, def, inputs, {}, options);
}

// Of every float output, with respect to every float input.
inline testing::AssertionResult HasRightGradients(
    const OperatorDef& def, const std::vector<Tensor>& inputs,
    const CheckOptions& options = {}) {
  return internal::Passes(Check::kGradient, def, inputs, {}, options);
}

// All checks that apply.
inline testing::AssertionResult PassesChecks(
    const OperatorDef& def, const std::vector<Tensor>& inputs,
    const ReferenceFunction& reference = {}, const CheckOptions& options = {}) {
  const CheckReport report =
      CheckCall(def, inputs, reference, internal::LeavingFiles(options));
  return internal::Asserted(Passed({report}), report);
}

// The same on an operator's own examples, of which only one that works on whole
// blobs may have none.
inline testing::AssertionResult PassesChecks(std::string_view type,
                                             const CheckOptions& options = {}) {
  const CheckReport report =
      CheckOperator(type, internal::LeavingFiles(options));
  const bool exempt = report.works_on_blobs &&
                      std::ranges::count(report.results, Verdict::kFailed,
                                         &CheckResult::verdict) == 0;
  return internal::Asserted(exempt || Passed({report}), report);
}

}  // namespace doppio

// Defines a test for each operator in the registry of the CheckOptions that
// follow the suite's name.
#define DOPPIO_CHECK_OPERATORS(Suite, ...)                              \
  class Suite : public ::testing::TestWithParam<std::string> {          \
   public:                                                              \
    static ::doppio::CheckOptions Options() { return __VA_ARGS__; }     \
  };                                                                    \
  TEST_P(Suite, Passes) {                                               \
    EXPECT_TRUE(::doppio::PassesChecks(GetParam(), Options()));         \
  }                                                                     \
  INSTANTIATE_TEST_SUITE_P(                                             \
      , Suite, ::testing::ValuesIn(Suite::Options().registry->Names()), \
      ::doppio::internal::TestName)

#endif  // DOPPIO_WORKSPACE_CHECK_ASSERTIONS_H_
