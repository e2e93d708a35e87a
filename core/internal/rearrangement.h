#ifndef DOPPIO_CORE_INTERNAL_REARRANGEMENT_H_
#define DOPPIO_CORE_INTERNAL_REARRANGEMENT_H_

#include <cstdint>

#include "doppio/core/shapes.h"

namespace doppio::internal {

// For a `make` that copies the elements of `source` into `bytes` bytes, and
// pads with zeros. The inverse learns where each element went by rearranging
// their numbers, so no packed layout needs a kernel that unpacks it. It throws
// if `make` turns out to lose or change elements.
Shapes::Deriver InverseOfRearrangement(Shapes::Deriver make,
                                       const TensorType& source, int64_t bytes);

}  // namespace doppio::internal

#endif  // DOPPIO_CORE_INTERNAL_REARRANGEMENT_H_
