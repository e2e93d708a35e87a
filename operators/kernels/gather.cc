#include "doppio/operators/kernels/gather.h"

#include <algorithm>
#include <cstring>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/core/tensor.h"
#include "doppio/operators/kernels/launch.h"

namespace doppio::kernels {
namespace {

// kBytes is the size of a row, or 0 if that is not a constant.
template <int kBytes>
void TakeRows(const TableLookup& lookup, const char* table, const int64_t* rows,
              int64_t bytes, char* y, int64_t begin, int64_t end) {
  const int64_t count = lookup.count;
  for (int64_t slice = begin / count; slice * count < end; ++slice) {
    const char* from = table + slice * lookup.extent * bytes;
    const int64_t skipped = lookup.match_outer ? 0 : slice * count;
    const int64_t last = std::min(end, (slice + 1) * count);
    for (int64_t i = std::max(begin, slice * count); i < last; ++i) {
      std::memcpy(y + i * bytes, from + rows[i - skipped] * bytes,
                  kBytes > 0 ? kBytes : bytes);
    }
  }
}

}  // namespace

void CheckedRows(const RowIndices& indices, int64_t extent, int64_t* rows) {
  const int64_t low = indices.wrap ? -extent : 0, count = indices.size;
  CastElements(indices.wide ? DType::kInt64 : DType::kInt32, indices.data,
               DType::kInt64, rows, count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t index = rows[i];
    if (index < low || index >= extent) FailOnIndex(index, i, extent);
    rows[i] = index < 0 ? index + extent : index;
  }
}

void cpu::Gather(const Context& ctx, const TableLookup& lookup,
                 const RowIndices& indices, DType type, const void* table,
                 void* y) {
  const Launch launch(ctx);
  const Scratch<int64_t> rows(indices.size);
  CheckedRows(indices, lookup.extent, rows.data());
  const int64_t bytes = lookup.width * SizeOf(type);
  if (bytes == 0 || lookup.outer * lookup.count == 0) return;
  const auto take = bytes == 4   ? TakeRows<4>
                    : bytes == 8 ? TakeRows<8>
                                 : TakeRows<0>;
  ParallelFor(ctx, lookup.outer * lookup.count,
              1 + 0.08 * static_cast<double>(bytes),
              [&](int64_t begin, int64_t end) {
                take(lookup, static_cast<const char*>(table), rows.data(),
                     bytes, static_cast<char*>(y), begin, end);
              });
}

}  // namespace doppio::kernels
