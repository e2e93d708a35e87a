#include "doppio/workspace/compile/reductions.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "doppio/workspace/compile/pieces.h"
#include "doppio/workspace/compile/vector_axis.h"

namespace doppio::codegen {
namespace {

// Two units that each take four cycles need so many sums.
constexpr int64_t kEnoughSums = 8;
// The terms of a block, for each of its sums.
constexpr int64_t kLongestRun = 2048;

constexpr int64_t kMaskBits = 64;

// For a sum of x[k] times vectors of finite weights, where a ReLU wrote x, that
// load. Its zeros add nothing, and their weights need not be read.
Expr SparseFactorOf(const Program& program, Expr sum) {
  const Expr body = sum->operands[0];
  if (sum->function != Function::kAdd || sum->axes.size() != 1 ||
      sum->type() != CType{DType::kFloat32, MostLanes(DType::kFloat32)} ||
      body->kind != Term::kApply || body->function != Function::kMul)
    return nullptr;
  const int64_t extent = program.axis(sum->axes[0]).extent;
  const Expr x = body->operands[0], w = body->operands[1];
  if (extent < kMaskBits / 2 || extent >= 2 * kLongestRun ||
      !x->is_direct_load() || !w->is_direct_load() || x->lanes > 1 ||
      x->index.stride(sum->axes[0]) != 1 ||
      !program.buffer(x->buffer).is_sparse ||
      program.buffer(w->buffer).kind != Buffer::kConstant)
    return nullptr;
  const auto is_finite = [](float weight) { return std::isfinite(weight); };
  return std::ranges::all_of(program.buffer(w->buffer).elements.values<float>(),
                             is_finite)
             ? x
             : nullptr;
}

class ReductionSplitter {
 public:
  ReductionSplitter(Program& program, const Statement& nest)
      : p_(program), iterations_(program.Iterations(nest.axes)) {
    for (const Expr reduction : nest.terms(Term::kReduce)) {
      ++together_[reduction->axes];
      factors_[reduction->axes].insert(SparseFactorOf(program, reduction));
    }
  }

  Expr Split(Expr reduction) {
    const std::set<Expr>& factors = factors_.at(reduction->axes);
    if (factors.size() == 1 && *factors.begin() &&
        together_.at(reduction->axes) >= kLeastWide)
      return OverNonzeros(reduction);
    const int dot_axis = reduction->lanes > 1
                             ? kNoAxis
                             : VectorAxisOf(p_, reduction, iterations_);
    const int axis = dot_axis != kNoAxis ? dot_axis : LongestAxis(reduction);
    const int lanes = dot_axis != kNoAxis ? MostLanes(reduction->dtype) : 1;
    const int64_t extent = p_.axis(axis).extent;
    // Each way should have a few steps, since joining them takes one.
    const int64_t ways = std::clamp<int64_t>(
        std::min(CeilDiv(kEnoughSums, together_.at(reduction->axes)),
                 extent / lanes / 4),
        1, IsFloat(reduction->dtype) ? 4 : 1);
    std::vector<Expr> totals, widest;
    for (const Piece& piece : PiecesOf(extent, lanes, static_cast<int>(ways))) {
      for (int way = 0; way < piece.ways; ++way) {
        const Expr part = PartOf(reduction, axis, piece, way);
        if (piece.lanes == lanes) {
          widest.push_back(part);
        } else {
          totals.push_back(Folded(reduction, part));
        }
      }
    }
    if (!widest.empty()) {
      const Expr total = InPairs(p_, reduction->function, widest);
      totals.push_back(lanes > 1 ? Folded(reduction, total) : total);
    }
    return InPairs(p_, reduction->function, totals);
  }

 private:
  Expr OverNonzeros(Expr sum) {
    const int axis = sum->axes[0];
    const int64_t extent = p_.axis(axis).extent, rest = extent % kMaskBits;
    std::vector<Expr> parts;
    const auto add = [&](const Affine& start, int64_t count) {
      const Affine counter =
          Shared(axis, start.offset, {.extent = count, .skips_zeros = true});
      parts.push_back(
          p_.Sum({start, counter},
                 p_.Substitute(sum->operands[0], {{axis, start + counter}})));
    };
    if (extent > rest)
      add(Shared(axis, -1, {extent / kMaskBits}) * kMaskBits, kMaskBits);
    if (rest > 0) add(extent - rest, rest);
    return InPairs(p_, Function::kAdd, parts);
  }

  int LongestAxis(Expr reduction) const {
    return std::ranges::max(reduction->axes, {},
                            [&](int axis) { return p_.axis(axis).extent; });
  }

  // Reductions that share an axis share its parts, and so their loops.
  Affine Shared(int axis, int64_t start, const Axis& part) {
    const auto key =
        std::tuple(axis, start, part.extent, part.step, part.vector);
    if (!parts_.contains(key)) parts_[key] = p_.NewAxis(part);
    return parts_[key];
  }

  Expr PartOf(Expr reduction, int axis, const Piece& piece, int way) {
    const CType vector = {reduction->dtype, piece.lanes};
    const Affine counter =
        Shared(axis, piece.start, {piece.extent, piece.ways, vector});
    std::vector<int> axes = reduction->axes;
    // Lanes come from the innermost loop.
    auto place = axes.erase(std::ranges::find(axes, axis));
    if (piece.lanes > 1) place = axes.end();
    for (const int inner : counter.axes()) axes.insert(place, inner);
    return InBlocks(reduction->function, axes,
                    p_.Substitute(reduction->operands[0],
                                  {{axis, counter + piece.start +
                                              p_.WidthOf(vector) * way}}));
  }

  Expr InBlocks(Function function, std::vector<int> axes, Expr body) {
    if (function != Function::kAdd || !IsFloat(body->dtype) ||
        StepsOf(p_, axes) < 2 * kLongestRun)
      return p_.Reduce(function, axes, body);
    const int first = axes[0];
    if (axes.size() > 1)
      return InBlocks(function, {first},
                      InBlocks(function, {axes.begin() + 1, axes.end()}, body));
    const Axis whole = p_.axis(first);
    const int64_t block = kLongestRun * whole.step, rest = whole.extent % block;
    const auto from = [&](const Affine& start, int64_t extent) {
      const Affine counter =
          Shared(first, start.offset, {extent, whole.step, whole.vector});
      return p_.Reduce(function, counter.axes(),
                       p_.Substitute(body, {{first, start + counter}}));
    };
    const Affine outer = Shared(first, -1, {whole.extent / block});
    const Expr blocks =
        InBlocks(function, outer.axes(), from(outer * block, block));
    return rest == 0
               ? blocks
               : p_.Apply(function, {blocks, from(whole.extent - rest, rest)});
  }

  Expr Folded(Expr reduction, Expr vector) {
    return p_.Build(
        {Term::kFold, vector->dtype, reduction->function, {vector}});
  }

  Program& p_;
  const double iterations_;
  // By the axes that reductions share: their number, and their sparse factors.
  std::map<std::vector<int>, int64_t> together_;
  std::map<std::vector<int>, std::set<Expr>> factors_;
  std::map<std::tuple<int, int64_t, int64_t, int64_t, CType>, Affine> parts_;
};

}  // namespace

double StepsOf(const Program& program, const std::vector<int>& axes) {
  double steps = program.Iterations(axes);
  for (const int axis : axes)
    steps /= static_cast<double>(program.axis(axis).step);
  return steps;
}

Expr InPairs(Program& program, Function function, std::vector<Expr> parts) {
  for (size_t i = 0; i + 1 < parts.size(); i += 2)
    parts.push_back(program.Apply(function, {parts[i], parts[i + 1]}));
  return parts.back();
}

void SplitReductions(Program& program, Statement& nest) {
  ReductionSplitter splitter(program, nest);
  Rewrite(program, nest, [&](Expr term) {
    return term->kind == Term::kReduce ? splitter.Split(term) : term;
  });
}

}  // namespace doppio::codegen
