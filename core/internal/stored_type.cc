#include "doppio/core/internal/stored_type.h"

#include <algorithm>
#include <bit>

#include "doppio/core/error.h"

namespace doppio {

static_assert(std::endian::native == std::endian::little);

DType FromNumPy(char kind, int bytes) {
  for (int i = 0; i < kNumDTypes; ++i) {
    const auto dtype = static_cast<DType>(i);
    if (KindOf(dtype) == kind && SizeOf(dtype) == bytes &&
        dtype != DType::kBFloat16)
      return dtype;
  }
  Fail("no type here holds every {}{}; convert the array first",
       kind == 'u'   ? "uint"
       : kind == 'i' ? "int"
       : kind == 'f' ? "float"
       : kind == 'c' ? "complex"
                     : "bool",
       int64_t{8} * bytes);
}

Tensor DecodeElements(const StoredType& type, const Shape& shape,
                      const std::function<void(void*)>& fill) {
  Tensor tensor(type.dtype, shape);
  char* const stored = static_cast<char*>(tensor.raw());
  fill(stored);
  const int64_t word = SizeOf(type.dtype) / (IsComplex(type.dtype) ? 2 : 1);
  if (type.big_endian) {
    for (int64_t i = 0; i < tensor.bytes(); i += word)
      std::reverse(stored + i, stored + i + word);
  }
  if (type.dtype == DType::kBool) {
    for (int64_t i = 0; i < tensor.size(); ++i) stored[i] = stored[i] ? 1 : 0;
  }
  return tensor;
}

}  // namespace doppio
