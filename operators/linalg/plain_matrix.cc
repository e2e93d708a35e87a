#include "doppio/operators/linalg/plain_matrix.h"

#include <cmath>
#include <utility>

namespace doppio::linalg {

PlainMatrix::PlainMatrix(const AnyIn& batch, int64_t index)
    : PlainMatrix(batch.dim(-2), batch.dim(-1)) {
  const int64_t size = rows_ * cols_;
  CastElements(batch.dtype(),
               static_cast<const char*>(batch.raw()) +
                   index * size * SizeOf(batch.dtype()),
               DType::kComplex128, entries_.data(), size);
}

PlainMatrix PlainMatrix::Identity(int64_t n) {
  PlainMatrix identity(n, n);
  for (int64_t i = 0; i < n; ++i) identity(i, i) = 1;
  return identity;
}

PlainMatrix PlainMatrix::operator*(const PlainMatrix& other) const {
  PlainMatrix product(rows_, other.cols_);
  for (int64_t i = 0; i < rows_; ++i) {
    for (int64_t k = 0; k < cols_; ++k) {
      for (int64_t j = 0; j < other.cols_; ++j) {
        product(i, j) += (*this)(i, k) * other(k, j);
      }
    }
  }
  return product;
}

PlainMatrix PlainMatrix::Plus(const PlainMatrix& other, double factor) const {
  PlainMatrix sum = *this;
  for (size_t e = 0; e < entries_.size(); ++e) {
    sum.entries_[e] += factor * other.entries_[e];
  }
  return sum;
}

PlainMatrix PlainMatrix::Adjoint() const {
  PlainMatrix adjoint(cols_, rows_);
  for (int64_t i = 0; i < rows_; ++i) {
    for (int64_t j = 0; j < cols_; ++j)
      adjoint(j, i) = std::conj((*this)(i, j));
  }
  return adjoint;
}

PlainMatrix PlainMatrix::Triangle(bool lower) const {
  PlainMatrix triangle = *this;
  for (int64_t i = 0; i < rows_; ++i) {
    for (int64_t j = 0; j < cols_; ++j) {
      if (lower ? j > i : j < i) triangle(i, j) = 0;
    }
  }
  return triangle;
}

PlainMatrix PlainMatrix::Hermitian() const {
  PlainMatrix a = *this;
  for (int64_t i = 0; i < rows_; ++i) {
    for (int64_t j = 0; j < i; ++j) a(j, i) = std::conj(a(i, j));
    a(i, i) = a(i, i).real();
  }
  return a;
}

PlainMatrix PlainMatrix::Solve(PlainMatrix b) const {
  PlainMatrix a = *this;
  for (int64_t k = 0; k < rows_; ++k) {
    int64_t pivot = k;
    for (int64_t i = k; i < rows_; ++i) {
      if (std::norm(a(i, k)) > std::norm(a(pivot, k))) pivot = i;
    }
    for (PlainMatrix* m : {&b, &a}) {
      for (int64_t j = 0; j < m->cols_; ++j)
        std::swap((*m)(k, j), (*m)(pivot, j));
    }
    for (int64_t i = k + 1; i < rows_; ++i) {
      const Complex128 factor = a(i, k) / a(k, k);
      if (factor == 0.0) continue;
      for (int64_t j = k; j < cols_; ++j) a(i, j) -= factor * a(k, j);
      for (int64_t j = 0; j < b.cols_; ++j) b(i, j) -= factor * b(k, j);
    }
  }
  for (int64_t i = rows_ - 1; i >= 0; --i) {
    for (int64_t k = i + 1; k < rows_; ++k) {
      if (a(i, k) == 0.0) continue;
      for (int64_t j = 0; j < b.cols_; ++j) b(i, j) -= a(i, k) * b(k, j);
    }
    for (int64_t j = 0; j < b.cols_; ++j) b(i, j) /= a(i, i);
  }
  return b;
}

int32_t PlainMatrix::Factor() {
  PlainMatrix& a = *this = Triangle(true);
  for (int64_t k = 0; k < rows_; ++k) {
    const double pivot = a(k, k).real();
    if (!(pivot > 0 && std::isfinite(pivot))) {
      entries_.assign(entries_.size(), {NAN, NAN});
      return k + 1;
    }
    a(k, k) = std::sqrt(pivot);
    for (int64_t i = k + 1; i < rows_; ++i) {
      a(i, k) /= a(k, k).real();
      for (int64_t j = k + 1; j <= i; ++j)
        a(i, j) -= a(i, k) * std::conj(a(j, k));
    }
  }
  return 0;
}

Complex128 PlainMatrix::Unphase(int64_t column, int64_t rows) const {
  Complex128 largest = 0;
  for (int64_t i = 0; i < rows; ++i) {
    if (std::norm((*this)(i, column)) > std::norm(largest)) {
      largest = (*this)(i, column);
    }
  }
  return std::conj(largest) / std::abs(largest);
}

// Jacobi's method: each rotation clears one pair of entries.
PlainMatrix PlainMatrix::Diagonalize() {
  constexpr int kSweeps = 20;
  PlainMatrix &a = *this, v = Identity(rows_);
  const auto rotate = [](Complex128& x, Complex128& y, double c, Complex128 s) {
    x = c * x - std::conj(s) * std::exchange(y, s * x + c * y);
  };
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
    for (int64_t q = 0; q < rows_; ++q) {
      for (int64_t p = 0; p < q; ++p) {
        const double size = std::abs(a(p, q));
        if (size < 1e-30) continue;
        const double angle =
            std::atan(2 * size / (a(q, q) - a(p, p)).real()) / 2;
        const double c = std::cos(angle);
        const Complex128 s = std::sin(angle) * a(p, q) / size;
        for (int64_t k = 0; k < rows_; ++k) {
          rotate(a(k, p), a(k, q), c, s);
          rotate(v(k, p), v(k, q), c, s);
        }
        for (int64_t k = 0; k < rows_; ++k)
          rotate(a(p, k), a(q, k), c, std::conj(s));
        a(p, q) = a(q, p) = 0;
      }
    }
  }
  for (int64_t p = 0; p < rows_; ++p) {
    for (int64_t q = p + 1; q < rows_; ++q) {
      if (a(p, p).real() <= a(q, q).real()) continue;
      std::swap(a(p, p), a(q, q));
      for (int64_t k = 0; k < rows_; ++k) std::swap(v(k, p), v(k, q));
    }
    const Complex128 factor = v.Unphase(p, rows_);
    for (int64_t k = 0; k < rows_; ++k) v(k, p) *= factor;
  }
  return v;
}

Tensor MapPairs(
    const AnyIn& a, const AnyIn& b, const Shape& each,
    const std::function<PlainMatrix(const PlainMatrix&, const PlainMatrix&)>&
        function) {
  const Shape batch = Broadcast(a.shape().First(-2), b.shape().First(-2));
  const auto operand = [&](const AnyIn& x, int64_t index) {
    const Shape own = x.shape().First(-2);
    int64_t source = 0;
    for (int axis = -own.rank(); axis < 0; ++axis) {
      const int64_t after = batch.From(axis).size() / batch[axis];
      source = source * own[axis] + index / after % own[axis];
    }
    return PlainMatrix(x, source);
  };
  Tensor x;
  const Result<Complex128> result(&x);
  result.Resize(batch.Concat(each));
  for (int64_t i = 0; i < batch.size(); ++i) {
    function(operand(a, i), operand(b, i)).Store(result, i);
  }
  return x;
}

Tensor SolveEach(const AnyIn& a, const AnyIn& b,
                 const std::function<PlainMatrix(const PlainMatrix&)>& form) {
  return MapPairs(a, b, b.shape().From(-2),
                  [&](const PlainMatrix& matrix, const PlainMatrix& sides) {
                    return form(matrix).Solve(sides);
                  });
}

}  // namespace doppio::linalg
