// Writes statements in terms of whole tensors.

#ifndef DOPPIO_WORKSPACE_COMPILE_EMITTER_H_
#define DOPPIO_WORKSPACE_COMPILE_EMITTER_H_

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/workspace/compile/statement.h"

namespace doppio::codegen {

// A row-major tensor within a buffer. The default is none.
struct Operand {
  explicit operator bool() const { return buffer >= 0; }
  DType dtype() const { return type.dtype; }
  const Shape& shape() const { return type.shape; }
  int64_t size() const { return type.shape.size(); }

  // The same elements in another shape.
  Operand As(const Shape& shape) const {
    return {buffer, {dtype(), shape}, offset};
  }
  Operand Flat() const { return As({size()}); }
  // What is at that position of the first axes.
  Operand Part(const Index& leading) const;
  // The place in the buffer. The tensor broadcasts, as in NumPy.
  Affine At(const Index& index) const;

  int buffer = -1;
  TensorType type = {};
  Affine offset = {};
};

// Appends to a block. A copy appends to the same one.
class Emitter {
 public:
  Emitter(Program& program, Block& block) : p(program), block_(&block) {}

  // For a block within the statement that this appends next.
  Emitter Within(Block& block) const;

  Operand Whole(int buffer) const { return {buffer, p.buffer(buffer).type}; }
  Operand Constant(const std::string& name, Tensor elements) const;
  // Scratch memory, which is named after `name` and then `role`.
  Operand Temporary(std::string_view role, const TensorType& type) const;

  // New axes that run over all positions.
  Index Over(const Shape& shape) const;
  Affine Over(int64_t extent) const { return p.NewAxis({extent}); }

  Expr Read(const Operand& x, const Index& at) const {
    return p.Load(x.buffer, x.At(at));
  }
  // These loop over the axes of `at`, or of `loops`. They cast the value to the
  // target's type.
  void Write(const Operand& y, const Index& at, Expr value) const;
  void Write(const Index& loops, std::vector<Store> stores) const;
  void Fill(const Operand& y, Expr value) const;
  void Copy(const Operand& x, const Operand& y) const;
  // A new temporary with the value.
  Operand Compute(std::string_view role, const Shape& shape, const Index& at,
                  Expr value) const;
  // Gives all the targets the values that all the sources had before.
  void CopyAtOnce(const std::vector<Operand>& sources,
                  const std::vector<Operand>& targets) const;

  // The function returns if the condition holds anywhere.
  void FailIf(const Index& loops, Expr condition, std::string_view cause) const;

  // Calls `body` once, to write what runs in order for each position.
  using Body = std::function<void(const Emitter& inside, const Index& at)>;
  void ForEach(const Shape& shape, const Body& body) const;
  void Call(std::string routine, CType type,
            std::vector<CallArgument> arguments) const;
  CallArgument Count(int64_t n) const { return {.number = p.Position(n)}; }
  void Append(Statement statement) const;

  Program& p;
  // Of the net's operator: its first output, its type, and its place for
  // messages.
  std::string name, origin, place;

 private:
  Block* block_;
  int depth_ = 0;
};

}  // namespace doppio::codegen

#endif  // DOPPIO_WORKSPACE_COMPILE_EMITTER_H_
