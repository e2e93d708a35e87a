// Sums, means, extremes and norms, over chosen axes or over all elements.

#include <cmath>
#include <limits>
#include <type_traits>

#include "doppio/core/operator.h"
#include "doppio/operators/reduce/axes.h"

namespace doppio::reduce {
namespace {

using kernels::Reducer;

// The operators differ in which of the settings are arguments.
enum class Form { kAxes, kElements, kLoss, kNorm };

struct Reduction {
  const char* doc;
  Form form;
  Reducer reducer;
  bool average = false;
  bool root = false;
  std::vector<int64_t> axes;
  bool keepdims = form == Form::kAxes;
  int64_t p = 2;
  kernels::ReductionPlan plan;

  void Describe(Schema& s) {
    s.Doc(doc)
        .Input("X", "", kImages)
        .Output("Y",
                form == Form::kAxes   ? ""
                : form == Form::kNorm ? "[1]"
                                      : "A scalar.",
                kImages)
        .Aggregates(&Reduction::Aggregated)
        .OnDevice();
    if (form == Form::kAxes) {
      s.Arg("axes", &axes, kAxesDoc)
          .Arg("keepdims", &keepdims, kKeepDimsDoc)
          .ChannelsLast(LayoutRule::kSameSpeed, &Reduction::WithChannelsLast);
    } else if (form != Form::kLoss) {
      s.Arg("average", &average, "Whether to divide by the size of X.");
    }
    if (form == Form::kNorm) s.Arg("p", &p, "1 or 2.");
  }

  Aggregation Aggregated() const {
    if (root || reducer == Reducer::kMax || reducer == Reducer::kMin) return {};
    return {average ? Aggregation::kMean : Aggregation::kSum};
  }

  std::optional<Equivalent> WithChannelsLast(const Arguments& args,
                                             std::span<const int> ranks) const {
    if (!keepdims) return std::nullopt;
    return WithMovedAxes(args, axes, ranks[0]);
  }

  Reducer Chosen() const { return p == 1 ? Reducer::kSumAbs : reducer; }

  void Prepare(Shapes& s) {
    DOPPIO_ENFORCE(p == 1 || p == 2, "p must be 1 or 2, got {}", p);
    const kernels::AxisSet set = AxesOf(s.input(0), axes);
    plan = {s.input(0), set};
    const Shape y =
        form == Form::kNorm ? Shape{1} : Reduced(s.input(0), set, keepdims);
    if (plan.terms == 1 && reducer < Reducer::kSumAbs)
      return s.SetOutputView(0, 0, y);
    s.SetOutput(0, y);
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, Out<T> y) const {
    kernels::Reduce(ctx, plan, Chosen(), x.dtype(), x.raw(), y.raw(), average,
                    root);
  }

  void Gradient(GradientBuilder& g) const {
    const Value x = g.input(0);
    const auto spread = [&](Value y) {
      return g.Op(average ? "ReduceMeanGradient" : "ReduceSumGradient", {y, x},
                  {{"axes", axes}});
    };
    // A formula broadcasts by itself where the axes line up.
    const auto aligned = [&](Value y) { return keepdims ? y : spread(y); };
    if (Chosen() == Reducer::kSum)
      return g.SetInputGrad(0, spread(g.output_grad(0)));
    if (reducer == Reducer::kMax || reducer == Reducer::kMin) {
      // Extremes that tie share the gradient. A NaN equals nothing.
      const Value y = aligned(g.output(0));
      const Value ties =
          g.Op("ReduceSum", {g.Formula("x, y -> x == y ? 1 : 0", {x, y})},
               {{"axes", axes}, {"keepdims", keepdims}});
      const Value share =
          g.Formula("dy, ties -> dy / max(ties, 1)", {g.output_grad(0), ties});
      return g.SetInputGrad(0, g.Formula("share, x, y -> x == y ? share : 0",
                                         {aligned(share), x, y}));
    }
    const Value dy = aligned(g.output_grad(0));
    if (Chosen() == Reducer::kSumAbs) {
      g.SetInputGrad(
          0, g.Formula("dy, x -> x > 0 ? dy : (x < 0 ? -dy : 0)", {dy, x}));
    } else if (!root) {
      g.SetInputGrad(0, g.Formula("dy, x -> 2 * dy * x", {dy, x}));
    } else {
      g.SetInputGrad(0, g.Formula("dy, x, y -> dy * x / (y == 0 ? 1 : y)",
                                  {dy, x, aligned(g.output(0))}));
    }
  }

  template <class T>
  void Reference(In<T> x, Result<T> y) const {
    const kernels::AxisSet set = AxesOf(x.shape(), axes);
    const Shape kept = Reduced(x.shape(), set, true);
    y.Resize(form == Form::kNorm ? Shape{1}
                                 : Reduced(x.shape(), set, keepdims));
    const bool extreme = reducer == Reducer::kMax || reducer == Reducer::kMin;
    std::vector<int64_t> terms(y.size());
    for (int64_t i = 0; i < x.size(); ++i) {
      const int64_t at = SourceOf(i, x.shape(), kept);
      const T v = x[i];
      ++terms[at];
      if (!extreme) {
        y[at] += Chosen() == Reducer::kSum      ? v
                 : Chosen() == Reducer::kSumAbs ? T(std::abs(v))
                                                : v * v;
      } else if constexpr (!kIsComplex<T>) {
        if (terms[at] == 1 || std::isnan(v) ||
            (reducer == Reducer::kMax ? v > y[at] : v < y[at]))
          y[at] = v;
      }
    }
    for (int64_t i = 0; i < y.size(); ++i) {
      if (average && terms[i] > 0) y[i] /= static_cast<RealOf<T>>(terms[i]);
      if (root) y[i] = T(std::sqrt(y[i]));
      if (extreme && terms[i] == 0 && std::is_same_v<T, double>) {
        y[i] = std::numeric_limits<T>::infinity() *
               T(reducer == Reducer::kMax ? -1 : 1);
      }
    }
  }

  // The result for 3 and -4.
  double OnPaper() const {
    constexpr double kResults[] = {-1, 3, -4, 7, 25};
    return root ? 5 : kResults[static_cast<int>(reducer)] / (average ? 2 : 1);
  }

  void Examples(Samples& s) const {
    const int64_t a = s.Size(1, 5), b = s.Size(1, 40), c = s.Size(1, 70);
    const Shape one =
        form == Form::kAxes || form == Form::kNorm ? Shape{1} : Shape{};
    s.Add("on paper", {Given({2}, {3, -4})}).Gives({Given(one, {OnPaper()})});
    s.Add("all", {Normal({a, b})});
    s.Add("scalar", {Normal({})});
    s.Add("empty", {Normal({0, 3})}).Only({DType::kFloat32, DType::kFloat64});
    if (form == Form::kNorm) {
      s.Add("p of 1", {Normal({c})}, {{"p", 1}, {"average", a % 2}});
      s.Add("p of 3", {Normal({2})}, {{"p", 3}}).Fails("p must be 1 or 2");
    }
    if (form == Form::kElements)
      s.Add("average", {Normal({a, c})}, {{"average", 1}});
    if (form != Form::kAxes) return;
    s.Add("rows", {Normal({a, c})}, {{"axes", {-1}}});
    s.Add("columns", {Normal({b, c})}, {{"axes", {0}}, {"keepdims", 0}});
    s.Add("tall", {Normal({s.Size(1, 300), a})}, {{"axes", {0}}});
    s.Add("apart", {Normal({a, 2, 3, 2, a})},
          {{"axes", {4, 0, 2}}, {"keepdims", b % 2}});
    s.Add("no results", {Normal({0, a})}, {{"axes", {1}}});
    s.Add("no such axis", {Normal({2})}, {{"axes", {1}}}).Fails("axis");
    s.Add("repeated axis", {Normal({2})}, {{"axes", {0, -1}}}).Fails("twice");
  }
};

struct SumGradient {
  const char* forward;
  bool average;
  std::vector<int64_t> axes;
  bool keepdims = true;
  kernels::ReductionPlan plan;

  void Describe(Schema& s) {
    s.GradientOf(forward)
        .Input("dY")
        .Input("X", "", kShapeOnly)
        .Input("Y", "Not needed.", kShapeOnly | kOptional)
        .Output("dX")
        .Arg("axes", &axes, kAxesDoc)
        .Arg("keepdims", &keepdims, "Makes no difference.")
        .OnDevice();
  }

  void Prepare(Shapes& s) {
    plan = {s.input(1), AxesOf(s.input(1), axes)};
    s.ExpectSize(0, plan.results);
    if (plan.terms == 1) {
      s.SetOutputView(0, 0, s.input(1));
    } else {
      s.SetOutput(0, s.input(1));
    }
  }

  template <class T>
  void Run(const Context& ctx, In<T> dy, AnyIn /*x*/, AnyIn /*y*/,
           Out<T> dx) const {
    kernels::Spread(ctx, plan, dy.dtype(), dy.raw(), dx.raw(), average);
  }

  void Gradient(GradientBuilder& g) const {
    const Value sum = g.Op(forward, {g.output_grad(0)}, {{"axes", axes}});
    g.SetInputGrad(0, g.Op("ResizeLike", {sum, g.input(0)}));
  }
};

// The same under the names and port order that saved nets use.
struct ElementsGradient {
  const char* forward;
  bool average;

  void Describe(Schema& s) {
    s.Doc(fmt::format("The gradient of {}, as Caffe2's training nets name it.",
                      forward))
        .Input("X", "", kShapeOnly)
        .Input("dY", "One element.")
        .Output("dX");
    if (!average)
      s.Arg("average", &average, "Whether to divide by the size of X.");
  }

  void Expand(Builder& b) const {
    b.SetOutput(0, b.Op(average ? "ReduceMeanGradient" : "ReduceSumGradient",
                        {b.input(1), b.input(0)}));
  }

  void Reference(In<double> x, In<double> dy, Result<double> dx) const {
    dx.Resize(x.shape());
    for (int64_t i = 0; i < dx.size(); ++i)
      dx[i] = dy[0] / (average ? static_cast<double>(x.size()) : 1);
  }

  void Examples(Samples& s) const {
    s.Add("matrix", {Normal({s.Size(0, 5), s.Size(1, 40)}), Normal({})});
    s.Add("on paper", {Normal({2}), Given({}, {6})})
        .Gives({average ? Given({2}, {3, 3}) : Given({2}, {6, 6})});
    s.Add("long dY", {Normal({2}), Normal({2})}).Fails("1 element");
  }
};

}  // namespace

void RegisterReductions(Registry& r) {
  using enum Reducer;
  using enum Form;
  r.Add<Reduction, float, double, Complex64, Complex128, int32_t, int64_t>(
      "ReduceSum", {"The sum along some axes.", kAxes, kSum});
  r.AddRealAndComplex<Reduction>(
      "ReduceMean",
      {"The mean along some axes. That of no terms is 0.", kAxes, kSum, true});
  r.Add<Reduction, float, double, int32_t, int64_t>(
      "ReduceMax", {"The maximum along some axes, or NaN if there is one. "
                    "Equal maxima share the gradient equally.",
                    kAxes, kMax});
  r.Add<Reduction, float, double, int32_t, int64_t>(
      "ReduceMin", {"The minimum along some axes, or NaN if there is one. "
                    "Equal minima share the gradient equally.",
                    kAxes, kMin});
  r.AddReal<Reduction>(
      "ReduceL1",
      {"The sum of absolute values along some axes.", kAxes, kSumAbs});
  r.AddReal<Reduction>(
      "ReduceL2", {"The root of the sum of squares along some axes.", kAxes,
                   kSumSquares, false, true});
  r.AddRealAndComplex<Reduction>("SumElements",
                                 {"The sum of all elements.", kElements, kSum});
  r.AddReal<Reduction>(
      "SumSqrElements",
      {"The sum of the squares of all elements.", kElements, kSumSquares});
  r.AddRealAndComplex<Reduction>(
      "AveragedLoss",
      {"The mean of all elements, or 0 if there are none.", kLoss, kSum, true});
  r.AddReal<Reduction>(
      "LpNorm", {"The sum of |x|^p over all elements. No root is taken.", kNorm,
                 kSumSquares});
  r.AddRealAndComplex<SumGradient>("ReduceSumGradient", {"ReduceSum", false});
  r.AddRealAndComplex<SumGradient>("ReduceMeanGradient", {"ReduceMean", true});
  r.AddReal<ElementsGradient>("SumElementsGradient", {"SumElements", false});
  r.AddReal<ElementsGradient>("AveragedLossGradient", {"AveragedLoss", true});
}

}  // namespace doppio::reduce
