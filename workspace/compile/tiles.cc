#include "doppio/workspace/compile/tiles.h"

#include <algorithm>
#include <cstring>
#include <ranges>
#include <utility>

#include "doppio/workspace/compile/pieces.h"
#include "doppio/workspace/compile/reductions.h"
#include "doppio/workspace/compile/vector_axis.h"

namespace doppio::codegen {
namespace {

// With the operands of a step, these fit the 16 registers of AVX2.
constexpr int64_t kMostSums = 12, kMostInLine = 8, kUsualRows = 6;

// The elements at `index`, in the order of the axes.
Tensor Tabulated(const Program& program, const Tensor& source,
                 const Affine& index, const std::vector<int>& axes) {
  std::vector<int64_t> places = {index.offset};
  Shape shape;
  for (const int axis : axes) {
    const int64_t extent = program.axis(axis).extent,
                  stride = index.stride(axis);
    std::vector<int64_t> finer;
    for (const int64_t place : places) {
      for (int64_t i = 0; i < extent; ++i) finer.push_back(place + i * stride);
    }
    places = std::move(finer);
    shape = shape.rank() < Shape::kMaxRank ? shape.Append(extent)
                                           : shape.With(-1, shape[-1] * extent);
  }
  Tensor table(source.dtype(), shape);
  const int64_t size = SizeOf(source.dtype());
  for (size_t i = 0; i < places.size(); ++i) {
    std::memcpy(static_cast<char*>(table.raw()) + i * size,
                static_cast<const char*>(source.raw()) + places[i] * size,
                size);
  }
  return table;
}

// The most that is no more than `most`, unless a slightly smaller number leaves
// no remainder.
int EvenShare(int64_t count, int64_t most) {
  most = std::max<int64_t>(std::min(most, count), 1);
  for (int64_t share = most; 3 * share >= 2 * most; --share) {
    if (count % share == 0) return static_cast<int>(share);
  }
  return static_cast<int>(most);
}

class Tiler {
 public:
  Tiler(Program& program, int depth, Block& nests)
      : p_(program), depth_(depth), nests_(nests) {}

  void Append(Statement nest, int vector_axis) {
    const bool has_vectors = vector_axis != kNoAxis;
    SortAxes(nest);
    SortReductionAxes(nest);
    const DType dtype = nest.stores[0].value->dtype;
    // Wide sums fill the registers each by itself, and take turns.
    const bool is_wide = has_vectors && p_.axis(vector_axis).extent >=
                                            kLeastWide * MostLanes(dtype);
    if (!is_wide) ShareAxes(nest);
    if (!has_vectors) PackForDotProducts(nest);
    const auto sums = std::ssize(nest.terms(Term::kReduce));
    const bool has_tiles = sums > 0 && IsFloat(dtype) && !nest.axes.empty() &&
                           nest.stores[0].target->is_direct_load();
    if (!has_vectors && !has_tiles) return Finish(std::move(nest));

    const int columns = has_vectors ? vector_axis : nest.axes.back();
    const int rows = has_tiles ? RowAxis(nest, columns) : kNoAxis;
    const int lanes = has_vectors ? MostLanes(dtype) : 1;
    const int64_t extent = p_.axis(columns).extent,
                  num_rows = rows == kNoAxis ? 1 : p_.axis(rows).extent;
    const int64_t most_ways =
        has_vectors
            ? std::min(kMostSums / std::min(num_rows, kUsualRows), kMostInLine)
            : 4;
    const int ways =
        has_tiles ? EvenShare(extent / lanes, most_ways / sums) : 1;
    for (const Piece& piece : PiecesOf(extent, lanes, ways)) {
      Statement part = nest;
      // The columns of a tile are a panel, which is done for all rows in turn.
      const int64_t width = has_tiles ? piece.lanes * piece.ways : piece.extent;
      const CType vector = {dtype, piece.lanes};
      const Affine panel = p_.NewAxis({piece.extent / width}),
                   column = p_.NewAxis({width, 1, vector});
      Substitute(p_, part, {{columns, piece.start + panel * width + column}});
      MoveLast(part, panel);
      if (rows != kNoAxis) MoveLast(part, Affine::Of(rows));
      MoveLast(part, column);
      if (has_vectors) PackForColumns(nest, columns, part, column);
      if (piece.ways > 1)
        Unroll(part, column.axes()[0], {0, width, piece.lanes, piece.ways});
      if (rows == kNoAxis) {
        Finish(std::move(part));
        if (piece.ways >= kLeastWide && has_vectors)
          ChainSums(p_, nests_.back());
        continue;
      }
      const int together = EvenShare(
          num_rows, std::min(kMostSums / (sums * piece.ways), kMostInLine));
      for (const Piece& some_rows : PiecesOf(num_rows, 1, together)) {
        Statement tile = part;
        Unroll(tile, rows, some_rows);
        Finish(std::move(tile));
      }
    }
  }

 private:
  void Finish(Statement nest) {
    SplitReductions(p_, nest);
    nests_.push_back(std::move(nest));
  }

  // So that the target is written in order.
  static void SortAxes(Statement& nest) {
    const Expr target = nest.stores[0].target;
    if (!target) return;
    for (const int axis : target->index.axes())
      MoveLast(nest, Affine::Of(axis));
  }

  // So that they read in order what will not be packed for them.
  void SortReductionAxes(Statement& nest) {
    Rewrite(p_, nest, [&](Expr old) {
      if (old->axes.size() < 2) return old;
      Affine reach;
      for (const int axis : old->axes) reach.strides[axis] = 1;
      for (const Expr load : TermsOf(old->operands)) {
        if (load->kind != Term::kLoad ||
            p_.buffer(load->buffer).kind == Buffer::kConstant)
          continue;
        for (auto& [axis, total] : reach.strides)
          total += std::abs(load->index.stride(axis));
      }
      return p_.Reduce(old->function, reach.axes(), old->operands[0]);
    });
  }

  // Reductions with equal extents then run in one loop.
  void ShareAxes(Statement& nest) {
    std::map<std::vector<int64_t>, std::vector<int>> first;
    Rewrite(p_, nest, [&](Expr term) {
      if (term->kind != Term::kReduce) return term;
      std::vector<int64_t> extents;
      for (const int axis : term->axes) extents.push_back(p_.axis(axis).extent);
      const std::vector<int>& shared =
          first.try_emplace(extents, term->axes).first->second;
      Substitution renaming;
      for (size_t i = 0; i < shared.size(); ++i)
        renaming[term->axes[i]] = Affine::Of(shared[i]);
      return p_.Substitute(term, renaming);
    });
  }

  static void MoveLast(Statement& nest, const Affine& counter) {
    for (const int axis : counter.axes()) {
      if (std::erase(nest.axes, axis) > 0) nest.axes.push_back(axis);
    }
  }

  // The innermost long axis along which a load of the columns stays the same.
  int RowAxis(const Statement& nest, int columns) const {
    const auto length = [&](int axis) {
      return axis == kNoAxis ? 0 : std::min(p_.axis(axis).extent, kUsualRows);
    };
    int best = kNoAxis;
    for (const Expr load : TermsOf(nest.terms(Term::kReduce))) {
      if (load->kind != Term::kLoad || !load->DependsOn(columns)) continue;
      for (const int axis : std::views::reverse(nest.axes)) {
        if (!load->DependsOn(axis) && length(axis) > length(best)) best = axis;
      }
    }
    return best;
  }

  // Has the loop over a piece of the axis do several steps at once.
  void Unroll(Statement& nest, int axis, const Piece& piece) {
    const CType vector = p_.axis(axis).vector;
    const Affine counter = p_.NewAxis({piece.extent, piece.ways, vector});
    const Statement one = nest;
    Substitute(p_, nest, {{axis, counter}});
    nest.stores.clear();
    for (int way = 0; way < piece.ways; ++way) {
      Statement step = one;
      Rewrite(p_, step,
              p_.Substituting(
                  {{axis, piece.start + counter + p_.WidthOf(vector) * way}}));
      nest.stores.insert(nest.stores.end(), step.stores.begin(),
                         step.stores.end());
    }
  }

  void PackForDotProducts(Statement& nest) {
    const double iterations = p_.Iterations(nest.axes);
    Rewrite(p_, nest, [&](Expr reduction) {
      if (reduction->kind != Term::kReduce) return reduction;
      const int axis = VectorAxisOf(p_, reduction, iterations);
      return p_.Rewrite({reduction}, [&](Expr load) {
        const bool packs =
            load->kind == Term::kLoad && load->DependsOn(axis) &&
            load->index.stride(axis) != 1 &&
            IsWorthPacking(p_, load,
                           iterations * p_.Iterations(reduction->axes));
        return packs
                   ? Packed(load, nest.axes, reduction->axes, Affine::Of(axis))
                   : load;
      })[0];
    });
  }

  // `part` is the nest for one piece of the columns. Its weights are packed
  // even if it has no vectors, so that no piece needs them as they were.
  void PackForColumns(const Statement& nest, int columns, Statement& part,
                      const Affine& column) {
    std::set<int> strided, varying;  // Buffers.
    for (const Expr load : nest.terms(Term::kLoad)) {
      if (load->DependsOn(columns)) varying.insert(load->buffer);
      if (load->DependsOn(columns) && load->index.stride(columns) != 1)
        strided.insert(load->buffer);
    }
    const auto pack_within = [&](const std::vector<int>& inner) {
      return [&, inner](Expr load) {
        if (load->kind != Term::kLoad ||
            !IsWorthPacking(p_, load,
                            p_.Iterations(part.axes) * p_.Iterations(inner)))
          return load;
        const bool is_constant =
            p_.buffer(load->buffer).kind == Buffer::kConstant;
        const bool packs =
            is_constant
                ? (inner.empty() ? strided : varying).contains(load->buffer)
                : load->lanes > 1 && load->index.stride(column.axes()[0]) != 1;
        return packs ? Packed(load, part.axes, inner, column) : load;
      };
    };
    Rewrite(p_, part, [&](Expr term) {
      return term->kind == Term::kReduce
                 ? p_.Rewrite({term}, pack_within(term->axes))[0]
                 : term;
    });
    Rewrite(p_, part, pack_within({}));
  }

  // The same elements from a copy that is in the order of the loops.
  Expr Packed(Expr load, const std::vector<int>& outer,
              const std::vector<int>& inner, const Affine& last) {
    const Buffer& source = p_.buffer(load->buffer);
    const bool is_constant = source.kind == Buffer::kConstant;
    // A constant serves all steps of the loops around the nest.
    Statement copy = {.axes = is_constant ? load->index.axes()
                                          : std::vector<int>()};
    for (const auto& axes : {outer, inner, last.axes()}) {
      for (const int axis : axes) {
        std::erase(copy.axes, axis);
        if (load->DependsOn(axis)) copy.axes.push_back(axis);
      }
    }
    Affine index;
    for (const int axis : copy.axes)
      index = index * p_.axis(axis).extent + Affine::Of(axis);
    const auto size = static_cast<int64_t>(p_.Iterations(copy.axes));
    if (is_constant) {
      if (index == load->index && size == source.elements.size()) return load;
      return p_.Load(
          p_.AddConstant(source.name,
                         Tabulated(p_, source.elements, load->index, copy.axes),
                         true),
          index);
    }
    const Expr packed = p_.Load(p_.AddBuffer({Buffer::kScratch,
                                              source.name + "/packed",
                                              {load->dtype, {size}},
                                              depth_}),
                                index);
    copy.stores = {{packed, load}};
    Substitution scalars;
    for (const int axis : copy.axes)
      scalars[axis] = p_.NewAxis({p_.axis(axis).extent});
    Substitute(p_, copy, scalars);
    nests_.push_back(std::move(copy));
    return packed;
  }

  Program& p_;
  const int depth_;
  Block& nests_;
};

}  // namespace

void AppendTiled(Program& program, Statement nest, int vector_axis, int depth,
                 Block& nests) {
  Tiler(program, depth, nests).Append(std::move(nest), vector_axis);
}

}  // namespace doppio::codegen
