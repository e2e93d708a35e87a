// For references: an equation as one loop over all values of its labels.

#ifndef DOPPIO_OPERATORS_EINSUM_PLAIN_H_
#define DOPPIO_OPERATORS_EINSUM_PLAIN_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "doppio/core/view.h"
#include "doppio/operators/einsum/equation.h"

namespace doppio::einsum {

template <class T>
void PlainEinsum(const Equation& equation, const std::vector<In<T>>& x,
                 Result<T> y) {
  std::vector<Shape> shapes;
  for (const In<T>& operand : x) shapes.push_back(operand.shape());
  const SizedEquation sized(equation, shapes);
  y.Resize(sized.ShapeOf(sized.result));
  int64_t terms = 1;
  for (const auto& [label, extent] : sized.extents) terms *= extent;
  std::map<char, int64_t> values;
  const auto place = [&](const std::string& labels, const Shape& shape) {
    int64_t at = 0;
    for (int axis = 0; axis < shape.rank(); ++axis)
      at = at * shape[axis] + values[labels[axis]] % shape[axis];
    return at;
  };
  for (int64_t term = 0; term < terms; ++term) {
    int64_t rest = term;
    for (const auto& [label, extent] : sized.extents) {
      values[label] = rest % extent;
      rest /= extent;
    }
    T product = x[0][place(sized.operands[0], shapes[0])];
    for (size_t i = 1; i < x.size(); ++i)
      product *= x[i][place(sized.operands[i], shapes[i])];
    y[place(sized.result, y.shape())] += product;
  }
}

}  // namespace doppio::einsum

#endif  // DOPPIO_OPERATORS_EINSUM_PLAIN_H_
