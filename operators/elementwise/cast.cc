// Changes of element type.

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/copy.h"

namespace doppio::elementwise {
namespace {

void PlanCast(Shapes& s, DType to) {
  if (to == s.dtype(0)) {
    s.SetOutputView(0, 0, s.input(0));
  } else {
    s.SetOutput(0, s.input(0), to);
  }
}

void FillZeros(const Context& ctx, AnyOut y) {
  const Complex128 zero;
  kernels::Fill(ctx, y.dtype(), &zero, y.raw(), y.size());
}

// Takes one part out of each of `count` complex numbers.
kernels::CopyPlan PlanPart(DType real_type, int64_t count, bool imaginary) {
  return {real_type, {{count, 2, 1}}, imaginary};
}

void RunCast(const Context& ctx, AnyIn x, AnyOut y) {
  kernels::Cast(ctx, x.dtype(), x.raw(), y.dtype(), y.raw(), x.size());
}

struct Conversion {
  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.Op("CastGradient", {g.output_grad(0), g.input(0)}));
  }

  static void Convert(In<double> x, DType to, Result<double> y) {
    y.Resize(x.shape());
    for (int64_t i = 0; i < x.size(); ++i) {
      y[i] = IsFloat(to)          ? x[i]
             : to == DType::kBool ? x[i] != 0
                                  : std::trunc(x[i]);
    }
  }
};

struct Cast : Conversion {
  DType to = DType::kFloat32;

  void Describe(Schema& s) {
    s.Doc(
         "X in another type. Complex to real keeps the real part. To an "
         "integer, a float truncates and saturates, and "
         "NaN becomes 0. To a narrower integer, an integer wraps around. To a "
         "narrower float, a number rounds to the nearest, and ties to even.")
        .Input("X", "", kNarrow | kImages)
        .Output("Y", "", kImages)
        .Arg("to", &to, "The type of Y.")
        .OnDevice()
        .ChannelsLast(LayoutRule::kSameSpeed, &Cast::InAnyLayout);
  }

  std::optional<Equivalent> InAnyLayout(const Arguments& args,
                                        std::span<const int> /*ranks*/) const {
    return Equivalent{"", args};
  }

  void Prepare(Shapes& s) { PlanCast(s, to); }
  void Run(const Context& ctx, AnyIn x, AnyOut y) const { RunCast(ctx, x, y); }
  void Reference(In<double> x, Result<double> y) const { Convert(x, to, y); }

  void Examples(Samples& s) const {
    const int64_t n = s.Size(0, 70);
    s.Add("to float64", {Normal({n})}, {{"to", DType::kFloat64}});
    s.Add("to int32", {Uniform({n}, -9, 9)}, {{"to", DType::kInt32}});
    s.Add("to bool", {Given({3}, {0.25, -2, 3})}, {{"to", DType::kBool}});
    s.Add("to strings", {Normal({n})}, {{"to", 4}}).Fails("data type");
  }
};

struct CastLike : Conversion {
  void Describe(Schema& s) {
    s.Doc("X in the type of `like`, converted as by Cast.")
        .Input("X", "", kNarrow)
        .Input("like", "Only its type matters. A narrow one counts as widened.",
               kShapeOnly)
        .Output("Y")
        .OnDevice();
  }

  void Prepare(Shapes& s) { PlanCast(s, s.dtype(1)); }
  void Run(const Context& ctx, AnyIn x, AnyIn /*like*/, AnyOut y) const {
    RunCast(ctx, x, y);
  }
  void Reference(In<double> x, AnyIn like, Result<double> y) const {
    Convert(x, like.dtype(), y);
  }

  void Examples(Samples& s) const {
    s.Add("to float64",
          {Normal({s.Size(0, 70)}), Normal({2}).As(DType::kFloat64)});
    s.Add("to int64",
          {Uniform({s.Size(0, 70)}, -9, 9), Normal({}).As(DType::kInt64)});
  }
};

// Nothing flows back through integers.
struct CastGradient : Conversion {
  void Describe(Schema& s) {
    s.GradientOf("Cast")
        .Input("dY")
        .Input("X", "", kShapeOnly)
        .Output("dX")
        .OnDevice();
  }

  void Prepare(Shapes& s) {
    if (IsFloat(s.dtype(0))) {
      PlanCast(s, s.dtype(1));
    } else {
      s.SetOutput(0, s.input(0), s.dtype(1));
    }
  }

  void Run(const Context& ctx, AnyIn dy, AnyIn /*x*/, AnyOut dx) const {
    if (IsFloat(dy.dtype())) return RunCast(ctx, dy, dx);
    FillZeros(ctx, dx);
  }
};

struct Part {
  bool imaginary;
  kernels::CopyPlan plan;

  void Describe(Schema& s) {
    s.Doc(imaginary ? "The imaginary part." : "The real part.")
        .Input("X")
        .Output("Y", "Real.")
        .OnDevice();
  }

  void Prepare(Shapes& s) {
    if (IsComplex(s.type()) || imaginary) {
      s.SetOutput(0, s.input(0));
    } else {
      s.SetOutputView(0, 0, s.input(0));
    }
    plan = PlanPart(
        s.type() == DType::kComplex64 ? DType::kFloat32 : DType::kFloat64,
        s.input(0).size(), imaginary);
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, Out<RealOf<T>> y) const {
    if constexpr (kIsComplex<T>) {
      kernels::Copy(ctx, plan, x.raw(), y.raw());
    } else {
      FillZeros(ctx, y);
    }
  }

  void Gradient(GradientBuilder& g) const {
    Value dy = g.output_grad(0);
    if (imaginary) dy = g.Op("Complex", {g.Op("FillLike", {dy}), dy});
    g.SetInputGrad(0, g.Op("CastLike", {dy, g.input(0)}));
  }

  template <class T>
  void Reference(In<T> x, Result<double> y) const {
    y.Resize(x.shape());
    for (int64_t i = 0; i < y.size(); ++i)
      y[i] = imaginary ? Complex128(x[i]).imag() : Complex128(x[i]).real();
  }

  void Examples(Samples& s) const {
    s.Add("matrix", {Normal({s.Size(0, 3), s.Size(1, 20)})});
  }
};

struct MakeComplex {
  kernels::CopyPlan plans[2];

  void Describe(Schema& s) {
    s.Doc("real + i * imag.")
        .Input("real")
        .Input("imag", "Of the same shape.")
        .Output("Y")
        .OnDevice();
  }

  void Prepare(Shapes& s) {
    s.ExpectInput(1, s.input(0));
    s.SetOutput(0, s.input(0));
    for (const int i : {0, 1})
      plans[i] = PlanPart(s.dtype(0), s.input(0).size(), i).Reversed();
  }

  template <class T>
  void Run(const Context& ctx, In<T> real, In<T> imag,
           Out<std::complex<T>> y) const {
    kernels::Copy(ctx, plans[0], real.raw(), y.raw());
    kernels::Copy(ctx, plans[1], imag.raw(), y.raw());
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrads(
        {g.Op("Real", {g.output_grad(0)}), g.Op("Imag", {g.output_grad(0)})});
  }

  void Reference(In<double> real, In<double> imag, Result<Complex128> y) const {
    y.Resize(real.shape());
    for (int64_t i = 0; i < y.size(); ++i) y[i] = Complex128(real[i], imag[i]);
  }

  void Examples(Samples& s) const {
    const int64_t n = s.Size(0, 20);
    s.Add("vector", {Normal({n}), Normal({n})});
    s.Add("wrong shape", {Normal({2}), Normal({3})}).Fails("imag must be [2]");
  }
};

}  // namespace

void RegisterCasts(Registry& r) {
  r.AddReal<Cast>("Cast");
  r.AddReal<CastLike>("CastLike");
  r.AddReal<CastGradient>("CastGradient");
  r.AddRealAndComplex<Part>("Real", {false});
  r.AddRealAndComplex<Part>("Imag", {true});
  r.AddReal<MakeComplex>("Complex");
}

}  // namespace doppio::elementwise
