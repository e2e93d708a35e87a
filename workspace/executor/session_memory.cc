#include "doppio/workspace/executor/session_memory.h"

#include <algorithm>
#include <bit>

namespace doppio::executor {
namespace {

// Four sizes to each doubling, so that tensors of nearly one size take turns.
int64_t CapacityFor(int64_t bytes) {
  const auto power = static_cast<int64_t>(std::bit_floor<uint64_t>(bytes));
  return RoundUp(bytes, std::max(power / 4, Memory::kAlignment));
}

}  // namespace

char* SessionMemory::Arena(const Memory& memory, int64_t bytes) {
  Block& arena = arenas_[&memory];
  if (bytes > arena.bytes) {
    ++generation_;
    // Room to spare, so that a growing sequence seldom moves it.
    const int64_t capacity = std::max(bytes, arena.bytes + arena.bytes / 4);
    arena = {};  // Frees the old buffer first.
    arena = {AllocateBuffer(capacity, memory), capacity};
  }
  return static_cast<char*>(arena.buffer.get());
}

Tensor SessionMemory::Take(const TensorType& type, const Memory& memory) {
  const int64_t capacity = CapacityFor(type.bytes());
  Spares& spares = spares_[{&memory, capacity}];
  spares.age = 0;
  if (spares.tensors.empty())
    spares.tensors.emplace_back(DType::kUInt8, Shape{capacity}, memory);
  Tensor tensor = std::move(spares.tensors.back());
  spares.tensors.pop_back();
  tensor.Reset(type, memory);
  return tensor;
}

void SessionMemory::GiveBack(Tensor tensor) {
  Spares& spares = spares_[{&tensor.memory(), CapacityFor(tensor.bytes())}];
  spares.tensors.push_back(std::move(tensor));
}

void SessionMemory::Age(int most_age) {
  for (auto& [size, spares] : spares_) ++spares.age;
  std::erase_if(spares_,
                [&](const auto& entry) { return entry.second.age > most_age; });
}

}  // namespace doppio::executor
