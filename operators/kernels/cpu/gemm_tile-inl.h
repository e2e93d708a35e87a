// The register tiles of the matrix product. An outer tile keeps rows of C in
// vectors and adds one outer product a step; a dot tile keeps one vector for
// each element of C and runs along the depth.

#if defined(DOPPIO_OPERATORS_KERNELS_CPU_GEMM_TILE_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_OPERATORS_KERNELS_CPU_GEMM_TILE_INL_H_
#undef DOPPIO_OPERATORS_KERNELS_CPU_GEMM_TILE_INL_H_
#else
#define DOPPIO_OPERATORS_KERNELS_CPU_GEMM_TILE_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

#include "doppio/operators/kernels/cpu/gemm_pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::gemm {

inline constexpr int kRegisters =
    HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 32 : 16;

// The sums take three quarters of the registers. More than 8 rows would run out
// of registers for A's addresses.
inline constexpr int kTileVectors = kRegisters / 8;
constexpr int TileRows(int vectors) {
  return std::min(kRegisters * 3 / 4 / vectors, kRegisters == 32 ? 8 : 6);
}

// The next tile's share of the rows that are left. The last two are of a size,
// because a low tile is slow.
constexpr int64_t NextHeight(int64_t left, int64_t most) {
  return left <= most ? left : left < 2 * most ? (left + 1) / 2 : most;
}

// Two multiply-adds start each cycle, and each takes four.
inline constexpr int kSumsInFlight = 8;

// The operands of one tile: A(i, p) is a[i * a_row + p * a_step]. For an outer
// tile B(p, j) is b[p * b_stride + j]; for a dot tile it is
// b[j * b_stride + p], and a_step is 1.
template <class T>
struct Operands {
  const T* a;
  int64_t a_row, a_step;
  const T* b;
  int64_t b_stride;
  int64_t depth;
};

// Loads whole vectors where FirstLanes would load a part.
template <class T>
struct AllLanes {
  HWY_INLINE Vector<T> Load(const T* from) const {
    return hn::LoadU(Tag<T>(), from);
  }
};

// Keeps the compiler from repeating a load in each instruction that uses it.
template <class T, class Lanes>
HWY_INLINE Vector<T> LoadOnce(const Lanes& lanes, const T* from) {
  Vector<T> v = lanes.Load(from);
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  asm("" : "+v"(v.raw));
#endif
  return v;
}

template <class T, int kRows, int kCols>
HWY_INLINE void SetZero(Vector<T> (&sums)[kRows][kCols]) {
  DOPPIO_UNROLL
  for (int i = 0; i < kRows; ++i) {
    DOPPIO_UNROLL
    for (int j = 0; j < kCols; ++j) sums[i][j] = hn::Zero(Tag<T>());
  }
}

// sums += a column of A times a row of B, whose last vector `last` loads.
template <class T, int kRows, int kVectors, class Last>
HWY_INLINE void AddOuterProduct(const T* a, int64_t a_row, const T* b,
                                const Last& last,
                                Vector<T> (&sums)[kRows][kVectors]) {
  const Tag<T> d;
  Vector<T> row[kVectors];
  DOPPIO_UNROLL
  for (int j = 0; j < kVectors; ++j) {
    const T* from = b + j * kLanes<T>;
    row[j] = j + 1 < kVectors ? hn::LoadU(d, from) : last.Load(from);
  }
  DOPPIO_UNROLL
  for (int i = 0; i < kRows; ++i) {
    const Vector<T> factor = hn::Set(d, a[i * a_row]);
    DOPPIO_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      sums[i][j] = hn::MulAdd(factor, row[j], sums[i][j]);
    }
  }
}

// The micro-kernel: sums += A B, for kRows rows of A and kVectors vectors of B.
template <class T, int kRows, int kVectors, class Last = AllLanes<T>>
HWY_INLINE void Accumulate(const Operands<T>& in,
                           Vector<T> (&sums)[kRows][kVectors],
                           const Last& last = {}) {
  const T* a = in.a;
  const T* b = in.b;
  const int64_t a_row = in.a_row, a_step = in.a_step, b_step = in.b_stride;
  int64_t left = in.depth;
  // A small tile would wait for its own sums, so it keeps several sets.
  constexpr int kSets = std::min(4, kSumsInFlight / (kRows * kVectors));
  if constexpr (kSets > 1) {
    Vector<T> sets[kSets][kRows][kVectors];
    DOPPIO_UNROLL
    for (int s = 0; s < kSets; ++s) SetZero<T>(sets[s]);
    for (; left >= kSets; left -= kSets) {
      DOPPIO_UNROLL
      for (int s = 0; s < kSets; ++s, a += a_step, b += b_step) {
        AddOuterProduct(a, a_row, b, last, sets[s]);
      }
    }
    DOPPIO_UNROLL
    for (int s = 0; s < kSets; ++s) {
      DOPPIO_UNROLL
      for (int e = 0; e < kRows * kVectors; ++e) {
        Vector<T>& sum = sums[e / kVectors][e % kVectors];
        sum = hn::Add(sum, sets[s][e / kVectors][e % kVectors]);
      }
    }
  }
  for (; left > 0; --left, a += a_step, b += b_step) {
    AddOuterProduct(a, a_row, b, last, sums);
  }
}

// Where a tile goes: C = relu(alpha sums + beta C + biases).
template <class T>
struct Result {
  T* c;
  int64_t c_row;
  T alpha, beta;
  const T* bias;
  const T* row_bias;
  bool relu;
};

// Of each row's last vector only the `last` lanes exist.
template <class T, int kRows, int kVectors>
HWY_INLINE void StoreTile(Vector<T> (&sums)[kRows][kVectors],
                          const FirstLanes<T>& last, const Result<T>& out) {
  constexpr int kSize = kRows * kVectors;
  const Tag<T> d;
  T* const c = out.c;
  const int64_t c_row = out.c_row;
  if (out.alpha != 1) {
    const Vector<T> alpha = hn::Set(d, out.alpha);
    DOPPIO_UNROLL
    for (int e = 0; e < kSize; ++e) {
      Vector<T>& sum = sums[e / kVectors][e % kVectors];
      sum = hn::Mul(sum, alpha);
    }
  }
  if (out.beta != 0) {
    const Vector<T> beta = hn::Set(d, out.beta);
    DOPPIO_UNROLL
    for (int e = 0; e < kSize; ++e) {
      const int i = e / kVectors, j = e % kVectors;
      const T* from = c + i * c_row + j * kLanes<T>;
      sums[i][j] = hn::MulAdd(
          beta, j + 1 < kVectors ? hn::LoadU(d, from) : last.Load(from),
          sums[i][j]);
    }
  }
  if (out.bias) {
    DOPPIO_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      const T* from = out.bias + j * kLanes<T>;
      const Vector<T> bias =
          j + 1 < kVectors ? hn::LoadU(d, from) : last.Load(from);
      DOPPIO_UNROLL
      for (int i = 0; i < kRows; ++i) sums[i][j] = hn::Add(sums[i][j], bias);
    }
  }
  if (out.row_bias) {
    DOPPIO_UNROLL
    for (int e = 0; e < kSize; ++e) {
      Vector<T>& sum = sums[e / kVectors][e % kVectors];
      sum = hn::Add(sum, hn::Set(d, out.row_bias[e / kVectors]));
    }
  }
  if (out.relu) {
    DOPPIO_UNROLL
    for (int e = 0; e < kSize; ++e) {
      Vector<T>& sum = sums[e / kVectors][e % kVectors];
      sum = hn::IfThenZeroElse(hn::Lt(sum, hn::Zero(d)), sum);
    }
  }
  DOPPIO_UNROLL
  for (int e = 0; e < kSize; ++e) {
    const int i = e / kVectors, j = e % kVectors;
    T* to = c + i * c_row + j * kLanes<T>;
    if (j + 1 < kVectors) {
      hn::StoreU(sums[i][j], d, to);
    } else {
      last.Store(sums[i][j], to);
    }
  }
}

// sums[i][j] += row i of A times column j of B, lane by lane.
template <class T, int kRows, int kCols, class Lanes>
HWY_INLINE void AddLaneProducts(const T* a, int64_t a_row, const T* b,
                                int64_t b_col, const Lanes& lanes,
                                Vector<T> (&sums)[kRows][kCols]) {
  Vector<T> cols[kCols];
  DOPPIO_UNROLL
  for (int j = 0; j < kCols; ++j) cols[j] = lanes.Load(b + j * b_col);
  DOPPIO_UNROLL
  for (int i = 0; i < kRows; ++i) {
    const Vector<T> row = LoadOnce(lanes, a + i * a_row);
    DOPPIO_UNROLL
    for (int j = 0; j < kCols; ++j) {
      sums[i][j] = hn::MulAdd(row, cols[j], sums[i][j]);
    }
  }
}

// totals[i] = the sum of the lanes of v[i]. Writes whole vectors. Each round
// adds neighbouring lanes and so fits two vectors into one.
template <class T, int kCount, int kLanesEach = kLanes<T>>
HWY_INLINE void SumLanes(const Vector<T> (&v)[kCount], T* totals) {
  const Tag<T> d;
  if constexpr (kLanesEach == 1) {
    DOPPIO_UNROLL
    for (int i = 0; i < kCount; ++i) {
      hn::StoreU(v[i], d, totals + i * kLanes<T>);
    }
  } else {
#if HWY_TARGET != HWY_SCALAR
    Vector<T> pairs[(kCount + 1) / 2];
    DOPPIO_UNROLL
    for (int i = 0; i < kCount; i += 2) {
      const Vector<T> high = v[std::min(i + 1, kCount - 1)];
      pairs[i / 2] =
          hn::Add(hn::ConcatEven(d, high, v[i]), hn::ConcatOdd(d, high, v[i]));
    }
    SumLanes<T, (kCount + 1) / 2, kLanesEach / 2>(pairs, totals);
#endif
  }
}

}  // namespace doppio::kernels::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#endif  // DOPPIO_OPERATORS_KERNELS_CPU_GEMM_TILE_INL_H_
