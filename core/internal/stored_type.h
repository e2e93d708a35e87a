// Element types as files hold them.

#ifndef DOPPIO_CORE_INTERNAL_STORED_TYPE_H_
#define DOPPIO_CORE_INTERNAL_STORED_TYPE_H_

#include <functional>

#include "doppio/core/export.h"
#include "doppio/core/tensor.h"

namespace doppio {

struct StoredType {
  DType dtype = DType::kFloat32;
  bool big_endian = false;
};

// From NumPy's notation, in which 'f' and 2 is float16. Throws if there is
// none.
DOPPIO_EXPORT DType FromNumPy(char kind, int bytes);

// Has `fill` put the stored elements at an address, and converts them.
DOPPIO_EXPORT Tensor
DecodeElements(const StoredType& type, const Shape& shape,
               const std::function<void(void* stored)>& fill);

}  // namespace doppio

#endif  // DOPPIO_CORE_INTERNAL_STORED_TYPE_H_
