#include "doppio/operators/kernels/channels.h"

#include <algorithm>

#include "doppio/core/parallel.h"
#include "doppio/core/shape.h"
#include "doppio/operators/kernels/cpu/targets.h"
#include "doppio/operators/kernels/transpose.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/channels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::image {
namespace {

// From kCount planes to pixels of so many channels, for whole vectors of
// pixels. Returns how many it did.
template <int kCount, class T>
int64_t Interleave(int64_t pixels, const T* from, int64_t plane, T* to) {
  const Tag<T> d;
  int64_t i = 0;
  for (; i + kLanes<T> <= pixels; i += kLanes<T>, to += kCount * kLanes<T>) {
    const auto v = [&](int c)
                       HWY_ATTR { return hn::LoadU(d, from + c * plane + i); };
    if constexpr (kCount == 2) hn::StoreInterleaved2(v(0), v(1), d, to);
    if constexpr (kCount == 3) hn::StoreInterleaved3(v(0), v(1), v(2), d, to);
    if constexpr (kCount == 4)
      hn::StoreInterleaved4(v(0), v(1), v(2), v(3), d, to);
  }
  return i;
}

template <class T>
void TransposeBlock(int64_t rows, int64_t cols, const T* from,
                    int64_t from_stride, T* to, int64_t to_stride) {
  constexpr int64_t kStep = kLanes<T>;
  int64_t j = 0;
  // A square would be mostly empty for the few channels of a picture.
  if constexpr (kStep > 4) {
    if (rows == to_stride && rows >= 2 && rows <= 4) {
      j = (rows == 2   ? Interleave<2, T>
           : rows == 3 ? Interleave<3, T>
                       : Interleave<4, T>)(cols, from, from_stride, to);
    }
  }
  for (; j < cols; j += kStep) {
    const FirstLanes<T> across = LanesOf<T>(cols - j);
    for (int64_t i = 0; i < rows; i += kStep) {
      const FirstLanes<T> down = LanesOf<T>(rows - i);
      const T* in = from + i * from_stride + j;
      Vector<T> v[kStep];
      DOPPIO_UNROLL
      for (int r = 0; r < kStep; ++r) {
        v[r] = i + r < rows ? across.Load(in + r * from_stride)
                            : hn::Zero(Tag<T>());
      }
      gemm::TransposeSquare<T>(v);
      DOPPIO_UNROLL
      for (int c = 0; c < kStep; ++c) {
        if (j + c < cols) down.Store(v[c], to + (j + c) * to_stride + i);
      }
    }
  }
}

// Rows whose elements are the channels.
template <class T>
void FinishPixels(const Epilogue<T> e, int64_t channels, int64_t begin,
                  int64_t end, const T* x, T* y) {
  constexpr int64_t kRowsAtOnce = 4;
  for (int64_t row = begin; row < end; row += kRowsAtOnce) {
    const int64_t rows = std::min(kRowsAtOnce, end - row);
    for (int64_t c = 0; c < channels; c += kLanes<T>) {
      const FirstLanes<T> lanes = LanesOf<T>(channels - c);
      const LaneEpilogue<T> epilogue(e, c, lanes);
      for (int64_t i = row; i < row + rows; ++i) {
        const int64_t at = i * channels + c;
        epilogue.Store(lanes.Load(x + at), lanes, y, at);
      }
    }
    ApplyActivation<T>(e.activation, {y + row * channels, 1, rows * channels});
  }
}

// Rows of `inner` elements, each row in one channel.
template <class T>
void FinishPlanes(const Epilogue<T> e, int64_t channels, int64_t inner,
                  int64_t begin, int64_t end, const T* x, T* y) {
  const Tag<T> d;
  for (int64_t row = begin, c = begin % channels; row < end; ++row) {
    const LaneEpilogue<T> epilogue(e, hn::Set(d, e.scale ? e.scale[c] : 1),
                                   hn::Set(d, e.bias ? e.bias[c] : 0));
    for (int64_t j = 0; j < inner; j += kLanes<T>) {
      const FirstLanes<T> lanes = LanesOf<T>(inner - j);
      epilogue.Store(lanes.Load(x + row * inner + j), lanes, y,
                     row * inner + j);
    }
    ApplyActivation<T>(e.activation, {y + row * inner, 1, inner});
    if (++c == channels) c = 0;
  }
}

}  // namespace
}  // namespace doppio::kernels::HWY_NAMESPACE::image
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

template <class T>
Transposer<T> TransposerFor(const Context& ctx) {
  return DOPPIO_FOR_DEVICE(ctx, image::TransposeBlock<T>);
}

template <class T>
void cpu::SwapLastAxes(const Context& ctx, int64_t count, int64_t rows,
                       int64_t cols, const T* from, T* to) {
  if (count == 0 || rows == 0 || cols == 0) return;
  const Launch launch(ctx);
  if (rows == 1 || cols == 1) {
    std::copy_n(from, count * rows * cols, to);
    return;
  }
  const Transposer<T> transpose = TransposerFor<T>(ctx);
  const int64_t height = TransposedBlockSide(cols),
                width = TransposedBlockSide(rows);
  const int64_t down = CeilDiv(rows, height), across = CeilDiv(cols, width);
  ParallelFor(ctx, count * down * across,
              0.4 * std::min(rows, height) * std::min(cols, width),
              [&](int64_t begin, int64_t end) {
                for (int64_t block = begin; block < end; ++block) {
                  const int64_t start = block / (down * across) * rows * cols;
                  const int64_t i = block / across % down * height,
                                j = block % across * width;
                  transpose(std::min(height, rows - i),
                            std::min(width, cols - j),
                            from + start + i * cols + j, cols,
                            to + start + j * rows + i, rows);
                }
              });
}

template <class T>
void cpu::ApplyEpilogue(const Context& ctx, int64_t outer, int64_t channels,
                        int64_t inner, const Epilogue<T>& epilogue, const T* x,
                        T* y) {
  if (outer == 0 || channels == 0 || inner == 0) return;
  const Launch launch(ctx);
  if (inner == 1) {
    ParallelFor(ctx, outer, 0.2 * channels, [&](int64_t begin, int64_t end) {
      DOPPIO_FOR_DEVICE(ctx, image::FinishPixels<T>)
      (epilogue, channels, begin, end, x, y);
    });
    return;
  }
  ParallelFor(ctx, outer * channels, 0.2 * inner,
              [&](int64_t begin, int64_t end) {
                DOPPIO_FOR_DEVICE(ctx, image::FinishPlanes<T>)
                (epilogue, channels, inner, begin, end, x, y);
              });
}

#define DOPPIO_INSTANTIATE(T)                                                 \
  template Transposer<T> TransposerFor<T>(const Context&);                    \
  template void cpu::SwapLastAxes(const Context&, int64_t, int64_t, int64_t,  \
                                  const T*, T*);                              \
  template void cpu::ApplyEpilogue(const Context&, int64_t, int64_t, int64_t, \
                                   const Epilogue<T>&, const T*, T*);
DOPPIO_INSTANTIATE(float)
DOPPIO_INSTANTIATE(double)

}  // namespace doppio::kernels
#endif
