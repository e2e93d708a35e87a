// Functions of symbols, with the names and the conventions of NumPy and SciPy.
// Operands broadcast, their types are promoted, and a negative axis counts from
// the end. docs/expressions.md lists where they differ.

#ifndef DOPPIO_WORKSPACE_MATH_FUNCTIONS_H_
#define DOPPIO_WORKSPACE_MATH_FUNCTIONS_H_

#include <array>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/workspace/math/symbol.h"

namespace doppio::math {

// One axis, several, or by default all.
struct Axes {
  Axes() = default;
  Axes(int64_t axis) : list(std::vector<int64_t>{axis}) {}
  Axes(std::initializer_list<int64_t> axes) : list(axes) {}
  Axes(std::vector<int64_t> axes) : list(std::move(axes)) {}

  std::optional<std::vector<int64_t>> list;
};

// Elementwise.

// clang-format off
#define DOPPIO_UNARY_FUNCTIONS(F)                                            \
  F(negative) F(abs) F(sign) F(floor) F(ceil) F(round) F(square)             \
  F(reciprocal) F(sqrt) F(cbrt) F(exp) F(expm1) F(log) F(log1p) F(log2)      \
  F(log10) F(sin) F(cos) F(tan) F(arcsin) F(arccos) F(arctan) F(sinh)        \
  F(cosh) F(tanh) F(erf) F(conj) F(real) F(imag) F(isnan) F(isinf)           \
  F(isfinite) F(logical_not) F(invert) F(relu) F(sigmoid) F(gelu) F(silu)    \
  F(softplus) F(stop_gradient)
#define DOPPIO_BINARY_FUNCTIONS(F)                                           \
  F(add) F(subtract) F(multiply) F(divide) F(floor_divide) F(remainder)      \
  F(power) F(maximum) F(minimum) F(arctan2) F(logaddexp) F(equal)            \
  F(not_equal) F(less) F(less_equal) F(greater) F(greater_equal)             \
  F(logical_and) F(logical_or) F(logical_xor) F(bitwise_and) F(bitwise_or)   \
  F(bitwise_xor)
// clang-format on

#define DOPPIO_DECLARE(NAME) DOPPIO_EXPORT Symbol NAME(const Operand& x);
DOPPIO_UNARY_FUNCTIONS(DOPPIO_DECLARE)
#undef DOPPIO_DECLARE
#define DOPPIO_DECLARE(NAME) \
  DOPPIO_EXPORT Symbol NAME(const Operand& a, const Operand& b);
DOPPIO_BINARY_FUNCTIONS(DOPPIO_DECLARE)
#undef DOPPIO_DECLARE

// * multiplies element by element, as in NumPy; matmul is the matrix product.
#define DOPPIO_OPERATOR(SIGN, NAME)                                 \
  inline Symbol operator SIGN(const Operand& a, const Operand& b) { \
    return NAME(a, b);                                              \
  }
DOPPIO_OPERATOR(+, add)
DOPPIO_OPERATOR(-, subtract)
DOPPIO_OPERATOR(*, multiply)
DOPPIO_OPERATOR(/, divide)
DOPPIO_OPERATOR(%, remainder)
DOPPIO_OPERATOR(==, equal)
DOPPIO_OPERATOR(!=, not_equal)
DOPPIO_OPERATOR(<, less)
DOPPIO_OPERATOR(<=, less_equal)
DOPPIO_OPERATOR(>, greater)
DOPPIO_OPERATOR(>=, greater_equal)
DOPPIO_OPERATOR(&, bitwise_and)
DOPPIO_OPERATOR(|, bitwise_or)
DOPPIO_OPERATOR(^, bitwise_xor)
#undef DOPPIO_OPERATOR
inline Symbol operator-(const Operand& x) { return negative(x); }
inline Symbol operator~(const Operand& x) { return invert(x); }
inline Symbol& operator+=(Symbol& a, const Operand& b) {
  return a = add({a, b.where}, b);
}
inline Symbol& operator-=(Symbol& a, const Operand& b) {
  return a = subtract({a, b.where}, b);
}
inline Symbol& operator*=(Symbol& a, const Operand& b) {
  return a = multiply({a, b.where}, b);
}
inline Symbol& operator/=(Symbol& a, const Operand& b) {
  return a = divide({a, b.where}, b);
}

DOPPIO_EXPORT Symbol where(const Operand& condition, const Operand& x,
                           const Operand& y);
// Either bound may be empty.
DOPPIO_EXPORT Symbol clip(const Operand& x, const Symbol& min,
                          const Symbol& max);
DOPPIO_EXPORT Symbol astype(const Operand& x, DType dtype);

// Along axes.

// clang-format off
#define DOPPIO_REDUCTIONS(F) \
  F(sum) F(mean) F(prod) F(max) F(min) F(all) F(any) F(logsumexp) F(norm)
// clang-format on
#define DOPPIO_DECLARE(NAME)                                         \
  DOPPIO_EXPORT Symbol NAME(const Operand& x, const Axes& axis = {}, \
                            bool keepdims = false);
DOPPIO_REDUCTIONS(DOPPIO_DECLARE)
#undef DOPPIO_DECLARE
DOPPIO_EXPORT Symbol var(const Operand& x, const Axes& axis = {},
                         bool keepdims = false, int64_t ddof = 0);
// With no axis these four work on the flattened array.
DOPPIO_EXPORT Symbol argmax(const Operand& x, std::optional<int64_t> axis = {},
                            bool keepdims = false);
DOPPIO_EXPORT Symbol argmin(const Operand& x, std::optional<int64_t> axis = {},
                            bool keepdims = false);
DOPPIO_EXPORT Symbol cumsum(const Operand& x, std::optional<int64_t> axis = {});
DOPPIO_EXPORT Symbol cumprod(const Operand& x,
                             std::optional<int64_t> axis = {});
DOPPIO_EXPORT Symbol sort(const Operand& x, int64_t axis = -1);
DOPPIO_EXPORT Symbol argsort(const Operand& x, int64_t axis = -1);
DOPPIO_EXPORT Symbol softmax(const Operand& x, int64_t axis = -1);
DOPPIO_EXPORT Symbol log_softmax(const Operand& x, int64_t axis = -1);
DOPPIO_EXPORT Symbol fft(const Operand& x, int64_t axis = -1);
DOPPIO_EXPORT Symbol ifft(const Operand& x, int64_t axis = -1);

// Shapes. An extent in a `shape` is an integer, which may be computed.

DOPPIO_EXPORT Symbol reshape(const Operand& x, const Symbols& shape);
DOPPIO_EXPORT Symbol ravel(const Operand& x);
DOPPIO_EXPORT Symbol transpose(const Operand& x, const Axes& axes = {});
DOPPIO_EXPORT Symbol swapaxes(const Operand& x, int64_t axis1, int64_t axis2);
DOPPIO_EXPORT Symbol moveaxis(const Operand& x, int64_t source,
                              int64_t destination);
DOPPIO_EXPORT Symbol expand_dims(const Operand& x, const Axes& axis);
DOPPIO_EXPORT Symbol squeeze(const Operand& x, const Axes& axis = {});
DOPPIO_EXPORT Symbol broadcast_to(const Operand& x, const Symbols& shape);
DOPPIO_EXPORT Symbol concatenate(const Symbols& arrays, int64_t axis = 0,
                                 Location where = Location::current());
DOPPIO_EXPORT Symbol stack(const Symbols& arrays, int64_t axis = 0,
                           Location where = Location::current());
// Into equal parts, or before each of these indices.
DOPPIO_EXPORT Symbols split(const Operand& x, int64_t sections,
                            int64_t axis = 0);
DOPPIO_EXPORT Symbols split_at(const Operand& x, const Symbols& indices,
                               int64_t axis = 0);
DOPPIO_EXPORT Symbol tile(const Operand& x, std::vector<int64_t> reps);
// `widths` has what comes before and after, for each axis or once for all.
// `mode` is "constant", "edge", "reflect" or "wrap".
DOPPIO_EXPORT Symbol pad(const Operand& x,
                         std::vector<std::array<int64_t, 2>> widths,
                         const std::string& mode = "constant",
                         const Symbol& constant_values = 0);

// Indexing.

DOPPIO_EXPORT Symbol getitem(const Symbol& x,
                             const std::vector<Index>& indices);
// A copy of x with `values` put in x[indices], or added there. Those for an
// index that repeats are all added.
DOPPIO_EXPORT Symbol set_at(const Operand& x, const std::vector<Index>& indices,
                            const Symbol& values);
DOPPIO_EXPORT Symbol add_at(const Operand& x, const std::vector<Index>& indices,
                            const Symbol& values);
DOPPIO_EXPORT Symbol take(const Operand& x, const Symbol& indices,
                          std::optional<int64_t> axis = {});
DOPPIO_EXPORT Symbol take_along_axis(const Operand& x, const Symbol& indices,
                                     int64_t axis = -1);
DOPPIO_EXPORT Symbol flip(const Operand& x, const Axes& axis = {});
DOPPIO_EXPORT Symbol roll(const Operand& x, const Symbol& shift,
                          std::optional<int64_t> axis = {});
DOPPIO_EXPORT Symbol diff(const Operand& x, int64_t n = 1, int64_t axis = -1);

// New arrays.

// A vector or a matrix of numbers, which may be symbols: asarray({{1, dt}, {0,
// 1}}).
DOPPIO_EXPORT Symbol asarray(std::initializer_list<Symbol> items,
                             Location where = Location::current());
DOPPIO_EXPORT Symbol
asarray(std::initializer_list<std::initializer_list<Symbol>> rows,
        Location where = Location::current());

DOPPIO_EXPORT Symbol arange(const Operand& start, const Symbol& stop = {},
                            const Symbol& step = 1);
DOPPIO_EXPORT Symbol linspace(const Operand& start, const Symbol& stop,
                              int64_t num = 50);
DOPPIO_EXPORT Symbol eye(const Operand& n, const Symbol& m = {},
                         DType dtype = DType::kFloat64);
DOPPIO_EXPORT Symbol full(const Symbols& shape, const Operand& fill_value);
DOPPIO_EXPORT Symbol zeros(const Symbols& shape, DType dtype = DType::kFloat64,
                           Location where = Location::current());
DOPPIO_EXPORT Symbol ones(const Symbols& shape, DType dtype = DType::kFloat64,
                          Location where = Location::current());
DOPPIO_EXPORT Symbol full_like(const Operand& x, const Operand& fill_value);
DOPPIO_EXPORT Symbol zeros_like(const Operand& x);
DOPPIO_EXPORT Symbol ones_like(const Operand& x);
// Random numbers, which each run draws anew: standard normal ones, uniform ones
// in [0, 1), and for each row a class, with the probabilities softmax(logits).
DOPPIO_EXPORT Symbol normal_like(const Operand& x);
DOPPIO_EXPORT Symbol uniform_like(const Operand& x);
DOPPIO_EXPORT Symbol categorical(const Operand& logits);

// Linear algebra. Axes before a matrix's two are a batch.

DOPPIO_EXPORT Symbol matmul(const Operand& a, const Operand& b);
// From left to right: matmul(F, P, F.T()).
template <class... More>
Symbol matmul(const Operand& a, const Operand& b, const Operand& c,
              const More&... more) {
  return matmul({matmul(a, b), a.where}, c, more...);
}
DOPPIO_EXPORT Symbol dot(const Operand& a, const Operand& b);
DOPPIO_EXPORT Symbol outer(const Operand& a, const Operand& b);
DOPPIO_EXPORT Symbol einsum(const std::string& subscripts,
                            const Symbols& operands,
                            Location where = Location::current());
DOPPIO_EXPORT Symbol diagonal(const Operand& x, int64_t offset = 0,
                              int64_t axis1 = 0, int64_t axis2 = 1);
DOPPIO_EXPORT Symbol trace(const Operand& x, int64_t offset = 0,
                           int64_t axis1 = 0, int64_t axis2 = 1);
DOPPIO_EXPORT Symbol diag(const Operand& x);
DOPPIO_EXPORT Symbol tril(const Operand& x, int64_t k = 0);
DOPPIO_EXPORT Symbol triu(const Operand& x, int64_t k = 0);
DOPPIO_EXPORT Symbol cholesky(const Operand& a);  // The lower factor.
DOPPIO_EXPORT Symbol inv(const Operand& a);
DOPPIO_EXPORT Symbol det(const Operand& a);
DOPPIO_EXPORT Symbol expm(const Operand& a);
DOPPIO_EXPORT std::array<Symbol, 2> slogdet(const Operand& a);
DOPPIO_EXPORT std::array<Symbol, 2> eigh(const Operand& a);
DOPPIO_EXPORT std::array<Symbol, 2> qr(const Operand& a);
// Only a square matrix may leave `full_matrices` true.
DOPPIO_EXPORT std::array<Symbol, 3> svd(const Operand& a,
                                        bool full_matrices = true);
// In these four, a `b` of one axis is a vector.
DOPPIO_EXPORT Symbol solve(const Operand& a, const Operand& b);
DOPPIO_EXPORT Symbol solve_triangular(const Operand& a, const Operand& b,
                                      bool lower = false);
// Solves L L^H x = b, for the factor that cholesky gives.
DOPPIO_EXPORT Symbol cholesky_solve(const Operand& l, const Operand& b);
DOPPIO_EXPORT Symbol least_squares(const Operand& a, const Operand& b);

// Neural nets.

DOPPIO_EXPORT Symbol one_hot(const Operand& labels, int64_t classes,
                             DType dtype = DType::kFloat32);
// The mean over the rows, with the classes on the last axis. The labels are a
// class for each row, or else probabilities shaped like the logits.
DOPPIO_EXPORT Symbol cross_entropy(const Operand& logits,
                                   const Operand& labels);
// The mean squared error. Unlike a difference, it does not broadcast.
DOPPIO_EXPORT Symbol mse(const Operand& predictions, const Operand& targets);
// It drops in every call. The layer Dropout does so only in training.
DOPPIO_EXPORT Symbol dropout(const Operand& x, double ratio);
// softmax(scale q k' + mask) v, of arrays [..., heads, positions, features]. A
// mask of bools is true where a key is seen. With `causal`, the queries are the
// last of the keys' positions, as a KV cache needs.
DOPPIO_EXPORT Symbol attention(const Operand& q, const Operand& k,
                               const Operand& v, const Symbol& mask = {},
                               bool causal = false,
                               std::optional<double> scale = {});

}  // namespace doppio::math

#endif  // DOPPIO_WORKSPACE_MATH_FUNCTIONS_H_
