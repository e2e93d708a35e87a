#include "doppio/core/shape.h"

#include <algorithm>

#include "doppio/core/error.h"

namespace doppio {
namespace {

std::string ExtentsAsText(std::span<const int64_t> dims) {
  std::string text = "[";
  for (const int64_t dim : dims) {
    if (text.size() > 1) text += ", ";
    text += std::to_string(dim);
  }
  return text + "]";
}

}  // namespace

Shape::Shape(std::initializer_list<int64_t> dims)
    : Shape(std::span(dims.begin(), dims.size())) {}

Shape::Shape(std::span<const int64_t> dims) {
  DOPPIO_ENFORCE(dims.size() <= kMaxRank,
                 "a tensor has at most {} axes, got {}", kMaxRank, dims.size());
  // Zeros are left out of the bound, so that no part of an empty shape
  // overflows either; the bound leaves room to count bytes.
  constexpr int64_t kMostElements = int64_t{1} << 58;
  int64_t bound = 1;
  for (const int64_t dim : dims) {
    DOPPIO_ENFORCE(dim >= 0, "shape {} has a negative extent",
                   ExtentsAsText(dims));
    DOPPIO_ENFORCE(
        !__builtin_mul_overflow(bound, std::max<int64_t>(dim, 1), &bound) &&
            bound <= kMostElements,
        "shape {} is too large", ExtentsAsText(dims));
    dims_[rank_++] = dim;
    size_ *= dim;
  }
}

int Shape::Axis(int64_t axis) const {
  DOPPIO_ENFORCE(-rank_ <= axis && axis < rank_, "shape {} has no axis {}",
                 *this, axis);
  return static_cast<int>(axis < 0 ? axis + rank_ : axis);
}

int Shape::Boundary(int64_t axis) const {
  return axis == rank_ ? rank_ : Axis(axis);
}

Shape Shape::First(int64_t axis) const {
  return Shape(std::span(begin(), begin() + Boundary(axis)));
}

Shape Shape::From(int64_t axis) const {
  return Shape(std::span(begin() + Boundary(axis), end()));
}

Shape Shape::Append(int64_t dim) const { return Concat({dim}); }

Shape Shape::Concat(const Shape& tail) const {
  std::array<int64_t, 2 * kMaxRank> dims;
  std::copy(tail.begin(), tail.end(), std::copy(begin(), end(), dims.begin()));
  return Shape(std::span(dims.data(), rank_ + tail.rank_));
}

Shape Shape::With(int64_t axis, int64_t dim) const {
  auto dims = dims_;
  dims[Axis(axis)] = dim;
  return Shape(std::span(dims.data(), rank_));
}

Shape Shape::Without(int64_t axis) const {
  return First(Axis(axis)).Concat(From(Axis(axis) + 1));
}

std::string Shape::ToString() const { return ExtentsAsText({begin(), end()}); }

Shape Broadcast(const Shape& a, const Shape& b) {
  const int rank = std::max(a.rank(), b.rank());
  std::array<int64_t, Shape::kMaxRank> dims;
  for (int back = 1; back <= rank; ++back) {
    const int64_t x = back <= a.rank() ? a[-back] : 1;
    const int64_t y = back <= b.rank() ? b[-back] : 1;
    DOPPIO_ENFORCE(x == y || x == 1 || y == 1,
                   "shapes {} and {} do not broadcast", a, b);
    dims[rank - back] = x == 1 ? y : x;
  }
  return Shape(std::span(dims.data(), rank));
}

int64_t CheckedAdd(int64_t a, int64_t b) {
  int64_t sum;
  DOPPIO_ENFORCE(!__builtin_add_overflow(a, b, &sum),
                 "the size {} + {} is too large", a, b);
  return sum;
}

int64_t CheckedMul(int64_t a, int64_t b) {
  int64_t product;
  DOPPIO_ENFORCE(!__builtin_mul_overflow(a, b, &product),
                 "the size {} * {} is too large", a, b);
  return product;
}

}  // namespace doppio
