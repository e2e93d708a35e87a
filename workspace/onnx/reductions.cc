// Reductions, rankings, softmax and losses.

#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {
namespace {

// after(type(before(x))).
constexpr struct Reduction {
  const char *name, *type, *before = nullptr, *after = nullptr;
} kReductions[] = {{"ReduceL1", "ReduceSum", "x -> abs(x)"},
                   {"ReduceLogSum", "ReduceSum", nullptr, "x -> log(x)"},
                   {"ReduceMax", "ReduceMax"},
                   {"ReduceMean", "ReduceMean"},
                   {"ReduceMin", "ReduceMin"},
                   {"ReduceSum", "ReduceSum"},
                   {"ReduceSumSquare", "ReduceSum", "x -> x * x"}};

Ints ReducedAxes(SourceNode& n) {
  const int rank = n.Input(0)->rank;
  const Ints axes = Axes(n.KnownList("axes", 1), rank);
  const bool none_means_all = !n.Int("noop_with_empty_axes", 0);
  return axes.empty() && none_means_all ? Count(0, rank) : axes;
}

RankedValue ReduceBy(SourceNode& n, const Reduction& reduction) {
  RankedValue x = n.Input(0);
  if (SizeOf(x->dtype) == 1) x = Cast(x, DType::kInt32);
  if (reduction.before) x = Formula(reduction.before, {x});
  x = Reduce(reduction.type, x, ReducedAxes(n), n.Int("keepdims", 1));
  if (reduction.after) x = Formula(reduction.after, {x});
  return Cast(x, n.Input(0)->dtype);
}

RankedValue ReduceL2(SourceNode& n) {
  const Ints axes = ReducedAxes(n);
  const RankedValue y =
      Reduce("ReduceL2", n.Input(0), axes, n.Int("keepdims", 1));
  return axes.empty() ? Elementwise("Abs", {y}) : y;
}

RankedValue ReduceLogSumExp(SourceNode& n) {
  const RankedValue x = n.Input(0);
  const Ints axes = ReducedAxes(n);
  const RankedValue top =
      Op("StopGradient", {Reduce("ReduceMax", x, axes, true)});
  const RankedValue shift = Formula("top -> abs(top) < inf ? top : 0", {top});
  const RankedValue sum =
      Reduce("ReduceSum", Formula("x, shift -> exp(x - shift)", {x, shift}),
             axes, true);
  const RankedValue y = Formula("sum, shift -> log(sum) + shift", {sum, shift});
  return n.Int("keepdims", 1) ? y : Squeeze(y, axes);
}

RankedValue ReduceProd(SourceNode& n) {
  const RankedValue x = n.Input(0);
  DOPPIO_ENFORCE(x->dtype == DType::kInt64 && x->rank == 1 && x->size >= 0 &&
                     x->size <= Shape::kMaxRank,
                 "only a product of extents is supported");
  const bool keep = n.Int("keepdims", 1);
  if (ReducedAxes(n).empty()) return x;
  RankedValues factors;
  for (int64_t i = 0; i < x->size; ++i) factors.push_back(Element(x, i));
  return keep ? Product(x, factors) : Squeeze(Product(x, factors), {0});
}

RankedValue ArgBest(const char* type, RankedValue x, int64_t axis, bool keep) {
  return Op(type, {x}, {{"axis", axis}, {"keepdims", keep}},
            {DType::kInt64, keep ? x->rank : x->rank - 1});
}

RankedValue ArgExtreme(SourceNode& n, const char* type) {
  const RankedValue x = n.Input(0);
  const int64_t axis = Axis(n.Int("axis", 0), x->rank);
  const bool keep = n.Int("keepdims", 1);
  if (!n.Int("select_last_index", 0)) return ArgBest(type, x, axis, keep);
  const RankedValue extent = Extent(x, axis);
  const RankedValue backwards =
      Formula("i, n -> n - 1 - i", {Indices(extent), extent});
  return Gather(backwards,
                ArgBest(type, Gather(x, backwards, axis), axis, keep), 0);
}

RankedValues TopK(SourceNode& n) {
  const RankedValue x = n.Input(0);
  const bool largest = n.Int("largest", 1);
  n.Ignore("sorted");
  // For integers, -x could overflow.
  const auto order = [&](RankedValue y) {
    return largest
               ? y
               : Formula(IsFloat(x->dtype) ? "x -> -x" : "x -> -1 - x", {y});
  };
  const RankedValue k = n.Has("k") ? Vector(x, {n.Int("k")}) : n.Input(1);
  const RankedValues top = n.graph().Emit(
      "TopK", {order(x), k}, {{"axis", Axis(n.Int("axis", -1), x->rank)}},
      {{x->dtype, x->rank}, {DType::kInt64, x->rank}});
  return {order(top[0]), top[1]};
}

RankedValue SoftmaxAlong(const char* type, RankedValue x, int64_t axis) {
  const int last = x->rank - 1;
  return MoveAxis(Op(type, {MoveAxis(x, axis, last)}, {{"axis", last}}), last,
                  axis);
}

// Before opset 13, a row is made of `axis` and all axes after it.
int64_t RowAxis(SourceNode& n) {
  return Axis(n.Int("axis", n.opset() < 13 ? 1 : -1), n.Input(0)->rank);
}

RankedValue Hardmax(SourceNode& n) {
  const RankedValue x = n.Input(0);
  int64_t axis = RowAxis(n);
  RankedValue rows = x;
  if (n.opset() < 13) {
    rows = Op("Flatten", {x}, {{"axis", axis}}, {x->dtype, 2});
    axis = 1;
  }
  const RankedValue hot =
      Formula("best, i -> best == i",
              {ArgBest("ArgMax", rows, axis, true),
               Along(Indices(Extent(rows, axis)), axis, rows->rank)});
  return Op("ResizeLike", {Cast(hot, x->dtype), x}, {}, *x);
}

RankedValue NegativeLogLikelihood(SourceNode& n, RankedValue log_p) {
  EnforceRank(n.Input(1), log_p->rank - 1, log_p->rank - 1);
  RankedValue labels = Cast(n.Input(1), DType::kInt64), counted = nullptr;
  if (n.Has("ignore_index")) {
    counted = Holds("label, ignored -> label != ignored",
                    {labels, Vector(labels, {n.Int("ignore_index")})});
    labels = Where(counted, labels, Scalar(labels, 0));
  }
  const RankedValue picked =
      Op("PickLabels", {MoveAxis(log_p, 1, log_p->rank - 1), labels}, {},
         {log_p->dtype, labels->rank});
  RankedValue weights = n.Optional(2)
                            ? Gather(n.Input(2), labels, 0)
                            : Op("FillLike", {picked}, {{"value", 1}});
  if (counted) weights = Where(counted, weights, Scalar(weights, 0));
  const RankedValue losses =
      Formula("log_p, w -> w == 0 ? 0 : -w * log_p", {picked, weights});
  const std::string reduction = n.Choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return losses;
  const auto total = [](RankedValue x) {
    return Reduce("ReduceSum", x, Count(0, x->rank), false);
  };
  return reduction == "sum"
             ? total(losses)
             : Elementwise("Div", {total(losses), total(weights)});
}

}  // namespace

void AddReductions(Translations& table) {
  for (const Reduction& row : kReductions) {
    table.Add(row.name, [&row](SourceNode& n) { return ReduceBy(n, row); });
  }
  table.Add("ReduceL2", ReduceL2);
  table.Add("ReduceLogSumExp", ReduceLogSumExp);
  table.Add("ReduceProd", ReduceProd);
  for (const char* type : {"ArgMax", "ArgMin"}) {
    table.Add(type, [type](SourceNode& n) { return ArgExtreme(n, type); });
  }
  table.Add("TopK", TopK);
  for (const char* type : {"Softmax", "LogSoftmax"}) {
    table.Add(type, [type](SourceNode& n) {
      if (n.opset() < 13) return Op(type, {n.Input(0)}, {{"axis", RowAxis(n)}});
      return SoftmaxAlong(type, n.Input(0), RowAxis(n));
    });
  }
  table.Add("Hardmax", Hardmax);
  table.Add("NegativeLogLikelihoodLoss", [](SourceNode& n) {
    EnforceRank(n.Input(0), 2);
    return NegativeLogLikelihood(n, n.Input(0));
  });
  table.Add("SoftmaxCrossEntropyLoss", [](SourceNode& n) {
    EnforceRank(n.Input(0), 2);
    const RankedValue log_p = SoftmaxAlong("LogSoftmax", n.Input(0), 1);
    return RankedValues{NegativeLogLikelihood(n, log_p), log_p};
  });
}

}  // namespace doppio::onnx
