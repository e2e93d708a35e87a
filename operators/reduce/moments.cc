#include "doppio/core/operator.h"
#include "doppio/operators/reduce/axes.h"

namespace doppio::reduce {
namespace {

struct Moments {
  std::vector<int64_t> axes;
  bool keepdims = true;

  void Describe(Schema& s) {
    s.Doc(
         "The mean along some axes, and the mean of the squared distances from "
         "it.")
        .Input("X")
        .Output("mean")
        .Output("variance")
        .Arg("axes", &axes, kAxesDoc)
        .Arg("keepdims", &keepdims, kKeepDimsDoc);
  }

  // Two passes, so that a large mean does not cancel the variance.
  void Expand(Builder& b) const {
    const Arguments args = {{"axes", axes}, {"keepdims", keepdims}};
    const Value mean = b.Op("ReduceMean", {b.input(0)}, {{"axes", axes}});
    const Value squares =
        b.Formula("x, m -> (x - m) * (x - m)", {b.input(0), mean});
    b.SetOutputs(
        {b.Op("ReduceSum", {mean}, args), b.Op("ReduceMean", {squares}, args)});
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

void RegisterMoments(Registry& r) { r.AddReal<Moments>("Moments"); }

}  // namespace doppio::reduce
