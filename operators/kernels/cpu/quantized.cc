#include "doppio/operators/kernels/quantized.h"

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/cpu/targets.h"
#include "doppio/operators/kernels/gemm.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/quantized.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Goes on from y[i], which begins a byte, while whole vectors are left.
template <class D>
HWY_INLINE void UnpackVectors(D d, int bits, const uint8_t* row, float zero,
                              float scale, int64_t& i, int64_t end, float* y) {
  const hn::RebindToSigned<D> wide;
  const hn::Rebind<uint8_t, D> narrow;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const auto zeros = hn::Set(d, zero), scales = hn::Set(d, scale);
  for (; bits == 8 && i + lanes <= end; i += lanes) {
    const auto q = hn::PromoteTo(wide, hn::LoadU(narrow, row + i));
    hn::StoreU((hn::ConvertTo(d, q) - zeros) * scales, d, y + i);
  }
  for (; bits == 4 && i + 2 * lanes <= end; i += 2 * lanes) {
    const auto q = hn::PromoteTo(wide, hn::LoadU(narrow, row + i / 2));
    const auto low = hn::ConvertTo(d, q & hn::Set(wide, 15));
    const auto high = hn::ConvertTo(d, hn::ShiftRight<4>(q));
    hn::StoreInterleaved2((low - zeros) * scales, (high - zeros) * scales, d,
                          y + i);
  }
}

template <class T>
void DequantizeRows(const BlockMatrix<T>& matrix, int64_t begin, int64_t end,
                    T* y) {
  const BlockMatrix<T> w = matrix;  // Which no store to y can change.
  const int64_t blocks = w.blocks(), zero_bytes = w.BytesFor(blocks);
  for (int64_t r = begin; r < end; ++r, y += w.length) {
    const uint8_t* const row = w.numbers + r * w.row_bytes;
    for (int64_t b = 0, i = 0; b < blocks; ++b) {
      const T scale = w.scales[r * blocks + b];
      const T zero = w.zeros ? w.zeros[r * blocks + b]
                     : w.packed_zeros
                         ? w.Number(w.packed_zeros + r * zero_bytes, b)
                         : 1 << (w.bits - 1);
      const int64_t stop = std::min(i + w.block, w.length);
      if constexpr (std::is_same_v<T, float>) {
        if (w.block % 2 == 0) {
          UnpackVectors(hn::ScalableTag<T>(), w.bits, row, zero, scale, i, stop,
                        y);
          UnpackVectors(hn::CappedTag<T, 8>(), w.bits, row, zero, scale, i,
                        stop, y);
        }
      }
      for (; i < stop; ++i) y[i] = (w.Number(row, i) - zero) * scale;
    }
  }
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

template <class T>
void Dequantize(const Context& ctx, const BlockMatrix<T>& w, T* y) {
  if (w.length == 0) return;
  const Launch launch(ctx);
  const auto dequantize = DOPPIO_FOR_DEVICE(ctx, DequantizeRows<T>);
  ParallelFor(ctx, w.rows, 0.1 * w.length, [&](int64_t begin, int64_t end) {
    dequantize(w, begin, end, y + begin * w.length);
  });
}

namespace {

template <class T>
void RoundGroups(int64_t rows, int64_t length, const T* x, T* y) {
  for (int64_t i = 0; i < rows * length;) {
    const int64_t end = i + std::min<int64_t>(kInputGroup, length - i % length);
    T most = kLeastInputRange;
    for (int64_t j = i; j < end; ++j) most = std::max(most, std::abs(x[j]));
    for (; i < end; ++i)
      y[i] = std::nearbyint(x[i] * (127 / most)) * (most / 127);
  }
}

}  // namespace

// The weights become floats a panel at a time, for the ordinary product.
template <class T>
void MultiplyByBlocks(const Context& ctx, const BlockProduct<T>& p,
                      const BlockMatrix<T>& w) {
  const int64_t m = p.rows, k = w.length;
  if (m == 0 || w.rows == 0) return;
  const Launch launch(ctx);
  const auto dequantize = DOPPIO_FOR_DEVICE(ctx, DequantizeRows<T>);
  const Scratch<T> rounded(p.quantizes_input ? m * k : 0);
  if (p.quantizes_input) RoundGroups(m, k, p.x, rounded.data());
  const T* const x = p.quantizes_input ? rounded.data() : p.x;
  if (p.residual) std::copy_n(p.residual, m * w.rows, p.y);
  // Each panel is another pass over x, which matters only if x is large.
  const int64_t width = m <= 4 ? 8 : 64;
  ParallelFor(ctx, CeilDiv(w.rows, width), (0.1 + 0.02 * m) * k * width,
              [&](int64_t begin, int64_t end) {
                const Scratch<T> panel(k * width);
                for (int64_t j = begin * width; j < end * width; j += width) {
                  const int64_t n = std::min(width, w.rows - j);
                  if (k > 0) dequantize(w, j, j + n, panel.data());
                  Gemm<T>(ctx, {.a = {x, m, k},
                                .b = Matrix<const T>{panel.data(), n, k}.t(),
                                .c = {p.y + j, m, n, w.rows},
                                .beta = p.residual ? T{1} : T{0},
                                .bias = p.bias ? p.bias + j : nullptr,
                                .activation = p.activation});
                }
              });
}

template void Dequantize(const Context&, const BlockMatrix<float>&, float*);
template void Dequantize(const Context&, const BlockMatrix<double>&, double*);
template void MultiplyByBlocks(const Context&, const BlockProduct<float>&,
                               const BlockMatrix<float>&);
template void MultiplyByBlocks(const Context&, const BlockProduct<double>&,
                               const BlockMatrix<double>&);

}  // namespace doppio::kernels
#endif
