// Fills with random numbers.

#include <algorithm>
#include <cmath>
#include <limits>

#include "doppio/core/operator.h"
#include "doppio/operators/fill/filler.h"
#include "doppio/operators/kernels/random.h"

namespace doppio::fill {
namespace {

enum class Distribution { kUniform, kUniformInt, kGaussian, kXavier, kMsra };
constexpr const char* kNames[] = {"uniform", "uniform_int", "gaussian",
                                  "xavier", "msra"};

struct Draw {
  Distribution distribution = Distribution::kUniform;
  DType dtype = DType::kFloat32;
  double a = 0, b = 1;

  // For references.
  void PlainDraw(const Shape& shape, Random random, In<double> a_input,
                 In<double> b_input, Result<double> y) const {
    const double first = a_input.present() ? a_input[0] : a;
    const double second = b_input.present() ? b_input[0] : b;
    y.Resize(shape);
    for (int64_t i = 0; i < y.size(); ++i) {
      const auto fan = [&](int axis) {
        const int64_t count = shape.size() / shape[axis];
        return static_cast<double>(count);
      };
      const double u = random.Uniform(i), z = random.Normal(i);
      switch (distribution) {
        case Distribution::kUniform:
          y[i] = first + (second - first) * u;
          break;
        case Distribution::kUniformInt:
          y[i] = first + std::floor((second - first + 1) * u);
          break;
        case Distribution::kGaussian:
          y[i] = first + second * z;
          break;
        case Distribution::kXavier:
          y[i] = std::sqrt(3 / fan(0)) * (2 * u - 1);
          break;
        case Distribution::kMsra:
          y[i] = std::sqrt(2 / fan(1)) * z;
          break;
      }
    }
  }
};

struct RandomFill : Draw, Sized {
  void Describe(Schema& s) {
    s.Doc(
         "Random numbers. UniformFill and the other random fills expand to it.")
        .OnDevice();
    DescribeShape(s);
    s.Input("a", "In place of the argument.", kOptional | kValue)
        .Input("b", "In place of the argument.", kOptional | kValue)
        .Output("Y")
        .Arg("distribution", &distribution,
             {kNames[0], kNames[1], kNames[2], kNames[3], kNames[4]},
             "That of UniformFill, UniformIntFill, GaussianFill, XavierFill or "
             "MSRAFill.")
        .Arg("a", &a, "The lower bound, or the mean.")
        .Arg("b", &b, "The upper bound, or the standard deviation.")
        .Arg("dtype", &dtype, "Y's type.")
        .NoGradient("it is random");
  }

  void Prepare(Shapes& s) {
    const Shape y = OutputShape(s);
    for (const auto& [input, number] : {std::pair{1, &a}, {2, &b}}) {
      if (!s.has_input(input)) continue;
      s.ExpectSize(input, 1);
      *number = s.value(input).Cast(DType::kFloat64).data<double>()[0];
    }
    const bool whole = distribution == Distribution::kUniformInt;
    DOPPIO_ENFORCE(whole ? (SetOf(dtype) & kIndexTypes) != 0
                         : IsFloat(dtype) && !IsComplex(dtype),
                   "dtype must be {}, got {}",
                   whole ? "int32 or int64" : "float32 or float64", dtype);
    if (distribution >= Distribution::kXavier) {
      ScaleByFan(y);
    } else {
      CheckNumbers();
    }
    s.SetType(dtype);
    s.SetOutput(0, y);
  }

  void ScaleByFan(const Shape& y) {
    const bool xavier = distribution == Distribution::kXavier;
    const int64_t fan = std::max<int64_t>(y.Without(xavier ? 0 : 1).size(), 1);
    b = std::sqrt((xavier ? 3 : 2) / static_cast<double>(fan));
    a = xavier ? -b : 0;
    distribution = xavier ? Distribution::kUniform : Distribution::kGaussian;
  }

  void CheckNumbers() const {
    if (distribution == Distribution::kGaussian) {
      DOPPIO_ENFORCE(std::isfinite(a) && std::isfinite(b) && b >= 0,
                     "there is no Gaussian of mean {} and deviation {}", a, b);
      return;
    }
    DOPPIO_ENFORCE(a <= b && std::isfinite(b - a),
                   "there is no range from {} to {}", a, b);
    if (distribution == Distribution::kUniform) return;
    const double limit = dtype == DType::kInt32 ? 0x1p31 : 0x1p53;
    DOPPIO_ENFORCE(
        a == std::trunc(a) && b == std::trunc(b) && a >= -limit && b < limit,
        "the bounds must be integers in [{}, {}), got {} and {}", -limit, limit,
        a, b);
  }

  template <class T>
  void Run(const Context& ctx, Random random, Indices /*dims*/, AnyIn /*a*/,
           AnyIn /*b*/, Out<T> y) const {
    kernels::Draw(ctx, random, distribution == Distribution::kGaussian, a, b,
                  dtype, y.raw(), y.size());
  }

  void Reference(Random random, Indices dims, In<double> a_input,
                 In<double> b_input, Result<double> y) const {
    PlainDraw(PlainShape(dims), random, a_input, b_input, y);
  }

  void Examples(Samples& s) const {
    s.Add("uniform", {GivenIntegers({s.Size(0, 90)})},
          {{"shape", {s.Size(1, 90)}}, {"a", -2.0}});
    s.Add("backwards", {}, {{"a", 2.0}}).Fails("no range from 2 to 1");
    s.Add("bool", {}, {{"dtype", DType::kBool}}).Fails("dtype must be");
  }
};

struct NamedFill : Draw, Filler {
  const char* doc = "";

  void Describe(Schema& s) {
    s.Doc(doc);
    DescribeShape(s);
    s.Output("Y").Arg("dtype", &dtype, "Y's type.").NoGradient("it is random");
    if (distribution == Distribution::kGaussian) {
      s.Arg("mean", &a, "The mean.").Arg("std", &b, "The standard deviation.");
    }
  }

  void Expand(Builder& builder) const {
    ExpandTo(builder, "RandomFill",
             {{"distribution", kNames[static_cast<int>(distribution)]},
              {"a", a},
              {"b", b},
              {"dtype", dtype}});
  }

  void Reference(Random random, AnyIn x, Result<double> y) const {
    const TensorView absent;
    PlainDraw(PlainShape(x), random, In<double>(&absent), In<double>(&absent),
              y);
  }

  void Examples(Samples& s) const {
    const int64_t m = s.Size(0, 30), n = s.Size(1, 30);
    s.Add("shape", {}, {{"shape", {m, n, 2}}});
    s.Add("like X", {Booleans({n, m})});
    if (distribution == Distribution::kGaussian) {
      s.Add(
          "moved", {},
          {{"shape", {n}}, {"mean", 3.0}, {"std", 0.5}, {"dtype", "float64"}});
      s.Add("negative", {}, {{"std", -1.0}}).Fails("deviation -1");
    }
  }
};

struct UniformFill : NamedFill {
  void Describe(Schema& s) {
    NamedFill::Describe(s);
    s.Input("min", "In place of the argument.", kOptional | kValue)
        .Input("max", "In place of the argument.", kOptional | kValue)
        .Arg("min", &a, "The lower bound.")
        .Arg("max", &b, "The upper bound.");
  }

  void Reference(Random random, AnyIn x, In<double> low, In<double> high,
                 Result<double> y) const {
    PlainDraw(PlainShape(x), random, low, high, y);
  }

  void Examples(Samples& s) const {
    NamedFill::Examples(s);
    s.Add("bounds", {}, {{"shape", {s.Size(1, 90)}}, {"min", -5}, {"max", 7}});
    s.Add("bounds as inputs",
          {GivenIntegers({9}), GivenIntegers({2}), GivenIntegers({4})},
          {{"input_as_shape", 1}});
    s.Add("backwards", {}, {{"min", 2}}).Fails("no range from 2 to 1");
  }
};

}  // namespace

void RegisterRandomFills(Registry& r) {
  using enum Distribution;
  r.Add<RandomFill, float, double, int32_t, int64_t>("RandomFill");
  r.Add<UniformFill>(
      "UniformFill",
      {{{kUniform}, {}, "Uniform random numbers in [min, max)."}});
  r.Add<UniformFill>(
      "UniformIntFill",
      {{{kUniformInt, DType::kInt32}, {}, "Random integers in [min, max]."}});
  r.Add<NamedFill>("GaussianFill", {{kGaussian}, {}, "Normal random numbers."});
  r.Add<NamedFill>(
      "XavierFill",
      {{kXavier},
       {},
       "Uniform random numbers of mean 0 and variance 1 / n, where "
       "n is Y's size over its extent on axis 0."});
  r.Add<NamedFill>("MSRAFill",
                   {{kMsra},
                    {},
                    "Normal random numbers of mean 0 and variance 2 / n, where "
                    "n is Y's size over its extent on axis 1."});
}

}  // namespace doppio::fill
