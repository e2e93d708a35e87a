// Cuts a product into blocks for the threads, the caches and the registers.

#include "doppio/operators/kernels/gemm.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/cpu/targets.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/gemm.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/gemm_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::gemm {
namespace {

template <class T>
struct Tile {
  Operands<T> in;
  Result<T> out;
  int last_lanes;  // How much of the last vector exists.
  bool padded;     // Whether all of B's last vector may be read nonetheless.
};

template <class T, int kRows, int kVectors>
void OuterTile(const Tile<T>& tile) {
  const FirstLanes<T> last(kLanes<T> == 1 ? 1 : tile.last_lanes);
  Vector<T> sums[kRows][kVectors];
  SetZero<T>(sums);
  if (kLanes<T> == 1 || tile.padded) {
    Accumulate(tile.in, sums);
  } else {
    Accumulate(tile.in, sums, last);
  }
  StoreTile(sums, last, tile.out);
}

// Leaves the sums at totals[i * kCols + j].
template <class T, int kRows, int kCols>
void DotTile(const Operands<T>& in, T* totals) {
  Vector<T> sums[kRows][kCols];
  SetZero<T>(sums);
  const T* a = in.a;
  const T* b = in.b;
  int64_t left = in.depth;
  for (; left >= kLanes<T>; left -= kLanes<T>, a += kLanes<T>, b += kLanes<T>) {
    AddLaneProducts(a, in.a_row, b, in.b_stride, AllLanes<T>(), sums);
  }
  if (kLanes<T> > 1 && left > 0) {
    AddLaneProducts(a, in.a_row, b, in.b_stride, FirstLanes<T>(left), sums);
  }
  Vector<T> flat[kRows * kCols];
  DOPPIO_UNROLL
  for (int e = 0; e < kRows * kCols; ++e) flat[e] = sums[e / kCols][e % kCols];
  SumLanes(flat, totals);
}

// Tables of the tiles, at [(vectors - 1) * kMostRows + rows - 1].
constexpr int kMostRows = TileRows(1);
template <class T, int... kAt>
constexpr auto OuterTiles(std::integer_sequence<int, kAt...>) {
  return std::array{
      &OuterTile<T,
                 std::min(kAt % kMostRows + 1, TileRows(kAt / kMostRows + 1)),
                 kAt / kMostRows + 1>...};
}
template <class T, int... kAt>
constexpr auto DotTiles(std::integer_sequence<int, kAt...>) {
  return std::array{
      &DotTile<T, std::min(kAt % kMostRows + 1, TileRows(kAt / kMostRows + 1)),
               kAt / kMostRows + 1>...};
}
using TileIndices = std::make_integer_sequence<int, kMostRows * kTileVectors>;
template <class T>
constexpr auto kOuterTiles = OuterTiles<T>(TileIndices());
template <class T>
constexpr auto kDotTiles = DotTiles<T>(TileIndices());

// Relu is applied in registers; these follow while C is still in the cache.
template <class T>
void ApplySlowActivation(Activation activation, const Matrix<T>& c) {
  if (activation == Activation::kNone || activation == Activation::kRelu) {
    return;
  }
  for (int64_t i = 0; i < c.rows; ++i) {
    for (int64_t j = 0; j < c.cols; ++j) {
      T& x = c(i, j);
      x = activation == Activation::kTanh ? std::tanh(x)
                                          : 1 / (1 + std::exp(-x));
    }
  }
}

// B is cut into panels this many columns wide. Five vectors are better cut as
// three and two than as four and one.
template <class T>
int64_t PanelWidth(int64_t cols) {
  const int64_t vectors = CeilDiv(cols, kLanes<T>);
  const bool narrower = kTileVectors == 4 && (vectors == 5 || vectors == 9);
  return (kTileVectors - narrower) * kLanes<T>;
}

// Rough cycles for each row of A.
template <class T>
double OuterCost(int64_t depth, int64_t cols) {
  return 0.5 * CeilDiv(cols, kLanes<T>) * depth;
}
template <class T>
double DotCost(int64_t depth, int64_t cols) {
  return cols * (0.55 * CeilDiv(depth, kLanes<T>) + 2.5);
}
// And for transposing B.
template <class T>
double TransposeCost(int64_t depth, int64_t cols) {
  return 50 + 5.0 * CeilDiv(cols, kLanes<T>) * RoundUp(depth, kLanes<T>);
}

// A narrow B is packed as columns, for dot tiles; any other as panels.
template <class T>
bool PacksColumns(int64_t depth, int64_t cols) {
  return DotCost<T>(depth, cols) < OuterCost<T>(depth, cols);
}

// The part of C that one thread computes.
struct Part {
  int64_t row, row_end, col, col_end;
};

template <class T>
Result<T> ResultAt(const Product<T>& p, int64_t i, int64_t j) {
  return {p.c.data + i * p.c.row_stride + j,
          p.c.row_stride,
          p.alpha,
          p.beta,
          p.bias ? p.bias + j : nullptr,
          p.row_bias ? p.row_bias + i : nullptr,
          p.activation == Activation::kRelu};
}

// A's rows and B's columns are contiguous.
template <class T>
void MultiplyByDots(const Product<T>& p, const T* b, int64_t b_col,
                    const Part& part) {
  constexpr int64_t kBlockBytes = 256 << 10;
  const int64_t depth = p.a.cols;
  const int64_t height = TileRows(kTileVectors);
  const int64_t block_rows =
      std::max<int64_t>(1, kBlockBytes / (depth * sizeof(T) * height + 1)) *
      height;
  for (int64_t top = part.row; top < part.row_end; top += block_rows) {
    const int64_t bottom = std::min(top + block_rows, part.row_end);
    for (int64_t j = part.col; j < part.col_end; j += kTileVectors) {
      const int64_t cols = std::min<int64_t>(kTileVectors, part.col_end - j);
      for (int64_t i = top; i < bottom; i += height) {
        const int64_t rows = std::min(height, bottom - i);
        T totals[kRegisters + kLanes<T>];
        kDotTiles<T>[(cols - 1) * kMostRows + rows - 1](
            {p.a.data + i * p.a.row_stride, p.a.row_stride, 1, b + j * b_col,
             b_col, depth},
            totals);
        const Result<T> out = ResultAt(p, i, j);
        for (int64_t r = 0; r < rows; ++r) {
          for (int64_t c = 0; c < cols; ++c) {
            T& to = out.c[r * out.c_row + c];
            T x = out.alpha * totals[r * cols + c];
            if (out.beta != 0) x += out.beta * to;
            if (out.bias) x += out.bias[c];
            if (out.row_bias) x += out.row_bias[r];
            to = out.relu && x < 0 ? 0 : x;
          }
        }
      }
    }
    ApplySlowActivation(p.activation, Block(p.c, top, part.col, bottom - top,
                                            part.col_end - part.col));
  }
}

// Runs down one panel. `tile` is set for its first row.
template <class T>
HWY_INLINE void MultiplyPanel(Tile<T>& tile, int64_t rows, int64_t cols) {
  const int64_t vectors = CeilDiv(cols, kLanes<T>);
  const int64_t height = TileRows(vectors);
  tile.last_lanes = cols - (vectors - 1) * kLanes<T>;
  tile.padded |= tile.last_lanes == kLanes<T>;
  const auto* tiles = &kOuterTiles<T>[(vectors - 1) * kMostRows];
  while (rows > 0) {
    const int64_t now = rows <= height      ? rows
                        : rows < 2 * height ? (rows + 1) / 2
                                            : height;
    tiles[now - 1](tile);
    rows -= now;
    tile.in.a += now * tile.in.a_row;
    tile.out.c += now * tile.out.c_row;
    if (tile.out.row_bias) tile.out.row_bias += now;
  }
}

template <class T>
void MultiplyByPanels(const Product<T>& p, const Matrix<const T>& b,
                      const T* panels, const Part& part) {
  const int64_t depth = p.a.cols, width = PanelWidth<T>(b.cols);
  const int64_t rows = part.row_end - part.row;
  const int64_t block_depth =
      depth <= 512 ? depth : RoundUp(CeilDiv(depth, CeilDiv(depth, 512)), 16);
  const int64_t block_rows = 192, block_cols = 16 * width;
  const bool pack_b =
      !panels && (b.col_stride != 1 || (rows > 24 && depth * b.cols > 4096));
  const bool pack_a = p.a.col_stride != 1 && p.a.col_stride * depth > 8192 &&
                      part.col_end - part.col > width;
  const bool keep_b = rows > block_rows;
  const Scratch<T> b_block(pack_b * block_depth *
                           (keep_b ? block_cols : width));
  const Scratch<T> a_block(pack_a * block_rows * RoundUp(block_depth, 16));
  for (int64_t left = part.col; left < part.col_end; left += block_cols) {
    const int64_t right = std::min(left + block_cols, part.col_end);
    int64_t front = 0;
    do {
      const int64_t steps = std::min(block_depth, depth - front);
      const bool last = front + steps == depth;
      for (int64_t top = part.row; top < part.row_end; top += block_rows) {
        Matrix<const T> a = Block(
            p.a, top, front, std::min(block_rows, part.row_end - top), steps);
        if (pack_a) {
          PackRows(a, a_block.data(), RoundUp(steps, 16));
          a = {a_block.data(), a.rows, steps, RoundUp(steps, 16), 1};
        }
        for (int64_t j = left; j < right; j += width) {
          const int64_t cols = std::min(width, right - j);
          const int64_t stride = RoundUp(cols, kLanes<T>);
          Tile<T> tile{
              {a.data, a.row_stride, a.col_stride, nullptr, stride, steps},
              ResultAt(p, top, j),
              0,
              true};
          if (panels) {
            tile.in.b = panels + j * depth + front * stride;
          } else if (pack_b) {
            T* panel = b_block.data() + keep_b * (j - left) * steps;
            if (top == part.row) {
              PackRows(Block(b, front, j, steps, cols), panel, stride);
            }
            tile.in.b = panel;
          } else {
            tile.in.b = b.data + front * b.row_stride + j;
            tile.in.b_stride = b.row_stride;
            tile.padded = false;
          }
          if (front > 0) {
            tile.out.beta = 1;
            tile.out.bias = tile.out.row_bias = nullptr;
          }
          tile.out.relu &= last;
          MultiplyPanel(tile, a.rows, cols);
          if (last) {
            ApplySlowActivation(p.activation, Block(p.c, top, j, a.rows, cols));
          }
        }
      }
      front += steps;
    } while (front < depth);
  }
}

// Cuts C into a grid with a cell for each thread, such that the threads need
// not wait for each other and each reads as little as it can.
Part PartOf(const Team& team, int64_t rows, int64_t cols, int64_t width) {
  if (team.size == 1) return {0, rows, 0, cols};
  const int64_t panels = CeilDiv(cols, width);
  int across = 1;
  double least = INFINITY;
  for (int tried = 1; tried <= team.size; ++tried) {
    if (team.size % tried != 0) continue;
    const double m = CeilDiv(rows, team.size / tried);
    const double n = std::min(cols, CeilDiv(panels, tried) * width);
    const double cost = m * n + 8 * m + 16 * n;
    if (cost < least) least = cost, across = tried;
  }
  const Team down{team.thread / across, team.size / across};
  const Team along{team.thread % across, across};
  return {down.Begin(rows), down.End(rows), along.Begin(panels) * width,
          std::min(cols, along.End(panels) * width)};
}

template <class T>
Product<T> Transposed(const Product<T>& p) {
  return {p.b.t(), p.a.t(),    p.c.t(),      p.alpha,
          p.beta,  p.row_bias, p.activation, p.bias};
}

template <class T>
void Multiply(const Context& ctx, const Product<T>& p) {
  const int64_t rows = p.c.rows, cols = p.c.cols, depth = p.a.cols;
  if (rows == 0 || cols == 0) return;
  if (p.c.col_stride != 1) return Multiply(ctx, Transposed(p));
  Matrix<const T> b = p.b;
  const T* panels = p.packed_b;
  if (panels && PacksColumns<T>(depth, cols)) {
    b = {panels, depth, cols, 1, RoundUp(depth, kLanes<T>)};
    panels = nullptr;
  }
  const double transpose = TransposeCost<T>(depth, cols);
  const double outer =
      rows * OuterCost<T>(depth, cols) + (b.col_stride != 1) * transpose;
  const double dot =
      rows * DotCost<T>(depth, cols) + (b.row_stride != 1) * transpose;
  const bool by_dots = !panels && p.a.col_stride == 1 && dot < outer;
  const double nanoseconds =
      0.35 * (by_dots ? dot : outer) + 0.02 * sizeof(T) * cols * (depth + rows);
  ParallelTeam(ctx, nanoseconds, [&](const Team& team) {
    const Part part =
        PartOf(team, rows, cols, by_dots ? 16 : PanelWidth<T>(cols));
    if (part.row >= part.row_end || part.col >= part.col_end) return;
    if (!by_dots) return MultiplyByPanels(p, b, panels, part);
    if (b.row_stride == 1) return MultiplyByDots(p, b.data, b.col_stride, part);
    const int64_t stride = RoundUp(depth, kLanes<T>);
    const Scratch<T> columns(cols * stride);
    PackRows(b.t(), columns.data(), stride);
    MultiplyByDots(p, columns.data(), stride, part);
  });
}

template <class T>
int64_t SizeOfPacked(int64_t rows, int64_t cols) {
  return PacksColumns<T>(rows, cols) ? RoundUp(rows, kLanes<T>) * cols
                                     : rows * RoundUp(cols, kLanes<T>);
}

template <class T>
void PackWhole(const Context& ctx, const Matrix<const T>& b, T* packed) {
  if (PacksColumns<T>(b.rows, b.cols)) {
    return PackRows(b.t(), packed, RoundUp(b.rows, kLanes<T>));
  }
  const int64_t width = PanelWidth<T>(b.cols);
  ParallelFor(ctx, CeilDiv(b.cols, width), 0.3 * width * b.rows,
              [&](int64_t begin, int64_t end) {
                for (int64_t j = begin * width; j < end * width; j += width) {
                  const int64_t cols = std::min(width, b.cols - j);
                  PackRows(Block(b, 0, j, b.rows, cols), packed + j * b.rows,
                           RoundUp(cols, kLanes<T>));
                }
              });
}

}  // namespace
}  // namespace doppio::kernels::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

template <class T>
void Gemm(const Context& ctx, const Product<T>& product) {
  DOPPIO_DISPATCH(ctx, gemm::Multiply<T>)(ctx, product);
}

template <class T>
int64_t PackedSize(const Context& ctx, int64_t rows, int64_t cols) {
  return DOPPIO_FOR_DEVICE(ctx, gemm::SizeOfPacked<T>)(rows, cols);
}

template <class T>
void Pack(const Context& ctx, const Matrix<const T>& b, T* packed) {
  DOPPIO_DISPATCH(ctx, gemm::PackWhole<T>)(ctx, b, packed);
}

template void Gemm(const Context&, const Product<float>&);
template void Gemm(const Context&, const Product<double>&);
template int64_t PackedSize<float>(const Context&, int64_t, int64_t);
template int64_t PackedSize<double>(const Context&, int64_t, int64_t);
template void Pack(const Context&, const Matrix<const float>&, float*);
template void Pack(const Context&, const Matrix<const double>&, double*);

}  // namespace doppio::kernels
#endif
