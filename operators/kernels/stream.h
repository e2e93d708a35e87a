// What an accelerator supplies: a queue of work, and the kernels to put in it.
// dispatch.h says how operators reach them.

#ifndef DOPPIO_OPERATORS_KERNELS_STREAM_H_
#define DOPPIO_OPERATORS_KERNELS_STREAM_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

#include "doppio/core/dtype.h"
#include "doppio/core/error.h"

namespace doppio::kernels {

// What a kernel leaves when it meets bad data: the first row or matrix that is
// bad, and what is wrong with it.
struct Fault {
  bool raised = false;
  int64_t index = 0, value = 0;
  double amount = 0;
};

// The families of kernels. Each is defined in its subject's header.
class CopyKernels;
class FormulaKernels;
class GatherKernels;
class RandomKernels;
class ReductionKernels;
// For float and double.
template <class T>
class ChannelKernels;
template <class T>
class ClassificationKernels;
template <class T>
class ConvolutionKernels;
template <class T>
class PoolKernels;
template <class T>
class SequenceKernels;
template <class T>
class SparseUpdateKernels;
template <class T>
class StatisticsKernels;
// For those and the complex types.
template <class T>
class CholeskyKernels;
template <class T>
class MatrixPartKernels;
template <class T>
class ProductKernels;
template <class T>
class SolveKernels;

// Serves the steps of one prepared net, for one thread at a time.
class Stream {
 public:
  using Work = std::function<void()>;

  // What queueing a step has shown.
  struct StepReport {
    bool is_recordable = true;
    std::string_view fallback;  // Why it took a slow kernel, if it did.
  };

  // Work that can be queued again in one call.
  class Recording {
   public:
    virtual ~Recording() = default;
    virtual void Replay() const = 0;
  };

  virtual ~Stream() = default;

  template <class Family>
  Family& family() const {
    return *static_cast<const Slot<Family>&>(families_).kernels;
  }

  // A status slot for the current step. If a kernel fills it, `raise` is called
  // later, and must throw.
  virtual Fault* Watch(std::function<void(const Fault&)> raise) = 0;

  // For DeviceScratch.
  virtual void* PushScratch(int64_t bytes) = 0;
  virtual void PopScratch() = 0;

  // The rest is the executor's side.

  // Kernels and Transfer may be called only within `enqueue`.
  virtual StepReport QueueStep(int step, const Work& enqueue) = 0;
  // Within a step. A fault of this part gets that context when it is raised.
  virtual void QueuePart(const Work& enqueue,
                         const std::function<void(Error&)>& add_context) = 0;
  // Like Memory::Copy, but in its turn.
  virtual void Transfer(const void* from, void* to, int64_t bytes) = 0;
  // Waits for all that is queued. Returns the first step with a fault, or -1.
  virtual int Wait() = 0;
  // Throws the error for the fault that Wait has found.
  virtual void Raise() const = 0;
  // After an error: waits, and forgets any fault.
  virtual void Abandon() noexcept = 0;
  // Keeps what `enqueue` queues, without running it, or returns null if it
  // cannot or that gains nothing. The same work must have run before.
  virtual std::unique_ptr<Recording> Record(const Work& enqueue) = 0;

  // For the module, which must give a new stream every family.
  template <class... Family, class Kernels>
  void Set(const std::shared_ptr<Kernels>& kernels) {
    ((static_cast<Slot<Family>&>(families_).kernels = kernels), ...);
  }

 private:
  template <class Family>
  struct Slot {
    std::shared_ptr<Family> kernels;
  };
  template <template <class> class Family>
  struct Real : Slot<Family<float>>, Slot<Family<double>> {};
  template <template <class> class Family>
  struct RealAndComplex : Real<Family>,
                          Slot<Family<Complex64>>,
                          Slot<Family<Complex128>> {};

  struct Families : Slot<CopyKernels>,
                    Slot<FormulaKernels>,
                    Slot<GatherKernels>,
                    Slot<RandomKernels>,
                    Slot<ReductionKernels>,
                    Real<ChannelKernels>,
                    Real<ClassificationKernels>,
                    Real<ConvolutionKernels>,
                    Real<PoolKernels>,
                    Real<SequenceKernels>,
                    Real<SparseUpdateKernels>,
                    Real<StatisticsKernels>,
                    RealAndComplex<CholeskyKernels>,
                    RealAndComplex<MatrixPartKernels>,
                    RealAndComplex<ProductKernels>,
                    RealAndComplex<SolveKernels> {};

  Families families_;
};

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_STREAM_H_
