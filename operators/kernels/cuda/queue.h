#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_QUEUE_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_QUEUE_H_

#include <string_view>
#include <vector>

#include "doppio/operators/kernels/cuda/handles.h"
#include "doppio/operators/kernels/cuda/launch.h"
#include "doppio/operators/kernels/device_scratch.h"
#include "doppio/operators/kernels/stream.h"

namespace doppio::kernels::cuda {

// The Stream of the CUDA device.
class Queue final : public Stream {
 public:
  Queue(HandlesPool& pool, bool allows_tf32);

  // A thread for each item.
  template <class Body>
  void ForEach(int64_t items, const Body& body) {
    static_assert(!kTakesTeam<Body>);
    if (items <= 0) return;
    Start(Geometry::ForThreads(items, MostThreads<Body>()), items, body);
  }
  // A team for each.
  template <class Body>
  void ForTeams(int64_t items, int64_t width, const Body& body,
                int64_t shared_bytes = 0) {
    static_assert(kTakesTeam<Body>);
    if (items <= 0) return;
    Start(Geometry::ForTeams(items, width, shared_bytes, MostThreads<Body>()),
          items, body);
  }
  void Zero(void* data, int64_t bytes);

  Handles& handles() const { return *handles_; }
  // For float32 products and convolutions.
  bool allows_tf32() const { return allows_tf32_; }
  // For a step with a call that is not documented to work in a CUDA graph.
  void ForbidRecording() { report_.is_recordable = false; }
  // For a step that takes a much slower kernel than its kind usually does.
  // `reason` must be a literal.
  void ReportFallback(std::string_view reason) { report_.fallback = reason; }

  Fault* Watch(std::function<void(const Fault&)> raise) override;
  void* PushScratch(int64_t bytes) override;
  void PopScratch() override { --depth_; }
  StepReport QueueStep(int step, const Work& enqueue) override;
  void QueuePart(const Work& enqueue,
                 const std::function<void(Error&)>& add_context) override;
  void Transfer(const void* from, void* to, int64_t bytes) override;
  int Wait() override;
  void Raise() const override { watchers_[faulty_].raise(fault_); }
  void Abandon() noexcept override;
  std::unique_ptr<Recording> Record(const Work& enqueue) override;

 private:
  struct Room {
    Buffer buffer;
    int64_t bytes = 0;
  };
  // Of the status slot with the same number.
  struct Watcher {
    int step;
    std::function<void(const Fault&)> raise;
  };

  template <class Body>
  void Start(const Geometry& geometry, int64_t items, const Body& body) {
    DOPPIO_CALL(LaunchBody, handles_->stream(), geometry, items, body);
  }
  void CollectFaults();

  const HandlesPool& pool_;
  const HandlesPool::Loan handles_;
  const bool allows_tf32_;
  int step_ = 0;
  int64_t parts_ = 0;  // Of that step.
  StepReport report_;
  bool recording_ = false;

  // Steps are first queued in order, and each makes the same calls of Watch
  // every time. So these are in the order in which their kernels run.
  std::vector<Watcher> watchers_;
  int64_t next_watcher_ = 0;
  // The first fault that the last Wait found, and its watcher or -1.
  Fault fault_;
  int64_t faulty_ = -1;

  // Work runs in order, so a room can be given again as soon as it is popped.
  std::vector<Room> rooms_;  // By depth.
  size_t depth_ = 0;
  std::vector<Buffer> outgrown_;  // Queued work may still use them.
};

// Each gives a new queue its families of kernels.
void AddElementKernels(Queue& queue);
void AddGatherKernels(Queue& queue);
void AddReductionKernels(Queue& queue);
void AddRowKernels(Queue& queue);
void AddImageKernels(Queue& queue);
void AddProductKernels(Queue& queue);
void AddSolverKernels(Queue& queue);

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_QUEUE_H_
