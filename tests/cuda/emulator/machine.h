// A stand-in for a GPU and NVIDIA's libraries, so that all of the CUDA device
// but the launch itself runs on the host. It holds its callers to the manuals,
// and throws where they break a rule. Work runs as late as it may, and at all
// other times its small blocks of memory are closed, so that a touch is a
// segfault.

#ifndef DOPPIO_TESTS_CUDA_EMULATOR_MACHINE_H_
#define DOPPIO_TESTS_CUDA_EMULATOR_MACHINE_H_

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>

#include "doppio/core/error.h"
#include "doppio/tests/cuda/emulator/controls.h"

#define EMULATOR_REQUIRE(condition)                                    \
  DOPPIO_ENFORCE(condition, "the emulator's {} requires {}", __func__, \
                 #condition)

namespace doppio::emulator {

Controls& TheControls();

void Enqueue(cudaStream_t stream, std::function<void()> work);
bool IsCapturing(cudaStream_t stream);

// Whether it all lies in one allocation on the device.
bool IsOnDevice(const void* data, int64_t bytes);
// Whether it is an address of the host's that a kernel could not follow.
bool IsHostOnly(const void* address);

}  // namespace doppio::emulator

#endif  // DOPPIO_TESTS_CUDA_EMULATOR_MACHINE_H_
