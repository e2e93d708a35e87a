#include "doppio/operators/kernels/balance.h"

#include <algorithm>

#include "doppio/core/shape.h"

namespace doppio::kernels {

void ForRanges(const Context& ctx, int64_t count, int64_t unit,
               double nanoseconds_each, Callback<int64_t, int64_t> body) {
  if (count == 0) return;
  if (!WorthThreads(ctx, nanoseconds_each * count)) return body(0, count);
  ParallelFor(ctx, CeilDiv(count, unit), nanoseconds_each * unit,
              [&](int64_t begin, int64_t end) {
                body(begin * unit, std::min(count, end * unit));
              });
}

void ForMatrices(const Context& ctx, int64_t begin, int64_t end,
                 double nanoseconds_each,
                 Callback<const Context&, int64_t> one) {
  constexpr double kWorthSharing = 100e3;
  const int64_t shared = end - begin == 1 ? 1
                         : nanoseconds_each > kWorthSharing
                             ? (end - begin) % ctx.threads
                             : 0;
  if (begin + shared < end) {
    BalancedFor(ctx, end - begin - shared, nanoseconds_each,
                [&](int64_t first, int64_t last) {
                  for (int64_t i = first; i < last; ++i) {
                    one(ctx.OneThread(), begin + i);
                  }
                });
  }
  for (int64_t i = end - shared; i < end; ++i) one(ctx, i);
}

}  // namespace doppio::kernels
