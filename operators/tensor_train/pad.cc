#include <algorithm>

#include "doppio/core/operator.h"

namespace doppio::tensor_train {
namespace {

int64_t Padded(int64_t rows, int64_t scale) {
  DOPPIO_ENFORCE(scale > 0, "scale must be positive, got {}", scale);
  return CheckedAdd(rows, (scale - rows % scale) % scale);
}

void DescribeScale(Schema& s, int64_t* scale) {
  s.Arg("scale", scale, "The number of rows becomes a multiple of this.")
      .Required();
}

struct TTPad {
  int64_t scale = 1;

  void Describe(Schema& s) {
    s.Doc("Appends rows of zeros to a matrix.")
        .Input("X", "[m, n]")
        .Output("Y", "[m rounded up, n]")
        .Output("rows", "int64 [1]: m.", kShapeOnly);
    DescribeScale(s, &scale);
  }

  void Prepare(Shapes& s) {
    s.ExpectRank(0, 2);
    const Shape &x = s.input(0), y = x.With(0, Padded(x[0], scale));
    if (y == x) {
      s.SetOutputView(0, 0, y);
    } else {
      s.SetOutput(0, y);
    }
    s.SetOutputValue(1, Tensor::Of<int64_t>({1}, {x[0]}));
  }

  template <class T>
  void Run(const Context& /*ctx*/, In<T> x, Out<T> y,
           Out<int64_t> /*rows*/) const {
    std::fill_n(std::copy_n(x.data(), x.size(), y.data()), y.size() - x.size(),
                T(0));
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(
        0, g.Op("TTPadGradient", {g.output_grad(0), g.output(1)}, g.args()));
  }

  void Reference(In<double> x, Result<double> y, Result<int64_t> rows) const {
    y.Resize({RoundUp(x.dim(0), scale), x.dim(1)});
    for (int64_t i = 0; i < x.size(); ++i) y[i] = x[i];
    rows.Resize({1});
    rows[0] = x.dim(0);
  }

  void Examples(Samples& s) const {
    s.Add("on paper", {Given({1, 2}, {5, 6})}, {{"scale", 2}})
        .Gives({Given({2, 2}, {5, 6, 0, 0})});
    s.Add("matrix", {Normal({s.Size(0, 9), s.Size(0, 9)})},
          {{"scale", s.Size(1, 5)}});
    s.Add("scale of 0", {Normal({2, 2})}, {{"scale", 0}}).Fails("positive");
  }
};

struct TTPadGradient {
  int64_t scale = 1;

  void Describe(Schema& s) {
    s.GradientOf("TTPad").Input("dY").Input("rows", "", kValue).Output("dX");
    DescribeScale(s, &scale);
  }

  void Prepare(Shapes& s) {
    s.ExpectRank(0, 2);
    s.ExpectSize(1, 1);
    const Shape x = s.input(0).With(0, s.ints(1)[0]);
    s.ExpectInput(0, x.With(0, Padded(x[0], scale)));
    s.SetOutput(0, x);
  }

  template <class T>
  void Run(const Context& /*ctx*/, In<T> dy, AnyIn /*rows*/, Out<T> dx) const {
    std::copy_n(dy.data(), dx.size(), dx.data());
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.Op("TTPad", {g.output_grad(0)}, g.args(), 2)[0]);
  }
};

}  // namespace

void RegisterPad(Registry& r) {
  r.AddReal<TTPad>("TTPad");
  r.AddReal<TTPadGradient>("TTPadGradient");
}

}  // namespace doppio::tensor_train
