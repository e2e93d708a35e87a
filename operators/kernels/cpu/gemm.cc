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
#include "doppio/operators/kernels/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::gemm {
namespace {

// A block of A and one of B share the second cache.
constexpr int64_t kBlockDepth = 512, kBlockRows = 192, kBlockPanels = 16;
// B is read where it lies if A has few rows, and then only so many of its rows
// at a time as the prefetchers can follow.
constexpr int64_t kFewRows = 24, kUnpackedDepth = 32;
// A transposed A is read where it lies if it spans no more elements than this.
constexpr int64_t kMostUnpackedSpan = 8192;
constexpr int64_t kFirstCacheBytes = 32 << 10;
constexpr double kCyclesPerNanosecond = 3;
constexpr int64_t kLeastParallelCycles =
    kLeastParallelNanoseconds * kCyclesPerNanosecond;

template <class T>
struct Tile {
  Operands<T> in;
  Result<T> out;
  int last_lanes;  // How much of the last vector exists.
  bool padded;     // Whether all of B's last vector may be read nonetheless.
  // Memory to fetch meanwhile, two cache lines at each step, or null.
  const T* ahead;
  int64_t ahead_step;
};

template <class T, int kRows, int kVectors>
void OuterTile(const Tile<T>& tile) {
  const FirstLanes<T> last(kLanes<T> == 1 ? 1 : tile.last_lanes);
  Vector<T> sums[kRows][kVectors];
  SetZero<T>(sums);
  if (kVectors == kTileVectors && kRows > 2 && tile.ahead) {
    const auto [a0, a_row, a_step, b0, b_step, depth] = tile.in;
    const T* a = a0;
    const T* b = b0;
    const T* ahead = tile.ahead;
    const int64_t ahead_step = tile.ahead_step;
    for (int64_t left = depth; left > 0; --left) {
      __builtin_prefetch(ahead, 0, 2);
      __builtin_prefetch(ahead + 64 / sizeof(T), 0, 2);
      AddOuterProduct(a, a_row, b, AllLanes<T>(), sums);
      a += a_step, b += b_step, ahead += ahead_step;
    }
  } else if (kLanes<T> == 1 || tile.padded) {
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
  const Tag<T> d;
  for (int64_t i = 0; i < c.rows; ++i) {
    for (int64_t j = 0; j < c.cols; j += kLanes<T>) {
      const FirstLanes<T> lanes(std::min<int64_t>(kLanes<T>, c.cols - j));
      const Vector<T> x = lanes.Load(&c(i, j));
      lanes.Store(activation == Activation::kTanh ? vmath::Tanh(d, x)
                                                  : vmath::Sigmoid(d, x),
                  &c(i, j));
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
int64_t OuterCost(int64_t depth, int64_t cols) {
  return CeilDiv(cols, kLanes<T>) * depth / 2;
}
template <class T>
int64_t DotCost(int64_t depth, int64_t cols) {
  return cols * (9 * CeilDiv(depth, kLanes<T>) + 48) / 16;
}
// And for transposing B.
template <class T>
int64_t TransposeCost(int64_t depth, int64_t cols) {
  return 50 + 5 * CeilDiv(cols, kLanes<T>) * RoundUp(depth, kLanes<T>);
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
      (part.row_end - part.row) * depth * int64_t{sizeof(T)} <= kBlockBytes
          ? part.row_end - part.row
          : CeilDiv(kBlockBytes, depth * sizeof(T) * height) * height;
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
  const int64_t height =
      vectors == kTileVectors ? TileRows(kTileVectors) : kMostRows;
  tile.last_lanes = cols - (vectors - 1) * kLanes<T>;
  tile.padded |= tile.last_lanes == kLanes<T>;
  const auto* tiles = &kOuterTiles<T>[(vectors - 1) * kMostRows];
  const T* const ahead = tile.padded ? tile.ahead : nullptr;
  const int64_t count = CeilDiv(rows, 6);
  for (int64_t t = 0; rows > 0; ++t) {
    const int64_t turn = t - std::max<int64_t>(0, count - 2);
    tile.ahead = ahead && turn >= 0 ? ahead + turn * 128 / sizeof(T) : nullptr;
    const int64_t now = NextHeight(rows, height);
    if (ahead) {
      for (int64_t i = 0; i < now; ++i) {
        for (int64_t j = 0; j < cols; j += 64 / sizeof(T)) {
          __builtin_prefetch(tile.out.c + i * tile.out.c_row + j, 1);
        }
      }
    }
    tiles[now - 1](tile);
    rows -= now;
    tile.in.a += now * tile.in.a_row;
    tile.out.c += now * tile.out.c_row;
    if (tile.out.row_bias) tile.out.row_bias += now;
  }
}

// A and B fit in the first cache, and B's rows are contiguous.
template <class T>
HWY_INLINE void MultiplySmall(const Product<T>& p, const Part& part) {
  const int64_t depth = p.a.cols, width = PanelWidth<T>(p.b.cols);
  const int64_t rows = part.row_end - part.row;
  for (int64_t j = part.col; j < part.col_end; j += width) {
    const int64_t cols = std::min(width, part.col_end - j);
    Tile<T> tile{
        {p.a.data + part.row * p.a.row_stride, p.a.row_stride, p.a.col_stride,
         p.packed_b ? p.packed_b + j * depth : p.b.data + j,
         p.packed_b ? RoundUp(cols, kLanes<T>) : p.b.row_stride, depth},
        ResultAt(p, part.row, j),
        0,
        p.packed_b != nullptr};
    MultiplyPanel(tile, rows, cols);
    ApplySlowActivation(p.activation, Block(p.c, part.row, j, rows, cols));
  }
}

template <class T>
void MultiplyByPanels(const Product<T>& p, const Part& part) {
  const Matrix<const T>& b = p.b;
  const T* const panels = p.packed_b;
  const int64_t depth = p.a.cols, width = PanelWidth<T>(b.cols);
  const int64_t rows = part.row_end - part.row;
  const bool pack_b = !panels && (b.col_stride != 1 || rows > kFewRows);
  const int64_t most_depth = panels || pack_b ? kBlockDepth : kUnpackedDepth;
  const int64_t block_depth =
      depth <= most_depth
          ? depth
          : RoundUp(CeilDiv(depth, CeilDiv(depth, most_depth)), 16);
  const int64_t block_rows = kBlockRows, block_cols = kBlockPanels * width;
  const bool pack_a = p.a.col_stride != 1 &&
                      p.a.col_stride * depth > kMostUnpackedSpan &&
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
            tile.ahead = tile.in.b + width * depth;
            tile.ahead_step = stride;
          } else if (pack_b) {
            T* panel = b_block.data() + keep_b * (j - left) * steps;
            if (top == part.row) {
              PackRows(Block(b, front, j, steps, cols), panel, stride);
            }
            tile.in.b = panel;
            if (top > part.row) {
              tile.ahead = panel + width * steps;
              tile.ahead_step = stride;
            } else if (b.col_stride == 1) {
              tile.ahead = &b(front, j + width);
              tile.ahead_step = b.row_stride;
            } else {
              tile.ahead = panel;
            }
          } else {
            tile.in.b = b.data + front * b.row_stride + j;
            tile.in.b_stride = b.row_stride;
            tile.padded = false;
            tile.ahead = tile.in.b + width;
            tile.ahead_step = b.row_stride;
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

// The way to compute a product. It depends on sizes and strides alone.
struct Plan {
  enum { kSmall, kPanels, kDots } method;
  int64_t cycles;
};

template <class T>
HWY_INLINE Plan PlanFor(const Product<T>& p) {
  const int64_t rows = p.c.rows, cols = p.c.cols, depth = p.a.cols;
  int64_t outer = rows * OuterCost<T>(depth, cols);
  int64_t dot = rows * DotCost<T>(depth, cols);
  const int64_t traffic = cols * (depth + rows) * int64_t{sizeof(T)} / 16;
  const bool small = (rows + cols) * depth * sizeof(T) <= kFirstCacheBytes;
  if (p.packed_b) {
    if (dot < outer) return {Plan::kDots, dot + traffic};
    return {small ? Plan::kSmall : Plan::kPanels, outer + traffic};
  }
  if (p.b.col_stride != 1) outer += TransposeCost<T>(depth, cols);
  if (p.b.row_stride != 1) dot += TransposeCost<T>(depth, cols);
  if (p.a.col_stride == 1 && dot < outer) return {Plan::kDots, dot + traffic};
  return {small && p.b.col_stride == 1 ? Plan::kSmall : Plan::kPanels,
          outer + traffic};
}

template <class T>
HWY_INLINE void MultiplyPart(const Product<T>& p, const Plan& plan,
                             const Part& part) {
  if (plan.method == Plan::kSmall) return MultiplySmall(p, part);
  if (plan.method == Plan::kPanels) return MultiplyByPanels(p, part);
  const int64_t stride = RoundUp(p.a.cols, kLanes<T>);
  if (p.packed_b) return MultiplyByDots(p, p.packed_b, stride, part);
  if (p.b.row_stride == 1) {
    return MultiplyByDots(p, p.b.data, p.b.col_stride, part);
  }
  const Scratch<T> columns(p.b.cols * stride);
  PackRows(p.b.t(), columns.data(), stride);
  MultiplyByDots(p, columns.data(), stride, part);
}

template <class T>
void Multiply(const Context& ctx, const Product<T>& p) {
  const int64_t rows = p.c.rows, cols = p.c.cols;
  if (rows == 0 || cols == 0) return;
  if (p.c.col_stride != 1) return Multiply(ctx, Transposed(p));
  const Plan plan = PlanFor(p);
  if (plan.method == Plan::kDots && p.a.col_stride != 1) {
    // B was packed as columns, which do not suit this A.
    Product<T> unpacked = p;
    unpacked.b = {p.packed_b, p.b.rows, cols, 1, RoundUp(p.b.rows, kLanes<T>)};
    unpacked.packed_b = nullptr;
    return Multiply(ctx, unpacked);
  }
  if (plan.cycles < kLeastParallelCycles) {
    return MultiplyPart(p, plan, {0, rows, 0, cols});
  }
  const int64_t width = plan.method == Plan::kDots ? 16 : PanelWidth<T>(cols);
  ParallelTeam(ctx, plan.cycles / kCyclesPerNanosecond, [&](const Team& team) {
    const Part part = PartOf(team, rows, cols, width);
    if (part.row < part.row_end && part.col < part.col_end) {
      MultiplyPart(p, plan, part);
    }
  });
}

template <class T>
void MultiplyEach(const Context& ctx, const Product<T>& first,
                  const Batch& batch) {
  if (first.c.col_stride != 1) {
    return MultiplyEach(
        ctx, Transposed(first),
        {batch.count, batch.b_step, batch.a_step, batch.c_step});
  }
  const Plan plan = PlanFor(first);
  // The threads take whole products, and share those that are left over.
  const int64_t whole = plan.cycles < 4 * kLeastParallelCycles
                            ? batch.count
                            : batch.count / ctx.threads * ctx.threads;
  const auto move_to = [&](int64_t i, Product<T>& p) {
    p.a.data = first.a.data + i * batch.a_step;
    p.b.data = first.b.data + i * batch.b_step;
    p.c.data = first.c.data + i * batch.c_step;
  };
  ParallelFor(ctx, whole, 10 + plan.cycles / kCyclesPerNanosecond,
              [&](int64_t begin, int64_t end) {
                Product<T> p = first;
                for (int64_t i = begin; i < end; ++i) {
                  move_to(i, p);
                  MultiplyPart(p, plan, {0, p.c.rows, 0, p.c.cols});
                }
              });
  Product<T> p = first;
  for (int64_t i = whole; i < batch.count; ++i) {
    move_to(i, p);
    Multiply(ctx, p);
  }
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
void internal::GemmEach(const Context& ctx, const Product<T>& first,
                        const Batch& batch) {
  DOPPIO_DISPATCH(ctx, gemm::MultiplyEach<T>)(ctx, first, batch);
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
template void internal::GemmEach(const Context&, const Product<float>&,
                                 const Batch&);
template void internal::GemmEach(const Context&, const Product<double>&,
                                 const Batch&);
template int64_t PackedSize<float>(const Context&, int64_t, int64_t);
template int64_t PackedSize<double>(const Context&, int64_t, int64_t);
template void Pack(const Context&, const Matrix<const float>&, float*);
template void Pack(const Context&, const Matrix<const double>&, double*);

}  // namespace doppio::kernels
#endif
