// An index as a function of the loops around it.

#ifndef DOPPIO_WORKSPACE_COMPILE_AFFINE_H_
#define DOPPIO_WORKSPACE_COMPILE_AFFINE_H_

#include <compare>
#include <cstdint>
#include <map>
#include <vector>

namespace doppio::codegen {

struct Affine;
// From an axis to what takes its place.
using Substitution = std::map<int, Affine>;

// offset + the sum of stride * axis. An axis is a loop's counter, and is known
// by its number in a Program.
struct Affine {
  Affine(int64_t offset = 0) : offset(offset) {}  // NOLINT: numbers convert.
  static Affine Of(int axis);

  int64_t stride(int axis) const;  // 0 if it does not depend on that one.
  bool is_constant() const { return strides.empty(); }
  // From the largest stride to the smallest.
  std::vector<int> axes() const;
  Affine With(const Substitution& substitution) const;

  auto operator<=>(const Affine&) const = default;

  int64_t offset;
  std::map<int, int64_t> strides;  // None is 0.
};

Affine operator+(Affine a, const Affine& b);
Affine operator*(Affine a, int64_t factor);
inline Affine operator-(const Affine& a, const Affine& b) { return a + b * -1; }

// A position in a tensor.
using Index = std::vector<Affine>;

Index Joined(Index a, const Index& b);
// Those of each coordinate in turn.
std::vector<int> AxesOf(const Index& index);

}  // namespace doppio::codegen

#endif  // DOPPIO_WORKSPACE_COMPILE_AFFINE_H_
