// What attention's two ways share. One takes a strip of queries against all the
// keys, and the other tiles of both.

#ifndef DOPPIO_OPERATORS_KERNELS_ATTENTION_PARTS_H_
#define DOPPIO_OPERATORS_KERNELS_ATTENTION_PARTS_H_

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "doppio/operators/kernels/attention.h"

namespace doppio::kernels::attention {

// Some of one head's scores.
struct Window {
  template <class T>
  Matrix<T> Of(const Matrix<T>& m) const {
    return {&m(query, key), queries, keys, m.row_stride, m.col_stride};
  }

  int64_t head, query, queries, key, keys;
};

template <class T, class From, class Convert>
[[gnu::always_inline]] inline Matrix<const T> Converted(
    const Matrix<const From>& from, T* room, const Convert& convert) {
  const int64_t rows = from.row_stride == 0 ? 1 : from.rows, cols = from.cols;
  for (int64_t i = 0; i < rows; ++i) {
    const From* const row = &from(i, 0);
    T* const to = room + i * cols;
    if (from.col_stride == 0) {
      std::fill_n(to, cols, convert(*row));
      continue;
    }
#pragma omp simd
    for (int64_t j = 0; j < cols; ++j) to[j] = convert(row[j]);
  }
  return {room, from.rows, cols, rows == 1 ? 0 : cols, 1};
}

// What the bias adds there, but for causality. It may be written to `room`.
template <class T>
[[gnu::always_inline]] inline Matrix<const T> BiasIn(const AttentionPlan& plan,
                                                     const void* bias,
                                                     const Window& w, T* room) {
  constexpr T kHidden = -INFINITY;
  if (plan.bias_kind == AttentionPlan::Bias::kBool) {
    return Converted(
        w.Of(plan.bias.At(static_cast<const uint8_t*>(bias), w.head)), room,
        [](uint8_t seen) { return seen ? T(0) : kHidden; });
  }
  const Matrix<const T> given =
      w.Of(plan.bias.At(static_cast<const T*>(bias), w.head));
  if (plan.bias_kind == AttentionPlan::Bias::kAdded) return given;
  return Converted(given, room, [](T b) { return b == kHidden ? b : T(0); });
}

// How many of the first keys causality lets a query see.
inline int64_t KeysBefore(const AttentionPlan& plan, int64_t query) {
  return plan.causal
             ? std::clamp<int64_t>(query + *plan.causal + 1, 0, plan.keys())
             : plan.keys();
}

template <class T>
[[gnu::always_inline]] inline bool HidesAll(const Matrix<const T>& bias) {
  constexpr T kHidden = -INFINITY;
  if (bias(bias.rows - 1, 0) != kHidden) return false;
  const int64_t cols = bias.col_stride == 0 ? 1 : bias.cols;
  for (int64_t i = 0; i < (bias.row_stride == 0 ? 1 : bias.rows); ++i) {
    const T* const row = &bias(i, 0);
    int seen = 0;
#pragma omp simd reduction(| : seen)
    for (int64_t j = 0; j < cols; ++j) seen |= row[j] != kHidden;
    if (seen) return false;
  }
  return true;
}

template <class T>
bool SeesNoKey(const AttentionPlan& plan, const void* bias, int64_t head,
               int64_t query) {
  constexpr int64_t kAtOnce = 256;
  const int64_t keys = KeysBefore(plan, query);
  if (plan.bias_kind == AttentionPlan::Bias::kNone) return keys == 0;
  T room[kAtOnce];
  for (int64_t j = 0; j < keys; j += kAtOnce) {
    const Window w = {head, query, 1, j, std::min(kAtOnce, keys - j)};
    if (!HidesAll(BiasIn(plan, bias, w, room))) return false;
  }
  return true;
}

// For many queries. It needs at least one key.
template <class T>
void AttendInTiles(const Context& ctx, const AttentionPlan& plan,
                   const AttentionInputs<T>& in, T* y);

}  // namespace doppio::kernels::attention

#endif  // DOPPIO_OPERATORS_KERNELS_ATTENTION_PARTS_H_
