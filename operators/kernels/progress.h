#ifndef DOPPIO_OPERATORS_KERNELS_PROGRESS_H_
#define DOPPIO_OPERATORS_KERNELS_PROGRESS_H_

#include <hwy/cache_control.h>

#include <atomic>
#include <cstdint>
#include <thread>

#include "doppio/core/parallel.h"

namespace doppio::kernels {

// How far one thread has come, for another that needs its results. Threads work
// on successive panels at once, each close behind the one before.
class alignas(64) Progress {
 public:
  void Reach(int64_t value) { value_.store(value, std::memory_order_release); }

  void Await(int64_t value) const {
    constexpr int kSpinsBeforeYielding = 256;
    for (int spins = 0; value_.load(std::memory_order_acquire) < value;) {
      if (spins < kSpinsBeforeYielding) {
        ++spins;
        hwy::Pause();
      } else {
        std::this_thread::yield();
      }
    }
  }

 private:
  std::atomic<int64_t> value_ = 0;
};

// Calls body(panel, thread) for the panels in order, on at most `threads`
// threads. A panel has begun before the next is taken, so each may wait for
// earlier ones.
template <class Body>
void ForPanelsInTurn(const Context& ctx, int64_t threads, int64_t panels,
                     const Body& body) {
  std::atomic<int64_t> next = 0;
  ParallelTeam(ctx, threads > 1 ? kLeastParallelNanoseconds : 0,
               [&](const Team& team) {
                 if (team.thread >= threads) return;
                 for (int64_t p = next++; p < panels; p = next++) {
                   body(p, team.thread);
                 }
               });
}

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_PROGRESS_H_
