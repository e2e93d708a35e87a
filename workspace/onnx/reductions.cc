// Reductions, rankings, softmax and losses.

#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {
namespace {

// The axes that a node reduces, which may be known only to the run.
class ReducedAxes {
 public:
  explicit ReducedAxes(SourceNode& n) : keeps_(n.Int("keepdims", 1)) {
    const int rank = n.Input(0)->rank;
    const bool none_means_all = !n.Int("noop_with_empty_axes", 0);
    if (n.Varies(1)) {
      varying_ = n.List("axes", 1);
      count_ = n.Length(1);
      return;
    }
    known_ = Axes(n.KnownList("axes", 1), rank);
    if (known_.empty() && none_means_all) known_ = Count(0, rank);
  }

  bool empty() const { return !varying_ && known_.empty(); }

  // Leaves them with extent 1.
  RankedValue Keeping(std::string_view type, RankedValue x) const {
    if (!varying_) return Reduce(type, x, known_, true);
    for (int i = 0; i < count_; ++i) {
      const RankedValue axis = Element(varying_, i);
      const RankedValue extents = ForEachAxis(axis, x->rank, Scalar(axis, 1),
                                              Extents(x, Count(0, x->rank)));
      x = Reshape(Reduce(type, AroundAxis(x, axis), {1}, true), extents,
                  x->rank);
    }
    return x;
  }
  // Takes them out of such a result, unless the node keeps them.
  RankedValue Finished(RankedValue y) const {
    if (keeps_) return y;
    return varying_ ? Squeeze(y, varying_, count_) : Squeeze(y, known_);
  }
  RankedValue Apply(std::string_view type, RankedValue x) const {
    return varying_ ? Finished(Keeping(type, x))
                    : Reduce(type, x, known_, keeps_);
  }

 private:
  bool keeps_;
  Ints known_;
  RankedValue varying_ = nullptr;
  int count_ = 0;
};

// after(type(before(x))).
constexpr struct Reduction {
  const char *name, *type, *before = nullptr, *after = nullptr;
} kReductions[] = {{"ReduceL1", "ReduceSum", "x -> abs(x)"},
                   {"ReduceLogSum", "ReduceSum", nullptr, "x -> log(x)"},
                   {"ReduceMax", "ReduceMax"},
                   {"ReduceMin", "ReduceMin"},
                   {"ReduceProd", "ReduceProd"},
                   {"ReduceSum", "ReduceSum"},
                   {"ReduceSumSquare", "ReduceSum", "x -> x * x"}};

RankedValue ReduceBy(SourceNode& n, const Reduction& reduction) {
  RankedValue x = AtLeast32Bits(n.Input(0));
  if (reduction.before) x = Formula(reduction.before, {x});
  x = ReducedAxes(n).Apply(reduction.type, x);
  if (reduction.after) x = Formula(reduction.after, {AsFloats(x)});
  // The least of no truths is true, and the greatest false.
  if (n.Input(0)->dtype == DType::kBool) return Holds("x -> x > 0", {x});
  return Cast(x, n.Input(0)->dtype);
}

RankedValue ReduceMean(SourceNode& n) {
  const RankedValue x = n.Input(0);
  const ReducedAxes axes(n);
  if (IsFloat(x->dtype)) return axes.Apply("ReduceMean", x);
  const RankedValue sum = axes.Apply("ReduceSum", Cast(x, DType::kInt64));
  const auto size = [](RankedValue y) {
    return Op("Size", {y}, {}, {DType::kInt64, 0});
  };
  return Cast(Formula("sum, terms, sums -> sum / max(terms / max(sums, 1), 1)",
                      {sum, size(x), size(sum)}),
              x->dtype);
}

RankedValue ReduceL2(SourceNode& n) {
  const ReducedAxes axes(n);
  const RankedValue y = axes.Apply("ReduceL2", AsFloats(n.Input(0)));
  return Cast(axes.empty() ? Elementwise("Abs", {y}) : y, n.Input(0)->dtype);
}

RankedValue ReduceLogSumExp(SourceNode& n) {
  const RankedValue x = AsFloats(n.Input(0));
  const ReducedAxes axes(n);
  const RankedValue top = Op("StopGradient", {axes.Keeping("ReduceMax", x)});
  const RankedValue shift = Formula("top -> abs(top) < inf ? top : 0", {top});
  const RankedValue sum = axes.Keeping(
      "ReduceSum", Formula("x, shift -> exp(x - shift)", {x, shift}));
  return Cast(
      axes.Finished(Formula("sum, shift -> log(sum) + shift", {sum, shift})),
      n.Input(0)->dtype);
}

RankedValue ArgBest(const char* type, RankedValue x, int64_t axis, bool keep) {
  return Op(type, {x}, {{"axis", axis}, {"keepdims", keep}},
            {DType::kInt64, keep ? x->rank : x->rank - 1});
}

RankedValue ArgExtreme(SourceNode& n, const char* type) {
  const RankedValue x = AtLeast32Bits(n.Input(0));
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
  const RankedValue x = AtLeast32Bits(n.Input(0));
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
  return {Cast(order(top[0]), n.Input(0)->dtype), top[1]};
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
  table.Add("ReduceMean", ReduceMean);
  for (const char* type : {"ArgMax", "ArgMin"}) {
    table.Add(type, [type](SourceNode& n) { return ArgExtreme(n, type); });
  }
  table.Add("TopK", TopK);
  for (const char* type : {"Softmax", "LogSoftmax"}) {
    table.Add(type, [type](SourceNode& n) {
      const RankedValue x = n.Input(0);
      if (x->rank_varies && n.Int("axis", n.opset() < 13 ? 1 : -1) == -1)
        return WithVaryingRank(Op(type, {x}, {{"axis", -1}}));
      if (n.opset() < 13)
        return Op(type, {OfFixedRank(x)}, {{"axis", RowAxis(n)}});
      return SoftmaxAlong(type, OfFixedRank(x), RowAxis(n));
    });
    table.Allow(Translations::kAnyRank, {type});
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
