// Memory for weights. From malloc, a matrix of under 2 MB costs a page fault
// for every 4 kB, and gives its pages back just before its packed form needs as
// many. Here such matrices share huge pages, and take over each other's.

#ifndef DOPPIO_CORE_SYS_PAGE_HEAP_H_
#define DOPPIO_CORE_SYS_PAGE_HEAP_H_

#include <cstdint>
#include <map>
#include <set>
#include <utility>

namespace doppio {

inline constexpr int64_t kHugePageBytes = 2 << 20;

// Blocks of whole pages, by best fit. For one thread at a time.
class PageHeap {
 public:
  static constexpr int64_t kPageBytes = 4096;

  // Null if the system has no room.
  void* Allocate(int64_t bytes);
  // Returns the block's size, or 0 if it is not from this heap. Its pages stay,
  // for the next block, until Trim.
  int64_t Free(void* data);
  // Gives the free huge pages back to the system.
  void Trim();

  int64_t mapped_bytes() const { return mapped_bytes_; }

 private:
  struct Block {
    int64_t bytes;
    // The start and the size of the mapping that it lies in.
    std::pair<char*, int64_t> mapping;
    bool is_free = true;
    bool is_trimmed = true;
  };
  using Blocks = std::map<char*, Block>;

  bool Grow(int64_t bytes);

  Blocks blocks_;
  std::set<std::pair<int64_t, char*>> free_;  // By size.
  int64_t mapped_bytes_ = 0;
};

// While one exists, HostMemory takes its thread's large blocks from the
// process's PageHeap, and trims that only when the outermost scope ends.
class WeightMemoryScope {
 public:
  WeightMemoryScope();
  ~WeightMemoryScope();
  WeightMemoryScope(const WeightMemoryScope&) = delete;
  WeightMemoryScope& operator=(const WeightMemoryScope&) = delete;

  // For HostMemory, on any thread. They give null and 0 for a block that is
  // malloc's.
  static void* Allocate(int64_t bytes);
  static int64_t Free(void* data);
};

}  // namespace doppio

#endif  // DOPPIO_CORE_SYS_PAGE_HEAP_H_
