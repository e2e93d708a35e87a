// What the exact products and convolutions of bytes share: their first inputs,
// their arguments, and the call of the kernel.

#ifndef DOPPIO_OPERATORS_QUANTIZED_BYTE_PRODUCT_H_
#define DOPPIO_OPERATORS_QUANTIZED_BYTE_PRODUCT_H_

#include <cstdint>

#include "doppio/core/operator.h"
#include "doppio/operators/conv/window_arguments.h"
#include "doppio/operators/kernels/copy.h"
#include "doppio/operators/kernels/integer_product.h"

namespace doppio::quantized {

class ByteProduct {
 public:
  struct Inputs {
    AnyIn x, w, x_zero, w_zero;
    In<int32_t> bias;
  };

  explicit ByteProduct(bool convolves) : convolves_(convolves) {}

  bool convolves() const { return convolves_; }
  // The flags of a port that is laid out like the result.
  unsigned result_flags() const { return convolves_ ? unsigned{kImages} : 0; }
  int64_t filters() const { return filters_.filters; }

  // The Inputs, and the arguments.
  void Describe(Schema& s);
  // Sets the output, of this type, and returns its shape.
  Shape Prepare(Shapes& s, DType type);
  // The input must be absent, or have one element or one for each filter.
  void ExpectPerFilter(const Shapes& s, int input) const;
  // `rest` says what becomes of the sums.
  void Run(const Context& ctx, const Inputs& in, kernels::IntegerProduct rest,
           AnyOut y) const;

  // The plain definition of the sums.
  void Reference(In<int64_t> x, In<int64_t> w, In<int64_t> x_zero,
                 In<int64_t> w_zero, In<int64_t> bias, Result<int64_t> y) const;

 private:
  enum class Same { kNo, kUpper, kLower };

  conv::Geometry GeometryOf(const Shape& x, const Shape& w) const;
  Shape PlanConvolution(const Shapes& s, DType type);
  Shape PlanMatrices(const Shapes& s);
  void Multiply(const Context& ctx, const Inputs& in, int64_t matrix,
                kernels::IntegerProduct product) const;

  bool convolves_;
  conv::WindowArguments sliding_;
  int64_t group_ = 1;
  Same same_ = Same::kNo;
  bool trans_b_ = false;

  kernels::Window window_;
  kernels::ByteFilters filters_;
  // Of a W that is many matrices: its batch, that of X, and the result's.
  Shape w_batch_, x_batch_, batch_;
  // Of images with their channels first, which the kernel needs last.
  bool transposes_ = false;
  kernels::CopyPlan x_copy_, y_copy_, residual_copy_;
};

template <class T>
kernels::PerFilter<T> PerFilterOf(AnyIn x) {
  return {static_cast<const T*>(x.raw()), x.present() && x.size() == 1};
}

}  // namespace doppio::quantized

#endif  // DOPPIO_OPERATORS_QUANTIZED_BYTE_PRODUCT_H_
