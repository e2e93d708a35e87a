// Moves matrices between layouts: partial vectors, transposes in registers, and
// the panels that the register tiles read.

#if defined(DOPPIO_OPERATORS_KERNELS_CPU_GEMM_PACK_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_OPERATORS_KERNELS_CPU_GEMM_PACK_INL_H_
#undef DOPPIO_OPERATORS_KERNELS_CPU_GEMM_PACK_INL_H_
#else
#define DOPPIO_OPERATORS_KERNELS_CPU_GEMM_PACK_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

#include "doppio/core/parallel.h"
#include "doppio/operators/kernels/gemm.h"

// An array of vectors stays in registers only if its loops are unrolled early.
#define DOPPIO_UNROLL _Pragma("GCC unroll 32")

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::gemm {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vector = hn::Vec<Tag<T>>;
template <class T>
inline constexpr int kLanes = hn::MaxLanes(Tag<T>());

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

// Stores fewer lanes than there are, in pieces of a half, a quarter and so on.
template <class D>
HWY_INLINE void StorePieces([[maybe_unused]] hn::Vec<D> v,
                            [[maybe_unused]] int64_t count,
                            [[maybe_unused]] hn::TFromD<D>* to) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (constexpr int kHalf = hn::MaxLanes(D()) / 2; kHalf > 0) {
    const hn::Half<D> half;
    auto piece = hn::LowerHalf(half, v);
    if (count & kHalf) {
      hn::StoreU(piece, half, to);
      piece = hn::UpperHalf(half, v);
      to += kHalf;
    }
    StorePieces<hn::Half<D>>(piece, count, to);
  }
#endif
}

// The first `count` lanes, of 0 to kLanes. The others load as zero, and their
// memory is not touched.
template <class T>
class FirstLanes {
 public:
  HWY_INLINE explicit FirstLanes(int64_t count)
      : count_(count), mask_(hn::FirstN(Tag<T>(), count)) {}

  HWY_INLINE Vector<T> Load(const T* from) const {
    if constexpr (HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2) {
      return hn::MaskedLoad(mask_, Tag<T>(), from);
    }
    if (count_ == kLanes<T>) return hn::LoadU(Tag<T>(), from);
    T lanes[kLanes<T>] = {};
    for (int i = 0; i < kLanes<T> - 1; ++i) {
      if (i < count_) lanes[i] = from[i];
    }
    return hn::LoadU(Tag<T>(), lanes);
  }

  // AVX2 has a masked store too, but AMD's cores take a dozen cycles for it.
  HWY_INLINE void Store(Vector<T> v, T* to) const {
    if constexpr (HWY_TARGET == HWY_AVX3) {
      hn::BlendedStore(v, mask_, Tag<T>(), to);
    } else if (count_ >= kLanes<T>) [[likely]] {
      hn::StoreU(v, Tag<T>(), to);
    } else {
      StorePieces<Tag<T>>(v, count_, to);
    }
  }

 private:
  int64_t count_;
  hn::Mask<Tag<T>> mask_;
};

// Calls body(j, lanes) for each vector of [0, count).
template <class T, class Body>
HWY_INLINE void ForVectors(int64_t count, const Body& body) {
  int64_t j = 0;
  for (; j + kLanes<T> <= count; j += kLanes<T>)
    body(j, FirstLanes<T>(kLanes<T>));
  if (j < count) body(j, FirstLanes<T>(count - j));
}

// Transposes a square of kLanes vectors.
template <class T>
HWY_INLINE void TransposeSquare([[maybe_unused]] Vector<T> (&v)[kLanes<T>]) {
  [[maybe_unused]] constexpr int kHalf = kLanes<T> / 2;
#if HWY_TARGET == HWY_AVX2
  // Shuffles are cheap only within each half of a vector. So each quarter of
  // the square is transposed where it lies, and two then change places.
  constexpr int kPairs = kHalf / 2;
  Vector<T> next[kLanes<T>];
  DOPPIO_UNROLL
  for (int round = 1; round < kHalf; round *= 2) {
    DOPPIO_UNROLL
    for (int i = 0; i < kHalf; ++i) {
      const int low = i / kPairs * kHalf + i % kPairs;
      next[2 * i] = hn::InterleaveLower(Tag<T>(), v[low], v[low + kPairs]);
      next[2 * i + 1] = hn::InterleaveUpper(Tag<T>(), v[low], v[low + kPairs]);
    }
    DOPPIO_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) v[i] = next[i];
  }
  DOPPIO_UNROLL
  for (int i = 0; i < kHalf; ++i) {
    v[i] = hn::ConcatLowerLower(Tag<T>(), next[i + kHalf], next[i]);
    v[i + kHalf] = hn::ConcatUpperUpper(Tag<T>(), next[i + kHalf], next[i]);
  }
#elif HWY_TARGET != HWY_SCALAR
  // Each round rotates the bits of (row, lane) by one place.
  DOPPIO_UNROLL
  for (int round = 1; round < kLanes<T>; round *= 2) {
    Vector<T> next[kLanes<T>];
    DOPPIO_UNROLL
    for (int i = 0; i < kHalf; ++i) {
      next[i] = hn::ConcatEven(Tag<T>(), v[2 * i + 1], v[2 * i]);
      next[i + kHalf] = hn::ConcatOdd(Tag<T>(), v[2 * i + 1], v[2 * i]);
    }
    DOPPIO_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) v[i] = next[i];
  }
#endif
}

// Copies `from` into rows that lie `stride` apart, each padded with zeros to
// whole vectors.
template <class T>
HWY_NOINLINE void PackRows(const Matrix<const T> from, T* HWY_RESTRICT to,
                           int64_t stride) {
  constexpr int64_t kStep = kLanes<T>;
  const Tag<T> d;
  if (from.col_stride == 1) {
    const int64_t whole = from.cols / kStep * kStep;
    const FirstLanes<T> rest(from.cols - whole);
    for (int64_t i = 0; i < from.rows; ++i, to += stride) {
      const T* row = from.data + i * from.row_stride;
      for (int64_t j = 0; j < whole; j += kStep) {
        hn::StoreU(hn::LoadU(d, row + j), d, to + j);
      }
      if (whole < from.cols) hn::StoreU(rest.Load(row + whole), d, to + whole);
    }
    return;
  }
  for (int64_t j = 0; j < from.cols; j += kStep) {
    const int64_t cols = std::min(kStep, from.cols - j);
    for (int64_t i = 0; i < from.rows; i += kStep) {
      const int64_t rows = std::min(kStep, from.rows - i);
      const T* in = from.data + j * from.col_stride + i;
      T* out = to + i * stride + j;
      Vector<T> v[kStep];
      if (rows == kStep && cols == kStep) {
        DOPPIO_UNROLL
        for (int c = 0; c < kStep; ++c) {
          // So many short streams are more than the prefetchers follow.
          __builtin_prefetch(in + (c + kStep) * from.col_stride, 0, 2);
          v[c] = hn::LoadU(d, in + c * from.col_stride);
        }
      } else {
        const FirstLanes<T> first(rows);
        DOPPIO_UNROLL
        for (int c = 0; c < kStep; ++c) {
          v[c] = c < cols ? first.Load(in + c * from.col_stride) : hn::Zero(d);
        }
      }
      TransposeSquare<T>(v);
      DOPPIO_UNROLL
      for (int r = 0; r < kStep; ++r) {
        if (r < rows) hn::StoreU(v[r], d, out + r * stride);
      }
    }
  }
}

// Packs B as panels of `width` columns, one after another. `nanoseconds` is the
// cost of an element.
template <class T>
void PackInPanels(const Context& ctx, const Matrix<const T>& b, int64_t width,
                  double nanoseconds, T* packed) {
  ParallelFor(ctx, CeilDiv(b.cols, width), nanoseconds * width * b.rows,
              [&](int64_t begin, int64_t end) {
                for (int64_t j = begin * width; j < end * width; j += width) {
                  const int64_t cols = std::min(width, b.cols - j);
                  PackRows(Block(b, 0, j, b.rows, cols), packed + j * b.rows,
                           RoundUp(cols, kLanes<T>));
                }
              });
}

}  // namespace doppio::kernels::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#endif  // DOPPIO_OPERATORS_KERNELS_CPU_GEMM_PACK_INL_H_
