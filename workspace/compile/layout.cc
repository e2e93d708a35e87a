#include "doppio/workspace/compile/layout.h"

#include <algorithm>
#include <cstdlib>
#include <optional>

namespace doppio::codegen {
namespace {

// The axes of the nest, and then those of each reduction.
std::vector<std::vector<int>> LoopNests(const Statement& nest) {
  std::vector<std::vector<int>> nests = {nest.axes};
  for (const Expr reduction : nest.terms(Term::kReduce))
    nests.push_back(reduction->axes);
  return nests;
}

bool Has(const std::vector<int>& axes, int axis) {
  return std::ranges::count(axes, axis) > 0;
}

std::optional<Substitution> FindMerge(Program& program, const Statement& nest) {
  const std::vector<std::vector<int>> nests = LoopNests(nest);
  const std::vector<Expr> terms = TermsOf(nest.roots());
  for (const std::vector<int>& axes : nests) {
    for (const int outer : axes) {
      for (const int inner : axes) {
        const int64_t extent = program.axis(inner).extent;
        const auto continues = [&](Expr term) {
          return term->index.stride(outer) ==
                 extent * term->index.stride(inner);
        };
        const auto go_together = [&](const std::vector<int>& other) {
          return Has(other, outer) == Has(other, inner);
        };
        if (outer != inner && std::ranges::all_of(terms, continues) &&
            std::ranges::all_of(nests, go_together)) {
          return Substitution{
              {outer, 0},
              {inner, program.NewAxis({extent * program.axis(outer).extent})}};
        }
      }
    }
  }
  return std::nullopt;
}

// The digits of `index`, where the strides of `layout` are the place values.
// None if a digit would carry.
std::optional<Substitution> Digits(const Program& program, const Affine& layout,
                                   Affine index) {
  Substitution digits;
  for (const int axis : layout.axes()) {
    const int64_t unit = layout.stride(axis);
    Affine digit = index.offset / unit;
    for (const auto& [counter, stride] : index.strides)
      digit = digit + Affine::Of(counter) * (stride / unit);
    const auto [least, most] = program.RangeOf(digit);
    if (least < 0 || most >= program.axis(axis).extent) return std::nullopt;
    index = index - digit * unit;
    digits[axis] = digit;
  }
  if (index != Affine()) return std::nullopt;
  return digits;
}

// Cuts in two a loop of the nest that takes `index` across several digits.
bool SplitAtDigit(Program& program, const Affine& layout, const Affine& index,
                  Statement& nest) {
  for (const std::vector<int>& axes : LoopNests(nest)) {
    for (const int axis : axes) {
      const int64_t stride = std::abs(index.stride(axis)),
                    extent = program.axis(axis).extent;
      for (const auto& [digit, unit] : layout.strides) {
        if (stride == 0 || unit % stride != 0) continue;
        const int64_t count = unit / stride;
        if (count == 1 || count >= extent || extent % count != 0) continue;
        const Affine outer = program.NewAxis({extent / count});
        Substitute(program, nest,
                   {{axis, outer * count + program.NewAxis({count})}});
        return true;
      }
    }
  }
  return false;
}

}  // namespace

bool DefinesBuffer(const Program& program, const Statement& nest, int depth) {
  if (nest.kind != Statement::kNest || nest.stores.size() != 1) return false;
  const Store& store = nest.stores[0];
  if (!store.target || !store.target->is_direct_load() ||
      store.combine != Function::kCopy)
    return false;
  const Buffer& buffer = program.buffer(store.target->buffer);
  const Affine& index = store.target->index;
  int64_t size = buffer.type.shape.size();
  for (const int axis : index.axes()) {
    if (!Has(nest.axes, axis) ||
        index.stride(axis) * program.axis(axis).extent != size)
      return false;
    size = index.stride(axis);
  }
  return size == 1 && index.offset == 0 &&
         index.strides.size() == nest.axes.size() &&
         buffer.kind == Buffer::kScratch && buffer.depth == depth;
}

void MergeAxes(Program& program, Statement& nest) {
  while (const auto merge = FindMerge(program, nest))
    Substitute(program, nest, *merge);
}

bool ReplaceLoads(Program& program, const Statement& definition,
                  Statement& nest,
                  const std::function<Expr(const Substitution&)>& replacement) {
  const Expr target = definition.stores[0].target;
  const auto reads_it = [&](Expr term) {
    return term->buffer == target->buffer;
  };
  for (;;) {
    const std::vector<Expr> loads = nest.terms(Term::kLoad);
    const auto unknown = std::ranges::find_if(loads, [&](Expr load) {
      return reads_it(load) && !(load->is_direct_load() &&
                                 Digits(program, target->index, load->index));
    });
    if (unknown == loads.end()) break;
    if (!(*unknown)->is_direct_load() ||
        !SplitAtDigit(program, target->index, (*unknown)->index, nest))
      return false;
  }
  Rewrite(program, nest, [&](Expr term) {
    return reads_it(term)
               ? replacement(*Digits(program, target->index, term->index))
               : term;
  });
  return true;
}

}  // namespace doppio::codegen
