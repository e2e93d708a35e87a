// The rows of masked logits, checked as they are read.

#ifndef DOPPIO_OPERATORS_DISTRIBUTION_ROWS_H_
#define DOPPIO_OPERATORS_DISTRIBUTION_ROWS_H_

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>

#include "doppio/core/operator.h"

namespace doppio::distribution {

// "row 4", or "row [1, 1]" if there are several outer axes.
inline std::string RowName(const Shape& logits, int64_t row) {
  if (logits.rank() <= 2) return fmt::format("row {}", row);
  Shape place = logits.First(-1);
  for (int axis = place.rank(); axis-- > 0; row /= logits[axis])
    place = place.With(axis, row % logits[axis]);
  return "row " + place.ToString();
}

template <class T>
struct Row {
  // Relative to the mode's. One below 2e-22 counts as 0: it would fill the
  // backward pass with subnormal numbers, which are twenty times slower.
  double Weight(int64_t j) const {
    return allowed[j] && Shifted(j) > -50 ? std::exp(Shifted(j)) : 0;
  }
  double TotalWeight() const {
    double total = 0;
    for (int64_t j = 0; j < size; ++j) total += Weight(j);
    return total;
  }
  // Of an allowed action. It stays finite however far apart the logits are.
  T LogProb(int64_t j, double log_total) const {
    return static_cast<T>(std::max<double>(Shifted(j) - log_total,
                                           std::numeric_limits<T>::lowest()));
  }
  double Shifted(int64_t j) const {
    return static_cast<double>(logits[j]) - logits[mode];
  }

  const T* logits;
  const bool* allowed;
  int64_t size;
  int64_t mode = -1;
};

// Calls body(i, row) for each row.
template <class T, class Body>
void ForEachRow(const Context& ctx, In<T> logits, AnyIn mask,
                double nanoseconds_per_action, const Body& body) {
  const int64_t n = logits.dim(-1);
  const Scratch<bool> allowed(logits.size());
  if (mask.present()) {
    CastElements(mask.dtype(), mask.raw(), DType::kBool, allowed.data(),
                 mask.size());
  } else {
    std::fill_n(allowed.data(), logits.size(), true);
  }
  const auto rows = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      Row<T> row = {&logits[i * n], &allowed[i * n], n};
      T best = -INFINITY;
      for (int64_t j = 0; j < n; ++j) {
        const T logit = row.logits[j];
        DOPPIO_ENFORCE(std::isfinite(logit) || !row.allowed[j],
                       ErrorCode::kNotFinite,
                       "{} allows action {}, whose logit is {}",
                       RowName(logits.shape(), i), j, logit);
        const bool better = row.allowed[j] & (logit > best);
        best = better ? logit : best;
        row.mode = better ? j : row.mode;
      }
      DOPPIO_ENFORCE(row.mode >= 0, "{} of the mask allows no action",
                     RowName(logits.shape(), i));
      body(i, row);
    }
  };
  ParallelFor(ctx, logits.size() / n, nanoseconds_per_action * n, rows);
}

}  // namespace doppio::distribution

#endif  // DOPPIO_OPERATORS_DISTRIBUTION_ROWS_H_
