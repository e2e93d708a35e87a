// An expression as a list of instructions for one element, in a struct that can
// be handed to an accelerator's kernel whole.

#ifndef DOPPIO_OPERATORS_KERNELS_FORMULA_FLAT_H_
#define DOPPIO_OPERATORS_KERNELS_FORMULA_FLAT_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "doppio/core/shape.h"
#include "doppio/operators/kernels/formula/expression.h"

namespace doppio::kernels {

struct FlatFormula {
  static constexpr int kMostInputs = 48, kMostOutputs = 16, kMostAxes = 5,
                       kMostConstants = 48, kMostInstructions = 200,
                       kRegisters = 32;

  // Operands and result are registers, but the operand of kInput and kConstant
  // is a place in the list of those.
  struct Instruction {
    Function function;
    uint8_t operands[3];
    uint8_t result;
  };

  DType dtype;
  int64_t size;
  int num_axes, num_instructions, num_registers, num_outputs;
  // Innermost first, and merged where they can be.
  int64_t extents[kMostAxes];
  // Bit k says whether the input has axis k, or is broadcast along it.
  uint8_t axes_of_input[kMostInputs];
  double constants[kMostConstants];
  Instruction code[kMostInstructions];
  // The outputs are stored last, so that each may be any input of its size.
  uint8_t output_registers[kMostOutputs];

  // For the caller to fill in. An output that is not wanted is null.
  const void* inputs[kMostInputs];
  void* outputs[kMostOutputs];
};

// Null if it does not fit, has a function that only the host has, divides
// integers or raises them to a power, or applies a function beyond arithmetic
// to complex numbers.
std::unique_ptr<FlatFormula> Flatten(const Expression& expression, DType dtype,
                                     std::span<const Shape> inputs,
                                     const Shape& output,
                                     const std::vector<bool>& wanted);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_FORMULA_FLAT_H_
