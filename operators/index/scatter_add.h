// Adds terms into the rows of a table, however often a row is named.

#ifndef DOPPIO_OPERATORS_INDEX_SCATTER_ADD_H_
#define DOPPIO_OPERATORS_INDEX_SCATTER_ADD_H_

#include <algorithm>
#include <cstdint>

#include "doppio/core/scratch.h"

namespace doppio::indexing {

// One thread's part of an [extent, width] table: the rows [begin, end).
template <class T>
struct TablePart {
  T* table;
  int64_t extent, width, begin, end;
};

// A float32 sum of more terms than this, in sequence, starts to drift.
inline constexpr int64_t kMostTermsInSequence = 256;

// Calls added(row) after each term that goes to the part.
template <class T, class Added>
[[gnu::always_inline]] inline void AddInSequence(const TablePart<T> part,
                                                 const int64_t* rows,
                                                 const T* terms, int64_t count,
                                                 const Added& added) {
  for (int64_t i = 0; i < count; ++i) {
    const int64_t row = rows[i];
    if (row < part.begin || row >= part.end) continue;
    if (part.width == 1) {
      part.table[row] += terms[i];
    } else {
      const T* from = terms + i * part.width;
      T* to = part.table + row * part.width;
#pragma omp simd
      for (int64_t j = 0; j < part.width; ++j) to[j] += from[j];
    }
    added(row);
  }
}

// A row that has taken kMostTermsInSequence terms sets its sum aside and starts
// again from 0, and those sums are the terms of the next round. The error grows
// as the logarithm of the count, and the result does not depend on how the
// table is shared out.
template <class T>
[[gnu::noinline]] void AddInRounds(const TablePart<T> part, const int64_t* rows,
                                   const T* terms, int64_t count) {
  static_assert(kMostTermsInSequence == UINT8_MAX + 1);
  const int64_t most_sums = count / kMostTermsInSequence;
  const Scratch<uint8_t> counters(part.extent);
  const Scratch<int64_t> sum_rows(most_sums);
  const Scratch<T> sums(most_sums * part.width);
  uint8_t* const taken = counters.data();
  while (count > 0) {
    if (count < (part.end - part.begin) / 32) {
      for (int64_t i = 0; i < count; ++i) taken[rows[i]] = 0;
    } else {
      std::fill(taken + part.begin, taken + part.end, 0);
    }
    // A round overwrites only those of the last round's sums that it has read.
    int64_t set_aside = 0;
    AddInSequence(part, rows, terms, count, [&](int64_t row) {
      if (++taken[row] == 0) [[unlikely]] {
        T* sum = part.table + row * part.width;
        std::copy_n(sum, part.width, sums.data() + set_aside * part.width);
        std::fill_n(sum, part.width, T());
        sum_rows[set_aside++] = row;
      }
    });
    rows = sum_rows.data();
    terms = sums.data();
    count = set_aside;
  }
}

// table[rows[i]] += terms[i], for the rows of the part.
template <class T>
[[gnu::always_inline]] inline void ScatterAdd(const TablePart<T> part,
                                              const int64_t* rows,
                                              const T* terms, int64_t count) {
  if (count > kMostTermsInSequence)
    return AddInRounds(part, rows, terms, count);
  AddInSequence(part, rows, terms, count, [](int64_t /*row*/) {});
}

}  // namespace doppio::indexing

#endif  // DOPPIO_OPERATORS_INDEX_SCATTER_ADD_H_
