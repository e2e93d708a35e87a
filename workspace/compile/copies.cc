#include <algorithm>
#include <optional>

#include "doppio/workspace/compile/block_uses.h"
#include "doppio/workspace/compile/layout.h"
#include "doppio/workspace/compile/passes.h"

namespace doppio::codegen {
namespace {

// All of the buffer `from` goes to a stretch of `to`.
struct WholeCopy {
  int from, to;
  Affine offset;
};

std::optional<WholeCopy> AsWholeCopy(Program& program, Statement& nest,
                                     int depth) {
  if (nest.kind != Statement::kNest || nest.stores.size() != 1)
    return std::nullopt;
  if (!nest.stores[0].target || nest.stores[0].combine != Function::kCopy)
    return std::nullopt;
  const auto& [target, value, combine, failure] = nest.stores[0];
  if (!target->is_direct_load() || !value->is_direct_load())
    return std::nullopt;
  Statement reversed = nest;
  reversed.stores = {{value, target}};
  const Affine offset = target->index - value->index;
  const bool keeps_order = std::ranges::none_of(
      nest.axes, [&](int axis) { return offset.stride(axis) != 0; });
  if (!keeps_order || !DefinesBuffer(program, reversed, depth))
    return std::nullopt;
  return WholeCopy{value->buffer, target->buffer, offset};
}

void Redirect(Program& program, const WholeCopy& copy, Statement& statement) {
  const auto redirected = [&](Expr term) {
    if (term->buffer != copy.from) return term;
    Term load = *term;
    load.buffer = copy.to;
    load.index = load.index + copy.offset;
    return program.Build(std::move(load));
  };
  Rewrite(program, statement, redirected);
  statement.condition = program.Rewrite({statement.condition}, redirected)[0];
  for (CallArgument& argument : statement.arguments) {
    if (argument.buffer == copy.from)
      argument = {copy.to, argument.index + copy.offset, argument.is_written};
  }
  for (Block* block : {&statement.body, &statement.otherwise}) {
    for (Statement& inner : *block) Redirect(program, copy, inner);
  }
}

void ForwardCopiesIn(Program& program, Block& block, int depth) {
  for (Statement& statement : block) {
    ForwardCopiesIn(program, statement.body, depth + 1);
    ForwardCopiesIn(program, statement.otherwise, depth + 1);
  }
  BlockUses uses(program, block);
  int last_failure = -1;
  for (int position = 0; position < std::ssize(block); ++position) {
    if (MayFail(block[position])) last_failure = position;
    const std::optional<WholeCopy> copy =
        AsWholeCopy(program, block[position], depth);
    if (!copy || uses.writers(copy->from).empty()) continue;
    std::set<int> users = uses.readers(copy->from);
    users.insert(uses.writers(copy->from).begin(),
                 uses.writers(copy->from).end());
    const int first = *users.begin();
    const Access stretch = {copy->to, true,
                            &block[position].stores[0].target->index};
    const bool is_seen = program.buffer(copy->to).kind != Buffer::kScratch;
    if ((is_seen && last_failure >= first) ||
        *uses.writers(copy->from).rbegin() > position ||
        uses.IsDisturbed(stretch, first + 1, position, /*or_reads=*/true) ||
        uses.IsDisturbed(stretch, position + 1, *users.rbegin() + 1))
      continue;
    // The first may read the old elements, if it replaces each with its own.
    std::map<int, Statement> changed;
    for (const int user : users)
      Redirect(program, *copy, changed[user] = block[user]);
    if (uses.IsDisturbed(stretch, first, first + 1) ||
        (block[first].kind != Statement::kNest &&
         uses.IsDisturbed(stretch, first, first + 1, true)) ||
        std::ranges::any_of(changed, [&](const auto& entry) {
          return entry.first != position &&
                 entry.second.kind == Statement::kNest &&
                 !uses.IsParallel(entry.second);
        }))
      continue;
    changed[position].stores.clear();
    for (auto& [user, statement] : changed) {
      block[user] = std::move(statement);
      uses.Update(user);
    }
  }
}

}  // namespace

void ForwardCopies(Program& program, Block& function) {
  ForwardCopiesIn(program, function, 0);
  RemoveDeadStores(program, function);
}

}  // namespace doppio::codegen
