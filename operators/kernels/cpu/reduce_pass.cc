// Reduces the middle axis of [outer, length, inner].

#include <algorithm>
#include <limits>
#include <type_traits>

#include "doppio/core/error.h"
#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/cpu/targets.h"
#include "doppio/operators/kernels/reduce.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/reduce_pass.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/gemm_pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::reduce {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using gemm::FirstLanes;
using gemm::kLanes;
using gemm::Tag;
using gemm::Vector;

constexpr int kSums = 4;  // Vectors in flight.
// No more terms than this are added in sequence; longer sums are halved.
constexpr int64_t kLeaf = 32;
constexpr int64_t kMostColumns = 512;  // That are reduced together.

template <class T, Reducer kReducer>
constexpr T Identity() {
  using Limits = std::numeric_limits<T>;
  if (kReducer == Reducer::kMax)
    return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  if (kReducer == Reducer::kMin)
    return Limits::has_infinity ? Limits::infinity() : Limits::max();
  return 0;
}

// The total with one more term.
template <Reducer kReducer, class V>
HWY_INLINE V Take(V total, V x) {
  if constexpr (kReducer == Reducer::kSum) {
    return hn::Add(total, x);
  } else if constexpr (kReducer == Reducer::kSumAbs) {
    return hn::Add(total, hn::Abs(x));
  } else if constexpr (kReducer == Reducer::kSumSquares) {
    return hn::MulAdd(x, x, total);
  } else {
    const auto better =
        kReducer == Reducer::kMax ? hn::Gt(x, total) : hn::Lt(x, total);
    return hn::IfThenElse(hn::Eq(x, x), hn::IfThenElse(better, x, total), x);
  }
}

// y[j] = the reduction of x[i * stride + j] over i.
template <class T, Reducer kReducer>
HWY_NOINLINE void Columns(const T* x, int64_t rows, int64_t stride,
                          int64_t cols, T* y) {
  const Tag<T> d;
  if (rows > kLeaf) {
    const int64_t half = gemm::RoundUp(rows / 2, kLeaf / 2);
    T halves[2 * kMostColumns];
    Columns<T, kReducer>(x, half, stride, cols, halves);
    Columns<T, kReducer>(x + half * stride, rows - half, stride, cols,
                         halves + kMostColumns);
    return Columns<T, Combiner(kReducer)>(halves, 2, kMostColumns, cols, y);
  }
  const Vector<T> identity = hn::Set(d, Identity<T, kReducer>());
  int64_t j = 0;
  for (; j + kSums * kLanes<T> <= cols; j += kSums * kLanes<T>) {
    Vector<T> totals[kSums] = {identity, identity, identity, identity};
    for (int64_t i = 0; i < rows; ++i) {
      DOPPIO_UNROLL
      for (int s = 0; s < kSums; ++s) {
        totals[s] = Take<kReducer>(
            totals[s], hn::LoadU(d, x + i * stride + j + s * kLanes<T>));
      }
    }
    DOPPIO_UNROLL
    for (int s = 0; s < kSums; ++s)
      hn::StoreU(totals[s], d, y + j + s * kLanes<T>);
  }
  for (; j < cols; j += kLanes<T>) {
    const FirstLanes<T> lanes(std::min<int64_t>(kLanes<T>, cols - j));
    Vector<T> total = identity;
    for (int64_t i = 0; i < rows; ++i)
      total = Take<kReducer>(total, lanes.Load(x + i * stride + j));
    lanes.Store(total, y + j);
  }
}

// Reduces contiguous elements lane by lane.
template <class T, Reducer kReducer>
Vector<T> Lanewise(const T* x, int64_t length) {
  constexpr Reducer kCombiner = Combiner(kReducer);
  constexpr int64_t kStep = kSums * kLanes<T>;
  const Tag<T> d;
  if (length > kLeaf * kStep) {
    const int64_t half = gemm::RoundUp(length / 2, kStep);
    const Vector<T> first = Lanewise<T, kReducer>(x, half);
    return Take<kCombiner>(first,
                           Lanewise<T, kReducer>(x + half, length - half));
  }
  const Vector<T> identity = hn::Set(d, Identity<T, kReducer>());
  Vector<T> total = identity;
  if (length >= kStep) {
    Vector<T> totals[kSums] = {identity, identity, identity, identity};
    for (; length >= kStep; length -= kStep, x += kStep) {
      DOPPIO_UNROLL
      for (int s = 0; s < kSums; ++s)
        totals[s] = Take<kReducer>(totals[s], hn::LoadU(d, x + s * kLanes<T>));
    }
    total = Take<kCombiner>(Take<kCombiner>(totals[0], totals[1]),
                            Take<kCombiner>(totals[2], totals[3]));
  }
  for (; length >= kLanes<T>; length -= kLanes<T>, x += kLanes<T>)
    total = Take<kReducer>(total, hn::LoadU(d, x));
  if (length == 0) return total;
  return hn::IfThenElse(hn::FirstN(d, length),
                        Take<kReducer>(total, FirstLanes<T>(length).Load(x)),
                        total);
}

template <Reducer kCombiner, class D>
HWY_INLINE hn::TFromD<D> AcrossLanes(D /*d*/, hn::Vec<D> v) {
  if constexpr (hn::MaxLanes(D()) == 1) {
    return hn::GetLane(v);
  } else {
#if HWY_TARGET != HWY_SCALAR
    const hn::Half<D> half;
    return AcrossLanes<kCombiner>(
        half, Take<kCombiner>(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
#endif
  }
}

// As Columns, with a faster way for rows that are short and contiguous.
template <class T, Reducer kReducer>
void Block(const T* x, int64_t rows, int64_t stride, int64_t cols, T* y) {
  constexpr Reducer kCombiner = Combiner(kReducer);
  if (stride == 1) {
    *y = AcrossLanes<kCombiner>(Tag<T>(), Lanewise<T, kReducer>(x, rows));
    return;
  }
  if (stride > kLanes<T> || rows < 8 * kLanes<T>)
    return Columns<T, kReducer>(x, rows, stride, cols, y);
  // A group of rows counts as one, and the rest as one more of the group.
  const int64_t group = (kSums * kLanes<T>) / cols,
                whole = rows / group * group;
  T totals[(kSums + 1) * kLanes<T>];
  Columns<T, kReducer>(x, rows / group, group * cols, group * cols, totals);
  Columns<T, kReducer>(x + whole * cols, rows - whole, cols, cols,
                       totals + group * cols);
  Columns<T, kCombiner>(totals, group + 1, cols, cols, y);
}

template <class T>
using BlockFunction = void (*)(const T*, int64_t, int64_t, int64_t, T*);

template <class T>
BlockFunction<T> BlockFor(Reducer reducer) {
  if constexpr (std::is_floating_point_v<T>) {
    if (reducer == Reducer::kSumAbs) return Block<T, Reducer::kSumAbs>;
    if (reducer == Reducer::kSumSquares) return Block<T, Reducer::kSumSquares>;
  }
  return reducer == Reducer::kMax   ? Block<T, Reducer::kMax>
         : reducer == Reducer::kMin ? Block<T, Reducer::kMin>
                                    : Block<T, Reducer::kSum>;
}

}  // namespace
}  // namespace doppio::kernels::HWY_NAMESPACE::reduce
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {
namespace {

template <class T>
void ShareOut(const Context& ctx, const ReductionPlan::Pass& pass,
              Reducer reducer, const void* from, void* to) {
  constexpr int64_t kWidth = HWY_NAMESPACE::reduce::kMostColumns;
  const T* const x = static_cast<const T*>(from);
  T* const y = static_cast<T*>(to);
  const int64_t length = pass.length, inner = pass.inner;
  const auto block_for = DOPPIO_FOR_DEVICE(ctx, reduce::BlockFor<T>);
  const auto block = block_for(reducer);
  const int64_t strips = CeilDiv(inner, kWidth), tasks = pass.outer * strips;
  const double nanoseconds =
      3 + 0.02 * sizeof(T) * length * std::min(inner, kWidth);
  const bool split = tasks < ctx.threads && WorthThreads(ctx, nanoseconds);
  ParallelFor(
      split ? ctx.OneThread() : ctx, tasks, nanoseconds,
      [&](int64_t task, int64_t end) {
        for (int64_t o = task / strips, j = task % strips * kWidth; task < end;
             ++task) {
          const int64_t cols = std::min(kWidth, inner - j);
          const T* const in = x + o * length * inner + j;
          if (split) {
            const Scratch<T> totals(ctx.threads * kWidth);
            ParallelFor(ctx, ctx.threads, nanoseconds,
                        [&](int64_t s, int64_t last) {
                          for (; s < last; ++s) {
                            const Team share{static_cast<int>(s), ctx.threads};
                            block(in + share.Begin(length) * inner,
                                  share.End(length) - share.Begin(length),
                                  inner, cols, &totals[s * kWidth]);
                          }
                        });
            block_for(Combiner(reducer))(totals.data(), ctx.threads, kWidth,
                                         cols, y + o * inner + j);
          } else {
            block(in, length, inner, cols, y + o * inner + j);
          }
          if ((j += kWidth) >= inner) {
            j = 0;
            ++o;
          }
        }
      });
}

}  // namespace

void internal::ReducePass(const Context& ctx, const ReductionPlan::Pass& pass,
                          Reducer reducer, DType type, const void* x, void* y) {
  if (type == DType::kFloat32) return ShareOut<float>(ctx, pass, reducer, x, y);
  if (type == DType::kFloat64)
    return ShareOut<double>(ctx, pass, reducer, x, y);
  if (type == DType::kInt32) return ShareOut<int32_t>(ctx, pass, reducer, x, y);
  DOPPIO_ENFORCE(type == DType::kInt64, "cannot reduce {}", type);
  ShareOut<int64_t>(ctx, pass, reducer, x, y);
}

}  // namespace doppio::kernels
#endif
