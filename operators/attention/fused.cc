// What passes turn spelled-out attention into. The inputs are read, and the
// result is written, through the transposes that surrounded it.

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "doppio/core/operator.h"
#include "doppio/core/parallel.h"
#include "doppio/operators/kernels/attention.h"

namespace doppio::attention {
namespace {

using kernels::AttentionPlan;
using kernels::MatrixStack;

struct FusedAttention {
  enum Input { kQ, kK, kV, kResult, kScores, kScale, kBias, kOperands };

  std::vector<int64_t> q_axes, k_axes, v_axes, y_axes;
  std::optional<double> gain;
  bool causal = false, aligns_ends = false;
  std::string formula;
  std::shared_ptr<const kernels::Expression> parsed;
  AttentionPlan plan;

  void Describe(Schema& s) {
    s.Doc("softmax(formula(scale Q K', operands...) + bias) V")
        .Input("Q")
        .Input("K", "Each of its matrices serves as many of Q's in a row.")
        .Input("V", "Likewise.")
        .Input("result", "Y before its transpose.", kShapeOnly)
        .Input("scores",
               "What the bias and operands broadcast to, if the result's batch "
               "does not say.",
               kShapeOnly | kOptional)
        .Input("scale", "", kOptional)
        .Input("bias", "", kOptional)
        .Input("operands", "", kOptional | kVariadic)
        .Output("Y")
        .Arg("q_axes", &q_axes, "As for a Transpose, or none.")
        .Arg("k_axes", &k_axes, "Likewise.")
        .Arg("v_axes", &v_axes, "Likewise.")
        .Arg("y_axes", &y_axes, "Likewise.")
        .Arg("gain", &gain,
             "A factor of the scale, by default as in Attention.")
        .Arg("causal", &causal, "Likewise.")
        .Arg("aligns_ends", &aligns_ends, "Whether its `align` is at the end.")
        .Arg("formula", &formula, "May be empty.")
        .Arg("undefined", &plan.undefined,
             {"nan", "zero if hidden", "zero weights"},
             "What becomes of a query whose softmax is NaN.")
        .NoGradient("it arises after differentiation")
        .Internal();
  }

  void ParseArguments() {
    if (formula.empty()) return;
    parsed = std::make_shared<kernels::Expression>(
        kernels::Expression::Parse(formula));
  }

  void Prepare(Shapes& s) {
    const Shape y = kernels::Permuted(s.input(kResult), y_axes);
    s.SetOutput(0, y);
    std::vector<int64_t> back(y_axes.size());
    for (int i = 0; i < std::ssize(y_axes); ++i) back[y_axes[i]] = i;
    plan.y = MatrixStack(y, back);
    plan.q = MatrixStack(s.input(kQ), q_axes);
    const auto shared = [&](const MatrixStack& stack) {
      return stack.Repeated(plan.q.count() /
                            std::max<int64_t>(stack.count(), 1));
    };
    plan.k = shared(MatrixStack(s.input(kK), k_axes));
    plan.v = shared(MatrixStack(s.input(kV), v_axes));
    s.SetMultiplyAdds(plan.multiply_adds());
    if (!gain) gain = 1 / std::sqrt(std::max<int64_t>(plan.q.cols(), 1));
    if (causal) plan.causal = aligns_ends ? plan.keys() - plan.queries() : 0;
    const auto broadcasting = [&](int i) {
      return MatrixStack::Broadcasting(
          s.input(i), s.has_input(kScores)
                          ? s.input(kScores)
                          : s.input(kResult).With(-1, plan.keys()));
    };
    if (s.has_input(kBias)) {
      plan.bias = broadcasting(kBias);
      plan.bias_kind = s.dtype(kBias) == DType::kBool
                           ? AttentionPlan::Bias::kBool
                           : AttentionPlan::Bias::kAdded;
    }
    if (!parsed || !s.will_run()) return;
    std::vector<bool> varies = {true};
    for (int i = kOperands; i < s.num_inputs(); ++i) {
      varies.push_back(s.input(i).size() != 1);
      plan.operands.emplace_back();
      if (varies.back()) plan.operands.back() = broadcasting(i);
    }
    plan.formula = kernels::FormulaProgram::ForBlocks(s.context(), *parsed,
                                                      s.type(), varies);
  }

  template <class T>
  void Run(const Context& ctx, In<T> q, In<T> k, In<T> v, AnyIn /*result*/,
           AnyIn /*scores*/, In<T> scale, AnyIn bias, Each<In<T>> operands,
           Out<T> y) const {
    kernels::AttentionInputs<T> in = {
        q.data(), k.data(), v.data(),
        T(scale.present() ? *gain * scale[0] : *gain), bias.raw()};
    for (int i = 0; i < std::ssize(plan.operands); ++i)
      in.operands[i] = operands[i].data();
    kernels::Attend(ctx, plan, in, y.data());
  }
};

// Y = X cos + Concat(-X[split:], X[:split]) sin, along the last axis.
struct RotateHalves {
  std::vector<int64_t> axes;
  MatrixStack x_rows, cos_rows, sin_rows;
  int64_t split = 0;

  void Describe(Schema& s) {
    s.Doc("Rotary position embeddings.")
        .Input("X")
        .Input("cos", "It broadcasts to Y, but not along the last axis.")
        .Input("sin", "Likewise.")
        .Input("first", "X[:split]", kShapeOnly)
        .Output("Y")
        .Arg("axes", &axes, "A Transpose of X that keeps the last, or none.")
        .NoGradient("it arises after differentiation")
        .Internal();
  }

  void Prepare(Shapes& s) {
    const Shape y = kernels::Permuted(s.input(0), axes);
    s.SetOutput(0, y);
    x_rows = MatrixStack(s.input(0), axes);
    cos_rows = MatrixStack::Broadcasting(s.input(1), y);
    sin_rows = MatrixStack::Broadcasting(s.input(2), y);
    split = s.input(3)[-1];
  }

  template <class T>
  static void Turn(const T* x, const T* other, T sign, const T* cos,
                   const T* sin, int64_t count, T* y) {
#pragma omp simd
    for (int64_t j = 0; j < count; ++j)
      y[j] = x[j] * cos[j] + sign * other[j] * sin[j];
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, In<T> cos, In<T> sin, AnyIn /*first*/,
           Out<T> y) const {
    if (y.size() == 0) return;
    const int64_t rows = x_rows.rows(), n = x_rows.cols(), rest = n - split;
    ParallelFor(
        ctx, x_rows.count(), 0.4 * rows * n, [&](int64_t head, int64_t end) {
          for (; head < end; ++head) {
            const auto from = x_rows.At(x.data(), head),
                       c = cos_rows.At(cos.data(), head),
                       s = sin_rows.At(sin.data(), head);
            for (int64_t i = 0; i < rows; ++i) {
              const T* const row = &from(i, 0);
              T* const to = &y[(head * rows + i) * n];
              Turn<T>(row, row + split, -1, &c(i, 0), &s(i, 0), rest, to);
              Turn<T>(row + rest, row, 1, &c(i, 0) + rest, &s(i, 0) + rest,
                      split, to + rest);
            }
          }
        });
  }
};

}  // namespace

void RegisterFusedAttention(Registry& r) {
  r.AddReal<FusedAttention>("FusedAttention");
  r.AddReal<RotateHalves>("RotateHalves");
}

}  // namespace doppio::attention
