// Chooses how to compute a product, and shares it among the threads.

#include "doppio/operators/kernels/gemm.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/balance.h"
#include "doppio/operators/kernels/compact_packing.h"
#include "doppio/operators/kernels/copy.h"
#include "doppio/operators/kernels/cpu/targets.h"
#include "doppio/operators/kernels/gemm_in_cache.h"
#include "doppio/operators/kernels/gram.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/gemm.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/gemm_dots-inl.h"
#include "doppio/operators/kernels/cpu/gemm_narrow-inl.h"
#include "doppio/operators/kernels/cpu/gemm_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::gemm {
namespace {

constexpr int64_t kFirstCacheBytes = 32 << 10, kSecondCacheBytes = 1 << 20;
constexpr double kCyclesPerNanosecond = 3;
constexpr int64_t kLeastParallelCycles =
    kLeastParallelNanoseconds * kCyclesPerNanosecond;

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
    if (cost < least) {
      least = cost;
      across = tried;
    }
  }
  const Team down{team.thread / across, team.size / across};
  const Team along{team.thread % across, across};
  return {down.Begin(rows), down.End(rows), along.Begin(panels) * width,
          std::min(cols, along.End(panels) * width)};
}

// The slices of a part, each half of what is left. Some may be empty.
constexpr int kSlices = 4;
template <class T>
Part Slice(const Product<T>& p, const Part& part, int slice) {
  const auto cut = [slice](int64_t& begin, int64_t& end, int64_t unit) {
    const int64_t units = CeilDiv(end - begin, unit);
    if (slice + 1 < kSlices) {
      end = std::min(end, begin + (units - (units >> (slice + 1))) * unit);
    }
    begin += (units - (units >> slice)) * unit;
  };
  // Each slice packs the operand that it does not cut again.
  const int64_t width = PanelWidth<T>(p.c.cols);
  const int64_t height = p.packed_b ? kBlockRows / 4 : kBlockRows / 2;
  Part piece = part;
  if (p.a.col_stride == 1 && part.col_end - part.col >= 4 * width) {
    cut(piece.col, piece.col_end, width);
  } else {
    const int64_t rows = part.row_end - part.row;
    cut(piece.row, piece.row_end, rows >= 4 * height ? height : rows + 1);
  }
  return piece;
}

template <class T>
Product<T> Transposed(const Product<T>& p) {
  return {p.b.t(), p.a.t(),    p.c.t(),      p.alpha,
          p.beta,  p.row_bias, p.activation, p.bias};
}

// The way to compute a product. It depends on sizes and strides alone.
struct Plan {
  enum { kSmall, kFewRows, kPanels, kDots } method;
  int64_t cycles;
};

template <class T>
HWY_INLINE Plan PlanFor(const Product<T>& p) {
  const int64_t rows = p.c.rows, cols = p.c.cols, depth = p.a.cols;
  int64_t outer = rows * OuterCost<T>(depth, cols);
  int64_t dot = rows * DotCost<T>(depth, cols);
  const int64_t traffic = cols * (depth + rows) * int64_t{sizeof(T)} / 16;
  const bool small = (rows + cols) * depth * sizeof(T) <= kFirstCacheBytes;
  const bool streams = rows <= kMostStreamedRows && p.a.col_stride == 1;
  if (IsNarrow(p.packed_type))
    return {streams ? Plan::kFewRows : Plan::kPanels, outer + traffic};
  if (p.packed_b) {
    if (dot < outer) return {Plan::kDots, dot + traffic};
    const bool few =
        rows <= kFewRows && depth <= 2 * kBlockDepth && p.a.col_stride == 1;
    return {small            ? Plan::kSmall
            : few || streams ? Plan::kFewRows
                             : Plan::kPanels,
            outer + traffic};
  }
  if (p.b.col_stride != 1) outer += TransposeCost<T>(depth, cols);
  if (p.b.row_stride != 1) dot += TransposeCost<T>(depth, cols);
  if (p.a.col_stride == 1 && dot < outer) return {Plan::kDots, dot + traffic};
  return {small && p.b.col_stride == 1 ? Plan::kSmall : Plan::kPanels,
          outer + traffic};
}

template <class T>
HWY_INLINE void MultiplyPart(const Product<T>& p, const Plan& plan,
                             const Part& part, const T* next_b = nullptr) {
  if (plan.method == Plan::kSmall) return MultiplySmall(p, part, next_b);
  if (plan.method == Plan::kFewRows) return MultiplyFewRows(p, part);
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
  // A transposed matrix times a vector runs along memory as a row times B.
  const bool as_row = cols == 1 && rows > 1 && p.a.col_stride != 1 &&
                      p.c.row_stride == 1 && !p.packed_b;
  if (p.c.col_stride != 1 || as_row) return Multiply(ctx, Transposed(p));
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
  const double nanoseconds = plan.cycles / kCyclesPerNanosecond;
  if (plan.method == Plan::kPanels && ctx.threads > 1 &&
      nanoseconds >= kLeastBalancedNanoseconds) {
    return ForSlices(ctx, kSlices, [&](const Team& owner, int slice) {
      const Part part = PartOf(owner, rows, cols, width);
      if (owner.size > 1) return MultiplyByPanels(p, Slice(p, part, slice));
      if (slice == 0) MultiplyByPanels(p, part);
    });
  }
  ParallelTeam(ctx, nanoseconds, [&](const Team& team) {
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
  const bool cold =
      batch.count * (batch.b_step + batch.c_step) * int64_t{sizeof(T)} >
      kSecondCacheBytes * ctx.threads;
  const auto move_to = [&](int64_t i, Product<T>& p) {
    p.a.data = first.a.data + i * batch.a_step;
    p.b.data = first.b.data + i * batch.b_step;
    p.c.data = first.c.data + i * batch.c_step;
  };
  BalancedFor(ctx, whole, 10 + plan.cycles / kCyclesPerNanosecond,
              [&](int64_t begin, int64_t end) {
                Product<T> p = first;
                for (int64_t i = begin; i < end; ++i) {
                  move_to(i, p);
                  MultiplyPart(p, plan, {0, p.c.rows, 0, p.c.cols},
                               cold && i + 1 < whole ? p.b.data + batch.b_step
                                                     : nullptr);
                }
              });
  Product<T> p = first;
  for (int64_t i = whole; i < batch.count; ++i) {
    move_to(i, p);
    Multiply(ctx, p);
  }
}

// Short products that are packed as panels are laid side by side, so that the
// threads meet once and their shares differ by at most one panel in all.
template <class T>
void MultiplyTogether(const Context& ctx,
                      std::span<const Product<T>> products) {
  double nanoseconds = 0;
  bool joins = true;
  for (const Product<T>& p : products) {
    const Plan plan = PlanFor(p);
    const double own = plan.cycles / kCyclesPerNanosecond;
    nanoseconds += own;
    joins &= p.packed_b && plan.method != Plan::kDots && p.c.rows > 0 &&
             own < kLeastBalancedNanoseconds;
  }
  if (!joins) {
    for (const Product<T>& p : products) Multiply(ctx, p);
    return;
  }
  ParallelTeam(ctx, nanoseconds, [&](const Team& team) {
    int64_t before = 0;
    for (const Product<T>& p : products) {
      const int64_t width = PanelWidth<T>(p.c.cols),
                    after = before + CeilDiv(p.c.cols, width);
      // Each thread's share is what it would get by dealing all panels in turn.
      const auto cut = [&](int threads) {
        const auto dealt = [&](int64_t panels) {
          return panels / team.size * threads +
                 std::min<int64_t>(panels % team.size, threads);
        };
        return std::min(p.c.cols, (dealt(after) - dealt(before)) * width);
      };
      const Part part = {0, p.c.rows, cut(team.thread), cut(team.thread + 1)};
      if (part.col < part.col_end) MultiplyPart(p, PlanFor(p), part);
      before = after;
    }
  });
}

template <class T>
void MultiplyInCache(const Product<T>& p, RowsAhead ahead) {
  constexpr int64_t kWidth = kTileVectors * kLanes<T>;
  for (int64_t j = 0; j < p.c.cols; j += kWidth) {
    Tile<T> tile{{p.a.data, p.a.row_stride, p.a.col_stride, p.b.data + j,
                  p.b.row_stride, p.a.cols},
                 ResultAt(p, 0, j),
                 0,
                 false,
                 j == 0 ? ahead.first : nullptr,
                 ahead.stride_bytes};
    MultiplyPanel(tile, p.c.rows, std::min(kWidth, p.c.cols - j));
  }
  ApplySlowActivation(p.activation, p.c);
}

template <class T>
void MultiplyLower(const Product<T>& p, int64_t begin, int64_t end) {
  MultiplyByPanels(p, {begin, end, 0, end}, true);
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
  PackInPanels(ctx, b, PanelWidth<T>(b.cols), 0.3, packed);
}

// Highway's scalars know no infinite float16.
DType ShortestType([[maybe_unused]] const Context& ctx,
                   [[maybe_unused]] const Matrix<const float>& b) {
#if HWY_TARGET != HWY_SCALAR
  if (PacksColumns<float>(b.rows, b.cols)) return DType::kFloat32;
  if (NarrowsExactly<hwy::bfloat16_t>(ctx, b.data, b.rows * b.cols))
    return DType::kBFloat16;
  if (NarrowsExactly<hwy::float16_t>(ctx, b.data, b.rows * b.cols))
    return DType::kFloat16;
#endif
  return DType::kFloat32;
}

void PackWholeAs(const Context& ctx, const Matrix<const float>& b, DType type,
                 void* packed) {
  if (type == DType::kBFloat16)
    return PackNarrowed<hwy::bfloat16_t>(ctx, b, packed);
  if (type == DType::kFloat16)
    return PackNarrowed<hwy::float16_t>(ctx, b, packed);
  PackWhole(ctx, b, static_cast<float*>(packed));
}

// The width of a panel, and the multiple to which its rows are padded.
template <class T>
std::pair<int64_t, int64_t> PanelShape(int64_t cols) {
  return {PanelWidth<T>(cols), kLanes<T>};
}

}  // namespace
}  // namespace doppio::kernels::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

template <class T>
void cpu::Gemm(const Context& ctx, const Product<T>& product) {
  DOPPIO_DISPATCH(ctx, gemm::Multiply<T>)(ctx, product);
}

template <class T>
void internal::GemmEach(const Context& ctx, const Product<T>& first,
                        const Batch& batch) {
  DOPPIO_DISPATCH(ctx, gemm::MultiplyEach<T>)(ctx, first, batch);
}

template <class T>
void GemmTogether(const Context& ctx, std::span<const Product<T>> products) {
  DOPPIO_DISPATCH(ctx, gemm::MultiplyTogether<T>)(ctx, products);
}

template <class T>
void GemmInCache(const Context& ctx, const Product<T>& product,
                 RowsAhead ahead) {
  DOPPIO_FOR_DEVICE(ctx, gemm::MultiplyInCache<T>)(product, ahead);
}

template <class T>
void internal::GemmLower(const Context& ctx, const Product<T>& product,
                         int64_t begin, int64_t end) {
  DOPPIO_DISPATCH(ctx, gemm::MultiplyLower<T>)(product, begin, end);
}

template <class T>
int64_t PackedSize(const Context& ctx, int64_t rows, int64_t cols) {
  return DOPPIO_FOR_DEVICE(ctx, gemm::SizeOfPacked<T>)(rows, cols);
}

template <class T>
void Pack(const Context& ctx, const Matrix<const T>& b, T* packed) {
  DOPPIO_DISPATCH(ctx, gemm::PackWhole<T>)(ctx, b, packed);
}

DType CompactType(const Context& ctx, const Matrix<const float>& b) {
  return DOPPIO_DISPATCH(ctx, gemm::ShortestType)(ctx, b);
}

void PackAs(const Context& ctx, const Matrix<const float>& b, DType type,
            void* packed) {
  DOPPIO_DISPATCH(ctx, gemm::PackWholeAs)(ctx, b, type, packed);
}

template <class T>
int64_t PackedNarrowSize(const Context& ctx, int64_t rows, int64_t cols) {
  return rows *
         RoundUp(cols,
                 DOPPIO_FOR_DEVICE(ctx, gemm::PanelShape<T>)(cols).second);
}

template <class T>
void PackNarrow(const Context& ctx, const Matrix<const T>& b, DType type,
                const void* elements, void* packed) {
  const auto [width, lanes] =
      DOPPIO_FOR_DEVICE(ctx, gemm::PanelShape<T>)(b.cols);
  const int64_t size = SizeOf(type);
  for (int64_t j = 0; j < b.cols; j += width) {
    const int64_t cols = std::min(width, b.cols - j),
                  stride = RoundUp(cols, lanes);
    char* const panel = static_cast<char*>(packed) + j * b.rows * size;
    if (stride > cols) std::memset(panel, 0, stride * b.rows * size);
    cpu::Copy(ctx,
              {type,
               {{b.rows, b.row_stride, stride}, {cols, b.col_stride, 1}},
               j * b.col_stride},
              elements, panel);
  }
}

template int64_t PackedNarrowSize<float>(const Context&, int64_t, int64_t);
template int64_t PackedNarrowSize<double>(const Context&, int64_t, int64_t);
template void PackNarrow(const Context&, const Matrix<const float>&, DType,
                         const void*, void*);
template void PackNarrow(const Context&, const Matrix<const double>&, DType,
                         const void*, void*);
template void cpu::Gemm(const Context&, const Product<float>&);
template void cpu::Gemm(const Context&, const Product<double>&);
template void internal::GemmEach(const Context&, const Product<float>&,
                                 const Batch&);
template void internal::GemmEach(const Context&, const Product<double>&,
                                 const Batch&);
template void internal::GemmLower(const Context&, const Product<float>&,
                                  int64_t, int64_t);
template void internal::GemmLower(const Context&, const Product<double>&,
                                  int64_t, int64_t);
template void GemmTogether(const Context&, std::span<const Product<float>>);
template void GemmTogether(const Context&, std::span<const Product<double>>);
template void GemmInCache(const Context&, const Product<float>&, RowsAhead);
template void GemmInCache(const Context&, const Product<double>&, RowsAhead);
template int64_t PackedSize<float>(const Context&, int64_t, int64_t);
template int64_t PackedSize<double>(const Context&, int64_t, int64_t);
template void Pack(const Context&, const Matrix<const float>&, float*);
template void Pack(const Context&, const Matrix<const double>&, double*);

}  // namespace doppio::kernels
#endif
