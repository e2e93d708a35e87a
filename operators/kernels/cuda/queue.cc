#include "doppio/operators/kernels/cuda/queue.h"

#include <utility>

#include "doppio/operators/kernels/cuda/pool.h"

namespace doppio::kernels::cuda {
namespace {

class GraphRecording final : public Stream::Recording {
 public:
  GraphRecording(cudaGraphExec_t graph, cudaStream_t stream)
      : graph_(graph), stream_(stream) {}
  ~GraphRecording() override { cudaGraphExecDestroy(graph_); }

  void Replay() const override {
    DOPPIO_CALL(cudaGraphLaunch, graph_, stream_);
  }

 private:
  cudaGraphExec_t graph_;
  cudaStream_t stream_;
};

}  // namespace

Queue::Queue(int steps, bool allows_tf32)
    : allows_tf32_(allows_tf32),
      faults_(handles_->NewFaults(steps)),
      raisers_(steps) {
  AddElementKernels(*this);
  AddRowKernels(*this);
  AddImageKernels(*this);
  AddProductKernels(*this);
  AddSolverKernels(*this);
}

void Queue::Zero(void* data, int64_t bytes) {
  if (bytes > 0)
    DOPPIO_CALL(cudaMemsetAsync, data, 0, bytes, handles_->stream());
}

void Queue::Transfer(const void* from, void* to, int64_t bytes) {
  if (bytes == 0) return;
  DOPPIO_CALL(cudaMemcpyAsync, to, from, bytes, cudaMemcpyDefault,
              handles_->stream());
}

Fault* Queue::Watch(std::function<void(const Fault&)> raise) {
  if (!raisers_[step_]) watched_steps_.push_back(step_);
  raisers_[step_] = std::move(raise);
  return &faults_[step_];
}

void* Queue::PushScratch(int64_t bytes) {
  if (depth_ == rooms_.size()) rooms_.emplace_back();
  Room& room = rooms_[depth_];
  if (bytes > room.bytes) {
    DOPPIO_ENFORCE(!recording_, "a recording cannot allocate");
    Buffer larger = AllocateBuffer(bytes, Pool());
    outgrown_.push_back(std::exchange(room.buffer, std::move(larger)));
    room.bytes = bytes;
  }
  ++depth_;
  return room.buffer.get();
}

int Queue::Wait() {
  DOPPIO_CALL(cudaStreamSynchronize, handles_->stream());
  outgrown_.clear();
  CollectFaults();
  return faulty_step_;
}

void Queue::Abandon() noexcept {
  cudaStreamSynchronize(handles_->stream());
  CollectFaults();
}

void Queue::CollectFaults() {
  faulty_step_ = -1;
  // Steps are first queued in order, so that list is sorted.
  for (const int step : watched_steps_) {
    if (!faults_[step].raised) continue;
    const Fault found = std::exchange(faults_[step], {});
    if (faulty_step_ < 0) {
      faulty_step_ = step;
      fault_ = found;
    }
  }
}

// Whatever goes wrong here, the steps can still be queued one by one.
std::unique_ptr<Stream::Recording> Queue::Record(
    const std::function<void()>& enqueue) {
  const cudaStream_t stream = handles_->stream();
  // In this mode, other threads may allocate meanwhile.
  DOPPIO_CALL(cudaStreamBeginCapture, stream, cudaStreamCaptureModeThreadLocal);
  bool whole = true;
  recording_ = true;
  try {
    enqueue();
  } catch (const std::exception&) {
    whole = false;
  }
  recording_ = false;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t ready = nullptr;
  whole &= cudaStreamEndCapture(stream, &graph) == cudaSuccess;
  whole = whole && cudaGraphInstantiate(&ready, graph, 0) == cudaSuccess;
  if (graph) cudaGraphDestroy(graph);
  if (whole) return std::make_unique<GraphRecording>(ready, stream);
  cudaGetLastError();
  return nullptr;
}

}  // namespace doppio::kernels::cuda
