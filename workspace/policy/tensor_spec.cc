#include "doppio/workspace/policy/tensor_spec.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <set>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/random.h"

namespace doppio::policy {
namespace {

struct Bounds {
  double low, high;
};

// The least and the greatest value of the spec's type that it allows.
Bounds Representable(const TensorSpec& spec) {
  Bounds bounds = {spec.low, spec.high};
  VisitDType(spec.dtype, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      bounds = {std::max(std::ceil(spec.low),
                         static_cast<double>(std::numeric_limits<T>::min())),
                std::min(std::floor(spec.high),
                         static_cast<double>(std::numeric_limits<T>::max()))};
    } else if constexpr (std::is_same_v<T, float>) {
      // So that 0.1f is within a bound of 0.1.
      bounds = {static_cast<float>(spec.low), static_cast<float>(spec.high)};
    }
  });
  return bounds;
}

std::vector<std::string> CheckedNames(const std::vector<TensorSpec>& specs) {
  std::set<std::string> names;
  for (const TensorSpec& spec : specs) {
    DOPPIO_ENFORCE(names.insert(spec.name).second, "two specs are named \"{}\"",
                   spec.name);
    DOPPIO_ENFORCE(!IsComplex(spec.dtype), "\"{}\" is {}, which has no bounds",
                   spec.name, spec.dtype);
    const Bounds bounds = Representable(spec);
    DOPPIO_ENFORCE(bounds.low <= bounds.high,
                   "no {} lies within the bounds of \"{}\", {} to {}",
                   spec.dtype, spec.name, spec.low, spec.high);
  }
  return {names.begin(), names.end()};
}

// Returns its outer dimensions.
Shape Check(const TensorSpec& spec, const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  const int outer = shape.rank() - spec.shape.rank();
  DOPPIO_ENFORCE(Widened(tensor.dtype()) == Widened(spec.dtype),
                 "it must be {}, but is {}", spec.dtype, tensor.dtype());
  DOPPIO_ENFORCE(outer >= 0 && shape.From(outer) == spec.shape,
                 "its shape must end in {}, but is {}", spec.shape, shape);
  const Bounds bounds = Representable(spec);
  const Tensor numbers = tensor.To(HostMemory()).Cast(DType::kFloat64);
  const std::span<const double> values = numbers.values<double>();
  for (size_t i = 0; i < values.size(); ++i) {
    DOPPIO_ENFORCE(values[i] >= bounds.low && values[i] <= bounds.high,
                   "element {} is {}, outside {} to {}", i, values[i], spec.low,
                   spec.high);
  }
  return shape.First(outer);
}

double DrawOne(const TensorSpec& spec, const Bounds& bounds, Random random) {
  const bool whole = !IsFloat(spec.dtype);
  const bool narrow = whole && SizeOf(spec.dtype) < 4;
  const bool has_low = narrow || std::isfinite(spec.low),
             has_high = narrow || std::isfinite(spec.high);
  const double u = random.Uniform(0),
               spread = (whole ? 10 : 1) * random.Normal(1);
  const double value = has_low && has_high
                           ? (1 - u) * bounds.low + u * (bounds.high + whole)
                       : has_low  ? bounds.low + std::abs(spread)
                       : has_high ? bounds.high - std::abs(spread)
                                  : spread;
  return std::clamp(whole ? std::floor(value) : value, bounds.low, bounds.high);
}

}  // namespace

Shape Validate(const std::vector<TensorSpec>& specs,
               const NamedTensors& tensors) {
  const std::vector<std::string> names = CheckedNames(specs);
  Mistakes mistakes;
  std::set<std::string> given;
  std::optional<Shape> outer;
  for (const auto& [name, tensor] : tensors) {
    const auto spec = std::ranges::find(specs, name, &TensorSpec::name);
    try {
      DOPPIO_ENFORCE(spec != specs.end(), "it has no spec{}",
                     Suggestion(name, names));
      DOPPIO_ENFORCE(given.insert(name).second, "it is given twice");
      const Shape own = Check(*spec, tensor);
      DOPPIO_ENFORCE(own == outer.value_or(own),
                     "its outer dimensions are {}, but those before have {}",
                     own, *outer);
      outer = own;
    } catch (const Error& error) {
      mistakes.Add(name, error);
    }
  }
  for (const std::string& name : names) {
    if (!given.contains(name)) mistakes.Add(name, Error("it is missing"));
  }
  mistakes.ThrowIfAny();
  return outer.value_or(Shape());
}

NamedTensors RandomSample(const std::vector<TensorSpec>& specs,
                          const Shape& outer, int64_t seed) {
  CheckedNames(specs);
  NamedTensors tensors;
  for (const TensorSpec& spec : specs) {
    const Random random = Random(seed).Fork(tensors.size());
    const Bounds bounds = Representable(spec);
    Tensor numbers(DType::kFloat64, outer.Concat(spec.shape));
    uint64_t i = 0;
    for (double& number : numbers.values<double>())
      number = DrawOne(spec, bounds, random.Fork(i++));
    tensors.emplace_back(spec.name, numbers.Cast(spec.dtype));
  }
  return tensors;
}

}  // namespace doppio::policy
