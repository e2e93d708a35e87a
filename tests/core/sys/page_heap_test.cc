#include "doppio/core/sys/page_heap.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <span>
#include <thread>
#include <vector>

#include "doppio/core/tensor.h"

namespace doppio {
namespace {

TEST(PageHeap, ANewBlockTakesTheSmallestHoleThatFits) {
  PageHeap heap;
  std::vector<void*> blocks;
  for (const int pages : {9, 1, 4, 1, 2, 3, 1})
    blocks.push_back(heap.Allocate(pages * PageHeap::kPageBytes - 5));
  for (const int i : {0, 2, 4, 5}) heap.Free(blocks[i]);
  EXPECT_EQ(heap.Allocate(5 * PageHeap::kPageBytes), blocks[4]);
  EXPECT_EQ(heap.Allocate(3 * PageHeap::kPageBytes), blocks[2]);
  EXPECT_EQ(heap.Allocate(2 * PageHeap::kPageBytes), blocks[0]);
  EXPECT_EQ(heap.Free(&heap), 0);
}

TEST(PageHeap, TrimmingSparesLiveBlocksAndAtLastUnmapsAll) {
  PageHeap heap;
  std::mt19937 random(1);
  std::vector<std::span<char>> live;
  const auto free_one = [&] {
    std::swap(live[random() % live.size()], live.back());
    const std::span<char> block = live.back();
    for (size_t i = 0; i < block.size(); i += 1000)
      ASSERT_EQ(block[i], static_cast<char>(block.size() | 1));
    EXPECT_GE(heap.Free(block.data()), block.size());
    live.pop_back();
  };
  for (int step = 0; step < 300; ++step) {
    const size_t bytes = 1 + random() % (step % 10 ? 1 << 20 : 12 << 20);
    live.emplace_back(static_cast<char*>(heap.Allocate(bytes)), bytes);
    std::memset(live.back().data(), static_cast<char>(bytes | 1), bytes);
    if (random() % 4 != 0) free_one();
    if (random() % 8 == 0) heap.Trim();
  }
  while (!live.empty()) free_one();
  heap.Trim();
  EXPECT_EQ(heap.mapped_bytes(), 0);
}

TEST(WeightMemoryScope, ItsTensorsOutliveItOnAnyThread) {
  std::vector<Tensor> tensors;
  {
    const WeightMemoryScope scope;
    for (int i = 0; i < 12; ++i) {
      tensors.emplace_back(DType::kInt32, Shape{1 << 18});
      std::ranges::fill(tensors.back().values<int32_t>(), i);
    }
  }
  std::jthread([&] {
    tensors.erase(tensors.begin(), tensors.end() - 1);
  }).join();
  EXPECT_EQ(std::ranges::count(tensors[0].values<int32_t>(), 11), 1 << 18);
}

}  // namespace
}  // namespace doppio
