#include "doppio/operators/kernels/step_product.h"

#include <algorithm>

#include "doppio/core/parallel.h"
#include "doppio/operators/kernels/cpu/targets.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/step_product.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/gemm_panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::gemm {
namespace {

template <class T>
constexpr int64_t kStepPanel = kTileVectors * kLanes<T>;
// So much of a panel stays in the cache while the rows of A pass it.
constexpr int64_t kStepDepth = 256;

// Deals the memory to fetch out among the tiles.
template <class T>
class Fetcher {
 public:
  Fetcher(std::span<const std::span<const T>> ranges, int64_t tiles)
      : ranges_(ranges) {
    if (ranges.empty()) return;
    for (const std::span<const T> range : ranges) piece_ += range.size();
    // The last piece of each range may be short.
    piece_ = CeilDiv(piece_, std::max<int64_t>(tiles - std::ssize(ranges), 1));
  }

  HWY_INLINE void Give(Tile<T>& tile) {
    tile.ahead = nullptr;
    while (left_.empty()) {
      if (ranges_.empty()) return;
      left_ = ranges_.front();
      ranges_ = ranges_.subspan(1);
    }
    const int64_t count = std::min<int64_t>(piece_, left_.size());
    tile.ahead = left_.data();
    tile.ahead_step = std::min<int64_t>(
        CeilDiv(count * sizeof(T), std::max<int64_t>(tile.in.depth, 1)), 64);
    left_ = left_.subspan(count);
  }

 private:
  std::span<const std::span<const T>> ranges_;
  std::span<const T> left_;
  int64_t piece_ = 0;
};

// The rows from `top` to `bottom` of the panel at column j, over so many steps
// of the depth from `front` on.
template <class T>
HWY_INLINE void AddPanel(const StepProduct<T>& p, int64_t top, int64_t bottom,
                         int64_t j, int64_t front, int64_t steps,
                         Fetcher<T>& fetcher) {
  const int64_t cols = std::min(kStepPanel<T>, p.c.cols - j);
  const int64_t vectors = CeilDiv(cols, kLanes<T>);
  const int64_t stride = p.packed ? vectors * kLanes<T> : p.b.row_stride;
  const T* const panel = p.b.data + (p.packed ? j * p.b.rows : j);
  const int last_lanes = cols - (vectors - 1) * kLanes<T>;
  const bool first = front == 0;
  Tile<T> tile{
      {p.a.data + top * p.a.row_stride + front * p.a.col_stride, p.a.row_stride,
       p.a.col_stride, panel + front * stride, stride, steps},
      {&p.c(top, j), p.c.row_stride, 1, first ? p.beta : 1,
       first && p.bias ? p.bias + j : nullptr, nullptr, false},
      last_lanes,
      p.packed || last_lanes == kLanes<T>};
  tile.cold_c = first && !StaysCached<T>(p.c.rows * p.c.cols);
  const int64_t height =
      vectors == kTileVectors ? TileRows(kTileVectors) : kMostRows;
  for (int64_t left = bottom - top; left > 0;) {
    const int64_t now = NextHeight(left, height);
    if (tile.padded) fetcher.Give(tile);
    kOuterTiles<T>[(vectors - 1) * kMostRows + now - 1](tile);
    left -= now;
    tile.in.a += now * tile.in.a_row;
    tile.out.c += now * tile.out.c_row;
  }
}

// The piece of a packed B that follows so many rows of the panel at column j.
template <class T>
std::span<const T> PieceAfter(const Matrix<const T>& b, int64_t j,
                              int64_t rows) {
  const int64_t size = b.rows * RoundUp(b.cols, kLanes<T>);
  const int64_t begin = std::min(size, j * b.rows + rows * kStepPanel<T>);
  return {b.data + begin,
          b.data + std::min(size, begin + kStepDepth * kStepPanel<T>)};
}

// `part` counts its columns in panels.
template <class T>
void MultiplyStepPart(const StepProduct<T>& p, const Part& part) {
  const int64_t depth = p.a.cols, panels = part.col_end - part.col;
  const int64_t row_tiles =
      CeilDiv(part.row_end - part.row, TileRows(kTileVectors));
  Fetcher<T> fetcher(p.fetch, row_tiles * panels * CeilDiv(depth, kStepDepth));
  // Weights beyond the cache are the more urgent thing to fetch.
  const bool cold = p.packed && !StaysCached<T>(depth * panels * kStepPanel<T>);
  const bool backwards = p.backwards && !cold;
  for (int64_t top = part.row; top < part.row_end; top += kBlockRows) {
    const int64_t bottom = std::min(top + kBlockRows, part.row_end);
    for (int64_t k = 0; k < panels; ++k) {
      const int64_t j =
          (backwards ? part.col_end - 1 - k : part.col + k) * kStepPanel<T>;
      int64_t front = 0;
      do {
        const int64_t steps = std::min(kStepDepth, depth - front);
        if (cold) {
          const std::span<const T> next[] = {PieceAfter(p.b, j, front + steps)};
          Fetcher<T> of_weights(next, row_tiles + 1);
          AddPanel(p, top, bottom, j, front, steps, of_weights);
        } else {
          AddPanel(p, top, bottom, j, front, steps, fetcher);
        }
        front += steps;
      } while (front < depth);
    }
  }
}

template <class T>
void ShareStep(const Context& ctx, const StepProduct<T>& p) {
  const int64_t rows = p.c.rows, panels = CeilDiv(p.c.cols, kStepPanel<T>);
  // Each row takes half a cycle for a vector of B, and fetching that takes two.
  const double nanoseconds =
      (rows + 4) * p.a.cols * CeilDiv(p.c.cols, kLanes<T>) / 6.0;
  ParallelTeam(ctx, nanoseconds, [&](const Team& team) {
    if (team.size == 1) return MultiplyStepPart(p, {0, rows, 0, panels});
    MultiplyStepPart(p,
                     panels % team.size == 0 || panels > rows / 4
                         ? Part{0, rows, team.Begin(panels), team.End(panels)}
                         : Part{team.Begin(rows), team.End(rows), 0, panels});
  });
}

template <class T>
void PackStepPanels(const Context& ctx, const Matrix<const T>& b, T* packed) {
  PackInPanels(ctx, b, kStepPanel<T>, 0.1, packed);
}

}  // namespace
}  // namespace doppio::kernels::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

template <class T>
void MultiplyStep(const Context& ctx, const StepProduct<T>& product) {
  DOPPIO_DISPATCH(ctx, gemm::ShareStep<T>)(ctx, product);
}

template <class T>
void PackPanels(const Context& ctx, const Matrix<const T>& b, T* packed) {
  DOPPIO_DISPATCH(ctx, gemm::PackStepPanels<T>)(ctx, b, packed);
}

template void MultiplyStep(const Context&, const StepProduct<float>&);
template void MultiplyStep(const Context&, const StepProduct<double>&);
template void PackPanels(const Context&, const Matrix<const float>&, float*);
template void PackPanels(const Context&, const Matrix<const double>&, double*);

}  // namespace doppio::kernels
#endif
