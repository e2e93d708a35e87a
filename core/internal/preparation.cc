#include "doppio/core/internal/preparation.h"

#include <algorithm>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"

namespace doppio::internal {
namespace {

// Null if the operator has no Run.
const Overload* ChooseOverload(const Preparation& call) {
  // The overloads that get furthest explain a refusal best.
  int furthest = -1;
  DTypeSet accepted = 0;
  for (const Overload& overload : call.kind->overloads) {
    const int refused = call.FirstRefused(overload);
    if (refused == std::ssize(call.inputs)) return &overload;
    if (refused > furthest) accepted = 0;
    if (refused >= furthest) {
      furthest = refused;
      accepted |= overload.signature.Input(refused);
    }
  }
  if (furthest < 0) return nullptr;
  const Schema& schema = call.kind->schema;
  const TensorType* const first = call.inputs[0].type;
  Fail("{} must be {}, got {}{}", schema.input(furthest).name,
       Alternatives(accepted), call.inputs[furthest].type->dtype,
       furthest > 0 && first
           ? fmt::format(" ({} is {})", schema.input(0).name, first->dtype)
           : "");
}

}  // namespace

std::string Alternatives(DTypeSet types) {
  std::vector<std::string> names;
  for (int i = 0; i < kNumDTypes; ++i) {
    if (types >> i & 1) names.emplace_back(Name(static_cast<DType>(i)));
  }
  const std::string last = names.back();
  names.pop_back();
  return names.empty() ? last : Join(names) + " or " + last;
}

int Preparation::FirstRefused(const Overload& candidate) const {
  int i = 0;
  while (i < std::ssize(inputs) &&
         (!inputs[i].type ||
          candidate.signature.Input(i) & SetOf(inputs[i].type->dtype))) {
    ++i;
  }
  return i;
}

void Preparation::Run(void* op) {
  DOPPIO_ENFORCE(kind->prepare, "it has no definition for these arguments");
  overload = ChooseOverload(*this);
  type = inputs.empty() || !inputs[0].type ? DType::kFloat32
                                           : inputs[0].type->dtype;
  if (overload) type = overload->type.value_or(type);
  in_place.clear();
  appends.reset();
  derivations.clear();
  may_fail = stays_on_host = false;
  multiply_adds = 0;

  Shapes shapes(*this);
  kind->prepare(op, shapes);
  // An index may be out of range.
  const bool takes_indices =
      overload &&
      std::ranges::count(overload->signature.inputs, kIndexTypes) > 0;
  may_fail |= takes_indices && in_place.empty();
  checks_data = may_fail || takes_indices;
}

}  // namespace doppio::internal
