// What a product or a convolution does to its result while that is in the
// cache.

#ifndef DOPPIO_OPERATORS_KERNELS_ACTIVATION_H_
#define DOPPIO_OPERATORS_KERNELS_ACTIVATION_H_

#include <cstdint>

namespace doppio::kernels {

class FormulaProgram;

struct Activation {
  // Only the CPU's kernels take kFormula.
  enum Kind : int { kNone, kRelu, kTanh, kSigmoid, kFormula };

  // NOLINTBEGIN(google-explicit-constructor): it stands for its kind.
  constexpr Activation(Kind kind = kNone) : kind(kind) {}
  constexpr operator Kind() const { return kind; }
  // NOLINTEND(google-explicit-constructor)

  Kind kind;
  const FormulaProgram* formula = nullptr;  // Of one input, made by ForBlocks.
};

// Applies such a formula to rows that lie `stride` bytes apart.
void ApplyInPlace(const FormulaProgram& formula, void* data, int64_t rows,
                  int64_t row_bytes, int64_t stride);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_ACTIVATION_H_
