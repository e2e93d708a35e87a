// Evaluates an expression over broadcast tensors, a block at a time, so that
// its temporaries never leave the L1 cache and each tensor is passed once.

#ifndef DOPPIO_OPERATORS_KERNELS_FORMULA_PROGRAM_H_
#define DOPPIO_OPERATORS_KERNELS_FORMULA_PROGRAM_H_

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "doppio/core/context.h"
#include "doppio/core/shape.h"
#include "doppio/core/view.h"
#include "doppio/operators/kernels/activation.h"
#include "doppio/operators/kernels/dispatch.h"
#include "doppio/operators/kernels/formula/flat.h"
#include "doppio/operators/kernels/formula/loops.h"

namespace doppio::kernels {

class FormulaProgram;

namespace cpu {
void Evaluate(const Context& ctx, const FormulaProgram& program,
              Each<AnyIn> inputs, Each<AnyOut> outputs);
}  // namespace cpu

class FormulaProgram {
 public:
  FormulaProgram() = default;
  // `wanted` says which results to write. Throws if a function or a constant
  // does not suit the type.
  FormulaProgram(const Context& ctx, const Expression& expression, DType dtype,
                 std::span<const Shape> inputs, const Shape& output,
                 const std::vector<bool>& wanted);

  // A program with one result, for other CPU kernels to run on blocks of their
  // own. `varies` says which inputs are blocks; the others are one number each.
  // By default there is one input, which varies.
  static constexpr int kMostTermsForBlocks = 96;
  static FormulaProgram ForBlocks(const Context& ctx,
                                  const Expression& expression, DType dtype,
                                  const std::vector<bool>& varies = {true});
  // Runs such a program on the calling thread. `result` may be an input.
  void RunOn(const void* const* inputs, void* result, int64_t count) const;

  // Whether the input has been read for good when the output is written.
  bool MayShare(int input, int output) const {
    return last_read_[input] <= written_[output];
  }
  bool may_fail() const { return may_fail_; }
  // False if it was made for an accelerator that cannot run it.
  bool has_kernel() const { return has_kernel_; }
  // Only a program for an accelerator has it.
  const FlatFormula& flat() const { return *flat_; }

 private:
  friend class FormulaCompiler;
  friend void cpu::Evaluate(const Context&, const FormulaProgram&, Each<AnyIn>,
                            Each<AnyOut>);
  friend void ApplyInPlace(const FormulaProgram&, void*, int64_t, int64_t,
                           int64_t);
  class Machine;

  struct Instruction {
    Loop loop;
    std::array<int, 3> operands;
    int result;
    int padding = 0;  // The bytes of the loop's vector, less 1.
  };
  struct Axis {
    int64_t extent, stride;
  };
  // An input or output, and the register that stands for it.
  struct Binding {
    int port, reg;
    // In `axes_`: innermost first, and merged where they can be.
    int first_axis = 0, num_axes = 0;
    // If the input is a short row that repeats, its length. It is then laid out
    // once, over this register and the next.
    int64_t period = 0;
  };
  struct Constant {
    alignas(double) std::array<char, kWidestVector> bytes;
    int reg;
  };

  // `memory` has room for a Machine.
  void RunBlocks(Each<AnyIn> inputs, Each<AnyOut> outputs, int64_t first,
                 int64_t last, char* memory) const;
  FormulaBlock Fetch(const Binding& input, const char* data, int64_t begin,
                     int64_t count, char* buffer) const;

  int64_t size_ = 0, element_bytes_ = 1, block_size_ = 1;
  int num_registers_ = 0;
  double nanoseconds_ = 0;  // For an element.
  bool may_fail_ = false, has_kernel_ = true;
  std::shared_ptr<const FlatFormula> flat_;
  std::vector<Constant> constants_;
  std::vector<Binding> scalars_, arrays_, outputs_;
  std::vector<Axis> axes_;
  // What depends on scalars alone is computed once, before the body.
  std::vector<Instruction> prelude_, body_;
  std::vector<int> hoisted_;  // The registers that the prelude leaves.
  // Positions in the body.
  std::vector<int> last_read_, written_;
};

class FormulaKernels {
 public:
  virtual ~FormulaKernels() = default;
  virtual void Evaluate(const FormulaProgram& program, Each<AnyIn> inputs,
                        Each<AnyOut> outputs) = 0;
};

// `program` must have been made for this device, and have a kernel there.
inline void Evaluate(const Context& ctx, const FormulaProgram& program,
                     Each<AnyIn> inputs, Each<AnyOut> outputs) {
  Dispatch(ctx, cpu::Evaluate, &FormulaKernels::Evaluate, program, inputs,
           outputs);
}

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_FORMULA_PROGRAM_H_
