// The checker. docs/checker.md says what each check does.

#ifndef DOPPIO_WORKSPACE_CHECK_CHECK_H_
#define DOPPIO_WORKSPACE_CHECK_CHECK_H_

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/device.h"
#include "doppio/core/examples.h"
#include "doppio/core/export.h"
#include "doppio/core/tensor.h"
#include "doppio/workspace/builtins.h"

namespace doppio {

class NetDef;
class OperatorDef;
class Workspace;

// In the order in which they run.
enum class Check {
  kComplete,  // It has a doc, examples and a reference.
  kContract,
  kReference,
  kDevice,
  kGradient,
  kSecond,
};
inline constexpr std::array kAllChecks = {Check::kComplete,  Check::kContract,
                                          Check::kReference, Check::kDevice,
                                          Check::kGradient,  Check::kSecond};
DOPPIO_EXPORT std::string_view Name(Check check);

// For CheckOptions::devices alone, and never among them by default. It compiles
// each case to C, and builds that with the environment's CC and CFLAGS.
DOPPIO_EXPORT const Device& GeneratedCDevice();

struct CheckOptions {
  const Registry* registry = &DefaultRegistry();
  // The seeds are first_seed, first_seed + 1, ...
  int64_t first_seed = 0;
  int64_t seeds = 1;
  std::vector<Check> checks = {kAllChecks.begin(), kAllChecks.end()};
  // Of the operator's types, only these. Empty for all.
  std::vector<DType> types;
  // The first is what the others are held to. Empty for all that work here, and
  // the two test devices.
  std::vector<const Device*> devices;
  // What "several threads" means. Three divide few sizes evenly.
  int threads = 3;
  bool shrink = true;
  // Each failure leaves a folder in this one, which only its owner can read.
  // Empty for none.
  std::string failure_folder;
  // Added to the command that replays a failure, such as "--plugin lib.so".
  std::string replay_flags;
  // For a large net. If positive, its derivatives are held to differences along
  // just so many random directions, which between them move every input.
  int64_t projections = 0;
};

enum class Verdict { kSkipped, kPassed, kFailed };

struct CheckResult {
  Verdict verdict = Verdict::kSkipped;
  int64_t cases = 0;   // Those in which something was compared.
  std::string detail;  // What failed, or what was skipped and why.
  std::string replay;  // The command that repeats a failure.
  // With projections, the largest relative distance of one from differences.
  std::optional<double> error;
};

struct DOPPIO_EXPORT CheckReport {
  CheckResult& operator[](Check check) {
    return results[static_cast<size_t>(check)];
  }
  const CheckResult& operator[](Check check) const {
    return results[static_cast<size_t>(check)];
  }

  std::string name;
  std::array<CheckResult, kAllChecks.size()> results;
  double seconds = 0;
  // Such an operator, as Load, may have no examples.
  bool works_on_blobs = false;
};

// Checks an operator on its own examples. Throws only if it is unknown.
DOPPIO_EXPORT CheckReport CheckOperator(std::string_view type,
                                        const CheckOptions& options = {});

// A tensor for each sample, of `type` unless it names its own. Indices are
// int32.
DOPPIO_EXPORT std::vector<Tensor> Draw(const std::vector<Sample>& samples,
                                       DType type = DType::kFloat32,
                                       int64_t seed = 0);

// From the inputs, with floats widened to float64 or complex128, to the
// outputs.
using ReferenceFunction =
    std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

// Checks an operator on one tensor for each input that `def` names. Without
// `reference` it is held to its own.
DOPPIO_EXPORT CheckReport CheckCall(const OperatorDef& def,
                                    const std::vector<Tensor>& inputs,
                                    const ReferenceFunction& reference = {},
                                    const CheckOptions& options = {});

// Checks the devices, rewrites and derivatives of a net that reads from
// `workspace`. Throws if it does not run.
DOPPIO_EXPORT CheckReport CheckNet(const NetDef& net,
                                   const Workspace& workspace,
                                   const std::vector<std::string>& outputs,
                                   const CheckOptions& options = {});

// Repeats the check that left this folder.
DOPPIO_EXPORT CheckReport ReplayCheck(const std::string& folder,
                                      const CheckOptions& options = {});

// Whether nothing failed and something ran.
DOPPIO_EXPORT bool Passed(const std::vector<CheckReport>& reports);

// A table of operators by checks, then the reasons for skips and the failures.
DOPPIO_EXPORT std::string ReportsAsText(
    const std::vector<CheckReport>& reports);
DOPPIO_EXPORT std::string ReportsAsJson(
    const std::vector<CheckReport>& reports);

// A new folder's name under the temporary directory, for failure_folder.
DOPPIO_EXPORT std::string TemporaryFailureFolder();

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_CHECK_CHECK_H_
