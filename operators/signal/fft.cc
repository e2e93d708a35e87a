#include <cmath>
#include <numbers>

#include "doppio/core/operator.h"
#include "doppio/core/sys/memory.h"
#include "doppio/operators/reduce/lines.h"
#include "doppio/operators/signal/fourier_plan.h"

namespace doppio::fourier {
namespace {

using reduce::Lines;

struct Fft {
  enum class Norm { kBackward, kOrtho, kForward };
  int64_t axis = -1;
  bool inverse = false;
  Norm norm = Norm::kBackward;
  Lines lines;
  FourierPlan plan;

  void Describe(Schema& s) {
    s.Doc(
         "The discrete Fourier transform along an axis of any extent n, in "
         "O(n log n): Y[k] is the sum of X[j] exp(-2 pi i j k / n). It is "
         "computed in double precision.")
        .Input("X", "Complex.")
        .Output("Y", "Like X.")
        .Arg("axis", &axis, "The axis to transform.")
        .Arg("inverse", &inverse, "Whether the exponent is positive.")
        .Arg("norm", &norm, {"backward", "ortho", "forward"},
             "As in NumPy: the inverse is divided by n, both directions by its "
             "root, or the forward transform by n.");
  }

  double Divisor(int64_t n) const {
    if (norm == Norm::kOrtho) return std::sqrt(n);
    return inverse == (norm == Norm::kBackward) ? n : 1;
  }

  void Prepare(Shapes& s) {
    lines = Lines::Of(s.input(0), axis);
    s.SetOutput(0, s.input(0));
    s.AllowInPlace(0, 0);
    if (!s.will_run() || s.input(0).size() == 0) return;
    EnforceFitsInMemory(CheckedMul(lines.length, 4 * sizeof(Complex128)));
    plan = FourierPlan(lines.length);
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, Out<T> y) const {
    if (y.size() == 0) return;
    const int64_t n = lines.length, size = plan.buffer_size();
    // The inverse is the forward transform between two conjugations.
    const double sign = inverse ? -1 : 1, scale = 1 / Divisor(n);
    ParallelFor(ctx, lines.count, 20.0 * size, [&](int64_t line, int64_t end) {
      const Scratch<Complex128> buffer(size), spare(size);
      for (; line < end; ++line) {
        const int64_t start = lines.Start(line, n);
        for (int64_t j = 0; j < n; ++j) {
          const T term = x[start + j * lines.step];
          buffer[j] = {term.real(), sign * term.imag()};
        }
        const Complex128* sums = plan.Transform(buffer.data(), spare.data());
        // Adding 0 turns -0 into 0, so that a negative real number has the
        // phase pi and not -pi.
        for (int64_t k = 0; k < n; ++k) {
          y[start + k * lines.step] =
              T(scale * sums[k].real(), sign * scale * sums[k].imag() + 0);
        }
      }
    });
  }

  // The adjoint goes the other way, with the same divisor.
  void Gradient(GradientBuilder& g) const {
    constexpr const char* kOpposites[] = {"forward", "ortho", "backward"};
    g.SetInputGrad(0, g.Op("FFT", {g.output_grad(0)},
                           {{"axis", axis},
                            {"inverse", !inverse},
                            {"norm", kOpposites[static_cast<int>(norm)]}}));
  }

  void Reference(In<Complex128> x, Result<Complex128> y) const {
    const Lines all = Lines::Of(x.shape(), axis);
    const int64_t n = all.length;
    const double turn = (inverse ? 2 : -2) * std::numbers::pi;
    y.Resize(x.shape());
    for (int64_t at = 0; at < y.size(); ++at) {
      const int64_t k = at / all.step % n;
      for (int64_t j = 0; j < n; ++j) {
        y[at] += x[at + (j - k) * all.step] *
                 std::polar(1 / Divisor(n), turn * (j * k % n) / n);
      }
    }
  }

  void Examples(Samples& s) const {
    const Sample even = Given({4}, {4, 2, 0, 2});
    s.Add("on paper", {even}).Gives({Given({4}, {8, 4, 0, 4})});
    s.Add("inverse", {even}, {{"inverse", 1}})
        .Gives({Given({4}, {2, 1, 0, 1})});
    s.Add("unitary", {even}, {{"norm", "ortho"}}).Gives({even});
    s.Add("rows", {Uniform({s.Size(0, 3), s.Size(0, 130)}, -1, 1)},
          {{"inverse", s.Size(0, 1)}});
    s.Add("many factors", {Uniform({120}, -1, 1)});
    s.Add("a large prime", {Uniform({2, 37, s.Size(0, 3)}, -1, 1)},
          {{"axis", -2}, {"inverse", s.Size(0, 1)}, {"norm", "forward"}});
    s.Add("scalar", {Uniform({}, -1, 1)}).Fails("axis");
  }
};

}  // namespace

void RegisterFft(Registry& r) { r.Add<Fft, Complex64, Complex128>("FFT"); }

}  // namespace doppio::fourier
