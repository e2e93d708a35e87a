// Running sums and products, and ReduceProd, whose gradient is made of them.
// Nothing here divides, so derivatives of every order are right at zeros.

#include <algorithm>
#include <type_traits>
#include <utility>

#include "doppio/core/operator.h"
#include "doppio/operators/reduce/axes.h"
#include "doppio/operators/reduce/lines.h"

namespace doppio::reduce {
namespace {

// Long float32 sums do not drift in it, and integers wrap around.
template <class T>
using Total = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;

// Walks along each line with a state, which begins as `start`. It calls
// step(state, position) for each element, and then finish(state, line).
// Neighbouring lines go together, so that memory is read in order.
template <class State, class Step, class Finish>
void Sweep(const Context& ctx, const Lines& lines, bool reverse, State start,
           const Step& step, const Finish& finish) {
  if (lines.count == 0 || lines.length == 0) return;
  constexpr int64_t kTogether = 256;
  const int64_t stride = reverse ? -lines.step : lines.step;
  ParallelFor(ctx, lines.count, lines.length, [&](int64_t line, int64_t end) {
    while (line < end) {
      const int64_t width =
          std::min({kTogether, end - line, lines.step - line % lines.step});
      int64_t at = lines.Start(line, lines.length) +
                   (reverse ? (lines.length - 1) * lines.step : 0);
      if (width == 1) {  // This state stays in a register.
        State state = start;
        for (int64_t k = 0; k < lines.length; ++k) step(state, at + k * stride);
        finish(state, line++);
        continue;
      }
      State states[kTogether];
      std::fill_n(states, width, start);
      for (int64_t k = 0; k < lines.length; ++k, at += stride) {
        for (int64_t j = 0; j < width; ++j) step(states[j], at + j);
      }
      for (int64_t j = 0; j < width; ++j) finish(states[j], line++);
    }
  });
}

constexpr auto kDropState = [](auto /*state*/, int64_t /*line*/) {};

struct Direction {
  int64_t axis = 0;
  bool reverse = false;
  Lines lines;

  void DescribeDirection(Schema& s) {
    s.Arg("axis", &axis, "The axis to go along.")
        .Arg("reverse", &reverse, "Whether to start at its end.");
  }
  Arguments Going(bool backwards) const {
    return {{"axis", axis}, {"reverse", backwards}};
  }

  // For references: the positions that come before i on its line, in order.
  std::vector<int64_t> Before(int64_t i, const Shape& x) const {
    const Lines all = Lines::Of(x, axis);
    const int64_t own = i / all.step % all.length;
    std::vector<int64_t> positions;
    for (int64_t k = reverse ? all.length - 1 : 0; k != own;
         k += reverse ? -1 : 1) {
      positions.push_back(i + (k - own) * all.step);
    }
    return positions;
  }
};

struct Cumulative : Direction {
  bool product = false, exclusive = false;

  void Describe(Schema& s) {
    s.Doc(fmt::format("The running {} along an axis. Integers wrap around.",
                      product ? "product" : "sum"))
        .Input("X")
        .Output("Y", "Like X.");
    DescribeDirection(s);
    s.Arg("exclusive", &exclusive, "Whether Y[i] leaves out X[i] itself.");
  }

  void Prepare(Shapes& s) {
    lines = Lines::Of(s.input(0), axis);
    s.SetOutput(0, s.input(0));
    s.AllowInPlace(0, 0);
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, Out<T> y) const {
    const auto step = [from = x.data(), to = y.data(), times = product,
                       lags = exclusive](Total<T>& total, int64_t i) {
      const Total<T> before = total, term = from[i];
      total = times ? before * term : before + term;
      to[i] = static_cast<T>(lags ? before : total);
    };
    Sweep(ctx, lines, reverse, static_cast<Total<T>>(product), step,
          kDropState);
  }

  void Gradient(GradientBuilder& g) const {
    const Value x = g.input(0), dy = g.output_grad(0);
    const Arguments back = Going(!reverse);
    if (!product) {
      return g.SetInputGrad(
          0, g.Op("CumSum", {dy}, back.With({"exclusive", exclusive})));
    }
    if (exclusive) {
      return g.SetInputGrad(
          0, g.Op("Mul", {g.output(0), g.Op("LinearScan", {x, dy}, back)}));
    }
    const Value earlier = g.Op("CumProd", {x}, g.args().With({"exclusive", 1}));
    const Value later = g.Op("LinearScan", {x, g.Op("Mul", {dy, x})}, back);
    g.SetInputGrad(0, g.Formula("earlier, dy, later -> earlier * (dy + later)",
                                {earlier, dy, later}));
  }

  template <class T>
  void Reference(In<T> x, Result<T> y) const {
    y.Resize(x.shape());
    for (int64_t i = 0; i < y.size(); ++i) {
      std::vector<int64_t> terms = Before(i, x.shape());
      if (!exclusive) terms.push_back(i);
      Total<T> total = product;
      for (const int64_t j : terms)
        total = product ? total * x[j] : total + x[j];
      y[i] = static_cast<T>(total);
    }
  }

  void Examples(Samples& s) const {
    const Sample row = Given({4}, {2, 3, 0, 5});
    s.Add("on paper", {row})
        .Gives(
            {product ? Given({4}, {2, 6, 0, 0}) : Given({4}, {2, 5, 5, 10})});
    s.Add("on paper, from the end", {row}, {{"exclusive", 1}, {"reverse", 1}})
        .Gives({product ? Given({4}, {0, 0, 5, 1}) : Given({4}, {8, 5, 5, 0})});
    s.Add("two zeros", {Given({4}, {2, 0, 3, 0})});
    const Arguments args = {{"exclusive", s.Size(0, 1)},
                            {"reverse", s.Size(0, 1)}};
    s.Add("rows", {Normal({s.Size(0, 4), s.Size(0, 9)})},
          args.With({"axis", -1}));
    s.Add("middle", {Normal({2, s.Size(0, 4), s.Size(0, 300)})},
          args.With({"axis", 1}));
    s.Add("scalar", {Normal({})}).Fails("axis");
  }
};

struct LinearScan : Direction {
  void Describe(Schema& s) {
    s.Doc(
         "Y[0] = 0 and Y[i + 1] = A[i] Y[i] + B[i] along an axis. It serves "
         "the gradient of CumProd, and its own.")
        .Input("A")
        .Input("B", "Like A.")
        .Output("Y", "Like A.");
    DescribeDirection(s);
  }

  void Prepare(Shapes& s) {
    s.ExpectInput(1, s.input(0));
    lines = Lines::Of(s.input(0), axis);
    s.SetOutput(0, s.input(0));
  }

  template <class T>
  void Run(const Context& ctx, In<T> a, In<T> b, Out<T> y) const {
    const auto step = [&](double& state, int64_t i) {
      y[i] = static_cast<T>(state);
      state = a[i] * state + b[i];
    };
    Sweep(ctx, lines, reverse, 0.0, step, kDropState);
  }

  void Gradient(GradientBuilder& g) const {
    const Value db =
        g.Op("LinearScan", {g.input(0), g.output_grad(0)}, Going(!reverse));
    g.SetInputGrads({g.Op("Mul", {db, g.output(0)}), db});
  }

  void Reference(In<double> a, In<double> b, Result<double> y) const {
    y.Resize(a.shape());
    for (int64_t i = 0; i < y.size(); ++i) {
      for (const int64_t j : Before(i, a.shape())) y[i] = a[j] * y[i] + b[j];
    }
  }

  void Examples(Samples& s) const {
    s.Add("on paper", {Given({3}, {9, 2, 9}), Given({3}, {3, 1, 9})})
        .Gives({Given({3}, {0, 3, 7})});
    const Sample x = Normal({s.Size(0, 3), s.Size(0, 6), s.Size(0, 5)});
    s.Add("middle", {x, x}, {{"axis", -2}, {"reverse", s.Size(0, 1)}});
    s.Add("short B", {Normal({3}), Normal({2})}).Fails("B must be [3]");
  }
};

template <class T>
void MultiplyLines(const Context& ctx, const kernels::ReductionPlan::Pass& pass,
                   const T* x, Total<T>* y) {
  Sweep(
      ctx, {pass.outer * pass.inner, pass.length, pass.inner}, false,
      Total<T>{1}, [x](Total<T>& total, int64_t i) { total *= x[i]; },
      [y](Total<T> total, int64_t line) { y[line] = total; });
}

// For each element, the product of the others on its line.
Value ProductOfOthers(GradientBuilder& g, Value x, int64_t axis) {
  const Arguments args = {{"axis", axis}, {"exclusive", 1}};
  const Value earlier = g.Op("CumProd", {x}, args);
  return g.Op("Mul",
              {earlier, g.Op("CumProd", {x}, args.With({"reverse", 1}))});
}

struct ReduceProd {
  std::vector<int64_t> axes;
  bool keepdims = true;
  kernels::ReductionPlan plan;

  void Describe(Schema& s) {
    s.Doc(
         "The product along some axes. That of no factors is 1, and integers "
         "wrap around.")
        .Input("X")
        .Output("Y")
        .Arg("axes", &axes, kAxesDoc)
        .Arg("keepdims", &keepdims, kKeepDimsDoc);
  }

  void Prepare(Shapes& s) {
    const kernels::AxisSet set = AxesOf(s.input(0), axes);
    plan = {s.input(0), set};
    s.SetOutput(0, Reduced(s.input(0), set, keepdims));
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, Out<T> y) const {
    if (x.size() == 0) {
      std::fill_n(y.data(), y.size(), T{1});
      return;
    }
    const int64_t most = plan.passes[0].outer * plan.passes[0].inner;
    const Scratch<Total<T>> first(most), second(plan.count > 1 ? most : 0);
    Total<T>*done = first.data(), *spare = second.data();
    MultiplyLines(ctx, plan.passes[0], x.data(), done);
    for (int k = 1; k < plan.count; ++k) {
      MultiplyLines(ctx, plan.passes[k], done, spare);
      std::swap(done, spare);
    }
    for (int64_t i = 0; i < y.size(); ++i) y[i] = static_cast<T>(done[i]);
  }

  void Gradient(GradientBuilder& g) const {
    Value x = g.input(0);
    Value dx =
        g.Op("ReduceSumGradient", {g.output_grad(0), x}, {{"axes", axes}});
    if (axes.empty()) {
      const Value others = ProductOfOthers(g, g.Op("FlattenToVec", {x}), 0);
      dx = g.Op("Mul", {dx, g.Op("ResizeLike", {others, x})});
    }
    for (const int64_t axis : axes) {
      dx = g.Op("Mul", {dx, ProductOfOthers(g, x, axis)});
      x = g.Op("ReduceProd", {x}, {{"axes", {axis}}});
    }
    g.SetInputGrad(0, dx);
  }

  template <class T>
  void Reference(In<T> x, Result<T> y) const {
    const kernels::AxisSet set = AxesOf(x.shape(), axes);
    const Shape kept = Reduced(x.shape(), set, true);
    y.Resize(Reduced(x.shape(), set, keepdims));
    std::fill_n(y.data(), y.size(), 1);
    for (int64_t i = 0; i < x.size(); ++i) {
      T& total = y[SourceOf(i, x.shape(), kept)];
      total = static_cast<T>(static_cast<Total<T>>(total) * x[i]);
    }
  }

  void Examples(Samples& s) const {
    const int64_t a = s.Size(0, 3), b = s.Size(0, 6);
    s.Add("on paper", {Given({3, 3}, {2, 3, -4, 5, 0, 2, 0, 7, 0})},
          {{"axes", {-1}}, {"keepdims", 0}})
        .Gives({Given({3}, {-24, 0, 0})});
    s.Add("all", {Normal({a, b})});
    s.Add("scalar", {Normal({})});
    s.Add("columns", {Normal({b, s.Size(0, 300)})}, {{"axes", {0}}});
    s.Add("apart", {Normal({2, a, 2, 2, 2})},
          {{"axes", {-1, 0, 2}}, {"keepdims", b % 2}});
    s.Add("repeated axis", {Normal({2})}, {{"axes", {0, -1}}}).Fails("twice");
  }
};

}  // namespace

void RegisterCumulative(Registry& r) {
  r.Add<Cumulative, float, double, int32_t, int64_t>("CumSum");
  r.Add<Cumulative, float, double, int32_t, int64_t>("CumProd", {{}, true});
  r.AddReal<LinearScan>("LinearScan");
  r.Add<ReduceProd, float, double, int32_t, int64_t>("ReduceProd");
}

}  // namespace doppio::reduce
