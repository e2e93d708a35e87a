// Pooling is not cuDNN's, because in MaxPool the elements that tie share the
// gradient, and padding may differ between the ends of an axis.

#include "doppio/operators/kernels/cuda/bodies/images.h"

#include "doppio/operators/kernels/channels.h"
#include "doppio/operators/kernels/convolution.h"
#include "doppio/operators/kernels/cuda/cudnn_convolution.h"
#include "doppio/operators/kernels/cuda/patch_convolution.h"
#include "doppio/operators/kernels/matrix_parts.h"
#include "doppio/operators/kernels/pool.h"

namespace doppio::kernels::cuda {
namespace {

int64_t InputSize(const Window& window) {
  return window.batch * window.inputs() * window.channels;
}

int64_t OutputSize(const Window& window) {
  return window.batch * window.outputs() * window.channels;
}

template <class T>
class Images final : public ChannelKernels<T>,
                     public ConvolutionKernels<T>,
                     public PoolKernels<T> {
 public:
  explicit Images(Queue& queue) : queue_(queue) {}

  void SwapLastAxes(int64_t count, int64_t rows, int64_t cols, const T* from,
                    T* to) override {
    queue_.family<MatrixPartKernels<T>>().Adjoint({count, rows, cols}, from,
                                                  to);
  }

  void ApplyEpilogue(int64_t outer, int64_t channels, int64_t inner,
                     const Epilogue<T>& epilogue, const T* x, T* y) override {
    queue_.ForEach(outer * channels * inner,
                   FinishElement<T>{channels, inner, epilogue, x, y});
  }

  void Convolve(const Convolution& conv, const T* x, const T* w,
                const T* /*packed*/, const Epilogue<T>& epilogue,
                T* y) override {
    const int64_t size = conv.positions() * conv.filters;
    const bool aside = epilogue.residual == y;
    const DeviceScratch<T> own(&queue_, aside ? size : 0);
    T* const sums = aside ? own.data() : y;
    if (IsEmpty(conv)) {
      queue_.Zero(sums, size * sizeof(T));
    } else if (!ByCudnn(CudnnConvolve, conv, x, w, sums)) {
      FallBack(conv).Convolve(x, w, sums);
    }
    if (epilogue.scale || epilogue.bias || epilogue.residual ||
        epilogue.activation != Activation::kNone) {
      ApplyEpilogue(conv.positions(), conv.filters, 1, epilogue, sums, y);
    }
  }

  void InputGradient(const Convolution& conv, const T* dy, const T* w,
                     T* dx) override {
    if (IsEmpty(conv))
      return queue_.Zero(dx, InputSize(conv.window) * sizeof(T));
    if (!ByCudnn(CudnnInputGradient, conv, dy, w, dx))
      FallBack(conv).InputGradient(dy, w, dx);
  }

  void FilterGradient(const Convolution& conv, const T* x, const T* dy,
                      T* dw) override {
    const int64_t size = conv.filters * conv.depth();
    if (IsEmpty(conv)) return queue_.Zero(dw, size * sizeof(T));
    if constexpr (kHasCudnn) {
      if (SuitsCudnn(conv)) {
        const DeviceScratch<T> swapped(&queue_, conv.taps_first ? 0 : size);
        if (CudnnFilterGradient(queue_, conv, x, dy,
                                conv.taps_first ? dw : swapped.data())) {
          if (conv.taps_first) return;
          return SwapLastAxes(conv.filters, conv.window.taps(),
                              conv.group_channels(), swapped.data(), dw);
        }
      }
    }
    FallBack(conv).FilterGradient(x, dy, dw);
  }

  void ImagePatches(const Convolution& conv, const T* x, T* y) override {
    queue_.ForEach(conv.positions() * conv.window.taps() * conv.window.channels,
                   PatchElement<T>{Filtering(conv), 0, x, y});
  }

  void MaxPool(const Window& window, const T* x, T* y) override {
    PoolWindows(window, Pooling::kMax, nullptr, nullptr, x, y);
  }
  void MeanAtMaxima(const Window& window, const T* x, const T* y, const T* v,
                    T* means) override {
    PoolWindows(window, Pooling::kAtMaxima, x, y, v, means);
    queue_.ForEach(OutputSize(window),
                   DivideAmongMaxima<T>{Sliding(window), x, y, means, means});
  }
  void AveragePool(const Window& window, bool count_padding, const T* x,
                   T* y) override {
    PoolWindows(window, Average(count_padding), nullptr, nullptr, x, y);
  }
  void MaxPoolGradient(const Window& window, const T* x, const T* y,
                       const T* dy, T* dx) override {
    const DeviceScratch<T> shares(&queue_, OutputSize(window));
    queue_.ForEach(
        OutputSize(window),
        DivideAmongMaxima<T>{Sliding(window), x, y, dy, shares.data()});
    queue_.ForEach(InputSize(window),
                   UnpoolElement<T>{Sliding(window), Pooling::kAtMaxima, x, y,
                                    shares.data(), dx});
  }
  void AveragePoolGradient(const Window& window, bool count_padding,
                           const T* dy, T* dx) override {
    queue_.ForEach(InputSize(window),
                   UnpoolElement<T>{Sliding(window), Average(count_padding),
                                    nullptr, nullptr, dy, dx});
  }

 private:
  // cuDNN has few algorithms for float64 with the channels last.
  static constexpr bool kHasCudnn = std::is_same_v<T, float>;

  static Pooling Average(bool count_padding) {
    return count_padding ? Pooling::kAverageWithPadding : Pooling::kAverage;
  }

  void PoolWindows(const Window& window, Pooling form, const T* x, const T* y,
                   const T* v, T* result) {
    queue_.ForEach(OutputSize(window),
                   PoolWindow<T>{Sliding(window), form, x, y, v, result});
  }

  // An image may be empty but for its padding.
  static bool IsEmpty(const Convolution& conv) {
    return conv.multiply_adds() == 0 || conv.window.inputs() == 0;
  }

  PatchConvolution<T> FallBack(const Convolution& conv) {
    queue_.ReportFallback(!kHasCudnn ? "cuDNN is used only for float32"
                          : !SuitsCudnn(conv)
                              ? "cuDNN cannot take this padding or size"
                              : "cuDNN has no deterministic algorithm for it");
    return {queue_, conv};
  }

  // For the two passes that read W.
  bool ByCudnn(decltype(CudnnConvolve)& pass, const Convolution& conv,
               const T* from, const T* w, T* to) {
    if constexpr (kHasCudnn) {
      if (!SuitsCudnn(conv)) return false;
      if (conv.taps_first) return pass(queue_, conv, from, w, to);
      const DeviceScratch<T> swapped(&queue_, conv.filters * conv.depth());
      SwapLastAxes(conv.filters, conv.group_channels(), conv.window.taps(), w,
                   swapped.data());
      return pass(queue_, conv, from, swapped.data(), to);
    }
    return false;
  }

  Queue& queue_;
};

template <class T>
void AddImages(Queue& queue) {
  queue.Set<ChannelKernels<T>, ConvolutionKernels<T>, PoolKernels<T>>(
      std::make_shared<Images<T>>(queue));
}

}  // namespace

void AddImageKernels(Queue& queue) {
  AddImages<float>(queue);
  AddImages<double>(queue);
}

}  // namespace doppio::kernels::cuda
