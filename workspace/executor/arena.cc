#include "doppio/workspace/executor/arena.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <tuple>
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
    by_offset_[offset] = bytes;
    by_size_.emplace(bytes, offset);
  }

  void Remove(std::map<int64_t, int64_t>::iterator gap) {
    by_size_.erase({gap->second, gap->first});
    by_offset_.erase(gap);
  }

  std::map<int64_t, int64_t> by_offset_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t end_ = 0;
};

}  // namespace

int64_t PlanArena(std::vector<Lifetime>& lifetimes) {
  // Within a step, memory is taken before any is given back.
  std::vector<std::tuple<int, bool, size_t>> events;
  for (size_t i = 0; i < lifetimes.size(); ++i) {
    if (lifetimes[i].bytes == 0) continue;
    events.emplace_back(lifetimes[i].first, false, i);
    events.emplace_back(lifetimes[i].last, true, i);
  }
  std::ranges::sort(events);
  Gaps gaps;
  for (const auto& [step, ends, index] : events) {
    Lifetime& lifetime = lifetimes[index];
    const int64_t bytes = RoundUp(lifetime.bytes, Memory::kAlignment);
    if (ends) {
      gaps.GiveBack(lifetime.offset, bytes);
    } else {
      lifetime.offset = gaps.Take(bytes);
    }
  }
  return gaps.end();
}

}  // namespace doppio::executor
