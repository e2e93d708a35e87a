#include <cmath>
#include <optional>

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/statistics.h"

namespace doppio::optimizer {
namespace {

struct EnforceFinite {
  std::optional<int64_t> size;

  void Describe(Schema& s) {
    s.Doc(
         "Ends the run, before any state is written, if X holds NaN or an "
         "infinity.")
        .Input("X")
        .Output("Y", "X again.", kOptional)
        .Arg("size", &size, "The number of elements that X must have.")
        .HasEffects()
        .OnDevice();
  }

  void Prepare(Shapes& s) const {
    DOPPIO_ENFORCE(!size || s.input(0).size() == *size,
                   "{} element is needed, got {}; sum or average it",
                   size.value_or(0), s.input(0));
    s.SetOutputView(0, 0, s.input(0));
    s.MayFail();
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, Out<T> /*y*/) const {
    const auto* parts = reinterpret_cast<const RealOf<T>*>(x.data());
    kernels::EnforceFinite(ctx, parts, x.size() * (1 + kIsComplex<T>));
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.output_grad(0));
  }

  template <class T>
  void Reference(In<T> x, Result<T> y) const {
    y.Resize(x.shape());
    std::copy_n(x.data(), x.size(), y.data());
  }

  void Examples(Samples& s) const {
    const int64_t n = s.Size(1, 300);
    s.Add("finite", {Uniform({n - 1}, -9, 9)});
    for (const double bad : {NAN, INFINITY, -INFINITY}) {
      std::vector<double> values(n);
      values[s.Size(0, n - 1)] = bad;
      s.Add("one bad element", {Given({n}, values)}).Fails("not finite");
    }
  }
};

}  // namespace

void RegisterEnforceFinite(Registry& r) {
  r.AddRealAndComplex<EnforceFinite>("EnforceFinite");
}

}  // namespace doppio::optimizer
