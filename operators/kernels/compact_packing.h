// Many models are trained in 16 bits, and only widened to float32 when they are
// exported. Narrowing such weights again changes none of them, and halves the
// time to read them.

#ifndef DOPPIO_OPERATORS_KERNELS_COMPACT_PACKING_H_
#define DOPPIO_OPERATORS_KERNELS_COMPACT_PACKING_H_

#include "doppio/operators/kernels/gemm.h"

namespace doppio::kernels {

// bfloat16 or float16 if that holds every element exactly, and a product can
// read it so. Otherwise float32. `b` has no gaps.
DType CompactType(const Context& ctx, const Matrix<const float>& b);

// Pack, for a product with this packed_type. Widening the result gives what
// Pack would have.
void PackAs(const Context& ctx, const Matrix<const float>& b, DType type,
            void* packed);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_COMPACT_PACKING_H_
