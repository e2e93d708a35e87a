#include "doppio/core/sys/expendable.h"

#include <sys/mman.h>
#include <unistd.h>

#include <utility>

namespace doppio {
namespace {

constinit thread_local const void* expendable_block = nullptr;

}  // namespace

Expendable::Expendable(const void* block)
    : outer_(std::exchange(expendable_block, block)) {}

Expendable::~Expendable() { expendable_block = outer_; }

bool Expendable::Is(const void* block) { return block == expendable_block; }

void Expendable::Release(const void* start, int64_t bytes) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const auto before =
      static_cast<int64_t>(-reinterpret_cast<uintptr_t>(start) % page);
  const int64_t whole = (bytes - before) / page * page;
  if (whole > 0) {
    madvise(static_cast<char*>(const_cast<void*>(start)) + before, whole,
            MADV_DONTNEED);
  }
}

}  // namespace doppio
