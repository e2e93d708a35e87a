// Sort and Unique. NaNs are equal to each other, and larger than every number.

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <optional>
#include <type_traits>
#include <utility>

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/reduce.h"
#include "doppio/operators/reduce/lines.h"

namespace doppio::reduce {
namespace {

// An integer that orders as x does, so that one sort serves every type.
template <class T>
int64_t SortKey(T x) {
  if constexpr (std::is_integral_v<T>) {
    return x;
  } else {
    if (std::isnan(x)) return INT64_MAX;
    const auto size = std::bit_cast<int64_t>(std::abs(static_cast<double>(x)));
    return x < 0 ? -size : size;
  }
}

struct Sort {
  int64_t axis = -1;
  bool descending = false;
  Lines lines;

  void Describe(Schema& s) {
    s.Doc(
         "Sorts along an axis. Equal elements keep their order, and a NaN "
         "counts as largest.")
        .Input("X")
        .Output("values", "Like X.")
        .Output("indices", "int64: their places along the axis of X.",
                kOptional | kNoGradient)
        .Arg("axis", &axis, "The axis to sort.")
        .Arg("descending", &descending, "Whether the largest comes first.");
  }

  void Prepare(Shapes& s) {
    lines = Lines::Of(s.input(0), axis);
    s.SetOutput(0, s.input(0));
    s.SetOutput(1, s.input(0));
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, Out<T> values,
           Out<int64_t> indices) const {
    if (x.size() == 0) return;
    const int64_t n = lines.length, step = lines.step;
    ParallelFor(ctx, lines.count, 30.0 * n, [&](int64_t line, int64_t end) {
      // The place breaks ties, which makes the sort stable.
      const Scratch<std::pair<int64_t, int64_t>> order(n);
      for (; line < end; ++line) {
        const int64_t start = lines.Start(line, n);
        for (int64_t i = 0; i < n; ++i) {
          const int64_t key = SortKey(x[start + i * step]);
          order[i] = {descending ? ~key : key, i};
        }
        std::sort(order.data(), order.data() + n);
        for (int64_t i = 0; i < n; ++i) {
          values[start + i * step] = x[start + order[i].second * step];
          if (indices.wanted()) indices[start + i * step] = order[i].second;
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
  void Reference(In<T> x, Result<T> values, Result<int64_t> indices) const {
    const Lines all = Lines::Of(x.shape(), axis);
    const auto precedes = [&](T a, T b) {
      return descending ? kernels::Outranks(a, b, true)
                        : kernels::Outranks(b, a, true);
    };
    values.Resize(x.shape());
    indices.Resize(x.shape());
    for (int64_t at = 0; at < x.size(); ++at) {
      const int64_t i = at / all.step % all.length, start = at - i * all.step;
      int64_t to = start;
      for (int64_t j = 0; j < all.length; ++j) {
        const T other = x[start + j * all.step];
        if (j < i ? !precedes(x[at], other) : precedes(other, x[at]))
          to += all.step;
      }
      values[to] = x[at];
      indices[to] = i;
    }
  }

  void Examples(Samples& s) const {
    const Sample row = Given({4}, {2, -9, 1, 5});
    s.Add("on paper", {row})
        .Gives({Given({4}, {-9, 1, 2, 5}),
                Given({4}, {1, 2, 0, 3}).As(DType::kInt64)});
    s.Add("descending", {row}, {{"descending", 1}})
        .Gives({Given({4}, {5, 2, 1, -9})});
    s.Add("rows", {Normal({s.Size(0, 4), s.Size(0, 40)})},
          {{"descending", s.Size(0, 1)}});
    s.Add("middle", {Normal({2, s.Size(0, 9), s.Size(0, 3)})}, {{"axis", -2}});
    s.Add("scalar", {Normal({})}).Fails("axis");
  }
};

constexpr char kSortedDoc[] =
    "Whether they ascend, or come in the order in which X first has them.";

// For references: Unique's last three results, for the slices along `axis`.
struct PlainGroups {
  template <class T>
  PlainGroups(In<T> x, const Shape& shape, int64_t axis, bool sorted)
      : inverse(shape[axis]) {
    const Lines lines = Lines::Of(shape, axis);
    const auto less = [&](int64_t i, int64_t j) {
      for (int64_t line = 0; line < lines.count; ++line) {
        const int64_t start = lines.Start(line, lines.length);
        const T a = x[start + i * lines.step], b = x[start + j * lines.step];
        if (kernels::Outranks(b, a, true)) return true;
        if (kernels::Outranks(a, b, true)) break;
      }
      return false;
    };
    const auto find = [&](int64_t i) {
      return std::ranges::find_if(
          firsts, [&](int64_t j) { return !less(i, j) && !less(j, i); });
    };
    for (int64_t i = 0; i < lines.length; ++i) {
      if (find(i) != firsts.end()) continue;
      const auto is_later = [&](int64_t j) { return sorted && less(i, j); };
      firsts.insert(std::ranges::find_if(firsts, is_later), i);
    }
    counts.resize(firsts.size());
    for (int64_t i = 0; i < lines.length; ++i) {
      inverse[i] = find(i) - firsts.begin();
      ++counts[inverse[i]];
    }
  }

  // With zeros after the numbers, up to `size`.
  static void Store(const std::vector<int64_t>& numbers, int64_t size,
                    Result<int64_t> to) {
    to.Resize({size});
    std::ranges::copy(numbers, to.data());
  }

  std::vector<int64_t> inverse, firsts, counts;
};

// Groups n rows of keys that are equal, and returns how many groups there are.
// The results are those of FindUnique.
int64_t GroupRows(const int64_t* keys, int64_t n, int64_t width, bool sorted,
                  int64_t* inverse, int64_t* firsts, int64_t* counts) {
  const auto compare = [&](int64_t i, int64_t j) {
    return std::lexicographical_compare_three_way(
        keys + i * width, keys + (i + 1) * width, keys + j * width,
        keys + (j + 1) * width);
  };
  const Scratch<int64_t> order(n), leader(n);
  std::iota(order.data(), order.data() + n, int64_t{0});
  std::sort(order.data(), order.data() + n, [&](int64_t i, int64_t j) {
    const std::strong_ordering relation = compare(i, j);
    return std::is_eq(relation) ? i < j : std::is_lt(relation);
  });
  for (int64_t k = 0; k < n; ++k) {
    const bool repeats = k > 0 && std::is_eq(compare(order[k - 1], order[k]));
    leader[order[k]] = repeats ? leader[order[k - 1]] : order[k];
    firsts[k] = counts[k] = 0;
  }
  // In either order a group's leader comes before its other rows.
  int64_t groups = 0;
  for (int64_t k = 0; k < n; ++k) {
    const int64_t i = sorted ? order[k] : k;
    if (leader[i] == i) firsts[groups++] = i;
    inverse[i] = leader[i] == i ? groups - 1 : inverse[leader[i]];
    ++counts[inverse[i]];
  }
  return groups;
}

struct FindUnique {
  int64_t axis = 0;
  bool sorted = true;
  Lines lines;

  void Describe(Schema& s) {
    s.Doc(
         "Finds the distinct slices along an axis of extent n, in results "
         "whose shapes do not depend on the data. Unique expands to it.")
        .Input("X", "", kNoGradient)
        .Output("inverse", "int64 [n], as in Unique.")
        .Output("indices", "int64 [n]: those of Unique, and then zeros.")
        .Output("counts", "int64 [n]: those of Unique, and then zeros.")
        .Output("size", "int64 [1]: how many slices are distinct.")
        .Arg("axis", &axis, "The axis that numbers the slices.")
        .Arg("sorted", &sorted, kSortedDoc);
  }

  void Prepare(Shapes& s) {
    lines = Lines::Of(s.input(0), axis);
    for (int i = 0; i < 3; ++i) s.SetOutput(i, {lines.length});
    s.SetOutput(3, {1});
  }

  template <class T>
  void Run(In<T> x, Out<int64_t> inverse, Out<int64_t> firsts,
           Out<int64_t> counts, Out<int64_t> size) const {
    size[0] = 0;
    if (lines.length == 0) return;
    const Scratch<int64_t> keys(std::max<int64_t>(x.size(), 1));
    for (int64_t line = 0; line < lines.count; ++line) {
      const int64_t start = lines.Start(line, lines.length);
      for (int64_t i = 0; i < lines.length; ++i)
        keys[i * lines.count + line] = SortKey(x[start + i * lines.step]);
    }
    size[0] = GroupRows(keys.data(), lines.length, lines.count, sorted,
                        inverse.data(), firsts.data(), counts.data());
  }

  template <class T>
  void Reference(In<T> x, Result<int64_t> inverse, Result<int64_t> firsts,
                 Result<int64_t> counts, Result<int64_t> size) const {
    const PlainGroups groups(x, x.shape(), axis, sorted);
    PlainGroups::Store(groups.inverse, x.dim(axis), inverse);
    PlainGroups::Store(groups.firsts, x.dim(axis), firsts);
    PlainGroups::Store(groups.counts, x.dim(axis), counts);
    PlainGroups::Store({std::ssize(groups.firsts)}, 1, size);
  }

  void Examples(Samples& s) const {
    s.Add("elements", {Normal({s.Size(0, 40)})}, {{"sorted", s.Size(0, 1)}});
    s.Add("columns", {Given({2, 4}, {1, 0, 1, 1, 5, 7, 5, 2})}, {{"axis", -1}})
        .Gives({Given({4}, {2, 0, 2, 1}).As(DType::kInt64)});
    s.Add("middle", {Normal({s.Size(0, 2), s.Size(0, 20), 2})},
          {{"axis", 1}, {"sorted", s.Size(0, 1)}});
    s.Add("scalar", {Normal({})}).Fails("axis");
  }
};

struct Unique {
  std::optional<int64_t> axis;
  bool sorted = true;

  void Describe(Schema& s) {
    constexpr unsigned kExtra = kOptional | kNoGradient;
    s.Doc(
         "The distinct elements of X, or its distinct slices along an axis. "
         "All NaNs are equal, and larger than every number. Of equal elements, "
         "the first gets the gradient.")
        .Input("X")
        .Output("Y", "A vector, or with `axis` of the rank of X.")
        .Output("inverse", "An int64 vector: where Y has each of those of X.",
                kExtra)
        .Output("indices", "int64: where X first has each of those of Y.",
                kExtra)
        .Output("counts", "int64: how often it has each.", kExtra)
        .Arg("axis", &axis, "The axis that numbers the slices.")
        .Arg("sorted", &sorted, kSortedDoc);
  }

  void Expand(Builder& b) const {
    const Value x = axis ? b.input(0) : b.Op("FlattenToVec", {b.input(0)});
    const Arguments along = {{"axis", axis.value_or(0)}};
    const Values found =
        b.Op("FindUnique", {x}, along.With({"sorted", sorted}), 4);
    const Value zero = b.Op("FillLike", {found[3]});
    const Value firsts = b.Op("Slice", {found[1], zero, found[3]});
    b.SetOutputs({b.Op("Gather", {x, firsts}, along), found[0], firsts,
                  b.Op("Slice", {found[2], zero, found[3]})});
  }

  template <class T>
  void Reference(In<T> x, Result<T> y, Result<int64_t> inverse,
                 Result<int64_t> firsts, Result<int64_t> counts) const {
    const Shape shape = axis ? x.shape() : Shape{x.size()};
    const PlainGroups groups(x, shape, axis.value_or(0), sorted);
    const Lines lines = Lines::Of(shape, axis.value_or(0));
    const int64_t size = std::ssize(groups.firsts);
    y.Resize(shape.With(axis.value_or(0), size));
    for (int64_t line = 0; line < lines.count; ++line) {
      for (int64_t i = 0; i < size; ++i) {
        y[lines.Start(line, size) + i * lines.step] =
            x[lines.Start(line, lines.length) + groups.firsts[i] * lines.step];
      }
    }
    PlainGroups::Store(groups.inverse, lines.length, inverse);
    PlainGroups::Store(groups.firsts, size, firsts);
    PlainGroups::Store(groups.counts, size, counts);
  }

  void Examples(Samples& s) const {
    s.Add("on paper", {Given({2, 2}, {5, 2, 5, 3})}, {{"sorted", 0}})
        .Gives({Given({3}, {5, 2, 3}),
                Given({4}, {0, 1, 0, 2}).As(DType::kInt64),
                Given({3}, {0, 1, 3}).As(DType::kInt64),
                Given({3}, {2, 1, 1}).As(DType::kInt64)});
    const Sample x = Normal({s.Size(0, 3), s.Size(0, 12)});
    s.Add("elements", {x});
    s.Add("columns", {x}, {{"axis", -1}, {"sorted", s.Size(0, 1)}});
    s.Add("no such axis", {Normal({2})}, {{"axis", 1}}).Fails("axis");
  }
};

}  // namespace

void RegisterSorting(Registry& r) {
  r.Add<Sort, float, double, int32_t, int64_t>("Sort");
  r.Add<FindUnique, float, double, int32_t, int64_t>("FindUnique");
  r.Add<Unique, float, double, int32_t, int64_t>("Unique");
}

}  // namespace doppio::reduce
