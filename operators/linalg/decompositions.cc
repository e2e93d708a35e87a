// Eigh, QR and SVD. Their signs are fixed by convention, so that the results
// are unique unless values repeat or vanish.

#include "doppio/operators/kernels/decompositions.h"

#include <algorithm>
#include <cmath>

#include "doppio/operators/linalg/matrices.h"
#include "doppio/operators/linalg/plain_matrix.h"

namespace doppio::linalg {
namespace {

// A batch of m by n matrices.
struct Sizes {
  Sizes() = default;
  explicit Sizes(const Shape& a) {
    ExpectMatrices(a, "A");
    batch = a.First(-2);
    m = a[-2];
    n = a[-1];
    k = std::min(m, n);
  }

  Shape Of(int64_t rows, int64_t cols) const {
    return batch.Append(rows).Append(cols);
  }
  // A small multiple of this is each decomposition's work.
  double Volume() const { return 1.0 * batch.size() * m * n * k; }

  template <class One>
  void ForEach(const Context& ctx, const One& one) const {
    if (k == 0) return;
    ParallelFor(ctx, batch.size(), 500 + 1.0 * m * n * k,
                [&](int64_t begin, int64_t end) {
                  for (int64_t i = begin; i < end; ++i) one(i);
                });
  }

  Shape batch;
  int64_t m = 0, n = 0, k = 0;
};

// Null if the output is not wanted.
template <class T>
T* Part(Out<T> output, int64_t offset) {
  return output.wanted() ? output.data() + offset : nullptr;
}

struct Eigh {
  Sizes size;

  void Describe(Schema& s) {
    s.Doc(
         "Eigenvalues and eigenvectors of Hermitian matrices: A = V diag(W) "
         "V^H.")
        .Input("A", "[..., n, n]. Only the lower triangle is read.", kHermitian)
        .Output("W", "[..., n], real and ascending.")
        .Output(
            "V",
            "[..., n, n]. Each column's largest entry is real and positive.",
            kOptional)
        .NoGradient(
            "it runs forward only, as the derivative does not exist where "
            "eigenvalues repeat");
  }

  void Prepare(Shapes& s) {
    ExpectSquares(s.input(0), "A");
    size = Sizes(s.input(0));
    s.SetOutput(0, size.batch.Append(size.n));
    s.SetOutput(1, s.input(0));
    s.SetMultiplyAdds(size.Volume() * (s.wants_output(1) ? 4.5 : 2.0 / 3));
    s.MayFail();
  }

  template <class T>
  void Run(const Context& ctx, In<T> a, Out<RealOf<T>> w, Out<T> v) const {
    const int64_t n = size.n;
    size.ForEach(ctx, [&](int64_t i) {
      kernels::Eigh(n, &a[i * n * n], &w[i * n], Part(v, i * n * n));
    });
  }

  template <class T>
  void Reference(In<T> a, Result<double> w, Result<T> v) const {
    const int64_t n = a.dim(-1);
    w.Resize(a.shape().Without(-1));
    v.Resize(a.shape());
    for (int64_t i = 0; i * n < w.size(); ++i) {
      PlainMatrix m = PlainMatrix(a, i).Hermitian();
      m.Diagonalize().Store(v, i);
      for (int64_t j = 0; j < n; ++j) w[i * n + j] = m(j, j).real();
    }
  }

  void Examples(Samples& s) const {
    const int64_t n = s.Size(0, 20);
    s.Add("batch", {Uniform({s.Size(0, 3), n, n}, -1, 1)});
    s.Add("values alone", {Uniform({n, n}, -1, 1)}).Outputs(1);
    s.Add("on paper", {Given({2, 2}, {9, 12, 12, 16})})
        .Gives({Given({2}, {0, 25}), Given({2, 2}, {0.8, 0.6, -0.6, 0.8})});
    s.Add("not square", {Normal({2, 3})}).Fails("must be square");
  }
};

struct Qr {
  Sizes size;

  void Describe(Schema& s) {
    s.Doc("The thin QR decomposition, A = Q R, where k = min(m, n).")
        .Input("A", "[..., m, n]")
        .Output("Q", "[..., m, k], with orthonormal columns.")
        .Output("R",
                "[..., k, n], upper triangular. Its diagonal is real and not "
                "negative.")
        .NoGradient(
            "it runs forward only, as the derivative does not exist where "
            "columns are dependent");
  }

  void Prepare(Shapes& s) {
    size = Sizes(s.input(0));
    s.SetOutput(0, size.Of(size.m, size.k));
    s.SetOutput(1, size.Of(size.k, size.n));
    s.SetMultiplyAdds(2 * size.Volume());
  }

  template <class T>
  void Run(const Context& ctx, In<T> a, Out<T> q, Out<T> r) const {
    const int64_t m = size.m, n = size.n, k = size.k;
    size.ForEach(ctx, [&](int64_t i) {
      kernels::Qr(m, n, &a[i * m * n], &q[i * m * k], &r[i * k * n]);
    });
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
    s.Add("batch",
          {Uniform({s.Size(0, 3), s.Size(0, 60), s.Size(0, 60)}, -1, 1)});
    s.Add("on paper", {Given({2, 1}, {3, -4})})
        .Gives({Given({2, 1}, {0.6, -0.8}), Given({1, 1}, {5})});
    s.Add("a vector", {Normal({3})}).Fails("at least 2 axes");
  }
};

struct Svd {
  Sizes size;

  void Describe(Schema& s) {
    s.Doc(
         "The thin singular value decomposition, A = U diag(S) Vh, where k = "
         "min(m, n).")
        .Input("A", "[..., m, n]")
        .Output(
            "U",
            "[..., m, k]. Each column's largest entry is real and positive.",
            kOptional)
        .Output("S", "[..., k], real and descending.")
        .Output("Vh", "[..., k, n], with orthonormal rows.", kOptional)
        .NoGradient(
            "it runs forward only, as the derivative does not exist where "
            "singular values repeat or vanish");
  }

  void Prepare(Shapes& s) {
    size = Sizes(s.input(0));
    s.SetOutput(0, size.Of(size.m, size.k));
    s.SetOutput(1, size.batch.Append(size.k));
    s.SetOutput(2, size.Of(size.k, size.n));
    s.SetMultiplyAdds(size.Volume() *
                      (s.wants_output(0) || s.wants_output(2) ? 5 : 1.5));
  }

  template <class T>
  void Run(const Context& ctx, In<T> a, Out<T> u, Out<RealOf<T>> s,
           Out<T> vh) const {
    const int64_t m = size.m, n = size.n, k = size.k;
    size.ForEach(ctx, [&](int64_t i) {
      kernels::Svd(m, n, &a[i * m * n], Part(u, i * m * k), &s[i * k],
                   Part(vh, i * k * n));
    });
  }

  // The eigenvectors of [0 A; A^H 0] are [u; v] / sqrt(2).
  template <class T>
  void Reference(In<T> a, Result<T> u, Result<double> s, Result<T> vh) const {
    const Sizes z(a.shape());
    u.Resize(z.Of(z.m, z.k));
    s.Resize(z.batch.Append(z.k));
    vh.Resize(z.Of(z.k, z.n));
    for (int64_t i = 0; i < z.batch.size(); ++i) {
      PlainMatrix both(z.m + z.n, z.m + z.n), left(z.m, z.k), right(z.n, z.k);
      for (int64_t e = 0; e < z.m * z.n; ++e) {
        both(z.m + e % z.n, e / z.n) = Conjugate(a[i * z.m * z.n + e]);
      }
      both = both.Hermitian();
      const PlainMatrix vectors = both.Diagonalize();
      for (int64_t j = 0; j < z.k; ++j) {
        const int64_t from = z.m + z.n - 1 - j;
        const Complex128 factor = std::sqrt(2.0) * vectors.Unphase(from, z.m);
        s[i * z.k + j] = both(from, from).real();
        for (int64_t e = 0; e < z.m + z.n; ++e) {
          (e < z.m ? left(e, j) : right(e - z.m, j)) =
              factor * vectors(e, from);
        }
      }
      left.Store(u, i);
      right.Adjoint().Store(vh, i);
    }
  }

  void Examples(Samples& s) const {
    s.Add("batch",
          {Uniform({s.Size(0, 2), s.Size(0, 24), s.Size(0, 24)}, -1, 1)});
    s.Add("on paper", {Given({2, 2}, {0, -2, 3, 0})})
        .Gives({Given({2, 2}, {0, 1, 1, 0}), Given({2}, {3, 2}),
                Given({2, 2}, {1, 0, 0, -1})});
    s.Add("a vector", {Normal({3})}).Fails("at least 2 axes");
  }
};

}  // namespace

void RegisterDecompositions(Registry& r) {
  r.AddRealAndComplex<Eigh>("Eigh");
  r.AddRealAndComplex<Qr>("QR");
  r.AddRealAndComplex<Svd>("SVD");
}

}  // namespace doppio::linalg
