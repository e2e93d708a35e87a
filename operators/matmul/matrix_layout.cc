#include "doppio/operators/matmul/matrix_layout.h"

#include <algorithm>
#include <string>
#include <utility>

#include "doppio/core/internal/rearrangement.h"
#include "doppio/core/sys/expendable.h"
#include "doppio/operators/kernels/compact_packing.h"

namespace doppio::matmul {
namespace {

// Calls pack(part, source, packed) for B's columns. The panels of a wide B
// follow one another, so one that is large and will be freed goes a quarter at
// a time, and gives back each quarter's pages. A language model's last layer
// would otherwise be held twice for a moment, and may be half of the model.
template <class T, class Pack>
void PackInStrips(const MatrixLayout& layout, int64_t element_bytes,
                  int64_t packed_bytes, const void* source, void* packed,
                  const Pack& pack) {
  constexpr int64_t kLargeBytes = 16 << 20;
  constexpr int64_t kEveryPanelWidth = 768;  // A multiple of them all.
  // Releasing a row's part is a system call, which should free several pages.
  const int64_t least = layout.transposed ? 1 : (16 << 10) / element_bytes;
  const bool is_worthwhile =
      layout.rows * layout.cols * element_bytes >= kLargeBytes &&
      Expendable::Is(source);
  const int64_t width =
      is_worthwhile
          ? RoundUp(std::max(layout.cols / 4, least), kEveryPanelWidth)
          : layout.cols;
  kernels::Matrix<const T> part = layout.At<const T>(nullptr);
  const auto* const from = static_cast<const char*>(source);
  for (int64_t done = 0; done < layout.cols;) {
    const int64_t left = layout.cols - done;
    part.cols = left < width + kEveryPanelWidth ? left : width;
    pack(part, from + done * part.col_stride * element_bytes,
         static_cast<char*>(packed) + done * layout.rows * packed_bytes);
    if ((done += part.cols) == layout.cols) return;
    for (int64_t i = 0; i < (layout.transposed ? 1 : layout.rows); ++i) {
      Expendable::Release(from + i * part.row_stride * element_bytes,
                          done * part.col_stride * element_bytes);
    }
  }
}

template <class T>
Shapes::Deriver Packer(const MatrixLayout& layout) {
  return [layout](const Context& ctx, const void* b, void* packed) {
    PackInStrips<T>(layout, sizeof(T), sizeof(T), b, packed,
                    [&](auto part, const void* from, void* to) {
                      part.data = static_cast<const T*>(from);
                      kernels::Pack(ctx, part, static_cast<T*>(to));
                    });
  };
}

// The room is that of float32, since Prepare does not see the elements.
void AskForCompact(Shapes& s, int input, const MatrixLayout& layout,
                   std::string_view key, int64_t count) {
  const int64_t bytes = CheckedMul(count, sizeof(float));
  const auto make = [layout](const Context& ctx, const void* b, void* derived) {
    const DType type = *static_cast<DType*>(derived) =
        kernels::CompactType(ctx, layout.At(static_cast<const float*>(b)));
    PackInStrips<float>(layout, sizeof(float), SizeOf(type), b,
                        static_cast<char*>(derived) + MatrixLayout::kHeader,
                        [&](auto part, const void* from, void* to) {
                          part.data = static_cast<const float*>(from);
                          kernels::PackAs(ctx, part, type, to);
                        });
  };
  Shapes::Deriver restore = internal::InverseOfRearrangement(
      Packer<float>(layout), {DType::kFloat32, s.input(input)}, bytes);
  if (restore) {
    restore = [count, unpack = std::move(restore)](
                  const Context& ctx, const void* derived, void* elements) {
      Tensor wide(DType::kFloat32, {count});
      CastElements(*static_cast<const DType*>(derived),
                   static_cast<const char*>(derived) + MatrixLayout::kHeader,
                   DType::kFloat32, wide.raw(), count);
      unpack(ctx, wide.raw(), elements);
    };
  }
  s.Derive(input, key, MatrixLayout::kHeader + bytes, make, std::move(restore));
}

// Every plan makes these, and fmt::format takes longer.
std::string PackingKey(std::string key, const MatrixLayout& layout) {
  for (const int64_t number : {layout.rows, layout.cols})
    key.append(" ").append(std::to_string(number));
  return key.append(layout.transposed ? " 1" : " 0");
}

template <class T>
void AskForPacked(Shapes& s, int input, const MatrixLayout& layout) {
  const std::string key = PackingKey("gemm", layout);
  const int64_t count =
      kernels::PackedSize<T>(s.context(), layout.rows, layout.cols);
  if (layout.MayBeCompact(s.context(), kDTypeOf<T>))
    return AskForCompact(s, input, layout, key, count);
  s.Rearrange(input, key, CheckedMul(count, sizeof(T)), Packer<T>(layout));
}

template <class T>
void AskForPackedNarrow(Shapes& s, int input, const MatrixLayout& layout) {
  const DType type = s.dtype(input);
  s.Rearrange(
      input, PackingKey("narrow gemm " + std::to_string(sizeof(T)), layout),
      CheckedMul(
          kernels::PackedNarrowSize<T>(s.context(), layout.rows, layout.cols),
          SizeOf(type)),
      [=](const Context& ctx, const void* b, void* packed) {
        PackInStrips<T>(layout, SizeOf(type), SizeOf(type), b, packed,
                        [&](auto part, const void* from, void* to) {
                          kernels::PackNarrow(ctx, part, type, from, to);
                        });
      });
}

}  // namespace

void PackNarrowIfConstant(Shapes& s, int input, const MatrixLayout& layout) {
  if (!s.is_constant(input) || s.input(input).size() == 0) return;
  if (s.type() == DType::kFloat32) AskForPackedNarrow<float>(s, input, layout);
  if (s.type() == DType::kFloat64) AskForPackedNarrow<double>(s, input, layout);
}

void PackIfConstant(Shapes& s, int input, int64_t rows,
                    const MatrixLayout& layout) {
  if (!s.is_constant(input) || s.input(input).size() == 0) return;
  // One row's dot products read long columns as fast as memory gives them, so
  // beyond the caches a packed copy would only take room.
  constexpr int64_t kLongColumn = 512, kCachedElements = 1 << 20;
  if (rows == 1 && layout.transposed && layout.rows >= kLongColumn &&
      s.input(input).size() > kCachedElements) {
    return;
  }
  if (s.dtype(input) == DType::kFloat32) AskForPacked<float>(s, input, layout);
  if (s.dtype(input) == DType::kFloat64) AskForPacked<double>(s, input, layout);
}

}  // namespace doppio::matmul
