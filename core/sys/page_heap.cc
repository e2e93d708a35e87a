#include "doppio/core/sys/page_heap.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <iterator>
#include <mutex>

#include "doppio/core/shape.h"
#include "doppio/core/sys/fork_guard.h"

namespace doppio {
namespace {

// The bytes from `address` to the next start of a huge page.
int64_t ToHugePage(const char* address) {
  return static_cast<int64_t>(-reinterpret_cast<uintptr_t>(address) %
                              kHugePageBytes);
}

// Never destroyed: static tensors outlive main.
constinit std::atomic<PageHeap*> weight_heap = nullptr;
constinit std::mutex weight_heap_mutex;

// A worker may free a block while its caller holds a ForkGuard, so it cannot
// wait for one of its own.
[[maybe_unused]] const bool kLocksHeapForFork = [] {
  AddForkHandlers({[] { weight_heap_mutex.lock(); },
                   [](bool) { weight_heap_mutex.unlock(); }});
  return true;
}();

struct OpenScopes {
  int depth = 0;
  int64_t bytes_asked = 0;
  bool has_freed = false;
};
constinit thread_local OpenScopes open_scopes;

}  // namespace

bool PageHeap::Grow(int64_t bytes) {
  // Mappings double, since each leaves a huge page partly used.
  constexpr int64_t kLeast = 32 << 20, kMostSpare = 1 << 30;
  const int64_t size =
      RoundUp(std::max(bytes, std::clamp(mapped_bytes_, kLeast, kMostSpare)),
              kHugePageBytes);
  void* const mapped =
      mmap(nullptr, size + kHugePageBytes, PROT_READ | PROT_WRITE,
           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return false;
  const int64_t before = ToHugePage(static_cast<char*>(mapped));
  char* const start = static_cast<char*>(mapped) + before;
  if (before > 0) munmap(mapped, before);
  munmap(start + size, kHugePageBytes - before);
  madvise(start, size, MADV_HUGEPAGE);
  blocks_.emplace(start, Block{size, {start, size}});
  free_.emplace(size, start);
  mapped_bytes_ += size;
  return true;
}

void* PageHeap::Allocate(int64_t bytes) {
  bytes = RoundUp(std::max<int64_t>(bytes, 1), kPageBytes);
  const std::pair<int64_t, char*> least = {bytes, nullptr};
  if (free_.lower_bound(least) == free_.end() && !Grow(bytes)) return nullptr;
  const auto fit = free_.lower_bound(least);
  char* const start = fit->second;
  Block& block = blocks_.at(start);
  if (block.bytes > bytes) {
    Block rest = block;
    rest.bytes -= bytes;
    blocks_.emplace(start + bytes, rest);
    free_.emplace(rest.bytes, start + bytes);
  }
  free_.erase(fit);
  block = {bytes, block.mapping, false, false};
  return start;
}

int64_t PageHeap::Free(void* data) {
  auto block = blocks_.find(static_cast<char*>(data));
  if (block == blocks_.end()) return 0;
  const int64_t bytes = block->second.bytes;
  const auto takes_in = [&](Blocks::iterator other) {
    if (!other->second.is_free ||
        other->second.mapping != block->second.mapping)
      return false;
    free_.erase({other->second.bytes, other->first});
    return true;
  };
  if (const auto next = std::next(block);
      next != blocks_.end() && takes_in(next)) {
    block->second.bytes += next->second.bytes;
    blocks_.erase(next);
  }
  if (block != blocks_.begin() && takes_in(std::prev(block))) {
    std::prev(block)->second.bytes += block->second.bytes;
    block = std::prev(blocks_.erase(block));
  }
  block->second.is_free = true;
  block->second.is_trimmed = false;
  free_.emplace(block->second.bytes, block->first);
  return bytes;
}

void PageHeap::Trim() {
  std::erase_if(free_, [&](const std::pair<int64_t, char*>& entry) {
    const auto [bytes, start] = entry;
    Block& block = blocks_.at(start);
    if (bytes == block.mapping.second) {
      munmap(start, bytes);
      mapped_bytes_ -= bytes;
      blocks_.erase(start);
      return true;
    }
    const int64_t before = ToHugePage(start),
                  whole = (bytes - before) / kHugePageBytes * kHugePageBytes;
    if (!std::exchange(block.is_trimmed, true) && whole > 0)
      madvise(start + before, whole, MADV_DONTNEED);
    return false;
  });
}

WeightMemoryScope::WeightMemoryScope() { ++open_scopes.depth; }

WeightMemoryScope::~WeightMemoryScope() {
  if (--open_scopes.depth > 0 || !std::exchange(open_scopes, {}).has_freed)
    return;
  const std::lock_guard lock(weight_heap_mutex);
  weight_heap.load()->Trim();
}

void* WeightMemoryScope::Allocate(int64_t bytes) {
#ifdef __SANITIZE_ADDRESS__
  constexpr int64_t kLeastBytes = INT64_MAX;  // It sees only malloc's blocks.
#else
  constexpr int64_t kLeastBytes = 32 << 10;
#endif
  if (bytes < kLeastBytes || open_scopes.depth == 0) return nullptr;
  // A small model is spared a huge page.
  open_scopes.bytes_asked += bytes;
  const std::lock_guard lock(weight_heap_mutex);
  const bool is_in_use = weight_heap && weight_heap.load()->mapped_bytes() > 0;
  if (!is_in_use && open_scopes.bytes_asked < kHugePageBytes) return nullptr;
  if (!weight_heap) weight_heap = new PageHeap;
  return weight_heap.load()->Allocate(bytes);
}

int64_t WeightMemoryScope::Free(void* data) {
  PageHeap* const heap = weight_heap;
  if (!heap || reinterpret_cast<uintptr_t>(data) % PageHeap::kPageBytes != 0)
    return 0;
  const std::lock_guard lock(weight_heap_mutex);
  const int64_t bytes = heap->Free(data);
  if (bytes == 0) return 0;
  if (open_scopes.depth > 0) {
    open_scopes.has_freed = true;
  } else {
    heap->Trim();
  }
  return bytes;
}

}  // namespace doppio
