#include "doppio/core/operator.h"
#include "doppio/operators/kernels/random.h"

namespace doppio::elementwise {
namespace {

struct DropoutSettings {
  double ratio = 0.5;
  bool is_test = false;

  void DescribeSettings(Schema& s) {
    s.Arg("ratio", &ratio, "The chance that an element is dropped.")
        .Arg("is_test", &is_test, "1 drops nothing, and does not scale.")
        .OnDevice();
  }

  void PrepareFirstOutput(Shapes& s) const {
    DOPPIO_ENFORCE(ratio >= 0 && ratio <= 1,
                   "ratio must be from 0 to 1, got {}", ratio);
    if (is_test) return s.SetOutputView(0, 0, s.input(0));
    s.SetOutput(0, s.input(0));
    s.AllowInPlace(0, 0);
  }

  double Scale() const { return ratio < 1 ? 1 / (1 - ratio) : 0; }
};

struct Dropout : DropoutSettings {
  void Describe(Schema& s) {
    s.Doc(
         "Sets random elements to 0, and divides the others by 1 - ratio so "
         "that the mean stays.")
        .Input("X")
        .Output("Y")
        .Output("mask", "bool: whether each element was kept.",
                kOptional | kNoGradient);
    DescribeSettings(s);
  }

  void Prepare(Shapes& s) const {
    PrepareFirstOutput(s);
    s.SetOutput(1, s.input(0));
  }

  template <class T>
  void Run(const Context& ctx, Random random, In<T> x, Out<T> y,
           Out<bool> mask) const {
    kernels::Dropout(ctx, random, is_test ? 0 : ratio, Scale(), x.dtype(),
                     x.raw(), y.raw(), mask.data(), x.size());
  }

  void Gradient(GradientBuilder& g) const {
    const Value dy = g.output_grad(0);
    g.SetInputGrad(
        0, is_test ? dy : g.Op("DropoutGrad", {dy, g.output(1)}, g.args()));
  }

  void Reference(Random random, In<double> x, Result<double> y,
                 Result<bool> mask) const {
    y.Resize(x.shape());
    mask.Resize(x.shape());
    for (int64_t i = 0; i < x.size(); ++i) {
      mask[i] = is_test || random.Uniform(i) >= ratio;
      y[i] = is_test ? x[i] : mask[i] ? x[i] / (1 - ratio) : 0 * x[i];
    }
  }

  void Examples(Samples& s) const {
    const Shape shape = {s.Size(0, 4), s.Size(0, 70)};
    s.Add("on paper", {Given({2}, {3, -4})}, {{"ratio", 0.0}})
        .Gives({Given({2}, {3, -4})});
    s.Add("half", {Normal(shape)});
    s.Add("no mask", {Normal(shape)}, {{"ratio", 0.125}}).Outputs(1);
    s.Add("all", {Normal(shape)}, {{"ratio", 1.0}});
    s.Add("test", {Normal(shape)}, {{"is_test", 1}});
    s.Add("percent", {Normal({2})}, {{"ratio", 20.0}}).Fails("from 0 to 1");
  }
};

struct DropoutGrad : DropoutSettings {
  void Describe(Schema& s) {
    s.GradientOf("Dropout")
        .Input("dY")
        .Input("mask", "Not needed with is_test.", kOptional | kNoGradient)
        .Output("dX");
    DescribeSettings(s);
  }

  void Prepare(Shapes& s) const {
    DOPPIO_ENFORCE(is_test || s.has_input(1), "it needs the mask");
    s.ExpectInput(1, s.input(0));
    PrepareFirstOutput(s);
  }

  template <class T>
  void Run(const Context& ctx, In<T> dy, In<bool> mask, Out<T> dx) const {
    kernels::DropoutGradient(ctx, Scale(), dy.dtype(), dy.raw(), mask.data(),
                             dx.raw(), dy.size());
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(
        0, g.Op("DropoutGrad", {g.output_grad(0), g.input(1)}, g.args()));
  }
};

}  // namespace

void RegisterDropout(Registry& r) {
  r.AddReal<Dropout>("Dropout");
  r.AddReal<DropoutGrad>("DropoutGrad");
}

}  // namespace doppio::elementwise
