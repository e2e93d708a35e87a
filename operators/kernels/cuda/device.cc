// The module's one entry point, which FindDevice calls.

#include "doppio/core/device.h"

#include <cstdlib>
#include <string_view>
#include <utility>
#include <vector>

#include "doppio/operators/kernels/cuda/pool.h"
#include "doppio/operators/kernels/cuda/queue.h"

namespace doppio::kernels::cuda {
namespace {

bool AllowsTf32() {
  const char* const given = std::getenv("DOPPIO_TF32");
  const std::string_view value = given && *given ? given : "0";
  DOPPIO_ENFORCE(value == "0" || value == "1",
                 "DOPPIO_TF32 must be 0 or 1, got \"{}\"", value);
  return value == "1";
}

// This process's number among those that Open MPI, MPICH or Slurm has started
// on this machine.
size_t LocalRank() {
  for (const char* name :
       {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"}) {
    if (const char* const rank = std::getenv(name))
      return std::strtoul(rank, nullptr, 10);
  }
  return 0;
}

struct GpuDevice : Device {
  GpuDevice(int ordinal, const cudaDeviceProp& properties) : gpu(ordinal) {
    name = fmt::format("cuda:{}", ordinal);
    description = fmt::format("{}, with {} GiB",
                              static_cast<const char*>(properties.name),
                              properties.totalGlobalMem >> 30);
    instruction_set = CpuDevice().instruction_set;
    own_memory = pool.get();
    new_stream = [](const Device& device) -> std::unique_ptr<Stream> {
      return std::make_unique<Queue>(
          static_cast<const GpuDevice&>(device).handles, AllowsTf32());
    };
  }

  Gpu gpu;
  std::unique_ptr<const Memory> pool = NewPool(gpu);
  mutable HandlesPool handles = {gpu, *pool};
};

}  // namespace
}  // namespace doppio::kernels::cuda

// Adds a device for each GPU that will do, or throws. One of them is "cuda".
extern "C" [[gnu::visibility("default")]] void DoppioCudaDevices(
    std::vector<const doppio::Device*>& devices) {
  using doppio::kernels::cuda::GpuDevice;
  int count = 0;
  DOPPIO_CALL(cudaGetDeviceCount, &count);
  DOPPIO_ENFORCE(count > 0, "the driver shows no GPU");
  // Never destroyed: static tensors may outlive main.
  std::vector<GpuDevice*> found;
  cudaDeviceProp gpu = {};
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    DOPPIO_CALL(cudaGetDeviceProperties, &gpu, ordinal);
    if (gpu.major >= 8) found.push_back(new GpuDevice(ordinal, gpu));
  }
  DOPPIO_ENFORCE(!found.empty(),
                 "{} has compute capability {}.{}, and 8.0 is needed",
                 static_cast<const char*>(gpu.name), gpu.major, gpu.minor);
  GpuDevice& own = *found[doppio::kernels::cuda::LocalRank() % found.size()];
  own.alias = std::exchange(own.name, "cuda");
  devices.insert(devices.end(), found.begin(), found.end());
}
