// Sums and extremes of any number of tensors.

#include <algorithm>
#include <cmath>
#include <string>

#include "doppio/core/operator.h"
#include "doppio/operators/elementwise/formula.h"
#include "doppio/operators/reduce/axes.h"

namespace doppio::elementwise {
namespace {

// Folds inputs into `total` by `step`, which takes `width` of them: {0} is the
// total so far and {1} and {2} are those. A long list takes several formulas.
Value Accumulate(Builder& b, Value total, const Values& inputs, size_t width,
                 std::string_view step) {
  constexpr size_t kMostInputs = 32;
  for (size_t first = 0; first < inputs.size(); first += kMostInputs) {
    Values operands = {total};
    std::string names = "t", body = "t";
    for (size_t i = first; i < std::min(inputs.size(), first + kMostInputs);
         ++i) {
      operands.push_back(inputs[i]);
      names += fmt::format(", x{}", i - first);
      if (i % width != 0) continue;
      body =
          fmt::format(fmt::runtime(step), body, fmt::format("x{}", i - first),
                      fmt::format("x{}", i - first + 1));
    }
    total = b.Formula(fmt::format("{} -> {}", names, body), operands);
  }
  return total;
}

struct Combination {
  enum Kind { kSum, kMean, kMax, kMin } kind;

  void Describe(Schema& s) {
    constexpr const char* kNouns[] = {"sum", "mean", "maximum", "minimum"};
    s.Doc(fmt::format("The elementwise {} of the inputs.", kNouns[kind]))
        .Input("X", "They broadcast.", kVariadic)
        .Output("Y")
        .Commutes();
  }

  void Expand(Builder& b) const {
    const Values rest(b.inputs().begin() + 1, b.inputs().end());
    const Value total = Accumulate(b, b.input(0), rest, 1,
                                   kind == kMax   ? "max({0}, {1})"
                                   : kind == kMin ? "min({0}, {1})"
                                                  : "{0} + {1}");
    const bool divides = kind == kMean || rest.empty();
    b.SetOutput(
        0, divides
               ? b.Formula(fmt::format("t -> t / {}", b.num_inputs()), {total})
               : total);
  }

  template <class T>
  void Reference(Each<In<T>> x, Result<T> y) const {
    Shape shape;
    for (int k = 0; k < x.size(); ++k) shape = Broadcast(shape, x[k].shape());
    y.Resize(shape);
    for (int64_t i = 0; i < y.size(); ++i) {
      for (int k = 0; k < x.size(); ++k) {
        const T next = x[k][reduce::SourceOf(i, shape, x[k].shape())];
        if (kind <= kMean) {
          y[i] += next;
        } else if (k == 0 || next != next ||
                   (kind == kMax ? std::real(next) > std::real(y[i])
                                 : std::real(next) < std::real(y[i]))) {
          y[i] = next;
        }
      }
      if (kind == kMean) y[i] /= T(x.size());
    }
  }

  void Examples(Samples& s) const {
    const int64_t m = s.Size(0, 3), n = s.Size(1, 70);
    s.Add("one", {Normal({m, n})});
    s.Add("three", {Normal({m, n}), Normal({m, n}), Normal({n})});
    Example& many = s.Add("many", {});
    many.inputs.assign(s.Size(30, 40), Uniform({2}, -9, 9));
  }
};

struct WeightedSum {
  void Describe(Schema& s) {
    s.Doc("X0 * w0 + X1 * w1 + ...")
        .Input("X", "X0, w0, X1, w1, ...; each weight has one element.",
               kVariadic)
        .Output("Y");
  }

  void Expand(Builder& b) const {
    DOPPIO_ENFORCE(b.num_inputs() % 2 == 0, "inputs come in pairs, got {}",
                   b.num_inputs());
    Values inputs = b.inputs();
    for (size_t i = 1; i < inputs.size(); i += 2)
      inputs[i] = AsScalar(b, inputs[i]);
    const Value first = b.Formula("x, w -> x * w", {inputs[0], inputs[1]});
    b.SetOutput(
        0, Accumulate(b, first, Values(inputs.begin() + 2, inputs.end()), 2,
                      "{0} + {1} * {2}"));
  }

  void Reference(Each<In<double>> x, Result<double> y) const {
    y.Resize(x[0].shape());
    for (int k = 0; k < x.size(); k += 2) {
      for (int64_t i = 0; i < y.size(); ++i) y[i] += x[k][i] * x[k + 1][0];
    }
  }

  void Examples(Samples& s) const {
    const Sample x = Normal({s.Size(0, 70)}), w = Normal({1});
    s.Add("one pair", {Normal({}), w});
    s.Add("three pairs", {x, w, x, w, x, w});
    s.Add("odd", {x, w, x}).Fails("pairs");
    s.Add("long weight", {Normal({2}), Normal({2})}).Fails("one element");
  }
};

}  // namespace

void RegisterVariadic(Registry& r) {
  r.Add<Combination, float, double, Complex64, Complex128, int32_t, int64_t>(
      "Sum", {Combination::kSum});
  r.AddRealAndComplex<Combination>("Mean", {Combination::kMean});
  r.Add<Combination, float, double, int32_t, int64_t>("Max",
                                                      {Combination::kMax});
  r.Add<Combination, float, double, int32_t, int64_t>("Min",
                                                      {Combination::kMin});
  r.AddReal<WeightedSum>("WeightedSum");
}

}  // namespace doppio::elementwise
