// Costs are rough counts of instructions, for the widest vectors.

#include "doppio/workspace/compile/vector_axis.h"

#include <algorithm>
#include <cmath>

#include "doppio/workspace/compile/pieces.h"

namespace doppio::codegen {
namespace {

constexpr double kLaneCost = 2;  // Of moving one lane to or from memory.
constexpr double kFoldCost = 6;

double Evaluations(const Program& program, Expr term) {
  return program.Iterations({term->free_axes.begin(), term->free_axes.end()});
}

// Every term that varies from lane to lane must be of this type or a mask, but
// for a load that is converted at once.
bool FitsVectors(const std::vector<Expr>& terms, int axis, DType dtype) {
  const auto is_vector = [&](Expr x) {
    return !x->DependsOn(axis) || x->dtype == dtype || x->dtype == DType::kBool;
  };
  return IsFloat(dtype) && std::ranges::all_of(terms, [&](Expr term) {
           if (!term->DependsOn(axis)) return true;
           if (term->kind == Term::kLoad)
             return term->operands.empty() ||
                    !term->operands[0]->DependsOn(axis);
           if (term->kind == Term::kCast &&
               term->operands[0]->kind == Term::kLoad)
             return term->dtype == dtype;
           const bool compares_masks =
               term->kind == Term::kApply &&
               term->function >= Function::kEqual &&
               term->operands[0]->dtype == DType::kBool &&
               term->function != Function::kNot;
           return is_vector(term) && !compares_masks &&
                  std::ranges::all_of(term->operands, is_vector) &&
                  (term->dtype == dtype ||
                   term->function != Function::kSelect) &&
                  (term->dtype == dtype || term->kind == Term::kApply);
         });
}

// The instructions for each element along the axis.
double VectorsPerElement(const Program& program, int axis, DType dtype) {
  const int64_t extent = program.axis(axis).extent;
  double vectors = 0;
  for (const Piece& piece : PiecesOf(extent, MostLanes(dtype)))
    vectors += static_cast<double>(piece.extent) / piece.lanes;
  return vectors / static_cast<double>(extent);
}

// `iterations` is of the innermost loop around these terms.
double CostOf(const Program& program, const std::vector<Expr>& terms,
              double iterations, int axis, DType dtype) {
  const double share =
      axis == kNoAxis ? 1 : VectorsPerElement(program, axis, dtype);
  double cost = 0;
  for (const Expr term : terms) {
    double count = Evaluations(program, term) * program.Iterations(term->axes);
    if (term->kind == Term::kApply && InfoOf(term->function).nanoseconds > 0.1)
      count *= 10;
    const bool is_strided = term->kind == Term::kLoad &&
                            term->DependsOn(axis) &&
                            term->index.stride(axis) != 1;
    if (!is_strided) {
      cost += term->DependsOn(axis) ? count * share : count;
    } else if (!IsWorthPacking(program, term, iterations)) {
      cost += kLaneCost * std::max(count, iterations / 4);
    } else {
      cost += program.buffer(term->buffer).kind == Buffer::kConstant
                  ? count * share
                  : kLaneCost * count;
    }
  }
  return cost;
}

struct AxisChoice {
  int axis;
  double cost;
};

AxisChoice BestForReduction(const Program& program, Expr reduction,
                            double outer) {
  const std::vector<Expr> terms = TermsOf(reduction->operands);
  const double results = Evaluations(program, reduction),
               count = program.Iterations(reduction->axes);
  const auto cost_along = [&](int axis, double share) {
    return CostOf(program, terms, outer * count, axis, reduction->dtype) +
           results * count * share;
  };
  const double plain = cost_along(kNoAxis, 1);
  AxisChoice best = {kNoAxis, 0};  // The cost is what it adds to the plain one.
  for (const int axis : reduction->axes) {
    if (!reduction->operands[0]->DependsOn(axis) ||
        !FitsVectors(terms, axis, reduction->dtype))
      continue;
    const double folds = static_cast<double>(
        PiecesOf(program.axis(axis).extent, MostLanes(reduction->dtype))
            .size());
    const double cost =
        cost_along(axis, VectorsPerElement(program, axis, reduction->dtype)) +
        kFoldCost * folds * results - plain;
    if (cost < best.cost) best = {axis, cost};
  }
  return best;
}

}  // namespace

bool IsWorthPacking(const Program& program, Expr load, double iterations) {
  const Buffer& buffer = program.buffer(load->buffer);
  const double count = Evaluations(program, load);
  return load->is_direct_load() &&
         count <= static_cast<double>(buffer.type.shape.size()) &&
         (buffer.kind == Buffer::kConstant || iterations >= 4 * count);
}

int VectorAxisOf(const Program& program, Expr reduction, double iterations) {
  return BestForReduction(program, reduction, iterations).axis;
}

int VectorAxisOf(const Program& program, const Statement& nest,
                 bool may_relayout) {
  const std::vector<Expr> terms = nest.terms();
  const double results = program.Iterations(nest.axes);
  const DType dtype = nest.stores[0].value->dtype;
  double iterations = results;
  AxisChoice best = {kNoAxis,
                     results * static_cast<double>(nest.stores.size())};
  for (const Expr reduction : nest.terms(Term::kReduce)) {
    iterations =
        std::max(iterations, results * program.Iterations(reduction->axes));
    best.cost += BestForReduction(program, reduction, results).cost;
  }
  best.cost += CostOf(program, terms, iterations, kNoAxis, dtype);
  for (const int axis : nest.axes) {
    if (!FitsVectors(terms, axis, dtype)) continue;
    double cost = CostOf(program, terms, iterations, axis, dtype);
    for (const auto& [target, value, combine, failure] : nest.stores) {
      // Lanes must go to different places, in one row.
      const int64_t stride = target ? target->index.stride(axis) : 0;
      const bool fits =
          stride != 0 && target->dtype == dtype &&
          (target->is_direct_load() || !target->operands[0]->DependsOn(axis));
      const double share = VectorsPerElement(program, axis, dtype);
      // An order of its own may slow a reader down, so it must gain something.
      cost += !fits ? INFINITY
                    : results * (stride == 1    ? share
                                 : may_relayout ? share + 0.25
                                                : kLaneCost);
    }
    if (cost < best.cost) best = {axis, cost};
  }
  return best.axis;
}

}  // namespace doppio::codegen
