#ifndef DOPPIO_OPERATORS_INDEX_ROWS_H_
#define DOPPIO_OPERATORS_INDEX_ROWS_H_

#include <cstdint>

#include "doppio/core/error.h"
#include "doppio/core/view.h"

namespace doppio::indexing {

// Writes the indices as numbers in [0, extent), or throws. With `wrap` a
// negative one counts from the end.
inline void CheckedRows(Indices indices, int64_t extent, bool wrap,
                        int64_t* rows) {
  const int64_t low = wrap ? -extent : 0, count = indices.size();
  CastElements(indices.dtype(), indices.raw(), DType::kInt64, rows, count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t index = rows[i];
    DOPPIO_ENFORCE(
        index >= low && index < extent, ErrorCode::kOutOfRange,
        "index {} at position {} is out of range for an extent of {}", index, i,
        extent);
    rows[i] = index < 0 ? index + extent : index;
  }
}

}  // namespace doppio::indexing

#endif  // DOPPIO_OPERATORS_INDEX_ROWS_H_
