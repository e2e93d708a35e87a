// Differentiates forwards, from the input on, so that a branch that is not
// taken adds nothing. Backwards, `x > 0 ? log(x) : 0` would give 0 * inf at 0.

#include <algorithm>
#include <numeric>

#include "doppio/core/error.h"
#include "doppio/operators/kernels/formula/expression.h"

namespace doppio::kernels {
namespace {

using enum Function;

const Expression& SlopesOf(Function function) {
  static const auto& all = *new std::vector<Expression>([] {
    std::vector<Expression> parsed;
    for (const FunctionInfo& info : Functions()) {
      parsed.push_back(
          info.slopes.empty()
              ? Expression()
              : Expression::Parse(fmt::format("y, a, b -> {}", info.slopes)));
    }
    return parsed;
  }());
  return all[static_cast<int>(function)];
}

// Arithmetic on derivatives, in which zero times anything is zero.
class Algebra {
 public:
  explicit Algebra(Expression& e) : e_(e) {
    for (int i = 0; i < e.size(); ++i) {
      may_be_complex_ &= InfoOf(e[i].function).Takes(DType::kComplex64);
    }
  }

  int Plus(int a, int b) {
    if (e_.Is(a, 0)) return b;
    return e_.Is(b, 0) ? a : e_.Apply(kAdd, a, b);
  }

  int Times(int a, int b) {
    if (e_.Is(a, 0) || e_.Is(b, 0)) return e_.Constant(0);
    if (IsMasked(a) && !IsMasked(b)) std::swap(a, b);
    const auto [p, q, r] = e_[b].slots;
    if (IsMasked(b)) {
      const int yes = Times(a, q);
      return e_.Apply(kSelect, p, yes, Times(a, r));
    }
    if (e_.Is(b, -1)) return e_.Apply(kNeg, a);
    if (e_[b].function == kDiv && e_.Is(p, 1)) return e_.Apply(kDiv, a, q);
    return e_.Apply(kMul, a, b);
  }

  int Conj(int a) {
    if (!may_be_complex_) return a;
    if (!IsMasked(a)) return e_.Apply(kConj, a);
    const auto [condition, yes, no] = e_[a].slots;
    const int first = Conj(yes);
    return e_.Apply(kSelect, condition, first, Conj(no));
  }

 private:
  bool IsMasked(int a) const {
    return e_[a].function == kSelect &&
           (e_.Is(e_[a].slots[1], 0) || e_.Is(e_[a].slots[2], 0));
  }

  Expression& e_;
  bool may_be_complex_ = true;
};

// The derivatives of a term by the input z and by conj(z).
using Tangent = std::array<int, 2>;

Tangent TangentOf(int i, const std::vector<Tangent>& tangents, Expression& e,
                  Algebra& algebra) {
  const Term term = e[i];
  const auto [a, b, c] = term.slots;
  const int zero = e.Constant(0);
  Tangent sum = {zero, zero};
  if (std::ranges::all_of(term.operands(), [&](int operand) {
        return tangents[operand] == sum;
      })) {
    return sum;
  }
  if (term.function == kConj)
    return {algebra.Conj(tangents[a][1]), algebra.Conj(tangents[a][0])};
  if (term.function == kSelect) {
    return {e.Apply(kSelect, a, tangents[b][0], tangents[c][0]),
            e.Apply(kSelect, a, tangents[b][1], tangents[c][1])};
  }
  const std::vector<int> slopes =
      e.Inline(SlopesOf(term.function), std::array{i, a, b});
  if (term.function == kCabs) {
    // Of a real result, each of the two derivatives is the other's conjugate.
    const int own = algebra.Times(tangents[a][0], algebra.Conj(slopes[0]));
    const int by_z = algebra.Plus(
        own, algebra.Times(algebra.Conj(tangents[a][1]), slopes[0]));
    return {by_z, algebra.Conj(by_z)};
  }
  for (size_t k = 0; k < slopes.size(); ++k) {
    for (const int side : {0, 1}) {
      sum[side] = algebra.Plus(
          sum[side], algebra.Times(tangents[term.slots[k]][side], slopes[k]));
    }
  }
  return sum;
}

}  // namespace

GradientExpression GradientOf(const Expression& forward, int input,
                              const std::vector<bool>& arrives) {
  const int n = forward.num_inputs(),
            m = static_cast<int>(forward.results.size());
  Expression e(n + m);
  std::vector<int> known(n);
  std::iota(known.begin(), known.end(), 0);
  const std::vector<int> results = e.Inline(forward, known);
  Algebra algebra(e);

  const int count = e.size(), zero = e.Constant(0);
  std::vector<Tangent> tangents(count, {zero, zero});
  tangents[input][0] = e.Constant(1);
  for (int i = n + m; i < count; ++i)
    tangents[i] = TangentOf(i, tangents, e, algebra);

  int sum = zero;
  for (int k = 0; k < m; ++k) {
    if (!arrives[k]) continue;
    const auto [by_z, by_conj] = tangents[results[k]];
    sum = algebra.Plus(sum, algebra.Times(n + k, algebra.Conj(by_z)));
    sum = algebra.Plus(sum, algebra.Times(algebra.Conj(n + k), by_conj));
  }
  if (e.Is(sum, 0)) return {Expression(), {}};

  // Results are read, not computed again.
  known.insert(known.end(), results.begin(), results.end());
  for (int k = 0; k < m; ++k) known.push_back(n + k);
  const std::array roots = {sum};
  std::vector<bool> needed = e.Needed(roots, known);
  std::vector<int> leaves, sources;
  for (int i = 0; i < n + 2 * m; ++i) {
    if (!needed[known[i]] || e[known[i]].function == kConstant) continue;
    needed[known[i]] = false;
    leaves.push_back(known[i]);
    sources.push_back(i);
  }
  return {e.Extract(roots, leaves), sources};
}

}  // namespace doppio::kernels
