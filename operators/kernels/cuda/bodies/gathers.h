// Taking rows of a table, and adding to or updating its rows.

#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_GATHERS_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_GATHERS_H_

#include "doppio/operators/kernels/cuda/bodies/indexing.h"
#include "doppio/operators/kernels/gather.h"
#include "doppio/operators/kernels/indices.h"
#include "doppio/operators/kernels/sparse_update.h"
#include "doppio/operators/kernels/stream.h"

namespace doppio::kernels::cuda {

// An index out of range is a fault, with the index as its value.
struct WatchedIndices {
  DOPPIO_PORTABLE int64_t Given(int64_t position) const {
    return IndexAt(indices.data, indices.wide, position);
  }
  // -1 if it is out of range.
  DOPPIO_PORTABLE int64_t Row(int64_t position) const {
    const int64_t index = Given(position);
    const int64_t row = index < 0 && indices.wrap ? index + extent : index;
    return row >= 0 && row < extent ? row : -1;
  }
  // Call it once for each position.
  DOPPIO_PORTABLE void Check(int64_t position) const {
    if (IsFirst(position, [&](int64_t i) { return Row(i) < 0; }))
      *fault = {true, position, Given(position), 0};
  }

  RowIndices indices;
  int64_t extent;
  Fault* fault;
};

// An item is an element of y, or an index to check, or both.
template <class T>
struct GatherElement {
  DOPPIO_PORTABLE void operator()(int64_t e) const {
    if (e < watched.indices.size) watched.Check(e);
    if (e >= size) return;
    const int64_t taken = e / width;
    const int64_t row = watched.Row(match_outer ? taken : taken % count);
    y[e] =
        row < 0
            ? T(0)
            : table[(taken / count * watched.extent + row) * width + e % width];
  }
  WatchedIndices watched;
  bool match_outer;
  Divisor count, width;
  int64_t size;
  const T* table;
  T* y;
};

// Atomic sums would round differently in each run. So the indices are sorted,
// and one thread adds all the terms of an element, in order. An index becomes
// the key (row << position_bits) + position. With match_outer the row counts
// through all slices. A bad index gets the row after the last.
struct RowKeys {
  DOPPIO_PORTABLE int64_t Row(int64_t k) const {
    return static_cast<int64_t>(keys[k] >> position_bits);
  }
  DOPPIO_PORTABLE int64_t Position(int64_t k) const {
    return static_cast<int64_t>(keys[k] & ((uint64_t{1} << position_bits) - 1));
  }

  uint64_t* keys;
  int position_bits;
  int64_t rows;
  Divisor size;
};

// An item is an index.
struct MakeRowKey {
  DOPPIO_PORTABLE void operator()(int64_t position) const {
    watched.Check(position);
    const int64_t own = watched.Row(position);
    const int64_t row =
        own < 0 ? keys.rows : position / count * watched.extent + own;
    keys.keys[position] = row << keys.position_bits | position;
  }
  WatchedIndices watched;
  Divisor count;
  RowKeys keys;
};

// The terms for a table of [slices, rows, width], which are [slices, keys,
// width]. A row that many indices name is summed in two rounds. The first sums
// the terms with which each stretch of sorted keys begins. In the second, the
// first key of a row adds those sums to the terms in its own stretch.
template <class T>
struct RowTerms {
  static constexpr int64_t kStretch = 64;

  // A key, in one column of one slice.
  struct Place {
    int64_t slice, k, column;
  };

  // The first round. An item is an element of `sums`.
  DOPPIO_PORTABLE void operator()(int64_t e) const {
    sums[e] = SumInStretch(
        {e / width / stretches, e / width % stretches * kStretch, e % width});
  }

  // For an element of `values`. If it has the first key of its row, and no
  // index is bad, calls visit(its place, its element of the table).
  template <class Visit>
  DOPPIO_PORTABLE void IfFirstOfRow(int64_t e, const Visit& visit) const {
    const Place p = {e / width / sorted.size, e / width % sorted.size,
                     e % width};
    const int64_t row = sorted.Row(p.k);
    if (sorted.Row(sorted.size - 1) == sorted.rows) return;
    if (p.k > 0 && sorted.Row(p.k - 1) == row) return;
    visit(p, (p.slice * sorted.rows + row) * width + p.column);
  }

  // Calls visit(term) from `p` to the end of its row, or else to the key `end`.
  template <class Visit>
  DOPPIO_PORTABLE void ForTerms(Place p, int64_t end,
                                const Visit& visit) const {
    const T* const terms = values + p.slice * sorted.size * width + p.column;
    for (int64_t k = p.k; k < end && sorted.Row(k) == sorted.Row(p.k); ++k)
      visit(terms[sorted.Position(k) * width]);
  }

  DOPPIO_PORTABLE T SumInStretch(Place p) const {
    T sum = 0;
    ForTerms(p, Min<int64_t>((p.k / kStretch + 1) * kStretch, sorted.size),
             [&](T term) { sum += term; });
    return sum;
  }

  DOPPIO_PORTABLE T SumOfRow(Place p) const {
    double total = SumInStretch(p);
    for (int64_t s = p.k / kStretch + 1;
         s < stretches && sorted.Row(s * kStretch) == sorted.Row(p.k); ++s)
      total += sums[(p.slice * stretches + s) * width + p.column];
    return static_cast<T>(total);
  }

  RowKeys sorted;
  Divisor width, stretches;
  const T* values;
  T* sums;  // [slices, stretches, width]
};

// In the next two, an item is an element of the terms' values.

template <class T>
struct AddToRow {
  DOPPIO_PORTABLE void operator()(int64_t e) const {
    terms.IfFirstOfRow(
        e, [&](auto place, int64_t at) { table[at] += terms.SumOfRow(place); });
  }
  RowTerms<T> terms;
  T* table;
};

template <class T>
struct StepOfRow {
  DOPPIO_PORTABLE void operator()(int64_t e) const {
    terms.IfFirstOfRow(e, [&](auto place, int64_t at) {
      const auto update = [&](T gradient) {
        if (step.means) return step.Adam(at, *rate, gradient);
        step.Adagrad(at, *rate, gradient);
      };
      if (step.sum_repeats) return update(terms.SumOfRow(place));
      terms.ForTerms(place, terms.sorted.size, update);
    });
  }
  RowTerms<T> terms;
  SparseStep<T> step;
  const T* rate;
};

// There is one item.
template <class T>
struct FindRate {
  DOPPIO_PORTABLE void operator()(int64_t /*item*/) const {
    *rate = step.Rate();
  }
  SparseStep<T> step;
  T* rate;
};

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_GATHERS_H_
