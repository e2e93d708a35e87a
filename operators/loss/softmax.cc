#include <cmath>

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/classification.h"
#include "doppio/operators/loss/plain.h"

namespace doppio::loss {
namespace {

struct Softmax {
  bool logarithm;
  int64_t axis = 1;
  int64_t rows = 0, columns = 0;

  void Describe(Schema& s) {
    s.Doc(logarithm ? "The logarithm of Softmax, which stays finite where that "
                      "rounds to 0."
                    : "exp(X), with each row scaled to a sum of 1.")
        .Input("X")
        .Output("Y")
        .Arg("axis", &axis, "A row is made of this axis and all after it.")
        .OnDevice();
  }

  void Prepare(Shapes& s) {
    const Shape& x = s.input(0);
    DOPPIO_ENFORCE(axis < x.rank(),
                   "{} has no axis {}; axis = -1 takes the last", x, axis);
    rows = x.First(axis).size();
    columns = x.From(axis).size();
    s.SetOutput(0, x);
    s.AllowInPlace(0, 0);
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, Out<T> y) const {
    kernels::Softmax<T>(ctx, rows, columns, logarithm, x.data(), y.data());
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.Op(logarithm ? "LogSoftmaxGradient" : "SoftmaxGradient",
                           {g.output(0), g.output_grad(0)}, g.args()));
  }

  void Reference(In<double> x, Result<double> y) const {
    y.Resize(x.shape());
    const int64_t n = x.shape().From(axis).size();
    for (int64_t i = 0; i < y.size();) {
      for (const double value : PlainLogSoftmax(&x[i], n))
        y[i++] = logarithm ? value : std::exp(value);
    }
  }

  void Examples(Samples& s) const {
    const double low = logarithm ? -1.3862944 : 0.25,
                 high = logarithm ? -0.2876821 : 0.75;
    s.Add("on paper", {Given({1, 2}, {0, 1.0986123})})
        .Gives({Given({1, 2}, {low, high})});
    s.Add("matrix", {Normal({s.Size(0, 9), s.Size(0, 70)})});
    s.Add("two axes a row", {Normal({2, 3, s.Size(1, 9)})});
    s.Add("last axis", {Normal({2, 3, s.Size(1, 20)})}, {{"axis", -1}});
    s.Add("vector", {Normal({4})}).Fails("has no axis 1");
  }
};

struct SafeSoftmax {
  int64_t axis = 1;

  void Describe(Schema& s) {
    s.Doc(
         "Softmax, with 0 in place of NaN. So a row that is all -inf, as for a "
         "query whose keys are all masked, is 0 and has a gradient of 0.")
        .Input("X")
        .Output("Y")
        .Arg("axis", &axis, "A row is made of this axis and all after it.");
  }

  void Expand(Builder& b) const {
    b.SetOutput(0, b.Formula("p -> p == p ? p : 0",
                             {b.Op("Softmax", b.inputs(), b.args())}));
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(
        0, g.Op("SoftmaxGradient", {g.output(0), g.output_grad(0)}, g.args()));
  }

  void Reference(In<double> x, Result<double> y) const {
    Softmax{false, axis}.Reference(x, y);
    for (int64_t i = 0; i < y.size(); ++i) {
      if (std::isnan(y[i])) y[i] = 0;
    }
  }

  void Examples(Samples& s) const {
    s.Add("matrix", {Normal({s.Size(0, 9), s.Size(0, 70)})});
    s.Add("last axis", {Normal({2, 3, s.Size(1, 20)})}, {{"axis", -1}});
  }
};

struct SoftmaxGradient {
  bool logarithm;
  int64_t axis = 1;
  int64_t rows = 0, columns = 0;

  void Describe(Schema& s) {
    s.GradientOf(logarithm ? "LogSoftmax" : "Softmax")
        .Input("Y")
        .Input("dY")
        .Output("dX")
        .Arg("axis", &axis, "As there.")
        .OnDevice();
  }

  void Prepare(Shapes& s) {
    const Shape& y = s.input(0);
    s.ExpectSize(1, y.size());
    rows = y.First(axis).size();
    columns = y.From(axis).size();
    s.SetOutput(0, y);
    s.AllowInPlace(1, 0);
    s.AllowInPlace(0, 0);
  }

  template <class T>
  void Run(const Context& ctx, In<T> y, In<T> dy, Out<T> dx) const {
    kernels::SoftmaxGradient<T>(ctx, rows, columns, logarithm, y.data(),
                                dy.data(), dx.data());
  }

  void Expand(Builder& b) const {
    const Value y = b.Op("Flatten", {b.input(0)}, {{"axis", axis}}),
                dy = b.Op("ResizeLike", {b.input(1), y});
    const Value sum = b.Op(
        "ReduceSum", {logarithm ? dy : b.Formula("y, dy -> y * dy", {y, dy})},
        {{"axes", {1}}});
    const Value dx = b.Formula(logarithm ? "y, dy, sum -> dy - exp(y) * sum"
                                         : "y, dy, sum -> y * (dy - sum)",
                               {y, dy, sum});
    b.SetOutput(0, b.Op("ResizeLike", {dx, b.input(0)}));
  }
};

}  // namespace

void RegisterSoftmax(Registry& r) {
  r.AddReal<Softmax>("Softmax", {false});
  r.AddReal<Softmax>("LogSoftmax", {true});
  r.AddReal<SafeSoftmax>("SafeSoftmax");
  r.AddReal<SoftmaxGradient>("SoftmaxGradient", {false});
  r.AddReal<SoftmaxGradient>("LogSoftmaxGradient", {true});
}

}  // namespace doppio::loss
