// Parallel loops. Work is cut into as many shares as the context has threads,
// and a result depends on that number alone, not on which thread takes which
// share. Inside other parallel work it is one share, and runs inline. An
// exception reaches the caller.

#ifndef DOPPIO_CORE_PARALLEL_H_
#define DOPPIO_CORE_PARALLEL_H_

#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/core/export.h"
#include "doppio/core/sys/thread_pool.h"

namespace doppio {

// One thread's place among those that share a piece of work.
struct Team {
  int thread = 0;
  int size = 1;

  // This thread's even share of [0, count) is [Begin, End).
  int64_t Begin(int64_t count) const { return Cut(count, thread); }
  int64_t End(int64_t count) const { return Cut(count, thread + 1); }

 private:
  int64_t Cut(int64_t count, int part) const {
    return count / size * part + count % size * part / size;
  }
};

// Waking the team costs about a microsecond, and moving data between the cores'
// caches several more, so work shorter than this runs inline.
inline constexpr double kLeastParallelNanoseconds = 6000;

inline bool WorthThreads(const Context& ctx, double nanoseconds) {
  return ctx.threads > 1 && (nanoseconds >= kLeastParallelNanoseconds ||
                             (ctx.device->always_threads && nanoseconds > 0));
}

namespace internal {
DOPPIO_EXPORT void RunTeam(int count,
                           void (*call)(const void* body, const Team& team),
                           const void* body);
}  // namespace internal

// Calls body(team) for each share. They may run one after another, so none may
// wait for one that has not begun. `nanoseconds` is a rough estimate of the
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
