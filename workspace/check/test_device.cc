#include "doppio/workspace/check/test_device.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <system_error>

#include "doppio/core/error.h"
#include "doppio/core/shape.h"
#include "doppio/core/sys/fork_guard.h"

namespace doppio {
namespace {

void ExpectMemory(bool granted) {
  DOPPIO_ENFORCE(granted, "the test device cannot get memory: {}",
                 std::generic_category().message(errno));
}

class MemoryFile {
 public:
  MemoryFile() = default;
  ~MemoryFile() { close(descriptor_); }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;

  int descriptor() const { return descriptor_; }

 private:
  const int descriptor_ = memfd_create("doppio-test-device", MFD_CLOEXEC);
};

// Addresses that show either their contents or poison. The two are the halves
// of a file in memory, so that a switch copies nothing: with copies, a net
// would cost its steps times its size.
class Region {
 public:
  explicit Region(int64_t size) : size_(size), file_(NewFile()) {
    // The addresses come first, and then both halves, which are always in view.
    start_ = Map(nullptr, 3 * size, MAP_SHARED, 0);
    MapHalves();
  }
  ~Region() { munmap(start_, 3 * size_); }
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;

  // What is written to the poison is lost at the next call.
  void Show(bool contents) const {
    Map(start_, size_, MAP_FIXED | (contents ? MAP_SHARED : MAP_PRIVATE),
        contents ? 0 : size_);
  }
  char* ContentsOf(const void* address) const {
    return start_ + size_ + (static_cast<const char*>(address) - start_);
  }

  bool Fits(int64_t bytes) const { return used_ + bytes <= size_; }
  // The block's contents start as poison too. Room is not given twice.
  char* Take(int64_t bytes) {
    constexpr int kPoison = 0xff;
    char* const block = start_ + used_;
    std::memset(ContentsOf(block), kPoison, bytes);
    std::memset(ContentsOf(block) + size_, kPoison, bytes);
    used_ += bytes;
    return block;
  }

  // A child of fork() would share the file with its parent, so it gets a copy.
  void BeforeFork() {
    copy_ = NewFile();
    for (const int64_t half : {int64_t{0}, size_}) {
      for (int64_t done = 0; done < used_;) {
        const int64_t count =
            pwrite(copy_->descriptor(), start_ + size_ + half + done,
                   used_ - done, half + done);
        ExpectMemory(count > 0);
        done += count;
      }
    }
  }
  void AfterFork(bool is_child) {
    if (is_child) {
      file_.swap(copy_);
      MapHalves();
      Show(false);
    }
    copy_.reset();
  }

  int64_t blocks = 0;  // Those that are not yet freed.

 private:
  std::unique_ptr<MemoryFile> NewFile() const {
    auto file = std::make_unique<MemoryFile>();
    ExpectMemory(file->descriptor() >= 0 &&
                 ftruncate(file->descriptor(), 2 * size_) == 0);
    return file;
  }

  void MapHalves() const {
    Map(start_ + size_, 2 * size_, MAP_SHARED | MAP_FIXED, 0);
  }

  char* Map(char* at, int64_t bytes, int flags, int64_t offset) const {
    void* const start = mmap(at, bytes, PROT_READ | PROT_WRITE, flags,
                             file_->descriptor(), offset);
    ExpectMemory(start != MAP_FAILED);
    return static_cast<char*>(start);
  }

  const int64_t size_;
  std::unique_ptr<MemoryFile> file_, copy_;
  char* start_ = nullptr;
  int64_t used_ = 0;
};

// While no kernel runs, its blocks show poison.
class HiddenMemory final : public Memory {
 public:
  // Never destroyed: static tensors may outlive main.
  static HiddenMemory& Get() {
    static HiddenMemory& memory = *new HiddenMemory;
    return memory;
  }

  void* Allocate(int64_t bytes) const override {
    constexpr int64_t kLeastRegion = 1 << 20;
    EnforceFitsInMemory(bytes);
    const int64_t room = RoundUp(bytes, kAlignment) + kAlignment;
    const std::lock_guard lock(mutex_);
    if (regions_.empty() || !regions_.back().Fits(room)) {
      // Each is as large as all that is in use, so there are few.
      regions_.emplace_back(RoundUp(in_use_ + room, kLeastRegion))
          .Show(kernels_ > 0);
    }
    const auto region = std::prev(regions_.end());
    char* const block = region->Take(room);
    ++region->blocks;
    in_use_ += bytes;
    blocks_[block] = {bytes, region};
    return block;
  }

  void Free(void* data) const override {
    const std::lock_guard lock(mutex_);
    const auto entry = blocks_.extract(static_cast<char*>(data));
    if (entry.empty()) return;
    const auto [bytes, region] = entry.mapped();
    in_use_ -= bytes;
    if (--region->blocks == 0) regions_.erase(region);
  }

  void Copy(const void* from, void* to, int64_t bytes) const override {
    const std::lock_guard lock(mutex_);
    const char* source = Contents(from, bytes);
    char* target = Contents(to, bytes);
    DOPPIO_ENFORCE(source || target,
                   "neither end of a copy is on the test device");
    std::memcpy(target ? target : to, source ? source : from, bytes);
  }

  void BeginKernel() const override {
    const std::lock_guard lock(mutex_);
    if (kernels_++ > 0) return;
    for (const Region& region : regions_) region.Show(true);
  }

  void EndKernel() const override {
    const std::lock_guard lock(mutex_);
    if (--kernels_ > 0) return;
    for (const Region& region : regions_) region.Show(false);
  }

 private:
  struct Block {
    int64_t bytes;
    std::list<Region>::iterator region;
  };

  HiddenMemory() {
    AddForkHandlers({[this] { BeforeFork(); },
                     [this](bool is_child) { AfterFork(is_child); }});
  }

  void BeforeFork() {
    mutex_.lock();
    for (Region& region : regions_) region.BeforeFork();
  }
  void AfterFork(bool is_child) {
    if (is_child) kernels_ = 0;  // Their threads are gone.
    for (Region& region : regions_) region.AfterFork(is_child);
    mutex_.unlock();
  }

  // Where the bytes at an address are kept. Null if it is the host's.
  char* Contents(const void* address, int64_t bytes) const {
    auto entry = blocks_.upper_bound(static_cast<const char*>(address));
    if (entry == blocks_.begin()) return nullptr;
    const auto& [start, block] = *--entry;
    const int64_t offset = static_cast<const char*>(address) - start;
    if (offset >= block.bytes) return nullptr;
    DOPPIO_ENFORCE(offset + bytes <= block.bytes,
                   "a copy overruns a block of the test device by {} bytes",
                   offset + bytes - block.bytes);
    return block.region->ContentsOf(address);
  }

  mutable std::mutex mutex_;
  mutable std::list<Region> regions_;
  mutable std::map<char*, Block, std::less<>> blocks_;
  mutable int64_t in_use_ = 0;
  mutable int kernels_ = 0;
};

}  // namespace

const Device& TestDevice() {
  // Never destroyed: static tensors may outlive main.
  static const Device& device =
      *new Device{"test", "the CPU behind a memory of its own",
                  CpuDevice().instruction_set, &HiddenMemory::Get()};
  return device;
}

const Device& ThreadingTestDevice() {
  static const Device& device =
      *new Device{"test:threads", "the CPU, with threads for any work",
                  CpuDevice().instruction_set, nullptr, true};
  return device;
}

}  // namespace doppio
