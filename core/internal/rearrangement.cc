#include "doppio/core/internal/rearrangement.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>
#include <vector>

#include "doppio/core/error.h"

namespace doppio::internal {
namespace {

// Elements move as words, which are numbered from 1, since padding is 0. A word
// may be too narrow for its number, so the numbers go a digit at a time.
template <class Word>
void UndoRearrangement(const Context& ctx, const Shapes::Deriver& make,
                       uint64_t count, const Word* packed, int64_t places,
                       Word* source) {
  Tensor moved = Tensor::Zeros(kDTypeOf<Word>, {places});
  Word* const digits = moved.data<Word>();
  std::vector<uint32_t> numbers(places);
  for (int shift = 0; count >> shift != 0; shift += 8 * sizeof(Word)) {
    for (uint64_t i = 0; i < count; ++i)
      source[i] = static_cast<Word>((i + 1) >> shift);
    make(ctx, source, digits);
    for (int64_t j = 0; j < places; ++j)
      numbers[j] |= static_cast<uint32_t>(digits[j]) << shift;
  }
  std::vector<bool> is_found(count);
  uint64_t found = 0;
  for (int64_t j = 0; j < places; ++j) {
    const uint64_t i = uint64_t{numbers[j]} - 1;
    if (i >= count || is_found[i]) continue;
    is_found[i] = true;
    ++found;
    std::memcpy(source + i, packed + j, sizeof(Word));
  }
  DOPPIO_ENFORCE(found == count,
                 "a packed weight has only {} of its {} parts, so it was not "
                 "only rearranged",
                 found, count);
}

}  // namespace

Shapes::Deriver InverseOfRearrangement(Shapes::Deriver make,
                                       const TensorType& source,
                                       int64_t bytes) {
  const int64_t word = std::min<int64_t>(SizeOf(source.dtype), 4),
                count = source.bytes() / word;
  if (count >= std::numeric_limits<uint32_t>::max()) return nullptr;
  return [make = std::move(make), word, count, bytes](
             const Context& ctx, const void* packed, void* elements) {
    const auto undo = [&]<class Word>(Word) {
      UndoRearrangement(ctx, make, count, static_cast<const Word*>(packed),
                        bytes / word, static_cast<Word*>(elements));
    };
    if (word == 1) undo(uint8_t{});
    if (word == 2) undo(uint16_t{});
    if (word == 4) undo(uint32_t{});
  };
}

}  // namespace doppio::internal
