// Sums the deviations in short blocks of the plan's first pass, and leaves the
// blocks' sums to Reduce, which adds them pairwise.

#include <algorithm>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/cpu/targets.h"
#include "doppio/operators/kernels/statistics.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/moments.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/gemm_pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::moments {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using gemm::FirstLanes;
using gemm::kLanes;
using gemm::Tag;
using gemm::Vector;

template <class T>
struct PowerSums {
  HWY_INLINE PowerSums()
      : first(hn::Zero(Tag<T>())), second(hn::Zero(Tag<T>())) {}

  HWY_INLINE void Add(Vector<T> deviation) {
    first = hn::Add(first, deviation);
    second = hn::MulAdd(deviation, deviation, second);
  }

  Vector<T> first, second;
};

template <class T>
HWY_INLINE void SumContiguous(const T* x, int64_t length, T center, T* first,
                              T* second) {
  const Tag<T> d;
  const Vector<T> c = hn::Set(d, center);
  PowerSums<T> even, odd;  // Two, to hide the latency of an addition.
  for (; length >= 2 * kLanes<T>; length -= 2 * kLanes<T>, x += 2 * kLanes<T>) {
    even.Add(hn::Sub(hn::LoadU(d, x), c));
    odd.Add(hn::Sub(hn::LoadU(d, x + kLanes<T>), c));
  }
  for (; length > 0; length -= kLanes<T>, x += kLanes<T>) {
    const int64_t count = std::min<int64_t>(length, kLanes<T>);
    even.Add(hn::IfThenElseZero(hn::FirstN(d, count),
                                hn::Sub(FirstLanes<T>(count).Load(x), c)));
  }
  *first = hn::GetLane(hn::SumOfLanes(d, hn::Add(even.first, odd.first)));
  *second = hn::GetLane(hn::SumOfLanes(d, hn::Add(even.second, odd.second)));
}

template <class T>
HWY_INLINE void SumColumns(const T* x, int64_t rows, int64_t columns,
                           const T* centers, T* first, T* second) {
  for (int64_t j = 0; j < columns; j += kLanes<T>) {
    const FirstLanes<T> lanes(std::min<int64_t>(columns - j, kLanes<T>));
    const Vector<T> c = lanes.Load(centers + j);
    PowerSums<T> sums;
    for (int64_t i = 0; i < rows; ++i)
      sums.Add(hn::Sub(lanes.Load(x + i * columns + j), c));
    lanes.Store(sums.first, first + j);
    lanes.Store(sums.second, second + j);
  }
}

// The sums are [outer, blocks, inner]; this writes their rows [begin, end).
template <class T>
void SumBlocks(const ReductionPlan::Pass& pass, int64_t block_length,
               int64_t begin, int64_t end, const T* x, const T* centers,
               T* first, T* second) {
  const auto [outer, length, inner] = pass;
  const int64_t blocks = gemm::CeilDiv(length, block_length);
  int64_t slice = begin / blocks, start = begin % blocks * block_length;
  for (int64_t i = begin; i < end; ++i) {
    const T* block = x + (slice * length + start) * inner;
    const int64_t rows = std::min(block_length, length - start);
    if (inner == 1) {
      SumContiguous(block, rows, centers[slice], first + i, second + i);
    } else {
      SumColumns(block, rows, inner, centers + slice * inner, first + i * inner,
                 second + i * inner);
    }
    start += rows;
    if (start == length) {
      start = 0;
      ++slice;
    }
  }
}

}  // namespace
}  // namespace doppio::kernels::HWY_NAMESPACE::moments
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

template <class T>
void cpu::MomentsAbout(const Context& ctx, const MomentsPlan& moments_plan,
                       const T* x, const T* center, T* first, T* second) {
  const ReductionPlan& plan = moments_plan.reduction();
  const Launch launch(ctx);
  if (plan.results == 0 || plan.terms == 0) {
    std::fill_n(first, plan.results, 0);
    std::fill_n(second, plan.results, 0);
    return;
  }
  const ReductionPlan::Pass pass = plan.passes[0];
  const int64_t lines = pass.outer * pass.inner;
  ReductionPlan rest = plan;
  rest.passes[0] = {1, 1, lines};
  const Scratch<T> spread(plan.count > 1 ? lines : 0);
  if (plan.count > 1) {
    cpu::Spread(ctx, rest, kDTypeOf<T>, center, spread.data(), false);
    center = spread.data();
  }

  // A lane adds a few dozen terms in sequence.
  const int64_t block_length = pass.inner == 1 ? 1024 : 32;
  const int64_t blocks = CeilDiv(pass.length, block_length);
  const auto sum_blocks = [&](T* firsts, T* seconds) {
    const auto sum = DOPPIO_FOR_DEVICE(ctx, moments::SumBlocks<T>);
    const int64_t elements = std::min(pass.length, block_length) * pass.inner;
    ParallelFor(ctx, pass.outer * blocks, 5 + 0.02 * sizeof(T) * elements,
                [&](int64_t begin, int64_t end) {
                  sum(pass, block_length, begin, end, x, center, firsts,
                      seconds);
                });
  };
  if (plan.count == 1 && blocks == 1) {
    sum_blocks(first, second);
    const auto terms = static_cast<T>(plan.terms);
    for (int64_t i = 0; i < lines; ++i) {
      first[i] /= terms;
      second[i] /= terms;
    }
    return;
  }
  const Scratch<T> firsts(lines * blocks), seconds(lines * blocks);
  sum_blocks(firsts.data(), seconds.data());
  if (blocks > 1) rest.passes[0] = {pass.outer, blocks, pass.inner};
  cpu::Reduce(ctx, rest, Reducer::kSum, kDTypeOf<T>, firsts.data(), first,
              true);
  cpu::Reduce(ctx, rest, Reducer::kSum, kDTypeOf<T>, seconds.data(), second,
              true);
}

template void cpu::MomentsAbout(const Context&, const MomentsPlan&,
                                const float*, const float*, float*, float*);
template void cpu::MomentsAbout(const Context&, const MomentsPlan&,
                                const double*, const double*, double*, double*);

}  // namespace doppio::kernels
#endif
