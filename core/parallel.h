// The one thread pool. Work runs inline or on the whole team, because OpenMP
// allocates whenever the team's size changes. It runs inline inside other
// parallel work and after a fork. An exception reaches the caller.

#ifndef DOPPIO_CORE_PARALLEL_H_
#define DOPPIO_CORE_PARALLEL_H_

#include <cstdint>

#include "doppio/core/context.h"

namespace doppio {

// One thread's place among those that share a piece of work.
struct Team {
  int thread = 0;
  int size = 1;

  // This thread's even share of [0, count) is [Begin, End).
  int64_t Begin(int64_t count) const { return Cut(count, thread); }
  int64_t End(int64_t count) const { return Cut(count, thread + 1); }

  // Waits for the whole team. A body that calls this must not throw.
  void Barrier() const;

 private:
  int64_t Cut(int64_t count, int part) const {
    return count / size * part + count % size * part / size;
  }
};

// The cores that this process may use.
int AvailableThreads();

// Waking the team costs about a microsecond, and moving data between the cores'
// caches several more, so work shorter than this runs inline.
inline constexpr double kLeastParallelNanoseconds = 6000;

inline bool WorthThreads(const Context& ctx, double nanoseconds) {
  return ctx.threads > 1 && (nanoseconds >= kLeastParallelNanoseconds ||
                             (ctx.device->always_threads && nanoseconds > 0));
}

namespace internal {
void RunTeam(int threads, void (*call)(const void* body, const Team& team),
             const void* body);
}  // namespace internal

// Calls body(team) on each thread. `nanoseconds` is a rough estimate of the
// whole work on one core.
template <class Body>
void ParallelTeam(const Context& ctx, double nanoseconds, const Body& body) {
  if (!WorthThreads(ctx, nanoseconds)) {
    body(Team{});
    return;
  }
  internal::RunTeam(
      ctx.threads,
      [](const void* erased, const Team& team) {
        (*static_cast<const Body*>(erased))(team);
      },
      &body);
}

// Calls body(begin, end) on ranges that together cover [0, count).
template <class Body>
void ParallelFor(const Context& ctx, int64_t count, double nanoseconds_each,
                 const Body& body) {
  ParallelTeam(ctx, count > 1 ? nanoseconds_each * count : 0,
               [&](const Team& team) {
                 const int64_t begin = team.Begin(count), end = team.End(count);
                 if (begin < end) body(begin, end);
               });
}

}  // namespace doppio

#endif  // DOPPIO_CORE_PARALLEL_H_
