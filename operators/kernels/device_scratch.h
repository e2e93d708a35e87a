// Temporary memory on any device.

#ifndef DOPPIO_OPERATORS_KERNELS_DEVICE_SCRATCH_H_
#define DOPPIO_OPERATORS_KERNELS_DEVICE_SCRATCH_H_

#include <cstdint>
#include <optional>

#include "doppio/core/context.h"
#include "doppio/core/scratch.h"
#include "doppio/core/shape.h"
#include "doppio/operators/kernels/stream.h"

namespace doppio::kernels {

// Like Scratch, but in the memory of the context's device, so that only kernels
// may touch it. Only for local variables.
template <class T>
class DeviceScratch {
 public:
  DeviceScratch(const Context& ctx, int64_t count)
      : DeviceScratch(ctx.stream, count) {}
  // For an accelerator's own kernels.
  DeviceScratch(Stream* stream, int64_t count) : stream_(stream) {
    data_ =
        stream
            ? static_cast<T*>(stream->PushScratch(CheckedMul(count, sizeof(T))))
            : on_host_.emplace(count).data();
  }
  ~DeviceScratch() {
    if (stream_) stream_->PopScratch();
  }
  DeviceScratch(const DeviceScratch&) = delete;
  DeviceScratch& operator=(const DeviceScratch&) = delete;

  T* data() const { return data_; }

 private:
  Stream* stream_;
  std::optional<Scratch<T>> on_host_;
  T* data_;
};

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_DEVICE_SCRATCH_H_
