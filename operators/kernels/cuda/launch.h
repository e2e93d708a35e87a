// Starts a body on the GPU.

#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_LAUNCH_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_LAUNCH_H_

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdint>

#include "doppio/core/shape.h"
#include "doppio/operators/kernels/cuda/bodies/portable.h"

namespace doppio::kernels::cuda {

// Every device gives a block 48 KiB by default, of which a Team takes 2.
inline constexpr int64_t kMostSharedBytes = 40 << 10;

struct Geometry {
  // Enough to fill any GPU. With more items, each block or thread takes
  // several.
  static constexpr int64_t kMostBlocks = 65535;

  // A thread for each item, of which there is at least one.
  static Geometry ForThreads(int64_t items) {
    const int64_t threads = ThreadsFor(items);
    return {std::min(CeilDiv(items, threads), kMostBlocks), threads, 0};
  }
  // A block for each item, which has `width` pieces of work at a time.
  static Geometry ForTeams(int64_t items, int64_t width, int64_t shared_bytes) {
    return {std::min(items, kMostBlocks), ThreadsFor(width), shared_bytes};
  }
  static int64_t ThreadsFor(int64_t width) {
    constexpr int64_t kWarp = 32;
    return RoundUp(std::clamp<int64_t>(width, 1, kMostThreads), kWarp);
  }

  int64_t blocks, threads, shared_bytes;
};

// kernels.cu defines it, for the bodies in launch_list.h.
template <class Body>
cudaError_t LaunchBody(cudaStream_t stream, const Geometry& geometry,
                       int64_t items, const Body& body);

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_LAUNCH_H_
