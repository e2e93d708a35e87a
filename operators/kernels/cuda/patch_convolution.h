// Convolution as products with the image's patches, for what cuDNN does not
// take. Images have their channels last.

#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_PATCH_CONVOLUTION_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_PATCH_CONVOLUTION_H_

#include <algorithm>

#include "doppio/operators/kernels/convolution.h"
#include "doppio/operators/kernels/cuda/bodies/images.h"
#include "doppio/operators/kernels/cuda/queue.h"
#include "doppio/operators/kernels/gemm.h"

namespace doppio::kernels::cuda {

// Nothing in the convolution may be empty. A batch of products has one for each
// group.
template <class T>
class PatchConvolution {
 public:
  PatchConvolution(Queue& queue, const Convolution& conv)
      : queue_(queue),
        conv_(conv),
        depth_(conv.depth()),
        filters_(conv.group_filters()),
        columns_(depth_ * conv.groups),
        block_(
            std::clamp<int64_t>(kMostElements / columns_, 1, conv.positions())),
        patches_(&queue, block_ * columns_) {}

  void Convolve(const T* x, const T* w, T* y) const {
    InBlocks([&](int64_t first, int64_t rows) {
      TakePatches(x, first, rows);
      Multiply(
          {Patches<const T>(rows), Filters(w).t(), Outputs(y, first, rows)},
          {conv_.groups, depth_, filters_ * depth_, filters_});
    });
  }

  void InputGradient(const T* dy, const T* w, T* dx) const {
    const Window& window = conv_.window;
    queue_.Zero(dx,
                window.batch * window.inputs() * window.channels * sizeof(T));
    InBlocks([&](int64_t first, int64_t rows) {
      Multiply({Outputs(dy, first, rows), Filters(w), Patches<T>(rows)},
               {conv_.groups, filters_, filters_ * depth_, depth_});
      const int64_t begin = Reach(first, false) * window.channels,
                    end = Reach(first + rows - 1, true) * window.channels;
      queue_.ForEach(end - begin, AddPatches<T>{Filtering(conv_), first, rows,
                                                begin, patches_.data(), dx});
    });
  }

  void FilterGradient(const T* x, const T* dy, T* dw) const {
    InBlocks([&](int64_t first, int64_t rows) {
      TakePatches(x, first, rows);
      Multiply({Outputs(dy, first, rows).t(), Patches<const T>(rows),
                Filters(dw), 1, first > 0 ? T(1) : T(0)},
               {conv_.groups, filters_, depth_, filters_ * depth_});
    });
  }

 private:
  static constexpr int64_t kMostElements = 16 << 20;  // Of patches at a time.

  // Calls body(first, count) for each block of output positions.
  template <class Body>
  void InBlocks(const Body& body) const {
    for (int64_t first = 0; first < conv_.positions(); first += block_)
      body(first, std::min(block_, conv_.positions() - first));
  }

  // These three are the first group's.
  template <class U>
  Matrix<U> Patches(int64_t rows) const {
    return {patches_.data(), rows, depth_, columns_};
  }
  template <class U>
  Matrix<U> Filters(U* w) const {
    return {w, filters_, depth_};
  }
  template <class U>
  Matrix<U> Outputs(U* y, int64_t first, int64_t rows) const {
    return {y + first * conv_.filters, rows, filters_, conv_.filters};
  }

  void TakePatches(const T* x, int64_t first, int64_t rows) const {
    queue_.ForEach(rows * columns_, PatchElement<T>{Filtering(conv_), first, x,
                                                    patches_.data()});
  }
  void Multiply(const Product<T>& first, const Batch& batch) const {
    queue_.family<ProductKernels<T>>().BatchGemm(first, batch);
  }

  // No output from this one on reads an input position before the result. Or,
  // for `end`, none up to this one reads the result or a later one.
  int64_t Reach(int64_t output, bool end) const {
    const Window& window = conv_.window;
    const WindowAxis& outer = *std::find_if(
        window.axes.begin(), window.axes.end() - 1,
        [](const WindowAxis& axis) { return axis.in > 1 || axis.out > 1; });
    const int64_t o =
        output % window.outputs() / (window.outputs() / outer.out);
    const int64_t at =
        end ? outer.Source(o, outer.kernel - 1) + 1 : outer.Source(o, 0);
    return output / window.outputs() * window.inputs() +
           std::clamp<int64_t>(at, 0, outer.in) * (window.inputs() / outer.in);
  }

  Queue& queue_;
  const Convolution& conv_;
  const int64_t depth_, filters_;  // Of one group.
  const int64_t columns_, block_;  // Of the patches.
  const DeviceScratch<T> patches_;
};

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_PATCH_CONVOLUTION_H_
