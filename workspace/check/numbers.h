// Tensors of any type as plain numbers.

#ifndef DOPPIO_WORKSPACE_CHECK_NUMBERS_H_
#define DOPPIO_WORKSPACE_CHECK_NUMBERS_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "doppio/core/random.h"
#include "doppio/core/tensor.h"

namespace doppio::check {

using Tensors = std::vector<Tensor>;
// From inputs to outputs.
using Function = std::function<Tensors(const Tensors&)>;

// The elements, of which a complex one makes two.
using Reals = std::vector<double>;
inline int64_t PartsOf(DType dtype) { return IsComplex(dtype) ? 2 : 1; }
Reals ToReals(const Tensor& tensor);
Tensor FromReals(const TensorType& type, const Reals& reals);

// Whether it is float32 or complex64.
bool IsSinglePrecision(DType dtype);
// The spacing of the type's numbers at 1, or 0 for an integer.
double EpsilonOf(DType dtype);
// float64 or complex128 for a float; an integer type stays as it is.
DType InDoublePrecision(DType dtype);
Tensors InDoublePrecision(const Tensors& tensors);

// The upper quartile of the sizes, leaving out zeros and the vast numbers that
// stand for infinity. 0 if that leaves nothing.
double TypicalSize(const Reals& reals);
// The largest typical size among the floats.
double TypicalSize(const Tensors& tensors);

// Of random sign and a size in [0.5, 1.5), so that no element counts for
// little.
Reals RandomWeights(int64_t count, Random random);

// Mirrors the lower triangles, which alone count.
void MakeHermitian(const TensorType& type, Reals& a);

// The element that holds the i-th real: "X[2, 0]", or "imag X[2, 0]".
std::string ElementName(const std::string& name, const TensorType& type,
                        int64_t i);

}  // namespace doppio::check

#endif  // DOPPIO_WORKSPACE_CHECK_NUMBERS_H_
