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

// Calls a function object that outlives it.
template <class... Args>
class Callback {
 public:
  template <class Body>
  Callback(const Body& body)
      : body_(&body), call_([](const void* erased, Args... args) {
          (*static_cast<const Body*>(erased))(args...);
        }) {}

  void operator()(Args... args) const { call_(body_, args...); }

 private:
  const void* body_;
  void (*call_)(const void*, Args...);
};

// ParallelFor on ranges that begin at a multiple of `unit`. It builds its body
// once, where ParallelFor also inlines it for one thread.
void ForRanges(const Context& ctx, int64_t count, int64_t unit,
               double nanoseconds_each, Callback<int64_t, int64_t> body);

// Calls one(ctx, i) for i in [begin, end). Each thread takes whole matrices,
// and all share the work of those left over.
void ForMatrices(const Context& ctx, int64_t begin, int64_t end,
                 double nanoseconds_each,
                 Callback<const Context&, int64_t> one);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_BALANCE_H_
