// Bounds for the targets that run nets. A net may rightly ask for hours or
// gigabytes, which would hide the findings.

#ifndef DOPPIO_TESTS_FUZZ_SMALL_H_
#define DOPPIO_TESTS_FUZZ_SMALL_H_

#include <cstdint>
#include <vector>

#include "doppio/core/registry.h"
#include "doppio/core/tensor.h"

namespace doppio::fuzz {

void EnforceSmall(const Shape& shape);

// They refuse large results and long work. While and Print cannot be named.
const Registry& SmallOperators();

// Repeats the values, so that a change of the shape leaves an input valid.
template <class Values>
Tensor Filled(DType dtype, const std::vector<int64_t>& dims,
              const Values& values) {
  const Shape shape(dims);
  EnforceSmall(shape);
  Tensor tensor = Tensor::Zeros(kDTypeOf<typename Values::value_type>, shape);
  auto* data = tensor.data<typename Values::value_type>();
  for (int i = 0; !values.empty() && i < tensor.size(); ++i)
    data[i] = values[i % values.size()];
  return tensor.Cast(dtype);
}

}  // namespace doppio::fuzz

#endif  // DOPPIO_TESTS_FUZZ_SMALL_H_
