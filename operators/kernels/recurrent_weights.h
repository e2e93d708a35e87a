// A recurrent layer's weights, as the right sides of its products.

#ifndef DOPPIO_OPERATORS_KERNELS_RECURRENT_WEIGHTS_H_
#define DOPPIO_OPERATORS_KERNELS_RECURRENT_WEIGHTS_H_

#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/step_product.h"

namespace doppio::kernels {

// Weights [directions, rows, cols]. The rows of a direction before `split` are
// its part 0, and any others its part 1. Each part has a product of its own.
struct GateLayout {
  int64_t size() const { return directions * rows * cols; }

  template <class T>
  Matrix<const T> Part(const T* weights, int64_t d, int part) const {
    const Matrix<const T> m{weights + (d * rows + part * split) * cols,
                            part == 0 ? split : rows - split, cols};
    return transposed ? m.t() : m;
  }

  // In elements: where a part begins when it is packed, and where all end.
  template <class T>
  int64_t PackedOffset(int64_t d, int part) const {
    const auto size_of = [&](int64_t height) {
      return transposed ? cols * WholeLines<T>(height)
                        : height * WholeLines<T>(cols);
    };
    return (d + part) * size_of(split) + d * size_of(rows - split);
  }
  template <class T>
  int64_t PackedEnd() const {
    return PackedOffset<T>(directions, 0);
  }

  template <class T>
  void Pack(const Context& ctx, const T* weights, T* packed) const {
    for (int64_t d = 0; d < directions; ++d) {
      for (const int part : {0, 1}) {
        PackPanels(ctx, Part(weights, d, part),
                   packed + PackedOffset<T>(d, part));
      }
    }
  }

  int64_t directions, rows, cols, split;
  bool transposed;
};

template <class T>
struct GateWeights {
  const T* data;
  const T* packed;  // What GateLayout::Pack made of them, or null.
};

// The weights during one run. Only for local variables.
template <class T>
class GateProducts {
 public:
  // Packs them if they are not yet, unless they serve only a few `rows`.
  GateProducts(const Context& ctx, const GateLayout& layout,
               GateWeights<T> weights, int64_t rows)
      : layout_(layout),
        weights_(weights),
        room_(NeedsPacking(rows) ? layout.PackedEnd<T>() : 0) {
    if (!NeedsPacking(rows)) return;
    layout.Pack(ctx, weights.data, room_.data());
    weights_.packed = room_.data();
  }

  // Computes `p`, with a part of direction d as its B.
  void Multiply(const Context& ctx, int64_t d, int part,
                StepProduct<T> p) const {
    p.b = layout_.Part(weights_.data, d, part);
    p.packed = weights_.packed != nullptr;
    if (!p.packed) {
      return Gemm<T>(ctx, {p.a, p.b, p.c, /*alpha=*/1, p.beta, p.bias});
    }
    p.b.data = weights_.packed + layout_.PackedOffset<T>(d, part);
    MultiplyStep(ctx, p);
  }

 private:
  bool NeedsPacking(int64_t rows) const {
    constexpr int64_t kFewRows = 4;
    return !weights_.packed && rows > kFewRows && layout_.size() > 0;
  }

  GateLayout layout_;
  GateWeights<T> weights_;
  Scratch<T> room_;
};

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_RECURRENT_WEIGHTS_H_
