#include "doppio/operators/tensor_train/contraction.h"

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/gemm.h"

namespace doppio::tensor_train {
namespace {

struct Sizes : Contraction {
  int64_t count = 0;

  void Describe(Schema& s) {
    s.Arg("K", &k, "The extent that is summed over.")
        .Required()
        .Arg("M", &m, "The other extent of A.")
        .Required()
        .Arg("N", &n, "The last extent of B.")
        .Required()
        .OnDevice();
  }

  // A is input number `a`, and B the next. Returns the size of C.
  int64_t Prepare(Shapes& s, int a) {
    DOPPIO_ENFORCE(k > 0 && m > 0 && n > 0,
                   "K, M and N must be positive, got {}, {} and {}", k, m, n);
    s.ExpectInput(a, {k, m});
    const Shape& b = s.input(a + 1);
    DOPPIO_ENFORCE(b.size() % CheckedMul(k, n) == 0,
                   "B is {}, whose size is no multiple of K * N = {}", b,
                   k * n);
    count = b.size() / (k * n);
    return CheckedMul(count, CheckedMul(m, n));
  }

  double multiply_adds() const {
    return static_cast<double>(count) * k * m * n;
  }
};

struct TTContraction {
  Sizes sizes;

  void Describe(Schema& s) {
    s.Doc(
         "One step through a tensor train: C[d, m, n] is the sum over k of "
         "A[k, m] * B[d, k, n].")
        .Input("A", "[K, M]")
        .Input("B", "Of any shape, read as [D, K, N].")
        .Output("C", "[D * M * N]");
    sizes.Describe(s);
  }

  void Prepare(Shapes& s) {
    s.SetOutput(0, {sizes.Prepare(s, 0)});
    s.SetMultiplyAdds(sizes.multiply_adds());
  }

  template <class T>
  void Run(const Context& ctx, In<T> a, In<T> b, Out<T> c) const {
    sizes.Run(ctx, sizes.count, a.data(), b.data(), c.data());
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrads(g.Op("TTContractionGradient",
                         {g.output_grad(0), g.input(0), g.input(1)}, g.args(),
                         2));
  }

  void Reference(In<double> a, In<double> b, Result<double> c) const {
    const int64_t k = sizes.k, m = sizes.m, n = sizes.n;
    c.Resize({b.size() / k * m});
    for (int64_t e = 0; e < c.size(); ++e) {
      for (int64_t p = 0; p < k; ++p)
        c[e] += a[p * m + e / n % m] * b[(e / n / m * k + p) * n + e % n];
    }
  }

  void Examples(Samples& s) const {
    const int64_t d = s.Size(0, 9), k = s.Size(1, 12), m = s.Size(1, 20),
                  n = s.Size(1, 35);
    const auto args = [](int64_t kk, int64_t mm, int64_t nn) {
      return Contraction{kk, mm, nn}.ToArguments();
    };
    s.Add("on paper", {Given({2, 1}, {1, 10}), Given({4}, {1, 2, 3, 4})},
          args(2, 1, 2))
        .Gives({Given({2}, {31, 42})});
    s.Add("batch", {Normal({k, m}), Normal({d, k, n})}, args(k, m, n));
    s.Add("vectors", {Normal({k, m}), Normal({d * k})}, args(k, m, 1));
    s.Add("transposed A", {Normal({3, 2}), Normal({2})}, args(2, 3, 1))
        .Fails("A must be [2, 3]");
    s.Add("ragged B", {Normal({2, 3}), Normal({7})}, args(2, 3, 2))
        .Fails("no multiple");
    s.Add("N of 0", {Normal({2, 3}), Normal({2})}, args(2, 3, 0))
        .Fails("positive");
  }
};

struct TTContractionGradient {
  Sizes sizes;

  void Describe(Schema& s) {
    s.GradientOf("TTContraction")
        .Input("dC")
        .Input("A")
        .Input("B")
        .Output("dA", "", kOptional)
        .Output("dB", "", kOptional);
    sizes.Describe(s);
  }

  void Prepare(Shapes& s) {
    s.ExpectSize(0, sizes.Prepare(s, 1));
    s.SetOutput(0, s.input(1));
    s.SetOutput(1, s.input(2));
    s.SetMultiplyAdds(sizes.multiply_adds() *
                      (s.wants_output(0) + s.wants_output(1)));
  }

  // dA is the sum of B[d] dC[d]', and dB[d] = A dC[d].
  template <class T>
  void Run(const Context& ctx, In<T> dc, In<T> a, In<T> b, Out<T> da,
           Out<T> db) const {
    const int64_t k = sizes.k, m = sizes.m, n = sizes.n;
    const kernels::Matrix<const T> slopes{dc.data(), m, n};
    if (da.wanted())
      kernels::BatchGemm<T>(ctx,
                            {{b.data(), k, n}, slopes.t(), {da.data(), k, m}},
                            {sizes.count, k * n, m * n, 0});
    if (db.wanted())
      kernels::BatchGemm<T>(ctx, {{a.data(), k, m}, slopes, {db.data(), k, n}},
                            {sizes.count, 0, m * n, k * n});
  }

  // With u and v arriving for dA and dB, what is differentiated is the inner
  // product of dC with contract(u, B) + contract(A, v).
  void Gradient(GradientBuilder& g) const {
    const Value dc = g.input(0), a = g.input(1), b = g.input(2),
                u = g.output_grad(0), v = g.output_grad(1);
    const Value sum = g.Op("Add", {g.Op("TTContraction", {u, b}, g.args()),
                                   g.Op("TTContraction", {a, v}, g.args())});
    const Values d = g.Op("TTContractionGradient", {dc, u, v}, g.args(), 2);
    g.SetInputGrads({g.Op("ResizeLike", {sum, dc}), d[0], d[1]});
  }
};

}  // namespace

void RegisterContraction(Registry& r) {
  r.AddReal<TTContraction>("TTContraction");
  r.AddReal<TTContractionGradient>("TTContractionGradient");
}

}  // namespace doppio::tensor_train
