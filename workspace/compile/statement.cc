#include "doppio/workspace/compile/statement.h"

#include <algorithm>

namespace doppio::codegen {
namespace {

Access AccessBy(Expr load, bool writes) {
  return {load->buffer, writes,
          load->operands.empty() ? &load->index : nullptr};
}

void AddAccesses(const Statement& statement, std::vector<Access>& accesses) {
  for (const Expr load : statement.terms(Term::kLoad))
    accesses.push_back(AccessBy(load, false));
  for (const Store& store : statement.stores) {
    if (store.target) accesses.push_back(AccessBy(store.target, true));
  }
  for (const CallArgument& argument : statement.arguments) {
    if (!argument.number)
      accesses.push_back({argument.buffer, argument.is_written});
  }
  for (const Block* block : {&statement.body, &statement.otherwise}) {
    for (const Statement& inner : *block) AddAccesses(inner, accesses);
  }
}

}  // namespace

std::vector<Expr> Statement::roots() const {
  std::vector<Expr> all;
  for (const Store& store : stores) {
    all.push_back(store.target);
    all.push_back(store.value);
  }
  return all;
}

std::vector<Expr> Statement::computed() const {
  if (condition) return {condition};
  std::vector<Expr> all;
  for (const Store& store : stores) {
    all.push_back(store.value);
    if (store.target && !store.target->operands.empty())
      all.push_back(store.target->operands[0]);
  }
  return all;
}

std::vector<Expr> Statement::terms() const { return TermsOf(computed()); }

std::vector<Expr> Statement::terms(Term::Kind wanted) const {
  std::vector<Expr> found = terms();
  std::erase_if(found, [&](Expr term) { return term->kind != wanted; });
  return found;
}

std::vector<Access> AccessesOf(const Statement& statement) {
  std::vector<Access> accesses;
  AddAccesses(statement, accesses);
  return accesses;
}

bool MayFail(const Statement& statement) {
  return std::ranges::any_of(statement.stores, &Store::failure) ||
         std::ranges::any_of(statement.body, MayFail) ||
         std::ranges::any_of(statement.otherwise, MayFail);
}

void Rewrite(Program& program, Statement& nest, const Program::Change& change) {
  const std::vector<Expr> roots = program.Rewrite(nest.roots(), change);
  for (size_t i = 0; i < nest.stores.size(); ++i) {
    nest.stores[i].target = roots[2 * i];
    nest.stores[i].value = roots[2 * i + 1];
  }
}

void Substitute(Program& program, Statement& nest,
                const Substitution& substitution) {
  Rewrite(program, nest, program.Substituting(substitution));
  Index counters;
  for (const int axis : nest.axes)
    counters.push_back(Affine::Of(axis).With(substitution));
  nest.axes = AxesOf(counters);
}

}  // namespace doppio::codegen
