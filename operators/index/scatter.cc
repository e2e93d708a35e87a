// Scatter, which writes or combines elements at indexed places along an axis.

#include <algorithm>
#include <array>
#include <cmath>
#include <type_traits>
#include <utility>

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/copy.h"
#include "doppio/operators/kernels/gather.h"
#include "doppio/operators/kernels/reduce.h"

namespace doppio::indexing {
namespace {

// The updates as `count` runs of `width` elements that stay side by side.
class UpdateRuns {
 public:
  UpdateRuns() = default;
  UpdateRuns(const Shape& data, const Shape& indices, const Shape& updates,
             int64_t axis) {
    const int along = data.Axis(axis);
    int rank = data.rank();
    DOPPIO_ENFORCE(indices.rank() == rank && updates.rank() == rank,
                   "indices {} and updates {} must have the rank of data {}",
                   indices, updates, data);
    for (int k = 0; k < rank; ++k) {
      DOPPIO_ENFORCE(indices[k] == updates[k] || indices[k] == 1,
                     "indices {} do not broadcast to updates {}", indices,
                     updates);
      DOPPIO_ENFORCE(k == along || updates[k] <= data[k],
                     "updates {} exceed data {} on axis {}", updates, data, k);
    }
    while (rank - 1 > along && indices[rank - 1] == 1 &&
           updates[rank - 1] == data[rank - 1]) {
      --rank;
    }
    const std::vector<int64_t> in_indices = kernels::StridesOf(indices),
                               in_data = kernels::StridesOf(data);
    for (int k = 0; k < rank; ++k) {
      loops_.push_back({updates[k], indices[k] == 1 ? 0 : in_indices[k],
                        k == along ? 0 : in_data[k]});
    }
    extent_ = data[along];
    stride_ = in_data[along];
    if (updates.size() == 0) return;
    count_ = updates.First(rank).size();
    width_ = updates.size() / count_;
  }

  int64_t count() const { return count_; }
  int64_t width() const { return width_; }

  // Writes where in the data each run begins. Throws if an index is bad.
  void Locate(Indices indices, int64_t* places) const {
    const Scratch<int64_t> checked(indices.size());
    kernels::CheckedRows({indices, true}, extent_, checked.data());
    if (count_ > 0) Walk(0, checked.data(), 0, places);
  }

 private:
  // Returns the end of what it wrote.
  int64_t* Walk(size_t depth, const int64_t* indices, int64_t base,
                int64_t* places) const {
    const auto [extent, index_stride, data_stride] = loops_[depth];
    if (depth + 1 == loops_.size()) {
      const int64_t stride = stride_;
      for (int64_t i = 0; i < extent; ++i)
        places[i] = base + i * data_stride + indices[i * index_stride] * stride;
      return places + extent;
    }
    for (int64_t i = 0; i < extent; ++i) {
      places = Walk(depth + 1, indices + i * index_stride,
                    base + i * data_stride, places);
    }
    return places;
  }

  std::vector<kernels::CopyAxis> loops_;  // From the indices to the data.
  int64_t extent_ = 0, stride_ = 0;       // Of the data's indexed axis.
  int64_t count_ = 0, width_ = 0;
};

struct Scatter {
  enum class Reduction { kNone, kAdd, kMul, kMin, kMax };
  int64_t axis = 0;
  Reduction reduction = Reduction::kNone;
  UpdateRuns runs;

  void Describe(Schema& s) {
    s.Doc(
         "`data`, with each update put at its own position but for `axis`, "
         "where its index says. For axis 0 of a matrix, Y[indices[i, j], j] = "
         "updates[i, j].")
        .Input("data")
        .Input("indices",
               "Of the same rank. They broadcast to `updates`, and a negative "
               "one counts from the end.",
               kNoGradient)
        .Input("updates", "No larger than `data`, except along `axis`.")
        .Output("Y", "Like `data`.")
        .Arg("axis", &axis, "The axis that is indexed.")
        .Arg("reduction", &reduction, {"none", "add", "mul", "min", "max"},
             "How an update combines with what is there. With none, the last "
             "update of a place stays, and gets its gradient. The extremes "
             "keep a NaN, and equal ones share the gradient.");
  }

  void Prepare(Shapes& s) {
    runs = {s.input(0), s.input(1), s.input(2), axis};
    s.SetOutput(0, s.input(0));
    s.AllowInPlace(0, 0);
  }

  // Calls body(f), where f(old, update) is the new value of a place.
  template <class T, class Body>
  void WithReduction(const Body& body) const {
    // Integers wrap around.
    using W = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
    switch (reduction) {
      case Reduction::kNone:
        return body([](T /*old*/, T update) { return update; });
      case Reduction::kAdd:
        return body([](W a, W b) { return static_cast<T>(a + b); });
      case Reduction::kMul:
        return body([](W a, W b) { return static_cast<T>(a * b); });
      default:
        return body([largest = reduction == Reduction::kMax](T a, T b) {
          return kernels::Outranks(b, a, largest) ? b : a;
        });
    }
  }

  template <class T>
  void Run(In<T> data, Indices indices, In<T> updates, Out<T> y) const {
    const Scratch<int64_t> places(runs.count());
    runs.Locate(indices, places.data());
    if (y.data() != data.data()) std::copy_n(data.data(), y.size(), y.data());
    WithReduction<T>([&](const auto& combine) {
      const int64_t count = runs.count(), width = runs.width();
      const T* from = updates.data();
      T* const first = y.data();
      if (width == 1) {
        for (int64_t i = 0; i < count; ++i)
          first[places[i]] = combine(first[places[i]], from[i]);
        return;
      }
      for (int64_t i = 0; i < count; ++i, from += width) {
        T* to = first + places[i];
#pragma omp simd
        for (int64_t j = 0; j < width; ++j) to[j] = combine(to[j], from[j]);
      }
    });
  }

  Value Put(GradientBuilder& g, Value data, Value updates,
            std::string_view how) const {
    return g.Op("Scatter", {data, g.input(1), updates},
                {{"axis", axis}, {"reduction", how}});
  }
  // For each update, the element of x at its place.
  Value Take(GradientBuilder& g, Value x) const {
    return g.Op("ScatterGradient", {x, g.input(1), g.input(2)},
                {{"axis", axis}, {"last_only", reduction == Reduction::kNone}});
  }

  // The gradients of the data and the updates.
  std::array<Value, 2> ThroughExtremes(GradientBuilder& g, Value dy) const {
    const auto equal = [&](Value a, Value b) {
      return g.Formula("a, b -> a == b", {a, b});
    };
    const auto where = [&](Value wins, Value share) {
      return g.Formula("wins, share -> wins ? share : 0", {wins, share});
    };
    const Value stays = equal(g.input(0), g.output(0)),
                wins = equal(g.input(2), Take(g, g.output(0)));
    const Value share = g.Formula("dy, ties -> dy / max(ties, 1)",
                                  {dy, Put(g, stays, wins, "add")});
    return {where(stays, share), where(wins, Take(g, share))};
  }

  // An update's gradient has the product of the other factors at its place.
  // Zeros cannot be divided out, so they are counted. A single other zero stays
  // a factor, for the sake of the second derivative.
  std::array<Value, 2> ThroughProducts(GradientBuilder& g, Value dy) const {
    const Value u = g.input(2), none = g.Op("FillLike", {dy});
    const auto at_place = [&](Value start, std::string_view formula,
                              std::string_view how) {
      return Take(g, Put(g, start, g.Formula(formula, {u}), how));
    };
    const Value du = g.Formula(
        "u, product, zeros, zero -> others = zeros - (u == 0); "
        "rest = product / (u == 0 ? 1 : u); "
        "others == 0 ? rest : others == 1 ? rest * (zero - (u == 0 ? u : 0)) "
        ": 0",
        {u,
         at_place(g.Op("Mul", {dy, g.input(0)}), "u -> u == 0 ? 1 : u", "mul"),
         at_place(none, "u -> u == 0", "add"),
         at_place(none, "u -> u == 0 ? u : 0", "add")});
    return {Put(g, dy, u, "mul"), du};
  }

  std::array<Value, 2> Through(GradientBuilder& g, Value dy) const {
    switch (reduction) {
      case Reduction::kNone:
        return {Put(g, dy, g.Op("FillLike", {g.input(2)}), "none"),
                Take(g, dy)};
      case Reduction::kAdd:
        return {dy, Take(g, dy)};
      case Reduction::kMul:
        return ThroughProducts(g, dy);
      default:
        return ThroughExtremes(g, dy);
    }
  }

  void Gradient(GradientBuilder& g) const {
    const auto [d_data, d_updates] = Through(g, g.output_grad(0));
    g.SetInputGrad(0, d_data);
    g.SetInputGrad(2, d_updates);
  }

  // For references: the position in the data of update i.
  int64_t PlaceOf(int64_t i, const Shape& updates, Indices indices,
                  const Shape& data) const {
    int64_t index = 0, place = 0;
    for (int k = 0; k < data.rank(); ++k) {
      const int64_t at = i / updates.From(k + 1).size() % updates[k];
      index = index * indices.dim(k) + at % indices.dim(k);
      place = place * data[k] + (k == data.Axis(axis) ? 0 : at);
    }
    return place + (indices[index] + data[axis]) % data[axis] *
                       data.From(data.Axis(axis) + 1).size();
  }

  template <class T>
  void Reference(In<T> data, Indices indices, In<T> updates,
                 Result<T> y) const {
    using W = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
    y.Resize(data.shape());
    std::copy_n(data.data(), y.size(), y.data());
    for (int64_t i = 0; i < updates.size(); ++i) {
      T& old = y[PlaceOf(i, updates.shape(), indices, y.shape())];
      const T u = updates[i];
      const T results[] = {u, static_cast<T>(static_cast<W>(old) + u),
                           static_cast<T>(static_cast<W>(old) * u),
                           std::isnan(u) ? u : std::min(old, u),
                           std::isnan(u) ? u : std::max(old, u)};
      old = results[static_cast<int>(reduction)];
    }
  }

  void Examples(Samples& s) const {
    const int64_t m = s.Size(0, 3), n = s.Size(1, 4), k = s.Size(0, 5),
                  width = s.Size(0, 20);
    const std::pair<const char*, std::vector<double>> on_paper[] = {
        {"none", {9, 8, 4}},
        {"add", {16, 8, 10}},
        {"mul", {63, 8, 24}},
        {"min", {7, 8, 1}},
        {"max", {9, 8, 4}}};
    for (const auto& [name, result] : on_paper) {
      const Arguments args = {{"reduction", name}};
      s.Add(fmt::format("{}, on paper", name),
            {Given({3}, {7, 8, 3}), GivenIntegers({2, 0, -1, 2}),
             Given({4}, {2, 9, 1, 4})},
            args)
          .Gives({Given({3}, result)});
      s.Add(name,
            {Normal({m + 1, n, 3}), Integers({m, k, 2}, -n, n),
             Normal({m, k, 2})},
            args.With({"axis", -2}));
    }
    s.Add("zeros",
          {Given({3}, {2, 3, 0}), GivenIntegers({0, 0, 1, 1, 1, 2}),
           Given({6}, {0, 5, 0, 4, 0, 6})},
          {{"reduction", "mul"}});
    s.Add("broadcast",
          {Normal({m, 2, n, width}), Integers({m, 1, k, 1}, 0, n),
           Normal({m, 2, k, width})},
          {{"axis", 2}});
    s.Add("beyond", {Normal({3}), GivenIntegers({3}), Normal({1})})
        .Fails("out of range");
    s.Add("other rank", {Normal({3, 2}), GivenIntegers({0}), Normal({1})})
        .Fails("must have the rank");
    s.Add("other shape", {Normal({3}), GivenIntegers({0, 1}), Normal({3})})
        .Fails("do not broadcast");
    s.Add("too wide", {Normal({3, 1}), Integers({1, 2}, 0, 3), Normal({1, 2})})
        .Fails("exceed data");
  }
};

struct ScatterGradient {
  int64_t axis = 0;
  bool last_only = false;
  UpdateRuns runs;

  void Describe(Schema& s) {
    s.GradientOf("Scatter")
        .Input("dY")
        .Input("indices", "", kNoGradient)
        .Input("updates", "", kShapeOnly)
        .Output("d_updates", "For each update, the element of dY at its place.")
        .Arg("axis", &axis, "The axis that is indexed.")
        .Arg("last_only", &last_only,
             "Whether an update that a later one replaces gets 0.");
  }

  void Prepare(Shapes& s) {
    runs = {s.input(0), s.input(1), s.input(2), axis};
    s.SetOutput(0, s.input(2));
  }

  template <class T>
  void Run(In<T> dy, Indices indices, AnyIn /*updates*/,
           Out<T> d_updates) const {
    const Scratch<int64_t> places(runs.count());
    runs.Locate(indices, places.data());
    if (runs.count() == 0) return;
    const int64_t width = runs.width(), rows = dy.size() / width;
    const Scratch<bool> taken(last_only ? rows : 0);
    if (last_only) std::fill_n(taken.data(), rows, false);
    for (int64_t i = runs.count(); i-- > 0;) {
      T* to = d_updates.data() + i * width;
      if (last_only && std::exchange(taken[places[i] / width], true)) {
        std::fill_n(to, width, T{0});
      } else {
        std::copy_n(dy.data() + places[i], width, to);
      }
    }
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(
        0, g.Op("Scatter",
                {g.Op("FillLike", {g.input(0)}), g.input(1), g.output_grad(0)},
                {{"axis", axis}, {"reduction", last_only ? "none" : "add"}}));
  }
};

}  // namespace

void RegisterScatter(Registry& r) {
  r.Add<Scatter, float, double, int32_t, int64_t>("Scatter");
  r.AddReal<ScatterGradient>("ScatterGradient");
}

}  // namespace doppio::indexing
