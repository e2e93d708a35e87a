#include "doppio/core/dtype.h"

#include <string>

#include "doppio/core/error.h"

namespace doppio {
namespace {

#define DOPPIO_ROW(ID, TYPE, NAME, KIND, WIDENED, NUMBER) {NAME, NUMBER},
constexpr struct {
  std::string_view name;
  int data_type;
} kDTypes[] = {DOPPIO_DTYPES(DOPPIO_ROW)};
#undef DOPPIO_ROW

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
  std::string known;
  for (const auto& [name, number] : kDTypes)
    known += fmt::format("{}{} ({})", known.empty() ? "" : ", ", number, name);
  Fail("data type {} is not one of {}", data_type, known);
}

}  // namespace doppio
