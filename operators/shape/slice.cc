// Slice, and Unslice, its adjoint.

#include <algorithm>
#include <optional>
#include <span>

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/copy.h"
#include "doppio/operators/shape/plain.h"

namespace doppio::shape {
namespace {

struct Window {
  Ints starts, ends;
  kernels::CopyPlan plan;
  // Whether X has its channels last, while the bounds have them second.
  bool channels_last = false;

  void DescribeBounds(Schema& s) {
    s.Input("starts", "In place of the argument.", kOptional | kValue)
        .Input("ends", "In place of the argument.", kOptional | kValue)
        .Arg("starts", &starts, "Where it begins on each of the first axes.")
        .Arg("ends", &ends,
             "Where it ends, exclusively. In both, -1 is the axis's extent, -2 "
             "one less, and what lies beyond the extent is the extent.")
        .OnDevice();
  }

  // Plans the copy out of `whole`, and returns the window's shape. `first` is
  // the input `starts`.
  Shape Plan(const Shapes& s, const Shape& whole, int first) {
    if (s.has_input(first) || s.has_input(first + 1)) {
      DOPPIO_ENFORCE(starts.empty() && ends.empty(),
                     "give starts and ends either as arguments or as inputs");
      starts = s.ints(first);
      ends = s.ints(first + 1);
    }
    DOPPIO_ENFORCE(
        starts.size() == ends.size() && std::ssize(starts) <= whole.rank(),
        "there are {} starts and {} ends for {}", starts.size(), ends.size(),
        whole);
    if (channels_last) {
      starts.resize(whole.rank(), 0);
      ends.resize(whole.rank(), -1);
      for (Ints* bounds : {&starts, &ends})
        std::rotate(bounds->begin() + 1, bounds->begin() + 2, bounds->end());
    }
    const Ints from = kernels::StridesOf(whole);
    Shape window = whole;
    int64_t offset = 0;
    for (int i = 0; i < std::ssize(starts); ++i) {
      const auto bound = [&](int64_t at) {
        return at < 0 ? whole[i] + (at + 1) : std::min(at, whole[i]);
      };
      const int64_t start = bound(starts[i]), end = bound(ends[i]);
      DOPPIO_ENFORCE(whole[i] == 0 || (0 <= start && start <= end),
                     "axis {} of {} has no slice from {} to {}", i, whole,
                     starts[i], ends[i]);
      if (whole[i] == 0) continue;
      window = window.With(i, end - start);
      offset += start * from[i];
    }
    const Ints to = kernels::StridesOf(window);
    std::vector<kernels::CopyAxis> loops;
    loops.reserve(to.size());
    for (int i = 0; i < whole.rank(); ++i) {
      loops.push_back({window[i], from[i], to[i]});
    }
    plan = {s.dtype(0), loops, offset};
    return window;
  }

  // For references: the positions in `whole` that the window covers.
  Ints Covered(const Shape& whole, Indices start, Indices end,
               Ints& dims) const {
    Ints low = ValuesOr(start, starts), high = ValuesOr(end, ends), covered;
    low.resize(whole.rank(), 0);
    high.resize(whole.rank(), -1);
    for (int i = 0; i < whole.rank(); ++i) {
      for (int64_t* at : {&low[i], &high[i]}) {
        *at = std::clamp<int64_t>(*at < 0 ? whole[i] + 1 + *at : *at, 0,
                                  whole[i]);
      }
      dims.push_back(high[i] - low[i]);
    }
    for (int64_t i = 0; i < Shape(dims).size(); ++i) {
      Ints at = Coordinates(i, Shape(dims));
      for (size_t k = 0; k < at.size(); ++k) at[k] += low[k];
      covered.push_back(Position(at, whole));
    }
    return covered;
  }
};

struct Slice : Window {
  void Describe(Schema& s) {
    s.Doc("A window of X.")
        .Input("X", "", kNarrow | kImages)
        .Output("Y", "", kImages);
    DescribeBounds(s);
    if (channels_last) {
      s.Internal();
    } else {
      s.ChannelsLast(LayoutRule::kSameSpeed, &Slice::WithChannelsLast);
    }
  }

  std::optional<Equivalent> WithChannelsLast(
      const Arguments& args, std::span<const int> /*ranks*/) const {
    return Equivalent{"ChannelsLastSlice", args};
  }

  void Prepare(Shapes& s) {
    const Shape y = Plan(s, s.input(0), 1);
    if (y == s.input(0)) {
      s.SetOutputView(0, 0, y);
    } else {
      s.SetOutput(0, y);
    }
  }

  void Run(const Context& ctx, AnyIn x, Indices /*starts*/, Indices /*ends*/,
           AnyOut y) const {
    kernels::Copy(ctx, plan, x.raw(), y.raw());
  }

  void Gradient(GradientBuilder& g) const {
    Values inputs = g.inputs();
    inputs.insert(inputs.begin(), g.output_grad(0));
    g.SetInputGrad(0, g.Op("Unslice", inputs, g.args()));
  }

  template <class T>
  void Reference(In<T> x, Indices start, Indices end, Result<T> y) const {
    Ints dims;
    const Ints covered = Covered(x.shape(), start, end, dims);
    y.Resize(Shape(dims));
    for (int64_t i = 0; i < y.size(); ++i) y[i] = x[covered[i]];
  }

  void Examples(Samples& s) const {
    const int64_t m = s.Size(0, 40), n = s.Size(2, 9);
    s.Add("on paper", {Given({4}, {0, 1, 0, 0})},
          {{"starts", {1}}, {"ends", {-2}}})
        .Gives({Given({2}, {1, 0})});
    s.Add("two axes", {Normal({m, n, 3})},
          {{"starts", {0, 1, -3}}, {"ends", {-1, 99, 2}}});
    s.Add("inputs", {Normal({n, m}), GivenIntegers({1}), GivenIntegers({-2})});
    s.Add("backwards", {Normal({4})}, {{"starts", {3}}, {"ends", {1}}})
        .Fails("no slice from 3 to 1");
    s.Add("unpaired", {Normal({4})}, {{"starts", {1}}}).Fails("0 ends");
  }
};

struct Unslice : Window {
  void Describe(Schema& s) {
    s.Doc("The gradient of Slice: zeros, with X in the window.")
        .Input("X")
        .Input("like", "What was sliced. Only its shape matters.", kShapeOnly)
        .Output("Y");
    DescribeBounds(s);
  }

  void Prepare(Shapes& s) {
    s.ExpectInput(0, Plan(s, s.input(1), 2));
    plan = plan.Reversed();
    s.SetOutput(0, s.input(1));
  }

  void Run(const Context& ctx, AnyIn x, AnyIn /*like*/, Indices /*starts*/,
           Indices /*ends*/, AnyOut y) const {
    const Complex128 zero;
    kernels::Fill(ctx, y.dtype(), &zero, y.raw(), y.size());
    kernels::Copy(ctx, plan, x.raw(), y.raw());
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(
        0, g.Op("Slice", {g.output_grad(0), g.input(2), g.input(3)}, g.args()));
  }

  template <class T>
  void Reference(In<T> x, AnyIn like, Indices start, Indices end,
                 Result<T> y) const {
    Ints dims;
    const Ints covered = Covered(like.shape(), start, end, dims);
    y.Resize(like.shape());
    for (int64_t i = 0; i < x.size(); ++i) y[covered[i]] = x[i];
  }

  void Examples(Samples& s) const {
    const int64_t m = s.Size(0, 40), n = s.Size(0, 9);
    const Arguments args = {{"starts", {0, 1}}, {"ends", {-1, -2}}};
    s.Add("columns", {Normal({m, n}), Normal({m, n + 2})}, args);
    s.Add("wrong shape", {Normal({2, 2}), Normal({2, 3})}, args)
        .Fails("[2, 1]");
  }
};

}  // namespace

void RegisterSlices(Registry& r) {
  r.Add<Slice>("Slice");
  r.Add<Slice>("ChannelsLastSlice", {{.channels_last = true}});
  r.Add<Unslice>("Unslice");
}

}  // namespace doppio::shape
