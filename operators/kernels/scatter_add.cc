// Adds terms into the rows of a table, however often a row is named.

#include <algorithm>
#include <cstdint>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/gather.h"
#include "doppio/operators/kernels/launch.h"

namespace doppio::kernels {
namespace {

// One thread's part of an [extent, width] table: the rows [begin, end).
template <class T>
struct TablePart {
  T* table;
  int64_t extent, width, begin, end;
};

// A float32 sum of more terms than this, in sequence, starts to drift.
constexpr int64_t kMostTermsInSequence = 256;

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

// Each thread owns a range of y's rows, so the order of a sum is fixed.
template <class T>
void AddToTable(const Context& ctx, const TableLookup& lookup,
                const int64_t* rows, const T* values, const T* start, T* y) {
  const int64_t extent = lookup.extent, count = lookup.count,
                width = lookup.width;
  const auto add = [&](int64_t begin, int64_t end) {
    const int64_t at = begin * width, size = (end - begin) * width;
    if (!start) std::fill_n(y + at, size, T());
    if (start && start != y) std::copy_n(start + at, size, y + at);
    for (int64_t slice = begin / extent; slice * extent < end; ++slice) {
      const int64_t first = slice * extent;
      const TablePart<T> part = {y + first * width, extent, width,
                                 std::max<int64_t>(begin - first, 0),
                                 std::min(end - first, extent)};
      const int64_t* const own =
          rows + (lookup.match_outer ? slice * count : 0);
      const T* const terms = values + slice * count * width;
      if (count > kMostTermsInSequence) {
        AddInRounds(part, own, terms, count);
      } else {
        AddInSequence(part, own, terms, count, [](int64_t /*row*/) {});
      }
    }
  };
  const double terms_per_row =
      static_cast<double>(count) / static_cast<double>(extent);
  ParallelFor(ctx, lookup.outer * extent,
              0.1 * static_cast<double>(width) *
                  ((start == y ? 0 : 1) + 3 * terms_per_row),
              add);
}

}  // namespace

void cpu::ScatterAdd(const Context& ctx, const TableLookup& lookup,
                     const RowIndices& indices, DType type, const void* values,
                     const void* start, void* y) {
  const Launch launch(ctx);
  const Scratch<int64_t> rows(indices.size);
  CheckedRows(indices, lookup.extent, rows.data());
  if (lookup.outer * lookup.extent * lookup.width == 0) return;
  TableLookup parts = lookup;
  if (IsComplex(type)) parts.width *= 2;
  const auto add = [&]<class T>(T) {
    AddToTable(ctx, parts, rows.data(), static_cast<const T*>(values),
               static_cast<const T*>(start), static_cast<T*>(y));
  };
  if (type == DType::kFloat32 || type == DType::kComplex64) return add(0.0F);
  add(0.0);
}

}  // namespace doppio::kernels
