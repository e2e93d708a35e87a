// Scaling and squaring: exp(A) = exp(A / 2^s)^(2^s). Taylor's polynomial needs
// only products, and is evaluated as one in A^4 whose coefficients are cubics
// in A (Paterson and Stockmeyer, 1973). Each matrix has its own s. That follows
// the norms of A^3 and A^4, since A's own would ask for needless squarings, and
// lose digits in them, if A is far from normal (Al-Mohy and Higham, 2009).

#include "doppio/operators/kernels/matrix_exponential.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "doppio/operators/kernels/columns.h"
#include "doppio/operators/kernels/launch.h"
#include "doppio/operators/kernels/linalg/eigen.h"
#include "doppio/operators/kernels/linalg/stacks.h"
#include "doppio/operators/kernels/matrix_parts.h"

namespace doppio::kernels {
namespace {

// At a norm of 1 the first term left out is 1/13! or 1/21!.
template <class R>
constexpr int kDegree = sizeof(R) == 4 ? 12 : 20;

constexpr auto kInverseFactorials = [] {
  std::array<double, kDegree<double> + 1> terms = {1};
  for (size_t k = 1; k < terms.size(); ++k) terms[k] = terms[k - 1] / k;
  return terms;
}();

// Some matrices, of real numbers or of pairs. If there is a direction, their
// derivatives in it follow them all in each array.
template <class R>
class Exponentials {
 public:
  // C = A B, for arrays of the matrices' own type.
  using Multiply = void (*)(const Context& ctx, Squares size, const R* a,
                            const R* b, R* c);

  Exponentials(const Context& ctx, Squares size, int parts, bool derivatives,
               Multiply multiply)
      : ctx_(ctx),
        size_(size),
        parts_(parts),
        each_(size.n * size.n * parts),
        half_(size.count * each_),
        whole_(derivatives ? 2 * half_ : half_),
        multiply_(multiply),
        room_(7 * whole_),
        squarings_(size.count) {}

  // Where the matrices and their directions go before Run.
  R* matrices() const { return Power(1); }
  R* directions() const { return Power(1) + half_; }

  // Writes the derivatives if there are any, and otherwise the exponentials.
  void Run(R* result) const {
    MakePowers();
    R *sum = &room_[4 * whole_], *next = &room_[5 * whole_];
    ArrayAt(sum, whole_) = ArrayAt(Power(4), whole_) * Term(kDegree<R>);
    for (int k = kDegree<R> - 4;; k -= 4) {
      AddCubic(k, sum);
      if (k == 0) break;
      Product(Power(4), sum, next);
      std::swap(sum, next);
    }
    const int most =
        *std::max_element(squarings_.data(), &squarings_[size_.count]);
    for (int done = 0;; ++done) {
      for (int64_t i = 0; i < size_.count; ++i) {
        const R* const own = sum + whole_ - half_ + i * each_;
        if (squarings_[i] == done) std::copy_n(own, each_, result + i * each_);
      }
      if (done == most) return;
      Product(sum, sum, next);
      std::swap(sum, next);
    }
  }

 private:
  static R Term(int k) { return kInverseFactorials[k]; }
  R* Power(int k) const { return &room_[(k - 1) * whole_]; }

  void Product(const R* a, const R* b, R* c) const {
    multiply_(ctx_, size_, a, b, c);
    if (whole_ == half_) return;
    R* const other = &room_[6 * whole_];
    multiply_(ctx_, size_, a + half_, b, c + half_);
    multiply_(ctx_, size_, a, b + half_, other);
    ArrayAt(c + half_, half_) += ArrayAt(other, half_);
  }

  void AddCubic(int k, R* sum) const {
    ForRanges(ctx_, whole_, 1, 0.3, [&](int64_t begin, int64_t end) {
      const auto part = [&](R* x) { return ArrayAt(x + begin, end - begin); };
      part(sum) += part(Power(3)) * Term(k + 3) + part(Power(2)) * Term(k + 2) +
                   part(Power(1)) * Term(k + 1);
    });
    for (int64_t i = 0; i < size_.count; ++i) {
      for (int64_t j = 0; j < size_.n; ++j) {
        sum[i * each_ + j * (size_.n + 1) * parts_] += Term(k);
      }
    }
  }

  // A bound on the largest sum of a row's moduli, over `unit`. It is NaN or
  // infinite if an entry is.
  R Norm(const R* x, R unit = 1) const {
    const int64_t length = size_.n * parts_;
    R largest = 0;
    for (const R* const end = x + each_; x < end; x += length) {
      R sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int64_t j = 0; j < length; ++j) sum += std::abs(x[j]) * unit;
      largest = sum > largest || std::isnan(sum) ? sum : largest;
    }
    return largest;
  }

  // Multiplies the i-th matrix of an array by 2^exponent, in exact steps.
  void Scale(R* x, int64_t i, int exponent) const {
    for (int step; exponent != 0; exponent -= step) {
      step = std::clamp(exponent, -100, 100);
      for (int64_t at = i * each_; at < whole_; at += half_) {
        ArrayAt(x + at, each_) *= std::ldexp(R{1}, step);
      }
    }
  }

  // Leaves the first four powers of A / 2^s.
  void MakePowers() const {
    // A is first brought down only so far that its powers cannot overflow.
    constexpr int kMostExponent = std::numeric_limits<R>::max_exponent / 5;
    for (int64_t i = 0; i < size_.count; ++i) {
      const R norm = Norm(Power(1) + i * each_, 0x1p-30);
      squarings_[i] = 0;
      if (!std::isfinite(norm)) {
        FillWithNan(Power(1) + i * each_, each_);
      } else if (norm > 0) {
        squarings_[i] = std::max(0, std::ilogb(norm) + 30 - kMostExponent);
        Scale(Power(1), i, -squarings_[i]);
      }
    }
    Product(Power(1), Power(1), Power(2));
    Product(Power(2), Power(1), Power(3));
    Product(Power(2), Power(2), Power(4));
    for (int64_t i = 0; i < size_.count; ++i) {
      int more = -squarings_[i];
      for (const int k : {3, 4}) {
        const R norm = Norm(Power(k) + i * each_);
        if (!(norm > 0)) continue;
        // The least s for which norm < 2^(k s).
        const int bits = std::ilogb(norm) + 1;
        more = std::max<int>(more, bits > 0 ? CeilDiv(bits, k) : bits / k);
      }
      squarings_[i] += more;
      for (int k = 1; k <= 4; ++k) Scale(Power(k), i, -k * more);
    }
  }

  const Context& ctx_;
  const Squares size_;
  const int parts_;
  const int64_t each_, half_, whole_;
  const Multiply multiply_;
  const Scratch<R> room_;
  const Scratch<int> squarings_;
};

template <class T, class R = RealOf<T>>
void MultiplyParts(const Context& ctx, Squares size, const R* a, const R* b,
                   R* c) {
  MultiplyStacks<T>(
      ctx, size.count, {reinterpret_cast<const T*>(a), size.n, size.n},
      {reinterpret_cast<const T*>(b), size.n, size.n}, reinterpret_cast<T*>(c));
}

// With a `dy` it is the gradient. A batch goes in runs that stay in the cache.
template <class T>
void Exponentiate(const Context& ctx, Squares size, const T* a, const T* dy,
                  T* result) {
  using R = RealOf<T>;
  const int64_t n = size.n, each = n * n;
  if (n == 0) return;
  const Launch launch(ctx);
  const int64_t run = each > 256 ? 1 : RoundUp(1024 / each, 16);
  const int64_t runs = CeilDiv(size.count, run);
  const Context own = runs == 1 ? ctx : ctx.OneThread();
  ForRanges(ctx, runs, 1, run * each * (4 + n / 16.0),
            [&](int64_t r, int64_t end) {
              for (; r < end; ++r) {
                const int64_t count = std::min(run, size.count - r * run);
                const int64_t at = r * run * each;
                const Exponentials<R> work(own, {count, n}, kPartsOf<T>, dy,
                                           MultiplyParts<T>);
                T* const matrices = reinterpret_cast<T*>(work.matrices());
                if (dy) {
                  cpu::Adjoint<T>(own, {count, n, n}, a + at, matrices);
                  std::copy_n(dy + at, count * each,
                              reinterpret_cast<T*>(work.directions()));
                } else {
                  std::copy_n(a + at, count * each, matrices);
                }
                work.Run(reinterpret_cast<R*>(result + at));
              }
            });
}

}  // namespace

template <class T>
void MatrixExp(const Context& ctx, Squares size, const T* a, T* y) {
  Exponentiate<T>(ctx, size, a, nullptr, y);
}

template <class T>
void MatrixExpGradient(const Context& ctx, Squares size, const T* a,
                       const T* dy, T* da) {
  Exponentiate(ctx, size, a, dy, da);
}

#define DOPPIO_INSTANTIATE(T)                   \
  template decltype(MatrixExp<T>) MatrixExp<T>; \
  template decltype(MatrixExpGradient<T>) MatrixExpGradient<T>;
DOPPIO_FOR_REAL_AND_COMPLEX(DOPPIO_INSTANTIATE)
#undef DOPPIO_INSTANTIATE

}  // namespace doppio::kernels
