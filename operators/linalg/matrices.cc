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

Shape BatchOfBoth(const Shapes& s) {
  return InContext("the batches", [&] {
    return Broadcast(s.input(0).First(-2), s.input(1).First(-2));
  });
}

kernels::Systems ExpectSystems(const Shapes& s, std::string_view matrix_name,
                               std::string_view sides_name) {
  const Shape &a = s.input(0), &b = s.input(1);
  ExpectSquares(a, matrix_name);
  ExpectMatrices(b, sides_name);
  DOPPIO_ENFORCE(a[-1] == b[-2], "{} must have {} rows, as {} is {}, but is {}",
                 sides_name, a[-1], matrix_name, a, b);
  const Shape batch = BatchOfBoth(s);
  if (batch.size() == 0) return {};
  return {batch, a.First(-2), b.First(-2), b[-2], b[-1]};
}

kernels::Systems PrepareSystems(Shapes& s, std::string_view matrix_name) {
  const kernels::Systems systems = ExpectSystems(s, matrix_name, "B");
  s.SetOutput(0, BatchOfBoth(s).Concat(s.input(1).From(-2)));
  return systems;
}

Value Product(Builder& b, Value x, Value y, Adjoints adjoints) {
  Arguments args = {{"broadcast", 1}};
  if (adjoints != kNeither)
    args.Set({adjoints == kFirst ? "adj_a" : "adj_b", 1});
  return b.Op("BatchMatMul", {x, y}, args);
}

Value Adjoint(Builder& b, Value x) { return b.Op("MatrixAdjoint", {x}); }

Value Scaled(Builder& b, Value x, double factor) {
  return b.Op("Scale", {x}, {{"scale", factor}});
}

Value ScaledRows(Builder& b, Value x, Value factors) {
  return b.Op("Mul", {x, b.Op("CastLike", {factors, x})},
              {{"broadcast", 1}, {"axis", 0}});
}

Value Triangle(Builder& b, Value x, bool lower) {
  return b.Op("MatrixBandPart", {x}, {{lower ? "num_upper" : "num_lower", 0}});
}

Value HalvedTriangle(Builder& b, Value x) {
  return b.Op("MatrixSetDiag", {Triangle(b, x, true),
                                Scaled(b, b.Op("MatrixDiagPart", {x}), 0.5)});
}

}  // namespace doppio::linalg
