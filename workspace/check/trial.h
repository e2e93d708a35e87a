// One case, and the checks that it goes through.

#ifndef DOPPIO_WORKSPACE_CHECK_TRIAL_H_
#define DOPPIO_WORKSPACE_CHECK_TRIAL_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "doppio/core/argument.h"
#include "doppio/core/internal/operator_kind.h"
#include "doppio/workspace/check/check.h"
#include "doppio/workspace/check/subject.h"

namespace doppio::check {

struct Trial {
  // For messages: example "matrix", X float32 [2, 3], axis=1.
  std::string ToString() const;
  bool has_reference() const;

  Subject subject;
  int64_t seed = 0;
  int64_t projections = 0;  // As in CheckOptions.

  // The rest is for a subject of one operator. `kind` is null otherwise.
  const OperatorKind* kind = nullptr;
  Arguments args;
  // By port, its place among the subject's inputs or outputs, or -1.
  std::vector<int> input_at, output_at;
  DType type = DType::kFloat32;
  ReferenceFunction reference;  // In place of the operator's own.

  // What an example adds.
  std::string example;
  std::string refusal;
  Tensors on_paper;
  std::vector<size_t> unrestricted;  // Inputs for which any values will do.
  Tensors other_inputs;              // Of other shapes, for a second run.
  bool has_wide_twin = false;        // The example is also tried in float64.
  // Its inputs were drawn with many ties, which its gradient checks keep.
  bool tied = false;
};

// `inputs` are those that `def` names. Its blobs get the names of the ports.
Trial TrialOf(const Registry& registry, const OperatorDef& def, Tensors inputs);

// The operator's own reference or the one given, as a function of the subject's
// inputs. `trial` must outlive it.
Function ReferenceOf(const Trial& trial);

// What a check has done over all trials. A check that fails throws.
struct Tally {
  int64_t cases = 0;
  std::string note;  // Why something was left out.
  // By input: the derivatives compared where the function was smooth.
  std::map<std::string, int64_t> smooth;
  std::optional<double> error;  // As in CheckResult.
};

void CheckContract(const Trial& trial, const CheckOptions& options, Tally&);
// A part of that. `outputs` are those of the plain run.
void CheckTraits(const Trial& trial, const Tensors& outputs);
void CheckReference(const Trial& trial, const CheckOptions& options, Tally&);
void CheckDevices(const Trial& trial, const CheckOptions& options, Tally&);
void CheckGradient(const Trial& trial, const CheckOptions& options, Tally&);
// What that and the next do for a trial that has projections.
void CheckProjections(const Subject& subject, int64_t count, Random random,
                      Tally& tally);
void CheckSecond(const Trial& trial, const CheckOptions& options, Tally&);

}  // namespace doppio::check

#endif  // DOPPIO_WORKSPACE_CHECK_TRIAL_H_
