#include <algorithm>
#include <memory>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/cpu/targets.h"
#include "doppio/operators/kernels/normalization.h"
#define HWY_TARGET_INCLUDE \
  "doppio/operators/kernels/cpu/normalization_gradient.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/gemm_pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::norm_gradient {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using gemm::FirstLanes;
using gemm::ForVectors;
using gemm::Tag;
using gemm::Vector;

// With u the standardised row and g = scale dY,
//   dX = (g - mean(g) - u mean(g u)) / deviation.
// `sums` is null, or gets the terms of the scale's gradient and then the
// bias's.
template <class T>
void Row(const LayerNormGradientData<T>& data, int64_t row, int64_t size,
         T* sums) {
  const Tag<T> d;
  const T *const x = data.x + row * size, *const dy = data.dy + row * size;
  const Vector<T> mean = hn::Set(d, data.mean[row]),
                  inverse = hn::Set(d, 1 / data.deviation[row]);
  const auto unit = [&](const FirstLanes<T>& lanes, int64_t j) HWY_ATTR {
    return hn::Mul(hn::Sub(lanes.Load(x + j), mean), inverse);
  };
  const auto scaled = [&](const FirstLanes<T>& lanes, int64_t j) HWY_ATTR {
    const Vector<T> slope = lanes.Load(dy + j);
    return data.scale ? hn::Mul(slope, lanes.Load(data.scale + j)) : slope;
  };
  Vector<T> total = hn::Zero(d), along = total;
  ForVectors<T>(size, [&](int64_t j, const FirstLanes<T>& lanes) HWY_ATTR {
    const Vector<T> u = hn::IfThenElseZero(hn::FirstN(d, size - j),
                                           unit(lanes, j)),
                    g = scaled(lanes, j);
    total = hn::Add(total, g);
    along = hn::MulAdd(g, u, along);
    if (!sums) return;
    const Vector<T> slope = lanes.Load(dy + j);
    lanes.Store(hn::MulAdd(slope, u, lanes.Load(sums + j)), sums + j);
    lanes.Store(hn::Add(slope, lanes.Load(sums + size + j)), sums + size + j);
  });
  if (!data.dx) return;
  const Vector<T> count = hn::Set(d, T(size));
  total = hn::Div(hn::SumOfLanes(d, total), count);
  along = hn::Div(hn::SumOfLanes(d, along), count);
  ForVectors<T>(size, [&](int64_t j, const FirstLanes<T>& lanes) HWY_ATTR {
    const Vector<T> centred = hn::Sub(scaled(lanes, j), total);
    lanes.Store(hn::Mul(hn::NegMulAdd(unit(lanes, j), along, centred), inverse),
                data.dx + row * size + j);
  });
}

template <class T>
void AllRows(const Context& ctx, int64_t rows, int64_t size,
             const LayerNormGradientData<T>& data) {
  // Each run of rows has sums of its own, whichever thread takes it.
  const int64_t runs = std::clamp<int64_t>(rows / 32, 1, 64);
  const bool sums_columns = data.dscale || data.dbias;
  const Scratch<T> sums(sums_columns ? 2 * size * runs : 0);
  ParallelFor(ctx, runs, (30 + 0.3 * size) * rows / runs,
              [&](int64_t begin, int64_t end) {
                for (int64_t run = begin; run < end; ++run) {
                  T* const own = sums_columns ? &sums[2 * size * run] : nullptr;
                  if (own) std::fill_n(own, 2 * size, 0);
                  for (int64_t row = rows * run / runs;
                       row < rows * (run + 1) / runs; ++row)
                    Row(data, row, size, own);
                }
              });
  for (const int64_t first : {int64_t{0}, size}) {
    T* const total = first == 0 ? data.dscale : data.dbias;
    if (!total) continue;
    ForVectors<T>(size, [&](int64_t j, const FirstLanes<T>& lanes) HWY_ATTR {
      Vector<T> sum = hn::Zero(Tag<T>());
      for (int64_t run = 0; run < runs; ++run)
        sum = hn::Add(sum, lanes.Load(&sums[2 * size * run + first + j]));
      lanes.Store(sum, total + j);
    });
  }
}

}  // namespace
}  // namespace doppio::kernels::HWY_NAMESPACE::norm_gradient
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

template <class T>
void LayerNormGradient(const Context& ctx, int64_t rows, int64_t size,
                       const LayerNormGradientData<T>& data) {
  if (size == 0) return;
  DOPPIO_DISPATCH(ctx, norm_gradient::AllRows<T>)(ctx, rows, size, data);
}

template void LayerNormGradient(const Context&, int64_t, int64_t,
                                const LayerNormGradientData<float>&);
template void LayerNormGradient(const Context&, int64_t, int64_t,
                                const LayerNormGradientData<double>&);

}  // namespace doppio::kernels
#endif
