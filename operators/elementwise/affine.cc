#include "doppio/core/operator.h"

namespace doppio::elementwise {
namespace {

struct ElementwiseLinear {
  int64_t axis = 1;

  void Describe(Schema& s) {
    s.Doc("Scales and shifts each column: Y[i, j] = X[i, j] * w[j] + b[j].")
        .Input("X", "Taken as [m, n].")
        .Input("w", "[n]")
        .Input("b", "[n]")
        .Output("Y", "Of the shape of X.")
        .Arg("axis", &axis, "The first of the axes that make up n.");
  }

  void Expand(Builder& b) const {
    const Value rows = b.Op("Flatten", {b.input(0)}, {{"axis", axis}});
    const Values inputs = {rows,
                           b.Op("AlignAt", {b.input(1), rows}, {{"axis", 1}}),
                           b.Op("AlignAt", {b.input(2), rows}, {{"axis", 1}})};
    b.SetOutput(0,
                b.Op("ResizeLike",
                     {b.Formula("X, w, b -> X * w + b", inputs), b.input(0)}));
  }

  void Reference(In<double> x, In<double> w, In<double> b,
                 Result<double> y) const {
    y.Resize(x.shape());
    for (int64_t i = 0; i < y.size(); ++i)
      y[i] = x[i] * w[i % w.size()] + b[i % w.size()];
  }

  void Examples(Samples& s) const {
    const int64_t m = s.Size(0, 4), n = s.Size(1, 40);
    s.Add("two axes", {Normal({m, 2, n}), Normal({2 * n}), Normal({2 * n})});
    s.Add("last axis", {Normal({m, 2, n}), Normal({n}), Normal({n})},
          {{"axis", 2}});
    s.Add("wrong shape", {Normal({2, 3}), Normal({2}), Normal({3})})
        .Fails("does not fit");
  }
};

}  // namespace

void RegisterAffine(Registry& r) {
  r.AddReal<ElementwiseLinear>("ElementwiseLinear");
}

}  // namespace doppio::elementwise
