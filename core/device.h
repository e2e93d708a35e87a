#ifndef DOPPIO_CORE_DEVICE_H_
#define DOPPIO_CORE_DEVICE_H_

#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/memory.h"

namespace doppio {

// Selects a column of the kernel table. On arm64 the baseline is NEON.
enum class InstructionSet { kBaseline, kAvx2, kAvx512 };

// A memory space and a set of kernels.
struct Device {
  std::string name;
  std::string description;
  InstructionSet instruction_set = InstructionSet::kBaseline;
  const Memory* own_memory = nullptr;  // Null if it computes in the host's.
  // Whether even the least work goes to all threads. That is slow, and lets
  // small tests reach the code that shares work.
  bool always_threads = false;

  bool is_host() const { return own_memory == nullptr; }
  const Memory& memory() const {
    return own_memory ? *own_memory : HostMemory();
  }
};

// The devices that work here. The first is "cpu", the best instruction set
// present; each lesser one follows as a device of its own.
std::vector<const Device*> Devices();

// Throws if `name` is not one of Devices().
const Device& FindDevice(std::string_view name);

const Device& CpuDevice();

// Adds to Devices(). `device` must outlive every use of the library.
void RegisterDevice(const Device& device);

}  // namespace doppio

#endif  // DOPPIO_CORE_DEVICE_H_
