#include "doppio/workspace/transform/block_matrix.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "doppio/core/parallel.h"
#include "doppio/operators/kernels/copy.h"

namespace doppio::transform {
namespace {

// The nearest of the integers from -half to half - 1. Adding and truncating
// vectorises on every CPU, and std::round does not.
float NearestLevel(float x, float half) {
  const auto top = static_cast<int>(2 * half - 1);
  return static_cast<float>(
             std::clamp(static_cast<int>(x + (half + 0.5F)), 0, top)) -
         half;
}

// The weight of the largest magnitude goes near the lowest level, which has no
// positive twin. Each exact place for it rounds the others differently, so
// several are tried, each with its least-squares scale.
float ChooseScale(std::span<const float> block, int bits) {
  constexpr int kTrials = 16;
  const float extreme =
      std::ranges::max(block, {}, [](float w) { return std::abs(w); });
  if (!std::isnormal(extreme)) return 0;
  const auto half = static_cast<float>(1 << (bits - 1));
  const float furthest = bits == 8 ? 128 : 9, step = bits == 8 ? 0.75F : 0.125F;
  // Sums of the levels q and of their misses d, by trial.
  float qq[kTrials] = {}, qd[kTrials] = {}, dd[kTrials] = {};
  const auto place = [&](int t) {
    return step * static_cast<float>(t) - furthest;
  };
  for (const float weight : block) {
    const float w = weight / extreme;
#pragma omp simd
    for (int t = 0; t < kTrials; ++t) {
      const float exact = w * place(t), q = NearestLevel(exact, half),
                  d = exact - q;
      qq[t] += q * q;
      qd[t] += q * d;
      dd[t] += d * d;
    }
  }
  float scale = 0, least_error = INFINITY;
  for (int t = 0; t < kTrials; ++t) {
    const float stretch = qd[t] / qq[t],
                error = (dd[t] - stretch * qd[t]) / (place(t) * place(t));
    if (error >= least_error) continue;
    least_error = error;
    scale = (1 + stretch) / place(t) * extreme;
  }
  return scale;
}

// As float32, and with the rows to quantise one after another.
Tensor RowsOf(const Context& ctx, const Tensor& matrix, bool transposed) {
  Tensor wide = matrix.Cast(DType::kFloat32);
  if (!transposed) return wide;
  const int64_t rows = matrix.shape()[1], length = matrix.shape()[0];
  Tensor turned(DType::kFloat32, {rows, length});
  kernels::cpu::Copy(ctx,
                     {DType::kFloat32, {{rows, 1, length}, {length, rows, 1}}},
                     wide.raw(), turned.raw());
  return turned;
}

}  // namespace

std::optional<BlockMatrix> QuantizeRows(const Context& ctx,
                                        const Tensor& matrix, bool transposed,
                                        const BlockFormat& format) {
  const Tensor weights = RowsOf(ctx, matrix, transposed);
  const std::span<const float> all = weights.values<float>();
  if (!std::ranges::all_of(all, [](float w) { return std::isfinite(w); }))
    return std::nullopt;
  const int64_t rows = weights.shape()[0], length = weights.shape()[1],
                blocks = format.Blocks(length), bytes = format.RowBytes(length);
  const auto block_at = [&](int64_t row, int64_t b) {
    const int64_t start = b * format.block_size;
    return all.subspan(row * length + start,
                       std::min(format.block_size, length - start));
  };

  Tensor wide_scales(DType::kFloat32, {rows, blocks});
  float* scales = wide_scales.data<float>();
  ParallelFor(ctx, rows * blocks, 10.0 * format.block_size,
              [&](int64_t begin, int64_t end) {
                for (int64_t i = begin; i < end; ++i)
                  scales[i] = ChooseScale(block_at(i / blocks, i % blocks),
                                          format.bits);
              });
  BlockMatrix result = {Tensor::Zeros(DType::kUInt8, {rows, bytes}),
                        wide_scales.Cast(matrix.dtype())};
  // The numbers are chosen for the scales as they are stored.
  wide_scales = result.scales.Cast(DType::kFloat32);
  scales = wide_scales.data<float>();

  const int half = 1 << (format.bits - 1);
  std::vector<double> sizes(rows), errors(rows);
  const auto round_row = [&](int64_t row) {
    uint8_t* const numbers = result.numbers.data<uint8_t>() + row * bytes;
    int64_t bit = 0;
    const auto append = [&](float level) {
      numbers[bit / 8] |= (static_cast<int>(level) + half) << bit % 8;
      bit += format.bits;
    };
    double size = 0, error = 0;
    for (int64_t b = 0; b < blocks; ++b) {
      const float scale = scales[row * blocks + b];
      for (const float w : block_at(row, b)) {
        const float level =
            scale == 0 ? 0 : NearestLevel(w / scale, static_cast<float>(half));
        append(level);
        const double miss = w - double{level} * scale;
        size += double{w} * w;
        error += miss * miss;
      }
    }
    while (bit < 8 * bytes) append(0);
    sizes[row] = size;
    errors[row] = error;
  };
  ParallelFor(ctx, rows, 3.0 * length, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) round_row(row);
  });
  result.size = std::accumulate(sizes.begin(), sizes.end(), 0.0);
  result.error = std::accumulate(errors.begin(), errors.end(), 0.0);
  return result;
}

}  // namespace doppio::transform
