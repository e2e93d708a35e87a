#include "doppio/core/sys/fork_guard.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <utility>
#include <vector>

#include "doppio/core/sys/per_thread.h"

namespace doppio {
namespace {

constinit PerThread<intptr_t> guard_depth;
std::atomic<int> guarded_threads = 0;
// A thread that forks holds the mutex, and sets the flag so that guards need
// not touch the mutex at other times.
std::mutex fork_mutex;
std::atomic<bool> is_forking = false;

// Never destroyed: a host may fork during its exit.
std::vector<ForkHandlers>& AddedHandlers() {
  static auto& handlers = *new std::vector<ForkHandlers>;
  return handlers;
}

void CountThreadAsGuarded() {
  ++guarded_threads;
  if (!is_forking) [[likely]]
    return;
  --guarded_threads;
  const std::lock_guard after_fork(fork_mutex);
  ++guarded_threads;
}

void WaitForGuards() noexcept {
  if (guard_depth.get() > 0) --guarded_threads;
  fork_mutex.lock();
  is_forking = true;
  while (guarded_threads > 0) usleep(100);
  for (const ForkHandlers& handlers : AddedHandlers()) handlers.before();
}

void AdmitGuards(bool is_child) noexcept {
  for (const ForkHandlers& handlers : AddedHandlers()) handlers.after(is_child);
  if (is_child)
    guarded_threads = 0;  // One may have been about to see the flag.
  if (guard_depth.get() > 0) ++guarded_threads;
  is_forking = false;
  fork_mutex.unlock();
}

[[maybe_unused]] const int kForkHandlers = pthread_atfork(
    WaitForGuards, [] { AdmitGuards(false); }, [] { AdmitGuards(true); });

}  // namespace

ForkGuard::ForkGuard() {
  if (guard_depth.Exchange(guard_depth.get() + 1) == 0) CountThreadAsGuarded();
}

ForkGuard::~ForkGuard() {
  if (guard_depth.Exchange(guard_depth.get() - 1) == 1) --guarded_threads;
}

ForkGuard::Pause::Pause() : depth_(static_cast<int>(guard_depth.Exchange(0))) {
  if (depth_ > 0) --guarded_threads;
}

ForkGuard::Pause::~Pause() {
  if (depth_ > 0) CountThreadAsGuarded();
  guard_depth.Exchange(depth_);
}

void AddForkHandlers(ForkHandlers handlers) {
  static std::mutex mutex;
  const ForkGuard guard;
  const std::lock_guard lock(mutex);
  AddedHandlers().push_back(std::move(handlers));
}

}  // namespace doppio
