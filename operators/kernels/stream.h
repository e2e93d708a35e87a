// What an accelerator supplies: a queue of work, and the kernels to put in it.
// Whatever gets a context with a stream hands its arguments on:
//
//   if (ctx.stream) return ctx.stream->rows<T>().Softmax(...);
//
// Every method is pure, so a module that compiles has them all. Kernels return
// before they have run, and their pointers are into the device's memory.

#ifndef DOPPIO_OPERATORS_KERNELS_STREAM_H_
#define DOPPIO_OPERATORS_KERNELS_STREAM_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <tuple>

#include "doppio/core/context.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/launch.h"
#include "doppio/operators/kernels/stream_kernels.h"

namespace doppio::kernels {

// Serves the steps of one prepared net, for one thread at a time.
class Stream {
 public:
  // Work that can be queued again in one call.
  class Recording {
   public:
    virtual ~Recording() = default;
    virtual void Replay() const = 0;
  };

  virtual ~Stream() = default;

  ElementKernels& elements() const { return Get<ElementKernels>(); }
  template <class T>
  RowKernels<T>& rows() const {
    return Get<RowKernels<T>>();
  }
  template <class T>
  ImageKernels<T>& images() const {
    return Get<ImageKernels<T>>();
  }
  template <class T>
  ProductKernels<T>& products() const {
    return Get<ProductKernels<T>>();
  }
  template <class T>
  SolverKernels<T>& solvers() const {
    return Get<SolverKernels<T>>();
  }

  // The current step's status slot. If a kernel fills it, `raise` is called
  // later, and must throw. An operator that uses it must say that it may fail.
  virtual Fault* Watch(std::function<void(const Fault&)> raise) = 0;

  // For DeviceScratch.
  virtual void* PushScratch(int64_t bytes) = 0;
  virtual void PopScratch() = 0;

  // The rest is the executor's side.

  virtual void BeginStep(int step) = 0;
  // Whether Record could take all that was queued since then.
  virtual bool StepIsRecordable() const = 0;
  // Like Memory::Copy, but in its turn.
  virtual void Transfer(const void* from, void* to, int64_t bytes) = 0;
  // Waits for all that is queued. Returns the first step with a fault, or -1.
  virtual int Wait() = 0;
  // Throws the error for the fault that Wait has found.
  virtual void Raise() const = 0;
  // After an error: waits, and forgets any fault.
  virtual void Abandon() noexcept = 0;
  // Keeps what `enqueue` queues, without running it, or returns null if it
  // cannot. The same work must have run before.
  virtual std::unique_ptr<Recording> Record(
      const std::function<void()>& enqueue) = 0;

  // For the module, which gives a new stream each family.
  template <class Family>
  void Set(std::unique_ptr<Family> family) {
    std::get<std::unique_ptr<Family>>(families_) = std::move(family);
  }

 private:
  template <class... Family>
  using Families = std::tuple<std::unique_ptr<Family>...>;

  template <class Family>
  Family& Get() const {
    return *std::get<std::unique_ptr<Family>>(families_);
  }

  Families<ElementKernels, RowKernels<float>, RowKernels<double>,
           ImageKernels<float>, ImageKernels<double>, ProductKernels<float>,
           ProductKernels<double>, ProductKernels<Complex64>,
           ProductKernels<Complex128>, SolverKernels<float>,
           SolverKernels<double>, SolverKernels<Complex64>,
           SolverKernels<Complex128>>
      families_;
};

// Scratch that only kernels touch: a stream's if there is one, else the host's.
template <class T>
class DeviceScratch {
 public:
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

#endif  // DOPPIO_OPERATORS_KERNELS_STREAM_H_
