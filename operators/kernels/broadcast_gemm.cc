
#include "doppio/core/parallel.h"
#include "doppio/operators/kernels/complex_gemm.h"
#include "doppio/operators/kernels/complex_lanes.h"
#include "doppio/operators/kernels/gemm_tiny.h"
#include "doppio/operators/kernels/launch.h"

namespace doppio::kernels {

template <class T>
void cpu::BroadcastGemm(const Context& ctx, const Product<T>& first,
                        const NestedBatch& batch, Conjugates conjugates) {
  const Batch& innermost = batch.loops[0];
  if constexpr (!kIsComplex<T>) {
    if (innermost.count == 1) {
      if (!TryTinyGemm(ctx, first)) cpu::Gemm(ctx, first);
      return;
    }
  }
  // The real kernel takes the innermost loop itself.
  const int first_loop = kIsComplex<T> ? 0 : 1;
  const int64_t products = batch.repeats * innermost.count;
  int64_t done = 0;
  if constexpr (kIsComplex<T>) {
    const Launch launch(ctx);
    done = ComplexLaneKernelsFor<T>(ctx).broadcast_gemm(ctx, first, batch,
                                                        conjugates);
    if (done == products) return;
  }
  const int64_t calls = kIsComplex<T> ? products - done : batch.repeats;
  const bool share_calls = calls >= 2 * int64_t{ctx.threads};
  const Context inner = share_calls ? ctx.OneThread() : ctx;
  const int64_t elements = (products - done) * first.c.rows * first.c.cols;
  const double nanoseconds = 30 + static_cast<double>(elements) / calls *
                                      first.a.cols * sizeof(T) / 100;
  ParallelFor(share_calls ? ctx : ctx.OneThread(), calls, nanoseconds,
              [&](int64_t call, int64_t end) {
                for (; call < end; ++call) {
                  const Product<T> p = batch.At(first, done + call, first_loop);
                  if constexpr (kIsComplex<T>) {
                    GemmOfAnyType(inner, p, conjugates);
                  } else {
                    cpu::BatchGemm(inner, p, innermost);
                  }
                }
              });
}

#define DOPPIO_INSTANTIATE(T) \
  template decltype(cpu::BroadcastGemm<T>) cpu::BroadcastGemm<T>;
DOPPIO_FOR_REAL_AND_COMPLEX(DOPPIO_INSTANTIATE)

}  // namespace doppio::kernels
