#include "doppio/operators/matmul/factor.h"

namespace doppio::matmul {
namespace {

template <class T>
void AskForPacked(Shapes& s, int input, const Factor& f) {
  s.Derive(input, fmt::format("gemm {} {} {}", f.rows, f.cols, f.transposed),
           CheckedMul(kernels::PackedSize<T>(s.context(), f.rows, f.cols),
                      sizeof(T)),
           [f](const Context& ctx, const void* b, void* packed) {
             kernels::Pack(ctx, f.At(static_cast<const T*>(b)),
                           static_cast<T*>(packed));
           });
}

}  // namespace

void PackIfConstant(Shapes& s, int input, int64_t rows, const Factor& factor) {
  if (!s.is_constant(input) || s.input(input).size() == 0) return;
  // One row's dot products read long columns as fast as memory gives them, so
  // beyond the caches a packed copy would only take room.
  constexpr int64_t kLongColumn = 512, kCachedElements = 1 << 20;
  if (rows == 1 && factor.transposed && factor.rows >= kLongColumn &&
      s.input(input).size() > kCachedElements) {
    return;
  }
  if (s.dtype(input) == DType::kFloat32) AskForPacked<float>(s, input, factor);
  if (s.dtype(input) == DType::kFloat64) AskForPacked<double>(s, input, factor);
}

}  // namespace doppio::matmul
