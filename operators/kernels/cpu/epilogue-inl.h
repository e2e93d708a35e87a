// An Epilogue on vectors.

#if defined(DOPPIO_OPERATORS_KERNELS_CPU_EPILOGUE_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_OPERATORS_KERNELS_CPU_EPILOGUE_INL_H_
#undef DOPPIO_OPERATORS_KERNELS_CPU_EPILOGUE_INL_H_
#else
#define DOPPIO_OPERATORS_KERNELS_CPU_EPILOGUE_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

#include "doppio/operators/kernels/channels.h"
#include "doppio/operators/kernels/cpu/gemm_pack-inl.h"
#include "doppio/operators/kernels/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::image {

namespace hn = hwy::HWY_NAMESPACE;
using gemm::FirstLanes;
using gemm::kLanes;
using gemm::Tag;
using gemm::Vector;

// As many lanes as there are of the `left` elements.
template <class T>
HWY_INLINE FirstLanes<T> LanesOf(int64_t left) {
  return FirstLanes<T>(std::min<int64_t>(left, kLanes<T>));
}

// The epilogue for one vector of channels. It leaves all activations but relu
// to ApplyActivation: their code is too long to repeat in every tile.
template <class T>
class LaneEpilogue {
 public:
  HWY_INLINE LaneEpilogue(const Epilogue<T>& e, int64_t channel,
                          const FirstLanes<T>& lanes)
      : LaneEpilogue(
            e, e.scale ? lanes.Load(e.scale + channel) : hn::Set(Tag<T>(), 1),
            e.bias ? lanes.Load(e.bias + channel) : hn::Zero(Tag<T>())) {}
  HWY_INLINE LaneEpilogue(const Epilogue<T>& e, Vector<T> scale, Vector<T> bias)
      : scale_(scale),
        bias_(bias),
        residual_(e.residual),
        relu_(e.activation == Activation::kRelu) {}

  HWY_INLINE Vector<T> Affine(Vector<T> v) const {
    return hn::MulAdd(v, scale_, bias_);
  }

  HWY_INLINE void Store(Vector<T> v, const FirstLanes<T>& lanes, T* y,
                        int64_t at) const {
    v = Affine(v);
    if (residual_) v = hn::Add(v, lanes.Load(residual_ + at));
    if (relu_) v = vmath::Relu(Tag<T>(), v);
    lanes.Store(v, y + at);
  }

 private:
  Vector<T> scale_, bias_;
  const T* residual_;
  bool relu_;
};

// Applies the activation in place, unless it is relu.
template <class T>
HWY_NOINLINE void ApplyActivation(Activation activation, const Matrix<T>& y) {
  if (activation < Activation::kTanh) return;
  if (activation == Activation::kFormula) {
    return ApplyInPlace(*activation.formula, y.data, y.rows, y.cols * sizeof(T),
                        y.row_stride * sizeof(T));
  }
  for (int64_t i = 0; i < y.rows; ++i) {
    for (int64_t j = 0; j < y.cols; j += kLanes<T>) {
      const FirstLanes<T> lanes = LanesOf<T>(y.cols - j);
      const Vector<T> v = lanes.Load(&y(i, j));
      lanes.Store(activation == Activation::kTanh ? vmath::Tanh(Tag<T>(), v)
                                                  : vmath::Sigmoid(Tag<T>(), v),
                  &y(i, j));
    }
  }
}

}  // namespace doppio::kernels::HWY_NAMESPACE::image
HWY_AFTER_NAMESPACE();

#endif  // DOPPIO_OPERATORS_KERNELS_CPU_EPILOGUE_INL_H_
