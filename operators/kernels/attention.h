// Attention that never lays out all its scores, on the CPU, in float or double:
//
//   Y = softmax(formula(scale Q K', operands...) + bias) V
//
// Its memory grows only in proportion to the number of keys.

#ifndef DOPPIO_OPERATORS_KERNELS_ATTENTION_H_
#define DOPPIO_OPERATORS_KERNELS_ATTENTION_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "doppio/core/context.h"
#include "doppio/operators/kernels/formula/program.h"
#include "doppio/operators/kernels/matrix_stack.h"

namespace doppio::kernels {

struct AttentionPlan {
  static constexpr int kMostOperands = 7;

  enum class Bias {
    kNone,
    kAdded,
    kBool,       // False adds -inf.
    kOnlyHides,  // Anything but -inf adds 0.
  };
  // What becomes of a query whose softmax is NaN.
  enum class Undefined {
    kNaN,
    kZeroIfHidden,  // It gives zeros if the bias hides every key.
    kZeroWeights,
  };

  int64_t queries() const { return q.rows(); }
  int64_t keys() const { return k.rows(); }
  double multiply_adds() const {
    return static_cast<double>(q.count()) * queries() * keys() *
           (q.cols() + v.cols());
  }

  // Each has a matrix for every head of every sequence.
  MatrixStack q, k, v, y, bias;
  Bias bias_kind = Bias::kNone;
  Undefined undefined = Undefined::kNaN;
  // If given, the bias is -inf wherever key > query + *causal.
  std::optional<int64_t> causal;
  // Made by ForBlocks, of the scores and then the operands. An operand with no
  // stack is one number.
  std::optional<FormulaProgram> formula;
  std::vector<std::optional<MatrixStack>> operands;
};

template <class T>
struct AttentionInputs {
  const T *q, *k, *v;
  T scale;
  const void* bias = nullptr;
  const T* operands[AttentionPlan::kMostOperands] = {};
};

// `weights` and `scores` may be null. They are row-major, and the scores are
// scale Q K'. Asking for either needs a unit stride in K and in V.
template <class T>
void Attend(const Context& ctx, const AttentionPlan& plan,
            const AttentionInputs<T>& in, T* y, T* weights = nullptr,
            T* scores = nullptr);

// Each is laid out like its input, and may be null.
template <class T>
struct AttentionGradients {
  T *q, *k, *v;
  int64_t k_size, v_size;
};

// For a plan with no formula, whose matrices are row-major. Each run of `group`
// heads reads keys and values that no other head does.
template <class T>
void AttendBackward(const Context& ctx, const AttentionPlan& plan,
                    int64_t group, const AttentionInputs<T>& in, const T* dy,
                    const AttentionGradients<T>& gradients);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_ATTENTION_H_
