#include "doppio/core/internal/stored_type.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "doppio/core/error.h"

namespace doppio {
namespace {

static_assert(std::endian::native == std::endian::little);

float FromFloat16(uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  float magnitude = std::ldexp(static_cast<float>(fraction), -24);
  if (exponent == 31) {
    magnitude = fraction == 0 ? INFINITY : NAN;
  } else if (exponent > 0) {
    magnitude = std::ldexp(static_cast<float>(fraction + 1024), exponent - 25);
  }
  return bits >> 15 ? -magnitude : magnitude;
}

// The narrow elements lie at the start of the tensor's own buffer. Going
// backwards, each is read before a wide one covers it.
template <class Narrow, class Wide>
void WidenInPlace(
    Tensor& tensor,
    Wide (*widen)(Narrow) = [](Narrow x) -> Wide { return x; }) {
  const char* stored = static_cast<const char*>(tensor.raw());
  Wide* wide = static_cast<Wide*>(tensor.raw());
  for (int64_t i = tensor.size() - 1; i >= 0; --i) {
    Narrow x;
    std::memcpy(&x, stored + i * sizeof(x), sizeof(x));
    wide[i] = widen(x);
  }
}

}  // namespace

StoredType StoredType::Of(DType dtype) {
  constexpr char kKinds[kNumDTypes + 1] = "ffcciiub";
  return {kKinds[static_cast<int>(dtype)], static_cast<int>(SizeOf(dtype))};
}

DType StoredType::Widened() const {
  for (int i = 0; i < kNumDTypes; ++i) {
    const StoredType exact = Of(static_cast<DType>(i));
    if (exact.kind == kind && exact.bytes == bytes) {
      return static_cast<DType>(i);
    }
  }
  const bool integer = kind == 'i' || kind == 'u';
  if (kind == 'f' && bytes == 2) return DType::kFloat32;
  if (integer && (bytes == 1 || bytes == 2)) return DType::kInt32;
  if (integer && bytes == 4) return DType::kInt64;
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
  Tensor tensor(type.Widened(), shape);
  fill(tensor.raw());
  const int word = type.kind == 'c' ? type.bytes / 2 : type.bytes;
  if (type.big_endian && word > 1) {
    char* stored = static_cast<char*>(tensor.raw());
    for (int64_t i = 0; i < shape.size() * type.bytes; i += word) {
      std::reverse(stored + i, stored + i + word);
    }
  }
  const auto is = [&](char kind, int bytes) {
    return type.kind == kind && type.bytes == bytes;
  };
  if (is('b', 1)) WidenInPlace<uint8_t, bool>(tensor);  // Any byte but 0.
  if (is('i', 1)) WidenInPlace<int8_t, int32_t>(tensor);
  if (is('i', 2)) WidenInPlace<int16_t, int32_t>(tensor);
  if (is('u', 2)) WidenInPlace<uint16_t, int32_t>(tensor);
  if (is('u', 4)) WidenInPlace<uint32_t, int64_t>(tensor);
  if (is('f', 2)) WidenInPlace<uint16_t, float>(tensor, FromFloat16);
  return tensor;
}

}  // namespace doppio
