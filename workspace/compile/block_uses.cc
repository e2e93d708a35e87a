#include "doppio/workspace/compile/block_uses.h"

#include <algorithm>

namespace doppio::codegen {

BlockUses::BlockUses(const Program& program, const Block& block)
    : program_(program), block_(block), accesses_(block.size()) {
  for (int position = 0; position < std::ssize(block); ++position)
    Update(position);
}

void BlockUses::Update(int position) {
  for (const Access& old : accesses_[position])
    (old.writes ? writers_ : readers_)[old.buffer].erase(position);
  accesses_[position] = AccessesOf(block_[position]);
  for (const Access& access : accesses_[position]) {
    (access.writes ? writers_ : readers_)[access.buffer].insert(position);
    const Buffer::Kind kind = program_.buffer(access.buffer).kind;
    if (kind == Buffer::kInput || kind == Buffer::kOutput)
      ports_.insert(access.buffer);
  }
}

bool BlockUses::Overlap(const Access& a, const Access& b) const {
  if (a.buffer != b.buffer) {
    return ports_.contains(a.buffer) && ports_.contains(b.buffer) &&
           program_.buffer(a.buffer).kind != program_.buffer(b.buffer).kind;
  }
  if (!a.index || !b.index) return true;
  const auto [a_first, a_last] = program_.RangeOf(*a.index);
  const auto [b_first, b_last] = program_.RangeOf(*b.index);
  return a_first <= b_last && b_first <= a_last;
}

bool BlockUses::IsDisturbed(const Access& access, int begin, int end,
                            bool or_reads) {
  const auto disturbs = [&](const Access& other) {
    return (other.writes || or_reads) && Overlap(access, other);
  };
  const auto any_among = [&](const std::set<int>& positions) {
    for (auto at = positions.lower_bound(begin);
         at != positions.end() && *at < end; ++at) {
      if (std::ranges::any_of(accesses_[*at], disturbs)) return true;
    }
    return false;
  };
  const std::set<int> own = {access.buffer};
  return std::ranges::any_of(ports_.contains(access.buffer) ? ports_ : own,
                             [&](int buffer) {
                               return any_among(writers_[buffer]) ||
                                      (or_reads && any_among(readers_[buffer]));
                             });
}

bool BlockUses::IsParallel(const Statement& nest) const {
  const std::vector<Access> all = AccessesOf(nest);
  for (const Access& write : all) {
    for (const Access& read : all) {
      if (!write.writes || read.writes || !Overlap(read, write)) continue;
      if (!read.index || !write.index || *read.index != *write.index ||
          program_.buffer(read.buffer).type.dtype !=
              program_.buffer(write.buffer).type.dtype)
        return false;
    }
  }
  return true;
}

}  // namespace doppio::codegen
