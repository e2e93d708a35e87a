#include "doppio/core/device.h"

#include <dlfcn.h>

#include <filesystem>
#include <mutex>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/sys/fork_guard.h"

namespace doppio {
namespace {

std::vector<Device> DetectCpuDevices() {
  std::vector<Device> found;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("x86-64-v4")) {
    found.push_back({"cpu:avx512", "AVX-512", InstructionSet::kAvx512});
  }
  if (__builtin_cpu_supports("x86-64-v3")) {
    found.push_back({"cpu:avx2", "AVX2 and FMA", InstructionSet::kAvx2});
  }
#endif
  found.push_back({"cpu:baseline", "what every CPU of this architecture has"});
  return found;
}

struct DeviceList {
  DeviceList() : cpus(DetectCpuDevices()) {
    cpus[0].alias = std::exchange(cpus[0].name, "cpu");
    for (const Device& device : cpus) all.push_back(&device);
  }

  std::vector<Device> cpus;
  std::mutex mutex;
  std::vector<const Device*> all;
};

DeviceList& List() {
  static DeviceList& list = *new DeviceList;
  return list;
}

// The module lies beside this library.
void LoadCuda() {
  // Asked first, because NVIDIA's libraries are slow to load.
  DOPPIO_ENFORCE(dlopen("libcuda.so.1", RTLD_LAZY),
                 "no NVIDIA driver is installed");
  Dl_info self = {};
  DOPPIO_ENFORCE(dladdr(reinterpret_cast<void*>(&LoadCuda), &self),
                 "the library cannot tell its own folder");
  const std::filesystem::path path = std::filesystem::path(self.dli_fname)
                                         .replace_filename("libdoppio_cuda.so");
  std::error_code ignored;
  DOPPIO_ENFORCE(std::filesystem::exists(path, ignored),
                 "the module {} is missing; it is the target doppio_cuda, "
                 "which needs nvcc",
                 path.string());
  void* const module = dlopen(path.c_str(), RTLD_NOW);
  void* const entry = module ? dlsym(module, "DoppioCudaDevices") : nullptr;
  DOPPIO_ENFORCE(entry, "its module does not load: {}", dlerror());
  std::vector<const Device*> gpus;
  reinterpret_cast<void (*)(std::vector<const Device*>&)>(entry)(gpus);
  for (const Device* gpu : gpus) RegisterDevice(*gpu);
}

const Device* KnownDevice(std::string_view name) {
  for (const Device* device : Devices()) {
    if (device->name == name || (!name.empty() && device->alias == name))
      return device;
  }
  return nullptr;
}

}  // namespace

std::vector<const Device*> Devices() {
  const ForkGuard guard;
  const std::lock_guard lock(List().mutex);
  return List().all;
}

const Device& FindDevice(std::string_view name) {
  if ((name == "cuda" || name.starts_with("cuda:")) && !KnownDevice("cuda")) {
    [[maybe_unused]] static const bool loaded =
        InContext(fmt::format("there is no device \"{}\" here", name), [] {
          LoadCuda();
          return true;
        });
  }
  if (const Device* device = KnownDevice(name)) return *device;
  std::vector<std::string> names;
  for (const Device* device : Devices()) names.push_back(device->name);
  Fail(ErrorCode::kNotFound, "there is no device \"{}\" here, only {}{}", name,
       Join(names), Suggestion(name, names));
}

const Device& CpuDevice() { return List().cpus[0]; }

void RegisterDevice(const Device& device) {
  const ForkGuard guard;
  const std::lock_guard lock(List().mutex);
  for (const Device* other : List().all) {
    DOPPIO_ENFORCE(other->name != device.name,
                   "there is already a device \"{}\"", device.name);
  }
  List().all.push_back(&device);
}

}  // namespace doppio
