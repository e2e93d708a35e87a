// Values by name, in the order in which the names came. A long net has 100,000
// names and more, where std::unordered_map spends an allocation on each and
// misses the cache several times in each search.

#ifndef DOPPIO_WORKSPACE_GRAPH_NAME_TABLE_H_
#define DOPPIO_WORKSPACE_GRAPH_NAME_TABLE_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "doppio/core/builder.h"

namespace doppio {

class NameTable {
 public:
  // None if the name is new.
  Value Find(std::string_view name) const;
  // Adds a new name, with no value. The reference lasts until the next call.
  Value& operator[](std::string_view name);
  void Reserve(size_t count);

  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  struct Slot {
    uint32_t hash = 0;
    int entry = -1;
  };

  // The slot that has the name, or else the free one where it belongs.
  size_t SlotOf(std::string_view name, uint32_t hash) const;

  std::vector<std::pair<std::string, Value>> entries_;
  // Probed linearly. Their number is a power of two, and at most half are used.
  std::vector<Slot> slots_;
};

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_GRAPH_NAME_TABLE_H_
