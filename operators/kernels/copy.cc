#include "doppio/operators/kernels/copy.h"

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <utility>

#include "doppio/core/parallel.h"
#include "doppio/core/tensor.h"
#include "doppio/operators/kernels/launch.h"
#include "doppio/operators/kernels/transpose.h"

namespace doppio::kernels {
namespace {

constexpr double kNanosecondsPerByte = 0.04, kNanosecondsPerRow = 3;
// A piece of work is at least this many rows, by as many columns as fill
// kPieceBytes.
constexpr int64_t kPieceRows = 32;
constexpr int64_t kPieceBytes = 16 << 10;

// Stands for any element type of its size.
template <int kBytes>
struct [[gnu::may_alias]] Bytes {
  char bytes[kBytes];
};

template <class Body>
void VisitSize(int64_t bytes, const Body& body) {
  if (bytes == 1) return body(Bytes<1>());
  if (bytes == 2) return body(Bytes<2>());
  if (bytes == 4) return body(Bytes<4>());
  if (bytes == 8) return body(Bytes<8>());
  body(Bytes<16>());
}

// Rows of kMove to 2 kMove elements, each as two moves that may overlap. A call
// of memcpy would take several times as long.
template <int kMove, class T>
void CopyShortRows(CopyAxis row, int64_t length, const T* from, T* to) {
  for (int64_t i = 0; i < row.extent; ++i) {
    const T* source = from + i * row.from_stride;
    T* target = to + i * row.to_stride;
    std::memcpy(target, source, kMove * sizeof(T));
    std::memcpy(target + length - kMove, source + length - kMove,
                kMove * sizeof(T));
  }
}

template <class T>
void CopyPiece(const Context& ctx, CopyAxis row, CopyAxis column, const T* from,
               T* to) {
  if (column.from_stride == 1 && column.to_stride == 1) {
    if (column.extent <= 2)
      return CopyShortRows<1>(row, column.extent, from, to);
    if (column.extent <= 4)
      return CopyShortRows<2>(row, column.extent, from, to);
    if (column.extent <= 8)
      return CopyShortRows<4>(row, column.extent, from, to);
    for (int64_t i = 0; i < row.extent; ++i) {
      std::memcpy(to + i * row.to_stride, from + i * row.from_stride,
                  column.extent * sizeof(T));
    }
    return;
  }
  if constexpr (sizeof(T) == 4 || sizeof(T) == 8) {
    using Real = std::conditional_t<sizeof(T) == 4, float, double>;
    if (row.from_stride == 1 && column.to_stride == 1) {
      return TransposerFor<Real>(ctx)(
          column.extent, row.extent, reinterpret_cast<const Real*>(from),
          column.from_stride, reinterpret_cast<Real*>(to), row.to_stride);
    }
  }
  for (int64_t i = 0; i < row.extent; ++i) {
    for (int64_t j = 0; j < column.extent; ++j) {
      to[i * row.to_stride + j * column.to_stride] =
          from[i * row.from_stride + j * column.from_stride];
    }
  }
}

template <class T>
void CopyPieces(const Context& ctx, const CopyPlan& plan, const T* from,
                T* to) {
  const CopyAxis row = plan.row, column = plan.column;
  // Cutting a small matrix up takes longer than copying it.
  if (plan.outer.empty() && plan.size <= kPieceRows * kPieceRows &&
      !ctx.device->always_threads)
    return CopyPiece(ctx, row, column, from, to);
  const bool straight = column.from_stride == 1 && column.to_stride == 1;
  const int64_t width =
      straight ? kPieceBytes / sizeof(T) : TransposedBlockSide(row.extent);
  const int64_t height =
      straight ? std::max<int64_t>(kPieceRows,
                                   kPieceBytes / 4 / sizeof(T) / column.extent)
               : TransposedBlockSide(column.extent);
  const int64_t across = CeilDiv(column.extent, width);
  const int64_t down = CeilDiv(row.extent, height);
  const int64_t pieces = plan.size / row.extent / column.extent * across * down;
  const double each = straight ? kNanosecondsPerByte * sizeof(T) +
                                     kNanosecondsPerRow / column.extent
                               : 0.4;
  const double nanoseconds = static_cast<double>(plan.size) * each;
  const auto copy = [&](int64_t begin, int64_t end) {
    for (int64_t piece = begin; piece < end; ++piece) {
      const int64_t j = piece % across * width;
      const int64_t i = piece / across % down * height;
      const T* source = from + i * row.from_stride + j * column.from_stride;
      T* target = to + i * row.to_stride + j * column.to_stride;
      int64_t rest = piece / across / down;
      for (size_t k = plan.outer.size(); k-- > 0;) {
        const CopyAxis& axis = plan.outer[k];
        source += rest % axis.extent * axis.from_stride;
        target += rest % axis.extent * axis.to_stride;
        rest /= axis.extent;
      }
      CopyPiece(
          ctx,
          {std::min(height, row.extent - i), row.from_stride, row.to_stride},
          {std::min(width, column.extent - j), column.from_stride,
           column.to_stride},
          source, target);
    }
  };
  ParallelFor(ctx, pieces, nanoseconds / static_cast<double>(pieces), copy);
}

}  // namespace

CopyPlan::CopyPlan(DType type, const std::vector<CopyAxis>& axes,
                   int64_t from_offset, int64_t to_offset)
    : element_bytes(SizeOf(type)),
      from_offset(from_offset),
      to_offset(to_offset) {
  if (std::ranges::count(axes, 0, &CopyAxis::extent) > 0) return;
  size = 1;
  for (const CopyAxis& axis : axes) {
    size = CheckedMul(size, axis.extent);
    if (axis.extent == 1) continue;
    if (!outer.empty() &&
        outer.back().from_stride == axis.extent * axis.from_stride &&
        outer.back().to_stride == axis.extent * axis.to_stride) {
      outer.back() = {outer.back().extent * axis.extent, axis.from_stride,
                      axis.to_stride};
    } else {
      outer.push_back(axis);
    }
  }
  if (outer.empty()) return;
  column = outer.back();
  outer.pop_back();
  if (outer.empty()) return;
  // In a transpose, the rows go along the axis that is dense in the source.
  auto next = std::ranges::find(outer, 1, &CopyAxis::from_stride);
  if (next == outer.end()) --next;
  row = *next;
  outer.erase(next);
}

CopyPlan CopyPlan::Reversed() const {
  CopyPlan plan = *this;
  std::swap(plan.from_offset, plan.to_offset);
  std::swap(plan.row.from_stride, plan.row.to_stride);
  std::swap(plan.column.from_stride, plan.column.to_stride);
  for (CopyAxis& axis : plan.outer) std::swap(axis.from_stride, axis.to_stride);
  return plan;
}

std::vector<int64_t> StridesOf(const Shape& shape) {
  std::vector<int64_t> strides(shape.rank());
  int64_t stride = shape.size() > 0 ? 1 : 0;
  for (int i = shape.rank() - 1; i >= 0; --i) {
    strides[i] = stride;
    stride *= shape[i];
  }
  return strides;
}

void cpu::Copy(const Context& ctx, const CopyPlan& plan, const void* from,
               void* to) {
  if (plan.size == 0) return;
  const Launch launch(ctx);
  VisitSize(plan.element_bytes, [&]<class T>(T) {
    CopyPieces(ctx, plan, static_cast<const T*>(from) + plan.from_offset,
               static_cast<T*>(to) + plan.to_offset);
  });
}

void cpu::Fill(const Context& ctx, DType type, const void* value, void* to,
               int64_t count) {
  const Launch launch(ctx);
  const int64_t size = SizeOf(type);
  const auto* bytes = static_cast<const char*>(value);
  const bool uniform = std::count(bytes, bytes + size, bytes[0]) == size;
  const auto fill = [&](int64_t begin, int64_t end) {
    char* first = static_cast<char*>(to) + begin * size;
    const int64_t total = (end - begin) * size;
    if (uniform) {
      std::memset(first, bytes[0], total);
      return;
    }
    // Doubles what is written already, from a source that stays in the cache.
    std::memcpy(first, bytes, size);
    for (int64_t done = size; done < total;) {
      const int64_t more = std::min({done, kPieceBytes, total - done});
      std::memcpy(first + done, first, more);
      done += more;
    }
  };
  ParallelFor(ctx, count, kNanosecondsPerByte * static_cast<double>(size),
              fill);
}

void cpu::Cast(const Context& ctx, DType from_type, const void* from,
               DType to_type, void* to, int64_t count) {
  const Launch launch(ctx);
  ParallelFor(ctx, count, 0.3, [&](int64_t begin, int64_t end) {
    CastElements(
        from_type, static_cast<const char*>(from) + begin * SizeOf(from_type),
        to_type, static_cast<char*>(to) + begin * SizeOf(to_type), end - begin);
  });
}

}  // namespace doppio::kernels
