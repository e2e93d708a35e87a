// Less a term of rank one, a symmetric tridiagonal matrix falls into two
// (Cuppen, 1981). So does a bidiagonal one without its middle row (Gu and
// Eisenstat, 1995). In the halves' own vectors, the whole is a diagonal matrix
// and one dense vector z, whose values are the roots of a secular equation.
// Numbers are double here, and only the vectors have the input's precision.
//
// Eigen's BDCSVD is not used because it allocates, and in 3.4 its deflation
// goes wrong where values repeat or vanish, as they do in sparse matrices.

#include "doppio/operators/kernels/linalg/divide_and_conquer.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "doppio/operators/kernels/columns.h"
#include "doppio/operators/kernels/gemm_in_cache.h"
#include "doppio/operators/kernels/linalg/eigen.h"
#include "doppio/operators/kernels/secular.h"

namespace doppio::kernels {
namespace {

// The values [begin, end), of which the first half ends before `split`. A
// bidiagonal block leaves row split - 1 out of that half. It has one more right
// vector, numbered `end`, which spans its null space.
struct Span {
  int64_t begin, split, end;
};

// The halves in whose entries a vector is not zero.
enum Side : int64_t { kFirstHalf, kBothHalves, kSecondHalf };

// A merge uses only its own span of each array, so that threads can merge at
// once. No memory that it asks for depends on the values.
template <class R>
class Merger {
 public:
  Merger(const Context& ctx, const TwoDiagonals<R>& problem)
      : p_(problem),
        extra_(problem.kind == TwoDiagonals<R>::kUpperBidiagonal),
        kernels_(SecularKernelsFor<R>(ctx)),
        numbers_(p_.n + 1, kArrays),
        indices_(p_.n + 1, 2),
        rows_(p_.n + kColumnBlock, ctx.threads),
        panels_(p_.right.data ? p_.n * kWidth : 0, ctx.threads),
        right_(p_.n + kColumnBlock, p_.right.data ? p_.n : 0),
        left_(p_.n + kColumnBlock, p_.left.data ? p_.n : 0) {}

  void Solve(const Context& ctx) {
    Initialize(ctx);
    // Threads take whole subtrees, and then share each merge above those.
    constexpr int64_t kLeastSharedOrder = 96;
    const bool shared = p_.n >= kLeastSharedOrder || ctx.device->always_threads;
    const int levels = shared ? std::bit_width(ctx.threads - 1U) : 0;
    ParallelTeam(ctx, levels * kLeastParallelNanoseconds,
                 [&](const Team& team) {
                   for (int64_t tree = team.Begin(1 << levels);
                        tree < team.End(1 << levels); ++tree) {
                     Span span = Halve(0, p_.n);
                     for (int bit = levels - 1; bit >= 0; --bit) {
                       span = Half(span, tree >> bit & 1);
                     }
                     SolveSpan(ctx.OneThread(), team.thread, span, INT32_MAX);
                   }
                 });
    SolveSpan(ctx, 0, Halve(0, p_.n), levels);
    Sort(0, p_.n);
  }

 private:
  // The columns of numbers_. Those from kGroupedD on are in the order of Mix.
  enum Array {
    kFirstEdge,
    kLastEdge,  // The end entries of each right vector.
    kWeight,
    kD,
    kE,
    kZ,
    kRootD,
    kRootE,
    kOffset,
    kGroupedD,
    kGroupedE,
    kGroupedZ,
    kGroupedFirst,
    kGroupedLast,
    kGroupedValue,
    kArrays,
  };
  static constexpr int64_t kWidth = 256 / sizeof(R);
  static constexpr double kDoubleEpsilon =
      std::numeric_limits<double>::epsilon();
  // As a share of a block's largest entry.
  static constexpr double kNegligible = std::max<double>(
      2 * kDoubleEpsilon, std::numeric_limits<R>::epsilon() / 2);

  double* At(Array array, int64_t i) const { return &numbers_(i, array); }
  int64_t& SideOf(int64_t j) const { return indices_(j, 0); }
  int64_t* Sources(const Span& span) const { return &indices_(span.begin, 1); }

  bool IsSolved(const Span& span) const {
    return span.end - span.begin + extra_ <= 1;
  }
  Span Halve(int64_t begin, int64_t end) const {
    return {begin, (begin + end) / 2 + extra_, end};
  }
  Span Half(const Span& span, bool second) const {
    if (IsSolved(span)) return span;
    return second ? Halve(span.split, span.end)
                  : Halve(span.begin, span.split - extra_);
  }

  void Initialize(const Context& ctx) {
    std::fill_n(At(kFirstEdge, 0), p_.n + 1, 1);
    std::fill_n(At(kLastEdge, 0), p_.n + 1, 1);
    for (int64_t i = 0; !extra_ && i + 1 < p_.n; ++i) {
      p_.values[i] -= std::abs(p_.beside[i]);
      p_.values[i + 1] -= std::abs(p_.beside[i]);
    }
    for (const Matrix<R>& vectors : {p_.right, p_.left}) {
      if (!vectors.data) continue;
      ForColumns(ctx, vectors, [&](int64_t j, int64_t end) {
        for (; j < end; ++j) {
          std::fill_n(&vectors(0, j), vectors.rows, 0);
          vectors(j, j) = 1;
        }
      });
    }
  }

  // Does the top `levels` of merges. Its threads have the rooms from `room` on.
  void SolveSpan(const Context& ctx, int room, const Span& span, int levels) {
    if (levels == 0 || IsSolved(span)) return;
    SolveSpan(ctx, room, Half(span, false), levels - 1);
    SolveSpan(ctx, room, Half(span, true), levels - 1);
    Merge(ctx, room, span);
  }

  void Sort(int64_t begin, int64_t end) const {
    std::iota(p_.order + begin, p_.order + end, begin);
    std::sort(p_.order + begin, p_.order + end, [this](int64_t i, int64_t j) {
      return std::pair(p_.values[i], i) < std::pair(p_.values[j], j);
    });
  }

  // Turns two vectors so that all their weight goes to the second.
  void Rotate(const Span& span, int64_t from, int64_t to, bool left_too) const {
    double* const z = At(kWeight, 0);
    if (z[from] == 0) return;
    const double length = std::sqrt(z[from] * z[from] + z[to] * z[to]);
    const double c = z[to] / length, s = z[from] / length;
    z[to] = length;
    if (SideOf(from) != SideOf(to)) SideOf(to) = kBothHalves;
    for (const Array edge : {kFirstEdge, kLastEdge}) {
      double &x = *At(edge, to), &y = *At(edge, from);
      x = c * x + s * std::exchange(y, c * y - s * x);
    }
    for (const bool left : {false, true}) {
      const Matrix<R>& v = left ? p_.left : p_.right;
      if (!v.data || (left && !left_too)) continue;
      R *const x = &v(0, to), *const y = &v(0, from);
      const R cosine = c, sine = s;
      const int64_t end = span.end + (left ? 0 : extra_);
#pragma omp simd
      for (int64_t i = span.begin; i < end; ++i) {
        const R old = x[i];
        x[i] = cosine * old + sine * y[i];
        y[i] = cosine * y[i] - sine * old;
      }
    }
  }

  // Fills the weights z, for values that are divided by the scale that it
  // returns. `coupling` gets what an error in z is multiplied by in the matrix.
  double Weigh(const Span& span, double& coupling) const {
    const int64_t middle = span.split - 1;
    const double beside = middle + 1 < p_.n ? p_.beside[middle] : 0;
    const double own = extra_ ? std::exchange(p_.values[middle], 0) : 0;
    const double largest =
        std::max({std::abs(beside), std::abs(own),
                  ArrayAt(p_.values + span.begin, span.end - span.begin)
                      .abs()
                      .maxCoeff()});
    const double scale = largest > 0 ? largest : 1;
    double factors[] = {own / scale, beside / scale};
    coupling = 1;
    if (!extra_) {
      factors[0] = coupling = std::sqrt(std::abs(factors[1]));
      factors[1] = std::copysign(factors[0], beside);
    }
    for (int64_t j = span.begin; j < span.end + extra_; ++j) {
      const bool second = j >= span.split;
      SideOf(j) = second ? kSecondHalf : kFirstHalf;
      double& inner = *At(second ? kFirstEdge : kLastEdge, j);
      const double z = factors[second] * std::exchange(inner, 0);
      // Any less would be subnormal before long, and too coarse to rotate by.
      *At(kWeight, j) = std::abs(z) < kDoubleEpsilon * kDoubleEpsilon ? 0 : z;
    }
    if (extra_) Rotate(span, span.end, middle, false);
    return scale;
  }

  // A value is final if its weight is negligible, or can be rotated into its
  // neighbour's. Leaves the others, ascending, at the start of the span's
  // `order`, and the final ones at the end of its sources. Returns the number
  // of the others, among which a bidiagonal block's middle value always is.
  int64_t Deflate(const Span& span, double scale, double coupling) const {
    const double* const z = At(kWeight, 0);
    const int64_t size = span.end - span.begin;
    int64_t* const kept = p_.order + span.begin;
    int64_t* finished = Sources(span) + size;
    Sort(span.begin, span.end);
    if (extra_) {
      int64_t* const middle = std::find(kept, kept + size, span.split - 1);
      std::rotate(kept, middle, middle + 1);
    }
    int64_t count = extra_;
    for (int64_t next = extra_; next < size; ++next) {
      const int64_t j = kept[next];
      if (std::abs(z[j]) * coupling <= kNegligible) {
        *--finished = j;
        continue;
      }
      if (count > extra_) {
        const int64_t i = kept[count - 1];
        const double gap = p_.values[j] - p_.values[i];
        const double squares = z[i] * z[i] + z[j] * z[j];
        if (gap / scale * std::abs(z[i] * z[j]) <= kNegligible * squares) {
          const double shift = gap * (z[i] * z[i] / squares);
          p_.values[j] = std::max(p_.values[j] - shift, p_.values[i]);
          p_.values[i] += shift;
          Rotate(span, i, j, true);
          *--finished = kept[--count];
        }
      }
      kept[count++] = j;
    }
    return count;
  }

  // Puts the kept vectors first among the sources, grouped by their side, and
  // gathers what belongs to all sources. `ends` gets where each group ends.
  void Group(const Span& span, const SecularEquation& s, int64_t* ends) const {
    const int64_t* const kept = p_.order + span.begin;
    int64_t* const sources = Sources(span);
    int64_t k = 0;
    for (const Side side : {kFirstHalf, kBothHalves, kSecondHalf}) {
      for (int64_t i = 0; i < s.size; ++i) {
        if (SideOf(kept[i]) != side) continue;
        *At(kGroupedD, span.begin + k) = s.d[i];
        *At(kGroupedE, span.begin + k) = s.e[i];
        *At(kGroupedZ, span.begin + k) = s.z[i];
        sources[k++] = kept[i];
      }
      ends[side] = k;
    }
    for (int64_t j = span.begin; j < span.end; ++j) {
      const int64_t source = sources[j - span.begin];
      *At(kGroupedFirst, j) = *At(kFirstEdge, source);
      *At(kGroupedLast, j) = *At(kLastEdge, source);
      *At(kGroupedValue, j) = p_.values[source];
    }
    const int64_t size = span.end - span.begin;
    std::copy_n(At(kGroupedFirst, span.begin), size,
                At(kFirstEdge, span.begin));
    std::copy_n(At(kGroupedLast, span.begin), size, At(kLastEdge, span.begin));
    std::copy_n(At(kGroupedValue, span.begin), size, p_.values + span.begin);
  }

  // The span's vectors become the roots' combinations of the kept ones, and
  // then the final ones. Each panel of their entries is copied, and so packed,
  // first.
  void Mix(const Context& ctx, const Team& team, int room, const Span& span,
           const int64_t* ends, bool left) const {
    const Matrix<R>& vectors = left ? p_.left : p_.right;
    if (!vectors.data) return;
    const Matrix<R> factors = (left ? left_ : right_).t();
    const int64_t size = span.end - span.begin, kept = ends[kSecondHalf];
    const int64_t* const sources = Sources(span);
    R* const panel = &panels_(0, room + team.thread);
    const int64_t length = size + (left ? 0 : extra_);
    const int64_t end = span.begin + team.End(length);
    for (int64_t i = span.begin + team.Begin(length), width; i < end;
         i += width) {
      // Entries of one half need only the vectors that reach it.
      const bool apart = length > kWidth;
      width = std::min(
          kWidth,
          (apart && i < span.split ? std::min(span.split, end) : end) - i);
      const int64_t first = i >= span.split ? ends[kFirstHalf] : 0;
      const int64_t last = i + width <= span.split ? ends[kBothHalves] : kept;
      const auto gather = [&](int64_t from, int64_t to) {
        for (int64_t k = from; k < to; ++k) {
          std::copy_n(&vectors(i, sources[k]), width, panel + k * kWidth);
        }
      };
      gather(first, last);
      gather(kept, size);
      const Matrix<R> to = Block(vectors, i, span.begin, width, size).t();
      GemmInCache<R>(ctx,
                     {Block(factors, span.begin, first, kept, last - first),
                      {panel + first * kWidth, last - first, width, kWidth},
                      Block(to, 0, 0, kept, width)});
      for (int64_t k = kept; k < size; ++k) {
        std::copy_n(panel + k * kWidth, width, &to(k, 0));
      }
    }
  }

  void Merge(const Context& ctx, int room, const Span& span) {
    const int64_t at = span.begin, size = span.end - at;
    double coupling;
    const double scale = Weigh(span, coupling);
    const SecularEquation s = {Deflate(span, scale, coupling),
                               At(kD, at),
                               At(kE, at),
                               At(kZ, at),
                               At(kRootD, at),
                               At(kRootE, at),
                               At(kOffset, at)};
    for (int64_t i = 0; i < s.size; ++i) {
      s.d[i] = p_.values[p_.order[at + i]] / scale;
      s.z[i] = *At(kWeight, p_.order[at + i]);
    }
    if (extra_ && s.size > 1) {
      // The first pole must have a weight, and be apart from the second.
      if (std::abs(s.z[0]) < kNegligible) s.z[0] = kNegligible;
      s.d[1] = std::max(s.d[1], kNegligible / 2);
    }
    for (int64_t i = 0; i < s.size; ++i) s.e[i] = extra_ ? s.d[i] : 0.5;
    // Whether threads join must not depend on how much was deflated.
    const auto share = [&](const auto& body) {
      ParallelTeam(ctx, 0.5 * size * size, body);
    };
    if (s.size > 1) {
      for (const auto step : {kernels_.find_roots, kernels_.fit_weights}) {
        share([&](const Team& team) {
          step(s, team.Begin(s.size), team.End(s.size));
        });
      }
    }
    int64_t ends[3];
    Group(span, s, ends);
    const SecularVectors<R> v = {At(kGroupedD, at),
                                 At(kGroupedE, at),
                                 At(kGroupedZ, at),
                                 {At(kGroupedFirst, at), At(kGroupedLast, at)},
                                 {At(kFirstEdge, at), At(kLastEdge, at)},
                                 p_.right.data ? &right_(0, at) : nullptr,
                                 p_.left.data ? &left_(0, at) : nullptr,
                                 right_.col_stride};
    if (s.size == 1) {
      const double z = s.z[0];
      p_.values[at] += scale * (extra_ ? std::abs(z) : z * z);
      if (v.right) *v.right = 1;
      if (v.left) *v.left = z < 0 ? -1 : 1;
    } else {
      share([&](const Team& team) {
        kernels_.write_vectors(s, v, team.Begin(s.size), team.End(s.size),
                               &rows_(0, room + team.thread));
      });
      for (int64_t j = 0; j < s.size; ++j) {
        const double d = s.root_d[j], offset = s.offset[j];
        p_.values[at + j] =
            scale * (extra_ ? std::sqrt(d * d + offset) : d + offset);
      }
    }
    share([&](const Team& team) {
      for (const bool left : {false, true}) {
        Mix(ctx, team, room, span, ends, left);
      }
    });
  }

  const TwoDiagonals<R>& p_;
  const int64_t extra_;  // 1 for a bidiagonal matrix.
  const SecularKernels<R>& kernels_;
  const Columns<double> numbers_;
  const Columns<int64_t> indices_;
  // A column for each thread.
  const Columns<double> rows_;
  const Columns<R> panels_;
  // A column for each root: the factors of the kept vectors in its own.
  const Columns<R> right_, left_;
};

}  // namespace

template <class R>
void DivideAndConquer(const Context& ctx, const TwoDiagonals<R>& problem) {
  Merger<R>(ctx, problem).Solve(ctx);
}

template decltype(DivideAndConquer<float>) DivideAndConquer<float>;
template decltype(DivideAndConquer<double>) DivideAndConquer<double>;

}  // namespace doppio::kernels
