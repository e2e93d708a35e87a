#include <string>

#include "doppio/core/operator.h"

namespace doppio::attention {
namespace {

struct EnforceRange {
  std::string what = "X";

  void Describe(Schema& s) {
    s.Doc(
         "X, whose elements must lie between two bounds. It guards numbers "
         "of which a wrong one would go unnoticed, such as a mask's lengths.")
        .Input("X")
        .Input("least", "One element.", kNoGradient)
        .Input("most", "One element.", kNoGradient)
        .Output("Y")
        .Arg("what", &what, "The error's name for X.");
  }

  void Prepare(Shapes& s) const {
    s.ExpectSize(1, 1);
    s.ExpectSize(2, 1);
    s.SetOutput(0, s.input(0));
    s.MayFail();
  }

  template <class T>
  void Run(const Context& /*ctx*/, In<T> x, In<T> least, In<T> most,
           Out<T> y) const {
    for (int64_t i = 0; i < x.size(); ++i) {
      DOPPIO_ENFORCE(x[i] >= least[0] && x[i] <= most[0],
                     "{} must be from {} to {}, got {}", what, least[0],
                     most[0], x[i]);
      y[i] = x[i];
    }
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.output_grad(0));
  }

  template <class T>
  void Reference(In<T> x, AnyIn /*least*/, AnyIn /*most*/, Result<T> y) const {
    y.Resize(x.shape());
    for (int64_t i = 0; i < y.size(); ++i) y[i] = x[i];
  }

  void Examples(Samples& s) const {
    const Sample least = Given({}, {1}), most = Given({1}, {3});
    s.Add("within", {Given({2}, {2, 2}), least, most});
    s.Add("wide", {Uniform({s.Size(0, 9), 2}, 2, 20), least, Given({}, {30})});
    s.Add("above", {Given({2}, {3, 4}), least, most}, {{"what", "a length"}})
        .Fails("a length must be from 1 to 3, got 4");
    s.Add("below", {Given({1}, {0}), least, most}).Fails("got 0");
    s.Add("two bounds", {least, least, Given({2}, {1, 2})}).Fails("most");
  }
};

}  // namespace

void RegisterEnforceRange(Registry& r) {
  r.Add<EnforceRange, float, double, int64_t>("EnforceRange");
}

}  // namespace doppio::attention
