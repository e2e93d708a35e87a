// The primitives that every operator is lowered to, and that are printed.

#ifndef DOPPIO_WORKSPACE_COMPILE_STATEMENT_H_
#define DOPPIO_WORKSPACE_COMPILE_STATEMENT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "doppio/workspace/compile/program.h"

namespace doppio::codegen {

// target = value, or target = combine(target, value). Without a target, the
// function returns `failure` if the value is true.
struct Store {
  Expr target;  // A load.
  Expr value;
  Function combine = Function::kCopy;
  int failure = 0;
};

// What a routine is given: a number, or a pointer into a buffer.
struct CallArgument {
  int buffer = -1;
  Affine index = {};
  bool is_written = false;
  Expr number = nullptr;
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  enum Kind {
    // Loops over `axes` around `stores`, whose values are all computed before
    // the first is stored. Each loop counts upwards, but they may be nested in
    // any order.
    kNest,
    kGroup,   // The nests that one has been cut into, in `body`.
    kLoop,    // Runs `body` for each value of its one axis.
    kWhile,   // Runs `body` for as long as `condition` holds.
    kBranch,  // Runs `body` if `condition` holds, and else `otherwise`.
    kCall,    // Of a routine (routines.h).
  };

  // The targets and the values of its stores.
  std::vector<Expr> roots() const;
  // The values of its stores and the rows of their targets, or its condition.
  std::vector<Expr> computed() const;
  // All that those are made of.
  std::vector<Expr> terms() const;
  // Those of that kind among them.
  std::vector<Expr> terms(Term::Kind kind) const;

  Kind kind = kNest;
  std::vector<std::string> operators = {};  // The net's that it comes from.
  std::vector<int> axes = {};
  std::vector<Store> stores = {};
  Expr condition = nullptr;
  Block body = {}, otherwise = {};
  std::string routine = {};
  CType routine_type = {};
  std::vector<CallArgument> arguments = {};
};

// A use of a buffer.
struct Access {
  int buffer;
  bool writes;
  // Null if it may reach any element.
  const Affine* index = nullptr;
};

// With those of the statements within it. They point into the program.
std::vector<Access> AccessesOf(const Statement& statement);
bool MayFail(const Statement& statement);

void Rewrite(Program& program, Statement& nest, const Program::Change& change);
// An axis of the nest gives way to the axes of what takes its place.
void Substitute(Program& program, Statement& nest,
                const Substitution& substitution);

}  // namespace doppio::codegen

#endif  // DOPPIO_WORKSPACE_COMPILE_STATEMENT_H_
