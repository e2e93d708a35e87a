// Functions of one tensor, each of which is a row in a table.

#ifndef DOPPIO_OPERATORS_ELEMENTWISE_UNARY_H_
#define DOPPIO_OPERATORS_ELEMENTWISE_UNARY_H_

#include <array>
#include <string_view>

#include "doppio/core/dtype.h"

namespace doppio {
class Registry;
}

namespace doppio::elementwise {

struct UnaryParameter {
  std::string_view name = {}, doc = {};
  double initial = 0;
  double other = 0;  // For the examples.
};

// What a reference gets: the element and the parameters.
struct Point {
  double x, p, q;
};

struct UnaryFunction {
  std::string_view name, doc;
  // Of X and the parameters.
  std::string_view formula;
  double (*reference)(Point);
  // Caffe2's gradient operator, if it has one: its inputs, then its formula.
  std::string_view gradient = {};
  std::array<UnaryParameter, 2> parameters = {};
  // Whether that formula is right only while no parameter is negative.
  bool gradient_needs_signs = false;
  // Where it is tried, unless everywhere.
  double low = 0, high = 0;
  Complex128 (*complex_reference)(Complex128 x, double p) = nullptr;
};

// `function` must outlive the registry.
void RegisterUnary(Registry& r, const UnaryFunction& function);

}  // namespace doppio::elementwise

#endif  // DOPPIO_OPERATORS_ELEMENTWISE_UNARY_H_
