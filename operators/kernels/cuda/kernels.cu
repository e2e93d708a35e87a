// The one file for nvcc: a kernel that runs any body.

#include "doppio/operators/kernels/cuda/launch.h"

namespace doppio::kernels::cuda {

// Without __grid_constant__ each thread would copy the body before indexing it.
template <class Body>
__global__ void __launch_bounds__(kMostThreads)
    Kernel(const __grid_constant__ Body body, int64_t items) {
  Team team = {static_cast<int>(threadIdx.x), static_cast<int>(blockDim.x)};
  if constexpr (kTakesTeam<Body>) {
    __shared__ double partials[kMostThreads];
    extern __shared__ double shared[];
    team.partials = partials;
    team.shared = shared;
  }
  RunThread(body, items, blockIdx.x, gridDim.x, team);
}

// This call returns its own status, where <<<>>> would leave it to be mixed up
// with the last error of any other code on this thread.
template <class Body>
cudaError_t LaunchBody(cudaStream_t stream, const Geometry& geometry,
                       int64_t items, const Body& body) {
  void* arguments[] = {const_cast<Body*>(&body), &items};
  return cudaLaunchKernel(
      Kernel<Body>, dim3(static_cast<unsigned>(geometry.blocks)),
      dim3(static_cast<unsigned>(geometry.threads)), arguments,
      static_cast<size_t>(geometry.shared_bytes), stream);
}

}  // namespace doppio::kernels::cuda

#include "doppio/operators/kernels/cuda/launch_list.h"
