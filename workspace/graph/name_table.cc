#include "doppio/workspace/graph/name_table.h"

#include <bit>
#include <functional>

namespace doppio {
namespace {

uint32_t HashOfName(std::string_view name) {
  return static_cast<uint32_t>(std::hash<std::string_view>()(name));
}

}  // namespace

size_t NameTable::SlotOf(std::string_view name, uint32_t hash) const {
  const size_t mask = slots_.size() - 1;
  for (size_t at = hash & mask;; at = (at + 1) & mask) {
    const Slot& slot = slots_[at];
    if (slot.entry < 0 ||
        (slot.hash == hash && entries_[slot.entry].first == name)) {
      return at;
    }
  }
}

Value NameTable::Find(std::string_view name) const {
  if (entries_.empty()) return {};
  const int entry = slots_[SlotOf(name, HashOfName(name))].entry;
  return entry < 0 ? Value() : entries_[entry].second;
}

Value& NameTable::operator[](std::string_view name) {
  Reserve(entries_.size() + 1);
  const uint32_t hash = HashOfName(name);
  Slot& slot = slots_[SlotOf(name, hash)];
  if (slot.entry < 0) {
    entries_.emplace_back(name, Value());
    slot = {hash, static_cast<int>(entries_.size()) - 1};
  }
  return entries_[slot.entry].second;
}

void NameTable::Reserve(size_t count) {
  if (2 * count <= slots_.size()) return;
  const size_t size = std::bit_ceil(2 * count);
  entries_.reserve(size / 2);
  for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(size))) {
    if (slot.entry >= 0)
      slots_[SlotOf(entries_[slot.entry].first, slot.hash)] = slot;
  }
}

}  // namespace doppio
