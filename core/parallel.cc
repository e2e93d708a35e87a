#include "doppio/core/parallel.h"

#include <atomic>
#include <cfenv>
#include <exception>
#include <mutex>
#include <utility>
#include <vector>

#include "doppio/core/internal/scratch_stack.h"

namespace doppio {
namespace {

std::atomic<ThreadPool*> host_pool = nullptr;
thread_local bool in_parallel = false;

// Rounding, and whether subnormal numbers are flushed to zero.
#if defined(__x86_64__)
using FloatMode = unsigned;
FloatMode GetFloatMode() { return __builtin_ia32_stmxcsr(); }
void SetFloatMode(FloatMode mode) {
  // The low bits only record what has happened. Loading them is slow.
  if ((GetFloatMode() ^ mode) >> 6) __builtin_ia32_ldmxcsr(mode);
}
#else
using FloatMode = femode_t;
FloatMode GetFloatMode() {
  FloatMode mode;
  fegetmode(&mode);
  return mode;
}
void SetFloatMode(const FloatMode& mode) { fesetmode(&mode); }
#endif

// While it lives, the thread is inside parallel work.
class ParallelScope {
 public:
  ParallelScope(ScratchStack* scratch, FloatMode mode)
      : was_inside_(std::exchange(in_parallel, true)),
        scratch_(ScratchStack::Lend(scratch)),
        mode_(GetFloatMode()) {
    SetFloatMode(mode);
  }
  ~ParallelScope() {
    SetFloatMode(mode_);
    ScratchStack::Lend(scratch_);
    in_parallel = was_inside_;
  }
  ParallelScope(const ParallelScope&) = delete;
  ParallelScope& operator=(const ParallelScope&) = delete;

 private:
  bool was_inside_;
  ScratchStack* scratch_;
  FloatMode mode_;
};

// Scratch memory and the floating-point mode go with the share, so that neither
// results nor allocations depend on which thread takes it.
struct SharedWork {
  static void Do(void* self, int index) {
    SharedWork& work = *static_cast<SharedWork*>(self);
    const ParallelScope scope(
        index == 0 ? work.first_scratch : &work.scratch[index], work.mode);
    try {
      work.call(work.body, Team{index, work.count});
    } catch (...) {
      // The first share's exception wins, so that a message does not depend on
      // timing or on the number of threads.
      const std::lock_guard lock(work.mutex);
      if (work.failure && work.failed_share < index) return;
      work.failed_share = index;
      work.failure = std::current_exception();
    }
  }

  void (*call)(const void*, const Team&);
  const void* body;
  int count;
  FloatMode mode;
  ScratchStack *first_scratch, *scratch;

  std::mutex mutex = {};
  std::exception_ptr failure = {};
  int failed_share = 0;
};

}  // namespace

void SetThreadPool(ThreadPool* pool) { host_pool = pool; }

void internal::RunTeam(int count, void (*call)(const void*, const Team&),
                       const void* body) {
  if (in_parallel) return call(body, Team{});
  ScratchStack& own = ScratchStack::Current();
  std::vector<ScratchStack>& scratch = own.of_shares;
  if (std::ssize(scratch) < count) scratch.resize(count);
  SharedWork work = {call, body, count, GetFloatMode(), &own, scratch.data()};
  // A host's pool may give this thread other work while it waits, and the first
  // share has its scratch memory.
  const ParallelScope waiting(scratch.data(), work.mode);
  ThreadPool* const pool = host_pool;
  (pool ? *pool : DefaultThreadPool()).Run(count, SharedWork::Do, &work);
  if (work.failure) std::rethrow_exception(work.failure);
}

}  // namespace doppio
