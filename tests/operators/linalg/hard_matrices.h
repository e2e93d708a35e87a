// Seeded matrices of the kinds that LAPACK's tests use, and some more.

#ifndef DOPPIO_TESTS_OPERATORS_LINALG_HARD_MATRICES_H_
#define DOPPIO_TESTS_OPERATORS_LINALG_HARD_MATRICES_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "doppio/core/random.h"
#include "doppio/tests/operators/linalg/apply.h"

namespace doppio::hard {

enum Kind {
  kNormal,
  kGradedValues,   // From 1 down to epsilon squared.
  kGradedEntries,  // Rows and columns are scaled so.
  kClustered,      // Three values, each spread over a few roundings.
  kRankDeficient,
  kSparse,     // One or two entries of 1 in a row.
  kPeriodic,   // Few distinct rows. Some are all zeros, or all ones.
  kBanded,     // Already reduced, with equal, tiny and subnormal entries.
  kWilkinson,  // Tridiagonal, with pairs of values that nearly meet.
  kTiny,       // Squares underflow.
  kHuge,       // Squares overflow.
  kKinds,
};

inline bool IsSingle(DType type) {
  return type == DType::kFloat32 || type == DType::kComplex64;
}
inline double Epsilon(DType type) { return IsSingle(type) ? 0x1p-23 : 0x1p-52; }
inline DType Widest(DType type) {
  return IsComplex(type) ? DType::kComplex128 : DType::kFloat64;
}

// The kinds take turns, so that each group of lanes mixes them.
inline Kind KindOf(int64_t index, uint64_t seed) {
  return static_cast<Kind>((index + seed) % kKinds);
}

inline double Value(Kind kind, Random random, int64_t j, int64_t k,
                    double epsilon) {
  if (kind == kGradedValues) return std::pow(epsilon, 2.0 * j / k);
  if (kind == kClustered) {
    return (1 + random.Below(j, 3)) * (1 + epsilon * random.Below(k + j, 5));
  }
  return static_cast<uint64_t>(j) <= random.Below(0, k) / 2
             ? 1 + random.Uniform(j)
             : 0;
}

inline Complex128 Entry(Kind kind, Random random, int64_t i, int64_t j,
                        int64_t n, DType type, Complex128 normal) {
  const double epsilon = Epsilon(type),
               least = IsSingle(type) ? 0x1p-126 : 0x1p-1022;
  const uint64_t own = 1 + i * n + j;
  switch (kind) {
    case kGradedEntries:
      return normal * std::pow(epsilon, random.Uniform(i) + random.Uniform(j));
    case kSparse:
      return random.Uniform(own) * n < 1 + random.Below(0, 2);
    case kPeriodic: {
      const int64_t period = 1 + random.Below(0, 4);
      return random.Below(1, 6) > 0 && i % period == j % period;
    }
    case kBanded: {
      const double entries[] = {0,
                                1,
                                -1,
                                1 + 4 * epsilon,
                                std::sqrt(epsilon),
                                -epsilon / 2,
                                std::sqrt(least) / 4,
                                least / 64};
      return i == j || j == i + 1
                 ? entries[random.Below(own, 2 + random.Below(0, 7))]
                 : 0;
    }
    case kWilkinson:
      return i == j        ? std::abs(i % 21 - 10.0)
             : j != i + 1  ? 0
             : j % 21 == 0 ? 1e-6
                           : 1;
    case kTiny:
      return normal * (least / epsilon);
    case kHuge:
      return normal / (least * 1024);
    default:
      return normal;
  }
}

// `count` matrices of m by n. Hermitian ones get values of both signs.
inline Tensor Matrices(DType type, int64_t count, int64_t m, int64_t n,
                       bool hermitian, uint64_t seed) {
  const int64_t k = std::min(m, n);
  const std::vector<Tensor> drawn = Draw(
      {Normal({count, m, n}), Normal({count, m, k}), Normal({count, n, k})},
      Widest(type), seed);
  const Tensor u = Apply("QR", {drawn[1]}, {"Q", "R"})[0];
  const Tensor v = hermitian ? u : Apply("QR", {drawn[2]}, {"Q", "R"})[0];
  std::vector<double> values(count * k);
  for (int64_t e = 0; e < count * k; ++e) {
    const Random random = Random(seed).Fork(e / k);
    values[e] = Value(KindOf(e / k, seed), random, e % k, k, Epsilon(type));
    if (hermitian && e % 4 == 1) values[e] = -values[e];
  }
  const Tensor scaled = Apply(
      "Mul", {u, Tensor::Of({count, 1, k}, values).Cast(u.dtype())}, {"Y"})[0];
  std::vector<Complex128> a =
      Entries(Apply("BatchMatMul", {scaled, v}, {"Y"}, {{"adj_b", 1}})[0]);
  const std::vector<Complex128> normal = Entries(drawn[0]);
  for (int64_t index = 0; index < count; ++index) {
    const Kind kind = KindOf(index, seed);
    const bool by_values =
        kind == kGradedValues || kind == kClustered || kind == kRankDeficient;
    const Random random = Random(seed).Fork(index);
    Complex128* const own = &a[index * m * n];
    for (int64_t i = 0; i < m; ++i) {
      for (int64_t j = hermitian ? i : 0; j < n; ++j) {
        Complex128& x = own[i * n + j];
        if (!by_values)
          x = Entry(kind, random, i, j, n, type, normal[&x - a.data()]);
        if (hermitian) own[j * n + i] = i == j ? x.real() : std::conj(x);
      }
    }
  }
  const Tensor whole = Tensor::Of({count, m, n}, a);
  return (IsComplex(type) ? whole : Apply("Real", {whole}, {"Y"})[0])
      .Cast(type);
}

}  // namespace doppio::hard

#endif  // DOPPIO_TESTS_OPERATORS_LINALG_HARD_MATRICES_H_
