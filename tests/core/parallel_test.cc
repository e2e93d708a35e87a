#include "doppio/core/parallel.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <cstdlib>
#include <numeric>
#include <thread>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/scratch.h"

namespace doppio {
namespace {

using testing::Each;

constexpr double kLongWork = 1e6;

Context WithThreads(int threads) { return {&CpuDevice(), threads}; }

bool CoversEachOnce(int threads, int64_t count) {
  std::vector<int> visits(count);
  ParallelFor(WithThreads(threads), count, kLongWork,
              [&](int64_t begin, int64_t end) {
                for (int64_t i = begin; i < end; ++i) ++visits[i];
              });
  return std::ranges::count(visits, 1) == count;
}

// Each share waits for all to begin, and so has a thread of its own.
template <class Body>
void OnSeparateThreads(int threads, const Body& body) {
  std::atomic<int> begun = 0;
  ParallelTeam(WithThreads(threads), kLongWork, [&](const Team& team) {
    for (++begun; begun < threads;) std::this_thread::yield();
    body(team.thread);
  });
}

// By then the main thread's own objects have been destroyed.
TEST(Parallel, ServesWhileTheProcessExits) {
  const auto work = +[] {
    const Scratch<int> sums(2);
    ParallelTeam(WithThreads(2), kLongWork, [&](const Team& team) {
      const Scratch<int> ones(1 << 20);
      std::fill_n(ones.data(), 1 << 20, 1);
      sums[team.thread] =
          std::accumulate(ones.data(), ones.data() + (1 << 20), 0);
    });
    if (sums[0] + sums[1] != 2 << 20) _exit(1);
  };
  const auto twice = [&] {
    work();
    std::atexit(work);
    std::exit(0);
  };
  EXPECT_EXIT(twice(), testing::ExitedWithCode(0), "");
}

class BackwardsPool : public ThreadPool {
 public:
  BackwardsPool() { SetThreadPool(this); }
  ~BackwardsPool() override { SetThreadPool(nullptr); }

  void Run(int count, Task task, void* data) override {
    for (int i = count; i-- > 0; ++tasks) std::thread(task, data, i).join();
  }

  int tasks = 0;
};

TEST(Parallel, CoversEachItemOnce) {
  for (const int threads : {1, 2, 3, 65, 300}) {
    for (const int count : {0, 1, 2, 7, 1000})
      EXPECT_TRUE(CoversEachOnce(threads, count)) << count << " on " << threads;
  }
}

TEST(Parallel, ServesManyCallersAtOnce) {
  std::atomic<int> faults = 0;
  std::vector<std::thread> callers(4);
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      for (int i = 0; i < 2000; ++i) faults += !CoversEachOnce(2 + i % 3, 9);
    });
  }
  for (std::thread& caller : callers) caller.join();
  EXPECT_EQ(faults, 0);
}

TEST(Parallel, RunsInlineInsideItself) {
  std::vector<int> sizes(3);
  OnSeparateThreads(3, [&](int outer) {
    ParallelTeam(WithThreads(3), kLongWork,
                 [&](const Team& team) { sizes[outer] += team.size; });
  });
  EXPECT_THAT(sizes, Each(1));
}

TEST(Parallel, ThrowsTheFirstSharesError) {
  const BackwardsPool pool;
  const auto fail = [] {
    ParallelFor(WithThreads(4), 4, kLongWork, [](int64_t begin, int64_t) {
      DOPPIO_ENFORCE(begin == 0, "share {}", begin);
    });
  };
  EXPECT_THAT(fail, testing::ThrowsMessage<Error>("share 1"));
}

TEST(Parallel, TakesTheCallersRounding) {
  OnSeparateThreads(3, [](int) {});  // A new thread would inherit the mode.
  for (const int mode : {FE_UPWARD, FE_DOWNWARD, FE_TONEAREST}) {
    std::fesetround(mode);
    const volatile float one = 1, three = 3;
    const volatile float expected = one / three;
    std::vector<float> thirds(3);
    OnSeparateThreads(3, [&](int i) { thirds[i] = one / three; });
    std::fesetround(FE_TONEAREST);
    EXPECT_THAT(thirds, Each(float{expected})) << mode;
  }
}

TEST(Parallel, GivesAShareItsScratchOnAnyThread) {
  std::vector<float*> first(3), second(3);
  OnSeparateThreads(3, [&](int i) { first[i] = Scratch<float>(99).data(); });
  const BackwardsPool pool;
  ParallelTeam(WithThreads(3), kLongWork, [&](const Team& team) {
    second[team.thread] = Scratch<float>(99).data();
  });
  EXPECT_EQ(first, second);
  EXPECT_NE(first[0], first[1]);
  EXPECT_NE(first[1], first[2]);
}

TEST(ThreadPool, CanBeTheHosts) {
  BackwardsPool pool;
  EXPECT_TRUE(CoversEachOnce(5, 100));
  EXPECT_EQ(pool.tasks, 5);
}

TEST(ThreadPool, HasWorkersInAForkedChild) {
  OnSeparateThreads(3, [](int) {});
  std::atomic<bool> stop = false;
  std::thread busy([&] {
    while (!stop) ParallelFor(WithThreads(3), 3, kLongWork, [](auto, auto) {});
  });
  for (int i = 0; i < 10; ++i) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      OnSeparateThreads(3, [](int) {});
      _exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  stop = true;
  busy.join();
}

TEST(AvailableThreads, FollowsTheVariableAndTheAffinity) {
  unsetenv("OMP_NUM_THREADS");
  const int cores = AvailableThreads();
  for (const auto& [text, expected] : {std::pair{"1", 1},
                                       {"1,4", 1},
                                       {"100000", cores},
                                       {"0", cores},
                                       {"many", cores}}) {
    setenv("OMP_NUM_THREADS", text, 1);
    EXPECT_EQ(AvailableThreads(), expected) << text;
  }
  unsetenv("OMP_NUM_THREADS");
  std::thread([] {
    cpu_set_t one = {};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(AvailableThreads(), 1);
  }).join();
}

}  // namespace
}  // namespace doppio
