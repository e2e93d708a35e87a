#include "doppio/operators/linalg/matrices.h"

namespace doppio::linalg {

void ExpectMatrices(const Shape& shape, std::string_view name) {
  DOPPIO_ENFORCE(shape.rank() >= 2, "{} must have at least 2 axes, but is {}",
                 name, shape);
}

kernels::Squares ExpectSquares(const Shape& shape, std::string_view name) {
  ExpectMatrices(shape, name);
  DOPPIO_ENFORCE(shape[-1] == shape[-2],
                 "{} must be square, [..., n, n], but is {}", name, shape);
  const int64_t count = shape.First(-2).size();
  return {count, count > 0 ? shape[-1] : 0};
}

kernels::Systems PrepareSystems(Shapes& s, std::string_view matrix_name) {
  const Shape &a = s.input(0), &b = s.input(1);
  ExpectSquares(a, matrix_name);
  ExpectMatrices(b, "B");
  DOPPIO_ENFORCE(a[-1] == b[-2], "B must have {} rows, as {} is {}, but is {}",
                 a[-1], matrix_name, a, b);
  const Shape batch = InContext(
      "the batches", [&] { return Broadcast(a.First(-2), b.First(-2)); });
  s.SetOutput(0, batch.Concat(b.From(-2)));
  if (batch.size() == 0) return {};
  return {batch, a.First(-2), b.First(-2), b[-2], b[-1]};
}

Value Product(Builder& b, Value x, Value y, Adjoints adjoints) {
  Arguments args = {{"broadcast", 1}};
  if (adjoints != kNeither)
    args.Set({adjoints == kFirst ? "adj_a" : "adj_b", 1});
  return b.Op("BatchMatMul", {x, y}, args);
}

Value Negative(Builder& b, Value x) {
  return b.Op("Scale", {x}, {{"scale", -1.0}});
}

Value Triangle(Builder& b, Value x, bool lower) {
  return b.Op("MatrixBandPart", {x}, {{lower ? "num_upper" : "num_lower", 0}});
}

}  // namespace doppio::linalg
