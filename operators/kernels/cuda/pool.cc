#include "doppio/operators/kernels/cuda/pool.h"

#include <algorithm>
#include <bit>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "doppio/core/shape.h"
#include "doppio/operators/kernels/cuda/status.h"

namespace doppio::kernels::cuda {
namespace {

// There are eight sizes between one power of two and the next.
int64_t BlockSize(int64_t bytes) {
  constexpr int64_t kLeast = 512;
  const auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(bytes) / 8);
  return RoundUp(std::max(bytes, kLeast), std::max(step, kLeast));
}

class BlockPool final : public Memory {
 public:
  explicit BlockPool(const Gpu& gpu) : gpu_(gpu) {}

  void* Allocate(int64_t bytes) const override {
    constexpr int64_t kBeyondAnyGpu = int64_t{1} << 50;
    const int64_t size = BlockSize(std::min(bytes, kBeyondAnyGpu));
    const std::lock_guard lock(mutex_);
    if (const auto spare = spares_.find(size);
        spare != spares_.end() && !spare->second.empty()) {
      void* const block = spare->second.back();
      spare->second.pop_back();
      return block;
    }
    const Gpu::Scope scope(gpu_);
    void* block = TryToAllocate(size);
    if (!block) {
      ReleaseSpares();
      block = TryToAllocate(size);
    }
    DOPPIO_ENFORCE(block, "out of memory: cannot allocate {} bytes on the GPU",
                   bytes);
    sizes_[block] = size;
    return block;
  }

  void Free(void* block) const override {
    const std::lock_guard lock(mutex_);
    spares_[sizes_.at(block)].push_back(block);
  }

  // cudaMemcpy would return before a copy within the GPU is done, and would
  // use the stream that all threads share.
  void Copy(const void* from, void* to, int64_t bytes) const override {
    const Gpu::Scope scope(gpu_);
    DOPPIO_CALL(cudaMemcpyAsync, to, from, bytes, cudaMemcpyDefault,
                cudaStreamPerThread);
    DOPPIO_CALL(cudaStreamSynchronize, cudaStreamPerThread);
  }

  void BeginKernel() const override {
    Fail("a kernel for the CPU was called on the GPU's memory");
  }

 private:
  static void* TryToAllocate(int64_t size) {
    void* block = nullptr;
    const cudaError_t status = cudaMalloc(&block, size);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();  // Or a library would take it for its own.
      return nullptr;
    }
    Check(status, "cudaMalloc");
    return block;
  }

  void ReleaseSpares() const {
    for (auto& [size, blocks] : spares_) {
      for (; !blocks.empty(); blocks.pop_back()) {
        DOPPIO_CALL(cudaFree, blocks.back());
        sizes_.erase(blocks.back());
      }
    }
  }

  const Gpu& gpu_;
  mutable std::mutex mutex_;
  mutable std::unordered_map<void*, int64_t> sizes_;
  mutable std::unordered_map<int64_t, std::vector<void*>> spares_;  // By size.
};

}  // namespace

std::unique_ptr<const Memory> NewPool(const Gpu& gpu) {
  return std::make_unique<BlockPool>(gpu);
}

}  // namespace doppio::kernels::cuda
