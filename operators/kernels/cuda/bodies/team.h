// Threads that work on one item together.

#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_TEAM_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_TEAM_H_

#include <cstdint>
#include <type_traits>

#include "doppio/operators/kernels/cuda/bodies/portable.h"

namespace doppio::kernels::cuda {

inline constexpr int kWarp = 32;

// Whoever runs a Team on the host defines this.
void HostBarrier();

// One thread of a team, which is a block, a warp or a part of a warp. All must
// reach the same calls, and write to memory only inside ForEach; then no two
// race unless two items of one ForEach do.
struct Team {
  template <class Index, class Body>
  DOPPIO_PORTABLE void ForEach(Index count, const Body& body) const {
    Barrier();
    for (Index i = lane; i < count; i += size) body(i);
    Barrier();
  }

  // Combines the `depth` rows of `width` slots into the first row.
  template <class T, class Combine>
  DOPPIO_PORTABLE void Fold(T* slots, int depth, int width,
                            const Combine& combine) const {
    for (int left = depth; left > 1; left = (left + 1) / 2) {
      const int distance = (left + 1) / 2 * width;
      for (int i = lane; i < left / 2 * width; i += size)
        slots[i] = combine(slots[i], slots[i + distance]);
      Barrier();
    }
  }

  // Gives every thread the combination of `start` and all term(i).
  template <class T, class Term, class Combine>
  DOPPIO_PORTABLE T Reduce(int64_t count, T start, const Term& term,
                           const Combine& combine) const {
    static_assert(sizeof(T) <= sizeof(double));
    // Runs of limited length keep the rounding of a long sum small.
    const int64_t run = int64_t{128} * size;
    T own = start;
    for (int64_t first = lane; first < count; first += run) {
      T part = start;
      for (int64_t i = first; i < Min(count, first + run); i += size)
        part = combine(part, term(i));
      own = combine(own, part);
    }
    T* const all = static_cast<T*>(partials);
    ForEach(size, [&](int i) { all[i] = own; });
    Fold(all, size, 1, combine);
    return all[0];
  }
  template <class T, class Term>
  DOPPIO_PORTABLE T Sum(int64_t count, const Term& term) const {
    return Reduce(count, T{0}, term, [](T a, T b) { return a + b; });
  }

  DOPPIO_PORTABLE void Barrier() const {
#ifdef __CUDA_ARCH__
    if (size > kWarp) return __syncthreads();
    __syncwarp(~0U >> (kWarp - size) << (threadIdx.y * size % kWarp));
#else
    HostBarrier();
#endif
  }

  int lane, size;
  void* partials;  // A double for each thread.
  void* shared;    // As much as the launch asked for.
};

template <class Body>
inline constexpr bool kTakesTeam =
    std::is_invocable_v<const Body&, const Team&, int64_t>;

// The threads of a block share its registers, so only a body that needs few
// should ask for more threads, by a member kMostThreads.
template <class Body>
constexpr int MostThreads() {
  if constexpr (requires { Body::kMostThreads; }) {
    return Body::kMostThreads;
  } else {
    return 256;
  }
}

// All that a thread of the team `own` does in a launch of `count` items.
template <class Body>
DOPPIO_PORTABLE void RunThread(const Body& body, int64_t count, int64_t own,
                               int64_t teams, const Team& team) {
  if constexpr (kTakesTeam<Body>) {
    for (int64_t i = own; i < count; i += teams) body(team, i);
  } else {
    const int64_t step = teams * team.size;
    for (int64_t i = own * team.size + team.lane; i < count; i += step) body(i);
  }
}

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_TEAM_H_
