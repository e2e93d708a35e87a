// What is known of a symbol before any run.

#ifndef DOPPIO_WORKSPACE_MATH_ARRAY_TYPE_H_
#define DOPPIO_WORKSPACE_MATH_ARRAY_TYPE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "doppio/workspace/math/symbol.h"

namespace doppio::math {

using Ints = std::vector<int64_t>;

// Any negative extent is open. Those below kOpen are labels, and two axes with
// one label have one extent in each run.
struct ArrayType {
  int rank() const { return static_cast<int>(extents.size()); }
  bool has_open_extents() const;
  std::string ToString() const;  // "float32 [?, 3]"

  DType dtype = DType::kFloat32;
  Ints extents = {};
  // Whether it stands for a plain number, whose type gives way to an array's.
  bool is_weak = false;
  // Of an integer that is an open extent: that one's label.
  int64_t label = 0;
};
using ArrayTypes = std::vector<ArrayType>;

ArrayType ToArrayType(const TensorType& type);
// Gives each extent that is kOpen a label of its own.
void LabelOpenExtents(Ints& extents);
// "[?, 3]"
std::string AsText(Ints extents);

// Whether they may be equal in a run.
inline bool MayMatch(int64_t a, int64_t b) { return a == b || a < 0 || b < 0; }
bool MayMatch(const Ints& a, const Ints& b);

// These throw, with the call site. The first two are NumPy's rules.
Ints Broadcast(const Ints& a, const Ints& b);
DType Promote(DType a, DType b);
// In [0, rank).
int64_t NormalAxis(int64_t axis, int rank);

// begin, begin + 1, ..., end - 1.
Ints Iota(int64_t begin, int64_t end);

}  // namespace doppio::math

#endif  // DOPPIO_WORKSPACE_MATH_ARRAY_TYPE_H_
