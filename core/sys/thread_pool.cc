#include "doppio/core/sys/thread_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <memory>

#include "doppio/core/sys/control_group.h"

namespace doppio {
namespace {

constexpr int kMostWorkers = 255;

// A word that one thread waits on until another changes it.
class Signal {
 public:
  uint32_t Load() const {
    return word_.load(std::memory_order_acquire) & ~kSleeping;
  }
  void Store(uint32_t value) { word_.store(value, std::memory_order_release); }

  // Returns false if it was not `from`. The waiter may destroy the Signal as
  // soon as it has changed, since waking uses only its address.
  bool Change(uint32_t from, uint32_t to) {
    uint32_t seen = word_.load(std::memory_order_relaxed);
    do {
      if ((seen & ~kSleeping) != from) return false;
    } while (!word_.compare_exchange_weak(seen, to, std::memory_order_acq_rel));
    if (seen & kSleeping) Futex(FUTEX_WAKE_PRIVATE, 1);
    return true;
  }

  // Returns when the value has changed, or may have changed and changed back.
  // The gap between two kernels is usually shorter than the 50 us that waking
  // takes, so it spins first. It yields meanwhile, because where threads
  // outnumber cores the one that it waits for may need this core.
  void WaitWhile(uint32_t value) {
    using Clock = std::chrono::steady_clock;
    constexpr auto kYieldAfter = std::chrono::microseconds(2);
    // Longer than a model takes to plan a new shape.
    constexpr auto kSleepAfter = std::chrono::milliseconds(1);
    const Clock::time_point start = Clock::now();
    for (Clock::duration waited{}; waited < kSleepAfter;
         waited = Clock::now() - start) {
      if (waited > kYieldAfter) sched_yield();
      for (int i = 0; i < 16; ++i) {
        if (Load() != value) return;
        Pause();
      }
    }
    uint32_t expected = value;
    word_.compare_exchange_strong(expected, value | kSleeping);
    Futex(FUTEX_WAIT_PRIVATE, value | kSleeping);
  }

 private:
  static constexpr uint32_t kSleeping = 1U << 31;

  static void Pause() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }
  void Futex(int operation, uint32_t value) {
    syscall(SYS_futex, &word_, operation, value, nullptr, nullptr, 0);
  }

  std::atomic<uint32_t> word_ = 0;
};

// One call of Run, on its caller's stack.
struct alignas(64) Job {
  // A thread starts at the same task each time, whose data its cache may hold.
  void Work(int first) {
    for (int turn = 0; turn < count; ++turn) {
      const int i = (first + turn) % count;
      std::atomic<uint64_t>& word = claimed[i / 64];
      const uint64_t bit = uint64_t{1} << i % 64;
      if (!(word.load(std::memory_order_relaxed) & bit) &&
          !(word.fetch_or(bit, std::memory_order_relaxed) & bit)) {
        task(data, start + i);
      }
    }
  }

  ThreadPool::Task task;
  void* data;
  int start, count;
  std::atomic<uint64_t> claimed[(kMostWorkers + 1) / 64] = {};
};

// A caller reserves a worker and offers it the job. When no task is left it
// takes the offer back or, if that is too late, waits for the worker.
struct alignas(64) Worker {
  enum : uint32_t { kIdle, kOffered, kWorking };

  bool Offer(Job& offered, int task) {
    if (reserved.load(std::memory_order_relaxed) ||
        reserved.exchange(true, std::memory_order_acquire)) {
      return false;
    }
    job = &offered;
    first_task = task;
    finished.Store(0);
    state.Change(kIdle, kOffered);
    return true;
  }

  void Release() {
    if (!state.Change(kOffered, kIdle)) {
      while (finished.Load() == 0) finished.WaitWhile(0);
    }
    reserved.store(false, std::memory_order_release);
  }

  [[noreturn]] void Serve() {
    while (true) {
      state.WaitWhile(kIdle);
      if (!state.Change(kOffered, kWorking)) continue;
      job->Work(first_task);
      state.Store(kIdle);
      finished.Change(0, 1);
    }
  }

  Signal state, finished;
  std::atomic<bool> reserved = false;
  Job* job = nullptr;
  int first_task = 0;
};

// It takes no lock and is never destroyed, so it serves in a forked child and
// while the process exits.
class WorkerPool final : public ThreadPool {
 public:
  WorkerPool() {
    pthread_atfork(nullptr, nullptr, [] {
      auto& pool = static_cast<WorkerPool&>(DefaultThreadPool());
      pool.size_ = 0;
      pool.growing_ = false;
    });
  }

  void Run(int count, Task task, void* data) override {
    for (int start = 0; start < count; start += kMostWorkers + 1) {
      Job job = {task, data, start, std::min(count - start, kMostWorkers + 1)};
      Worker* helpers[kMostWorkers];
      int helping = 0;
      for (int i = 0; helping + 1 < job.count; ++i) {
        if (i == size_.load(std::memory_order_acquire) && !Grow(job.count - 1))
          break;
        if (workers_[i].Offer(job, helping + 1))
          helpers[helping++] = &workers_[i];
      }
      job.Work(0);
      for (int i = 0; i < helping; ++i) helpers[i]->Release();
    }
  }

 private:
  // Starts one more worker, if one job wants it or a core is left for it.
  bool Grow(int wanted) {
    if (growing_.exchange(true, std::memory_order_acquire)) return false;
    const int size = size_.load(std::memory_order_relaxed);
    const bool grows =
        size < std::min(kMostWorkers, std::max(wanted, cores_ - 1)) &&
        Start(*std::construct_at(&workers_[size]));
    if (grows) size_.store(size + 1, std::memory_order_release);
    growing_.store(false, std::memory_order_release);
    return grows;
  }

  static bool Start(Worker& worker) {
    // A thread inherits its mask, and signals are for the host's own threads.
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL})
      sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    pthread_t thread;
    const auto serve = [](void* self) -> void* {
      static_cast<Worker*>(self)->Serve();
    };
    const bool started = pthread_create(&thread, nullptr, serve, &worker) == 0;
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (!started) return false;
    pthread_setname_np(thread, "doppio");
    pthread_detach(thread);
    return true;
  }

  const int cores_ = AvailableThreads();
  std::atomic<int> size_ = 0;
  std::atomic<bool> growing_ = false;
  Worker workers_[kMostWorkers];
};

}  // namespace

ThreadPool& DefaultThreadPool() {
  static ThreadPool& pool = *new WorkerPool;
  return pool;
}

int AvailableThreads() {
  cpu_set_t cores[8];  // Room for 8192, the most that Linux takes.
  int threads = sched_getaffinity(0, sizeof(cores), cores) == 0
                    ? CPU_COUNT_S(sizeof(cores), cores)
                    : 1;
  static const int quota = ControlGroup().CpuQuota();
  threads = std::min(threads, quota);
  // It may be a list, whose first number is for the outermost level.
  const char* variable = std::getenv("OMP_NUM_THREADS");
  const int64_t asked = variable ? std::strtol(variable, nullptr, 10) : 0;
  return asked > 0 && asked < threads ? static_cast<int>(asked) : threads;
}

}  // namespace doppio
