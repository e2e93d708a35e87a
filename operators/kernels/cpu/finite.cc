// clang-format off
#include "doppio/operators/kernels/cpu/targets.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/finite.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

#include <atomic>

#include "doppio/core/parallel.h"
#include "doppio/operators/kernels/statistics.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {

// x * 0 is 0 for a finite x, and else NaN.
template <class T>
bool RangeIsFinite(const T* x, int64_t count) {
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  auto bits = hn::Zero(d);
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes)
    bits = hn::Or(bits, hn::Mul(hn::LoadU(d, x + i), hn::Zero(d)));
  T sum = hn::GetLane(hn::SumOfLanes(d, bits));
  for (; i < count; ++i) sum += x[i] * 0;
  return sum == 0;
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

template <class T>
void cpu::EnforceFinite(const Context& ctx, const T* x, int64_t count) {
  const Launch launch(ctx);
  std::atomic<bool> finite = true;
  ParallelFor(ctx, count, 0.1, [&](int64_t begin, int64_t end) {
    if (!DOPPIO_FOR_DEVICE(ctx, RangeIsFinite<T>)(x + begin, end - begin))
      finite = false;
  });
  if (!finite) FailAsNotFinite();
}

template void cpu::EnforceFinite(const Context&, const float*, int64_t);
template void cpu::EnforceFinite(const Context&, const double*, int64_t);

}  // namespace doppio::kernels
#endif
