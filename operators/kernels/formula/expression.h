// Elementwise expressions, such as `a, b -> a > 0 ? exp(a) * b : 0`.

#ifndef DOPPIO_OPERATORS_KERNELS_FORMULA_EXPRESSION_H_
#define DOPPIO_OPERATORS_KERNELS_FORMULA_EXPRESSION_H_

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/dtype.h"

namespace doppio::kernels {

// clang-format off
enum class Function : uint8_t {
  kInput, kConstant, kCopy, kMulAdd, kGelu,
  kSelect, kOr, kAnd, kEqual, kUnequal, kLess, kAtMost,
  kAdd, kSub, kMul, kDiv, kNeg, kNot,
  kConj, kAbs, kSign, kMin, kMax, kRelu, kFloor, kCeil, kRound, kFlush,
  kSqrt, kCbrt, kPow, kExp, kExpm1, kLog, kLog1p,
  kSin, kCos, kTan, kAsin, kAcos, kAtan, kSinh, kCosh, kTanh, kSigmoid, kErf,
  // Only the host has those from here on.
  kAtan2, kFmod, kCabs, kBitAnd, kBitOr, kBitXor, kBitNot, kShl, kShr,
};
// clang-format on

struct FunctionInfo {
  // The types that it takes besides float32 and float64, or with kNoReal in
  // place of them.
  enum Domain : uint8_t {
    kComplex = 1,
    kInteger = 2,
    kBool = 4,
    kAll = 7,
    kNoReal = 8,
  };

  bool Takes(DType dtype) const;

  std::string_view name;
  int arity = 0;
  unsigned domain = 0;
  // The derivative by each operand a and b, where the result is y.
  std::string_view slopes = {};
  float nanoseconds = 0.05F;  // For an element, roughly.
  // How tightly it binds as an operator, or 0 if it is written as a call.
  int precedence = 0;
};

// In the order of Function.
std::span<const FunctionInfo> Functions();
inline const FunctionInfo& InfoOf(Function function) {
  return Functions()[static_cast<int>(function)];
}

struct Term {
  std::span<const int> operands() const {
    return {slots.data(), static_cast<size_t>(InfoOf(function).arity)};
  }

  Function function = Function::kConstant;
  // Earlier terms; for an input, its number.
  std::array<int, 3> slots = {};
  double constant = 0;
};

// Terms are numbered, and equal ones are stored once. The inputs come first.
class Expression {
 public:
  static constexpr int kMostTerms = 4096;

  explicit Expression(int num_inputs = 0);
  // Throws, naming the place of the mistake.
  static Expression Parse(std::string_view text);
  std::string ToString() const;

  int Constant(double value);
  // Simplifies only where no result, NaN included, can change.
  int Apply(Function function, int a, int b = 0, int c = 0);
  // Copies in another expression, with these terms for its inputs.
  std::vector<int> Inline(const Expression& other, std::span<const int> inputs);

  // By term: whether one of `roots` needs it, looking no further than `leaves`.
  std::vector<bool> Needed(std::span<const int> roots,
                           std::span<const int> leaves = {}) const;
  // What `roots` need, as an expression whose inputs are the terms `leaves`.
  Expression Extract(std::span<const int> roots,
                     std::span<const int> leaves) const;

  bool Is(int term, double value) const {
    return terms_[term].function == Function::kConstant &&
           terms_[term].constant == value;
  }
  const Term& operator[](int term) const { return terms_[term]; }
  int size() const { return static_cast<int>(terms_.size()); }
  int num_inputs() const { return num_inputs_; }

  std::vector<int> results;

 private:
  int Intern(const Term& term);

  int num_inputs_;
  std::vector<Term> terms_;
};

// The gradient of one input, before it is summed over broadcast axes.
struct GradientExpression {
  Expression expression;  // It has no result if the gradient is zero.
  // What each of its inputs is, as a position in the list of the forward
  // expression's inputs, then its results, then their gradients.
  std::vector<int> sources;
};

// `arrives` says which results have a gradient.
GradientExpression GradientOf(const Expression& forward, int input,
                              const std::vector<bool>& arrives);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_FORMULA_EXPRESSION_H_
