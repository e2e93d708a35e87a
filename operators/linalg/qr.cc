// QR. Its signs are fixed by convention, so that the results are unique unless
// columns are dependent.

#include <algorithm>
#include <cmath>

#include "doppio/operators/kernels/decompositions.h"
#include "doppio/operators/linalg/decompositions.h"
#include "doppio/operators/linalg/plain_matrix.h"

namespace doppio::linalg {
namespace {

struct Qr {
  Sizes size;

  void Describe(Schema& s) {
    s.Doc(
         "The thin QR decomposition, A = Q R, where k = min(m, n). The "
         "gradient is "
         "NaN for a matrix whose first k columns are dependent to working "
         "precision.")
        .Input("A", "[..., m, n]")
        .Output("Q", "[..., m, k], with orthonormal columns.", kOptional)
        .Output("R",
                "[..., k, n], upper triangular. Its diagonal is real and not "
                "negative.");
  }

  void Prepare(Shapes& s) {
    size = Sizes(s.input(0));
    s.SetOutput(0, size.Of(size.m, size.k));
    s.SetOutput(1, size.Of(size.k, size.n));
    s.SetMultiplyAdds(2 * size.Volume());
  }

  template <class T>
  void Run(const Context& ctx, In<T> a, Out<T> q, Out<T> r) const {
    kernels::Qr(ctx, size.matrices(), a.data(), q.data(), r.data());
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(
        0, g.Op("QRGradient", {g.output(0), g.output(1), GradientIfAny(g, 0),
                               GradientIfAny(g, 1)}));
  }

  // Gram-Schmidt, with each column orthogonalised twice.
  template <class T>
  void Reference(In<T> a, Result<T> q, Result<T> r) const {
    const Sizes z(a.shape());
    q.Resize(z.Of(z.m, z.k));
    r.Resize(z.Of(z.k, z.n));
    for (int64_t i = 0; i < z.batch.size(); ++i) {
      const PlainMatrix matrix(a, i);
      PlainMatrix basis(z.m, z.k), column(z.m, 1);
      for (int64_t j = 0; j < z.k; ++j) {
        for (int64_t e = 0; e < z.m; ++e) column(e, 0) = matrix(e, j);
        for (int pass = 0; pass < 2; ++pass) {
          const PlainMatrix known = basis * (basis.Adjoint() * column);
          for (int64_t e = 0; e < z.m; ++e) column(e, 0) -= known(e, 0);
        }
        const double length =
            std::sqrt((column.Adjoint() * column)(0, 0).real());
        for (int64_t e = 0; e < z.m; ++e) basis(e, j) = column(e, 0) / length;
      }
      basis.Store(q, i);
      (basis.Adjoint() * matrix).Triangle(false).Store(r, i);
    }
  }

  void Examples(Samples& s) const {
    s.Add("one matrix", {Separated({s.Size(0, 70), s.Size(0, 70)})});
    s.Add("small matrices",
          {Separated({s.Size(0, 20), s.Size(0, 7), s.Size(0, 7)})});
    s.Add("on paper", {Given({2, 1}, {3, -4})})
        .Gives({Given({2, 1}, {0.6, -0.8}), Given({1, 1}, {5})});
    s.Add("a vector", {Normal({3})}).Fails("at least 2 axes");
  }
};

struct QrGradient {
  Sizes size;

  void Describe(Schema& s) {
    s.GradientOf("QR")
        .Input("Q")
        .Input("R")
        .Input("dQ", "", kOptional)
        .Input("dR", "", kOptional)
        .Output("dA");
  }

  void Prepare(Shapes& s) {
    size = Sizes::OfFactors(s, 0, 1);
    s.ExpectInput(2, s.input(0));
    s.ExpectInput(3, s.input(1));
    s.SetOutput(0, size.Of(size.m, size.n));
    s.SetMultiplyAdds(4 * size.Volume());
  }

  template <class T>
  void Run(const Context& ctx, In<T> q, In<T> r, In<T> dq, In<T> dr,
           Out<T> da) const {
    kernels::QrGradient(ctx, size.matrices(), q.data(), r.data(), dq.data(),
                        dr.data(), da.data());
  }

  // dA = Q dR + (Q K + dQ - Q Q^H dQ) U^-H, padded with zeros, where U is R's
  // first k columns. K is the lower triangle of P - P^H with its diagonal
  // halved, and P = Q^H dQ - dR R^H.
  void Expand(Builder& b) const {
    const Value q = b.input(0), r = b.input(1);
    const Value dq = OrZeros(b, b.input(2), q);
    const Value dr = Triangle(b, OrZeros(b, b.input(3), r), false);
    const Value inside = Product(b, q, dq, kFirst);
    const Value p = b.Op("Sub", {inside, Product(b, dr, r, kSecond)});
    const Value k = HalvedTriangle(b, b.Op("Sub", {p, Adjoint(b, p)}));
    const Value y =
        b.Op("Add", {Product(b, q, b.Op("Sub", {k, inside}), kNeither), dq});
    const Value first_columns = b.Op("Eye", {r});
    // Found so, U^-1 is NaN where the columns are dependent.
    const Value leading =
        Product(b, q, Product(b, r, first_columns, kSecond), kNeither);
    const Value inverse = b.Op("LeastSquares", {leading, q}, {}, 3)[0];
    const Value z = Product(b, inverse, y, kSecond);
    b.SetOutput(0, b.Op("Add", {Product(b, q, dr, kNeither),
                                Product(b, z, first_columns, kFirst)}));
  }
};

}  // namespace

void RegisterQr(Registry& r) {
  r.AddRealAndComplex<Qr>("QR");
  r.AddRealAndComplex<QrGradient>("QRGradient");
}

}  // namespace doppio::linalg
