#include <string>

#include "doppio/core/operator.h"

namespace doppio::attention {
namespace {

struct EnforceRange {
  std::string what = "X";

  void Describe(Schema& s) {
    s.Doc(
         "X, whose elements must lie between two bounds. It guards lengths "
         "that a mask is made from, where a wrong one would go unnoticed.")
        .Input("X")
        .Input("least", "One element.")
        .Input("most", "One element.")
        .Output("Y")
        .Arg("what", &what, "The error's name for X.");
  }

  void Prepare(Shapes& s) const {
    s.ExpectSize(1, 1);
    s.ExpectSize(2, 1);
    s.SetOutput(0, s.input(0));
    s.MayFail();
  }

  void Run(const Context& /*ctx*/, In<int64_t> x, In<int64_t> least,
           In<int64_t> most, Out<int64_t> y) const {
    for (int64_t i = 0; i < x.size(); ++i) {
      DOPPIO_ENFORCE(x[i] >= least[0] && x[i] <= most[0],
                     "{} must be from {} to {}, got {}", what, least[0],
                     most[0], x[i]);
      y[i] = x[i];
    }
  }

  void Reference(In<int64_t> x, AnyIn /*least*/, AnyIn /*most*/,
                 Result<int64_t> y) const {
    y.Resize(x.shape());
    for (int64_t i = 0; i < y.size(); ++i) y[i] = x[i];
  }

  void Examples(Samples& s) const {
    const Sample least = Given({}, {1}), most = Given({1}, {3});
    s.Add("within",
          {Integers({s.Size(0, 9), 2}, 1, 4).As(DType::kInt64), least, most});
    s.Add("above", {Given({2}, {3, 4}), least, most}, {{"what", "a length"}})
        .Fails("a length must be from 1 to 3, got 4");
    s.Add("below", {Given({1}, {0}), least, most}).Fails("got 0");
    s.Add("two bounds", {least, least, Given({2}, {1, 2})}).Fails("most");
  }
};

}  // namespace

void RegisterEnforceRange(Registry& r) {
  r.Add<EnforceRange, int64_t>("EnforceRange");
}

}  // namespace doppio::attention
