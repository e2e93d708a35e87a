#include <algorithm>
#include <array>
#include <cmath>

#include "doppio/core/error.h"
#include "doppio/workspace/check/draw.h"

namespace doppio::check {
namespace {

using Kind = Sample::Kind;

DType TypeOf(const Sample& sample, DType type, DType index_type) {
  if (sample.dtype) return *sample.dtype;
  if (sample.kind == Kind::kIntegers) return index_type;
  if (!sample.real || !IsComplex(type)) return type;
  return IsSinglePrecision(type) ? DType::kFloat32 : DType::kFloat64;
}

// A dominant diagonal plus noise whose spectral norm is below 1.
Reals Matrices(const Sample& sample, bool complex, Random random) {
  const Shape& shape = sample.shape;
  DOPPIO_ENFORCE(shape.rank() >= 2 && shape[-1] == shape[-2],
                 "a sample of matrices must be [..., n, n], got {}", shape);
  const bool hermitian = sample.kind == Kind::kPositiveDefinite;
  const int64_t n = shape[-1], parts = complex ? 2 : 1;
  const double noise = 0.6 / std::sqrt(static_cast<double>(n * parts));
  Reals a(shape.size() * parts);
  for (int64_t k = 0; k < shape.size(); ++k) {
    const int64_t i = k / n % n, j = k % n;
    const bool mirrored = hermitian && j > i;
    const int64_t source = mirrored ? k + (j - i) * (n - 1) : k;
    for (int64_t part = 0; part < parts; ++part) {
      const double draw = 2 * random.Uniform(source * parts + part) - 1;
      double& x = a[k * parts + part] = noise * draw;
      if (part == 0 && i == j) x = 1.75 + draw / 2;
      if (part == 1 && mirrored) x = -x;
      if (part == 1 && hermitian && i == j) x = 0;
    }
  }
  return a;
}

double Element(const Sample& sample, DType dtype, Random random, int64_t i) {
  if (sample.kind == Kind::kNormal) {
    const double x = random.Normal(i);
    if (IsFloat(dtype)) return x;
    if (dtype == DType::kBool) return x > 0;
    return std::round(4 * (dtype == DType::kUInt8 ? std::abs(x) : x));
  }
  if (IsFloat(dtype) && sample.kind == Kind::kUniform) {
    // Short of the end, to which float32 would round some.
    const double share = random.Uniform(i) * (1 - 0x1p-16);
    return sample.low + (sample.high - sample.low) * share;
  }
  const double low = std::ceil(sample.low);
  return low + std::floor((std::ceil(sample.high) - low) * random.Uniform(i));
}

// The values that tied elements take: one from each third of the distribution.
// Were they alike, sums would grow with their length and saturate what follows.
std::array<double, 3> Levels(const Sample& sample, DType dtype, Random random) {
  std::array<double, 33> draws;
  for (int64_t i = 0; i < std::ssize(draws); ++i)
    draws[i] = Element(sample, dtype, random, i);
  std::ranges::sort(draws);
  return {draws[5], draws[16], draws[27]};
}

Reals Values(const Sample& sample, DType dtype, Random random,
             std::optional<Random> levels) {
  if (sample.kind == Kind::kPositiveDefinite ||
      sample.kind == Kind::kWellConditioned) {
    return Matrices(sample, IsComplex(dtype), random);
  }
  Reals reals(sample.shape.size() * PartsOf(dtype));
  if (sample.kind != Kind::kGiven && sample.values.empty()) {
    std::optional<std::array<double, 3>> tied;
    if (levels && IsFloat(dtype)) tied = Levels(sample, dtype, *levels);
    for (int64_t i = 0; i < std::ssize(reals); ++i) {
      reals[i] = tied ? (*tied)[random.Below(i, 3)]
                      : Element(sample, dtype, random, i);
    }
    return reals;
  }
  if (sample.values.size() == reals.size()) return sample.values;
  DOPPIO_ENFORCE(std::ssize(sample.values) == sample.shape.size(),
                 "a sample of shape {} is given {} values", sample.shape,
                 sample.values.size());
  for (size_t i = 0; i < sample.values.size(); ++i) {
    reals[2 * i] = sample.values[i];
  }
  return reals;
}

}  // namespace

Tensor DrawTensor(const Sample& sample, DType type, DType index_type,
                  Random random, std::optional<Random> levels) {
  const DType dtype = TypeOf(sample, type, index_type);
  Tensor wide = FromReals(
      {IsFloat(dtype) ? InDoublePrecision(dtype) : DType::kInt64, sample.shape},
      Values(sample, dtype, random, levels));
  if (sample.edit) sample.edit(wide);
  return wide.Cast(dtype);
}

}  // namespace doppio::check
