#include "doppio/tests/fuzz/small.h"

#include "doppio/core/error.h"
#include "doppio/core/internal/preparation.h"
#include "doppio/core/shapes.h"
#include "doppio/workspace/builtins.h"
#include "doppio/workspace/operators/files.h"

namespace doppio::fuzz {
namespace {

constexpr int64_t kMostElements = 1 << 13;
constexpr double kMostMultiplyAdds = 1 << 18;

// Prepares a copy of the operator, to see what it would cost.
void EnforceCheap(const OperatorKind& kind, const void* op, const Shapes& s) {
  internal::Preparation call = internal::Preparation::Of(s);
  call.kind = &kind;
  call.will_run = false;
  // Even empty rows are steps.
  for (int i = 0; kind.schema.has_regions && i < s.num_inputs(); ++i) {
    if (s.input(i).rank() > 0) EnforceSmall(s.input(i).First(1));
  }
  call.Run(kind.clone(op).get());
  for (const auto& output : call.outputs) EnforceSmall(output.type.shape);
  DOPPIO_ENFORCE(call.multiply_adds <= kMostMultiplyAdds, "too slow to fuzz");
}

}  // namespace

void EnforceSmall(const Shape& shape) {
  DOPPIO_ENFORCE(shape.size() <= kMostElements, "too large to fuzz");
}

const Registry& SmallOperators() {
  static const Registry& all =
      *new Registry(WithoutFileOperators(DefaultRegistry()));
  static const Registry& registry = *[] {
    auto* small = new Registry(all);
    for (const std::string& name : all.Names()) {
      const OperatorKind& whole = all.Get(name);
      OperatorKind kind = whole;
      kind.schema.is_internal = name == "While" || name == "Print";
      if (kind.prepare) {
        kind.prepare = [&whole](void* op, Shapes& s) {
          EnforceCheap(whole, op, s);
          whole.prepare(op, s);
        };
      }
      small->Replace(std::move(kind));
    }
    return small;
  }();
  return registry;
}

}  // namespace doppio::fuzz
