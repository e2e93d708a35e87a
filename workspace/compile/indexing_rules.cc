// Operators that read or write at places which data decide.

#include <algorithm>
#include <bit>
#include <cmath>

#include "doppio/core/error.h"
#include "doppio/workspace/compile/rules.h"

namespace doppio::codegen {
namespace {

// The slices that Gather takes from a table, and SparseToDense adds to one.
struct TableSlices {
  TableSlices(const Site& s, const Operand& table, const Operand& indices,
              const Operand& slices) {
    const Shape& shape = table.shape();
    const int axis = shape.Axis(s.node.Int("axis"));
    const bool wraps = s.node.FindArg("wrap_indices")
                           ? s.node.Int("wrap_indices")
                           : s.node.Int("axis") == 0;
    const Shape own =
        indices.shape().From(s.node.Int("match_outer") ? axis : 0);
    const Shape taken = {shape.First(axis).size(), own.size(),
                         shape.From(axis + 1).size()};
    const Operand rows =
        CheckedIndices(s, indices, shape[axis], wraps)
            .As({s.node.Int("match_outer") ? taken[0] : 1, taken[1]});
    loops = s.Over(taken);
    in_table = s.p.Load(
        table.buffer,
        table.As(taken.With(1, shape[axis])).At({loops[0], 0, loops[2]}),
        s.Read(rows, {loops[0], loops[1]}), taken[2]);
    in_slices = s.Read(slices.As(taken), loops);
  }

  Index loops;
  Expr in_table, in_slices;
};

// Whether the places are known now, and none of them is out of range.
bool HasConstantPlaces(const Site& s, int64_t extent) {
  const std::optional<Tensor> indices = s.elements(1);
  if (!indices) return false;
  const Tensor wide = indices->Cast(DType::kInt64);
  return std::ranges::all_of(wide.values<int64_t>(),
                             [&](int64_t i) { return i >= 0 && i < extent; });
}

void LowerGather(const Site& s) {
  if (HasConstantPlaces(s, s.shape(0)[s.node.Int("axis")])) return LowerMove(s);
  const Operand table = s.in(0), indices = s.in(1);
  const TableSlices slices(s, table, indices, s.out(0));
  s.Write(slices.loops, {{slices.in_slices, slices.in_table}});
}

void LowerSparseToDense(const Site& s) {
  const Operand y = s.out(0), indices = s.in(0);
  const TableSlices slices(s, y, indices, s.in(1));
  if (s.has(3)) {
    s.Copy(s.in(3), y);
  } else {
    s.Fill(y, s.p.Number(y.dtype(), 0));
  }
  s.Write(slices.loops, {{slices.in_table, slices.in_slices, Function::kAdd}});
}

// The place in `data` of the update at that position.
Expr ScatteredPlace(const Site& s, const Operand& data, Index at) {
  const int axis = data.shape().Axis(s.node.Int("axis"));
  const Expr row =
      s.Read(CheckedIndices(s, s.in(1), data.shape()[axis], true), at);
  at[axis] = 0;
  return s.p.Load(data.buffer, data.At(at), row,
                  data.shape().From(axis + 1).size());
}

void LowerScatter(const Site& s) {
  const std::string_view reduction = s.node.Text("reduction");
  if (reduction == "none" &&
      HasConstantPlaces(s, s.shape(0)[s.node.Int("axis")]))
    return LowerMove(s);
  const Index at = s.Over(s.shape(2));
  const Expr place = ScatteredPlace(s, s.out(0), at);
  s.Copy(s.in(0), s.out(0));
  s.Write(at, {{place, s.Read(s.in(2), at),
                reduction == "add"   ? Function::kAdd
                : reduction == "mul" ? Function::kMul
                : reduction == "min" ? Function::kMin
                : reduction == "max" ? Function::kMax
                                     : Function::kCopy}});
}

void LowerScatterGradient(const Site& s) {
  const Index at = s.Over(s.shape(2));
  Expr slope = ScatteredPlace(s, s.in(0), at);
  if (s.node.Int("last_only")) {
    const Operand last = s.Temporary("last", {DType::kInt32, s.shape(0)});
    const Expr place = ScatteredPlace(s, last, at),
               own = s.p.Position(at[s.shape(2).Axis(s.node.Int("axis"))]);
    s.Write(at, {{place, own}});
    slope = s.p.Formula("dy, is_last -> is_last ? dy : 0",
                        {slope, s.p.Apply(Function::kEqual, {place, own})});
  }
  s.Write(s.out(0), at, slope);
}

void LowerScatterAssign(const Site& s) {
  const Operand y = s.out(0);
  const Operand rows = CheckedIndices(s, s.in(1), y.shape()[0], false).Flat();
  const Shape slices = {rows.size(), y.shape().From(1).size()};
  const Index at = s.Over(slices);
  s.Copy(s.in(0), y);
  s.Write(
      at,
      {{s.p.Load(y.buffer, y.offset + at[1], s.Read(rows, {at[0]}), slices[1]),
        s.Read(s.in(2).As(slices), at)}});
}

// A row's gradient goes to the last slice that was assigned to it.
void LowerScatterAssignGradient(const Site& s) {
  const Operand dy = s.in(0).As({s.shape(0)[0], s.shape(0).From(1).size()});
  const Operand rows = CheckedIndices(s, s.in(1), dy.shape()[0], false).Flat();
  const Operand last =
      s.Temporary("last", {DType::kInt32, dy.shape().First(1)});
  Index at = s.Over(dy.shape().With(0, rows.size()));
  const Expr row = s.Read(rows, {at[0]}), own = s.p.Position(at[0]),
             winner = s.p.Load(last.buffer, 0, row, 1);
  s.Fill(last, s.p.Position(-1));
  s.Write({at[0]}, {{winner, own}});
  const auto write = [&](const Operand& y, Expr slope, Expr a, Expr b) {
    s.Write(y, at,
            s.p.Formula("dy, counts -> counts ? dy : 0",
                        {slope, s.p.Apply(Function::kEqual, {a, b})}));
  };
  if (s.wants(1))
    write(s.out(1).As(dy.shape().With(0, rows.size())),
          s.p.Load(dy.buffer, dy.At({0, at[1]}), row, dy.shape()[1]), winner,
          own);
  at = s.Over(dy.shape());
  if (s.wants(0))
    write(s.out(0).As(dy.shape()), s.Read(dy, at), s.Read(last, {at[0]}),
          s.p.Position(-1));
}

// The segment of each of so many rows, which is the count of ends up to it.
Operand SegmentsOfRows(const Site& s, int64_t count) {
  const Operand lengths =
      CheckedIndices(s, s.in(1), count + 1, false, "a length");
  const Affine k = s.Over(lengths.size());
  const Expr total =
      s.p.Sum({k}, s.p.Cast(s.Read(lengths, {k}), DType::kInt64));
  s.FailIf({},
           s.p.Formula("total, n -> total != n", {total, s.p.Position(count)}),
           fmt::format("the lengths do not add up to {}", count));
  const Operand marks = s.Temporary("ends", {DType::kInt32, {count + 1}});
  const Expr end = s.Read(s.Op("CumSum", {lengths})[0], {k});
  s.Fill(marks, s.p.Position(0));
  s.Write({k}, {{s.p.Load(marks.buffer, 0, end, 1), s.p.Position(1),
                 Function::kAdd}});
  return s.Op("CumSum", {marks.As({count})})[0];
}

void LowerSegments(const Site& s) {
  const bool sums = s.type() == "SumSegments";
  Operand x = s.in(0);
  if (sums && s.has(2))
    x = s.Op("Gather", {x, s.in(2)}, {{"wrap_indices", 0}})[0];
  const Shape rows = {sums ? x.shape()[0] : s.shape(2)[0],
                      x.shape().From(1).size()};
  const Operand segments = SegmentsOfRows(s, rows[0]), y = s.out(0);
  const Index at = s.Over(rows);
  const Expr segment = s.Read(segments, {at[0]});
  const auto of_segment = [&](const Operand& table) {
    return s.p.Load(table.buffer, table.offset + at[1], segment, rows[1]);
  };
  const Expr term = s.p.Formula(
      "x, weight, length -> x * weight / length",
      {sums ? s.Read(x.As(rows), at) : of_segment(x),
       s.has(3) ? s.Read(s.in(3), {at[0]}) : s.p.Position(1),
       s.node.Int("mean") ? s.p.Load(s.in(1).buffer, s.in(1).offset, segment, 1)
                          : s.p.Position(1)});
  if (!sums) return s.Write(y.As(rows), at, term);
  s.Fill(y, s.p.Number(y.dtype(), 0));
  s.Write(at, {{of_segment(y), term, Function::kAdd}});
}

// The dense update of the rows that are named. Repeats get the same new row.
void LowerSparseUpdate(const Site& s) {
  DOPPIO_ENFORCE(s.node.Int("sum_repeats"),
                 "compiled code needs sum_repeats=1");
  const bool is_adam = s.type() == "SparseAdam";
  const int tables = is_adam ? 3 : 2;
  const Operand rows =
      CheckedIndices(s, s.in(tables), s.shape(0)[0], true).Flat();
  const Shape slices = {rows.size(), s.shape(0).From(1).size()};
  const Index at = s.Over(slices);
  const Expr row = s.Read(rows, {at[0]});
  const auto in_row = [&](const Operand& table, Expr which) {
    return s.p.Load(table.buffer, table.offset + at[1], which, slices[1]);
  };
  std::vector<Operand> inputs;
  for (int i = 0; i < tables; ++i)
    inputs.push_back(s.Compute("rows", slices, at, in_row(s.in(i), row)));
  // The gradients of a row meet at the last index that names it.
  const Expr last =
      s.p.Load(s.Temporary("last", {DType::kInt32, s.shape(0).First(1)}).buffer,
               0, row, 1);
  const Operand sums = s.Temporary("sums", inputs[0].type);
  s.Write({at[0]}, {{last, s.p.Position(at[0])}});
  s.Fill(sums, s.p.Number(sums.dtype(), 0));
  s.Write(at, {{in_row(sums, last), s.Read(s.in(tables + 1).As(slices), at),
                Function::kAdd}});
  inputs.push_back(s.Compute("gradient", slices, at, in_row(sums, last)));
  for (int i = tables + 2; i < s.num_inputs(); ++i) inputs.push_back(s.in(i));
  const std::vector<Operand> updated =
      s.Op(is_adam ? "Adam" : "Adagrad", inputs,
           s.node.args.Without("sum_repeats").Without("enableRAdam"), tables);
  for (int i = 0; i < tables; ++i) {
    if (!s.wants(i)) continue;
    s.Copy(s.in(i), s.out(i));
    s.Write(at, {{in_row(s.out(i), row), s.Read(updated[i], at)}});
  }
}

// All elements descend a search tree together, a level at a time. The children
// of node n are 2n and 2n + 1, and NaN pads it.
void LowerQuantileEncode(const Site& s) {
  const Tensor boundaries = s.elements(1).value().Cast(DType::kFloat64);
  const auto depth =
      static_cast<int64_t>(std::bit_width<uint64_t>(boundaries.size()));
  const int64_t room = int64_t{1} << depth;
  std::vector<double> keys(room, NAN);
  for (int64_t rank = 1; rank <= boundaries.size(); ++rank)
    keys[(room + rank) >> (std::countr_zero<uint64_t>(rank) + 1)] =
        boundaries.data<double>()[rank - 1];
  const Operand tree = s.Constant(s.p.buffer(s.in(1).buffer).name,
                                  Tensor::Of({room}, keys).Cast(s.dtype(0)));
  const Operand x = s.in(0).Flat(), y = s.out(0).As({x.size(), 2});
  if (x.size() == 0) return;
  const Affine i = s.Over(x.size());
  const Operand nodes = s.Temporary("node", {DType::kInt32, x.shape()});
  const Expr node = s.Read(nodes, {i});
  s.Fill(nodes, s.p.Position(1));
  s.ForEach({depth}, [&](const Emitter& e, const Index&) {
    const Expr is_beyond = e.p.Apply(
        Function::kAtMost, {e.p.Load(tree.buffer, 0, node, 1), e.Read(x, {i})});
    e.Write(nodes, {i},
            e.p.Formula("node, is_beyond -> 2 * node + is_beyond",
                        {node, is_beyond}));
  });
  const Expr count = s.p.Apply(Function::kSub, {node, s.p.Position(room)});
  const Expr share = s.p.Formula(
      "n, count -> count / n",
      {s.p.Number(x.dtype(), static_cast<double>(boundaries.size())), count});
  s.Write({i},
          {{s.Read(y, {i, 0}), share},
           {s.Read(y, {i, 1}), s.p.Apply(Function::kMul, {share, share})}});
}

}  // namespace

Operand CheckedIndices(const Emitter& e, const Operand& indices, int64_t extent,
                       bool wraps, std::string_view what) {
  const Index at = e.Over(indices.shape());
  const Expr index = e.Read(indices, at),
             end = e.p.Integer(index->dtype, extent);
  e.FailIf(at,
           e.p.Formula(
               wraps ? "i, n -> i < -n || i >= n" : "i, n -> i < 0 || i >= n",
               {index, end}),
           fmt::format("{} is out of the range [{}, {})", what,
                       wraps ? -extent : 0, extent));
  const Expr row =
      wraps ? e.p.Formula("i, n -> i < 0 ? i + n : i", {index, end}) : index;
  return e.Compute("indices", indices.shape(), at,
                   e.p.Cast(row, DType::kInt32));
}

Rules IndexingRules() {
  static constexpr Rule kRules[] = {
      {"Gather BatchGather", LowerGather},
      {"SparseToDense", LowerSparseToDense},
      {"Scatter", LowerScatter},
      {"ScatterGradient", LowerScatterGradient},
      {"ScatterAssign", LowerScatterAssign},
      {"ScatterAssignGradient", LowerScatterAssignGradient},
      {"SumSegments SpreadSegments", LowerSegments},
      {"SparseAdam SparseAdagrad", LowerSparseUpdate},
      {"QuantileEncode", LowerQuantileEncode}};
  return kRules;
}

}  // namespace doppio::codegen
