// Runs the bodies of kernels. A launch has fewer blocks and threads than it
// asks for, so each takes several items, and the threads of a team are fibers
// that take turns from barrier to barrier.

#include "doppio/operators/kernels/cuda/launch.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "doppio/core/random.h"
#include "doppio/tests/cuda/emulator/machine.h"

namespace doppio::kernels::cuda {
namespace {

constexpr int kBlocks = 2, kLanes = 3;

struct Fiber {
  ucontext_t context;
  bool done;
  std::array<char, 1 << 16> stack;
};

// One launch runs at a time.
std::array<Fiber, kLanes> fibers;
ucontext_t scheduler;
int running;
const std::function<void(int)>* job;

void RunFiber() {
  (*job)(running);
  fibers[running].done = true;
}

void RunTeam(const std::function<void(int)>& lane) {
  job = &lane;
  for (Fiber& fiber : fibers) {
    getcontext(&fiber.context);
    fiber.context.uc_stack = {fiber.stack.data(), 0, fiber.stack.size()};
    fiber.context.uc_link = &scheduler;
    fiber.done = false;
    makecontext(&fiber.context, RunFiber, 0);
  }
  // The order changes, so that what lacks a barrier goes wrong.
  for (uint64_t round = 0; !fibers[0].done; ++round) {
    const bool backwards = Random(0).Bits(round) & 1;
    for (int i = 0; i < kLanes; ++i) {
      running = backwards ? kLanes - 1 - i : i;
      swapcontext(&scheduler, &fibers[running].context);
    }
    for (const Fiber& fiber : fibers)
      EMULATOR_REQUIRE(fiber.done == fibers[0].done);
  }
}

using Thread = std::function<void(int64_t block, int64_t blocks, const Team&)>;

void RunGrid(const Geometry& geometry, bool in_teams, const Thread& thread) {
  constexpr int64_t kGuard = 64;
  const int64_t blocks =
      std::min<int64_t>(geometry.blocks * geometry.teams, kBlocks);
  const int64_t shared_bytes =
      in_teams ? geometry.team_bytes - geometry.team_size * sizeof(double) : 0;
  for (int64_t block = blocks - 1; block >= 0; --block) {
    std::array<double, kLanes> partials;
    std::vector<char> shared(shared_bytes + kGuard, '\xff');
    const auto lane = [&](int i) {
      thread(block, blocks, {i, kLanes, partials.data(), shared.data()});
    };
    if (in_teams) RunTeam(lane);
    for (int i = kLanes - 1; !in_teams && i >= 0; --i) lane(i);
    EMULATOR_REQUIRE(std::count(shared.end() - kGuard, shared.end(), '\xff') ==
                     kGuard);
  }
}

void CheckLaunch(const Geometry& geometry, int most_threads, const void* body,
                 size_t bytes) {
  const auto [blocks, teams, team_size, team_bytes] = geometry;
  EMULATOR_REQUIRE(blocks >= 1 && blocks < int64_t{1} << 31);
  EMULATOR_REQUIRE(teams >= 1 && team_size >= 1 &&
                   teams * team_size <= most_threads && most_threads <= 1024);
  // A barrier is for a whole block, or for a part of one warp.
  EMULATOR_REQUIRE(kWarp % team_size == 0 ||
                   (teams == 1 && team_size % kWarp == 0));
  EMULATOR_REQUIRE(teams * team_bytes <= 99 << 10 && team_bytes % 16 == 0);
  for (size_t at = 0; at + sizeof(void*) <= bytes; at += sizeof(void*)) {
    const void* word = nullptr;
    std::memcpy(&word, static_cast<const char*>(body) + at, sizeof(word));
    EMULATOR_REQUIRE(word == nullptr || !emulator::IsHostOnly(word));
  }
}

void Schedule(cudaStream_t stream, const Geometry& geometry, bool in_teams,
              const Thread& thread) {
  emulator::Enqueue(stream, [=] { RunGrid(geometry, in_teams, thread); });
}

}  // namespace

void HostBarrier() { swapcontext(&fibers[running].context, &scheduler); }

cudaError_t SortKeys(cudaStream_t stream, void* workspace,
                     size_t& workspace_bytes, const uint64_t* keys,
                     uint64_t* sorted, int count, int bits) {
  const size_t bytes = count * sizeof(uint64_t), needed = bytes + 100;
  if (!workspace) {
    workspace_bytes = needed;
    return cudaSuccess;
  }
  using emulator::IsOnDevice;
  EMULATOR_REQUIRE(workspace_bytes >= needed && IsOnDevice(workspace, needed));
  EMULATOR_REQUIRE(IsOnDevice(keys, bytes) && IsOnDevice(sorted, bytes));
  EMULATOR_REQUIRE(keys != sorted && bits <= 64);
  emulator::Enqueue(stream, [=] {
    std::memset(workspace, 0xff, needed);
    std::copy_n(keys, count, sorted);
    std::sort(sorted, sorted + count, [=](uint64_t a, uint64_t b) {
      return a << (64 - bits) < b << (64 - bits);
    });
  });
  return cudaSuccess;
}

template <class Body>
cudaError_t LaunchBody(cudaStream_t stream, const Geometry& geometry,
                       int64_t items, const Body& body) {
  Body copy = body;
#if __has_builtin(__builtin_clear_padding)
  __builtin_clear_padding(&copy);
  CheckLaunch(geometry, MostThreads<Body>(), &copy, sizeof(copy));
#else
  CheckLaunch(geometry, MostThreads<Body>(), &copy,
              0);  // Padding could look like an address.
#endif
  const Thread thread = [copy, items](int64_t block, int64_t blocks,
                                      const Team& team) {
    RunThread(copy, items, block, blocks, team);
  };
  Schedule(stream, geometry, kTakesTeam<Body>, thread);
  return cudaSuccess;
}

}  // namespace doppio::kernels::cuda

#include "doppio/operators/kernels/cuda/launch_list.h"
