#include <algorithm>
#include <utility>

#include "doppio/workspace/compile/block_uses.h"
#include "doppio/workspace/compile/layout.h"
#include "doppio/workspace/compile/passes.h"
#include "doppio/workspace/compile/tiles.h"
#include "doppio/workspace/compile/vector_axis.h"

namespace doppio::codegen {
namespace {

// Makes the axis the last one of the buffer that the nest defines, if all its
// readers can follow. That is how images come to have their channels last.
void TryRelayout(Program& program, Block& block, BlockUses& uses, int position,
                 int axis) {
  Statement& definition = block[position];
  const Expr old = definition.stores[0].target;
  if (old->index.stride(axis) == 1 || uses.writers(old->buffer).size() > 1)
    return;
  Affine index;
  for (const int other : old->index.axes()) {
    if (other != axis)
      index = index * program.axis(other).extent + Affine::Of(other);
  }
  const Expr target = program.Load(
      old->buffer, index * program.axis(axis).extent + Affine::Of(axis));
  std::map<int, Statement> changed;
  for (const int reader : uses.readers(old->buffer)) {
    if (block[reader].kind != Statement::kNest ||
        !ReplaceLoads(program, definition, changed[reader] = block[reader],
                      [&](const Substitution& at) {
                        return program.Substitute(target, at);
                      }))
      return;
  }
  for (auto& [reader, nest] : changed) block[reader] = std::move(nest);
  definition.stores[0].target = target;
  MergeAxes(program, definition);
}

void ScheduleBlock(Program& program, Block& block, int depth) {
  BlockUses uses(program, block);
  for (int position = 0; position < std::ssize(block); ++position) {
    Statement& nest = block[position];
    ScheduleBlock(program, nest.body, depth + 1);
    ScheduleBlock(program, nest.otherwise, depth + 1);
    if (nest.kind != Statement::kNest) continue;
    MergeAxes(program, nest);
    if (DefinesBuffer(program, nest, depth)) {
      if (nest.stores[0].value->function == Function::kRelu)
        program.ExpectZeros(nest.stores[0].target->buffer);
      const int axis = VectorAxisOf(program, nest, /*may_relayout=*/true);
      if (axis != kNoAxis) TryRelayout(program, block, uses, position, axis);
    }
    Statement group = {Statement::kGroup, nest.operators};
    AppendTiled(program, nest, VectorAxisOf(program, nest, false), depth,
                group.body);
    nest = std::move(group);
  }
}

}  // namespace

void ScheduleNests(Program& program, Block& function) {
  ScheduleBlock(program, function, 0);
}

}  // namespace doppio::codegen
