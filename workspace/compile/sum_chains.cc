#include <algorithm>
#include <map>

#include "doppio/workspace/compile/reductions.h"

namespace doppio::codegen {
namespace {

// Each step rounds at the size of what the sum started from. In a longer one
// that would show, and the addition that it saves would not.
constexpr double kLongestChainedSum = 32;

class SumChainer {
 public:
  SumChainer(Program& program, const Statement& nest)
      : p_(program), uses_(CountUses(nest.computed())) {}

  // It goes down through the terms that have one use, outside reductions.
  Expr Chained(Expr x) {
    if (x->kind != Term::kApply || uses_[x] > 1) return x;
    if (!IsAddition(x)) {
      Term term = *x;
      for (Expr& operand : term.operands) operand = Chained(operand);
      return p_.Build(std::move(term));
    }
    std::vector<Expr> parts, ways, others;
    AddParts(x, parts);
    for (const Expr part : parts) {
      if (part->is_direct_load())
        ways = {ways.empty() ? part
                             : p_.Apply(Function::kAdd, {ways[0], part})};
    }
    // The sums of one loop stay apart.
    std::map<std::vector<int>, size_t> next_way;
    for (const Expr part : parts) {
      if (part->is_direct_load()) continue;
      if (!IsShortSum(part) || part->free_axes != x->free_axes) {
        others.push_back(Chained(part));
        continue;
      }
      const size_t way = next_way[part->axes]++;
      if (way == ways.size()) {
        ways.push_back(part);
        continue;
      }
      Term sum = *part;
      sum.operands.push_back(ways[way]);
      ways[way] = p_.Build(std::move(sum));
    }
    if (next_way.empty()) return x;
    ways.insert(ways.end(), others.begin(), others.end());
    return InPairs(p_, Function::kAdd, ways);
  }

 private:
  bool IsAddition(Expr x) {
    return x->kind == Term::kApply && x->function == Function::kAdd &&
           uses_[x] == 1;
  }

  bool IsShortSum(Expr x) {
    return x->kind == Term::kReduce && x->function == Function::kAdd &&
           uses_[x] == 1 && StepsOf(p_, x->axes) <= kLongestChainedSum;
  }

  void AddParts(Expr x, std::vector<Expr>& parts) {
    if (!IsAddition(x)) return parts.push_back(x);
    for (const Expr operand : x->operands) AddParts(operand, parts);
  }

  Program& p_;
  std::map<Expr, int> uses_;
};

}  // namespace

void ChainSums(Program& program, Statement& nest) {
  SumChainer chainer(program, nest);
  for (Store& store : nest.stores) store.value = chainer.Chained(store.value);
}

}  // namespace doppio::codegen
