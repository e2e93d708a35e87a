// The module's one entry point, which FindDevice calls.

#include "doppio/core/device.h"

#include <cstdlib>
#include <string_view>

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

std::unique_ptr<Stream> NewStream(int steps) {
  return std::make_unique<Queue>(steps, AllowsTf32());
}

Device MakeDevice() {
  int count = 0;
  DOPPIO_CALL(cudaGetDeviceCount, &count);
  DOPPIO_ENFORCE(count > 0, "the driver shows no GPU");
  cudaDeviceProp gpu = {};
  DOPPIO_CALL(cudaGetDeviceProperties, &gpu, 0);
  const char* const name = gpu.name;
  DOPPIO_ENFORCE(gpu.major >= 8,
                 "{} has compute capability {}.{}, and 8.0 is needed", name,
                 gpu.major, gpu.minor);
  return {.name = "cuda",
          .description =
              fmt::format("{}, with {} GiB", name, gpu.totalGlobalMem >> 30),
          .instruction_set = CpuDevice().instruction_set,
          .own_memory = &Pool(),
          .new_stream = NewStream};
}

}  // namespace
}  // namespace doppio::kernels::cuda

extern "C" [[gnu::visibility("default")]] const doppio::Device*
DoppioCudaDevice() {
  static const auto* const device =
      new doppio::Device(doppio::kernels::cuda::MakeDevice());
  return device;
}
