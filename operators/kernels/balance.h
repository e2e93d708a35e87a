// Cores seldom run at one speed, so in long work a thread that has finished its
// own share takes slices of the others'. No result depends on who takes which.

#ifndef DOPPIO_OPERATORS_KERNELS_BALANCE_H_
#define DOPPIO_OPERATORS_KERNELS_BALANCE_H_

#include <atomic>
#include <cstdint>
#include <memory>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"

namespace doppio::kernels {

// Shorter work gains more from staying in the cache where it was last time.
inline constexpr double kLeastBalancedNanoseconds = 200e3;

// Calls body(owner, slice) for `slices` slices of each thread's share. A thread
// always does its own first slice, which must ask for as much scratch memory as
// any other.
template <class Body>
void ForSlices(const Context& ctx, int slices, const Body& body) {
  struct alignas(64) Counter {
    std::atomic<int> next = 1;
  };
  const Scratch<Counter> counters(ctx.threads);
  std::uninitialized_default_construct_n(counters.data(), ctx.threads);
  ParallelTeam(ctx, kLeastBalancedNanoseconds, [&](const Team& team) {
    body(team, 0);
    for (int turn = 0; turn < team.size; ++turn) {
      const Team owner{(team.thread + turn) % team.size, team.size};
      std::atomic<int>& next = counters[owner.thread].next;
      for (int slice = next++; slice < slices; slice = next++) {
        body(owner, slice);
      }
    }
  });
}

// ParallelFor, for items that all need the same scratch memory.
template <class Body>
void BalancedFor(const Context& ctx, int64_t count, double nanoseconds_each,
                 const Body& body) {
  constexpr int kSlices = 16;
  if (ctx.threads == 1 || count < int64_t{kSlices} * ctx.threads ||
      count * nanoseconds_each < kLeastBalancedNanoseconds) {
    return ParallelFor(ctx, count, nanoseconds_each, body);
  }
  ForSlices(ctx, kSlices, [&](const Team& owner, int slice) {
    const Team piece{owner.thread * kSlices + slice, owner.size * kSlices};
    body(piece.Begin(count), piece.End(count));
  });
}

// Calls one(ctx, i) for i in [begin, end). Each thread takes whole matrices,
// and all share the work of those left over.
template <class One>
void ForMatrices(const Context& ctx, int64_t begin, int64_t end,
                 double nanoseconds_each, const One& one) {
  constexpr double kWorthSharing = 100e3;
  const int64_t shared = end - begin == 1 ? 1
                         : nanoseconds_each > kWorthSharing
                             ? (end - begin) % ctx.threads
                             : 0;
  if (begin + shared < end) {
    BalancedFor(ctx, end - begin - shared, nanoseconds_each,
                [&](int64_t first, int64_t last) {
                  for (int64_t i = first; i < last; ++i) {
                    one(ctx.OneThread(), begin + i);
                  }
                });
  }
  for (int64_t i = end - shared; i < end; ++i) one(ctx, i);
}

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_BALANCE_H_
