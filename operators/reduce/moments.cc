#include "doppio/core/operator.h"
#include "doppio/operators/kernels/statistics.h"
#include "doppio/operators/reduce/axes.h"

namespace doppio::reduce {
namespace {

struct MomentsAbout {
  std::vector<int64_t> axes;
  kernels::MomentsPlan plan;

  void Describe(Schema& s) {
    s.Doc(
         "The first two moments of X about given points. Moments and the "
         "normalisations expand to it.")
        .Input("X", "", kImages)
        .Input("center", "Like X, but with extent 1 along `axes`.", kImages)
        .Output("first", "The mean of X - center, in the shape of `center`.",
                kImages)
        .Output("second", "The mean of its square.", kImages)
        .Arg("axes", &axes, kAxesDoc)
        .OnDevice()
        .ChannelsLast(LayoutRule::kSameSpeed, &MomentsAbout::WithChannelsLast);
  }

  std::optional<Equivalent> WithChannelsLast(const Arguments& args,
                                             std::span<const int> ranks) const {
    return WithMovedAxes(args, axes, ranks[0]);
  }

  void Prepare(Shapes& s) {
    const Shape& x = s.input(0);
    const kernels::AxisSet set = AxesOf(x, axes);
    const Shape kept = Reduced(x, set, true);
    s.ExpectInput(1, kept);
    s.SetOutput(0, kept);
    s.SetOutput(1, kept);
    plan = {s.context(), s.type(), x, kept, set};
    if (!plan.has_kernel()) s.StayOnHost();
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, In<T> center, Out<T> first,
           Out<T> second) const {
    kernels::MomentsAbout(ctx, plan, x.data(), center.data(), first.data(),
                          second.data());
  }

  void Expand(Builder& b) const {
    const Value d = b.Formula("x, c -> x - c", b.inputs());
    b.SetOutputs(
        {b.Op("ReduceMean", {d}, b.args()),
         b.Op("ReduceMean", {b.Formula("d -> d * d", {d})}, b.args())});
  }

  void Reference(In<double> x, In<double> center, Result<double> first,
                 Result<double> second) const {
    first.Resize(center.shape());
    second.Resize(center.shape());
    const double share =
        static_cast<double>(center.size()) / static_cast<double>(x.size());
    for (int64_t i = 0; i < x.size(); ++i) {
      const int64_t at = SourceOf(i, x.shape(), center.shape());
      first[at] += share * (x[i] - center[at]);
      second[at] += share * (x[i] - center[at]) * (x[i] - center[at]);
    }
  }

  void Examples(Samples& s) const {
    const int64_t a = s.Size(0, 5), b = s.Size(1, 70), c = s.Size(1, 20);
    s.Add("on paper", {Given({2}, {1, 5}), Given({1}, {2})})
        .Gives({Given({1}, {1}), Given({1}, {5})});
    s.Add("rows", {Normal({a, b}), Normal({a, 1})}, {{"axes", {1}}});
    s.Add("columns", {Normal({b, c}), Normal({1, c})}, {{"axes", {0}}});
    s.Add("outer axes", {Normal({a, 3, b}), Normal({1, 3, 1})},
          {{"axes", {0, 2}}});
    s.Add("wrong shape", {Normal({2, 3}), Normal({2})}, {{"axes", {1}}})
        .Fails("center must be [2, 1]");
  }
};

struct Moments {
  std::vector<int64_t> axes;
  bool keepdims = true;

  void Describe(Schema& s) {
    s.Doc(
         "The mean along some axes, and the mean of the squared distances from "
         "it.")
        .Input("X")
        .Output("mean")
        .Aggregates(Aggregation::kMean)
        .Output("variance")
        .Arg("axes", &axes, kAxesDoc)
        .Arg("keepdims", &keepdims, kKeepDimsDoc);
  }

  // The corrected two-pass algorithm. The first moment about the rounded mean
  // is that mean's error, so equal elements get their own value as the mean. A
  // variance that is lost in the rounding of the subtraction is 0.
  void Expand(Builder& b) const {
    const Value x = b.input(0);
    const Value rough = b.Op("ReduceMean", {x}, {{"axes", axes}});
    const Values about = b.Op("MomentsAbout", {x, rough}, {{"axes", axes}}, 2);
    const Values kept = {
        b.Formula("m, e -> abs(e) < inf ? m + e : m", {rough, about[0]}),
        b.Formula("e, q -> v = q - e * e; q < inf ? (v < 1e-4 * q ? 0 : v) : q",
                  about)};
    for (const int i : {0, 1}) {
      b.SetOutput(i, b.Op("ReduceSum", {kept[i]},
                          {{"axes", axes}, {"keepdims", keepdims}}));
    }
  }

  // dX = (d_mean + 2 d_variance (X - mean)) / terms.
  void Gradient(GradientBuilder& g) const {
    const Value x = g.input(0);
    const auto spread = [&](const char* type, Value statistic) {
      return g.Op(type, {statistic, x}, {{"axes", axes}});
    };
    Value dx;
    if (g.has_output_grad(0))
      dx = spread("ReduceMeanGradient", g.output_grad(0));
    if (g.has_output_grad(1)) {
      const Value mean =
          keepdims ? g.output(0) : spread("ReduceSumGradient", g.output(0));
      const Value term =
          g.Formula("d, x, m -> 2 * d * (x - m)",
                    {spread("ReduceMeanGradient", g.output_grad(1)), x, mean});
      dx = dx ? g.Formula("a, b -> a + b", {dx, term}) : term;
    }
    g.SetInputGrad(0, dx);
  }

  void Reference(In<double> x, Result<double> mean,
                 Result<double> variance) const {
    const kernels::AxisSet set = AxesOf(x.shape(), axes);
    const Shape kept = Reduced(x.shape(), set, true);
    mean.Resize(Reduced(x.shape(), set, keepdims));
    variance.Resize(mean.shape());
    const double share =
        static_cast<double>(mean.size()) / static_cast<double>(x.size());
    for (int64_t i = 0; i < x.size(); ++i)
      mean[SourceOf(i, x.shape(), kept)] += share * x[i];
    for (int64_t i = 0; i < x.size(); ++i) {
      const int64_t at = SourceOf(i, x.shape(), kept);
      variance[at] += share * (x[i] - mean[at]) * (x[i] - mean[at]);
    }
  }

  void Examples(Samples& s) const {
    const int64_t a = s.Size(0, 5), b = s.Size(1, 30);
    s.Add("on paper", {Given({2}, {1, 5})})
        .Gives({Given({1}, {3}), Given({1}, {4})});
    s.Add("outer axes", {Normal({a, 3, b})},
          {{"axes", {0, 2}}, {"keepdims", 0}});
    s.Add("rows", {Normal({a, b})}, {{"axes", {1}}});
    s.Add("no such axis", {Normal({2})}, {{"axes", {1}}}).Fails("axis");
  }
};

}  // namespace

void RegisterMoments(Registry& r) {
  r.AddReal<MomentsAbout>("MomentsAbout");
  r.AddReal<Moments>("Moments");
}

}  // namespace doppio::reduce
