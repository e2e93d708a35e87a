// The discrete Fourier transform of one vector, in O(n log n) for every n.

#ifndef DOPPIO_OPERATORS_SIGNAL_FOURIER_PLAN_H_
#define DOPPIO_OPERATORS_SIGNAL_FOURIER_PLAN_H_

#include <cstdint>
#include <vector>

#include "doppio/core/dtype.h"

namespace doppio::fourier {

// Several threads may use one plan at once, each with its own buffers.
class FourierPlan {
 public:
  FourierPlan() = default;
  explicit FourierPlan(int64_t n);  // At least 1.

  // The number of elements that each buffer needs. It is less than 4 n.
  int64_t buffer_size() const { return std::ssize(roots_); }

  // y[k] = sum of x[j] exp(-2 pi i j k / n), for the first n elements of x.
  // Overwrites both buffers, and returns the one that holds y.
  Complex128* Transform(Complex128* x, Complex128* spare) const;

 private:
  // The transform of length buffer_size(). The result is left in `x`.
  void RunPasses(Complex128*& x, Complex128*& spare) const;

  std::vector<int> radices_;       // Their product is buffer_size().
  std::vector<Complex128> roots_;  // Of unity, clockwise.
  // Empty unless n has a large prime factor: exp(-pi i j^2 / n), and the
  // transform of its conjugate, divided by buffer_size().
  std::vector<Complex128> chirp_, filter_;
};

}  // namespace doppio::fourier

#endif  // DOPPIO_OPERATORS_SIGNAL_FOURIER_PLAN_H_
