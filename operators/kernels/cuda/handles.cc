#include "doppio/operators/kernels/cuda/handles.h"

namespace doppio::kernels::cuda {

Handles::Handles(const Memory& memory) : memory_(memory) {
  DOPPIO_CALL(cudaStreamCreateWithFlags, &stream_, cudaStreamNonBlocking);
}

cublasHandle_t Handles::Blas() {
  if (blas_) return blas_;
  // Without a workspace of ours, each recording would allocate its own. This
  // is the size that NVIDIA recommends for Hopper.
  constexpr int64_t kWorkspaceBytes = 32 << 20;
  blas_workspace_ = AllocateBuffer(kWorkspaceBytes, memory_);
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

Fault& Handles::FaultSlot(int64_t number) {
  while (number >= std::ssize(fault_blocks_) * kFaultsPerBlock) {
    // With unified addressing, the GPU knows it by the same address.
    void* block = nullptr;
    DOPPIO_CALL(cudaHostAlloc, &block, kFaultsPerBlock * sizeof(Fault),
                cudaHostAllocMapped);
    fault_blocks_.push_back(static_cast<Fault*>(block));
    std::uninitialized_fill_n(fault_blocks_.back(), kFaultsPerBlock, Fault());
  }
  return fault_blocks_[number / kFaultsPerBlock][number % kFaultsPerBlock];
}

HandlesPool::Loan HandlesPool::Borrow() {
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) {
    const Gpu::Scope scope(gpu_);
    return Loan(new Handles(memory_), {this});
  }
  Loan loan(idle_.back(), {this});
  idle_.pop_back();
  return loan;
}

void HandlesPool::Return::operator()(Handles* handles) const {
  const std::lock_guard lock(pool->mutex_);
  pool->idle_.push_back(handles);
}

}  // namespace doppio::kernels::cuda
