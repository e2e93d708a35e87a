#include "doppio/workspace/executor/arena.h"

#include <map>
#include <queue>
#include <set>
#include <utility>

#include "doppio/core/shape.h"
#include "doppio/core/sys/memory.h"

namespace doppio::executor {
namespace {

// Best fit, with neighbouring gaps merged.
class Gaps {
 public:
  int64_t Take(int64_t bytes) {
    if (const auto fit = by_size_.lower_bound({bytes, 0});
        fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      Remove(by_offset_.find(offset));
      if (size > bytes) Insert(offset + bytes, size - bytes);
      return offset;
    }
    const int64_t offset = AbsorbGapBefore(end_);
    end_ = CheckedAdd(offset, bytes);
    return offset;
  }

  void GiveBack(int64_t offset, int64_t bytes) {
    int64_t end = offset + bytes;
    if (const auto next = by_offset_.find(end); next != by_offset_.end()) {
      end += next->second;
      Remove(next);
    }
    offset = AbsorbGapBefore(offset);
    Insert(offset, end - offset);
  }

  int64_t end() const { return end_; }

 private:
  using ByOffset = std::map<int64_t, int64_t>;
  using BySize = std::set<std::pair<int64_t, int64_t>>;

  // Removes a gap that ends at `offset`, and returns where it began.
  int64_t AbsorbGapBefore(int64_t offset) {
    auto gap = by_offset_.lower_bound(offset);
    if (gap == by_offset_.begin()) return offset;
    const auto [begin, size] = *--gap;
    if (begin + size != offset) return offset;
    Remove(gap);
    return begin;
  }

  void Insert(int64_t offset, int64_t bytes) {
    if (spares_.empty()) {
      by_offset_[offset] = bytes;
      by_size_.emplace(bytes, offset);
      return;
    }
    auto& [offset_node, size_node] = spares_.back();
    offset_node.key() = offset;
    offset_node.mapped() = bytes;
    size_node.value() = {bytes, offset};
    by_offset_.insert(std::move(offset_node));
    by_size_.insert(std::move(size_node));
    spares_.pop_back();
  }

  void Remove(ByOffset::iterator gap) {
    BySize::node_type size_node = by_size_.extract({gap->second, gap->first});
    spares_.emplace_back(by_offset_.extract(gap), std::move(size_node));
  }

  ByOffset by_offset_;
  BySize by_size_;
  // The nodes of gaps that are gone, which save allocations.
  std::vector<std::pair<ByOffset::node_type, BySize::node_type>> spares_;
  int64_t end_ = 0;
};

}  // namespace

int64_t PlanArena(std::vector<Lifetime>& lifetimes) {
  const auto ends_later = [](const Lifetime* a, const Lifetime* b) {
    return a->last > b->last;
  };
  std::priority_queue<const Lifetime*, std::vector<const Lifetime*>,
                      decltype(ends_later)>
      alive;
  Gaps gaps;
  for (Lifetime& lifetime : lifetimes) {
    if (lifetime.bytes == 0) continue;
    for (; !alive.empty() && alive.top()->last < lifetime.first; alive.pop())
      gaps.GiveBack(alive.top()->offset,
                    RoundUp(alive.top()->bytes, Memory::kAlignment));
    lifetime.offset = gaps.Take(RoundUp(lifetime.bytes, Memory::kAlignment));
    alive.push(&lifetime);
  }
  return gaps.end();
}

}  // namespace doppio::executor
