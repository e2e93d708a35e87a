// Passes that let ForwardCopies update a table where it is.

#include <algorithm>

#include "doppio/workspace/compile/block_uses.h"
#include "doppio/workspace/compile/layout.h"
#include "doppio/workspace/compile/passes.h"

namespace doppio::codegen {
namespace {

// The nest there stores x + z. If z is only cleared and added to, this has it
// start as x.
void TryStartingFrom(Program& program, Block& block, BlockUses& uses,
                     int position, int depth, Expr x, Expr z) {
  Statement& sum = block[position];
  const std::set<int>& writers = uses.writers(z->buffer);
  if (writers.size() != 2 || uses.readers(z->buffer).size() != 1 ||
      x->buffer == z->buffer)
    return;
  const int first = *writers.begin(), second = *writers.rbegin();
  Statement copy = sum;
  copy.stores = {{z, x}};
  const auto adds = [](const Store& store) {
    return store.combine == Function::kAdd;
  };
  if (!DefinesBuffer(program, copy, depth) ||
      !DefinesBuffer(program, block[first], depth) ||
      block[first].stores[0].value != program.Number(z->dtype, 0) ||
      second > position || block[second].kind != Statement::kNest ||
      !std::ranges::all_of(block[second].stores, adds) ||
      uses.IsDisturbed({x->buffer, false, &x->index}, first, position))
    return;
  block[first] = std::move(copy);
  sum.stores[0].value = z;
  uses.Update(first);
  uses.Update(position);
}

void ScatterInPlaceIn(Program& program, Block& block, int depth) {
  for (Statement& statement : block) {
    ScatterInPlaceIn(program, statement.body, depth + 1);
    ScatterInPlaceIn(program, statement.otherwise, depth + 1);
  }
  BlockUses uses(program, block);
  for (int position = 0; position < std::ssize(block); ++position) {
    if (block[position].stores.size() != 1) continue;
    const Expr value = block[position].stores[0].value;
    if (value->kind == Term::kApply && value->function == Function::kAdd &&
        std::ranges::all_of(value->operands, &Term::is_direct_load))
      TryStartingFrom(program, block, uses, position, depth, value->operands[0],
                      value->operands[1]);
  }
}

}  // namespace

void HoistChecks(Block& function) {
  for (auto check = function.begin(); check != function.end(); ++check) {
    if (check->kind != Statement::kNest || !MayFail(*check)) continue;
    const std::vector<Access> reads = AccessesOf(*check);
    const auto feeds_it = [&](const Access& access) {
      return access.writes &&
             std::ranges::count(reads, access.buffer, &Access::buffer) > 0;
    };
    // An earlier check may guard its loads.
    auto place = check;
    while (place != function.begin() && !MayFail(place[-1]) &&
           std::ranges::none_of(AccessesOf(place[-1]), feeds_it))
      --place;
    std::rotate(place, check, check + 1);
  }
}

void ScatterInPlace(Program& program, Block& function) {
  ScatterInPlaceIn(program, function, 0);
}

}  // namespace doppio::codegen
