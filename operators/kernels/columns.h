// The working copies of the large decompositions, whose columns are contiguous.

#ifndef DOPPIO_OPERATORS_KERNELS_COLUMNS_H_
#define DOPPIO_OPERATORS_KERNELS_COLUMNS_H_

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/balance.h"
#include "doppio/operators/kernels/column_kernels.h"
#include "doppio/operators/kernels/transpose.h"

namespace doppio::kernels {

// Scratch memory as a matrix. Columns lie an odd number of blocks apart, which
// aligns them and spreads a row over the sets of the cache.
template <class T>
class Columns : public Matrix<T> {
 public:
  Columns(int64_t rows, int64_t cols)
      : Matrix<T>{nullptr, rows, cols, 1,
                  RoundUp(rows, kColumnBlock) | kColumnBlock},
        scratch_(cols * this->col_stride) {
    this->data = scratch_.data();
  }

 private:
  Scratch<T> scratch_;
};

// What lies right of and below an entry, with its row and column.
template <class T>
Matrix<T> Corner(const Matrix<T>& m, int64_t row, int64_t col) {
  return Block(m, row, col, m.rows - row, m.cols - col);
}

// Calls body(begin, end) on ranges of A's columns, for work of a few passes
// over their entries.
template <class T, class Body>
void ForColumns(const Context& ctx, const Matrix<T>& a, const Body& body) {
  ForRanges(ctx, a.cols, kColumnBlock, 0.02 * a.rows * sizeof(T), body);
}

// CopyMatrix for the columns [begin, end).
template <class T>
void CopyColumns(const Context& ctx, const Matrix<const T>& from, int64_t begin,
                 int64_t end, const Matrix<T>& to) {
  CopyMatrix<T>(ctx, Block(from, 0, begin, from.rows, end - begin),
                Block(to, 0, begin, from.rows, end - begin));
}

// Rounds a magnitude down to a power of two that has a reciprocal.
template <class R>
R PowerBelow(R x) {
  using Bits = std::conditional_t<sizeof(R) == 4, uint32_t, uint64_t>;
  constexpr R kLeast = std::numeric_limits<R>::min();
  constexpr Bits kExponent =
      std::bit_cast<Bits>(std::numeric_limits<R>::infinity());
  return std::clamp(std::bit_cast<R>(std::bit_cast<Bits>(x) & kExponent),
                    kLeast, 1 / kLeast);
}

// 1 / x. No square overflows or vanishes on the way, and it takes a fraction of
// the time of the C library's division.
template <class R>
[[gnu::always_inline]] inline std::complex<R> Reciprocal(
    const std::complex<R>& x) {
  const R scale =
      1 / PowerBelow(std::max(std::abs(x.real()), std::abs(x.imag())));
  const R re = x.real() * scale, im = x.imag() * scale;
  const R inverse = 1 / (re * re + im * im);
  return {re * inverse * scale, -im * inverse * scale};
}

// sum - x y, without the C library's search for infinities.
template <class R>
[[gnu::always_inline]] inline std::complex<R> NegMulAdd(
    const std::complex<R>& x, const std::complex<R>& y,
    const std::complex<R>& sum) {
  return {sum.real() - (x.real() * y.real() - x.imag() * y.imag()),
          sum.imag() - (x.real() * y.imag() + x.imag() * y.real())};
}

// Does nothing if `to` is null.
template <class T>
void FillWithNan(T* to, int64_t count) {
  if (to) std::fill_n(to, count, T(1) * static_cast<RealOf<T>>(NAN));
}

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_COLUMNS_H_
