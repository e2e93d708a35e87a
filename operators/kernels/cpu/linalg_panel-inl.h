// Substitution on the matrix product's micro-kernel, which is nearly all the
// work of a large Cholesky factorization, its gradient or a triangular solve.
//
// A panel is a few vectors' width of right-hand sides, packed row after row.
// Each tile of it subtracts the product of the triangle and all the rows solved
// before it, then finishes in registers. The solution stays in the panel, where
// it is the next tile's operand, so nothing is packed twice.

#if defined(DOPPIO_OPERATORS_KERNELS_CPU_LINALG_PANEL_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_OPERATORS_KERNELS_CPU_LINALG_PANEL_INL_H_
#undef DOPPIO_OPERATORS_KERNELS_CPU_LINALG_PANEL_INL_H_
#else
#define DOPPIO_OPERATORS_KERNELS_CPU_LINALG_PANEL_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "doppio/core/parallel.h"
#include "doppio/operators/kernels/cpu/gemm_tile-inl.h"
#include "doppio/operators/kernels/cpu/linalg_lanes-inl.h"
#include "doppio/operators/kernels/progress.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::linalg {

// A tile's rows divide a block, which is a square of kLanes.
template <class T>
inline constexpr int kTileRows = std::min(kLanes<T>, gemm::kRegisters / 4);
template <class T>
inline constexpr int kPanelVectors =
    std::min(6, gemm::kRegisters * 3 / 4 / kTileRows<T>);
template <class T>
inline constexpr int64_t kPanelWidth = int64_t{kPanelVectors<T>} * kLanes<T>;

// A triangular matrix with its rows and columns in the order of solution, which
// makes it lower triangular. Back substitution has negative strides.
template <class T>
struct Triangle {
  const T* data;
  int64_t row_step, col_step;

  const T& operator()(int64_t i, int64_t k) const {
    return data[i * row_step + k * col_step];
  }
  Triangle From(int64_t i, int64_t k) const {
    return {&(*this)(i, k), row_step, col_step};
  }
};

enum class Finish { kUpdate, kSolve };

// The rows of a panel are x, x + x_step, ..., and the first `depth` are solved.
// Subtracts their terms from the kRows rows at `tile`, whose equations `t`
// begins with. To be solved too, those must be the next rows.
template <class T, int kRows, int kVectors>
HWY_NOINLINE void SubstituteTile(const Triangle<T>& t, int64_t depth, T* x,
                                 int64_t x_step, T* tile, Finish finish) {
  const Tag<T> d;
  Vector<T> sums[kRows][kVectors];
  gemm::SetZero<T>(sums);
  gemm::Accumulate<T>({t.data, t.row_step, t.col_step, x, x_step, depth}, sums);
  DOPPIO_UNROLL
  for (int e = 0; e < kRows * kVectors; ++e) {
    const int i = e / kVectors, j = e % kVectors;
    sums[i][j] =
        hn::Sub(hn::Load(d, tile + i * x_step + j * kLanes<T>), sums[i][j]);
  }
  if (finish == Finish::kSolve) {
    const Triangle<T> corner = t.From(0, depth);
    DOPPIO_UNROLL
    for (int k = 0; k < kRows; ++k) {
      const Vector<T> inverse = hn::Set(d, 1 / corner(k, k));
      DOPPIO_UNROLL
      for (int j = 0; j < kVectors; ++j) {
        sums[k][j] = hn::Mul(sums[k][j], inverse);
      }
      DOPPIO_UNROLL
      for (int i = k + 1; i < kRows; ++i) {
        const Vector<T> factor = hn::Set(d, corner(i, k));
        DOPPIO_UNROLL
        for (int j = 0; j < kVectors; ++j) {
          sums[i][j] = hn::NegMulAdd(factor, sums[k][j], sums[i][j]);
        }
      }
    }
  }
  DOPPIO_UNROLL
  for (int e = 0; e < kRows * kVectors; ++e) {
    const int i = e / kVectors, j = e % kVectors;
    hn::Store(sums[i][j], d, tile + i * x_step + j * kLanes<T>);
  }
}

// The same for a width of 1 to kPanelVectors vectors.
template <class T, int kRows = kTileRows<T>, int kVectors = kPanelVectors<T>>
HWY_INLINE void Substitute(const Triangle<T>& t, int64_t depth, T* x,
                           int64_t x_step, int64_t vectors, T* tile,
                           Finish finish) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) {
      return Substitute<T, kRows, kVectors - 1>(t, depth, x, x_step, vectors,
                                                tile, finish);
    }
  }
  SubstituteTile<T, kRows, kVectors>(t, depth, x, x_step, tile, finish);
}

// Solves the next kRows rows.
template <class T, int kRows = kTileRows<T>>
HWY_INLINE void SolveTile(const Triangle<T>& t, int64_t depth, T* x,
                          int64_t x_step, int64_t vectors) {
  Substitute<T, kRows>(t, depth, x, x_step, vectors, x + depth * x_step,
                       Finish::kSolve);
}

// A triangle as the tiles read it: n % kTileRows single rows, then slivers of
// kTileRows. If its columns are contiguous and far apart, each step of a tile
// would miss the cache, so the slivers are packed first.
template <class T>
class Slivers {
 public:
  // The elements that packing takes, or 0 if it does not pay.
  static int64_t PackedSize(const Triangle<T>& t, int64_t n) {
    constexpr int64_t kLeastRowBytes = 512;
    const bool pays =
        std::abs(t.col_step) * int64_t{sizeof(T)} >= kLeastRowBytes;
    return pays ? Offset(n % kRows, n) : 0;
  }

  // `packed` is null, or has room for PackedSize.
  Slivers(const Triangle<T>& t, int64_t n, T* packed)
      : t_(t), n_(n), head_(n % kRows), packed_(packed) {}

  // Must come before Rows.
  void Pack(const Context& ctx) const {
    if (!packed_) return;
    ParallelTeam(ctx, 0.3 * n_ * n_, [&](const Team& team) HWY_ATTR {
      // A few columns at a time, so that the reads run along them.
      constexpr int64_t kColumns = 8;
      for (int64_t first = team.thread * kColumns; first < n_;
           first += team.size * kColumns) {
        for (int64_t i = n_ - kRows; i >= head_ && i + kRows > first;
             i -= kRows) {
          const T* from = &t_(i, 0) - Reversal();
          T* to = packed_ + Offset(head_, i);
          const int64_t end = std::min(first + kColumns, i + kRows);
          for (int64_t k = first; k < end; ++k) {
            std::memcpy(to + k * kRows, from + k * t_.col_step,
                        kRows * sizeof(T));
          }
        }
      }
    });
  }

  // The sliver that begins at row i.
  Triangle<T> Rows(int64_t i) const {
    if (!packed_) return t_.From(i, 0);
    return {packed_ + Offset(head_, i) + Reversal(), t_.row_step, kRows};
  }

 private:
  static constexpr int64_t kRows = kTileRows<T>;

  static int64_t Offset(int64_t head, int64_t i) {
    return (i - head) * (i + head + kRows) / 2;
  }
  // How far a sliver's first row lies from its lowest address.
  int64_t Reversal() const { return t_.row_step < 0 ? kRows - 1 : 0; }

  Triangle<T> t_;
  int64_t n_, head_;
  T* packed_;
};

// Writes `scale` times the transpose of `from` as a whole block of a panel,
// padded with zeros.
template <class T>
HWY_NOINLINE void LoadTransposed(const T* from, int64_t stride, int64_t rows,
                                 int64_t cols, T scale, T* to) {
  const Tag<T> d;
  const FirstLanes<T> part(cols);
  Vector<T> v[kLanes<T>];
  DOPPIO_UNROLL
  for (int i = 0; i < kLanes<T>; ++i, from += stride) {
    v[i] = i < rows ? hn::Mul(part.Load(from), hn::Set(d, scale)) : hn::Zero(d);
  }
  TransposeSquare<T>(v);
  DOPPIO_UNROLL
  for (int i = 0; i < kLanes<T>; ++i) {
    hn::Store(v[i], d, to + i * kPanelWidth<T>);
  }
}

// Writes the first `rows` rows of the transpose of a panel's block.
template <class T>
HWY_NOINLINE void StoreTransposed(const T* from, int64_t rows, T* to,
                                  int64_t stride) {
  const Tag<T> d;
  Vector<T> v[kLanes<T>];
  DOPPIO_UNROLL
  for (int i = 0; i < kLanes<T>; ++i) {
    v[i] = hn::Load(d, from + i * kPanelWidth<T>);
  }
  TransposeSquare<T>(v);
  DOPPIO_UNROLL
  for (int i = 0; i < kLanes<T>; ++i, to += stride) {
    if (i < rows) hn::StoreU(v[i], d, to);
  }
}

// Copies `rows` rows of `cols` elements.
template <class T>
HWY_INLINE void CopyRows(const T* from, int64_t from_stride, int64_t rows,
                         int64_t cols, T* to, int64_t to_stride) {
  const Tag<T> d;
  const int64_t whole = cols / kLanes<T> * kLanes<T>;
  const FirstLanes<T> rest(cols - whole);
  for (int64_t i = 0; i < rows; ++i, from += from_stride, to += to_stride) {
    DOPPIO_UNROLL
    for (int j = 0; j < kPanelWidth<T>; j += kLanes<T>) {
      if (j < whole) hn::StoreU(hn::LoadU(d, from + j), d, to + j);
    }
    if (whole < cols) rest.Store(rest.Load(from + whole), to + whole);
  }
}

// Smaller matrices are in the cache, or few enough pages for the hardware.
inline constexpr int64_t kLeastPrefetched = 160;

// Asks for one element of each of `rows` rows. There are more rows in a panel
// than streams that the hardware follows.
template <class T>
HWY_INLINE void PrefetchColumn(const T* from, int64_t stride, int64_t rows) {
  for (int64_t i = 0; i < rows; ++i) {
    __builtin_prefetch(from + i * stride, 0, 2);
  }
}

// Cuts [0, n) into panels of whole blocks. The work grows with the index, so
// the narrow panel comes first.
template <class T>
struct Panels {
  int64_t n;
  int64_t padded = gemm::RoundUp(n, kLanes<T>);
  int64_t count = gemm::CeilDiv(n, kPanelWidth<T>);

  int64_t Begin(int64_t p) const {
    return std::max<int64_t>(0, padded - (count - p) * kPanelWidth<T>);
  }
  int64_t End(int64_t p) const { return std::min(n, Begin(p + 1)); }
  int64_t elements_each() const { return padded * kPanelWidth<T>; }

  // Each thread stays behind the one before it, and fetches the rows from that
  // one's cache. For a small matrix neither is worth it.
  int64_t ThreadsInTurn(const Context& ctx) const {
    constexpr int64_t kLeastRowsEach = 72;
    return std::clamp<int64_t>(std::min(count / 2, n / kLeastRowsEach), 1,
                               ctx.threads);
  }
};

// A rough time on one core, for deciding on threads.
template <class T>
constexpr double Nanoseconds(double multiply_adds, double elements) {
  return (multiply_adds / 4 + 3 * elements) / kLanes<T>;
}

}  // namespace doppio::kernels::HWY_NAMESPACE::linalg
HWY_AFTER_NAMESPACE();

#endif  // DOPPIO_OPERATORS_KERNELS_CPU_LINALG_PANEL_INL_H_
