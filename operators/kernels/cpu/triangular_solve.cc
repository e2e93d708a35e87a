// Real triangular solves: in registers for the smallest systems, across the
// lanes for batches of small ones, by halves for one column, and otherwise
// panel by panel.

#include <algorithm>
#include <array>
#include <utility>

#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/cpu/targets.h"
#include "doppio/operators/kernels/gemm.h"
#include "doppio/operators/kernels/solve.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/triangular_solve.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/linalg_panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::linalg {
namespace {

// The layout of a system in the order of solution.
struct Order {
  Order(int64_t n, TriangleForm form)
      : direction(form.lower != form.adjoint ? 1 : -1),
        first(direction > 0 ? 0 : n - 1),
        row_step(direction * (form.adjoint ? 1 : n)),
        col_step(direction * (form.adjoint ? n : 1)),
        corner(first * (n + 1)) {}

  template <class T>
  Triangle<T> Of(const T* a) const {
    return {a + corner, row_step, col_step};
  }

  int64_t direction, first, row_step, col_step, corner;
};

// Plain substitution in m columns, on numbers or on groups of them.
template <class V>
HWY_INLINE void SubstituteElements(const Triangle<V>& t, int64_t n, int64_t m,
                                   V one, V* x, int64_t x_step) {
  for (int64_t i = 0; i < n; ++i) {
    const V inverse = one / t(i, i);
    for (int64_t j = 0; j < m; ++j) {
      V sum = x[i * x_step + j];
      for (int64_t k = 0; k < i; ++k) sum = sum - t(i, k) * x[k * x_step + j];
      x[i * x_step + j] = sum * inverse;
    }
  }
}

template <class T>
void SolveGroups(const Systems& s, const Order& order, int64_t begin,
                 int64_t end, const T* a, const T* b, T* x) {
  const Scratch<Vector<T>> triangles(GroupVectors<T>(s.n * s.n));
  const Scratch<Vector<T>> columns(GroupVectors<T>(s.n * s.m));
  for (int64_t i = begin; i < end; i += kLanes<T>) {
    const Group<T> as(i, end - i, [&](int64_t k) { return s.AOffset(k); });
    const Group<T> bs(i, end - i, [&](int64_t k) { return s.BOffset(k); });
    LoadGroup(a, as, s.n * s.n, triangles.data());
    LoadGroup(b, bs, s.n * s.m, columns.data());
    SubstituteElements(order.Of(triangles.data()), s.n, s.m,
                       hn::Set(Tag<T>(), 1), &columns[order.first * s.m],
                       order.direction * s.m);
    StoreGroup(columns.data(), Group<T>::Packed(end - i, s.n * s.m), s.n * s.m,
               x + s.XOffset(i));
  }
}

// In the place of FirstLanes, for rows of one element.
template <class T>
struct OneElement {
  explicit OneElement(int64_t /*count*/) {}
  HWY_INLINE auto Load(const T* from) const {
    return hn::LoadU(OneLane<T>(), from);
  }
  HWY_INLINE void Store(hn::Vec<OneLane<T>> v, T* to) const {
    hn::StoreU(v, OneLane<T>(), to);
  }
};

// Systems of order kN with each row of B in one vector. Unlike a group's, their
// elements need no transposing, which would take longer than the arithmetic.
// They follow one another, but with an `a_step` of 0 they share their matrix.
template <class T, int kN, class Row>
void SolveInRegisters(Order order, int64_t m, int64_t count, const T* a,
                      int64_t a_step, const T* b, T* x) {
  constexpr int64_t kChunk = 32;
  const Tag<T> d;
  const Row row(m);
  using V = decltype(row.Load(b));
  const hn::DFromV<V> lanes;
  const int64_t step = order.direction * m;
  b += order.first * m;
  x += order.first * m;
  // In place, a load would wait for the masked stores just before it. So each
  // system is loaded before the last one is stored.
  V next[kN];
  DOPPIO_UNROLL
  for (int i = 0; i < kN; ++i) next[i] = row.Load(b + i * step);
  while (count > 0) {
    // One by one, the divisions would take longer than all the rest.
    const int64_t now = std::min(count, kChunk);
    T inverses[kChunk * kN];
    for (int64_t e = 0; e < now; ++e) {
      DOPPIO_UNROLL
      for (int i = 0; i < kN; ++i)
        inverses[e * kN + i] = order.Of(a + e * a_step)(i, i);
    }
    int64_t at = 0;
    for (; at + kLanes<T> <= now * kN; at += kLanes<T>)
      hn::StoreU(hn::Set(d, 1) / hn::LoadU(d, inverses + at), d, inverses + at);
    for (; at < now * kN; ++at) inverses[at] = 1 / inverses[at];

    for (const T* inverse = inverses; inverse < inverses + now * kN;
         inverse += kN, a += a_step, x += kN * m) {
      const Triangle<T> t = order.Of(a);
      V rows[kN];
      DOPPIO_UNROLL
      for (int i = 0; i < kN; ++i) {
        rows[i] = next[i];
        DOPPIO_UNROLL
        for (int k = 0; k < i; ++k)
          rows[i] = hn::NegMulAdd(hn::Set(lanes, t(i, k)), rows[k], rows[i]);
        rows[i] = hn::Mul(rows[i], hn::Set(lanes, inverse[i]));
      }
      if (--count > 0) b += kN * m;
      DOPPIO_UNROLL
      for (int i = 0; i < kN; ++i) next[i] = row.Load(b + i * step);
      DOPPIO_UNROLL
      for (int i = 0; i < kN; ++i) row.Store(rows[i], x + i * step);
    }
  }
}

template <class T, int... kAt>
constexpr auto RegisterSolvers(std::integer_sequence<int, kAt...>) {
  return std::array{
      std::array{&SolveInRegisters<T, kAt + 1, OneElement<T>>...},
      std::array{&SolveInRegisters<T, kAt + 1, FirstLanes<T>>...}};
}

// One column of at most a vector's length, which stays in a register. `x` is
// its first row in the order of solution. What the other triangle holds reaches
// only lanes that are solved already.
template <class T>
HWY_NOINLINE void SolveColumn(const Triangle<T>& t, int64_t n,
                              int64_t direction, T* x) {
  const Tag<T> d;
  const FirstLanes<T> part(n);
  const int64_t first = direction > 0 ? 0 : n - 1;
  const T* const block = &t(first, first);
  const bool by_rows = t.col_step == direction;
  const int64_t stride = direction * (by_rows ? t.row_step : t.col_step);
  Vector<T> v[kLanes<T>], columns[kLanes<T>];
  DOPPIO_UNROLL
  for (int i = 0; i < kLanes<T>; ++i) {
    v[i] = i < n ? part.Load(block + i * stride) : hn::Zero(d);
  }
  if (by_rows) TransposeSquare<T>(v);
  DOPPIO_UNROLL
  for (int i = 0; i < kLanes<T>; ++i) columns[i] = v[i];
  Vector<T> rest = part.Load(x - first);
  for (int64_t k = 0, lane = first; k < n; ++k, lane += direction) {
    const Vector<T> known = SpreadLane<T>(rest, lane) * hn::Set(d, 1 / t(k, k));
    x[k * direction] = hn::GetLane(known);
    rest = hn::NegMulAdd(columns[lane], known, rest);
  }
}

// The same at any length. One column would leave a panel's lanes idle, and the
// product has kernels for it that run along the triangle.
template <class T>
void SolveByHalves(const Context& ctx, const Triangle<T>& t, int64_t n,
                   int64_t direction, T* x) {
  constexpr int64_t kLeaf = std::max(kLanes<T>, 8);
  if (n <= kLanes<T>) return SolveColumn(t, n, direction, x);
  if (n <= kLeaf) return SubstituteElements<T>(t, n, 1, 1, x, direction);
  const int64_t head = gemm::RoundUp(n / 2, kLeaf), tail = n - head;
  SolveByHalves(ctx, t, head, direction, x);
  // The product wants each part by its lowest address.
  const int64_t known = direction > 0 ? 0 : head - 1;
  const int64_t unknown = direction > 0 ? head : n - 1;
  cpu::Gemm<T>(ctx, {.a = {&t(unknown, known), tail, head,
                           direction * t.row_step, direction * t.col_step},
                     .b = {x + known * direction, head, 1},
                     .c = {x + unknown * direction, tail, 1},
                     .alpha = -1,
                     .beta = 1});
  SolveByHalves(ctx, t.From(head, head), tail, direction, x + head * direction);
}

template <class T>
double SolveNanoseconds(const Systems& s) {
  const double n = s.n, m = s.m;
  return Nanoseconds<T>(n * n * m / 2, n * n / 2 + n * m);
}

template <class T>
void SolvePanels(const Context& ctx, const Systems& s, const Order& order,
                 const T* a, const T* b, T* x) {
  constexpr int64_t kWidth = kPanelWidth<T>;
  const int64_t n = s.n, m = s.m, vectors = gemm::CeilDiv(m, kLanes<T>);
  const int64_t threads = std::min<int64_t>(vectors, ctx.threads);
  const Triangle<T> t = order.Of(a);
  const int64_t packed_size = m > kWidth ? Slivers<T>::PackedSize(t, n) : 0;
  const Scratch<T> scratch(threads * n * kWidth + packed_size);
  const Slivers<T> slivers(
      t, n, packed_size ? &scratch[threads * n * kWidth] : nullptr);
  const auto solve = [&](int64_t column, int64_t width, T* panel) HWY_ATTR {
    gemm::PackRows<T>({b + column, n, width, m, 1}, panel, kWidth);
    T* const first = panel + order.first * kWidth;
    const int64_t step = order.direction * kWidth;
    const int64_t count = gemm::CeilDiv(width, kLanes<T>);
    int64_t i = 0;
    for (; i < n % kTileRows<T>; ++i) {
      SolveTile<T, 1>(t.From(i, 0), i, first, step, count);
    }
    for (; i < n; i += kTileRows<T>) {
      SolveTile(slivers.Rows(i), i, first, step, count);
    }
    CopyRows(panel, kWidth, n, width, x + column, m);
  };
  slivers.Pack(ctx);
  ParallelTeam(
      ctx, threads > 1 ? SolveNanoseconds<T>(s) : 0, [&](const Team& team) {
        if (team.thread >= threads) return;
        const Team busy{team.thread, std::min<int>(team.size, threads)};
        const int64_t end = std::min(m, busy.End(vectors) * kLanes<T>);
        for (int64_t j = busy.Begin(vectors) * kLanes<T>; j < end;
             j += kWidth) {
          solve(j, std::min(kWidth, end - j),
                &scratch[team.thread * n * kWidth]);
        }
      });
}

template <class T>
void SolveOne(const Context& ctx, const Systems& s, const Order& order,
              const T* a, const T* b, T* x) {
  constexpr int64_t kFewTerms = 128;
  const bool few = s.n * s.n * s.m <= kFewTerms;
  if (s.m > 1 && !few) return SolvePanels(ctx, s, order, a, b, x);
  if (b != x) std::copy_n(b, s.n * s.m, x);
  x += order.first * s.m;
  if (s.m == 1 && s.n > kMaxUnrolled)
    return SolveByHalves(ctx, order.Of(a), s.n, order.direction, x);
  SubstituteElements<T>(order.Of(a), s.n, s.m, 1, x, order.direction * s.m);
}

}  // namespace

template <class T>
void TriangularSolve(const Context& ctx, const Systems& s, TriangleForm form,
                     const T* a, const T* b, T* x) {
  if (s.n == 0 || s.m == 0) return;
  const Order order(s.n, form);
  const int64_t count = s.batch.size();
  const bool shares_a = s.a_batch.size() == 1;
  if (s.n <= kMaxUnrolled && s.m <= kLanes<T> && s.b_batch.size() == count &&
      (shares_a || s.a_batch.size() == count)) {
    const int64_t a_step = shares_a ? 0 : s.n * s.n;
    static constexpr auto kSolvers =
        RegisterSolvers<T>(std::make_integer_sequence<int, kMaxUnrolled>());
    return ParallelFor(ctx, count, 1 + 0.3 * s.n * s.n,
                       [&](int64_t begin, int64_t end) {
                         const int64_t first = s.XOffset(begin);
                         kSolvers[s.m > 1][s.n - 1](order, s.m, end - begin,
                                                    a + begin * a_step, a_step,
                                                    b + first, x + first);
                       });
  }
  // A group must fit in the L1 cache, and wide rows fill a vector anyway.
  const bool small = s.n <= 24 && s.m < kLanes<T> && s.n * s.m <= 240;
  const int64_t grouped = small ? CountInGroups<T>(count) : 0;
  const double nanoseconds = SolveNanoseconds<T>(s);
  ForGroups<T>(ctx, grouped, nanoseconds + 5, [&](int64_t begin, int64_t end) {
    SolveGroups(s, order, begin, end, a, b, x);
  });
  ForMatrices(ctx, grouped, count, nanoseconds + 10 * s.n,
              [&](const Context& own, int64_t i) {
                SolveOne(own, s, order, a + s.AOffset(i), b + s.BOffset(i),
                         x + s.XOffset(i));
              });
}

}  // namespace doppio::kernels::HWY_NAMESPACE::linalg
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

template <class T>
void cpu::TriangularSolve(const Context& ctx, const Systems& systems,
                          TriangleForm form, const T* a, const T* b, T* x) {
  DOPPIO_DISPATCH(ctx, linalg::TriangularSolve<T>)(ctx, systems, form, a, b, x);
}

template void cpu::TriangularSolve(const Context&, const Systems&, TriangleForm,
                                   const float*, const float*, float*);
template void cpu::TriangularSolve(const Context&, const Systems&, TriangleForm,
                                   const double*, const double*, double*);

}  // namespace doppio::kernels
#endif
