// A plugin with one operator: the periodic activation x + sin(a x)^2 / a.

#include <cmath>

#include "doppio/core/operator.h"

namespace doppio {
namespace {

struct Snake {
  double frequency = 1;  // The initial value is the documented default.

  void Describe(Schema& s) {
    s.Doc("Y = X + sin(frequency * X)^2 / frequency.")
        .Input("X", "Of any shape.")
        .Output("Y", "Of X's shape.")
        .Arg("frequency", &frequency, "It must be positive.");
  }

  void Prepare(Shapes& s) {
    DOPPIO_ENFORCE(frequency > 0, "frequency must be positive, got {}",
                   frequency);
    s.SetOutput(0, s.input(0));
    s.AllowInPlace(0, 0);
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, Out<T> y) const {
    const auto a = static_cast<T>(frequency);
    constexpr double kNanosecondsEach = 10;
    ParallelFor(ctx, x.size(), kNanosecondsEach,
                [&](int64_t begin, int64_t end) {
                  for (int64_t i = begin; i < end; ++i) {
                    const T sine = std::sin(a * x[i]);
                    y[i] = x[i] + sine * sine / a;
                  }
                });
  }

  // Formula has derivatives of its own, so Snake gets those of every order.
  void Gradient(GradientBuilder& g) const {
    const std::string slope =
        fmt::format("dy, x -> dy * (1 + sin({} * x))", 2 * frequency);
    g.SetInputGrad(0, g.Formula(slope, {g.output_grad(0), g.input(0)}));
  }

  // Written another way than Run, so that the two do not share a mistake.
  void Reference(In<double> x, Result<double> y) const {
    y.Resize(x.shape());
    for (int64_t i = 0; i < x.size(); ++i) {
      y[i] = x[i] + (1 - std::cos(2 * frequency * x[i])) / (2 * frequency);
    }
  }

  void Examples(Samples& s) const {
    s.Add("on paper", {Given({2}, {0, 1.570796})})
        .Gives({Given({2}, {0, 2.570796})});
    s.Add("matrix", {Normal({s.Size(0, 9), s.Size(1, 130)})},
          {{"frequency", 2.5}});
    s.Add("no frequency", {Normal({1})}, {{"frequency", 0.0}})
        .Fails("must be positive");
  }
};

}  // namespace
}  // namespace doppio

extern "C" void DoppioRegister(doppio::Registry& registry) {
  registry.Add<doppio::Snake, float, double>("Snake");
}
