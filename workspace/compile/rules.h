// How the operators without an expansion become statements. A rule throws if C
// cannot do what the node asks.

#ifndef DOPPIO_WORKSPACE_COMPILE_RULES_H_
#define DOPPIO_WORKSPACE_COMPILE_RULES_H_

#include <span>
#include <string_view>

#include "doppio/workspace/compile/lowering.h"

namespace doppio::codegen {

struct Rule {
  std::string_view types;  // With spaces between them.
  void (*lower)(const Site&);
};
using Rules = std::span<const Rule>;

// Each is in the file NAME_rules.cc.
Rules ClassificationRules();
Rules ElementwiseRules();
Rules IndexingRules();
Rules LinearAlgebraRules();
Rules MoveRules();
Rules ProductRules();
Rules QuantizedRules();
Rules RankingRules();
Rules ReductionRules();
Rules WindowRules();

// The rule for any operator that only copies elements to places that its
// arguments and its constant inputs decide.
void LowerMove(const Site& s);

// Applies the node's argument `activation`.
Expr Activated(const Site& s, Expr x);

// [before, axis, after]
Shape AroundAxis(const Shape& x, int64_t given);

// Reduces the second axis of x, which stays with extent 1.
Operand ReduceRows(const Emitter& e, std::string_view role, Function function,
                   const Operand& x);
// The same for where the first kMax or kMin is, or the first NaN, as int32.
Operand FirstExtremes(const Emitter& e, const Operand& x, Function function);

// Fails unless all indices are in [0, extent), or with `wraps` count from the
// end. Returns them as int32 in that range.
Operand CheckedIndices(const Emitter& e, const Operand& indices, int64_t extent,
                       bool wraps, std::string_view what = "an index");

}  // namespace doppio::codegen

#endif  // DOPPIO_WORKSPACE_COMPILE_RULES_H_
