// For the references of this family.

#ifndef DOPPIO_OPERATORS_LOSS_PLAIN_H_
#define DOPPIO_OPERATORS_LOSS_PLAIN_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

namespace doppio::loss {

inline std::vector<double> PlainLogSoftmax(const double* row, int64_t count) {
  if (count == 0) return {};
  const double top = *std::max_element(row, row + count);
  double sum = 0;
  for (int64_t k = 0; k < count; ++k) sum += std::exp(row[k] - top);
  std::vector<double> logarithms(row, row + count);
  for (double& x : logarithms) x = x - top - std::log(sum);
  return logarithms;
}

}  // namespace doppio::loss

#endif  // DOPPIO_OPERATORS_LOSS_PLAIN_H_
