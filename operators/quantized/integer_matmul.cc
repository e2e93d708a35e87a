// The product of two matrices of bytes.

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/quantized.h"

namespace doppio::quantized {
namespace {

struct IntegerMatMul {
  int64_t rows = 0;

  void Describe(Schema& s) {
    s.Doc(
         "Y = (A - a_zero) (B - b_zero), exactly. Sums wrap around as int32 "
         "does.")
        .Input("A", "int8 or uint8 [..., k]", kNarrow | kNoGradient)
        .Input("B", "int8 or uint8 [k, n]", kNarrow | kNoGradient)
        .Input("a_zero", "One element of A's type.",
               kOptional | kNarrow | kNoGradient)
        .Input("b_zero", "One element of B's type, or [n].",
               kOptional | kNarrow | kNoGradient)
        .Output("Y", "int32 [..., n]");
  }

  void Prepare(Shapes& s) {
    for (const int i : {0, 1}) {
      DOPPIO_ENFORCE(s.dtype(i) == DType::kInt8 || s.dtype(i) == DType::kUInt8,
                     "A and B must be int8 or uint8, not {}", s.dtype(i));
      s.ExpectDType(i + 2, s.dtype(i));
    }
    s.ExpectRank(1, 2);
    const int64_t n = s.input(1)[1];
    s.ExpectInput(1, {s.input(0)[-1], n});
    s.ExpectSize(2, 1);
    if (s.has_input(3) && s.input(3).size() != 1) s.ExpectInput(3, {n});
    s.SetOutput(0, s.input(0).With(-1, n));
    rows = s.input(0).First(-1).size();
    s.SetMultiplyAdds(static_cast<double>(s.input(0).size()) * n);
  }

  void Run(const Context& ctx, AnyIn a, AnyIn b, AnyIn a_zero, AnyIn b_zero,
           Out<int32_t> y) const {
    const auto matrix = [](AnyIn x, int64_t height, AnyIn zeros) {
      return kernels::ByteMatrix{static_cast<const uint8_t*>(x.raw()),
                                 height,
                                 x.dim(-1),
                                 x.dtype() == DType::kInt8,
                                 static_cast<const uint8_t*>(zeros.raw()),
                                 zeros.present() && zeros.size() > 1};
    };
    kernels::MultiplyBytes(ctx, matrix(a, rows, a_zero),
                           matrix(b, b.dim(0), b_zero), y.data());
  }

  void Reference(In<int64_t> a, In<int64_t> b, In<int64_t> a_zero,
                 In<int64_t> b_zero, Result<int64_t> y) const {
    const int64_t k = b.dim(0), n = b.dim(1);
    y.Resize(a.shape().With(-1, n));
    for (int64_t e = 0; e < y.size(); ++e) {
      const int64_t p = a_zero.present() ? a_zero[0] : 0,
                    q = b_zero.present() ? b_zero[e % b_zero.size()] : 0;
      for (int64_t i = 0; i < k; ++i)
        y[e] += (a[e / n * k + i] - p) * (b[i * n + e % n] - q);
    }
  }

  void Examples(Samples& s) const {
    const auto bytes = [](const Shape& shape, int64_t least = 0) {
      return Integers(shape, least, 256).As(DType::kUInt8);
    };
    const auto signed_bytes = [](const Shape& shape) {
      return Integers(shape, -128, 128).As(DType::kInt8);
    };
    s.Add("on paper", {Given({2}, {1, 200}).As(DType::kUInt8),
                       Given({2, 1}, {-3, 4}).As(DType::kInt8),
                       Given({}, {2}).As(DType::kUInt8)})
        .Gives({Given({1}, {795})});
    const int64_t k = s.Size(0, 20), n = s.Size(0, 270), deep = s.Size(0, 900);
    s.Add("wide", {bytes({s.Size(0, 200), k}), signed_bytes({k, n}), bytes({}),
                   signed_bytes({n})});
    s.Add("deep", {bytes({2, s.Size(0, 3), deep}, 250), bytes({deep, 3}, 250)});
    s.Add("signed", {signed_bytes({3, deep}), bytes({deep, 2}),
                     signed_bytes({1}), bytes({1})});
    s.Add("mismatched", {bytes({2, 3}), bytes({2, 2})})
        .Fails("B must be [3, 2]");
    s.Add("wide integers", {bytes({1}), Integers({1, 1}, 0, 2)})
        .Fails("int8 or uint8");
  }
};

}  // namespace

void RegisterIntegerMatMul(Registry& r) {
  r.Add<IntegerMatMul, uint8_t>("IntegerMatMul");
}

}  // namespace doppio::quantized
