// Products, diagonals, factorisations and solves.

#include <algorithm>

#include "doppio/workspace/math/operations.h"

namespace doppio::math {
namespace {

void EnforceMatrices(const Symbol& a) {
  if (a.rank() < 2) Refuse("it needs a matrix, but is given {}", a.ToString());
}

Symbol OfMatrices(const char* function, std::string_view type,
                  const Operand& a) {
  const CallSite site(a, function);
  return Apply(type, {Promoted(a, AtLeast::kFloats)});
}

template <size_t kCount>
std::array<Symbol, kCount> Factors(const char* function, std::string_view type,
                                   const Operand& a) {
  const CallSite site(a, function);
  const Symbols results = Op(type, {Promoted(a, AtLeast::kFloats)}, {}, kCount);
  std::array<Symbol, kCount> factors;
  std::ranges::copy(results, factors.begin());
  return factors;
}

// The batches of two stacks of matrices broadcast.
Ints ExtentsOfMatrices(const Symbol& a, const Symbol& b, int64_t rows,
                       int64_t columns) {
  const Ints &first = ExtentsOf(a), &second = ExtentsOf(b);
  Ints extents = Broadcast(Ints(first.begin(), first.end() - 2),
                           Ints(second.begin(), second.end() - 2));
  extents.insert(extents.end(), {rows, columns});
  return extents;
}

Symbol Solved(const char* function, std::string_view type, const Operand& a,
              const Operand& b, const Arguments& args = {}) {
  const CallSite site(a, function);
  EnforceMatrices(a);
  if (b.rank() == 0 || !MayMatch(ExtentsOf(a).end()[-2],
                                 ExtentsOf(b).end()[b.rank() == 1 ? -1 : -2]))
    Refuse("the matrix {} does not fit the right side {}", AsText(ExtentsOf(a)),
           AsText(ExtentsOf(b)));
  const Symbols x = Promoted({a, b.rank() == 1 ? expand_dims(b, 1) : Symbol(b)},
                             AtLeast::kFloats);
  const Symbol solution =
      ApplyAs({x[0].dtype(), ExtentsOfMatrices(x[0], x[1], ExtentsOf(a).back(),
                                               ExtentsOf(x[1]).back())},
              type, x, args);
  return b.rank() == 1 ? squeeze(solution, -1) : solution;
}

// Each element's column less its row.
Symbol Offsets(const Symbol& x) {
  EnforceMatrices(x);
  return arange(x.extent(-1)) - expand_dims(arange(x.extent(-2)), 1);
}

Symbol ZeroOf(const Symbol& x) { return Converted(0, x.dtype()); }

}  // namespace

Symbol matmul(const Operand& a, const Operand& b) {
  const CallSite site(a, "matmul");
  if (a.rank() == 0 || b.rank() == 0 ||
      !MayMatch(ExtentsOf(a).back(),
                ExtentsOf(b).end()[b.rank() == 1 ? -1 : -2]))
    Refuse("the shapes {} and {} cannot be multiplied", AsText(ExtentsOf(a)),
           AsText(ExtentsOf(b)));
  if (a.rank() == 1)
    return squeeze(matmul(expand_dims(a, 0), b), b.rank() == 1 ? -1 : -2);
  if (b.rank() == 1) return squeeze(matmul(a, expand_dims(b, 1)), -1);
  const Symbols x = Promoted({a, b}, AtLeast::kNumbers);
  const DType dtype = x[0].dtype();
  // No kernel multiplies matrices of integers. The reshape keeps an inner
  // extent of 1 from broadcasting.
  if (!IsFloat(dtype)) {
    Symbols shape = ShapeOf(x[1]);
    shape.end()[-2] = a.extent(-1);
    return Converted(
        sum(expand_dims(x[0], -1) * expand_dims(reshape(x[1], shape), -3), -2),
        dtype);
  }
  return ApplyAs({dtype, ExtentsOfMatrices(a, b, ExtentsOf(a).end()[-2],
                                           ExtentsOf(b).back())},
                 "BatchMatMul", x);
}

Symbol dot(const Operand& a, const Operand& b) {
  const CallSite site(a, "dot");
  if (a.rank() == 0 || b.rank() == 0) return a * b;
  // Each row of a meets each matrix of b.
  if (b.rank() <= 2) return matmul(a, b);
  return squeeze(matmul(expand_dims(a, Iota(-b.rank(), -1)), b), -2);
}

Symbol outer(const Operand& a, const Operand& b) {
  const CallSite site(a, "outer");
  return expand_dims(ravel(a), 1) * ravel(b);
}

Symbol einsum(const std::string& subscripts, const Symbols& operands,
              Location where) {
  const CallSite site(where, "einsum");
  return Apply("Einsum", Promoted(operands, AtLeast::kFloats),
               {{"equation", subscripts}});
}

Symbol diagonal(const Operand& x, int64_t offset, int64_t axis1,
                int64_t axis2) {
  const CallSite site(x, "diagonal");
  EnforceMatrices(x);
  const Ints pair = NormalAxes({axis1, axis2}, x.rank());
  Ints order = Iota(0, x.rank());
  std::erase_if(order, [&](int64_t i) { return i == pair[0] || i == pair[1]; });
  order.insert(order.end(), pair.begin(), pair.end());
  Symbol a = transpose(x, order);
  if (offset > 0) a = a[{ellipsis, slice{offset}}];
  if (offset < 0) a = a[{ellipsis, slice{-offset}, slice{}}];
  if (IsFloat(x.dtype())) {
    ArrayType result = {Widened(a.dtype()), ExtentsOf(a)};
    const int64_t columns = result.extents.back();
    result.extents.pop_back();
    int64_t& n = result.extents.back();
    n = n == columns ? n : std::max(std::min(n, columns), kOpen);

    return ApplyAs(result, "MatrixDiagPart", {a});
  }
  const Symbol i = arange(minimum(a.extent(-1), a.extent(-2)));
  return a[{ellipsis, i, i}];
}

Symbol trace(const Operand& x, int64_t offset, int64_t axis1, int64_t axis2) {
  const CallSite site(x, "trace");
  return sum(diagonal(x, offset, axis1, axis2), -1);
}

Symbol diag(const Operand& x) {
  const CallSite site(x, "diag");
  if (x.rank() == 2) return diagonal(x);
  if (x.rank() != 1)
    Refuse("it takes a vector or a matrix, got {}", x.ToString());
  return where(eye(x.extent(0), {}, DType::kBool), x, ZeroOf(x));
}

Symbol tril(const Operand& x, int64_t k) {
  const CallSite site(x, "tril");
  return where(Offsets(x) <= k, x, ZeroOf(x));
}

Symbol triu(const Operand& x, int64_t k) {
  const CallSite site(x, "triu");
  return where(Offsets(x) >= k, x, ZeroOf(x));
}

Symbol cholesky(const Operand& a) {
  return OfMatrices("cholesky", "Cholesky", a);
}
Symbol inv(const Operand& a) { return OfMatrices("inv", "MatrixInverse", a); }
Symbol expm(const Operand& a) { return OfMatrices("expm", "MatrixExp", a); }

Symbol det(const Operand& a) {
  const CallSite site(a, "det");
  if (!IsComplex(a.dtype())) return OfMatrices("det", "Det", a);
  const auto [phase, logarithm] = slogdet(a);
  return phase * exp(logarithm);
}

std::array<Symbol, 2> slogdet(const Operand& a) {
  return Factors<2>("slogdet", "SLogDet", a);
}
std::array<Symbol, 2> eigh(const Operand& a) {
  return Factors<2>("eigh", "Eigh", a);
}
std::array<Symbol, 2> qr(const Operand& a) { return Factors<2>("qr", "QR", a); }

std::array<Symbol, 3> svd(const Operand& a, bool full_matrices) {
  const CallSite site(a, "svd");
  EnforceMatrices(a);
  if (full_matrices && ExtentsOf(a).back() != ExtentsOf(a).end()[-2])
    Refuse(
        "only the thin factors of {} can be had, so set full_matrices to false",
        a.ToString());
  return Factors<3>("svd", "SVD", a);
}

Symbol solve(const Operand& a, const Operand& b) {
  return Solved("solve", "MatrixSolve", a, b);
}
Symbol solve_triangular(const Operand& a, const Operand& b, bool lower) {
  return Solved("solve_triangular", "TriangularSolve", a, b,
                {{"lower", lower}});
}
Symbol cholesky_solve(const Operand& l, const Operand& b) {
  return Solved("cholesky_solve", "CholeskySolve", l, b);
}
Symbol least_squares(const Operand& a, const Operand& b) {
  return Solved("least_squares", "LeastSquares", a, b);
}

}  // namespace doppio::math
