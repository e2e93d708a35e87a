
#include "doppio/core/parallel.h"
#include "doppio/operators/kernels/launch.h"
#include "doppio/operators/kernels/reduce.h"

namespace doppio::kernels {
namespace {

template <class T>
void FindExtremesOf(const Context& ctx, const ReductionPlan::Pass& pass,
                    bool largest, const T* x, int64_t* positions) {
  const int64_t length = pass.length, step = pass.inner;
  ParallelFor(ctx, pass.outer * step, length, [&](int64_t line, int64_t end) {
    for (; line < end; ++line) {
      const T* from = x + line / step * length * step + line % step;
      T best = *from;
      int64_t at = 0;
      for (int64_t i = 1; i < length; ++i) {
        if (Outranks(from[i * step], best, largest)) {
          best = from[i * step];
          at = i;
        }
      }
      positions[line] = at;
    }
  });
}

}  // namespace

void cpu::FindExtremes(const Context& ctx, const ReductionPlan::Pass& pass,
                       bool largest, DType type, const void* x,
                       int64_t* positions) {
  const Launch launch(ctx);
  const auto find = [&]<class T>(T) {
    FindExtremesOf(ctx, pass, largest, static_cast<const T*>(x), positions);
  };
  if (type == DType::kInt32) return find(int32_t());
  if (type == DType::kInt64) return find(int64_t());
  if (type == DType::kFloat32) return find(0.0F);
  find(0.0);
}

}  // namespace doppio::kernels
