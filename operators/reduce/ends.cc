// Reductions over the first or the last axes, perhaps of unequal lengths.

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>

#include "doppio/core/operator.h"

namespace doppio::reduce {
namespace {

enum class Statistic { kSum, kMean, kMax };

// The axes at one end, as one.
struct End {
  bool front = false;
  int64_t num_reduce_dim = 1;

  void Describe(Schema& s) {
    s.Arg("num_reduce_dim", &num_reduce_dim, "How many axes are reduced.");
  }

  Shape Kept(const Shape& x) const {
    DOPPIO_ENFORCE(num_reduce_dim >= 0 && num_reduce_dim <= x.rank(),
                   "num_reduce_dim must be in [0, {}] for {}, got {}", x.rank(),
                   x, num_reduce_dim);
    return front ? x.From(num_reduce_dim) : x.First(x.rank() - num_reduce_dim);
  }
  int64_t Terms(const Shape& x) const {
    return (front ? x.First(num_reduce_dim) : x.From(x.rank() - num_reduce_dim))
        .size();
  }
};

struct MaskLengths {
  End end;
  Statistic statistic = Statistic::kSum;
  int64_t results = 0, terms = 0;

  void Describe(Schema& s) {
    s.Doc(
         "Readies X for a reduction over its first or last axes in which only "
         "the first lengths[i] terms of result i count. "
         "The others become 0, or -inf for a maximum. For a mean, those that "
         "count are divided by their number.")
        .Input("X")
        .Input("lengths", "One for each result. By default all terms count.",
               kNoGradient | kOptional)
        .Output("Y", "Of the shape of X.")
        .Arg("front", &end.front, "Whether the first axes are reduced.")
        .Arg("statistic", &statistic, {"sum", "mean", "max"}, "What follows.");
    end.Describe(s);
  }

  void Prepare(Shapes& s) {
    results = end.Kept(s.input(0)).size();
    terms = end.Terms(s.input(0));
    s.ExpectSize(1, results);
    const bool same = !s.has_input(1) && statistic != Statistic::kMean;
    if (same) {
      s.SetOutputView(0, 0, s.input(0));
    } else {
      s.SetOutput(0, s.input(0));
    }
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, Indices lengths, Out<T> y) const {
    for (int64_t i = 0; lengths.present() && i < results; ++i) {
      DOPPIO_ENFORCE(lengths[i] >= 0 && lengths[i] <= terms,
                     "lengths[{}] must be in [0, {}], got {}", i, terms,
                     lengths[i]);
    }
    if (y.size() == 0) return;
    const T fill = statistic == Statistic::kMax ? Lowest<T>() : T(0);
    const int64_t cols = end.front ? results : terms;
    ParallelFor(ctx, y.size() / cols, cols, [&](int64_t begin, int64_t stop) {
      for (int64_t i = begin; i < stop; ++i) {
        for (int64_t j = 0, e = i * cols; j < cols; ++j, ++e) {
          const int64_t length =
              lengths.present() ? lengths[end.front ? j : i] : terms;
          y[e] = (end.front ? i : j) >= length ? fill
                 : statistic == Statistic::kMean
                     ? x[e] / static_cast<RealOf<T>>(length)
                     : x[e];
        }
      }
    });
  }

  template <class T>
  static T Lowest() {
    using Limits = std::numeric_limits<RealOf<T>>;
    return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  }

  void Gradient(GradientBuilder& g) const {
    Values inputs = g.inputs();
    inputs[0] = g.output_grad(0);
    g.SetInputGrad(
        0,
        g.Op("MaskLengths", inputs,
             g.args().With({"statistic",
                            statistic == Statistic::kMean ? "mean" : "sum"})));
  }

  template <class T>
  void Reference(In<T> x, Indices lengths, Result<T> y) const {
    const int64_t count = end.Kept(x.shape()).size(),
                  all = end.Terms(x.shape());
    y.Resize(x.shape());
    for (int64_t i = 0; i < count; ++i) {
      const int64_t length = lengths.present() ? lengths[i] : all;
      for (int64_t t = 0; t < all; ++t) {
        const int64_t e = end.front ? t * count + i : i * all + t;
        if (t < length)
          y[e] = statistic == Statistic::kMean
                     ? x[e] / static_cast<RealOf<T>>(length)
                     : x[e];
        if (t >= length && statistic == Statistic::kMax) y[e] = Lowest<T>();
      }
    }
  }

  void Examples(Samples& s) const {
    const int64_t m = s.Size(0, 9), n = s.Size(0, 9);
    s.Add("on paper", {Given({1, 3}, {2, 4, 6}), GivenIntegers({2})},
          {{"statistic", "mean"}})
        .Gives({Given({1, 3}, {1, 2, 0})});
    s.Add("back", {Normal({m, n}), Integers({m}, 0, n + 1)});
    s.Add("front", {Normal({m, n}), Integers({n}, 0, m + 1)},
          {{"front", 1}, {"statistic", "mean"}});
    s.Add("too long", {Normal({1, 2}), GivenIntegers({3})}).Fails("lengths[0]");
  }
};

struct ReduceEnd {
  End end;
  Statistic statistic;

  void Describe(Schema& s) {
    constexpr const char* kNames[] = {"sum", "mean", "maximum"};
    s.Doc(fmt::format("The {} over the {} axes.",
                      kNames[static_cast<int>(statistic)],
                      end.front ? "first" : "last"))
        .Input("X")
        .Input("lengths", "How many of its first terms count, for each result.",
               kNoGradient | kOptional)
        .Output("Y", "X's shape without those axes.")
        .Aggregates(statistic == Statistic::kSum    ? Aggregation::kSum
                    : statistic == Statistic::kMean ? Aggregation::kMean
                                                    : Aggregation::kOther);
    end.Describe(s);
  }

  void Expand(Builder& b) const {
    constexpr const char* kStatistics[] = {"sum", "mean", "max"};
    const bool whole_mean = statistic == Statistic::kMean && !b.input(1);
    const Value x =
        b.Op("MaskLengths", b.inputs(),
             {{"front", end.front},
              {"num_reduce_dim", end.num_reduce_dim},
              {"statistic",
               whole_mean ? "sum" : kStatistics[static_cast<int>(statistic)]}});
    // MaskLengths refuses a number that is out of range.
    std::vector<int64_t> axes;
    for (int64_t i = 0;
         i < std::min<int64_t>(end.num_reduce_dim, Shape::kMaxRank); ++i)
      axes.push_back(end.front ? i : -1 - i);
    const char* type = statistic == Statistic::kMax ? "ReduceMax"
                       : whole_mean                 ? "ReduceMean"
                                                    : "ReduceSum";
    b.SetOutput(0, axes.empty()
                       ? x
                       : b.Op(type, {x}, {{"axes", axes}, {"keepdims", 0}}));
  }

  template <class T>
  void Reference(In<T> x, Indices lengths, Result<T> y) const {
    y.Resize(end.Kept(x.shape()));
    const int64_t terms = end.Terms(x.shape());
    for (int64_t i = 0; i < y.size(); ++i) {
      const int64_t length = lengths.present() ? lengths[i] : terms;
      for (int64_t t = 0; t < length; ++t) {
        const T v = x[end.front ? t * y.size() + i : i * terms + t];
        if (statistic != Statistic::kMax) {
          y[i] += statistic == Statistic::kMean
                      ? v / static_cast<RealOf<T>>(length)
                      : v;
        } else if constexpr (!kIsComplex<T>) {
          if (t == 0 || std::isnan(v) || v > y[i]) y[i] = v;
        }
      }
    }
  }

  void Examples(Samples& s) const {
    const int64_t a = s.Size(1, 4), b = s.Size(1, 5), c = s.Size(1, 20);
    constexpr double kResults[] = {8, 4, 5};
    s.Add("on paper", {Given({3}, {3, 5, 9}), GivenIntegers({2})})
        .Gives({Given({}, {kResults[static_cast<int>(statistic)]})});
    s.Add("some axes", {Normal({a, b, c})}, {{"num_reduce_dim", s.Size(0, 3)}});
    s.Add("lengths", {Normal({b, c}), end.front ? Integers({c}, 1, b + 1)
                                                : Integers({b}, 1, c + 1)});
    s.Add("empty", {Normal({2, 0, 2})});
    s.Add("too many axes", {Normal({2})}, {{"num_reduce_dim", 2}})
        .Fails("num_reduce_dim");
    s.Add("too long", {Normal({2}), GivenIntegers({3})}).Fails("lengths[0]");
  }
};

}  // namespace

void RegisterEnds(Registry& r) {
  r.AddRealAndComplex<MaskLengths>("MaskLengths");
  for (const bool front : {true, false}) {
    const std::string name = front ? "ReduceFront" : "ReduceBack";
    r.AddRealAndComplex<ReduceEnd>(name + "Sum", {{front}, Statistic::kSum});
    r.AddRealAndComplex<ReduceEnd>(name + "Mean", {{front}, Statistic::kMean});
    r.AddReal<ReduceEnd>(name + "Max", {{front}, Statistic::kMax});
  }
}

}  // namespace doppio::reduce
