// Kernels that draw random numbers. Element i depends only on number i of
// `random`, so neither threads nor the device change what is drawn.

#ifndef DOPPIO_OPERATORS_KERNELS_RANDOM_H_
#define DOPPIO_OPERATORS_KERNELS_RANDOM_H_

#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/core/dtype.h"
#include "doppio/core/random.h"
#include "doppio/operators/kernels/dispatch.h"

namespace doppio::kernels {

namespace cpu {
void Draw(const Context& ctx, Random random, bool gaussian, double a, double b,
          DType type, void* y, int64_t count);
void Dropout(const Context& ctx, Random random, double ratio, double scale,
             DType type, const void* x, void* y, bool* mask, int64_t count);
void DropoutGradient(const Context& ctx, double scale, DType type,
                     const void* dy, const bool* mask, void* dx, int64_t count);
}  // namespace cpu

class RandomKernels {
 public:
  virtual ~RandomKernels() = default;
  virtual void Draw(Random random, bool gaussian, double a, double b,
                    DType type, void* y, int64_t count) = 0;
  virtual void Dropout(Random random, double ratio, double scale, DType type,
                       const void* x, void* y, bool* mask, int64_t count) = 0;
  virtual void DropoutGradient(double scale, DType type, const void* dy,
                               const bool* mask, void* dx, int64_t count) = 0;
};

// Uniform in [a, b), or for int32 and int64 in [a, b]; or if `gaussian`, of
// mean a and standard deviation b. The other types are float32 and float64.
inline void Draw(const Context& ctx, Random random, bool gaussian, double a,
                 double b, DType type, void* y, int64_t count) {
  Dispatch(ctx, cpu::Draw, &RandomKernels::Draw, random, gaussian, a, b, type,
           y, count);
}

// Drops each element with the chance `ratio`, and multiplies the others by
// `scale`. `y` and `mask` may be null. For float32 and float64, as is its
// gradient.
inline void Dropout(const Context& ctx, Random random, double ratio,
                    double scale, DType type, const void* x, void* y,
                    bool* mask, int64_t count) {
  Dispatch(ctx, cpu::Dropout, &RandomKernels::Dropout, random, ratio, scale,
           type, x, y, mask, count);
}

inline void DropoutGradient(const Context& ctx, double scale, DType type,
                            const void* dy, const bool* mask, void* dx,
                            int64_t count) {
  Dispatch(ctx, cpu::DropoutGradient, &RandomKernels::DropoutGradient, scale,
           type, dy, mask, dx, count);
}

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_RANDOM_H_
