// The axes, the buffers and the scalar expressions that compiled code is made
// of. statement.h puts them in order.

#ifndef DOPPIO_WORKSPACE_COMPILE_PROGRAM_H_
#define DOPPIO_WORKSPACE_COMPILE_PROGRAM_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "doppio/core/tensor.h"
#include "doppio/operators/kernels/formula/expression.h"
#include "doppio/workspace/compile/affine.h"

namespace doppio::codegen {

using kernels::Function;

// The C compiler chooses the width of a vector, up to this.
inline constexpr int kMostVectorBytes = 64;

// An element, or a vector of at most so many.
struct CType {
  auto operator<=>(const CType&) const = default;

  DType dtype = DType::kFloat32;
  int lanes = 1;
};

// Counts from 0 to `extent`, by `step` elements or vectors of the type.
struct Axis {
  int64_t extent;
  int64_t step = 1;
  CType vector = {};
  // Whether it is no counter, but the number of lanes that such a vector has.
  bool is_width = false;
  // Whether it is of a sum of products, and leaves out the steps whose first
  // factor is 0.
  bool skips_zeros = false;
};

struct Buffer {
  enum Kind { kInput, kOutput, kState, kConstant, kScratch };

  Kind kind;
  std::string name;  // Any text.
  TensorType type;
  // Of scratch memory: the number of loops and branches around its uses.
  int depth = 0;
  Tensor elements = {};  // Of a constant.
  bool is_uniform = false;
  bool is_packed = false;  // Whether it has been laid out for one loop.
  bool is_sparse = false;  // Whether many zeros are likely.
};

struct Term;
// Equal expressions have one address. Results never depend on their order.
using Expr = const Term*;

struct Term {
  enum Kind {
    kConstant,
    kIndex,  // `index` as a number.
    kLoad,  // buffer[index + row_stride * operands[0]], if there is an operand.
    kCast,
    kApply,  // `function` of the operands. Comparisons give bool.
    // Combines its operand over `axes` by `function`, lane by lane. It starts
    // from a second operand, if ChainSums has given it one.
    kReduce,
    kFold,  // Combines its operand's lanes by `function`.
  };

  bool DependsOn(int axis) const { return free_axes.contains(axis); }
  bool is_direct_load() const { return kind == kLoad && operands.empty(); }
  CType type() const { return {dtype, lanes}; }

  Kind kind;
  DType dtype;
  Function function = Function::kCopy;
  std::vector<Expr> operands = {};
  int64_t bits = 0;  // Of a constant: an integer, or the bits of a double.
  int buffer = -1;
  Affine index = {};
  int64_t row_stride = 0;
  std::vector<int> axes = {};

  // Program::Build works these out.
  std::set<int> free_axes = {};
  int lanes = 1;
};

// Whether C has such elements, and they are not too many. Finding the loops of
// a move takes 80 bytes for each.
bool HasCForm(const TensorType& type);

// That of a constant.
double NumberOf(Expr constant);

// All that `roots` are made of, each once and after its operands.
std::vector<Expr> TermsOf(const std::vector<Expr>& roots);

// How often each of those is a root or an operand.
std::map<Expr, int> CountUses(const std::vector<Expr>& roots);

// Owns what its methods return. For one thread at a time.
class Program {
 public:
  // An axis that would take only the value 0 is that number.
  Affine NewAxis(const Axis& axis);
  Affine WidthOf(CType vector);
  const Axis& axis(int number) const { return axes_[number]; }
  // The product of their extents.
  double Iterations(const std::vector<int>& axes) const;
  // The least and the greatest value, before any axis counts vectors.
  std::pair<int64_t, int64_t> RangeOf(const Affine& index) const;

  // These throw unless the type has a form in C.
  int AddBuffer(Buffer buffer);
  // Equal constants share a buffer, which keeps the first name.
  int AddConstant(const std::string& name, Tensor elements,
                  bool is_packed = false);
  const Buffer& buffer(int number) const { return buffers_[number]; }
  void ExpectZeros(int number) { buffers_[number].is_sparse = true; }
  int num_buffers() const { return static_cast<int>(buffers_.size()); }

  // The code that a function returns for this, from 1 on.
  int AddFailure(const std::string& message);
  const std::vector<std::string>& failures() const { return failures_; }

  // Simplifies it, where that changes no result.
  Expr Build(Term term);
  Expr Number(DType dtype, double number);
  Expr Integer(DType dtype, int64_t number);
  Expr Position(const Affine& index);  // An int32.
  Expr Load(int buffer, const Affine& index, Expr row = nullptr,
            int64_t row_stride = 0);
  Expr Cast(Expr x, DType to);
  Expr Apply(Function function, std::vector<Expr> operands);
  // The function is kAdd, kMul, kMin or kMax.
  Expr Reduce(Function function, std::vector<int> axes, Expr body);
  Expr Sum(const Index& over, Expr body) {
    return Reduce(Function::kAdd, AxesOf(over), body);
  }
  // The result of such a reduction over nothing.
  Expr Identity(Function function, DType dtype);
  // As the operator Formula computes them, in the type of the first input.
  std::vector<Expr> Formula(const kernels::Expression& expression,
                            const std::vector<Expr>& inputs);
  Expr Formula(std::string_view text, const std::vector<Expr>& inputs);

  // Builds them anew, from the leaves up, with change(term) for each term.
  using Change = std::function<Expr(Expr)>;
  std::vector<Expr> Rewrite(std::vector<Expr> roots, const Change& change);
  // An axis of a reduction gives way to the axes of what takes its place.
  Change Substituting(const Substitution& substitution);
  Expr Substitute(Expr x, const Substitution& substitution) {
    return Rewrite({x}, Substituting(substitution))[0];
  }

 private:
  struct Order {
    bool operator()(const Term& a, const Term& b) const;
  };

  Expr Element(const Tensor& tensor, int64_t i);
  Expr Simplified(const Term& term);  // Null if it stays as it is.
  Expr SimplifiedCast(Expr x, DType to);

  std::deque<Axis> axes_;
  std::map<CType, Affine> widths_;
  std::deque<Buffer> buffers_;
  std::multimap<size_t, int> constants_;  // By hash.
  std::vector<std::string> failures_;
  std::set<Term, Order> terms_;
};

}  // namespace doppio::codegen

#endif  // DOPPIO_WORKSPACE_COMPILE_PROGRAM_H_
