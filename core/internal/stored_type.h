// Element types as files hold them, which are more than a Tensor has.

#ifndef DOPPIO_CORE_INTERNAL_STORED_TYPE_H_
#define DOPPIO_CORE_INTERNAL_STORED_TYPE_H_

#include <functional>
#include <string>

#include "doppio/core/export.h"
#include "doppio/core/tensor.h"

namespace doppio {

// In NumPy's notation: {'f', 2} is float16.
struct DOPPIO_EXPORT StoredType {
  char kind = 'f';  // 'b'ool, 'i'nt, 'u'nsigned, 'f'loat or 'c'omplex.
  int bytes = 4;
  bool big_endian = false;

  static StoredType Of(DType dtype);

  // The dtype that holds every value of this type. Throws if there is none.
  DType Widened() const;
};

// Has `fill` put the stored elements at an address, and converts them.
DOPPIO_EXPORT Tensor
DecodeElements(const StoredType& type, const Shape& shape,
               const std::function<void(void* stored)>& fill);

}  // namespace doppio

#endif  // DOPPIO_CORE_INTERNAL_STORED_TYPE_H_
