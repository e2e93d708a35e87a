// What Caffe2's fills share: the several ways to say what shape they make.

#ifndef DOPPIO_OPERATORS_FILL_FILLER_H_
#define DOPPIO_OPERATORS_FILL_FILLER_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "doppio/core/operator.h"

namespace doppio::fill {

// Whether X's values matter depends on an argument, which no port's flags can
// say. So these fills expand to one whose shape is Sized.
struct Filler {
  std::optional<std::vector<int64_t>> shape;
  std::vector<int64_t> extra_shape;
  bool input_as_shape = false;

  void DescribeShape(Schema& s) {
    s.Input("X", "Gives Y its shape, in place of the argument.",
            kOptional | kNoGradient)
        .Arg("shape", &shape, "Y's shape; by default a scalar.")
        .Arg("extra_shape", &extra_shape, "Extents after those that X gives.")
        .Arg("input_as_shape", &input_as_shape,
             "Whether X holds the extents, rather than has them.");
  }

  // Expands to `type`, which also gets the inputs after X.
  void ExpandTo(Builder& b, std::string_view type, Arguments args) const {
    Values inputs = b.inputs();
    if (b.input(0)) {
      DOPPIO_ENFORCE(!shape, "give either shape or X; extra_shape adds to X's");
      if (!input_as_shape) inputs[0] = b.Op("Shape", {inputs[0]});
    } else {
      DOPPIO_ENFORCE(extra_shape.empty() && !input_as_shape,
                     "extra_shape and input_as_shape need the input X");
    }
    args.Set({"shape", shape.value_or(extra_shape)});
    b.SetOutput(0, b.Op(type, inputs, args));
  }

  // For references.
  Shape PlainShape(AnyIn x) const {
    if (!x.present()) return shape ? Shape(*shape) : Shape();
    if (!input_as_shape) return x.shape().Concat(Shape(extra_shape));
    std::vector<int64_t> dims(x.size());
    CastElements(x.dtype(), x.raw(), DType::kInt64, dims.data(), x.size());
    return Shape(dims).Concat(Shape(extra_shape));
  }
};

struct Sized {
  std::vector<int64_t> shape;

  void DescribeShape(Schema& s) {
    s.Input("dims", "Y's first extents.", kOptional | kValue)
        .Arg("shape", &shape, "Y's other extents.");
  }

  Shape OutputShape(const Shapes& s) const {
    s.ExpectRank(0, 1);
    return (s.has_input(0) ? Shape(s.ints(0)) : Shape()).Concat(Shape(shape));
  }

  Shape PlainShape(Indices dims) const {
    Shape first;
    for (int i = 0; dims.present() && i < dims.size(); ++i) {
      first = first.Append(dims[i]);
    }
    return first.Concat(Shape(shape));
  }
};

}  // namespace doppio::fill

#endif  // DOPPIO_OPERATORS_FILL_FILLER_H_
