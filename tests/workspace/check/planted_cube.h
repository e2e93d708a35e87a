// An operator in which a fault can be planted.

#ifndef DOPPIO_TESTS_WORKSPACE_CHECK_PLANTED_CUBE_H_
#define DOPPIO_TESTS_WORKSPACE_CHECK_PLANTED_CUBE_H_

#include <cmath>

#include "doppio/core/operator.h"

namespace doppio {

enum class Fault {
  kNone,
  kOneWrongValue,
  kOneWrongSlope,
  kWrongFromSize,
  kWrongInFloat32,
  kSlopeWrongInFloat32,
  kWrongCurvature,
  kSwallowsNan,
  kUnwritten,
  kOverrun,
  kUnderrun,
  kChangesInput,
  kWrongShape,
  kNotInPlace,
  kDoesNotAppend,
  kAcceptsAll,
  kDependsOnThreads,
  kSharesBadly,
  kReadsDeviceMemory,
  kWrongWithWeights,
};
inline constexpr int64_t kLarge = 10000, kOddOne = 7321;

// The `order`-th derivative of X^3, times W.
struct Cube {
  Fault fault = Fault::kNone;
  int64_t order = 0;
  bool weights = false;

  void Describe(Schema& s) {
    s.Doc("X^3.")
        .Input("X")
        .Input("W", "", kOptional)
        .Output("Y")
        .Arg("order", &order, "");
    if (fault == Fault::kReadsDeviceMemory) s.OnDevice();
  }

  void Prepare(Shapes& s) {
    if (fault != Fault::kAcceptsAll) s.ExpectRank(0, 1);
    weights = s.is_constant(0);
    s.SetOutput(
        0, fault == Fault::kWrongShape ? s.input(0).Append(1) : s.input(0));
    s.AllowInPlace(0, 0);
    if (fault == Fault::kDoesNotAppend) s.AllowAppend(0, 0);
  }

  template <class T>
  double Error(const Context& ctx, int64_t i) const {
    const bool narrow = sizeof(T) == 4;
    const bool wrong =
        (fault == Fault::kOneWrongValue && order == 0 && i == kOddOne) ||
        (fault == Fault::kOneWrongSlope && order == 1 && i == kOddOne) ||
        (fault == Fault::kWrongFromSize && i >= 17) ||
        (fault == Fault::kWrongInFloat32 && narrow) ||
        (fault == Fault::kSlopeWrongInFloat32 && narrow && order == 1) ||
        (fault == Fault::kWrongCurvature && order == 2) ||
        (fault == Fault::kDependsOnThreads && ctx.threads > 1) ||
        (fault == Fault::kWrongWithWeights && weights);
    return wrong ? 1.01 : 1;
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, In<T> w, Out<T> y) const {
    const int64_t n = x.size();
    for (int64_t i = 0; i < n - (fault == Fault::kUnwritten); ++i) {
      if (fault == Fault::kNotInPlace) y[i] = 0;
      const T v = fault == Fault::kSwallowsNan && std::isnan(x[i]) ? 0 : x[i];
      const T power = order == 0 ? v * v * v : order == 1 ? 3 * v * v : 6 * v;
      y[i] = power * (w.present() ? w[i] : 1) * Error<T>(ctx, i);
    }
    if (fault == Fault::kSharesBadly) {
      ParallelFor(ctx, n, 1, [&](int64_t begin, int64_t /*end*/) {
        if (begin > 0) y[begin] = 0;
      });
    }
    if (fault == Fault::kOverrun) y[n] = 0;
    if (fault == Fault::kUnderrun) y[-1] = 0;
    if (fault == Fault::kChangesInput && n > 0) const_cast<T&>(x[n - 1]) = 0;
  }

  void Gradient(GradientBuilder& g) const {
    const Value x = g.input(0), w = g.input(1), dy = g.output_grad(0);
    const Value factor = w ? g.Op("Mul", {dy, w}) : dy;
    g.SetInputGrad(0, g.Op("Planted", {x, factor}, {{"order", order + 1}}));
    g.SetInputGrad(1, g.Op("Planted", {x, dy}, {{"order", order}}));
  }

  void Reference(In<double> x, In<double> /*w*/, Result<double> y) const {
    y.Resize(x.shape());
    for (int64_t i = 0; i < x.size(); ++i) y[i] = std::pow(x[i], 3);
  }

  void Examples(Samples& s) const {
    s.Add("vector", {Normal({s.Size(0, 100)})});
    s.Add("matrix", {Normal({2, 2})}).Fails("rank 1");
    if (fault == Fault::kOneWrongValue || fault == Fault::kOneWrongSlope ||
        fault == Fault::kNone) {
      s.Add("large", {Uniform({kLarge}, 0.5, 1.5)});
    }
  }
};

}  // namespace doppio

#endif  // DOPPIO_TESTS_WORKSPACE_CHECK_PLANTED_CUBE_H_
