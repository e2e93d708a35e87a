#include "doppio/workspace/check/comparer.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "doppio/core/error.h"

namespace doppio::check {
namespace {

constexpr double kDoubleEpsilon = std::numeric_limits<double>::epsilon();
// Units in the last place that need no explanation.
constexpr double kUlps = 32;
constexpr int kProbes = 8;
// A few terms that cancel often do so exactly, so that a small result needs
// many probes to show its noise. They are spent only on one that would fail.
constexpr int64_t kMostProbes = 512, kMostProbedReals = 2048;

// Moves each float by up to `share` of itself. Equal numbers move alike and
// round ones stay, so that ties, symmetry and exact edges are kept.
Tensors Jiggled(const Tensors& inputs, double share, Random random) {
  Tensors result = InDoublePrecision(inputs);
  for (Tensor& tensor : result) {
    if (!IsFloat(tensor.dtype())) continue;
    Reals reals = ToReals(tensor);
    for (double& x : reals) {
      const bool round = std::abs(x) <= 256 && 16 * x == std::round(16 * x);
      const double draw = random.Uniform(std::bit_cast<uint64_t>(std::abs(x)));
      if (!round) x += x * share * (2 * draw - 1);
    }
    tensor = FromReals(tensor.type(), reals);
  }
  return result;
}

std::vector<Reals> AllReals(const Tensors& tensors) {
  std::vector<Reals> all;
  for (const Tensor& tensor : tensors) all.push_back(ToReals(tensor));
  return all;
}

bool Excused(double actual, double expected, Leeway leeway) {
  if (std::isnan(actual)) {
    return std::isnan(expected) || leeway == Leeway::kPadded ||
           (std::isinf(expected) && leeway == Leeway::kRegrouped);
  }
  return std::isinf(actual) && std::isnan(expected) && leeway != Leeway::kNone;
}

}  // namespace

Comparer::Comparer(std::vector<std::string> output_names, const Tensors& inputs,
                   std::vector<Function> precise)
    : names_(std::move(output_names)),
      inputs_(inputs),
      precise_(std::move(precise)) {
  for (const Tensor& input : inputs) {
    epsilon = std::max(epsilon, EpsilonOf(input.dtype()));
  }
}

int64_t Comparer::Expect(const Tensors& actual, const Tensors& expected,
                         std::string_view source) {
  DOPPIO_ENFORCE(expected.size() <= actual.size(),
                 "there are {} outputs, but {} has {}", actual.size(), source,
                 expected.size());
  int64_t count = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    ExpectOutput(i, actual[i], expected[i], source);
    count += actual[i].size();
  }
  return count;
}

void Comparer::ExpectOutput(size_t output, const Tensor& actual,
                            const Tensor& expected, std::string_view source) {
  const std::string& name = names_[output];
  const DType dtype = actual.dtype();
  DOPPIO_ENFORCE(actual.shape() == expected.shape(),
                 "{} has shape {}, but {} has {}", name, actual.shape(), source,
                 expected.shape());
  if (actual == expected) return;
  if (!IsFloat(dtype)) {
    const Tensor a = actual.Cast(DType::kInt64);
    const Tensor b = expected.Cast(dtype).Cast(DType::kInt64);
    for (int64_t i = 0; i < a.size(); ++i) {
      const int64_t x = a.data<int64_t>()[i], y = b.data<int64_t>()[i];
      // Floats that are within rounding of an edge may fall on either side.
      DOPPIO_ENFORCE(x == y || (epsilon > 0 && Measured(output, i) >= 1),
                     "{} is {}, but {} has {} (tolerance 0)",
                     ElementName(name, actual.type(), i), x, source, y);
    }
    return;
  }

  const bool complex = IsComplex(dtype) || IsComplex(expected.dtype());
  const TensorType type = {complex ? DType::kComplex128 : DType::kFloat64,
                           actual.shape()};
  const Reals a = ToReals(actual.Cast(type.dtype));
  const Reals b = ToReals(expected.Cast(type.dtype));
  const double unit = std::max(epsilon, EpsilonOf(dtype));
  const double typical = TypicalSize(b);
  const bool narrow = IsSinglePrecision(dtype);
  const double smallest = narrow ? std::numeric_limits<float>::min()
                                 : std::numeric_limits<double>::min();
  const double largest = narrow ? std::numeric_limits<float>::max()
                                : std::numeric_limits<double>::max();
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] == b[i]) continue;
    const size_t twin = complex ? i ^ 1 : i;
    const double size = std::abs(b[i]) + (complex ? std::abs(b[twin]) : 0);
    const double error = std::abs(a[i] - b[i]);
    double tolerance = 0;
    if (std::isfinite(size)) {
      tolerance = kUlps * (unit * (size + typical) + smallest);
    }
    if (error <= tolerance || Excused(a[i], b[i], leeway)) continue;
    // Beyond the type's range, its edge and infinity are both right.
    if (std::abs(b[i]) > largest && std::abs(a[i]) >= largest &&
        a[i] * b[i] > 0) {
      continue;
    }
    // Which part of a complex infinity is NaN depends on how it was multiplied.
    if (complex && !(size <= largest) && !std::isfinite(a[i] + a[twin])) {
      continue;
    }
    if (std::isfinite(error)) {
      // An approximation may be exact only to the last place of its argument.
      // That never excuses a part in 500 of a small result.
      if (!input_size_) input_size_ = TypicalSize(inputs_);
      epsilon = unit;
      tolerance += std::min(4 * unit * *input_size_, typical / 500);
      if (error > tolerance + Measured(output, i)) {
        MeasureUpTo(static_cast<int>(
            std::min(kMostProbes, kMostProbedReals / std::ssize(a))));
      }
      tolerance += Measured(output, i);
      if (error <= tolerance) continue;
    }
    Fail("{} is {:.{}g}, but {} has {:.{}g} (tolerance {:.2g})",
         ElementName(name, type, static_cast<int64_t>(i)), a[i],
         narrow ? 9 : 17, source, b[i], narrow ? 9 : 17, tolerance);
  }
}

double Comparer::Measured(size_t output, size_t i) {
  MeasureUpTo(kProbes);
  const Reals& reach = measured_[output];
  return i < reach.size() ? reach[i] : 0;
}

void Comparer::MeasureUpTo(int probes) {
  if (probes <= probes_) return;
  measured_.resize(names_.size());
  for (const Function& function : precise_) {
    try {
      Measure(function, probes);
    } catch (const Error&) {
      continue;  // What cannot be measured excuses nothing.
    }
  }
  probes_ = probes;
}

void Comparer::Measure(const Function& function, int probes) {
  // Far enough to change every rounding error, too near for curvature to show.
  constexpr double kShuffle = 0x1p-30;
  // Noise that stands for terms this much larger than any number in sight is a
  // jump, or garbage.
  constexpr double kMostCancellation = 4096;
  const Tensors outputs = function(InDoublePrecision(inputs_));
  const std::vector<Reals> centre = AllReals(outputs);
  const double size = std::max(TypicalSize(inputs_), TypicalSize(outputs));
  for (int probe = probes_; probe < probes; ++probe) {
    const auto at = [&](double share) {
      return AllReals(function(Jiggled(inputs_, share, Random(probe))));
    };
    const auto up = at(kUlps * epsilon), down = at(-kUlps * epsilon);
    const auto above = at(kShuffle), below = at(-kShuffle);
    for (size_t k = 0; k < std::min(centre.size(), names_.size()); ++k) {
      const Reals& f = centre[k];
      for (const auto* other : {&up, &down, &above, &below}) {
        DOPPIO_ENFORCE((*other)[k].size() == f.size(), "the shape moves");
      }
      Reals& reach = measured_[k];
      reach.resize(std::max(reach.size(), f.size()));
      for (size_t i = 0; i < f.size(); ++i) {
        const double moved =
            std::max(std::abs(up[k][i] - f[i]), std::abs(down[k][i] - f[i]));
        double terms =
            std::abs(above[k][i] - 2 * f[i] + below[k][i]) / kDoubleEpsilon;
        if (!(terms <= kMostCancellation * (size + std::abs(f[i])))) terms = 0;
        const double sum = 2 * moved + 8 * epsilon * terms;
        if (std::isfinite(sum)) reach[i] = std::max(reach[i], sum);
      }
    }
  }
}

}  // namespace doppio::check
