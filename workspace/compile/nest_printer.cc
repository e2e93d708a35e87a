#include "doppio/workspace/compile/nest_printer.h"

#include <algorithm>
#include <span>
#include <utility>

#include "doppio/workspace/compile/c_text.h"

namespace doppio::codegen {
namespace {

// A longer expression gets a variable.
constexpr size_t kLongestOperand = 64;
// A loop is unrolled if that gives no more terms than this.
constexpr double kMostUnrolledTerms = 150;

class NestPrinter {
 public:
  NestPrinter(Program& program, Scope scope, Routines& routines)
      : p_(program),
        scope_(std::move(scope)),
        routines_(routines),
        printer_(scope_, routines, [this](Expr x) { return Operand(x); }) {}

  void Print(const Statement& nest) {
    const std::vector<Expr> roots = nest.computed();
    uses_ = CountUses(roots);
    variables_.clear();
    Loops('i', nest.axes, roots, [&] { PrintStores(nest); });
  }

  std::string text;

 private:
  void Line(std::string_view line) {
    text += fmt::format("{:{}}{}\n", "", 2 * depth_, line);
  }

  bool IsReady(Expr term) const {
    return std::ranges::all_of(term->free_axes, [&](int axis) {
      return scope_.counters.contains(axis);
    });
  }

  CText Declare(Expr term, const CText& value) {
    const std::string name = fmt::format("t{}", num_temporaries_++);
    Line(fmt::format("const {} {} = {};", printer_.TypeOf(term), name,
                     value.text));
    return {variables_[term] = name};
  }

  CText Operand(Expr term) {
    if (variables_.contains(term)) return {variables_[term]};
    CText value = printer_.Spell(term);
    if (term->kind == Term::kLoad && uses_[term] > 2 && IsFloat(term->dtype) &&
        term->lanes * SizeOf(term->dtype) >= 16 &&
        p_.buffer(term->buffer).kind == Buffer::kConstant)
      value = {fmt::format("{}({})", routines_.Use("held", term->type()),
                           value.text)};
    const bool is_shared = term->kind != Term::kConstant && uses_[term] > 1;
    return is_shared || value.text.size() > kLongestOperand
               ? Declare(term, value)
               : value;
  }

  void Name(Expr term) {
    if (term->kind != Term::kConstant && !variables_.contains(term))
      Declare(term, printer_.Spell(term));
  }

  // The outermost terms within `roots` for which `stop` holds, and that have no
  // variable.
  std::vector<Expr> Find(const std::vector<Expr>& roots,
                         const std::function<bool(Expr)>& stop) const {
    std::vector<Expr> found, pending(roots.rbegin(), roots.rend());
    for (std::set<Expr> seen; !pending.empty();) {
      const Expr term = pending.back();
      pending.pop_back();
      if (variables_.contains(term) || !seen.insert(term).second) continue;
      if (stop(term)) {
        found.push_back(term);
      } else {
        pending.insert(pending.end(), term->operands.rbegin(),
                       term->operands.rend());
      }
    }
    return found;
  }

  // Runs the reductions within `roots`. Those with the same axes share loops.
  void Reduce(const std::vector<Expr>& roots) {
    for (;;) {
      std::vector<Expr> group =
          Find(roots, [](Expr term) { return term->kind == Term::kReduce; });
      if (group.empty()) return;
      const std::vector<int> axes = group[0]->axes;
      std::erase_if(group, [&](Expr term) { return term->axes != axes; });
      std::vector<Expr> starts, bodies;
      for (const Expr reduction : group) {
        starts.push_back(
            reduction->operands.size() > 1
                ? reduction->operands[1]
                : p_.Identity(reduction->function, reduction->dtype));
      }
      Reduce(starts);
      for (const Expr reduction : group) {
        const std::string name = variables_[reduction] =
            fmt::format("sum{}", num_sums_++);
        const Expr start = starts[bodies.size()];
        Line(fmt::format("{} {} = {};", printer_.TypeOf(reduction), name,
                         printer_.As(start, reduction->type()).text));
        bodies.push_back(reduction->operands[0]);
      }
      Loops('k', axes, bodies, [&] {
        for (const Expr reduction : group) Accumulate(reduction);
      });
    }
  }

  void Accumulate(Expr reduction) {
    const Expr body = reduction->operands[0];
    if (reduction->function == Function::kAdd && IsFloat(reduction->dtype)) {
      const CText term = variables_.contains(body) || uses_[body] > 1
                             ? Operand(body)
                             : printer_.Spell(body);
      return Line(fmt::format("{} += {};", variables_[reduction], term.text));
    }
    const CText next =
        printer_.Spell(p_.Apply(reduction->function, {reduction, body}));
    Line(fmt::format("{} = {};", variables_[reduction], next.text));
  }

  // Whether a loop of few steps around these should become straight code.
  bool Unrolls(std::span<const int> axes,
               const std::vector<Expr>& roots) const {
    const Axis& axis = p_.axis(axes[0]);
    const std::vector<Expr> terms = TermsOf(roots);
    return axes.size() == 1 && axis.vector.lanes == 1 &&
           axis.extent <= 8 * axis.step &&
           static_cast<double>(terms.size() * axis.extent) <=
               kMostUnrolledTerms * axis.step &&
           std::ranges::none_of(
               terms, [](Expr term) { return term->kind == Term::kReduce; });
  }

  void OpenSparseLoop(int axis, const std::string& counter, Expr product) {
    const Expr factor = product->operands[0];
    const std::string left = fmt::format("t{}", num_temporaries_++);
    Line(fmt::format(
        "uint64_t {} = {}({}, {});", left,
        routines_.Use("nonzeros", product->type()),
        scope_.Address(factor->buffer, factor->index.With({{axis, 0}})),
        p_.axis(axis).extent));
    Line(fmt::format("for (int {0}; {1}(&{2}, &{0});) {{", counter,
                     routines_.Use("take", product->type()), left));
  }

  void Loops(char letter, std::span<const int> axes,
             const std::vector<Expr>& roots,
             const std::function<void()>& body) {
    if (axes.empty()) {
      Reduce(roots);
      return body();
    }
    const std::vector<Expr> invariants =
        Find(roots, [&](Expr term) { return IsReady(term); });
    Reduce(invariants);
    for (const Expr term : invariants) Name(term);

    const Axis& axis = p_.axis(axes[0]);
    const auto same_letter = std::ranges::count_if(
        scope_.counters,
        [&](const auto& entry) { return entry.second[0] == letter; });
    const std::string counter = fmt::format("{}{}", letter, same_letter);
    if (axis.skips_zeros) {
      OpenSparseLoop(axes[0], counter, roots[0]);
    } else {
      routines_.UseType(axis.vector);
      const Affine step = p_.WidthOf(axis.vector) * axis.step;
      Line(fmt::format("{0}for (int {1} = 0; {1} < {2}; {3}) {{",
                       Unrolls(axes, roots) ? "UNROLL " : "", counter,
                       axis.extent,
                       step == 1 ? "++" + counter
                                 : counter + " += " + scope_.IndexText(step)));
    }
    const std::map<Expr, std::string> outside = variables_;
    scope_.counters[axes[0]] = counter;
    ++depth_;
    Loops(letter, axes.subspan(1), roots, body);
    --depth_;
    scope_.counters.erase(axes[0]);
    variables_ = outside;
    Line("}");
  }

  void PrintStores(const Statement& nest) {
    const std::vector<Expr> loads = nest.terms(Term::kLoad);
    const bool may_overwrite =
        std::ranges::any_of(nest.stores, [&](const Store& store) {
          return store.target &&
                 (p_.buffer(store.target->buffer).kind == Buffer::kOutput ||
                  std::ranges::count(loads, store.target->buffer,
                                     &Term::buffer) > 0);
        });
    for (const Store& store : nest.stores) {
      if (may_overwrite && nest.stores.size() > 1) Name(store.value);
    }
    for (const auto& [target, value, combine, failure] : nest.stores) {
      if (!target) {
        Line(fmt::format("if ({}) return true;", Operand(value).text));
        continue;
      }
      // An earlier store may have changed the target, so it is read only now.
      const Expr next = combine == Function::kCopy
                            ? value
                            : p_.Apply(combine, {target, value});
      const std::map<Expr, std::string> before = variables_;
      Line(printer_.Assignment(target, next));
      if (combine != Function::kCopy) variables_ = before;
    }
  }

  Program& p_;
  Scope scope_;
  Routines& routines_;
  const ExpressionPrinter printer_;
  std::map<Expr, int> uses_;
  std::map<Expr, std::string> variables_;
  int depth_ = 1, num_temporaries_ = 0, num_sums_ = 0;
};

}  // namespace

std::string PrintNests(Program& program, const Block& nests, Scope scope,
                       Routines& routines) {
  NestPrinter printer(program, std::move(scope), routines);
  for (const Statement& nest : nests) printer.Print(nest);
  return std::move(printer.text);
}

}  // namespace doppio::codegen
