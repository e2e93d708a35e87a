// The CUDA device, over the emulator; or with DOPPIO_DEVICE=cuda on the GPU,
// where the tests that look into the emulator are skipped.

#ifndef DOPPIO_TESTS_CUDA_DEVICE_H_
#define DOPPIO_TESTS_CUDA_DEVICE_H_

#include <dlfcn.h>
#include <gmock/gmock.h>

#include <cstdlib>

#include "doppio/core/error.h"
#include "doppio/proto/defs.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/tests/cuda/emulator/controls.h"
#include "doppio/workspace/check/assertions.h"

namespace doppio {

// Null on a GPU.
inline emulator::Controls* emulated = nullptr;

inline void* Emulator() {
  void* const module = dlopen(
      DOPPIO_BINARY_DIR "/tests/cuda/libdoppio_cuda_emulated.so", RTLD_NOW);
  DOPPIO_ENFORCE(module, "{}", dlerror());
  return module;
}

// New devices, for the emulator's GPUs 1 and 2. Its GPU 0 is too old.
inline std::vector<const Device*> EmulatedGpus() {
  std::vector<const Device*> gpus;
  reinterpret_cast<void (*)(std::vector<const Device*>&)>(
      dlsym(Emulator(), "DoppioCudaDevices"))(gpus);
  return gpus;
}

inline const Device& LoadDevice() {
  const char* const chosen = std::getenv("DOPPIO_DEVICE");
  if (chosen && chosen == std::string("cuda")) return FindDevice("cuda");
  emulated = reinterpret_cast<emulator::Controls* (*)()>(
      dlsym(Emulator(), "DoppioEmulatorControls"))();
  for (const Device* gpu : EmulatedGpus()) RegisterDevice(*gpu);
  return FindDevice("cuda");
}

inline const Device& Cuda() {
  static const Device& device = LoadDevice();
  return device;
}

inline CheckOptions AgainstCpu(std::vector<DType> types = {}) {
  return {.checks = {Check::kDevice},
          .types = std::move(types),
          .devices = {&CpuDevice(), &Cuda()},
          .threads = 1};
}

struct Call {
  std::string type;
  std::vector<Sample> inputs;
  Arguments args = {};
  int outputs = 1;
};

inline void ExpectAgreement(std::initializer_list<DType> types,
                            std::initializer_list<Call> calls) {
  for (const Call& call : calls) {
    std::vector<std::string> inputs = {"a", "b", "c"},
                             outputs = {"x", "y", "z"};
    inputs.resize(call.inputs.size());
    outputs.resize(call.outputs);
    for (const DType type : types) {
      EXPECT_TRUE(AgreesAcrossDevices(
          MakeOperator(call.type, inputs, outputs, call.args),
          Draw(call.inputs, type), AgainstCpu()))
          << call.inputs[0].shape.ToString();
    }
  }
}

inline Sample Any(const Shape& shape) { return Uniform(shape, -1, 1); }

}  // namespace doppio

#endif  // DOPPIO_TESTS_CUDA_DEVICE_H_
