#include "doppio/operators/kernels/cuda/gpu.h"

#include "doppio/operators/kernels/cuda/status.h"

namespace doppio::kernels::cuda {
namespace {

// The module does not link to the driver, so it builds on a machine with none.
template <class Function>
Function* DriverFunction(const char* name) {
  constexpr unsigned kOldestDriver = 13000;  // It refuses a later version.
  void* address = nullptr;
  DOPPIO_CALL(cudaGetDriverEntryPointByVersion, name, &address, kOldestDriver,
              cudaEnableDefault, nullptr);
  DOPPIO_ENFORCE(address, "CUDA: the driver has no {}", name);
  return reinterpret_cast<Function*>(address);
}

#define DOPPIO_DRIVER_FUNCTION(member, name) \
  decltype(name)* member = DriverFunction<decltype(name)>(#name)

struct Driver {
  DOPPIO_DRIVER_FUNCTION(get_device, cuDeviceGet);
  DOPPIO_DRIVER_FUNCTION(retain_context, cuDevicePrimaryCtxRetain);
  DOPPIO_DRIVER_FUNCTION(push_context, cuCtxPushCurrent);
  DOPPIO_DRIVER_FUNCTION(pop_context, cuCtxPopCurrent);
};

#undef DOPPIO_DRIVER_FUNCTION

const Driver& TheDriver() {
  static const Driver driver;
  return driver;
}

}  // namespace

Gpu::Scope::Scope(const Gpu& gpu) {
  const Driver& driver = TheDriver();
  CUcontext context = gpu.context_;
  if (!context) {
    CUdevice device = 0;
    Check(driver.get_device(&device, gpu.ordinal_), "cuDeviceGet");
    Check(driver.retain_context(&context, device), "cuDevicePrimaryCtxRetain");
    gpu.context_ = context;
  }
  Check(driver.push_context(context), "cuCtxPushCurrent");
}

Gpu::Scope::~Scope() {
  CUcontext popped = nullptr;
  TheDriver().pop_context(&popped);
}

}  // namespace doppio::kernels::cuda
