// clang-format off
#include "doppio/operators/kernels/cpu/targets.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/softmax.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

#include <algorithm>
#include <cmath>

#include "doppio/core/parallel.h"
#include "doppio/operators/kernels/classification.h"
#include "doppio/operators/kernels/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {
namespace {

// Lanes past `count` hold -inf, which adds nothing to a maximum or a softmax.
template <class D, class T>
HWY_INLINE auto LoadPart(D d, const T* x, int64_t count) {
  const auto none = hn::Neg(hn::Inf(d));
#if HWY_MEM_OPS_MIGHT_FAULT
  T held[hn::MaxLanes(D())];
  hn::StoreU(none, d, held);
  std::copy_n(x, count, held);
  return hn::LoadU(d, held);
#else
  const auto mask = hn::FirstN(d, count);
  return hn::IfThenElse(mask, hn::MaskedLoad(mask, d, x), none);
#endif
}

template <class D, class V, class T>
HWY_INLINE void StorePart(V values, D d, T* y, int64_t count) {
#if HWY_MEM_OPS_MIGHT_FAULT
  T held[hn::MaxLanes(D())];
  hn::StoreU(values, d, held);
  std::copy_n(held, count, y);
#else
  hn::BlendedStore(values, hn::FirstN(d, count), d, y);
#endif
}

// A NaN may miss the maximum, but reaches the sum and so the whole row.
template <bool kLogarithm, class T>
HWY_INLINE void Row(int64_t columns, const T* x, T* y) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const int64_t whole = (columns - 1) / lanes * lanes, rest = columns - whole;
  const auto last = LoadPart(d, x + whole, rest);
  auto top = last;
  for (int64_t j = 0; j < whole; j += lanes)
    top = hn::Max(top, hn::LoadU(d, x + j));
  top = hn::MaxOfLanes(d, top);

  const auto last_power = vmath::Exp(d, hn::Sub(last, top));
  // Short partial sums, and what each addition of one loses (Kahan), keep the
  // rounding of a long row small.
  auto sum = last_power, excess = hn::Zero(d);
  for (int64_t first = 0; first < whole; first += 256 * lanes) {
    auto part = hn::Neg(excess);
    for (int64_t j = first; j < std::min(whole, first + 256 * lanes);
         j += lanes) {
      const auto power = vmath::Exp(d, hn::Sub(hn::LoadU(d, x + j), top));
      part = hn::Add(part, power);
      if constexpr (!kLogarithm) hn::StoreU(power, d, y + j);
    }
    const auto next = hn::Add(sum, part);
    excess = hn::Sub(hn::Sub(next, sum), part);
    sum = next;
  }
  const T total = hn::GetLane(hn::SumOfLanes(d, sum));

  if constexpr (kLogarithm) {
    const auto shift = hn::Set(d, std::log(total));
    for (int64_t j = 0; j < whole; j += lanes) {
      hn::StoreU(hn::Sub(hn::Sub(hn::LoadU(d, x + j), top), shift), d, y + j);
    }
    StorePart(hn::Sub(hn::Sub(last, top), shift), d, y + whole, rest);
  } else {
    const auto scale = hn::Set(d, 1 / total);
    for (int64_t j = 0; j < whole; j += lanes)
      hn::StoreU(hn::Mul(hn::LoadU(d, y + j), scale), d, y + j);
    StorePart(hn::Mul(last_power, scale), d, y + whole, rest);
  }
}

}  // namespace

template <class T>
void SoftmaxRows(int64_t rows, int64_t columns, bool logarithm, const T* x,
                 T* y) {
  for (int64_t at = 0; at < rows * columns; at += columns) {
    if (logarithm) {
      Row<true>(columns, x + at, y + at);
    } else {
      Row<false>(columns, x + at, y + at);
    }
  }
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

template <class T>
void cpu::Softmax(const Context& ctx, int64_t rows, int64_t columns,
                  bool logarithm, const T* x, T* y) {
  const Launch launch(ctx);
  ParallelFor(ctx, rows, 15 + 0.4 * columns, [&](int64_t begin, int64_t end) {
    DOPPIO_FOR_DEVICE(ctx, SoftmaxRows<T>)(end - begin, columns, logarithm,
                                           x + begin * columns,
                                           y + begin * columns);
  });
}

template void cpu::Softmax(const Context&, int64_t, int64_t, bool, const float*,
                           float*);
template void cpu::Softmax(const Context&, int64_t, int64_t, bool,
                           const double*, double*);

}  // namespace doppio::kernels
#endif
