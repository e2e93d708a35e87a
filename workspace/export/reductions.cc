// Operators that sum, rank or normalise along axes.

#include <cmath>
#include <utility>

#include "doppio/workspace/export/call.h"

namespace doppio::exporter {
namespace {

Ints ReducedAxes(Call& c, Ref x) {
  const Ints axes = c.List("axes");
  return axes.empty() ? Sequence(0, x->rank()) : axes;
}

Refs WriteReduce(Call& c) {
  const Ints axes = ReducedAxes(c, c[0]);
  const bool keepdims = c.Int("keepdims");
  return {c.type() == "ReduceMean" ? Mean(c[0], axes, keepdims)
                                   : Reduce(c.type(), c[0], axes, keepdims)};
}

Refs WriteTotal(Call& c) {
  Ref x = c[0];
  const bool is_norm = c.type() == "LpNorm";
  if (is_norm || c.type() == "SumSqrElements")
    x = c.Int("p") == 1 ? Unary("Abs", x) : Binary("Mul", x, x);
  const Ints axes = Sequence(0, x->rank());
  const Ref y = c.Int("average", 1) ? Mean(x, axes, false)
                                    : Reduce("ReduceSum", x, axes, false);
  return {is_norm ? Reshape(y, {1}) : y};
}

Refs WriteSumGradient(Call& c) {
  c.Ignore("keepdims");
  Ints kept = c[1]->dims, terms;
  for (const int64_t axis : ReducedAxes(c, c[1]))
    terms.push_back(std::exchange(kept[c[1]->Axis(axis)], 1));
  Ref dy = Reshape(c[0], kept);
  if (c.type() == "ReduceMeanGradient")
    dy = Binary("Div", dy, ExtentAs(c.w, c.w.Product(terms), dy->dtype));
  return {ExpandTo(dy, c[1]->dims)};
}

Refs WriteSumLike(Call& c) {
  Ref x = c[0];
  const int64_t extra = x->rank() - c[1]->rank();
  DOPPIO_ENFORCE(extra >= 0, "`like` has more axes than X");
  const Ints like = Joined(Ints(extra, 1), c[1]->dims);
  Ints axes;
  for (int64_t i = 0; i < x->rank(); ++i) {
    if (like[i] == x->dims[i]) continue;
    if (like[i] == 1) axes.push_back(i);
    if (!IsOpen(like[i])) continue;
    // The extent is 1 or that of X. Summing over their ratio serves both.
    const int64_t ratio =
        c.w.Extent(x->dims[i], '/', c.w.Extent(like[i], '>', 1));
    const Ints parted =
        Joined(Joined(x->First(i), {ratio, like[i]}), x->From(i + 1));
    x = Reduce("ReduceSum", Reshape(x, parted), {i}, false);
  }
  return {Reshape(Reduce("ReduceSum", x, axes, true), c[1]->dims)};
}

Refs WriteMaskLengths(Call& c) {
  const Ref x = c[0];
  const bool front = c.Int("front");
  const int64_t count = c.Int("num_reduce_dim");
  const std::string_view statistic = c.Text("statistic");
  if (!c.Optional(1) && statistic != "mean") return {x};
  Ref y = AsMatrix(x, front ? count : x->rank() - count);
  const int64_t terms = y->dims[!front];
  const Ref lengths = AlignAt(
      c.Optional(1) ? Reshape(Cast(c[1], DType::kInt64), {y->dims[front]})
                    : c.w.List({terms}),
      front, 2);
  const Ref counts =
      Binary("Less", AlignAt(Iota(c.w, terms), !front, 2), lengths);
  if (statistic == "mean") y = Binary("Div", y, Cast(lengths, x->dtype));
  const Ref other = c.w.Scalar(x->dtype, statistic == "max" ? -INFINITY : 0);
  return {Reshape(Where(counts, y, other), x->dims)};
}

Ref IndexOfExtreme(std::string_view type, Ref x, int64_t axis, bool keepdims) {
  axis = x->Axis(axis);
  return x->writer->Op(
      type, {x}, DType::kInt64,
      Joined(Joined(x->First(axis), Ints(keepdims, 1)), x->From(axis + 1)),
      {{"axis", axis}, {"keepdims", keepdims}});
}

Refs Ranked(Ref x, int64_t axis, int64_t count, bool descending) {
  OnnxWriter& w = *x->writer;
  const Ints dims = Replaced(x->dims, axis, count);
  Refs y = {w.NewValue(x->dtype, dims), w.NewValue(DType::kInt64, dims)};
  w.Append("TopK", {x, w.List({count})}, y,
           {{"axis", axis}, {"largest", descending}});
  return y;
}

Refs WriteSort(Call& c) {
  const int64_t axis = c[0]->Axis(c.Int("axis"));
  return Ranked(c[0], axis, c[0]->dims[axis], c.Int("descending"));
}

Refs WriteTopK(Call& c) {
  const Ref x = c[0];
  const int64_t axis = x->Axis(c.Int("axis")), k = c.List("k", 1).at(0);
  const int64_t found = c.w.Extent(k, '<', x->dims[axis]);
  Refs y = Ranked(x, axis, found, true);
  const Ref places = Reshape(Iota(c.w, c.w.Product(x->dims)), x->dims);
  y.push_back(GatherElements(places, y[1], axis));
  const Ints pads = Replaced(Ints(2 * x->rank(), 0), x->rank() + axis,
                             c.w.Extent(k, '-', found));
  for (const int i : {0, 1, 2}) {
    y[i] = Reshape(Pad(y[i], pads, c.w.Scalar(y[i]->dtype, i == 0 ? 0 : -1)),
                   Replaced(x->dims, axis, k));
  }
  y[2] = Reshape(y[2], {c.w.Product(y[2]->dims)});
  return y;
}

// An index of -1 stands for no element, and so names one that is added.
Refs WriteTopKGradient(Call& c) {
  c.Ignore("k");
  const int64_t axis = c[2]->Axis(c.Int("axis"));
  const Ref indices = Cast(c[1], DType::kInt64);
  if (c.Int("gather"))
    return {GatherElements(PadAxis(c[0], axis, 0, 1), indices, axis)};
  const Ref zeros = PadAxis(Filled(c[0], c[2]->dims), axis, 0, 1);
  return {Slice(ScatterElements(zeros, indices, c[0], axis, "add"), axis, 0,
                c[2]->dims[axis])};
}

// Each round doubles the number of factors in an element.
Refs WriteCumProd(Call& c) {
  Ref y = c[0];
  const int64_t axis = y->Axis(c.Int("axis")), extent = y->dims[axis];
  DOPPIO_ENFORCE(!IsOpen(extent), "ONNX needs a fixed extent along its axis");
  const bool reverse = c.Int("reverse");
  const auto shifted = [&](int64_t by) {
    const Ref ones = Filled(y, Replaced(y->dims, axis, by), 1);
    const Ref rest = Slice(y, axis, reverse ? by : 0, extent - by);
    return Concat(reverse ? Refs{rest, ones} : Refs{ones, rest}, axis);
  };
  if (c.Int("exclusive") && extent > 0) y = shifted(1);
  for (int64_t by = 1; by < extent; by = CheckedMul(by, 2))
    y = Binary("Mul", y, shifted(by));
  return {y};
}

Refs WriteCumSum(Call& c) {
  const Ref axis = ExtentAs(c.w, c[0]->Axis(c.Int("axis")), DType::kInt64);
  return {c.w.Op(
      "CumSum", {c[0], axis}, c[0]->dtype, c[0]->dims,
      {{"reverse", c.Int("reverse")}, {"exclusive", c.Int("exclusive")}})};
}

Refs WriteSoftmax(Call& c) {
  const Ref x = c[0];
  const int64_t axis = x->Axis(c.Int("axis"));
  const Ref rows = axis == x->rank() - 1 ? x : AsMatrix(x, axis);
  return {Reshape(Unary(c.type(), rows), x->dims)};
}

// The element of each row that its label names, with an axis of extent 1.
Ref Picked(Ref x, Ref labels) {
  const Ints dims = Joined(x->First(-1), {1});
  return GatherElements(x, Reshape(Cast(labels, DType::kInt64), dims), -1);
}

// Compares each class with its row's label.
Ref AgainstLabels(std::string_view comparison, Ref x, Ref labels) {
  return Binary(
      comparison, Iota(*x->writer, x->dim(-1)),
      Reshape(Cast(labels, DType::kInt64), Joined(x->First(-1), {1})));
}

Refs WritePickLabelsGradient(Call& c) {
  return {Where(AgainstLabels("Equal", c[2], c[1]),
                Reshape(c[0], Joined(c[2]->First(-1), {1})),
                c.w.Scalar(c[0]->dtype, 0))};
}

Refs WriteAccuracy(Call& c) {
  const Ref x = c[0], own = Picked(x, c[1]);
  const Ref ahead =
      Formula("x, own, earlier -> earlier ? !(x < own) : !(x <= own)",
              {x, own, Cast(AgainstLabels("Less", x, c[1]), x->dtype)});
  const Ref hits =
      Formula(fmt::format("n, own -> n < {} && own == own", c.Int("top_k")),
              {Reduce("ReduceSum", ahead, {-1}, true), own});
  return {Mean(hits, Sequence(0, x->rank()), false)};
}

Refs WriteCategorical(Call& c) {
  const DType dtype = c[0]->dtype;
  const bool has_actions = c.type() == "CategoricalLogProb";
  const Ref mask = c.Optional(1 + has_actions);
  const auto masked = [&](Ref x, double other) {
    return mask ? Where(Cast(mask, DType::kBool), x, c.w.Scalar(dtype, other))
                : x;
  };
  const Ref logits = masked(c[0], -INFINITY);
  if (c.type() == "CategoricalMode")
    return {IndexOfExtreme("ArgMax", logits, -1, false)};
  const Ref logs = Unary("LogSoftmax", logits);
  if (has_actions) return {Reshape(Picked(logs, c[1]), logs->First(-1))};
  return {Unary("Softmax", logits), masked(logs, 0)};
}

Refs WriteQuantileEncode(Call& c) {
  const Ref x = AlignAt(c[0], 0, c[0]->rank() + 1);
  const Ref q = Mean(Formula("x, b -> b <= x", {x, c[1]}), {-1}, true);
  return {Concat({q, Binary("Mul", q, q)}, -1)};
}

constexpr Translation kReductions[] = {
    {"ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2",
     WriteReduce},
    {"SumElements SumSqrElements AveragedLoss LpNorm", WriteTotal},
    {"ReduceSumGradient ReduceMeanGradient", WriteSumGradient},
    {"SumLike", WriteSumLike},
    {"MaskLengths", WriteMaskLengths},
    {"ArgMax ArgMin",
     [](Call& c) {
       return Refs{
           IndexOfExtreme(c.type(), c[0], c.Int("axis"), c.Int("keepdims"))};
     }},
    {"Sort", WriteSort},
    {"TopK", WriteTopK},
    {"TopKGradient", WriteTopKGradient},
    {"CumSum", WriteCumSum},
    {"CumProd", WriteCumProd},
    {"Softmax LogSoftmax", WriteSoftmax},
    {"PickLabels",
     [](Call& c) {
       return Refs{Reshape(Picked(c[0], c[1]), c[0]->First(-1))};
     }},
    {"PickLabelsGradient", WritePickLabelsGradient},
    {"Accuracy", WriteAccuracy},
    {"CategoricalProbs CategoricalLogProb CategoricalMode", WriteCategorical},
    {"QuantileEncode", WriteQuantileEncode},
};

}  // namespace

Translations ReductionTranslations() { return kReductions; }

}  // namespace doppio::exporter
