// Starts a body on the GPU.

#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_LAUNCH_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_LAUNCH_H_

#include <cuda_runtime_api.h>

#include <algorithm>
#include <bit>
#include <cstdint>

#include "doppio/core/shape.h"
#include "doppio/operators/kernels/cuda/bodies/team.h"

namespace doppio::kernels::cuda {

// For one team. From compute capability 8.0 a block may have 99 KiB, which
// leaves room for the partials of 256 threads.
inline constexpr int64_t kMostSharedBytes = 96 << 10;
// A block gets this much without asking.
inline constexpr int64_t kUsualSharedBytes = 48 << 10;

struct Geometry {
  // Enough to fill any GPU. With more items, each team or thread takes several.
  static constexpr int64_t kMostBlocks = 65535;

  // A thread for each item, of which there is at least one.
  static Geometry ForThreads(int64_t items, int most_threads) {
    const int64_t threads =
        RoundUp(std::min<int64_t>(items, most_threads), kWarp);
    return {std::min(CeilDiv(items, threads), kMostBlocks), 1,
            static_cast<int>(threads), 0};
  }

  // A team for each item, which has `width` pieces of work at a time. Teams no
  // larger than a warp share their blocks.
  static Geometry ForTeams(int64_t items, int64_t width, int64_t shared_bytes,
                           int most_threads) {
    constexpr int64_t kThreadsOfSharedBlock = 128, kWidestElement = 16;
    width = std::clamp<int64_t>(width, 1, most_threads);
    const auto size = static_cast<int64_t>(
        width > kWarp ? RoundUp(width, kWarp) : std::bit_ceil<uint64_t>(width));
    const int64_t bytes = RoundUp(shared_bytes, kWidestElement) +
                          RoundUp(size * 8, kWidestElement);
    const int64_t room = size > kWarp
                             ? 1
                             : std::min({kThreadsOfSharedBlock / size,
                                         kUsualSharedBytes / bytes, items});
    const int64_t teams = std::max<int64_t>(room, 1);
    return {std::min(CeilDiv(items, teams), kMostBlocks),
            static_cast<int>(teams), static_cast<int>(size),
            static_cast<int>(bytes)};
  }

  int64_t blocks;
  int teams;      // In a block.
  int team_size;  // In threads.
  // A team's shared memory, which ends with its partials.
  int team_bytes;
};

// kernels.cu defines it, for the bodies in launch_list.h.
template <class Body>
cudaError_t LaunchBody(cudaStream_t stream, const Geometry& geometry,
                       int64_t items, const Body& body);

// CUB's radix sort, by the lowest `bits` bits. Without a workspace it only sets
// `workspace_bytes` to what it needs.
cudaError_t SortKeys(cudaStream_t stream, void* workspace,
                     size_t& workspace_bytes, const uint64_t* keys,
                     uint64_t* sorted, int count, int bits);

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_LAUNCH_H_
