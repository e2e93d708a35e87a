// cuDNN's convolutions. The descriptors need no GPU, so they are the real
// library's, which also says what size the output must have.

#include <cudnn.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "doppio/tests/cuda/emulator/machine.h"

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace doppio::emulator {
namespace {

constexpr size_t kWorkspaceBytes = 1000;
constexpr int kMostRank = 5;
using Ints = std::array<int, kMostRank>;

void Require(cudnnStatus_t status) {
  EMULATOR_REQUIRE(status == CUDNN_STATUS_SUCCESS);
}

struct Layout {
  Layout() = default;
  explicit Layout(cudnnTensorDescriptor_t tensor) {
    cudnnDataType_t type = {};
    Require(cudnnGetTensorNdDescriptor(tensor, kMostRank, &type, &rank,
                                       extents.data(), strides.data()));
    EMULATOR_REQUIRE(type == CUDNN_DATA_FLOAT && rank >= 4);
  }
  explicit Layout(cudnnFilterDescriptor_t filters) {
    cudnnDataType_t type = {};
    cudnnTensorFormat_t format = {};
    Require(cudnnGetFilterNdDescriptor(filters, kMostRank, &type, &format,
                                       &rank, extents.data()));
    EMULATOR_REQUIRE(type == CUDNN_DATA_FLOAT);
    // The real library knows how that format lies in memory.
    cudnnTensorDescriptor_t tensor = nullptr;
    Require(cudnnCreateTensorDescriptor(&tensor));
    Require(cudnnSetTensorNdDescriptorEx(tensor, format, type, rank,
                                         extents.data()));
    *this = Layout(tensor);
    Require(cudnnDestroyTensorDescriptor(tensor));
  }

  int64_t size() const { return int64_t{extents[0]} * strides[0]; }
  // Every position of an image or a filter.
  std::vector<Ints> Positions() const {
    std::vector<Ints> all(1);
    for (int axis = 2; axis < rank; ++axis) {
      for (Ints position : std::exchange(all, {})) {
        for (; position[axis] < extents[axis]; ++position[axis])
          all.push_back(position);
      }
    }
    return all;
  }
  // -1 outside the image.
  int64_t Offset(const Ints& position) const {
    int64_t offset = 0;
    for (int axis = 2; axis < rank; ++axis) {
      if (position[axis] < 0 || position[axis] >= extents[axis]) return -1;
      offset += position[axis] * strides[axis];
    }
    return offset;
  }

  int rank = 0;
  Ints extents = {}, strides = {};
};

struct Problem {
  Problem(cudnnTensorDescriptor_t input, cudnnFilterDescriptor_t filters,
          cudnnConvolutionDescriptor_t conv, cudnnTensorDescriptor_t output)
      : x(input), w(filters), y(output) {
    int axes = 0;
    cudnnConvolutionMode_t mode = {};
    cudnnDataType_t type = {};
    Require(cudnnGetConvolutionNdDescriptor(conv, kMostRank - 2, &axes,
                                            &pads[2], &strides[2],
                                            &dilations[2], &mode, &type));
    EMULATOR_REQUIRE(axes + 2 == x.rank && mode == CUDNN_CROSS_CORRELATION &&
                     type == CUDNN_DATA_FLOAT);
    Require(cudnnGetConvolutionGroupCount(conv, &groups));
    Require(cudnnGetConvolutionMathType(conv, &math));
    Ints expected = {};
    Require(cudnnGetConvolutionNdForwardOutputDim(conv, input, filters, x.rank,
                                                  expected.data()));
    EMULATOR_REQUIRE(
        std::equal(&expected[0], &expected[0] + x.rank, &y.extents[0]));
    EMULATOR_REQUIRE(w.extents[1] * groups == x.extents[1]);
  }

  // Calls visit(x, w, y) with the offsets of each term; x is -1 for padding.
  template <class Visit>
  void ForTerms(const Visit& visit) const {
    const std::vector<Ints> taps = w.Positions();
    for (const Ints& out : y.Positions()) {
      for (const Ints& tap : taps) {
        Ints in = {};
        for (int a = 2; a < x.rank; ++a)
          in[a] = out[a] * strides[a] + tap[a] * dilations[a] - pads[a];
        const int64_t at_x = x.Offset(in), at_w = w.Offset(tap),
                      at_y = y.Offset(out);
        for (int n = 0; n < x.extents[0]; ++n) {
          for (int k = 0; k < w.extents[0]; ++k) {
            const int first = k / (w.extents[0] / groups) * w.extents[1];
            for (int c = 0; c < w.extents[1]; ++c) {
              visit(at_x < 0
                        ? -1
                        : at_x + n * x.strides[0] + (first + c) * x.strides[1],
                    at_w + k * w.strides[0] + c * w.strides[1],
                    at_y + n * y.strides[0] + k * y.strides[1]);
            }
          }
        }
      }
    }
  }

  Layout x, w, y;
  Ints pads = {}, strides = {}, dilations = {};
  int groups = 0;
  cudnnMathType_t math = {};
};

enum class Pass { kForward, kInput, kFilters };

cudnnStatus_t Submit(cudnnHandle_t dnn, Pass pass, const Problem& p,
                     const void* alpha, const void* beta,
                     std::array<const void*, 3> xwy, void* workspace,
                     size_t bytes) {
  const auto data = [&](int i) {
    return static_cast<float*>(const_cast<void*>(xwy[i]));
  };
  float *x = data(0), *w = data(1), *y = data(2);
  EMULATOR_REQUIRE(*static_cast<const float*>(alpha) == 1 &&
                   *static_cast<const float*>(beta) == 0);
  EMULATOR_REQUIRE(IsOnDevice(x, 4 * p.x.size()) &&
                   IsOnDevice(w, 4 * p.w.size()) &&
                   IsOnDevice(y, 4 * p.y.size()));
  EMULATOR_REQUIRE(x != w && x != y && w != y);
  EMULATOR_REQUIRE(bytes >= kWorkspaceBytes && IsOnDevice(workspace, bytes));
  ++TheControls().convolutions;
  TheControls().tf32_calls += p.math != CUDNN_FMA_MATH;
  Enqueue(dnn->stream, [=] {
    std::fill_n(static_cast<char*>(workspace), bytes, '\xff');
    std::vector<double> sums((pass == Pass::kForward ? p.y
                              : pass == Pass::kInput ? p.x
                                                     : p.w)
                                 .size());
    p.ForTerms([&](int64_t i, int64_t j, int64_t k) {
      const float pixel = i < 0 || pass == Pass::kInput ? 0 : x[i];
      if (pass == Pass::kForward) sums[k] += pixel * w[j];
      if (pass == Pass::kFilters) sums[j] += pixel * y[k];
      if (pass == Pass::kInput && i >= 0) sums[i] += w[j] * y[k];
    });
    std::ranges::copy(sums, pass == Pass::kForward ? y
                            : pass == Pass::kInput ? x
                                                   : w);
  });
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t AskForWorkspace(int algorithm, size_t* bytes) {
  *bytes = kWorkspaceBytes;
  return TheControls().refused_algorithms >> algorithm & 1
             ? CUDNN_STATUS_NOT_SUPPORTED_LAYOUT
             : CUDNN_STATUS_SUCCESS;
}

}  // namespace

extern "C" {

cudnnStatus_t cudnnCreate(cudnnHandle_t* dnn) {
  *dnn = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}
cudnnStatus_t cudnnSetStream(cudnnHandle_t dnn, cudaStream_t stream) {
  dnn->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t, cudnnTensorDescriptor_t, cudnnFilterDescriptor_t,
    cudnnConvolutionDescriptor_t, cudnnTensorDescriptor_t,
    cudnnConvolutionFwdAlgo_t algorithm, size_t* bytes) {
  return AskForWorkspace(algorithm, bytes);
}
cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(
    cudnnHandle_t, cudnnFilterDescriptor_t, cudnnTensorDescriptor_t,
    cudnnConvolutionDescriptor_t, cudnnTensorDescriptor_t,
    cudnnConvolutionBwdDataAlgo_t algorithm, size_t* bytes) {
  return AskForWorkspace(algorithm, bytes);
}
cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t, cudnnTensorDescriptor_t, cudnnTensorDescriptor_t,
    cudnnConvolutionDescriptor_t, cudnnFilterDescriptor_t,
    cudnnConvolutionBwdFilterAlgo_t algorithm, size_t* bytes) {
  return AskForWorkspace(algorithm, bytes);
}

cudnnStatus_t cudnnConvolutionForward(
    cudnnHandle_t dnn, const void* alpha, cudnnTensorDescriptor_t input,
    const void* x, cudnnFilterDescriptor_t filters, const void* w,
    cudnnConvolutionDescriptor_t conv, cudnnConvolutionFwdAlgo_t,
    void* workspace, size_t bytes, const void* beta,
    cudnnTensorDescriptor_t output, void* y) {
  return Submit(dnn, Pass::kForward, {input, filters, conv, output}, alpha,
                beta, {x, w, y}, workspace, bytes);
}
cudnnStatus_t cudnnConvolutionBackwardData(
    cudnnHandle_t dnn, const void* alpha, cudnnFilterDescriptor_t filters,
    const void* w, cudnnTensorDescriptor_t output, const void* dy,
    cudnnConvolutionDescriptor_t conv, cudnnConvolutionBwdDataAlgo_t,
    void* workspace, size_t bytes, const void* beta,
    cudnnTensorDescriptor_t input, void* dx) {
  return Submit(dnn, Pass::kInput, {input, filters, conv, output}, alpha, beta,
                {dx, w, dy}, workspace, bytes);
}
cudnnStatus_t cudnnConvolutionBackwardFilter(
    cudnnHandle_t dnn, const void* alpha, cudnnTensorDescriptor_t input,
    const void* x, cudnnTensorDescriptor_t output, const void* dy,
    cudnnConvolutionDescriptor_t conv, cudnnConvolutionBwdFilterAlgo_t,
    void* workspace, size_t bytes, const void* beta,
    cudnnFilterDescriptor_t filters, void* dw) {
  return Submit(dnn, Pass::kFilters, {input, filters, conv, output}, alpha,
                beta, {x, dw, dy}, workspace, bytes);
}

}  // extern "C"
}  // namespace doppio::emulator
