// For the references of this family.

#ifndef DOPPIO_OPERATORS_LOSS_PLAIN_H_
#define DOPPIO_OPERATORS_LOSS_PLAIN_H_

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace doppio::loss {

inline double PlainLogSoftmax(const double* row, int64_t count, int64_t j) {
  const double top = *std::max_element(row, row + count);
  double sum = 0;
  for (int64_t k = 0; k < count; ++k) sum += std::exp(row[k] - top);
  return row[j] - top - std::log(sum);
}

}  // namespace doppio::loss

#endif  // DOPPIO_OPERATORS_LOSS_PLAIN_H_
