#include <gmock/gmock.h>

#include <algorithm>
#include <vector>

#include "doppio/core/random.h"
#include "doppio/core/shape.h"
#include "doppio/core/sys/memory.h"
#include "doppio/workspace/executor/arena.h"

namespace doppio {
namespace {

using executor::Lifetime;
using executor::PlanArena;

TEST(Arena, AChainTakesTurnsWithTwoPlaces) {
  std::vector<Lifetime> chain;
  for (int step = 0; step < 100; ++step)
    chain.push_back({1000, step, step + 1});
  EXPECT_EQ(PlanArena(chain), 2 * 1024);
}

TEST(Arena, NeighbouringGapsMergeAndTheLastOneGrows) {
  std::vector<Lifetime> merged = {
      {64, 0, 0}, {64, 0, 0}, {64, 0, 1}, {128, 1, 1}};
  EXPECT_EQ(PlanArena(merged), 192);
  std::vector<Lifetime> grown = {
      {64, 0, 1}, {64, 0, 0}, {256, 1, 1}, {0, 0, 1}};
  EXPECT_EQ(PlanArena(grown), 320);
}

TEST(Arena, NothingThatLivesAtOnceOverlaps) {
  for (int seed = 0; seed < 50; ++seed) {
    const Random random(seed);
    std::vector<Lifetime> all;
    for (uint64_t i = 0; i < 3 * 60; i += 3) {
      const auto first = static_cast<int>(random.Below(i, 40));
      all.push_back({static_cast<int64_t>(1 + random.Below(i + 1, 2000)), first,
                     first + static_cast<int>(random.Below(i + 2, 8))});
    }
    const int64_t size = PlanArena(all);
    for (const Lifetime& a : all) {
      ASSERT_EQ(a.offset % Memory::kAlignment, 0);
      ASSERT_LE(a.offset + a.bytes, size);
      const auto collides = [&](const Lifetime& b) {
        return std::max(a.first, b.first) <= std::min(a.last, b.last) &&
               std::max(a.offset, b.offset) <
                   std::min(a.offset + a.bytes, b.offset + b.bytes);
      };
      ASSERT_EQ(std::ranges::count_if(all, collides), 1) << "seed " << seed;
    }
  }
}

}  // namespace
}  // namespace doppio
