#include "doppio/core/dtype.h"

#include "doppio/core/error.h"

namespace doppio {
namespace {

constexpr struct {
  std::string_view name;
  int data_type;
} kDTypes[kNumDTypes] = {
    {"float32", 1}, {"float64", 13}, {"complex64", 100}, {"complex128", 101},
    {"int32", 2},   {"int64", 10},   {"uint8", 6},       {"bool", 5},
};

}  // namespace

std::string_view Name(DType dtype) {
  return kDTypes[static_cast<int>(dtype)].name;
}

int ToDataType(DType dtype) {
  return kDTypes[static_cast<int>(dtype)].data_type;
}

DType FromDataType(int64_t data_type) {
  for (int i = 0; i < kNumDTypes; ++i) {
    if (kDTypes[i].data_type == data_type) return static_cast<DType>(i);
  }
  Fail(
      "data type {} is not one of 1 (float32), 13 (float64), 100 (complex64), "
      "101 (complex128), 2 (int32), 10 (int64), 6 (uint8) and 5 (bool)",
      data_type);
}

}  // namespace doppio
