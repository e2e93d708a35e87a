// Let Q R be A or A^H, whichever is not wide. If that is the problem's matrix,
// X = R^-1 Q^H B. If its adjoint is, the least solution is X = Q R^-H B.

#include "doppio/operators/kernels/least_squares.h"

#include <algorithm>

#include "doppio/operators/kernels/columns.h"
#include "doppio/operators/kernels/decompositions.h"
#include "doppio/operators/kernels/launch.h"
#include "doppio/operators/kernels/linalg/column_rank.h"
#include "doppio/operators/kernels/linalg/stacks.h"
#include "doppio/operators/kernels/matrix_parts.h"

namespace doppio::kernels {
namespace {

// The most successive problems along which each operand either stays or moves
// on by one matrix.
int64_t LongestRun(const Systems& s) {
  const int64_t count = s.batch.size();
  const auto is_even = [&](const Shape& own) {
    return own.size() == count || own.size() == 1;
  };
  return is_even(s.a_batch) && is_even(s.b_batch) ? count : s.batch[-1];
}

}  // namespace

template <class T>
void LeastSquares(const Context& ctx, const LeastSquaresProblems& p, const T* a,
                  const T* b, T* x, T* residual, int32_t* info) {
  const Systems& s = p.batches;
  const int64_t count = s.batch.size(), matrices = s.a_batch.size();
  if (count == 0 || (!info && (p.sides == 0 || p.rows + p.cols == 0))) return;
  const Launch launch(ctx);
  const int64_t m = std::max(p.rows, p.cols), k = std::min(p.rows, p.cols);
  const bool wide = p.rows < p.cols, least_norm = wide != p.adjoint;
  const int64_t b_size = (least_norm ? k : m) * p.sides;
  const int64_t x_size = (least_norm ? m : k) * p.sides;
  const Scratch<T> q(matrices * m * k), r(matrices * k * k);
  const Scratch<T> tall(wide ? matrices * m * k : 0);
  const Scratch<bool> dependent(matrices);
  if (wide) cpu::Adjoint<T>(ctx, {matrices, k, m}, a, tall.data());
  Qr<T>(ctx, {matrices, m, k}, wide ? tall.data() : a, q.data(), r.data());
  FindDependentColumns<T>(ctx, {matrices, m, k}, r.data(), dependent.data());

  const int64_t run = LongestRun(s);
  const bool has_residual = residual && !least_norm && m > k;
  const Scratch<T> half(least_norm ? run * b_size : 0);
  for (int64_t i = 0; i < count; i += run) {
    const int64_t own_a = s.AOffset(i), own_b = s.BOffset(i);
    const bool a_moves = s.AOffset(i + run - 1) > own_a;
    const bool b_moves = s.BOffset(i + run - 1) > own_b;
    const Stack<T> qs{&q[own_a * m * k], m, k, a_moves * m * k};
    const T *const rs = &r[own_a * k * k], *const bs = b + own_b * b_size;
    T* const xs = x + i * x_size;
    Systems triangles{{run}, {a_moves ? run : 1}, {run}, k, p.sides};
    if (least_norm) {
      triangles.b_batch = {b_moves ? run : 1};
      cpu::TriangularSolve<T>(ctx, triangles, {false, true}, rs, bs,
                              half.data());
      MultiplyStacks<T>(ctx, run, qs, {half.data(), k, p.sides}, xs);
      continue;
    }
    MultiplyStacks<T>(ctx, run, qs.h(), {bs, m, p.sides, b_moves * b_size}, xs);
    if (has_residual) {
      MultiplyStacks<T>(ctx, run, qs, {xs, k, p.sides}, residual + i * b_size);
    }
    cpu::TriangularSolve<T>(ctx, triangles, {false, false}, rs, xs, xs);
  }

  ForEachMatrix(ctx, count, residual ? b_size : 0, [&](int64_t i) {
    const int64_t own_a = s.AOffset(i);
    T* const rest = residual ? residual + i * b_size : nullptr;
    const T* const own_b = b + s.BOffset(i) * b_size;
    for (int64_t e = 0; rest && e < b_size; ++e) {
      rest[e] = has_residual ? own_b[e] - rest[e] : T(0);
    }
    if (info) info[i] = dependent[own_a];
    if (!dependent[own_a]) return;
    DOPPIO_ENFORCE(
        info, ErrorCode::kSingular,
        "{} does not have full rank: its {} are dependent to working "
        "precision",
        NameOfMatrix(s.a_batch, own_a), wide ? "rows" : "columns");
    FillWithNan(x + i * x_size, x_size);
    FillWithNan(rest, b_size);
  });
}

#define DOPPIO_INSTANTIATE(T) \
  template decltype(LeastSquares<T>) LeastSquares<T>;
DOPPIO_FOR_REAL_AND_COMPLEX(DOPPIO_INSTANTIATE)
#undef DOPPIO_INSTANTIATE

}  // namespace doppio::kernels
