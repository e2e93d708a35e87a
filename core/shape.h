#ifndef DOPPIO_CORE_SHAPE_H_
#define DOPPIO_CORE_SHAPE_H_

#include <fmt/core.h>

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

#include "doppio/core/export.h"

namespace doppio {

// The extents of a row-major tensor. Never allocates. Making one throws if an
// extent is negative, the rank is above kMaxRank or the size overflows.
class DOPPIO_EXPORT Shape {
 public:
  static constexpr int kMaxRank = 12;

  Shape() = default;  // A scalar.
  Shape(std::initializer_list<int64_t> dims);
  explicit Shape(std::span<const int64_t> dims);

  int rank() const { return rank_; }
  int64_t size() const { return size_; }
  // A negative axis counts from the end. Throws if there is no such axis.
  int64_t operator[](int64_t axis) const {
    return dims_[axis >= 0 && axis < rank_ ? axis : Axis(axis)];
  }
  const int64_t* begin() const { return dims_.data(); }
  const int64_t* end() const { return dims_.data() + rank_; }

  // `axis` in [0, rank), counting a negative one from the end. Throws.
  int Axis(int64_t axis) const;

  // The extents before `axis`, and those from it on. `axis` is in
  // [-rank, rank].
  Shape First(int64_t axis) const;
  Shape From(int64_t axis) const;

  // Copies with one change.
  [[nodiscard]] Shape Append(int64_t dim) const;
  [[nodiscard]] Shape Concat(const Shape& tail) const;
  [[nodiscard]] Shape With(int64_t axis, int64_t dim) const;
  [[nodiscard]] Shape Without(int64_t axis) const;

  bool operator==(const Shape&) const = default;

  std::string ToString() const;  // "[4, 3]"

 private:
  int Boundary(int64_t axis) const;

  int64_t size_ = 1;
  int rank_ = 0;
  std::array<int64_t, kMaxRank> dims_ = {};
};

// NumPy's rule. Throws if the shapes do not fit.
DOPPIO_EXPORT Shape Broadcast(const Shape& a, const Shape& b);

// Arithmetic on sizes that throws instead of overflowing.
DOPPIO_EXPORT int64_t CheckedAdd(int64_t a, int64_t b);
DOPPIO_EXPORT int64_t CheckedMul(int64_t a, int64_t b);

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

}  // namespace doppio

template <>
struct fmt::formatter<doppio::Shape> {
  constexpr auto parse(format_parse_context& ctx) { return ctx.begin(); }
  auto format(const doppio::Shape& shape, format_context& ctx) const {
    return fmt::format_to(ctx.out(), "{}", shape.ToString());
  }
};

#endif  // DOPPIO_CORE_SHAPE_H_
