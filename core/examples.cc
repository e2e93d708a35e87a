#include "doppio/core/examples.h"

#include <utility>

namespace doppio {

Sample Sample::As(DType type) const {
  Sample result = *this;
  result.dtype = type;
  return result;
}

Sample Sample::Real() const {
  Sample result = *this;
  result.real = true;
  return result;
}

Sample Sample::Then(void (*function)(Tensor&)) const {
  Sample result = *this;
  result.edit = function;
  return result;
}

Sample Absent() { return {}; }

Sample Normal(const Shape& shape) { return {Sample::Kind::kNormal, shape}; }

Sample Uniform(const Shape& shape, double low, double high) {
  return {Sample::Kind::kUniform, shape, low, high};
}

Sample Integers(const Shape& shape, int64_t low, int64_t high) {
  return {Sample::Kind::kIntegers, shape, static_cast<double>(low),
          static_cast<double>(high)};
}

Sample Booleans(const Shape& shape) {
  return Integers(shape, 0, 2).As(DType::kBool);
}

Sample PositiveDefinite(const Shape& shape) {
  return {Sample::Kind::kPositiveDefinite, shape};
}

Sample WellConditioned(const Shape& shape) {
  return {Sample::Kind::kWellConditioned, shape};
}

Sample Given(const Shape& shape, std::vector<double> values) {
  return {Sample::Kind::kGiven, shape, 0, 0, std::move(values)};
}

// Integers that bring their values are not drawn.
Sample GivenIntegers(const std::vector<int64_t>& values) {
  return {.kind = Sample::Kind::kIntegers,
          .shape = {static_cast<int64_t>(values.size())},
          .values = std::vector<double>(values.begin(), values.end())};
}

Example& Example::Outputs(int count) {
  num_outputs = count;
  return *this;
}

Example& Example::Fails(std::string_view words) {
  refusal = words;
  return *this;
}

Example& Example::Gives(std::vector<Sample> outputs) {
  expected = std::move(outputs);
  return *this;
}

Example& Example::Only(std::initializer_list<DType> suited) {
  types = suited;
  return *this;
}

Samples::Samples(std::function<int64_t(int64_t, int64_t)> pick)
    : pick_(std::move(pick)) {}

int64_t Samples::Size(int64_t low, int64_t high) { return pick_(low, high); }

Example& Samples::Add(std::string_view name,
                      std::initializer_list<Sample> inputs,
                      const Arguments& args) {
  examples_.push_back({std::string(name), inputs, args});
  return examples_.back();
}

}  // namespace doppio
