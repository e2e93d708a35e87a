// The threads that kernels share their work among.

#ifndef DOPPIO_CORE_SYS_THREAD_POOL_H_
#define DOPPIO_CORE_SYS_THREAD_POOL_H_

#include "doppio/core/export.h"

namespace doppio {

class DOPPIO_EXPORT ThreadPool {
 public:
  using Task = void (*)(void* data, int index);

  virtual ~ThreadPool() = default;

  // Calls task(data, i) once for each i in [0, count), and returns when all
  // calls have. They may run in any order and on any threads, the caller's
  // included, and need not run at the same time. They do not throw. Several
  // threads may call this at once. The caller may hold a model's lock, so while
  // it waits it should not be given other work that calls Doppio.
  virtual void Run(int count, Task task, void* data) = 0;
};

// Doppio's own. The caller works, and takes every task that no worker has
// begun, so it never waits for a worker to wake. Workers start on first use and
// anew in a forked child. They block all signals, and sleep when idle.
DOPPIO_EXPORT ThreadPool& DefaultThreadPool();

// Makes all later runs in the process use `pool`, or the default one if it is
// null. The caller owns it, and must keep it alive while any run may use it.
DOPPIO_EXPORT void SetThreadPool(ThreadPool* pool);

// The default number of threads: the least of the calling thread's cores, the
// container's CPU quota and OMP_NUM_THREADS.
DOPPIO_EXPORT int AvailableThreads();

}  // namespace doppio

#endif  // DOPPIO_CORE_SYS_THREAD_POOL_H_
