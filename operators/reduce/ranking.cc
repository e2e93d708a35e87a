// Where the extremes are: ArgMax, ArgMin and TopK. A NaN outranks every number,
// and of equal elements the earlier wins.

#include <algorithm>
#include <cmath>
#include <optional>

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/reduce.h"
#include "doppio/operators/reduce/lines.h"

namespace doppio::reduce {
namespace {

using kernels::Outranks;

// For references: how many elements of a line come before number i.
template <class T>
int64_t RankOf(const T* x, const Lines& lines, int64_t i, bool largest) {
  int64_t rank = 0;
  for (int64_t j = 0; j < lines.length; ++j) {
    const T mine = x[i * lines.step], other = x[j * lines.step];
    rank += j < i ? !Outranks(mine, other, largest)
                  : Outranks(other, mine, largest);
  }
  return rank;
}

struct ArgExtreme {
  bool largest;
  int64_t axis = -1;
  bool keepdims = true;
  Lines lines;

  void Describe(Schema& s) {
    s.Doc(fmt::format(
              "The index of the first {} along an axis, or of the first NaN.",
              largest ? "maximum" : "minimum"))
        .Input("X", "", kNoGradient)
        .Output("indices", "int64", kNoGradient)
        .Arg("axis", &axis, "The axis to search.")
        .Arg("keepdims", &keepdims, "Whether it stays, with extent 1.")
        .OnDevice();
  }

  void Prepare(Shapes& s) {
    const Shape& x = s.input(0);
    lines = Lines::Of(x, axis);
    DOPPIO_ENFORCE(lines.length > 0 || lines.count == 0,
                   "axis {} of {} is empty", axis, x);
    s.SetOutput(0, keepdims ? x.With(axis, 1) : x.Without(axis));
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, Out<int64_t> indices) const {
    if (lines.count == 0) return;
    kernels::FindExtremes(ctx,
                          {lines.count / lines.step, lines.length, lines.step},
                          largest, x.dtype(), x.raw(), indices.data());
  }

  template <class T>
  void Reference(In<T> x, Result<int64_t> indices) const {
    const Lines all = Lines::Of(x.shape(), axis);
    indices.Resize(keepdims ? x.shape().With(axis, 1)
                            : x.shape().Without(axis));
    for (int64_t line = 0; line < all.count; ++line) {
      while (RankOf(&x[all.Start(line, all.length)], all, indices[line],
                    largest) > 0)
        ++indices[line];
    }
  }

  void Examples(Samples& s) const {
    const int64_t a = s.Size(0, 4), b = s.Size(1, 40);
    s.Add("ties", {Given({4}, {2, 7, 7, 2})})
        .Gives({Given({1}, {largest ? 1.0 : 0.0}).As(DType::kInt64)});
    s.Add("rows", {Normal({a, b})});
    s.Add("middle", {Normal({a, b, 3})}, {{"axis", 1}, {"keepdims", 0}});
    s.Add("empty axis", {Normal({2, 0})}).Fails("is empty");
  }
};

struct TopK {
  std::optional<int64_t> k;
  int64_t axis = -1;
  Lines lines;

  void Describe(Schema& s) {
    s.Doc(
         "The k largest elements along an axis, in descending order. A NaN "
         "counts as largest, and the earlier of equals comes first.")
        .Input("X")
        .Input("K", "One integer, in place of the argument.",
               kValue | kOptional)
        .Output("values",
                "X's shape with k along the axis; 0 where X has too few.")
        .Output("indices", "int64: their places along the axis, or -1.",
                kNoGradient)
        .Output("flat_indices",
                "int64, of rank 1: their places in all of X, or -1.",
                kNoGradient | kOptional)
        .Arg("k", &k, "How many.")
        .Arg("axis", &axis, "The axis to search.");
  }

  void Prepare(Shapes& s) {
    s.ExpectSize(1, 1);
    if (s.has_input(1)) k = s.ints(1)[0];
    DOPPIO_ENFORCE(k, "k is missing");
    DOPPIO_ENFORCE(*k >= 0, "k must not be negative, got {}", *k);
    lines = Lines::Of(s.input(0), axis);
    const Shape y = s.input(0).With(axis, *k);
    s.SetOutput(0, y);
    s.SetOutput(1, y);
    s.SetOutput(2, {y.size()});
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, AnyIn /*k*/, Out<T> values,
           Out<int64_t> indices, Out<int64_t> flat) const {
    struct Entry {
      T value;
      int64_t index;
    };
    const auto before = [](const Entry& a, const Entry& b) {
      return a.index < b.index ? !Outranks(b.value, a.value, true)
                               : Outranks(a.value, b.value, true);
    };
    const int64_t found = std::min(*k, lines.length);
    ParallelFor(ctx, lines.count, 2.0 * lines.length + 20.0 * *k,
                [&](int64_t line, int64_t end) {
                  const Scratch<Entry> entries(lines.length);
                  for (; line < end; ++line) {
                    const int64_t start = lines.Start(line, lines.length);
                    for (int64_t i = 0; i < lines.length; ++i)
                      entries[i] = {x[start + i * lines.step], i};
                    std::partial_sort(entries.data(), entries.data() + found,
                                      entries.data() + lines.length, before);
                    for (int64_t i = 0, to = lines.Start(line, *k); i < *k;
                         ++i, to += lines.step) {
                      const Entry entry = i < found ? entries[i] : Entry{0, -1};
                      if (values.wanted()) values[to] = entry.value;
                      if (indices.wanted()) indices[to] = entry.index;
                      if (flat.wanted())
                        flat[to] =
                            i < found ? start + entry.index * lines.step : -1;
                    }
                  }
                });
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(
        0, g.Op("TopKGradient", {g.output_grad(0), g.output(1), g.input(0)},
                {{"axis", axis}}));
  }

  template <class T>
  void Reference(In<T> x, Indices given, Result<T> values,
                 Result<int64_t> indices, Result<int64_t> flat) const {
    const Lines all = Lines::Of(x.shape(), axis);
    const int64_t count = given.present() ? given[0] : *k;
    values.Resize(x.shape().With(axis, count));
    indices.Resize(values.shape());
    flat.Resize({values.size()});
    for (int64_t e = 0; e < values.size(); ++e) indices[e] = flat[e] = -1;
    for (int64_t line = 0; line < all.count; ++line) {
      for (int64_t i = 0, start = all.Start(line, all.length); i < all.length;
           ++i) {
        const int64_t rank = RankOf(&x[start], all, i, true),
                      to = all.Start(line, count) + rank * all.step;
        if (rank >= count) continue;
        indices[to] = i;
        flat[to] = start + i * all.step;
        values[to] = x[flat[to]];
      }
    }
  }

  void Examples(Samples& s) const {
    const int64_t a = s.Size(0, 4), b = s.Size(0, 20), count = s.Size(1, 6);
    s.Add("on paper", {Given({4}, {2, 9, 1, 5})}, {{"k", 2}})
        .Gives({Given({2}, {9, 5}), Given({2}, {1, 3}).As(DType::kInt64)});
    s.Add("rows", {Normal({a, b}), GivenIntegers({count})});
    s.Add("middle", {Normal({a, b, 3})}, {{"k", count}, {"axis", 1}});
    s.Add("none", {Normal({a, b})}, {{"k", 0}});
    s.Add("negative k", {Normal({2})}, {{"k", -1}}).Fails("not be negative");
  }
};

// Scatters values to the places that TopK took them from, or, as the gradient
// of that, gathers them again.
struct TopKGradient {
  int64_t axis = -1, k = 0;
  bool gather = false;
  Lines lines;

  void Describe(Schema& s) {
    s.GradientOf("TopK")
        .Input("d_values")
        .Input("indices", "", kNoGradient)
        .Input("X", "", kShapeOnly)
        .Output("dX")
        .Arg("axis", &axis, "The axis that was searched.")
        .Arg("k", &k, "Makes no difference.")
        .Arg("gather", &gather,
             "Goes the other way, from the shape of X to that of the indices.");
  }

  void Prepare(Shapes& s) {
    lines = Lines::Of(s.input(2), axis);
    k = s.input(1)[axis];
    s.ExpectInput(1, s.input(2).With(axis, k));
    s.ExpectInput(0, s.input(gather ? 2 : 1));
    s.SetOutput(0, s.input(gather ? 1 : 2));
  }

  template <class T>
  void Run(const Context& /*ctx*/, In<T> from, Indices indices, AnyIn /*x*/,
           Out<T> to) const {
    std::fill_n(to.data(), to.size(), T(0));
    for (int64_t line = 0; k > 0 && line < lines.count; ++line) {
      for (int64_t i = 0, at = lines.Start(line, k); i < k;
           ++i, at += lines.step) {
        const int64_t index = indices[at];
        DOPPIO_ENFORCE(index >= -1 && index < lines.length,
                       ErrorCode::kOutOfRange, "index {} is not in [0, {})",
                       index, lines.length);
        const int64_t place =
            lines.Start(line, lines.length) + index * lines.step;
        if (index >= 0) to[gather ? at : place] += from[gather ? place : at];
      }
    }
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(
        0, g.Op("TopKGradient", {g.output_grad(0), g.input(1), g.input(2)},
                {{"axis", axis}, {"gather", !gather}}));
  }
};

}  // namespace

void RegisterRanking(Registry& r) {
  r.Add<ArgExtreme, float, double, int32_t, int64_t>("ArgMax", {true});
  r.Add<ArgExtreme, float, double, int32_t, int64_t>("ArgMin", {false});
  r.Add<TopK, float, double, int32_t, int64_t>("TopK");
  r.AddReal<TopKGradient>("TopKGradient");
}

}  // namespace doppio::reduce
