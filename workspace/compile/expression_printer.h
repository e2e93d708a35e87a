#ifndef DOPPIO_WORKSPACE_COMPILE_EXPRESSION_PRINTER_H_
#define DOPPIO_WORKSPACE_COMPILE_EXPRESSION_PRINTER_H_

#include <functional>
#include <map>
#include <string>

#include "doppio/workspace/compile/program.h"
#include "doppio/workspace/compile/routines.h"

namespace doppio::codegen {

// What the buffers and the counters of the open loops are called.
struct Scope {
  // "64 * k0 + i0 + 3"
  std::string IndexText(const Affine& index) const;
  // "w + 64 * k0"
  std::string Address(int buffer, const Affine& index) const;

  const Program& program;
  std::function<std::string(int buffer)> name_of;
  std::map<int, std::string> counters = {};
};

// A C expression, and how tightly it binds.
struct CText {
  enum Precedence { kLoose, kSum, kProduct, kUnary, kAtom };

  // In parentheses, if it binds less tightly than that.
  std::string Within(Precedence context) const {
    return precedence < context ? '(' + text + ')' : text;
  }

  std::string text;
  Precedence precedence = kAtom;
};

// Spells one term at a time. A bool that has lanes is a mask.
class ExpressionPrinter {
 public:
  // `operand` spells the operands of a term. The first two must outlive it.
  ExpressionPrinter(const Scope& scope, Routines& routines,
                    std::function<CText(Expr)> operand)
      : scope_(scope), routines_(routines), operand_(std::move(operand)) {}

  // For any term but a reduction.
  CText Spell(Expr term) const;
  // The type of a variable for it.
  std::string TypeOf(Expr term) const;
  // An operand as a value of the type, which may have more lanes.
  CText As(Expr x, CType type) const;
  // The statement that gives the place of a load this value.
  std::string Assignment(Expr target, Expr value) const;

 private:
  CType VectorOf(Expr term) const;
  int64_t LaneStride(Expr load) const;
  std::string IndexOf(Expr load) const;
  CText Loaded(Expr load, CType type) const;
  CText Converted(Expr cast) const;
  CText Mask(Expr x, CType type) const;
  CText Logic(Expr term) const;
  CText Applied(Expr term) const;
  CText Called(std::string_view routine, CType type,
               const std::vector<Expr>& arguments) const;

  const Scope& scope_;
  Routines& routines_;
  std::function<CText(Expr)> operand_;
};

}  // namespace doppio::codegen

#endif  // DOPPIO_WORKSPACE_COMPILE_EXPRESSION_PRINTER_H_
