#include "doppio/operators/kernels/cuda/cudnn_convolution.h"

#include <algorithm>
#include <array>
#include <initializer_list>

namespace doppio::kernels::cuda {
namespace {

constexpr float kOne = 1, kZero = 0;

// cuDNN lists the batch, the channels and then the image's axes, however they
// lie in memory.
using Extents = std::array<int, 5>;

void SetImages(cudnnTensorDescriptor_t descriptor, int rank,
               const Extents& extents) {
  Extents strides = {0, 1};
  strides[0] = extents[1];
  for (int i = rank - 1; i >= 2; --i) {
    strides[i] = strides[0];
    strides[0] *= extents[i];
  }
  DOPPIO_CALL(cudnnSetTensorNdDescriptor, descriptor, CUDNN_DATA_FLOAT, rank,
              extents.data(), strides.data());
}

const Handles::Dnn& Describe(Queue& queue, const Convolution& conv) {
  const Window& window = conv.window;
  const WindowAxis& depth = window.axes[0];
  const bool flat = depth.in == 1 && depth.out == 1 && depth.kernel == 1;
  const int axes = flat ? 2 : 3;
  Extents x = {Narrow(window.batch), Narrow(window.channels)};
  Extents y = {x[0], Narrow(conv.filters)};
  Extents w = {y[1], Narrow(conv.group_channels())};
  std::array<int, 3> pads = {}, strides = {}, dilations = {};
  for (int i = 0; i < axes; ++i) {
    const WindowAxis& axis = window.axes[i + flat];
    x[2 + i] = Narrow(axis.in);
    y[2 + i] = Narrow(axis.out);
    w[2 + i] = Narrow(axis.kernel);
    pads[i] = Narrow(axis.pad);
    strides[i] = Narrow(axis.stride);
    dilations[i] = Narrow(axis.dilation);
  }
  const Handles::Dnn& dnn = queue.handles().Cudnn();
  SetImages(dnn.x, 2 + axes, x);
  SetImages(dnn.y, 2 + axes, y);
  DOPPIO_CALL(cudnnSetFilterNdDescriptor, dnn.w, CUDNN_DATA_FLOAT,
              CUDNN_TENSOR_NHWC, 2 + axes, w.data());
  DOPPIO_CALL(cudnnSetConvolutionNdDescriptor, dnn.conv, axes, pads.data(),
              strides.data(), dilations.data(), CUDNN_CROSS_CORRELATION,
              CUDNN_DATA_FLOAT);
  DOPPIO_CALL(cudnnSetConvolutionGroupCount, dnn.conv, Narrow(conv.groups));
  // cuDNN's default is TF32.
  DOPPIO_CALL(cudnnSetConvolutionMathType, dnn.conv,
              queue.allows_tf32() ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH);
  return dnn;
}

// Queues the first algorithm that cuDNN takes. `size` asks for the workspace of
// one, and `run` takes that.
template <class Algorithm, class Size, class Run>
bool TryEach(Queue& queue, const char* name,
             std::initializer_list<Algorithm> algorithms, const Size& size,
             const Run& run) {
  constexpr size_t kMostWorkspace = size_t{1} << 30;
  for (const Algorithm algorithm : algorithms) {
    size_t bytes = 0;
    cudnnStatus_t status = size(algorithm, &bytes);
    if (status == CUDNN_STATUS_SUCCESS) {
      if (bytes > kMostWorkspace) continue;
      const DeviceScratch<char> workspace(&queue, static_cast<int64_t>(bytes));
      status = run(algorithm, workspace.data(), bytes);
    }
    if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) continue;
    Check(status, name);
    return true;
  }
  return false;
}

}  // namespace

bool SuitsCudnn(const Convolution& conv) {
  const Window& window = conv.window;
  const auto plain = [](const WindowAxis& a) {
    const int64_t reach = (a.kernel - 1) * a.dilation + 1,
                  padded = a.in + 2 * a.pad;
    return a.in > 0 && a.pad >= 0 && a.pad < reach && reach <= padded &&
           std::max({padded, a.stride, a.dilation}) <= kMostInt / 2 &&
           a.out == (padded - reach) / a.stride + 1;
  };
  return conv.multiply_adds() > 0 && std::ranges::all_of(window.axes, plain) &&
         std::max({window.batch * window.inputs() * window.channels,
                   conv.positions() * conv.filters,
                   conv.filters * conv.depth()}) <= kMostInt;
}

// The algorithms below are deterministic. Those by FFT are too, but would
// spread one NaN over a whole image.

bool CudnnConvolve(Queue& queue, const Convolution& conv, const float* x,
                   const float* w, float* y) {
  const Handles::Dnn& d = Describe(queue, conv);
  const auto size = [&](auto algorithm, size_t* bytes) {
    return cudnnGetConvolutionForwardWorkspaceSize(d.handle, d.x, d.w, d.conv,
                                                   d.y, algorithm, bytes);
  };
  const auto run = [&](auto algorithm, void* workspace, size_t bytes) {
    return cudnnConvolutionForward(d.handle, &kOne, d.x, x, d.w, w, d.conv,
                                   algorithm, workspace, bytes, &kZero, d.y, y);
  };
  return TryEach(
      queue, "the convolution",
      {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
       CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM,
       CUDNN_CONVOLUTION_FWD_ALGO_GEMM, CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD,
       CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED},
      size, run);
}

bool CudnnInputGradient(Queue& queue, const Convolution& conv, const float* dy,
                        const float* w, float* dx) {
  const Handles::Dnn& d = Describe(queue, conv);
  const auto size = [&](auto algorithm, size_t* bytes) {
    return cudnnGetConvolutionBackwardDataWorkspaceSize(
        d.handle, d.w, d.y, d.conv, d.x, algorithm, bytes);
  };
  const auto run = [&](auto algorithm, void* workspace, size_t bytes) {
    return cudnnConvolutionBackwardData(d.handle, &kOne, d.w, w, d.y, dy,
                                        d.conv, algorithm, workspace, bytes,
                                        &kZero, d.x, dx);
  };
  return TryEach(queue, "the gradient of the input",
                 {CUDNN_CONVOLUTION_BWD_DATA_ALGO_1,
                  CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD,
                  CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD_NONFUSED},
                 size, run);
}

bool CudnnFilterGradient(Queue& queue, const Convolution& conv, const float* x,
                         const float* dy, float* dw) {
  const Handles::Dnn& d = Describe(queue, conv);
  const auto size = [&](auto algorithm, size_t* bytes) {
    return cudnnGetConvolutionBackwardFilterWorkspaceSize(
        d.handle, d.x, d.y, d.conv, d.w, algorithm, bytes);
  };
  const auto run = [&](auto algorithm, void* workspace, size_t bytes) {
    return cudnnConvolutionBackwardFilter(d.handle, &kOne, d.x, x, d.y, dy,
                                          d.conv, algorithm, workspace, bytes,
                                          &kZero, d.w, dw);
  };
  return TryEach(queue, "the gradient of the filters",
                 {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1,
                  CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED},
                 size, run);
}

}  // namespace doppio::kernels::cuda
