#include "doppio/operators/matmul/matrix_layout.h"

#include <fmt/compile.h>

namespace doppio::matmul {
namespace {

template <class T>
void AskForPacked(Shapes& s, int input, const MatrixLayout& layout) {
  s.Rearrange(
      input,
      fmt::format(FMT_COMPILE("gemm {} {} {:d}"), layout.rows, layout.cols,
                  layout.transposed),
      CheckedMul(kernels::PackedSize<T>(s.context(), layout.rows, layout.cols),
                 sizeof(T)),
      [layout](const Context& ctx, const void* b, void* packed) {
        kernels::Pack(ctx, layout.At(static_cast<const T*>(b)),
                      static_cast<T*>(packed));
      });
}

template <class T>
void AskForPackedNarrow(Shapes& s, int input, const MatrixLayout& layout) {
  const DType type = s.dtype(input);
  s.Rearrange(
      input,
      fmt::format(FMT_COMPILE("narrow gemm {} {} {:d} {}"), layout.rows,
                  layout.cols, layout.transposed, sizeof(T)),
      CheckedMul(
          kernels::PackedNarrowSize<T>(s.context(), layout.rows, layout.cols),
          SizeOf(type)),
      [=](const Context& ctx, const void* b, void* packed) {
        kernels::PackNarrow(ctx, layout.At<const T>(nullptr), type, b, packed);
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
