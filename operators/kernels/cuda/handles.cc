#include "doppio/operators/kernels/cuda/handles.h"

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

#include "doppio/operators/kernels/cuda/pool.h"

namespace doppio::kernels::cuda {
namespace {

struct Idle {
  std::mutex mutex;
  std::vector<Handles*> handles;
};

Idle& IdleHandles() {
  static Idle& idle = *new Idle;
  return idle;
}

}  // namespace

Handles::Handles() {
  DOPPIO_CALL(cudaStreamCreateWithFlags, &stream_, cudaStreamNonBlocking);
}

Handles::Loan Handles::Borrow() {
  Idle& idle = IdleHandles();
  const std::lock_guard lock(idle.mutex);
  if (idle.handles.empty()) return Loan(new Handles);
  Loan loan(idle.handles.back());
  idle.handles.pop_back();
  return loan;
}

void Handles::Return::operator()(Handles* handles) const {
  Idle& idle = IdleHandles();
  const std::lock_guard lock(idle.mutex);
  idle.handles.push_back(handles);
}

cublasHandle_t Handles::Blas() {
  if (blas_) return blas_;
  // Without a workspace of ours, each recording would allocate its own. This
  // is the size that NVIDIA recommends for Hopper.
  constexpr int64_t kWorkspaceBytes = 32 << 20;
  blas_workspace_ = AllocateBuffer(kWorkspaceBytes, Pool());
  cublasHandle_t handle = nullptr;
  DOPPIO_CALL(cublasCreate, &handle);
  // In this order, because setting the stream resets the workspace.
  DOPPIO_CALL(cublasSetStream, handle, stream_);
  DOPPIO_CALL(cublasSetWorkspace, handle, blas_workspace_.get(),
              kWorkspaceBytes);
  return blas_ = handle;
}

cusolverDnHandle_t Handles::Solver() {
  if (solver_) return solver_;
  cusolverDnHandle_t handle = nullptr;
  DOPPIO_CALL(cusolverDnCreate, &handle);
  DOPPIO_CALL(cusolverDnSetStream, handle, stream_);
  return solver_ = handle;
}

const Handles::Dnn& Handles::Cudnn() {
  if (dnn_.handle) return dnn_;
  Dnn made = {};
  DOPPIO_CALL(cudnnCreate, &made.handle);
  DOPPIO_CALL(cudnnSetStream, made.handle, stream_);
  DOPPIO_CALL(cudnnCreateTensorDescriptor, &made.x);
  DOPPIO_CALL(cudnnCreateTensorDescriptor, &made.y);
  DOPPIO_CALL(cudnnCreateFilterDescriptor, &made.w);
  DOPPIO_CALL(cudnnCreateConvolutionDescriptor, &made.conv);
  return dnn_ = made;
}

std::span<Fault> Handles::NewFaults(int count) {
  if (count > std::ssize(faults_)) {
    if (!faults_.empty())
      DOPPIO_CALL(cudaFreeHost, std::exchange(faults_, {}).data());
    const size_t room = std::max(2 * count, 1024);
    // With unified addressing, the GPU knows it by the same address.
    void* memory = nullptr;
    DOPPIO_CALL(cudaHostAlloc, &memory, room * sizeof(Fault),
                cudaHostAllocMapped);
    faults_ = {static_cast<Fault*>(memory), room};
  }
  std::uninitialized_fill_n(faults_.data(), count, Fault());
  return faults_.first(count);
}

}  // namespace doppio::kernels::cuda
