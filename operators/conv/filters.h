// What all the operators with a bank of filters share.

#ifndef DOPPIO_OPERATORS_CONV_FILTERS_H_
#define DOPPIO_OPERATORS_CONV_FILTERS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "doppio/operators/conv/window_arguments.h"
#include "doppio/operators/kernels/convolution.h"

namespace doppio::conv {

// A convolution, which a transposed one runs from its output to its input.
struct Filtering {
  Geometry geometry;
  kernels::Convolution kernel;
  Images weights;  // W, with a filter for each image.
  Images x, y;     // As the operator names them.
};

struct FilterArguments {
  WindowArguments window;
  bool transposed = false;
  // For the operators that passes emit, which take images with their channels
  // last and W as the net has it.
  bool internal = false;

  int64_t group = 1;
  PerAxis adj{"adj", 0};
  bool float16_compute = false;
  Order filter_order = Order::kNCHW;

  void Describe(Schema& s);
  // Checks X and W against each other and the arguments.
  Filtering Plan(const Shape& x, const Shape& w) const;
  // The internal operator with the same arguments, whose name has these words
  // around that of the forward one.
  Equivalent WithChannelsLast(std::string_view before, std::string_view after,
                              const Arguments& args) const {
    return {
        fmt::format("{}Conv{}{}", before, transposed ? "Transpose" : "", after),
        args.With({"filter_order", NameOf(window.order)})
            .With({"order", "NHWC"})};
  }
  // That of the forward operator.
  std::string name() const {
    return transposed ? "ConvTranspose" : "Conv" + Suffix(window.rank);
  }
};

}  // namespace doppio::conv

#endif  // DOPPIO_OPERATORS_CONV_FILTERS_H_
