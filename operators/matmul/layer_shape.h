// What the fully connected layers share.

#ifndef DOPPIO_OPERATORS_MATMUL_LAYER_SHAPE_H_
#define DOPPIO_OPERATORS_MATMUL_LAYER_SHAPE_H_

#include <cstdint>

#include "doppio/core/operator.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/copy.h"
#include "doppio/operators/matmul/matrix_layout.h"

namespace doppio::matmul {

enum class Form { kFC, kFCTransposed, kDense };

// How X and W are read as matrices.
struct LayerShape {
  Form form;
  int64_t axis = form == Form::kDense ? -1 : 1, axis_w = 1;
  bool float16_compute = false;
  MatrixLayout x, w;

  void Describe(Schema& s) {
    if (form == Form::kDense) return;
    s.Arg("axis", &axis, "X's axes from this one on are its features.")
        .Arg("axis_w", &axis_w,
             "W is a matrix whose columns begin at this axis.")
        .Arg("float16_compute", &float16_compute, "Must be 0.");
  }

  // Returns the shape of Y. X is the first input, and W the one given.
  Shape Prepare(Shapes& s, int port = 1) {
    DOPPIO_ENFORCE(!float16_compute, "float16_compute is not supported");
    if (form == Form::kDense) s.ExpectRank(port, 2);
    x = MatrixLayout::Of(s.input(0), s.input(0).Axis(axis), false);
    w = MatrixLayout::Of(s.input(port), s.input(port).Axis(axis_w),
                         form == Form::kFC);
    DOPPIO_ENFORCE(
        x.cols == w.rows,
        "X is {}, with {} features, but W is {}, which as {} takes {}",
        s.input(0), x.cols, s.input(port),
        form == Form::kFC ? "[out, in]" : "[in, out]", w.rows);
    return s.input(0).First(axis).Append(w.cols);
  }

  // Checks the type of W, and has it packed if it is constant.
  void PrepareWeights(Shapes& s, int port = 1) const {
    const DType type = s.dtype(port);
    if (type == DType::kFloat16 || type == DType::kBFloat16 ||
        type == DType::kInt8)
      return PackNarrowIfConstant(s, port, w);
    DOPPIO_ENFORCE(type == s.type(), "W must be {0}, got {1} (X is {0})",
                   s.type(), type);
    PackIfConstant(s, port, x.rows, w);
  }

  template <class T>
  kernels::Product<T> ProductOf(const Context& ctx, const T* input,
                                AnyIn weights, const T* bias, T* y) const {
    kernels::Product<T> product = {
        .a = x.At(input),
        .b = w.At(static_cast<const T*>(weights.raw())),
        .c = {y, x.rows, w.cols},
        .bias = bias};
    w.FindPacked(ctx, weights, product);
    return product;
  }

  double multiply_adds() const {
    return static_cast<double>(x.rows) * x.cols * w.cols;
  }
};

// Computes what ProductOf gave for these weights.
template <class T>
void MultiplyLayer(const Context& ctx, kernels::Product<T>& product,
                   AnyIn weights) {
  if (product.packed_b || weights.dtype() == kDTypeOf<T>)
    return kernels::Gemm(ctx, product);
  const Scratch<T> widened(weights.size());
  kernels::Cast(ctx, weights.dtype(), weights.raw(), kDTypeOf<T>,
                widened.data(), weights.size());
  product.b.data = widened.data();
  kernels::Gemm(ctx, product);
}

}  // namespace doppio::matmul

#endif  // DOPPIO_OPERATORS_MATMUL_LAYER_SHAPE_H_
