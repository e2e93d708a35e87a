#include "doppio/operators/kernels/gemm.h"
#include "doppio/operators/linalg/matrices.h"
#include "doppio/operators/linalg/plain_matrix.h"

namespace doppio::linalg {
namespace {

struct Gram {
  double scale = 1;
  int64_t count = 0, m = 0, n = 0;

  void Describe(Schema& s) {
    s.Doc(
         "The inner products of a matrix's columns: Y = scale X^H X. For real "
         "types it takes half of a product's arithmetic.")
        .Input("X", "[..., m, n]")
        .Output("Y", "[..., n, n], exactly Hermitian.")
        .Aggregates(Aggregation::kSum)
        .Arg("scale", &scale, "A factor for the result.")
        .OnDevice();
  }

  void Prepare(Shapes& s) {
    const Shape& x = s.input(0);
    ExpectMatrices(x, "X");
    m = x[-2];
    n = x[-1];
    count = n > 0 ? x.First(-2).size() : 0;
    s.SetOutput(0, x.With(-2, n));
    s.SetMultiplyAdds(x.size() * (n + 1.0) / 2);
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, Out<T> y) const {
    kernels::Gram<T>(ctx, {count, m, n}, scale, x.data(), y.data());
  }

  void Gradient(GradientBuilder& g) const {
    const Value dy = g.output_grad(0);
    const Value both = g.Op("Add", {dy, g.Op("MatrixAdjoint", {dy})});
    g.SetInputGrad(
        0, Product(g, g.input(0), g.Op("Scale", {both}, {{"scale", scale}}),
                   kNeither));
  }

  template <class T>
  void Reference(In<T> x, Result<T> y) const {
    y.Resize(x.shape().With(-2, x.dim(-1)));
    for (int64_t i = 0; i < x.shape().First(-2).size(); ++i) {
      const PlainMatrix matrix(x, i);
      (matrix.Adjoint() * matrix).Store(y, i);
    }
    for (int64_t e = 0; e < y.size(); ++e) y[e] *= scale;
  }

  void Examples(Samples& s) const {
    s.Add("one matrix", {Uniform({s.Size(0, 90), s.Size(0, 90)}, -1, 1)});
    s.Add("batch",
          {Uniform({s.Size(0, 4), s.Size(0, 9), s.Size(0, 20)}, -1, 1)},
          {{"scale", 0.5}});
    s.Add("on paper", {Given({3, 2}, {1, 2, 3, 4, 5, 6})})
        .Gives({Given({2, 2}, {35, 44, 44, 56})});
    s.Add("a vector", {Normal({3})}).Fails("at least 2 axes");
  }
};

}  // namespace

void RegisterGram(Registry& r) { r.AddRealAndComplex<Gram>("Gram"); }

}  // namespace doppio::linalg
