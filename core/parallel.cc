#include "doppio/core/parallel.h"

#include <omp.h>
#include <pthread.h>

#include <atomic>
#include <exception>

namespace doppio {
namespace {

// The pool's threads do not exist in a forked child, and libgomp would wait
// for them for ever.
std::atomic<bool> forked = false;
[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { forked = true; });

}  // namespace

void Team::Barrier() const {
  if (size == 1) return;
#pragma omp barrier
}

int AvailableThreads() { return omp_get_num_procs(); }

void internal::RunTeam(int threads, void (*call)(const void*, const Team&),
                       const void* body) {
  if (forked || omp_in_parallel()) return call(body, Team{});
  // The lowest thread's exception wins, so that a message does not depend on
  // timing or on the number of threads.
  std::exception_ptr failure;
  int failed_thread = threads;
#pragma omp parallel num_threads(threads)
  {
    const Team team{omp_get_thread_num(), omp_get_num_threads()};
    try {
      call(body, team);
    } catch (...) {
#pragma omp critical(doppio_failure)
      if (team.thread < failed_thread) {
        failed_thread = team.thread;
        failure = std::current_exception();
      }
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace doppio
