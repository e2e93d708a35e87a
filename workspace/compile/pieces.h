#ifndef DOPPIO_WORKSPACE_COMPILE_PIECES_H_
#define DOPPIO_WORKSPACE_COMPILE_PIECES_H_

#include <cstdint>
#include <vector>

#include "doppio/workspace/compile/program.h"

namespace doppio::codegen {

// A run of elements that a loop takes in steps of `ways` vectors.
struct Piece {
  int64_t start, extent;
  int lanes, ways;
};

inline int MostLanes(DType dtype) {
  return kMostVectorBytes / static_cast<int>(SizeOf(dtype));
}

// Cuts `extent` into whole vectors, so that no access needs a mask: the widest
// `ways` at a time, then the rest of those, and then one of each narrower
// width.
inline std::vector<Piece> PiecesOf(int64_t extent, int most_lanes,
                                   int ways = 1) {
  std::vector<Piece> pieces;
  int64_t start = 0;
  const auto take = [&](int lanes, int64_t together) {
    const int64_t step = lanes * together;
    if (step == 0 || extent - start < step) return;
    pieces.push_back({start, (extent - start) / step * step, lanes,
                      static_cast<int>(together)});
    start += pieces.back().extent;
  };
  take(most_lanes, ways);
  for (int lanes = most_lanes; lanes > 0; lanes /= 2)
    take(lanes, (extent - start) / lanes);
  return pieces;
}

}  // namespace doppio::codegen

#endif  // DOPPIO_WORKSPACE_COMPILE_PIECES_H_
