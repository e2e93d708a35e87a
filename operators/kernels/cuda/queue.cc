#include "doppio/operators/kernels/cuda/queue.h"

#include <algorithm>
#include <utility>

namespace doppio::kernels::cuda {
namespace {

// For cleaning up, which has nothing left to do if the driver has shut down.
void TryOn(const Gpu& gpu, const Stream::Work& work) noexcept {
  try {
    const Gpu::Scope scope(gpu);
    work();
  } catch (const Error&) {
    return;
  }
}

class GraphRecording final : public Stream::Recording {
 public:
  GraphRecording(const Gpu& gpu, cudaGraphExec_t graph, cudaStream_t stream)
      : gpu_(gpu), graph_(graph), stream_(stream) {}
  ~GraphRecording() override {
    TryOn(gpu_, [&] { cudaGraphExecDestroy(graph_); });
  }

  void Replay() const override {
    const Gpu::Scope scope(gpu_);
    DOPPIO_CALL(cudaGraphLaunch, graph_, stream_);
  }

 private:
  const Gpu& gpu_;
  cudaGraphExec_t graph_;
  cudaStream_t stream_;
};

}  // namespace

Queue::Queue(HandlesPool& pool, bool allows_tf32)
    : pool_(pool), handles_(pool.Borrow()), allows_tf32_(allows_tf32) {
  AddElementKernels(*this);
  AddGatherKernels(*this);
  AddReductionKernels(*this);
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
  Fault* const slot = &handles_->FaultSlot(next_watcher_);
  if (next_watcher_ == std::ssize(watchers_)) watchers_.push_back({step_});
  Watcher& watcher = watchers_[next_watcher_++];
  DOPPIO_ENFORCE(watcher.step == step_,
                 "it checks more data than it did in its first run");
  watcher.raise = std::move(raise);
  return slot;
}

void* Queue::PushScratch(int64_t bytes) {
  if (depth_ == rooms_.size()) rooms_.emplace_back();
  Room& room = rooms_[depth_];
  if (bytes > room.bytes) {
    DOPPIO_ENFORCE(!recording_, "a recording cannot allocate");
    Buffer larger = AllocateBuffer(bytes, pool_.memory());
    outgrown_.push_back(std::exchange(room.buffer, std::move(larger)));
    room.bytes = bytes;
  }
  ++depth_;
  return room.buffer.get();
}

Stream::StepReport Queue::QueueStep(int step, const Work& enqueue) {
  const Gpu::Scope scope(pool_.gpu());
  step_ = step;
  parts_ = 0;
  report_ = {};
  next_watcher_ =
      std::ranges::lower_bound(watchers_, step, {}, &Watcher::step) -
      watchers_.begin();
  enqueue();
  return report_;
}

void Queue::QueuePart(const Work& enqueue,
                      const std::function<void(Error&)>& add_context) {
  // A graph takes some KB for each kernel.
  constexpr int64_t kMostRecordedParts = 50'000;
  if (++parts_ > kMostRecordedParts) ForbidRecording();
  const int64_t first = next_watcher_;
  enqueue();
  for (int64_t i = first; i < next_watcher_; ++i) {
    auto& raise = watchers_[i].raise;
    raise = [inner = std::move(raise), add_context](const Fault& fault) {
      try {
        inner(fault);
      } catch (Error& error) {
        add_context(error);
        throw;
      }
    };
  }
}

int Queue::Wait() {
  const Gpu::Scope scope(pool_.gpu());
  DOPPIO_CALL(cudaStreamSynchronize, handles_->stream());
  outgrown_.clear();
  CollectFaults();
  return faulty_ < 0 ? -1 : watchers_[faulty_].step;
}

void Queue::Abandon() noexcept {
  TryOn(pool_.gpu(), [&] {
    cudaStreamSynchronize(handles_->stream());
    CollectFaults();
  });
}

void Queue::CollectFaults() {
  faulty_ = -1;
  for (int64_t i = std::ssize(watchers_); i-- > 0;) {
    Fault& slot = handles_->FaultSlot(i);
    if (!slot.raised) continue;
    fault_ = std::exchange(slot, {});
    faulty_ = i;
  }
}

// Whatever goes wrong here, the steps can still be queued one by one.
std::unique_ptr<Stream::Recording> Queue::Record(const Work& enqueue) {
  const Gpu::Scope scope(pool_.gpu());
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
  size_t nodes = 0;
  whole &= cudaStreamEndCapture(stream, &graph) == cudaSuccess;
  // One kernel starts sooner by itself.
  whole = whole && cudaGraphGetNodes(graph, nullptr, &nodes) == cudaSuccess &&
          nodes > 1 && cudaGraphInstantiate(&ready, graph, 0) == cudaSuccess;
  if (graph) cudaGraphDestroy(graph);
  if (whole)
    return std::make_unique<GraphRecording>(pool_.gpu(), ready, stream);
  cudaGetLastError();
  return nullptr;
}

}  // namespace doppio::kernels::cuda
