#include "doppio/operators/kernels/complex_lanes.h"

#include <limits>

#include "doppio/operators/kernels/cpu/targets.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/complex_lanes.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/numbers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::linalg {
namespace {

// How many matrices go in groups, if they have so many elements in all
// operands. The smallest do even alone.
template <class T>
int64_t CountFor(int64_t count, int64_t elements) {
  constexpr int64_t kFewElements = 50, kMostElements = 1200;
  if (elements > kMostElements) return 0;
  return elements <= kFewElements ? count : CountInGroups<RealOf<T>>(count);
}

// ForGroups, which returns the count.
template <class T, class Groups>
HWY_INLINE int64_t ShareGroups(const Context& ctx, int64_t count,
                               double multiply_adds, const Groups& groups) {
  ForGroups<RealOf<T>>(ctx, count, (20 + multiply_adds) / kNumbers<T>, groups);
  return count;
}

// start - the sum of x[k * x_step] y[k * y_step], where x may be conjugated.
// Two sums halve the wait for each other's results.
template <bool kConjugate, class T>
HWY_INLINE Numbers<T> LessProducts(Numbers<T> start, int count,
                                   const Numbers<T>* x, int64_t x_step,
                                   const Numbers<T>* y, int64_t y_step) {
  Numbers<T> other = Broadcast(T(0));
  DOPPIO_KEEP_LOOP
  for (int k = 0; k < count; ++k, x += x_step, y += y_step) {
    const Numbers<T> sum = Accumulated<false, kConjugate>(*x, *y, other);
    other = start;
    start = sum;
  }
  return Add(start, other);
}

template <class T>
int64_t MultiplyInLanes(const Context& ctx, const Product<T>& p,
                        const NestedBatch& batch, Conjugates conjugates) {
  const int64_t m = p.c.rows, n = p.c.cols, depth = p.a.cols;
  const auto is_packed = [](const auto& x) {
    return (x.rows - 1) * x.row_stride + (x.cols - 1) * x.col_stride + 1 ==
           x.rows * x.cols;
  };
  // Beyond this, a row of C fills a vector well enough.
  constexpr int64_t kMostMultiplyAdds = 600;
  bool suits = m * n * depth <= kMostMultiplyAdds && depth > 0 &&
               is_packed(p.a) && is_packed(p.b) && is_packed(p.c);
  int64_t count = 1;
  for (int d = 0; d < batch.depth; count *= batch.loops[d++].count) {
    suits &=
        batch.loops[d].count == 1 || batch.loops[d].c_step == count * m * n;
  }
  if (!suits || m * n == 0) return 0;
  return ShareGroups<T>(
      ctx, CountFor<T>(count, (m + n) * depth + m * n), m * n * (depth + 2.0),
      [&](int64_t begin, int64_t end) HWY_ATTR {
        const LaneArray<T> a(m * depth), b(depth * n), c(m * n);
        const auto at = [&](int64_t i) { return batch.At(p, i, 0); };
        for (int64_t first = begin; first < end; first += kNumbers<T>) {
          a.Load(p.a.data, first, end, [&](int64_t i) {
            return batch.depth == 1 ? i * batch.loops[0].a_step
                                    : at(i).a.data - p.a.data;
          });
          b.Load(p.b.data, first, end, [&](int64_t i) {
            return batch.depth == 1 ? i * batch.loops[0].b_step
                                    : at(i).b.data - p.b.data;
          });
          // The sums are subtracted, so A is negated.
          for (int64_t e = 0; e < m * depth; ++e) {
            a[e] = Scaled(conjugates.a ? Conj(a[e]) : a[e], Splat<T>(-1));
          }
          for (int64_t e = 0; conjugates.b && e < depth * n; ++e)
            b[e] = Conj(b[e]);
          for (int64_t i = 0; i < m; ++i) {
            for (int64_t j = 0; j < n; ++j) {
              c[i * n + j] = LessProducts<false>(
                  Broadcast(T(0)), depth, &a[i * p.a.row_stride],
                  p.a.col_stride, &b[j * p.b.col_stride], p.b.row_stride);
            }
          }
          c.Store(p.c.data, first, end);
        }
      });
}

template <class T>
int64_t FactorInLanes(const Context& ctx, Squares size, const T* all_a,
                      T* all_l, std::atomic<bool>& ok) {
  const int n = size.n;
  return ShareGroups<T>(
      ctx, CountFor<T>(size.count, size.n * size.n),
      size.n * size.n * (2 + n / 6.0),
      [&](int64_t begin, int64_t end) HWY_ATTR {
        const LaneArray<T> l(n * n);
        const Reals<T> infinity =
            Splat<T>(std::numeric_limits<RealOf<T>>::infinity());
        for (int64_t first = begin; first < end; first += kNumbers<T>) {
          l.Load(all_a, first, end);
          Choice<T> good = hn::FirstN(Tag<RealOf<T>>(), kNumbers<T>);
          for (int j = 0; j < n; ++j) {
            const auto entry = [&](int i) DOPPIO_INLINE_LAMBDA {
              return LessProducts<true>(l[i * n + j], j, &l[j * n], 1,
                                        &l[i * n], 1);
            };
            const Reals<T> root = hn::Sqrt(Re(entry(j)));
            const Reals<T> inverse = Splat<T>(1) / root;
            good = hn::And(good, hn::And(root > Splat<T>(0), root < infinity));
            l[j * n + j] = FromReals<T>(root);
            for (int i = j + 1; i < n; ++i) {
              l[i * n + j] = Scaled(entry(i), inverse);
              l[j * n + i] = Broadcast(T(0));
            }
          }
          l.Store(all_l, first, end);
          if (!hn::AllTrue(Tag<RealOf<T>>(), good)) ok = false;
        }
      });
}

// The recurrence of cholesky_gradient.cc.
template <class T>
int64_t GradientInLanes(const Context& ctx, Squares size, const T* all_l,
                        const T* dl, T* da) {
  const int n = size.n;
  return ShareGroups<T>(
      ctx, CountFor<T>(size.count, 2 * size.n * size.n),
      size.n * size.n * (3 + n / 3.0),
      [&](int64_t begin, int64_t end) HWY_ATTR {
        const LaneArray<T> l(n * n), s(n * n);
        for (int64_t first = begin; first < end; first += kNumbers<T>) {
          l.Load(all_l, first, end);
          s.Load(dl, first, end);
          for (int j = n - 1; j >= 0; --j) {
            const Numbers<T> inverse = Reciprocal(l[j * n + j]);
            for (int i = n - 1; i >= j; --i) {
              const Numbers<T> x = Mul(
                  inverse, LessProducts<false>(
                               Scaled(s[i * n + j], Splat<T>(0.5)), n - 1 - j,
                               &s[i * n + n - 1], -1, &l[(n - 1) * n + j], -n));
              s[j * n + i] = Conj(x);
              s[i * n + j] = i == j ? FromReals<T>(Re(x)) : x;
            }
          }
          s.Store(da, first, end);
        }
      });
}

template <class T>
int64_t SolveInLanes(const Context& ctx, const Systems& s, TriangleForm form,
                     const T* all_a, const T* b, T* all_x) {
  const int64_t n = s.n, m = s.m;
  const bool forward = form.lower != form.adjoint;
  return ShareGroups<T>(
      ctx, CountFor<T>(s.batch.size(), n * (n + m)),
      n * (n + 4.0) * (m + 2) / 2, [&](int64_t begin, int64_t end) HWY_ATTR {
        const LaneArray<T> a(n * n), x(n * m);
        const LaneMatrix<T> stored{a.data(), n, n};
        const LaneMatrix<T> t = form.adjoint ? stored.t() : stored;
        const int64_t start = forward ? 0 : n - 1, direction = forward ? 1 : -1;
        for (int64_t first = begin; first < end; first += kNumbers<T>) {
          a.Load(all_a, first, end, [&](int64_t i) { return s.AOffset(i); });
          x.Load(b, first, end, [&](int64_t i) { return s.BOffset(i); });
          for (int64_t e = 0; form.adjoint && e < n * n; ++e) a[e] = Conj(a[e]);
          for (int64_t known = 0, i = start; known < n;
               ++known, i += direction) {
            const Numbers<T> inverse = Reciprocal(t(i, i));
            for (int64_t j = 0; j < m; ++j) {
              x[i * m + j] =
                  Mul(inverse,
                      LessProducts<false>(x[i * m + j], known, &t(i, start),
                                          direction * t.col_stride,
                                          &x[start * m + j], direction * m));
            }
          }
          x.Store(all_x, first, end);
        }
      });
}

}  // namespace

template <class T>
const ComplexLaneKernels<T>& ComplexLaneTable() {
  static constexpr ComplexLaneKernels<T> kTable = {
      MultiplyInLanes<T>, FactorInLanes<T>, GradientInLanes<T>,
      SolveInLanes<T>};
  return kTable;
}

}  // namespace doppio::kernels::HWY_NAMESPACE::linalg
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

template <class T>
const ComplexLaneKernels<T>& ComplexLaneKernelsFor(const Context& ctx) {
  return DOPPIO_FOR_DEVICE(ctx, linalg::ComplexLaneTable<T>)();
}

template decltype(ComplexLaneKernelsFor<Complex64>)
    ComplexLaneKernelsFor<Complex64>;
template decltype(ComplexLaneKernelsFor<Complex128>)
    ComplexLaneKernelsFor<Complex128>;

}  // namespace doppio::kernels
#endif
