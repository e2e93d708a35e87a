#include "doppio/operators/kernels/lu_rows.h"

#include <algorithm>
#include <utility>

#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/cpu/targets.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/lu_rows.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/linalg_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::linalg {
namespace {

using gemm::ForVectors;
using internal::kLuLeaf;

// To[j, i] = from[i, j], for `from` of `rows` by `cols`. Each row of `to` is
// filled with zeros up to `length`.
template <class T>
void TransposeInto(int64_t rows, int64_t cols, const T* from,
                   int64_t from_stride, int64_t length, T* to,
                   int64_t to_stride) {
  for (int64_t i = 0; i < rows; i += kLanes<T>) {
    const FirstLanes<T> written(std::min<int64_t>(kLanes<T>, length - i));
    for (int64_t j = 0; j < cols; j += kLanes<T>) {
      const FirstLanes<T> read(std::min<int64_t>(kLanes<T>, cols - j));
      Vector<T> v[kLanes<T>];
      DOPPIO_UNROLL
      for (int r = 0; r < kLanes<T>; ++r) {
        v[r] = i + r < rows ? read.Load(from + (i + r) * from_stride + j)
                            : hn::Zero(Tag<T>());
      }
      TransposeSquare<T>(v);
      DOPPIO_UNROLL
      for (int r = 0; r < kLanes<T>; ++r) {
        if (j + r < cols) written.Store(v[r], to + (j + r) * to_stride + i);
      }
    }
  }
}

// The first of the largest in [k, length). A NaN may lose, but it spreads along
// its row all the same.
template <class T>
HWY_INLINE int64_t FindPivot(const T* column, int64_t k, int64_t length) {
  const Tag<T> d;
  const auto sizes = [&](int64_t i) DOPPIO_INLINE_LAMBDA {
    const Vector<T> all = hn::Abs(hn::Load(d, column + i));
    return i < k ? hn::IfThenZeroElse(hn::FirstN(d, k - i), all) : all;
  };
  const int64_t first = k / kLanes<T> * kLanes<T>;
  Vector<T> largest = hn::Zero(d);
  for (int64_t i = first; i < length; i += kLanes<T>)
    largest = hn::Max(largest, sizes(i));
  largest = hn::MaxOfLanes(d, largest);
  for (int64_t i = first; hn::GetLane(largest) > 0 && i < length;
       i += kLanes<T>) {
    const int64_t lane = hn::FindFirstTrue(d, sizes(i) == largest);
    if (lane >= 0) return i + lane;
  }
  return k;
}

template <class T>
void FactorColumns(const Matrix<T>& a, int64_t begin, int64_t end,
                   const Matrix<T>& room, int64_t* swaps) {
  const Tag<T> d;
  const int64_t rows = a.rows - begin, cols = end - begin, n = a.row_stride;
  const int64_t length = gemm::RoundUp(rows, kLanes<T>);
  const int64_t stride = room.col_stride;
  T *const copy = room.data, *const corner = &a(begin, begin);
  TransposeInto(rows, cols, corner, n, length, copy, stride);
  for (int64_t k = 0; k < cols; ++k) {
    T* const column = copy + k * stride;
    const int64_t found = FindPivot(column, k, length);
    const int64_t row = found < rows ? found : k;
    swaps[begin + k] = begin + row;
    if (row != k) {
      for (int64_t j = 0; j < cols; ++j)
        std::swap(copy[j * stride + k], copy[j * stride + row]);
      T *const upper = &a(begin + k, 0), *const lower = &a(begin + row, 0);
      ForVectors<T>(a.cols, [&](int64_t j, const FirstLanes<T>& part)
                                DOPPIO_INLINE_LAMBDA {
                                  const Vector<T> old = part.Load(upper + j);
                                  part.Store(part.Load(lower + j), upper + j);
                                  part.Store(old, lower + j);
                                });
    }
    // The first vector also holds rows that are finished.
    const int64_t first = k / kLanes<T> * kLanes<T>;
    const auto finished = hn::FirstN(d, k + 1 - first);
    const Vector<T> pivot = hn::Set(d, column[k]),
                    top = hn::Load(d, column + first);
    const Vector<T> head = top / pivot;
    hn::Store(hn::IfThenElse(finished, top, head), d, column + first);
    for (int64_t i = first + kLanes<T>; i < length; i += kLanes<T>) {
      hn::Store(hn::Load(d, column + i) / pivot, d, column + i);
    }
    for (int64_t j = k + 1; j < cols; ++j) {
      T* const other = copy + j * stride;
      const Vector<T> u = hn::Set(d, other[k]),
                      old = hn::Load(d, other + first);
      hn::Store(hn::IfThenElse(finished, old, hn::NegMulAdd(head, u, old)), d,
                other + first);
      for (int64_t i = first + kLanes<T>; i < length; i += kLanes<T>) {
        hn::Store(
            hn::NegMulAdd(hn::Load(d, column + i), u, hn::Load(d, other + i)),
            d, other + i);
      }
    }
  }
  TransposeInto(cols, rows, copy, stride, cols, corner, n);
}

template <class T>
void EliminateRows(int64_t rows, int64_t cols, int64_t stride, const T* l,
                   T* x) {
  ForVectors<T>(cols, [&](int64_t j,
                          const FirstLanes<T>& part) DOPPIO_INLINE_LAMBDA {
    Vector<T> v[kLuLeaf];
    DOPPIO_UNROLL
    for (int i = 0; i < kLuLeaf; ++i) {
      if (i >= rows) break;
      v[i] = part.Load(x + i * stride + j);
      DOPPIO_UNROLL
      for (int k = 0; k < i; ++k) {
        v[i] = hn::NegMulAdd(hn::Set(Tag<T>(), l[i * stride + k]), v[k], v[i]);
      }
      part.Store(v[i], x + i * stride + j);
    }
  });
}

template <class T>
void CopyAndFindLargest(int64_t rows, int64_t cols, const T* from, T* to,
                        T* of_rows, T* of_columns) {
  const Tag<T> d;
  const Scratch<T> scratch(gemm::RoundUp(cols, kLanes<T>));
  T* const padded = scratch.data();
  std::fill_n(padded, gemm::RoundUp(cols, kLanes<T>), 0);
  for (int64_t i = 0; i < rows; ++i, from += cols, to += cols) {
    Vector<T> largest = hn::Zero(d);
    ForVectors<T>(cols, [&](int64_t j,
                            const FirstLanes<T>& part) DOPPIO_INLINE_LAMBDA {
      const Vector<T> v = part.Load(from + j);
      part.Store(v, to + j);
      largest = hn::Max(largest, hn::Abs(v));
      hn::Store(hn::Max(hn::Load(d, padded + j), hn::Abs(v)), d, padded + j);
    });
    of_rows[i] = hn::GetLane(hn::MaxOfLanes(d, largest));
  }
  std::copy_n(padded, cols, of_columns);
}

template <class T>
T SquaredNoise(int64_t n, int64_t parts, const T* lu, const T* x_squares,
               const T* y_squares) {
  const Tag<T> d;
  // By column k, the sum of |y[i] L[i, k]|^2 over the rows that are done.
  const Scratch<T> scratch(gemm::RoundUp(n * parts, kLanes<T>));
  T* const below = scratch.data();
  std::fill_n(below, gemm::RoundUp(n * parts, kLanes<T>), 0);
  Vector<T> noise = hn::Zero(d);
  for (int64_t k = n - 1; k >= 0; --k) {
    const int64_t diagonal = k * parts;
    const T* const row = lu + n * diagonal;
    T left = y_squares[k];
    for (int64_t j = diagonal; j < diagonal + parts; ++j) left += below[j];
    Vector<T> right = hn::Zero(d);
    ForVectors<T>(n * parts - diagonal,
                  [&](int64_t j, const FirstLanes<T>& part)
                      DOPPIO_INLINE_LAMBDA {
                        const Vector<T> u = part.Load(row + diagonal + j);
                        right += u * u * part.Load(x_squares + diagonal + j);
                      });
    noise = hn::MulAdd(hn::Set(d, left), right, noise);
    const Vector<T> weight = hn::Set(d, y_squares[k]);
    ForVectors<T>(
        diagonal,
        [&](int64_t j, const FirstLanes<T>& part) DOPPIO_INLINE_LAMBDA {
          const Vector<T> l = part.Load(row + j);
          hn::Store(hn::MulAdd(l * l, weight, hn::Load(d, below + j)), d,
                    below + j);
        });
  }
  return hn::GetLane(hn::SumOfLanes(d, noise));
}

}  // namespace
}  // namespace doppio::kernels::HWY_NAMESPACE::linalg
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels::internal {

template <class T>
void FactorColumns(const Context& ctx, const Matrix<T>& a, int64_t begin,
                   int64_t end, const Matrix<T>& room, int64_t* swaps) {
  DOPPIO_FOR_DEVICE(ctx, linalg::FactorColumns<T>)(a, begin, end, room, swaps);
}

template <class T>
void EliminateRows(const Context& ctx, int64_t rows, int64_t cols,
                   int64_t stride, const T* l, T* x) {
  DOPPIO_FOR_DEVICE(ctx, linalg::EliminateRows<T>)(rows, cols, stride, l, x);
}

template <class T>
void CopyAndFindLargest(const Context& ctx, int64_t rows, int64_t cols,
                        const T* from, T* to, T* of_rows, T* of_columns) {
  DOPPIO_FOR_DEVICE(ctx, linalg::CopyAndFindLargest<T>)(rows, cols, from, to,
                                                        of_rows, of_columns);
}

template <class T>
T SquaredNoise(const Context& ctx, int64_t n, int64_t parts, const T* lu,
               const T* x_squares, const T* y_squares) {
  return DOPPIO_FOR_DEVICE(ctx, linalg::SquaredNoise<T>)(n, parts, lu,
                                                         x_squares, y_squares);
}

#define DOPPIO_INSTANTIATE(T)                                     \
  template decltype(FactorColumns<T>) FactorColumns<T>;           \
  template decltype(EliminateRows<T>) EliminateRows<T>;           \
  template decltype(CopyAndFindLargest<T>) CopyAndFindLargest<T>; \
  template decltype(SquaredNoise<T>) SquaredNoise<T>;
DOPPIO_INSTANTIATE(float)
DOPPIO_INSTANTIATE(double)

}  // namespace doppio::kernels::internal
#endif
