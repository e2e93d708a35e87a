// Softmax, labels, lengths and the guard against NaN.

#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_ROWS_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_ROWS_H_

#include "doppio/operators/kernels/classification.h"
#include "doppio/operators/kernels/cuda/bodies/indexing.h"
#include "doppio/operators/kernels/cuda/bodies/team.h"
#include "doppio/operators/kernels/indices.h"
#include "doppio/operators/kernels/sequence_mask.h"
#include "doppio/operators/kernels/stream.h"

namespace doppio::kernels::cuda {

template <class T>
struct SoftmaxRow {
  static constexpr int kMostThreads = 1024;

  DOPPIO_PORTABLE void operator()(const Team& team, int64_t row) const {
    const T* from = x + row * columns;
    const T top = team.Reduce(
        columns, -std::numeric_limits<T>::infinity(),
        [&](int64_t j) { return from[j]; }, [](T a, T b) { return Max(a, b); });
    const T sum = team.Sum<T>(
        columns, [&](int64_t j) { return std::exp(from[j] - top); });
    const T shift = std::log(sum);
    team.ForEach(columns, [&](int64_t j) {
      y[row * columns + j] =
          logarithm ? from[j] - top - shift : std::exp(from[j] - top) / sum;
    });
  }
  int64_t columns;
  bool logarithm;
  const T* x;
  T* y;
};

template <class T>
struct SoftmaxGradientRow {
  static constexpr int kMostThreads = 1024;

  DOPPIO_PORTABLE void operator()(const Team& team, int64_t row) const {
    const int64_t at = row * columns;
    const T sum = team.Sum<T>(columns, [&](int64_t j) {
      return logarithm ? dy[at + j] : y[at + j] * dy[at + j];
    });
    team.ForEach(columns, [&](int64_t j) {
      dx[at + j] = logarithm ? dy[at + j] - std::exp(y[at + j]) * sum
                             : y[at + j] * (dy[at + j] - sum);
    });
  }
  int64_t columns;
  bool logarithm;
  const T *y, *dy;
  T* dx;
};

// A label out of range is a fault, with the label as its value.
struct WatchedLabels : Labels {
  Fault* fault;
};

DOPPIO_PORTABLE inline int64_t LabelOf(const Labels& labels, int64_t row) {
  return IndexAt(labels.data, labels.wide, row);
}

// Whether the row's label is in range. The first that is not is reported.
DOPPIO_PORTABLE inline bool CheckLabel(const WatchedLabels& labels,
                                       int64_t row) {
  const auto bad = [&](int64_t i) {
    return LabelOf(labels, i) < 0 || LabelOf(labels, i) >= labels.classes;
  };
  if (IsFirst(row, bad)) *labels.fault = {true, row, LabelOf(labels, row), 0};
  return !bad(row);
}

template <class T>
struct PickLabel {
  DOPPIO_PORTABLE void operator()(int64_t row) const {
    y[row] = CheckLabel(labels, row)
                 ? x[row * labels.classes + LabelOf(labels, row)]
                 : 0;
  }
  WatchedLabels labels;
  const T* x;
  T* y;
};

// Into zeros.
template <class T>
struct PlaceAtLabel {
  DOPPIO_PORTABLE void operator()(int64_t row) const {
    if (CheckLabel(labels, row))
      dx[row * labels.classes + LabelOf(labels, row)] = dy[row];
  }
  WatchedLabels labels;
  const T* dy;
  T* dx;
};

// 1 if the label is among the highest scores, and otherwise 0.
template <class T>
struct MarkHit {
  DOPPIO_PORTABLE void operator()(int64_t row) const {
    int64_t beaten = 0;
    if (CheckLabel(labels, row)) {
      const T* scores = x + row * labels.classes;
      const int64_t label = LabelOf(labels, row);
      const T own = scores[label];
      for (int64_t j = 0; j < labels.classes; ++j)
        beaten += j < label ? scores[j] < own : scores[j] <= own;
    }
    hits[row] = beaten > 0 && labels.classes - beaten < top_k;
  }
  WatchedLabels labels;
  int64_t top_k;
  const T* x;
  T* hits;
};

// An item is an element of the mask, or a length to check, or both.
template <class T>
struct MaskStep {
  DOPPIO_PORTABLE void operator()(int64_t e) const {
    if (e < batch && IsFirst(e, [&](int64_t i) { return lengths.IsBad(i); }))
      *fault = {true, e, lengths.Of(e), 0};
    if (e / batch < lengths.steps) mask[e] = e / batch < lengths.Of(e % batch);
  }
  SequenceLengths lengths;
  Fault* fault;
  T* mask;
  Divisor batch = lengths.batch;
};

template <class T>
struct CheckFinite {
  DOPPIO_PORTABLE void operator()(int64_t i) const {
    // Threads that race here all write the same.
    if (!std::isfinite(x[i])) fault->raised = true;
  }
  const T* x;
  Fault* fault;
};

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_ROWS_H_
