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

// Lanes past `count` come from `none`.
template <class D, class T, class V>
HWY_INLINE auto LoadPart(D d, const T* x, int64_t count, V none) {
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

// The sum of `start` and of term(j) for each vector before `end`. Short partial
// sums, and what each addition of one loses (Kahan), keep the rounding of a
// long row small.
template <class D, class V, class Term>
HWY_INLINE auto SumOfRow(D d, V start, int64_t end, const Term& term) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  auto sum = start, excess = hn::Zero(d);
  for (int64_t first = 0; first < end; first += 256 * lanes) {
    auto part = hn::Neg(excess);
    for (int64_t j = first; j < std::min(end, first + 256 * lanes); j += lanes)
      part = hn::Add(part, term(j));
    const auto next = hn::Add(sum, part);
    excess = hn::Sub(hn::Sub(next, sum), part);
    sum = next;
  }
  return hn::GetLane(hn::SumOfLanes(d, sum));
}

// A NaN may miss the maximum, but reaches the sum and so the whole row.
template <bool kLogarithm, class T>
HWY_INLINE void Row(int64_t columns, const T* x, T* y) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const int64_t whole = (columns - 1) / lanes * lanes, rest = columns - whole;
  // -inf adds nothing to a maximum or a softmax.
  const auto last = LoadPart(d, x + whole, rest, hn::Neg(hn::Inf(d)));
  auto top = last;
  for (int64_t j = 0; j < whole; j += lanes)
    top = hn::Max(top, hn::LoadU(d, x + j));
  top = hn::MaxOfLanes(d, top);

  const auto last_power = vmath::Exp(d, hn::Sub(last, top));
  const T total = SumOfRow(d, last_power, whole, [&](int64_t j) HWY_ATTR {
    const auto power = vmath::Exp(d, hn::Sub(hn::LoadU(d, x + j), top));
    if constexpr (!kLogarithm) hn::StoreU(power, d, y + j);
    return power;
  });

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

template <bool kLogarithm, class T>
HWY_INLINE void RowGradient(int64_t columns, const T* y, const T* dy, T* dx) {
  const hn::ScalableTag<T> d;
  using V = hn::Vec<decltype(d)>;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const int64_t whole = (columns - 1) / lanes * lanes, rest = columns - whole;
  const V last_y = LoadPart(d, y + whole, rest, hn::Zero(d)),
          last_dy = LoadPart(d, dy + whole, rest, hn::Zero(d));
  const auto term = [](V value, V slope) HWY_ATTR {
    return kLogarithm ? slope : hn::Mul(value, slope);
  };
  const V sum = hn::Set(
      d, SumOfRow(d, term(last_y, last_dy), whole, [&](int64_t j) HWY_ATTR {
        return term(hn::LoadU(d, y + j), hn::LoadU(d, dy + j));
      }));
  const auto gradient = [&](V value, V slope) HWY_ATTR {
    return kLogarithm ? hn::NegMulAdd(vmath::Exp(d, value), sum, slope)
                      : hn::Mul(value, hn::Sub(slope, sum));
  };
  for (int64_t j = 0; j < whole; j += lanes)
    hn::StoreU(gradient(hn::LoadU(d, y + j), hn::LoadU(d, dy + j)), d, dx + j);
  StorePart(gradient(last_y, last_dy), d, dx + whole, rest);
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

template <class T>
void SoftmaxGradientRows(int64_t rows, int64_t columns, bool logarithm,
                         const T* y, const T* dy, T* dx) {
  for (int64_t at = 0; at < rows * columns; at += columns) {
    if (logarithm) {
      RowGradient<true>(columns, y + at, dy + at, dx + at);
    } else {
      RowGradient<false>(columns, y + at, dy + at, dx + at);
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

template <class T>
void cpu::SoftmaxGradient(const Context& ctx, int64_t rows, int64_t columns,
                          bool logarithm, const T* y, const T* dy, T* dx) {
  const Launch launch(ctx);
  ParallelFor(ctx, rows, 10 + 0.3 * columns, [&](int64_t begin, int64_t end) {
    const int64_t at = begin * columns;
    DOPPIO_FOR_DEVICE(ctx, SoftmaxGradientRows<T>)(
        end - begin, columns, logarithm, y + at, dy + at, dx + at);
  });
}

template void cpu::Softmax(const Context&, int64_t, int64_t, bool, const float*,
                           float*);
template void cpu::Softmax(const Context&, int64_t, int64_t, bool,
                           const double*, double*);
template void cpu::SoftmaxGradient(const Context&, int64_t, int64_t, bool,
                                   const float*, const float*, float*);
template void cpu::SoftmaxGradient(const Context&, int64_t, int64_t, bool,
                                   const double*, const double*, double*);

}  // namespace doppio::kernels
#endif
