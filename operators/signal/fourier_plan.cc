// Lengths with small factors take one pass of Stockham's algorithm for each
// factor, which needs no reordering. Others go by Bluestein's identity,
// 2 j k = j^2 + k^2 - (k - j)^2, which makes the transform a convolution that a
// power of two can do.

#include "doppio/operators/signal/fourier_plan.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <utility>

namespace doppio::fourier {
namespace {

// A pass takes time in proportion to its radix.
constexpr int kLargestRadix = 31;

// The operator * calls a library routine, to rescue infinities.
Complex128 Times(Complex128 a, Complex128 b) {
  return {a.real() * b.real() - a.imag() * b.imag(),
          a.real() * b.imag() + a.imag() * b.real()};
}

Complex128 TimesMinusI(Complex128 a) { return {a.imag(), -a.real()}; }

// exp(-2 pi i k / n) for k in [0, n). It is exact at quarter turns.
Complex128 RootOfUnity(int64_t k, int64_t n) {
  const double angle = std::numbers::pi / 2 * (4 * k % n) / n;
  Complex128 root = {std::cos(angle), -std::sin(angle)};
  for (int64_t turns = 4 * k / n; turns > 0; --turns) root = TimesMinusI(root);
  return root;
}

// Their product is less than n if it has a larger prime factor.
std::vector<int> SmallFactors(int64_t n) {
  std::vector<int> factors;
  for (; n % 4 == 0; n /= 4) factors.push_back(4);
  for (int p = 2; p <= kLargestRadix; ++p) {
    for (; n % p == 0; n /= p) factors.push_back(p);
  }
  return factors;
}

// The transform of the p elements x[0], x[step], and so on, where
// roots[j * step] is the j-th p-th root of unity.
[[gnu::always_inline]] inline void Butterfly(int p, const Complex128* x,
                                             const Complex128* roots,
                                             int64_t step, Complex128* y) {
  if (p == 2) {
    y[0] = x[0] + x[step];
    y[1] = x[0] - x[step];
    return;
  }
  if (p == 4) {
    const Complex128 even = x[0] + x[2 * step], odd = x[step] + x[3 * step];
    const Complex128 half = x[0] - x[2 * step],
                     turned = TimesMinusI(x[step] - x[3 * step]);
    y[0] = even + odd;
    y[1] = half + turned;
    y[2] = even - odd;
    y[3] = half - turned;
    return;
  }
  // For an odd p, results r and p - r share their cosines and sines.
  y[0] = x[0];
  for (int r = 1; 2 * r < p; ++r) {
    y[0] += x[r * step] + x[(p - r) * step];
    Complex128 cosines = x[0], sines = 0;
    for (int j = 1, power = r; 2 * j < p; ++j) {
      const Complex128 a = x[j * step], b = x[(p - j) * step];
      cosines += (a + b) * roots[power * step].real();
      sines -= (a - b) * roots[power * step].imag();
      power += power + r < p ? r : r - p;
    }
    y[r] = cosines + TimesMinusI(sines);
    y[p - r] = cosines - TimesMinusI(sines);
  }
}

// Splits each of `count` interleaved transforms, with n elements in all, into
// p. kRadix is p, or 0 if that is not a constant.
template <int kRadix>
void SplitTransforms(int radix, int64_t n, int64_t count,
                     const Complex128* roots, const Complex128* x,
                     Complex128* y) {
  const int p = kRadix > 0 ? kRadix : radix;
  const int64_t step = n / p;
  Complex128 parts[kRadix > 0 ? kRadix : kLargestRadix];
  for (int64_t at = 0; at < step; at += count) {
    for (int64_t k = 0; k < count; ++k) {
      Butterfly(p, x + at + k, roots, step, parts);
      y[at * p + k] = parts[0];
      for (int r = 1; r < p; ++r)
        y[at * p + r * count + k] = Times(parts[r], roots[at * r]);
    }
  }
}

}  // namespace

FourierPlan::FourierPlan(int64_t n) : radices_(SmallFactors(n)) {
  int64_t size = 1;
  for (const int radix : radices_) size *= radix;
  if (size != n) {
    size = std::bit_ceil(static_cast<uint64_t>(2 * n - 1));
    radices_ = SmallFactors(size);
  }
  roots_.resize(size);
  for (int64_t k = 0; k < size; ++k) roots_[k] = RootOfUnity(k, size);
  if (size == n) return;

  chirp_.resize(n);
  filter_.resize(size);
  for (int64_t j = 0, square = 0; j < n; ++j) {
    chirp_[j] = RootOfUnity(square, 2 * n);
    filter_[j] = filter_[(size - j) % size] =
        std::conj(chirp_[j]) / static_cast<double>(size);
    square = (square + 2 * j + 1) % (2 * n);
  }
  std::vector<Complex128> other(size);
  Complex128 *x = filter_.data(), *spare = other.data();
  RunPasses(x, spare);
  if (x != filter_.data()) filter_ = std::move(other);
}

void FourierPlan::RunPasses(Complex128*& x, Complex128*& spare) const {
  int64_t count = 1;
  for (const int radix : radices_) {
    const auto split = radix == 4   ? SplitTransforms<4>
                       : radix == 2 ? SplitTransforms<2>
                                    : SplitTransforms<0>;
    split(radix, buffer_size(), count, roots_.data(), x, spare);
    std::swap(x, spare);
    count *= radix;
  }
}

Complex128* FourierPlan::Transform(Complex128* x, Complex128* spare) const {
  if (chirp_.empty()) {
    RunPasses(x, spare);
    return x;
  }
  const int64_t n = std::ssize(chirp_), size = buffer_size();
  for (int64_t j = 0; j < n; ++j) x[j] = Times(x[j], chirp_[j]);
  std::fill(x + n, x + size, 0);
  RunPasses(x, spare);
  // The inverse transform is the forward one between two conjugations.
  for (int64_t j = 0; j < size; ++j) x[j] = std::conj(Times(x[j], filter_[j]));
  RunPasses(x, spare);
  for (int64_t j = 0; j < n; ++j) x[j] = Times(std::conj(x[j]), chirp_[j]);
  return x;
}

}  // namespace doppio::fourier
