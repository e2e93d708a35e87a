#include <algorithm>
#include <optional>
#include <utility>

#include "doppio/workspace/compile/block_uses.h"
#include "doppio/workspace/compile/layout.h"
#include "doppio/workspace/compile/passes.h"

namespace doppio::codegen {
namespace {

// More would not fit the registers, or be hard to read.
constexpr size_t kMostFusedTerms = 160, kMostFusedReductions = 8;

// Whether it is a view, or is made from constants without a sum.
bool CostsNothing(const Program& program, const Statement& definition) {
  const Expr value = definition.stores[0].value;
  return value->is_direct_load() ||
         std::ranges::all_of(definition.terms(), [&](Expr term) {
           return term->kind != Term::kReduce &&
                  (term->kind != Term::kLoad ||
                   program.buffer(term->buffer).kind == Buffer::kConstant);
         });
}

// Whether vectors of this type could do all its work.
bool StaysInType(const Statement& nest, DType dtype) {
  const auto fits = [&](Expr term) {
    if (term->kind == Term::kLoad) return term->is_direct_load();
    return term->dtype == dtype || term->dtype == DType::kBool;
  };
  return std::ranges::all_of(nest.terms(), fits) &&
         std::ranges::all_of(nest.stores, [&](const Store& store) {
           return !store.target || (store.target->dtype == dtype &&
                                    store.target->is_direct_load());
         });
}

struct Reads {
  double count = 0;  // Of elements.
  bool in_reduction = false;
};

Reads ReadsOf(const Program& program, const Statement& nest, int buffer) {
  const auto loads_in = [&](const std::vector<Expr>& terms) {
    return static_cast<double>(
        std::ranges::count(terms, buffer, &Term::buffer));
  };
  Reads reads = {loads_in(nest.terms())};
  for (const Expr reduction : nest.terms(Term::kReduce)) {
    const double loads = loads_in(TermsOf({reduction}));
    reads.count += loads * (program.Iterations(reduction->axes) - 1);
    reads.in_reduction |= loads > 0;
  }
  reads.count *= program.Iterations(nest.axes);
  return reads;
}

class Fuser {
 public:
  Fuser(Program& program, Block& block, int depth)
      : program_(program),
        block_(block),
        depth_(depth),
        uses_(program, block) {}

  // Returns whether it has changed anything.
  bool Run() {
    bool has_changed = false;
    for (int position = 0; position < std::ssize(block_); ++position) {
      for (Block* inner :
           {&block_[position].body, &block_[position].otherwise}) {
        if (!inner->empty() && Fuser(program_, *inner, depth_ + 1).Run())
          has_changed = true;
      }
      if (DefinesBuffer(program_, block_[position], depth_))
        has_changed |= Fuse(position);
    }
    return has_changed;
  }

 private:
  bool Fuse(int position) {
    const int buffer = block_[position].stores[0].target->buffer;
    if (uses_.writers(buffer).size() > 1) return false;
    const Statement definition = WithOwnAxes(block_[position]);
    const bool is_free = CostsNothing(program_, definition);
    if (!is_free && !IsReadOnce(definition)) return false;
    std::vector<std::pair<int, Statement>> fused;
    for (const int reader : uses_.readers(buffer)) {
      if (std::optional<Statement> nest =
              Inlined(definition, position, reader)) {
        fused.emplace_back(reader, *std::move(nest));
      } else if (!is_free) {
        return false;
      }
    }
    for (auto& [reader, nest] : fused) {
      block_[reader] = std::move(nest);
      uses_.Update(reader);
    }
    return !fused.empty();
  }

  // A reader's axes must not be taken for those of a reduction.
  Statement WithOwnAxes(Statement nest) {
    MergeAxes(program_, nest);
    Substitution fresh;
    for (const Expr reduction : nest.terms(Term::kReduce)) {
      for (const int axis : reduction->axes)
        fresh[axis] = program_.NewAxis({program_.axis(axis).extent});
    }
    Substitute(program_, nest, fresh);
    return nest;
  }

  // And where that is no slower.
  bool IsReadOnce(const Statement& definition) {
    const Expr target = definition.stores[0].target;
    const bool reduces = !definition.terms(Term::kReduce).empty();
    const bool is_vector =
        IsFloat(target->dtype) && StaysInType(definition, target->dtype);
    // The parts of a product share their loads, so they stay together.
    if (reduces && uses_.readers(target->buffer).size() > 1) return false;
    double count = 0;
    for (const int reader : uses_.readers(target->buffer)) {
      const Statement& nest = block_[reader];
      const Reads reads = ReadsOf(program_, nest, target->buffer);
      if (reduces && reads.in_reduction) return false;
      // A loop takes vectors only if all of it can.
      if (IsFloat(target->dtype) &&
          is_vector != StaysInType(nest, target->dtype))
        return false;
      count += reads.count;
    }
    return count <= program_.Iterations(definition.axes);
  }

  std::optional<Statement> Inlined(const Statement& definition, int position,
                                   int reader) {
    if (block_[reader].kind != Statement::kNest) return std::nullopt;
    for (const Access& access : uses_.accesses(position)) {
      if (!access.writes && uses_.IsDisturbed(access, position + 1, reader))
        return std::nullopt;
    }
    Statement nest = block_[reader];
    const Expr value = definition.stores[0].value;
    if (!ReplaceLoads(program_, definition, nest, [&](const Substitution& at) {
          return program_.Substitute(value, at);
        }))
      return std::nullopt;
    const bool is_too_large =
        !value->is_direct_load() &&
        (nest.terms().size() > kMostFusedTerms ||
         nest.terms(Term::kReduce).size() > kMostFusedReductions);
    if (is_too_large || !uses_.IsParallel(nest)) return std::nullopt;
    std::vector<std::string> operators = definition.operators;
    for (const std::string& type : nest.operators) {
      if (std::ranges::count(operators, type) == 0) operators.push_back(type);
    }
    nest.operators = std::move(operators);
    return nest;
  }

  Program& program_;
  Block& block_;
  const int depth_;
  BlockUses uses_;
};

}  // namespace

void FuseNests(Program& program, Block& function) {
  // Once its readers have merged, a buffer may be read only once.
  do {
    RemoveDeadStores(program, function);
  } while (Fuser(program, function, 0).Run());
}

}  // namespace doppio::codegen
