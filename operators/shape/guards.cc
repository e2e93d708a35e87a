// Views that refuse a run unless something holds. An imported net checks with
// them what its translation took for granted.

#include <algorithm>

#include "doppio/core/internal/text.h"
#include "doppio/core/operator.h"
#include "doppio/operators/shape/plain.h"

namespace doppio::shape {
namespace {

struct Guard {
  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.output_grad(0));
  }
};

struct EnsureShape : Guard {
  Ints shape;

  void Describe(Schema& s) {
    s.Doc("X, which must have these extents.")
        .Input("X", "", kNarrow)
        .Output("Y")
        .Arg("shape", &shape, "With -1 for any extent.")
        .Reshapes();
  }
  void Prepare(Shapes& s) const {
    const Shape& x = s.input(0);
    const auto fits = [](int64_t extent, int64_t wanted) {
      return wanted < 0 || extent == wanted;
    };
    DOPPIO_ENFORCE(std::ranges::equal(x, shape, fits), "X must be {}, got {}",
                   OpenExtentsAsText(shape), x);
    s.SetOutputView(0, 0, x);
  }
  template <class T>
  void Reference(In<T> x, Result<T> y) const {
    SameElements(x, x.shape(), y);
  }
  void Examples(Samples& s) const {
    s.Add("open", {Normal({s.Size(0, 5), 3})}, {{"shape", {-1, 3}}});
    s.Add("other extent", {Normal({2})}, {{"shape", {3}}}).Fails("must be [3]");
    s.Add("other rank", {Normal({})}, {{"shape", {-1}}}).Fails("must be [?]");
  }
};

struct EnsureValue {
  void Describe(Schema& s) {
    s.Doc("The number of elements of X, which must equal `value`.")
        .Input("X", "", kValue | kNarrow)
        .Input("value", "What the net was written for.", kValue | kNarrow)
        .Output("size", "int64", kShapeOnly)
        .NoGradient("it gives a count");
  }
  void Prepare(Shapes& s) const {
    DOPPIO_ENFORCE(s.value(0).Cast(DType::kComplex128) ==
                       s.value(1).Cast(DType::kComplex128),
                   "the net was written for another value of X");
    s.SetOutputValue(0, Tensor::Scalar(s.input(0).size()));
  }
  void Reference(AnyIn x, AnyIn /*value*/, Result<int64_t> size) const {
    size.Resize({});
    size[0] = x.size();
  }
  void Examples(Samples& s) const {
    s.Add("equal", {GivenIntegers({1, 2}), GivenIntegers({1, 2})});
    s.Add("other", {GivenIntegers({1, 2}), GivenIntegers({1, 3})})
        .Fails("another value");
  }
};

struct Provided : Guard {
  void Describe(Schema& s) {
    s.Doc(
         "X. The operators that write `checks` are not dropped as unused, so "
         "they may refuse the run for their shapes.")
        .Input("X", "", kNarrow)
        .Input("checks", "", kVariadic | kShapeOnly)
        .Output("Y")
        .Reshapes();
  }
  void Prepare(Shapes& s) const { s.SetOutputView(0, 0, s.input(0)); }
  template <class T>
  void Reference(In<T> x, Each<AnyIn> /*checks*/, Result<T> y) const {
    SameElements(x, x.shape(), y);
  }
  void Examples(Samples& s) const {
    s.Add("two checks", {Normal({s.Size(0, 9)}), Normal({2}), Booleans({})});
  }
};

}  // namespace

void RegisterGuards(Registry& r) {
  r.Add<EnsureShape>("EnsureShape");
  r.Add<EnsureValue, int32_t, int64_t>("EnsureValue");
  r.Add<Provided>("Provided");
}

}  // namespace doppio::shape
