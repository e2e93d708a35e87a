// Taking rows of a table by their indices, and the adjoint of that.

#ifndef DOPPIO_OPERATORS_KERNELS_GATHER_H_
#define DOPPIO_OPERATORS_KERNELS_GATHER_H_

#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/core/dtype.h"
#include "doppio/core/error.h"
#include "doppio/core/view.h"
#include "doppio/operators/kernels/dispatch.h"

namespace doppio::kernels {

struct RowIndices {
  // With `wrap` a negative index counts from the end.
  RowIndices(Indices indices, bool wrap)
      : data(indices.raw()),
        size(indices.size()),
        wide(indices.dtype() == DType::kInt64),
        wrap(wrap) {}

  const void* data;
  int64_t size;
  bool wide;  // int64, or else int32.
  bool wrap;
};

// A table is [outer, extent, width], and the rows taken [outer, count, width].
// The indices are [count], or with `match_outer` [outer, count].
struct TableLookup {
  int64_t outer = 0, extent = 0, count = 0, width = 0;
  bool match_outer = false;
};

[[noreturn]] inline void FailOnIndex(int64_t index, int64_t position,
                                     int64_t extent) {
  Fail(ErrorCode::kOutOfRange,
       "index {} at position {} is out of range for an extent of {}", index,
       position, extent);
}

// On the host: writes the indices as numbers in [0, extent), or throws.
void CheckedRows(const RowIndices& indices, int64_t extent, int64_t* rows);

namespace cpu {
void Gather(const Context& ctx, const TableLookup& lookup,
            const RowIndices& indices, DType type, const void* table, void* y);
void ScatterAdd(const Context& ctx, const TableLookup& lookup,
                const RowIndices& indices, DType type, const void* values,
                const void* start, void* y);
}  // namespace cpu

class GatherKernels {
 public:
  virtual ~GatherKernels() = default;
  virtual void Gather(const TableLookup& lookup, const RowIndices& indices,
                      DType type, const void* table, void* y) = 0;
  virtual void ScatterAdd(const TableLookup& lookup, const RowIndices& indices,
                          DType type, const void* values, const void* start,
                          void* y) = 0;
};

// Both throw for the first index that is out of range.

inline void Gather(const Context& ctx, const TableLookup& lookup,
                   const RowIndices& indices, DType type, const void* table,
                   void* y) {
  Dispatch(ctx, cpu::Gather, &GatherKernels::Gather, lookup, indices, type,
           table, y);
}

// y = `start`, or zeros if that is null, plus each row of `values` where its
// index says. The order of a sum is fixed. For the float types. `start` may be
// y, which a bad index then leaves as it was.
inline void ScatterAdd(const Context& ctx, const TableLookup& lookup,
                       const RowIndices& indices, DType type,
                       const void* values, const void* start, void* y) {
  Dispatch(ctx, cpu::ScatterAdd, &GatherKernels::ScatterAdd, lookup, indices,
           type, values, start, y);
}

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_GATHER_H_
