// The one file for nvcc: a kernel that runs any body, and CUB's sort.

#include <cub/device/device_radix_sort.cuh>

#include "doppio/operators/kernels/cuda/launch.h"

namespace doppio::kernels::cuda {

// Without __grid_constant__ each thread would copy the body before indexing it.
template <class Body>
__global__ void __launch_bounds__(MostThreads<Body>())
    Kernel(const __grid_constant__ Body body, int64_t items, int team_bytes) {
  Team team = {static_cast<int>(threadIdx.x), static_cast<int>(blockDim.x)};
  if constexpr (kTakesTeam<Body>) {
    extern __shared__ __align__(16) char shared[];
    char* const own = shared + threadIdx.y * team_bytes;
    team.shared = own;
    team.partials = own + team_bytes - team.size * sizeof(double);
  }
  RunThread(body, items, blockIdx.x * blockDim.y + threadIdx.y,
            gridDim.x * blockDim.y, team);
}

// This call returns its own status, where <<<>>> would leave it to be mixed up
// with the last error of any other code on this thread.
template <class Body>
cudaError_t LaunchBody(cudaStream_t stream, const Geometry& geometry,
                       int64_t items, const Body& body) {
  int team_bytes = geometry.team_bytes;
  const int shared_bytes = geometry.teams * team_bytes;
  if (shared_bytes > kUsualSharedBytes) {
    // Always the same limit, because threads may launch the kernel at once.
    const cudaError_t status = cudaFuncSetAttribute(
        Kernel<Body>, cudaFuncAttributeMaxDynamicSharedMemorySize, 99 << 10);
    if (status != cudaSuccess) return status;
  }
  void* arguments[] = {const_cast<Body*>(&body), &items, &team_bytes};
  return cudaLaunchKernel(Kernel<Body>,
                          dim3(static_cast<unsigned>(geometry.blocks)),
                          dim3(geometry.team_size, geometry.teams), arguments,
                          shared_bytes, stream);
}

cudaError_t SortKeys(cudaStream_t stream, void* workspace,
                     size_t& workspace_bytes, const uint64_t* keys,
                     uint64_t* sorted, int count, int bits) {
  cudaGetLastError();  // CUB would take other code's error for its own.
  return cub::DeviceRadixSort::SortKeys(workspace, workspace_bytes, keys,
                                        sorted, count, 0, bits, stream);
}

}  // namespace doppio::kernels::cuda

#include "doppio/operators/kernels/cuda/launch_list.h"
