#include "doppio/operators/kernels/formula/flat.h"

#include <algorithm>
#include <bit>

namespace doppio::kernels {
namespace {

using enum Function;

bool PlanAxes(std::span<const Shape> inputs, const Shape& output,
              FlatFormula& flat) {
  uint64_t before = 0;
  for (int axis = -1; axis >= -output.rank(); --axis) {
    if (output[axis] == 1) continue;
    uint64_t varying = 0;  // A bit for each input that has this axis.
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (axis >= -inputs[i].rank() && inputs[i][axis] != 1)
        varying |= uint64_t{1} << i;
    }
    if (flat.num_axes == 0 || varying != before) {
      if (flat.num_axes == FlatFormula::kMostAxes) return false;
      for (size_t i = 0; i < inputs.size(); ++i)
        flat.axes_of_input[i] |= (varying >> i & 1) << flat.num_axes;
      flat.extents[flat.num_axes++] = 1;
    }
    flat.extents[flat.num_axes - 1] *= output[axis];
    before = varying;
  }
  return true;
}

class Writer {
 public:
  Writer(const Expression& expression, FlatFormula& flat)
      : expression_(expression),
        flat_(flat),
        uses_(expression.size()),
        registers_(expression.size(), -1) {}

  bool Write(const std::vector<bool>& wanted) {
    const std::vector<int>& results = expression_.results;
    for (size_t k = 0; k < results.size(); ++k) uses_[results[k]] += wanted[k];
    for (int term = expression_.size(); term-- > 0;) {
      if (uses_[term] == 0) continue;
      for (const int operand : expression_[term].operands()) ++uses_[operand];
    }
    for (int term = 0; term < expression_.size(); ++term) {
      const bool computed = !expression_[term].operands().empty();
      if (uses_[term] > 0 && computed && !Emit(term)) return false;
    }
    for (size_t k = 0; k < results.size(); ++k) {
      if (!wanted[k]) continue;
      if (!Emit(results[k])) return false;
      flat_.output_registers[k] = registers_[results[k]];
    }
    flat_.num_outputs = static_cast<int>(results.size());
    return true;
  }

 private:
  bool Supports(Function function) const {
    if (function >= kAtan2) return false;
    if (IsComplex(flat_.dtype)) return function < kSqrt;
    return IsFloat(flat_.dtype) || (function != kDiv && function != kPow);
  }

  // Inputs and constants are loaded when they are first needed.
  bool Emit(int index) {
    if (registers_[index] >= 0) return true;
    const Term& term = expression_[index];
    FlatFormula::Instruction instruction = {term.function, {}, 0};
    for (int k = 0; const int operand : term.operands()) {
      if (!Emit(operand)) return false;
      std::fill(instruction.operands + k++, std::end(instruction.operands),
                registers_[operand]);
    }
    for (const int operand : term.operands()) {
      if (--uses_[operand] == 0) taken_ &= ~(1U << registers_[operand]);
    }
    if (term.function == kInput) instruction.operands[0] = term.slots[0];
    if (term.function == kConstant) {
      if (constants_ == FlatFormula::kMostConstants) return false;
      flat_.constants[constants_] = term.constant;
      instruction.operands[0] = constants_++;
    }
    const int free = std::countr_one(taken_);
    if (free == FlatFormula::kRegisters || !Supports(term.function) ||
        flat_.num_instructions == FlatFormula::kMostInstructions) {
      return false;
    }
    taken_ |= 1U << free;
    flat_.num_registers = std::max(flat_.num_registers, free + 1);
    instruction.result = registers_[index] = free;
    flat_.code[flat_.num_instructions++] = instruction;
    return true;
  }

  const Expression& expression_;
  FlatFormula& flat_;
  std::vector<int> uses_, registers_;  // By term.
  uint32_t taken_ = 0;
  int constants_ = 0;
};

}  // namespace

std::unique_ptr<FlatFormula> Flatten(const Expression& expression, DType dtype,
                                     std::span<const Shape> inputs,
                                     const Shape& output,
                                     const std::vector<bool>& wanted) {
  auto flat = std::make_unique<FlatFormula>();
  flat->dtype = dtype;
  flat->size = output.size();
  const bool fits = inputs.size() <= FlatFormula::kMostInputs &&
                    expression.results.size() <= FlatFormula::kMostOutputs &&
                    (flat->size == 0 || PlanAxes(inputs, output, *flat)) &&
                    Writer(expression, *flat).Write(wanted);
  return fits ? std::move(flat) : nullptr;
}

}  // namespace doppio::kernels
