#include "doppio/operators/kernels/formula/program.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/launch.h"

namespace doppio::kernels {
namespace {

constexpr int64_t kVaries = -1;

template <int kBytes>
void RepeatElement(const char* element, int64_t count, char* to) {
  char held[kBytes];
  std::memcpy(held, element, kBytes);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(to + i * kBytes, held, kBytes);
}

[[gnu::always_inline]] inline void Repeat(const char* element,
                                          int64_t element_bytes, int64_t count,
                                          char* to) {
  switch (element_bytes) {  // clang-format off
    case 1: return RepeatElement<1>(element, count, to);
    case 4: return RepeatElement<4>(element, count, to);
    case 8: return RepeatElement<8>(element, count, to);
    default: return RepeatElement<16>(element, count, to);
  }  // clang-format on
}

// A call of memcpy would take several times as long for a short row, which two
// moves that may overlap cover.
template <int kMove = 4>
[[gnu::always_inline]] inline void CopyRow(const char* from, int64_t bytes,
                                           char* to) {
  if constexpr (kMove <= 32) {
    if (bytes > 2 * kMove) return CopyRow<2 * kMove>(from, bytes, to);
    if (bytes >= kMove) {
      std::memcpy(to, from, kMove);
      std::memcpy(to + bytes - kMove, from + bytes - kMove, kMove);
      return;
    }
  }
  std::memcpy(to, from, bytes);
}

[[gnu::always_inline]] inline FormulaBlock Uniform(const char* element,
                                                   int64_t element_bytes,
                                                   char* buffer) {
  switch (element_bytes) {  // clang-format off
    case 1: RepeatElement<1>(element, kWidestVector, buffer); break;
    case 4: RepeatElement<4>(element, kWidestVector / 4, buffer); break;
    case 8: RepeatElement<8>(element, kWidestVector / 8, buffer); break;
    default: RepeatElement<16>(element, kWidestVector / 16, buffer);
  }  // clang-format on
  return {buffer, 0};
}

// Moves a block into its buffer, and fills the last vector up with zeros: stale
// bits could be subnormal numbers, which are slow.
void Pad(FormulaBlock& block, int64_t bytes, char* buffer) {
  if (block.mask != kVaries) return;
  if (block.data != buffer) std::memcpy(buffer, block.data, bytes);
  std::memset(buffer + bytes, 0, RoundUp(bytes, kWidestVector) - bytes);
  block.data = buffer;
}

}  // namespace

// The input's elements for `count` outputs from `begin` on: where they lie, if
// they are in a row, and otherwise gathered into the buffer.
FormulaBlock FormulaProgram::Fetch(const Binding& input, const char* data,
                                   int64_t begin, int64_t count,
                                   char* buffer) const {
  const Axis* const axes = axes_.data() + input.first_axis;
  const size_t outermost = input.num_axes - 1;
  int64_t index[Shape::kMaxRank];
  int64_t at = 0;
  for (size_t k = 0; k <= outermost; ++k) {
    index[k] = k == outermost ? begin : begin % axes[k].extent;
    if (k < outermost) begin /= axes[k].extent;
    at += index[k] * axes[k].stride;
  }
  if (index[0] + count <= axes[0].extent) {
    if (axes[0].stride == 0)
      return Uniform(data + at * element_bytes_, element_bytes_, buffer);
    return {const_cast<char*>(data) + at * element_bytes_, kVaries};
  }
  for (char* to = buffer;;) {
    const int64_t run = std::min(count, axes[0].extent - index[0]);
    if (axes[0].stride == 0) {
      Repeat(data + at * element_bytes_, element_bytes_, run, to);
    } else {
      CopyRow(data + at * element_bytes_, run * element_bytes_, to);
    }
    to += run * element_bytes_;
    count -= run;
    if (count == 0) return {buffer, kVaries};
    at -= index[0] * axes[0].stride;
    index[0] = 0;
    size_t k = 1;
    for (; ++index[k] == axes[k].extent; ++k) {
      at -= (index[k] - 1) * axes[k].stride;
      index[k] = 0;
    }
    at += axes[k].stride;
  }
}

// The registers of one thread's run.
class FormulaProgram::Machine {
 public:
  // Room for any program made by ForBlocks, with blocks of a few vectors.
  static constexpr int64_t kStackBytes = 16 << 10;

  // `memory` has room for each register's block, and then for a FormulaBlock
  // for each. `element_of` gives the address of an input that is one number.
  template <class ElementOf>
  [[gnu::always_inline]] Machine(const FormulaProgram& program,
                                 int64_t block_bytes, char* memory,
                                 const ElementOf& element_of)
      : memory_(memory),
        block_bytes_(block_bytes),
        registers_(
            reinterpret_cast<FormulaBlock*>(buffer(program.num_registers_))) {
    const int64_t element_bytes = program.element_bytes_;
    for (int reg = 0; reg < program.num_registers_; ++reg)
      registers_[reg] = {buffer(reg), kVaries};
    for (const Constant& constant : program.constants_)
      registers_[constant.reg] = {const_cast<char*>(constant.bytes.data()), 0};
    for (const Binding& scalar : program.scalars_) {
      registers_[scalar.reg] =
          Uniform(static_cast<const char*>(element_of(scalar.port)),
                  element_bytes, buffer(scalar.reg));
    }
    Execute(program.prelude_, element_bytes, true);
    for (const int reg : program.hoisted_)
      registers_[reg] = Uniform(buffer(reg), element_bytes, buffer(reg));
  }

  // The longest block with which the program fits kStackBytes.
  static int64_t BlockOnStack(const FormulaProgram& program) {
    const int64_t each =
        kStackBytes / program.num_registers_ - sizeof(FormulaBlock);
    return std::min<int64_t>(each / kWidestVector, 32) * kWidestVector;
  }

  char* buffer(int reg) const { return memory_ + reg * block_bytes_; }
  FormulaBlock& operator[](int reg) const { return registers_[reg]; }

  // Where all operands are buffers, the loops may take whole vectors.
  void Execute(const std::vector<Instruction>& code, int64_t bytes,
               bool in_buffers) const {
    for (const auto& [loop, operands, result, padding] : code) {
      loop(registers_[operands[0]], registers_[operands[1]],
           registers_[operands[2]], registers_[result].data,
           in_buffers ? (bytes + padding) & ~int64_t{padding} : bytes);
    }
  }

 private:
  char* memory_;
  int64_t block_bytes_;
  FormulaBlock* registers_;
};

void FormulaProgram::RunBlocks(Each<AnyIn> inputs, Each<AnyOut> outputs,
                               int64_t first, int64_t last,
                               char* memory) const {
  const Machine registers(*this, block_size_ * element_bytes_, memory,
                          [&](int port) { return inputs[port].raw(); });
  const auto buffer = [&](int reg) { return registers.buffer(reg); };
  const auto data_of = [&](const Binding& input) {
    return static_cast<const char*>(inputs[input.port].raw());
  };
  for (const Binding& array : arrays_) {
    if (array.period > 0)
      Fetch(array, data_of(array), 0, block_size_ + array.period,
            buffer(array.reg));
  }
  for (int64_t begin = first; begin < last; begin += block_size_) {
    const int64_t count = std::min(block_size_, last - begin),
                  bytes = count * element_bytes_;
    const int64_t offset = begin * element_bytes_;
    for (const Binding& array : arrays_) {
      FormulaBlock& block = registers[array.reg];
      if (array.num_axes == 1) {  // It is not broadcast.
        block.data = const_cast<char*>(data_of(array)) + offset;
      } else if (array.period > 0) {
        block.data = buffer(array.reg) + begin % array.period * element_bytes_;
      } else {
        block = Fetch(array, data_of(array), begin, count, buffer(array.reg));
      }
    }
    const auto place = [&](const Binding& output) {
      return static_cast<char*>(outputs[output.port].raw()) + offset;
    };
    // Each instruction on part of a vector waits for the last one's store. Many
    // of those take longer than copying the operands.
    const bool pads = bytes % kWidestVector != 0 && bytes < 8 * kWidestVector &&
                      body_.size() > 3 * (arrays_.size() + outputs_.size());
    for (const Binding& output : outputs_)
      registers[output.reg].data = pads ? buffer(output.reg) : place(output);
    if (pads) {
      for (const Binding& array : arrays_) {
        if (array.period == 0)
          Pad(registers[array.reg], bytes, buffer(array.reg));
      }
    }
    registers.Execute(body_, bytes, pads);
    if (!pads) continue;
    for (const Binding& output : outputs_)
      std::memcpy(place(output), buffer(output.reg), bytes);
  }
}

void FormulaProgram::RunOn(const void* const* inputs, void* result,
                           int64_t count) const {
  alignas(kWidestVector) char memory[Machine::kStackBytes];
  const int64_t block = Machine::BlockOnStack(*this),
                bytes = count * element_bytes_;
  const Machine registers(*this, block, memory,
                          [&](int port) { return inputs[port]; });
  for (int64_t at = 0; at < bytes; at += block) {
    for (const Binding& array : arrays_) {
      registers[array.reg].data =
          static_cast<char*>(const_cast<void*>(inputs[array.port])) + at;
    }
    registers[outputs_[0].reg].data = static_cast<char*>(result) + at;
    registers.Execute(body_, std::min(block, bytes - at), false);
  }
}

void ApplyInPlace(const FormulaProgram& formula, void* data, int64_t rows,
                  int64_t row_bytes, int64_t stride) {
  using Machine = FormulaProgram::Machine;
  if (row_bytes == 0) return;
  if (stride == row_bytes) row_bytes *= std::exchange(rows, 1);
  alignas(kWidestVector) char memory[Machine::kStackBytes];
  const int64_t block = Machine::BlockOnStack(formula);
  const Machine registers(formula, block, memory, [&](int) { return data; });
  const int output = formula.outputs_[0].reg;
  const auto apply = [&](char* x, int64_t bytes) {
    for (const auto& array : formula.arrays_) registers[array.reg].data = x;
    registers[output].data = x;
    registers.Execute(formula.body_, bytes, false);
  };
  // Each instruction is a call, so short rows are gathered if there are many.
  const int64_t together = formula.body_.size() > 2 ? block / row_bytes : 0;
  char* const gathered = registers.buffer(output);
  for (int64_t i = 0; i < rows;) {
    char* const row = static_cast<char*>(data) + i * stride;
    const int64_t count = std::max<int64_t>(std::min(together, rows - i), 1);
    i += count;
    if (count == 1) {
      for (int64_t at = 0; at < row_bytes; at += block)
        apply(row + at, std::min(block, row_bytes - at));
      continue;
    }
    for (int64_t k = 0; k < count; ++k)
      std::memcpy(gathered + k * row_bytes, row + k * stride, row_bytes);
    apply(gathered, count * row_bytes);
    for (int64_t k = 0; k < count; ++k)
      std::memcpy(row + k * stride, gathered + k * row_bytes, row_bytes);
  }
}

void cpu::Evaluate(const Context& ctx, const FormulaProgram& program,
                   Each<AnyIn> inputs, Each<AnyOut> outputs) {
  const int64_t size = program.size_, block = program.block_size_;
  if (size == 0) return;
  const Launch launch(ctx);
  const int64_t bytes =
      program.num_registers_ * (block * program.element_bytes_ +
                                static_cast<int64_t>(sizeof(FormulaBlock)));
  // Asking for scratch memory takes as long as a short formula.
  constexpr int64_t kOnStack = 2048;
  if (size <= block && bytes <= kOnStack) {
    alignas(kWidestVector) char memory[kOnStack];
    return program.RunBlocks(inputs, outputs, 0, size, memory);
  }
  ParallelFor(ctx, CeilDiv(size, block), program.nanoseconds_ * block,
              [&](int64_t first, int64_t last) {
                const Scratch<char> memory(bytes);
                program.RunBlocks(inputs, outputs, first * block,
                                  std::min(size, last * block), memory.data());
              });
}

}  // namespace doppio::kernels
