// Copying, filling and converting elements of any type.

#ifndef DOPPIO_OPERATORS_KERNELS_COPY_H_
#define DOPPIO_OPERATORS_KERNELS_COPY_H_

#include <cstdint>
#include <vector>

#include "doppio/core/context.h"
#include "doppio/core/dtype.h"
#include "doppio/core/shape.h"
#include "doppio/operators/kernels/dispatch.h"

namespace doppio::kernels {

// One loop of a copy. Strides count elements.
struct CopyAxis {
  int64_t extent, from_stride, to_stride;
};

// A nest of loops, outermost first, that copies one element at a time. Slices,
// transposes, tilings and concatenations are all of this form.
struct CopyPlan {
  CopyPlan() = default;
  CopyPlan(DType type, const std::vector<CopyAxis>& axes,
           int64_t from_offset = 0, int64_t to_offset = 0);

  // The copy that puts the elements back.
  [[nodiscard]] CopyPlan Reversed() const;

  int64_t element_bytes = 1;
  int64_t from_offset = 0, to_offset = 0;
  int64_t size = 0;
  // The two innermost loops, and the others.
  CopyAxis row = {1, 0, 0}, column = {1, 1, 1};
  std::vector<CopyAxis> outer;
};

// The strides of a row-major tensor; zeros if it is empty.
std::vector<int64_t> StridesOf(const Shape& shape);

namespace cpu {
void Copy(const Context& ctx, const CopyPlan& plan, const void* from, void* to);
void Fill(const Context& ctx, DType type, const void* value, void* to,
          int64_t count);
void Cast(const Context& ctx, DType from_type, const void* from, DType to_type,
          void* to, int64_t count);
}  // namespace cpu

class CopyKernels {
 public:
  virtual ~CopyKernels() = default;
  virtual void Copy(const CopyPlan& plan, const void* from, void* to) = 0;
  virtual void Fill(DType type, const void* value, void* to, int64_t count) = 0;
  virtual void Cast(DType from_type, const void* from, DType to_type, void* to,
                    int64_t count) = 0;
};

inline void Copy(const Context& ctx, const CopyPlan& plan, const void* from,
                 void* to) {
  Dispatch(ctx, cpu::Copy, &CopyKernels::Copy, plan, from, to);
}

// Writes `count` copies of the element at `value`, which is on the host.
inline void Fill(const Context& ctx, DType type, const void* value, void* to,
                 int64_t count) {
  Dispatch(ctx, cpu::Fill, &CopyKernels::Fill, type, value, to, count);
}

// Converts as CastElements does.
inline void Cast(const Context& ctx, DType from_type, const void* from,
                 DType to_type, void* to, int64_t count) {
  Dispatch(ctx, cpu::Cast, &CopyKernels::Cast, from_type, from, to_type, to,
           count);
}

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_COPY_H_
