#ifndef DOPPIO_CORE_DEVICE_H_
#define DOPPIO_CORE_DEVICE_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/core/sys/memory.h"

namespace doppio {

namespace kernels {
class Stream;
}  // namespace kernels

// Selects a column of the kernel table. On arm64 the baseline is NEON.
enum class InstructionSet { kBaseline, kAvx2, kAvx512 };

// A memory space and a set of kernels. Devices are told apart by their
// addresses, so pass on references and not copies. One must not change once a
// net uses it.
struct Device {
  std::string name;
  std::string description;
  InstructionSet instruction_set = InstructionSet::kBaseline;
  const Memory* own_memory = nullptr;  // Null if it computes in the host's.
  // Whether even the least work goes to all threads. That is slow, and lets
  // small tests reach the code that shares work.
  bool always_threads = false;
  // Set for an accelerator, whose kernels are not the CPU's but a stream's.
  std::unique_ptr<kernels::Stream> (*new_stream)(const Device&) = nullptr;
  std::string alias = {};  // Another name that FindDevice knows it by.

  bool is_host() const { return own_memory == nullptr; }
  bool is_accelerator() const { return new_stream != nullptr; }
  const Memory& memory() const {
    return own_memory ? *own_memory : HostMemory();
  }
};

// The functions below are safe from several threads, and the devices that they
// give last as long as the process.

// The devices that work here. The first is "cpu", the best instruction set
// present; each lesser one follows as a device of its own. The GPUs are among
// them only once FindDevice has been asked for one.
DOPPIO_EXPORT std::vector<const Device*> Devices();

// Throws if there is no such device here. "cuda:N" is the GPU of that number,
// and "cuda" this process's own: the first, or among several ranks on a machine
// the next for each. Asking for either loads their module.
DOPPIO_EXPORT const Device& FindDevice(std::string_view name);

// The first of Devices().
DOPPIO_EXPORT const Device& CpuDevice();

// Adds to Devices(). `device` must outlive every use of the library. Throws if
// its name is taken.
DOPPIO_EXPORT void RegisterDevice(const Device& device);

}  // namespace doppio

#endif  // DOPPIO_CORE_DEVICE_H_
