#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_QUEUE_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_QUEUE_H_

#include <vector>

#include "doppio/operators/kernels/cuda/handles.h"
#include "doppio/operators/kernels/cuda/launch.h"
#include "doppio/operators/kernels/device_scratch.h"
#include "doppio/operators/kernels/stream.h"

namespace doppio::kernels::cuda {

// The Stream of the CUDA device.
class Queue final : public Stream {
 public:
  Queue(int steps, bool allows_tf32);

  // A thread for each item.
  template <class Body>
  void ForEach(int64_t items, const Body& body) {
    static_assert(!kTakesTeam<Body>);
    if (items > 0) Start(Geometry::ForThreads(items), items, body);
  }
  // A block for each.
  template <class Body>
  void ForTeams(int64_t items, int64_t width, const Body& body,
                int64_t shared_bytes = 0) {
    static_assert(kTakesTeam<Body>);
    if (items > 0)
      Start(Geometry::ForTeams(items, width, shared_bytes), items, body);
  }
  void Zero(void* data, int64_t bytes);

  Handles& handles() const { return *handles_; }
  // For float32 products and convolutions.
  bool allows_tf32() const { return allows_tf32_; }
  // For a step with a call that is not documented to work in a CUDA graph.
  void ForbidRecording() { recordable_ = false; }

  Fault* Watch(std::function<void(const Fault&)> raise) override;
  void* PushScratch(int64_t bytes) override;
  void PopScratch() override { --depth_; }
  void BeginStep(int step) override {
    step_ = step;
    recordable_ = true;
  }
  bool StepIsRecordable() const override { return recordable_; }
  void Transfer(const void* from, void* to, int64_t bytes) override;
  int Wait() override;
  void Raise() const override { raisers_[faulty_step_](fault_); }
  void Abandon() noexcept override;
  std::unique_ptr<Recording> Record(
      const std::function<void()>& enqueue) override;

 private:
  struct Room {
    Buffer buffer;
    int64_t bytes = 0;
  };

  template <class Body>
  void Start(const Geometry& geometry, int64_t items, const Body& body) {
    DOPPIO_CALL(LaunchBody, handles_->stream(), geometry, items, body);
  }
  void CollectFaults();

  Handles::Loan handles_ = Handles::Borrow();
  const bool allows_tf32_;
  int step_ = 0;
  bool recordable_ = true, recording_ = false;

  // By step.
  std::span<Fault> faults_;
  std::vector<std::function<void(const Fault&)>> raisers_;
  std::vector<int> watched_steps_;
  // The first that the last Wait found.
  int faulty_step_ = -1;
  Fault fault_;

  // Work runs in order, so a room can be given again as soon as it is popped.
  std::vector<Room> rooms_;  // By depth.
  size_t depth_ = 0;
  std::vector<Buffer> outgrown_;  // Queued work may still use them.
};

// Each gives a new queue its families of kernels.
void AddElementKernels(Queue& queue);
void AddRowKernels(Queue& queue);
void AddImageKernels(Queue& queue);
void AddProductKernels(Queue& queue);
void AddSolverKernels(Queue& queue);

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_QUEUE_H_
