#include "doppio/workspace/compile/affine.h"

#include <algorithm>
#include <cstdlib>

namespace doppio::codegen {

Affine Affine::Of(int axis) {
  Affine counter;
  counter.strides[axis] = 1;
  return counter;
}

int64_t Affine::stride(int axis) const {
  const auto found = strides.find(axis);
  return found == strides.end() ? 0 : found->second;
}

std::vector<int> Affine::axes() const {
  std::vector<int> sorted;
  for (const auto& [axis, own] : strides) {
    auto place = sorted.begin();
    while (place != sorted.end() && std::abs(stride(*place)) >= std::abs(own))
      ++place;
    sorted.insert(place, axis);
  }
  return sorted;
}

Affine Affine::With(const Substitution& substitution) const {
  Affine result = offset;
  for (const auto& [axis, stride] : strides) {
    const auto found = substitution.find(axis);
    result = result +
             (found == substitution.end() ? Of(axis) : found->second) * stride;
  }
  return result;
}

Affine operator+(Affine a, const Affine& b) {
  a.offset += b.offset;
  for (const auto& [axis, stride] : b.strides) {
    if ((a.strides[axis] += stride) == 0) a.strides.erase(axis);
  }
  return a;
}

Affine operator*(Affine a, int64_t factor) {
  if (factor == 0) return 0;
  a.offset *= factor;
  for (auto& [axis, stride] : a.strides) stride *= factor;
  return a;
}

Index Joined(Index a, const Index& b) {
  for (const Affine& coordinate : b) a.push_back(coordinate);
  return a;
}

std::vector<int> AxesOf(const Index& index) {
  std::vector<int> axes;
  for (const Affine& coordinate : index) {
    for (const int axis : coordinate.axes()) {
      if (std::ranges::count(axes, axis) == 0) axes.push_back(axis);
    }
  }
  return axes;
}

}  // namespace doppio::codegen
