// IDX, the format of MNIST: two zero bytes, the type, the rank, a 32-bit extent
// for each axis, and the elements. All numbers are big-endian.

#include <optional>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/workspace/io/formats.h"

namespace doppio::io {
namespace {

std::optional<StoredType> TypeOf(std::string_view magic) {
  if (magic.size() != 4 || magic[0] != 0 || magic[1] != 0) return {};
  switch (magic[2]) {  // clang-format off
    case 0x08: return StoredType{DType::kUInt8, true};
    case 0x09: return StoredType{DType::kInt8, true};
    case 0x0B: return StoredType{DType::kInt16, true};
    case 0x0C: return StoredType{DType::kInt32, true};
    case 0x0D: return StoredType{DType::kFloat32, true};
    case 0x0E: return StoredType{DType::kFloat64, true};
    default: return {};
  }  // clang-format on
}

}  // namespace

Tensor ReadIdx(ByteStream& stream) {
  const std::string magic = stream.ReadUpTo(4);
  const std::optional<StoredType> type = TypeOf(magic);
  DOPPIO_ENFORCE(type,
                 "this is not an IDX file, and its name does not end in .npy, "
                 ".npz, .csv, .tsv or .txt");
  std::vector<int64_t> dims(static_cast<uint8_t>(magic[3]));
  for (int64_t& dim : dims) {
    for (const uint8_t byte : stream.ReadHeader(4)) dim = dim << 8 | byte;
  }
  return stream.ReadElements(*type, Shape(dims));
}

}  // namespace doppio::io
