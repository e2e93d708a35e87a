#include "doppio/workspace/check/numbers.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "doppio/core/internal/text.h"

namespace doppio::check {
namespace {

DType AsDoubles(DType dtype) {
  return IsComplex(dtype) ? DType::kComplex128 : DType::kFloat64;
}

}  // namespace

Reals ToReals(const Tensor& tensor) {
  Reals reals(tensor.size() * PartsOf(tensor.dtype()));
  CastElements(tensor.dtype(), tensor.raw(), AsDoubles(tensor.dtype()),
               reals.data(), tensor.size());
  return reals;
}

Tensor FromReals(const TensorType& type, const Reals& reals) {
  Tensor tensor(type.dtype, type.shape);
  CastElements(AsDoubles(type.dtype), reals.data(), type.dtype, tensor.raw(),
               tensor.size());
  return tensor;
}

bool IsSinglePrecision(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kComplex64;
}

double EpsilonOf(DType dtype) {
  if (!IsFloat(dtype)) return 0;
  return IsSinglePrecision(dtype) ? std::numeric_limits<float>::epsilon()
                                  : std::numeric_limits<double>::epsilon();
}

DType InDoublePrecision(DType dtype) {
  return IsFloat(dtype) ? AsDoubles(dtype) : dtype;
}

Tensors InDoublePrecision(const Tensors& tensors) {
  Tensors wide;
  for (const Tensor& tensor : tensors) {
    wide.push_back(tensor.Cast(InDoublePrecision(tensor.dtype())));
  }
  return wide;
}

double TypicalSize(const Reals& reals) {
  constexpr double kVast = 1e30;
  constexpr size_t kEnough = 256;
  Reals sizes;
  for (const double x : reals) {
    if (x != 0 && std::abs(x) < kVast) sizes.push_back(std::abs(x));
  }
  if (sizes.empty()) return 0;
  // An even sample is as good, and much faster.
  const size_t count = std::min(sizes.size(), kEnough);
  for (size_t i = 0; i < count; ++i) sizes[i] = sizes[i * sizes.size() / count];
  sizes.resize(count);
  const auto quartile = sizes.begin() + std::ssize(sizes) * 3 / 4;
  std::nth_element(sizes.begin(), quartile, sizes.end());
  return *quartile;
}

double TypicalSize(const Tensors& tensors) {
  double size = 0;
  for (const Tensor& tensor : tensors) {
    if (!IsFloat(tensor.dtype())) continue;
    size = std::max(size, TypicalSize(ToReals(tensor)));
  }
  return size;
}

Reals RandomWeights(int64_t count, Random random) {
  Reals weights(count);
  for (int64_t i = 0; i < count; ++i) {
    const double x = 2 * random.Uniform(i) - 1;
    weights[i] = x + std::copysign(0.5, x);
  }
  return weights;
}

void MakeHermitian(const TensorType& type, Reals& a) {
  const int64_t n = type.shape[-1], parts = PartsOf(type.dtype);
  for (int64_t k = 0; k < type.shape.size(); ++k) {
    const int64_t i = k / n % n, j = k % n, mirror = k + (j - i) * (n - 1);
    if (j > i) a[k * parts] = a[mirror * parts];
    if (j >= i && parts == 2) a[2 * k + 1] = j > i ? -a[2 * mirror + 1] : 0;
  }
}

std::string ElementName(const std::string& name, const TensorType& type,
                        int64_t i) {
  const char* part = !IsComplex(type.dtype) ? "" : i % 2 ? "imag " : "real ";
  int64_t rest = i / PartsOf(type.dtype);
  std::vector<std::string> index(type.shape.rank());
  for (int axis = type.shape.rank() - 1; axis >= 0; --axis) {
    index[axis] = std::to_string(rest % type.shape[axis]);
    rest /= type.shape[axis];
  }
  return fmt::format("{}{}[{}]", part, name, Join(index));
}

}  // namespace doppio::check
