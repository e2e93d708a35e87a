#ifndef DOPPIO_OPERATORS_KERNELS_LAUNCH_H_
#define DOPPIO_OPERATORS_KERNELS_LAUNCH_H_

#include "doppio/core/context.h"

namespace doppio::kernels {

// Lives for as long as a kernel touches its device's memory. Launches nest.
class Launch {
 public:
  explicit Launch(const Context& ctx) : memory_(ctx.device->own_memory) {
    if (memory_) [[unlikely]] {
      memory_->BeginKernel();
    }
  }
  ~Launch() {
    if (memory_) [[unlikely]] {
      memory_->EndKernel();
    }
  }
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;

 private:
  const Memory* memory_;
};

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_LAUNCH_H_
