#include <google/protobuf/unknown_field_set.h>

#include <bit>
#include <cmath>
#include <limits>
#include <tuple>

#include "doppio/core/random.h"
#include "doppio/tests/fuzz/targets.h"

namespace doppio::fuzz {
namespace {

using google::protobuf::UnknownField;
using google::protobuf::UnknownFieldSet;

std::string Mutate(const std::string& message, Random random) {
  UnknownFieldSet fields;
  if (!fields.ParseFromString(message) || fields.empty()) {
    // A string, or packed numbers.
    std::string bytes = message.empty() ? "X" : message;
    bytes[random.Below(0, bytes.size())] =
        static_cast<char>(EdgyInteger(random.Fork(1)));
    return bytes;
  }
  const int count = fields.field_count();
  // Of two fields the longer, since that is where the arguments are.
  const auto length = [&](int i) {
    return fields.field(i).type() == UnknownField::TYPE_LENGTH_DELIMITED
               ? fields.field(i).length_delimited().size()
               : 12;
  };
  const int other = static_cast<int>(random.Below(0, count));
  int chosen = static_cast<int>(random.Below(1, count));
  if (length(other) > length(chosen)) chosen = other;
  UnknownField& field = *fields.mutable_field(chosen);
  if (const uint64_t action = random.Below(2, 16); action == 0) {
    fields.DeleteSubrange(chosen, 1);
  } else if (action == 1) {
    fields.AddField(UnknownField(field));
  } else if (field.type() == UnknownField::TYPE_VARINT) {
    field.set_varint(EdgyInteger(random.Fork(3)));
  } else if (field.type() == UnknownField::TYPE_FIXED32) {
    field.set_fixed32(std::bit_cast<uint32_t>(EdgyFloat(random.Fork(3))));
  } else if (field.type() == UnknownField::TYPE_FIXED64) {
    field.set_fixed64(
        std::bit_cast<uint64_t>(double{EdgyFloat(random.Fork(3))}));
  } else if (field.type() == UnknownField::TYPE_LENGTH_DELIMITED) {
    field.set_length_delimited(
        Mutate(field.length_delimited(), random.Fork(3)));
  }
  std::string bytes;
  std::ignore = fields.SerializeToString(&bytes);
  return bytes;
}

}  // namespace

int64_t EdgyInteger(Random random) {
  if (random.Below(0, 3) > 0)
    return static_cast<int64_t>(random.Below(1, 14)) - 4;
  constexpr int kBits[] = {4, 5, 6, 8, 16, 20, 31, 32, 40, 58, 61, 62, 63, 63};
  const uint64_t size = uint64_t{1} << kBits[random.Below(1, std::size(kBits))];
  const uint64_t near = size - random.Below(2, 2);
  return static_cast<int64_t>(random.Below(3, 4) == 0 ? -near : near);
}

float EdgyFloat(Random random) {
  constexpr float kValues[] = {0,     1,     -1,    0.5F,   2,   1e-30F,
                               1e10F, 1e19F, 3e38F, -3e38F, NAN, INFINITY};
  return kValues[random.Below(0, std::size(kValues))];
}

std::string MutateMessage(const std::string& message, uint64_t seed) {
  return Mutate(message, Random(seed));
}

}  // namespace doppio::fuzz
